#include "backends/tile/warp.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {

struct ReadKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 4, shared_bytes = 0;
  static constexpr int loads = 8, block_bytes = 16 * threads * loads;
  struct Arguments {
    const char* data;
    void* sink;
  };

  static AW_DEVICE void run(const Arguments& arguments) {
    const char* own = arguments.data + i64{simt::block_index()} * block_bytes + 16 * i64{simt::thread_index()};
    Chunk chunks[loads];
    AW_UNROLL
    for (int i = 0; i < loads; ++i) chunks[i] = simt::load_streaming(own + i64{16} * threads * i);
    u32 mixed = 0;
    AW_UNROLL
    for (const Chunk& chunk : chunks) mixed |= chunk.word[0] | chunk.word[1] | chunk.word[2] | chunk.word[3];
    if (mixed == 0) simt::store_global(arguments.sink, mixed);
  }
};

struct EmptyKernel {
  static constexpr int threads = tile::lanes, blocks_per_multiprocessor = 1, shared_bytes = 0;
  static AW_DEVICE void run(int /*arguments*/) {}
};

void read(const Stream& stream, const void* data, std::size_t bytes, void* sink) {
  simt::launch<ReadKernel>(stream, static_cast<i64>(bytes / ReadKernel::block_bytes),
                           ReadKernel::Arguments{static_cast<const char*>(data), sink});
}

void nothing(const Stream& stream) { simt::launch<EmptyKernel>(stream, 1, 0); }

}  // namespace anywarp::bench::probes
