#include "backends/tile/warp.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {

template <bool prefetches>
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
    for (int i = 0; i < loads; ++i) {
      const char* address = own + i64{16} * threads * i;
      chunks[i] = prefetches ? simt::load_streaming(address) : simt::load_global<Chunk>(address);
    }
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

void read(const Stream& stream, const void* data, std::size_t bytes, bool prefetches, void* sink) {
  const auto launch = [&](auto kernel) {
    using Kernel = decltype(kernel);
    simt::launch<Kernel>(stream, static_cast<i64>(bytes / Kernel::block_bytes),
                         typename Kernel::Arguments{static_cast<const char*>(data), sink});
  };
  prefetches ? launch(ReadKernel<true>{}) : launch(ReadKernel<false>{});
}

void nothing(const Stream& stream) { simt::launch<EmptyKernel>(stream, 1, 0); }

}  // namespace anywarp::bench::probes
