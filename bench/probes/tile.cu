#include "backends/tile/sums.hpp"
#include "bench/probes/probes.hpp"

namespace anywarp::bench::probes {

struct MultiplyKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 2, shared_bytes = 0;
  static constexpr int atoms = 8, steps = 1024;
  using Atom = tile::Atom;

  static AW_DEVICE void run(void* sink) {
    tile::Sums<Atom, 1, atoms> sums;
    sums.for_each([](int /*row*/, int col, float& sum) { sum = static_cast<float>(col); });
    const u32 word = 0x2c002c00U + static_cast<u32>(simt::thread_index());
    const auto b = tile::operand_from_halves<F16>({{word, word + 1, word + 2, word + 3}});
    tile::Operand<F16> a[Atom::a_rows];
    for (auto& row : a) row = b;
    AW_ROLLED
    for (int step = 0; step < steps; ++step) {
      AW_UNROLL
      for (int j = 0; j < atoms; ++j) Atom::multiply(sums.atom[0][j], a, b);
    }
    float total = 0;
    sums.for_each([&](int /*row*/, int /*col*/, float sum) { total += sum; });
    if (total < 0) simt::store_global(sink, total);
  }
};

double multiply_halves(const Stream& stream, void* sink) {
  using Kernel = MultiplyKernel;
  const int blocks = 4 * usable_device(stream.device()).multiprocessors;
  simt::launch<Kernel>(stream, blocks, sink);
  constexpr double atom_flops = 2.0 * tile::Atom::rows * tile::Atom::cols * 8 * tile::Atom::k_groups;
  return atom_flops * Kernel::atoms * Kernel::steps * Kernel::threads / tile::lanes * blocks;
}

}  // namespace anywarp::bench::probes
