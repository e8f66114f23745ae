#include "backends/cpu/elements.hpp"
#include "kernels/quantize_fp8/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using quantize_fp8::block_columns;
using Problem = quantize_fp8::Problem<float, PlainMemory>;

/// It is read twice, the second time from the cache.
void quantize_block(const Problem& p, DType dtype, int group, int block_row, int block_column) {
  const int first = block_row * p.block_rows, end = first + lesser(p.block_rows, p.rows - first);
  const int column = block_column * block_columns, count = lesser(+block_columns, p.columns - column);
  Ints sizes{};
  for (int row = first; row < end; ++row) {
    const Elements x(p.x.at(group, row, column), dtype);
    for (int i = 0; i < count; i += lanes) sizes = maximum(sizes, magnitude_bits(x.load(i, count - i)));
  }
  const auto largest = static_cast<u32>(reduce(sizes, Max{}));
  const float factor = 448 / Problem::range(largest);
  for (int row = first; row < end; ++row) {
    const Elements x(p.x.at(group, row, column), dtype), q(p.q.at(group, row, column), DType::fp8);
    for (int i = 0; i < count; i += lanes) q.store(i, x.load(i, count - i) * factor, count - i);
  }
  p.store_scale(group, block_row, block_column, largest);
}

void quantize(const QuantizeFp8& op) {
  // An item is a run of blocks along a row.
  constexpr int run = 16;
  const Problem p = Problem::of(op);
  const int across = ceil_div(p.columns, +block_columns), runs = ceil_div(across, run),
            down = ceil_div(p.rows, p.block_rows);
  for_each_item(i64{p.groups} * down * runs, 20.0 * p.block_rows * lesser(across, run), [&](i64 index) {
    const Problem own = p;
    const auto first = static_cast<int>(index % runs * run);
    const auto group = static_cast<int>(index / runs / down), block_row = static_cast<int>(index / runs % down);
    for (int block = first; block < lesser(first + run, across); ++block)
      quantize_block(own, op.x.dtype(), group, block_row, block);
  });
}

}  // namespace

template <>
Variant kernel<QuantizeFp8, isa>() {
  return plain_variant(quantize);
}

}  // namespace anywarp::cpu
AW_END_ISA
