#include "backends/tile/sums.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {

struct Sink {
  void* data;
};

template <bool fp8>
struct MultiplyKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 2, shared_bytes = 0;
  static constexpr int atoms = 8, steps = 1024;
  using Atom = tile::Atom;

  static AW_DEVICE auto operand(u32 word) {
    if constexpr (fp8) {
      return tile::operand_from_fp8(word, word + 1, false);
    } else {
      return tile::operand_from_halves<F16>({{word, word + 1, word + 2, word + 3}});
    }
  }

  static AW_DEVICE void run(Sink sink) {
    tile::Sums<Atom, 1, atoms> sums;
    sums.for_each([](int /*row*/, int col, float& sum) { sum = static_cast<float>(col); });
    const u32 word = 0x2c002c00U + static_cast<u32>(simt::thread_index());
    const auto b = operand(word);
    decltype(operand(word)) a[Atom::a_rows];
    for (auto& row : a) row = b;
    AW_ROLLED
    for (int step = 0; step < steps; ++step) {
      AW_UNROLL
      for (int j = 0; j < atoms; ++j) Atom::multiply(sums.atom[0][j], a, b);
    }
    float total = 0;
    sums.for_each([&](int /*row*/, int /*col*/, float sum) { total += sum; });
    if (total < 0) simt::store_global(sink.data, total);
  }
};

double multiply(const Stream& stream, bool fp8, void* sink) {
  using Kernel = MultiplyKernel<false>;
  const int blocks = 4 * usable_device(stream.device()).multiprocessors;
  fp8 ? simt::launch<MultiplyKernel<true>>(stream, blocks, Sink{sink})
      : simt::launch<Kernel>(stream, blocks, Sink{sink});
  constexpr double atom_flops = 2.0 * tile::Atom::rows * tile::Atom::cols * 8 * tile::Atom::k_groups;
  return atom_flops * Kernel::atoms * Kernel::steps * Kernel::threads / tile::lanes * blocks;
}

}  // namespace anywarp::bench::probes
