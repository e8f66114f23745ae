// Only warpgroup products reach Hopper's full rate.

#include "backends/cuda/sm90/ring.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {

struct Sink {
  void* data;
};

template <bool fp8>
struct WarpgroupKernel {
  static constexpr int warpgroups = 2, width = 256, steps = 512;
  static constexpr int threads = warpgroups * sm90::warpgroup_threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = width * 128;

  static AW_DEVICE void run(Sink sink) {
    // Varied bits, since a unit that multiplies zeros draws less power and keeps a higher clock.
    const auto word = [](int index) { return (static_cast<u32>(index) * 0x9e3779b1U & 0x83ff83ffU) | 0x2c002c00U; };
    for (int at = 4 * simt::thread_index(); at < shared_bytes; at += 4 * threads) simt::store_shared(at, word(at));
    sm90::publish_shared_writes();
    simt::barrier();
    const int thread = simt::thread_index();
    const u32 a[4] = {word(thread), word(thread + 256), word(thread + 512), word(thread + 768)};
    float sums[width / 2] = {};
    AW_ROLLED
    for (int step = 0; step < steps; ++step) {
      sm90::begin_products();
      AW_UNROLL
      for (int k = 0; k < 4; ++k) {
        const auto b = sm90::SharedOperand::at(0).advanced(32 * k);
        fp8 ? sm90::multiply_fp8(sums, b, b, true) : sm90::multiply<F16>(sums, a, b);
      }
      sm90::commit_products();
      sm90::wait_products<0>();
    }
    sm90::pin(sums);
    if (sums[0] == 0x1p100F) simt::store_global(sink.data, sums[1]);
  }
};

double multiply(const Stream& stream, bool fp8, void* sink) {
  using Kernel = WarpgroupKernel<false>;
  const int blocks = usable_device(stream.device()).multiprocessors;
  fp8 ? simt::launch<WarpgroupKernel<true>>(stream, blocks, Sink{sink})
      : simt::launch<Kernel>(stream, blocks, Sink{sink});
  return 2.0 * 64 * Kernel::width * (fp8 ? 128 : 64) * Kernel::steps * Kernel::warpgroups * blocks;
}

}  // namespace anywarp::bench::probes
