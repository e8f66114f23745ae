#include "backends/cpu/elements.hpp"
#include "kernels/quantize_fp8/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using quantize_fp8::block_columns;
using Problem = quantize_fp8::Problem<float, PlainMemory>;

/// Neighbouring blocks. They are read twice, the second time from the cache, and row by row, as the prefetchers like.
class Run {
 public:
  /// Narrower runs of 128 rows would crowd into a few of the L2's sets.
  static constexpr int most_blocks = 32;

  Run(const Problem& p, int group, int block_row, int first_block)
      : p_(p),
        group_(group),
        block_row_(block_row),
        first_block_(first_block),
        columns_(lesser(most_blocks * block_columns, p.columns - first_block * block_columns)) {}

  template <DType dtype>
  void quantize() const {
    Ints sizes[most_blocks] = {};
    for_each_piece([&](int row, int block, int column, int count) AW_INLINED {
      const Elements x(p_.x.at(group_, row, column), dtype);
      for (int i = 0; p_.block_rows > 1 && i < count; i += 64 / size_of(dtype))
        __builtin_prefetch(x.at(i) + 2 * p_.x.row_pitch);
      sizes[block] = maximum(sizes[block], largest_sizes<dtype>(x, count));
    });
    const bool ends_row = first_block_ * block_columns + columns_ == p_.columns;
    const i64 ahead =
        !ends_row ? columns_ : p_.block_rows * p_.x.row_pitch / size_of(dtype) - first_block_ * block_columns;
    float factors[most_blocks];
    for (int block = 0; block * block_columns < columns_; ++block) {
      const auto largest = static_cast<u32>(reduce(sizes[block], Max{}));
      factors[block] = 448 / Problem::range(largest);
      p_.store_scale(group_, block_row_, first_block_ + block, largest);
    }
    for_each_piece([&](int row, int block, int column, int count) AW_INLINED {
      const Elements x(p_.x.at(group_, row, column), dtype), q(p_.q.at(group_, row, column), DType::fp8);
      const float factor = factors[block];
      // A block with an infinity or NaN has no positive factor.
      if (count == block_columns && factor > 0) return convert_block(x, factor, q, ahead);
      for_each_vector(count, [&](int i, int live) AW_INLINED { q.store(i, x.load(i, live) * factor, live); });
    });
  }

 private:
  /// As `magnitude_bits`, of some of the elements in each lane.
  template <DType dtype>
  static AW_INLINE Ints largest_sizes(Elements x, int count) {
    if (dtype != DType::f32 && count == block_columns) {
      // Halves order by their bits too, and a vector holds twice as many.
      Shorts halves{};
      AW_UNROLLED
      for (int i = 0; i < block_columns; i += 2 * lanes) {
        const Shorts own = load<Shorts>(x.at(i)) & 0x7fff;
        halves = own > halves ? own : halves;
      }
      const Elements both(&halves, dtype);
      return maximum(Ints(both.load(0)), Ints(both.load(lanes)));
    }
    Ints sizes{};
    for_each_vector(count,
                    [&](int i, int live) AW_INLINED { sizes = maximum(sizes, magnitude_bits(x.load(i, live))); });
    return sizes;
  }

  /// It prefetches the elements that are `ahead` further on: the next run's.
  static AW_INLINE void convert_block(Elements x, float factor, Elements q, i64 ahead) {
    for (int i = 0; i < block_columns; i += 4 * lanes) {
      Floats values[4];
      AW_UNROLLED
      for (int j = 0; j < 4; ++j) {
        if (j * lanes % 16 == 0) __builtin_prefetch(x.at(ahead + i + j * lanes), 0, 2);
        values[j] = x.load(i + j * lanes) * factor;
      }
      store(q.at(i), fp8_bytes(values));
    }
  }

  /// Each row of each block.
  template <class Function>
  AW_INLINE void for_each_piece(Function function) const {
    const int first = block_row_ * p_.block_rows, end = first + lesser(p_.block_rows, p_.rows - first);
    for (int row = first; row < end; ++row) {
      for (int block = 0; block * block_columns < columns_; ++block)
        function(row, block, (first_block_ + block) * block_columns,
                 lesser(+block_columns, columns_ - block * block_columns));
    }
  }

  const Problem p_;
  int group_, block_row_, first_block_, columns_;
};

void quantize(const QuantizeFp8& op) {
  const Problem p = Problem::of(op);
  const int across = ceil_div(p.columns, +block_columns), runs = ceil_div(across, +Run::most_blocks),
            down = ceil_div(p.rows, p.block_rows);
  for_each_item(i64{p.groups} * down * runs, 20.0 * p.block_rows * lesser(across, +Run::most_blocks), [&](i64 index) {
    const Run run(p, static_cast<int>(index / runs / down), static_cast<int>(index / runs % down),
                  static_cast<int>(index % runs * Run::most_blocks));
    with_type<DType::bf16, DType::f16, DType::f32>(
        op.x.dtype(), [&](auto type) AW_INLINED { run.quantize<decltype(type)::value>(); });
  });
}

}  // namespace

template <>
Variant kernel<QuantizeFp8, isa>() {
  return plain_variant(quantize);
}

}  // namespace anywarp::cpu
AW_END_ISA
