// On all the host's threads, in its widest vectors. The CPU multiplies halves and fp8 as floats.

#include <atomic>
#include <cstring>

#include "backends/cpu/isa.hpp"
#include "backends/host/threads.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {
namespace {

constexpr std::size_t piece_bytes = 4 * MiB;

template <int bytes>
struct Vectors {
  typedef float Floats __attribute__((vector_size(bytes)));  // NOLINT(modernize-use-using): GCC would drop the size.
};

/// A core's prefetchers follow several streams faster than one.
struct Read {
  const char* data;
  bool prefetches;

  template <class Floats>
  AW_INLINE void run(std::int64_t piece, Floats& result) const {
    constexpr std::size_t streams = 4, length = piece_bytes / streams;
    Floats sums[streams] = {};
    for (std::size_t at = 0; at < length; at += sizeof(Floats)) {
      AW_UNROLLED
      for (std::size_t stream = 0; stream < streams; ++stream) {
        const char* address = data + piece * piece_bytes + stream * length + at;
        if (prefetches) __builtin_prefetch(address + 1024);
        Floats own;
        std::memcpy(&own, address, sizeof own);
        sums[stream] = own > sums[stream] ? own : sums[stream];
      }
    }
    for (const Floats& sum : sums) result = sum > result ? sum : result;
  }
};

struct Multiply {
  static constexpr int chains = 12, steps = 1 << 20;

  template <class Floats>
  AW_INLINE void run(std::int64_t piece, Floats& result) const {
    Floats sums[chains];
    for (int i = 0; i < chains; ++i) sums[i] = Floats{} + static_cast<float>(piece + i);
    for (int step = 0; step < steps; ++step) {
      AW_UNROLLED
      for (Floats& sum : sums) sum = sum * 0.999F + 0.5F;
    }
    for (const Floats& sum : sums) result += sum;
  }
};

template <int bytes, class Work>
AW_INLINE float run_in(const Work& work, std::int64_t piece) {
  typename Vectors<bytes>::Floats result{};
  work.run(piece, result);
  float total = 0;
  for (int i = 0; i < bytes / 4; ++i) total += result[i];
  return total;
}

#if defined(__x86_64__)
template <class Work>
__attribute__((target("avx512f"))) float run_in_avx512(const Work& work, std::int64_t piece) {
  return run_in<64>(work, piece);
}
template <class Work>
__attribute__((target("avx2,fma"))) float run_in_avx2(const Work& work, std::int64_t piece) {
  return run_in<32>(work, piece);
}
#endif

int vector_bytes() {
  int widest = 16;
  cpu::for_each_isa([&](cpu::Isa isa) {
    widest = std::max(widest, isa == cpu::Isa::avx512 ? 64 : isa == cpu::Isa::avx2 ? 32 : 16);
  });
  return widest;
}

template <class Work>
float run_widest(const Work& work, std::int64_t piece) {
#if defined(__x86_64__)
  if (vector_bytes() > 16) return vector_bytes() == 64 ? run_in_avx512(work, piece) : run_in_avx2(work, piece);
#endif
  return run_in<16>(work, piece);
}

template <class Work>
void on_all_threads(std::int64_t pieces, const Work& work, void* sink) {
  std::atomic<float> last{0};
  host::for_each_range(pieces, /*item_ns=*/1e6, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t piece = begin; piece < end; ++piece) last = run_widest(work, piece);
  });
  *static_cast<float*>(sink) = last;
}

}  // namespace

void read(const Stream& /*stream*/, const void* data, std::size_t bytes, bool prefetches, void* sink) {
  on_all_threads(static_cast<std::int64_t>(bytes / piece_bytes), Read{static_cast<const char*>(data), prefetches},
                 sink);
}

void nothing(const Stream& /*stream*/) {}

double multiply(const Stream& /*stream*/, bool /*fp8*/, void* sink) {
  on_all_threads(host::threads(), Multiply{}, sink);
  return 2.0 * Multiply::chains * Multiply::steps * vector_bytes() / 4 * host::threads();
}

}  // namespace anywarp::bench::probes
