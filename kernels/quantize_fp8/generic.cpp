#include "backends/kokkos/space.hpp"
#include "kernels/quantize_fp8/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_fp8 {

/// One thread a block, whose vector lanes share its pieces. They are read twice, the second time from the cache.
template <class T>
struct GenericKernel {
  static constexpr int pieces_across = block_columns / piece_columns;
  static constexpr int vector_length = generic::on_gpu ? pieces_across : 1, team_size = generic::on_gpu ? 16 : 1,
                       scratch_bytes = 0;

  Problem<T, PlainMemory> p;

  AW_SHARED_CODE int across() const { return ceil_div(p.columns, +block_columns); }
  AW_SHARED_CODE int down() const { return ceil_div(p.rows, p.block_rows); }
  AW_SHARED_CODE i64 blocks() const { return i64{p.groups} * down() * across(); }

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    const i64 block = i64{team.league_rank()} * team_size + team.team_rank();
    if (block >= blocks()) return;
    const auto block_column = static_cast<int>(block % across());
    const auto block_row = static_cast<int>(block / across() % down());
    const auto group = static_cast<int>(block / across() / down());
    const auto row = [&](int piece) { return block_row * p.block_rows + piece / pieces_across; };
    const auto column = [&](int piece) { return block_column * block_columns + piece % pieces_across * piece_columns; };
    const auto load = [&](int piece) { return p.template load<false>(group, row(piece), column(piece)); };

    const auto pieces = Kokkos::ThreadVectorRange(team, lesser(p.block_rows, p.rows - row(0)) * pieces_across);
    u32 largest = 0;
    Kokkos::parallel_reduce(
        pieces, [&](int piece, u32& own) { own = greater(own, load(piece).largest_magnitude()); },
        Kokkos::Max<u32>(largest));
    Kokkos::parallel_for(pieces, [&](int piece) {
      p.template store<false>(group, row(piece), column(piece), load(piece), largest);
      if (piece == 0) p.store_scale(group, block_row, block_column, largest);
    });
  }
};

}  // namespace quantize_fp8

template <>
std::vector<Variant> generic_variants<QuantizeFp8>() {
  Variant variant = generic::make_variant<QuantizeFp8>("generic.thread_blocks");
  variant.launch = [](const QuantizeFp8& op, const LaunchContext& context) {
    with_float_type(op.x.dtype(), [&](auto type) {
      using Kernel = quantize_fp8::GenericKernel<decltype(type)>;
      const Kernel kernel{decltype(Kernel::p)::of(op)};
      generic::launch(context.stream, ceil_div<i64>(kernel.blocks(), Kernel::team_size), kernel);
    });
  };
  return {variant};
}

}  // namespace anywarp
