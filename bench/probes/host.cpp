// On as many threads as the generic tier has. The CPU multiplies halves and fp8 as floats.

#include <atomic>
#include <cstring>

#include "bench/probes/probes.hpp"
#include "core/runtime.hpp"

namespace anywarp::bench::probes {
namespace {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif
using Floats = float __attribute__((vector_size(vector_bytes)));
using Words = std::uint32_t __attribute__((vector_size(vector_bytes)));

template <class Work>
void on_each_thread(void* sink, Work work) {
  std::atomic<std::uint32_t> mixed{0};
  conformance::on_threads(runtime::generic_host_threads(), [&](int thread) {
    const Words result = work(thread);
    for (int i = 0; i < vector_bytes / 4; ++i) mixed ^= result[i];
  });
  *static_cast<std::uint32_t*>(sink) = mixed;
}

}  // namespace

void read(const Stream& /*stream*/, const void* data, std::size_t bytes, void* sink) {
  // A core's prefetchers follow several streams faster than one.
  constexpr std::size_t streams = 8;
  const std::size_t length = bytes / vector_bytes / streams / runtime::generic_host_threads();
  on_each_thread(sink, [&](int thread) {
    const Words* own = static_cast<const Words*>(data) + thread * streams * length;
    Words mixed{};
    for (std::size_t i = 0; i < length; ++i) {
      for (std::size_t stream = 0; stream < streams; ++stream) mixed ^= own[stream * length + i];
    }
    return mixed;
  });
}

void nothing(const Stream& /*stream*/) {}

double multiply(const Stream& /*stream*/, bool /*fp8*/, void* sink) {
  constexpr int chains = 12, steps = 1 << 20;
  on_each_thread(sink, [](int thread) {
    Floats sums[chains];
    for (int i = 0; i < chains; ++i) sums[i] = Floats{} + static_cast<float>(thread + i);
    for (int step = 0; step < steps; ++step) {
      for (Floats& sum : sums) sum = sum * 0.999F + 0.5F;
    }
    for (int i = 1; i < chains; ++i) sums[0] += sums[i];
    Words bits;
    std::memcpy(&bits, sums, sizeof bits);
    return bits;
  });
  return 2.0 * chains * steps * vector_bytes / 4 * runtime::generic_host_threads();
}

}  // namespace anywarp::bench::probes
