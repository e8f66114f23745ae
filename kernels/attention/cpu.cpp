// FlashAttention's loop, a unit at a time. Each block of keys and values is converted to floats once, for all of the
// tile's rows. The lanes are keys in the first product, and a value's elements in the second.

#include "backends/cpu/product.hpp"
#include "backends/one_lane.hpp"
#include "kernels/attention/cpu_blocks.hpp"
#include "kernels/attention/merge.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using attention::Arguments;
using attention::KeyBlock;
using attention::Problem;
using attention::Unit;

constexpr int tile_rows = 192;

class UnitAttention {
  static constexpr int most_rows = 6, vectors = most_sums / most_rows, columns = vectors * lanes;

  struct Scratch {
    StagedBlock block;
    alignas(64) float scores[tile_rows * block_keys];
    alignas(64) float queries[tile_rows * max_head_size], outputs[tile_rows * max_value_size];
    Floats sums[tile_rows];  // Each lane's share.
    float maxima[tile_rows];
    float kept[tile_rows];  // What each row's output is multiplied by before the next block's is added.
  };

 public:
  UnitAttention(const Arguments& a, const Unit& unit)
      : a_(a),
        p_(a.problem),
        unit_(unit),
        s_(host::scratch<Scratch>()),
        query_stride_(ceil_div(p_.head_size, lanes) * lanes),
        value_stride_(StagedBlock::value_stride(p_)) {}

  void run() const {
    for (int row = 0; row < unit_.live_rows; ++row)
      Elements(unit_.query(p_, row), p_.half).read(0, p_.head_size, s_.queries + row * query_stride_);
    std::fill_n(s_.outputs, unit_.rows * value_stride_, 0.0F);
    std::fill_n(s_.maxima, unit_.rows, lowest_float);
    for (int row = 0; row < unit_.rows; ++row) s_.sums[row] = Floats{};
    for (int index = unit_.first_block; index < unit_.end_block; ++index) {
      s_.block.stage(p_, unit_, index);
      attend(index);
    }
    for (int row = 0; row < unit_.rows; ++row) finish(row);
  }

 private:
  bool sees_any(const KeyBlock& block, int row) const {
    const attention::KeyRange visible = visible_keys(p_, block, unit_.position(p_, row));
    return visible.begin < visible.end;
  }

  void attend(int index) const {
    const KeyBlock block = unit_.block(index, block_keys);
    const bool needs_mask = unit_.needs_mask(block, block_keys);
    int first = 0, end = unit_.live_rows;
    while (needs_mask && first < end && !sees_any(block, first)) ++first;
    while (needs_mask && first < end && !sees_any(block, end - 1)) --end;
    const int keys = block.end - block.first;
    if (first == end) return;
    // Of much the same height, since a few rows cannot hide the FMAs' latency.
    const int patches = ceil_div(end - first, +most_rows), height = ceil_div(end - first, patches);
    const int share = ceil_div(block_keys, patches * (ceil_div(keys, +columns) + ceil_div(p_.value_size, +columns)));
    const HeadLayout key_layout(p_.key_format(block.cached), p_.half, p_.head_size);
    const HeadLayout value_layout(p_.value_format(block.cached), p_.half, p_.value_size);
    int prefetched = 0;
    const auto prefetch = [&]() AW_INLINED {
      s_.block.prefetch(key_layout, value_layout, index, prefetched, lesser(prefetched + share, block_keys));
      prefetched += share;
    };
    for (int row = first; row < end; row += height) {
      for (int key = 0; key < keys; key += columns) {
        prefetch();
        multiply_rows(lesser(end - row, height), s_.queries + row * query_stride_, query_stride_, s_.block.keys + key,
                      block_keys, p_.head_size, nullptr, s_.scores + row * block_keys + key, block_keys);
      }
    }
    const float scale = block.cached ? p_.k_scale.at<PlainMemory>(unit_.head) : 1;
    for (int row = first; row < end; ++row) weigh(block, needs_mask, scale, row);
    for (int column = 0; column < p_.value_size; column += columns) {
      for (int row = first; row < end; row += height) {
        prefetch();
        multiply_rows(lesser(end - row, height), s_.scores + row * block_keys, block_keys, s_.block.values + column,
                      value_stride_, keys, s_.kept + row, s_.outputs + row * value_stride_ + column, value_stride_);
      }
    }
  }

  /// totals = totals · kept + the product, or the product alone, for up to `most_rows` of the `live` rows.
  template <int rows = most_rows>
  __attribute__((noinline)) static void multiply_rows(int live, const float* scalars, int scalar_stride,
                                                      const float* operand, int operand_stride, int depth,
                                                      const float* kept, float* totals, int total_stride) {
    if constexpr (rows > 1) {
      if (live < rows)
        return multiply_rows<rows - 1>(live, scalars, scalar_stride, operand, operand_stride, depth, kept, totals,
                                       total_stride);
    }
    Floats sums[rows][vectors];
    multiply(scalars, scalar_stride, operand, operand_stride, depth, sums);
    AW_UNROLLED
    for (int i = 0; i < rows * vectors; ++i) {
      float* own = totals + i / vectors * total_stride + i % vectors * lanes;
      const Floats sum = sums[i / vectors][i % vectors];
      store(own, kept != nullptr ? load(own) * kept[i / vectors] + sum : sum);
    }
  }

  /// As `hyperbolic_tangent`.
  static AW_INLINE Floats tangents(Floats x) {
    const Floats s = x * x;
    const Floats series = x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
    return s < 0.09F ? series : 1 - 2 / (1 + powers_of_two(2 * log2_e * x));
  }

  /// Turns a row's products into its weights.
  AW_INLINE void weigh(const KeyBlock& block, bool needs_mask, float scale, int row) const {
    constexpr int count = block_keys / lanes;
    const attention::Scoring& scoring = p_.scoring;
    float* own = s_.scores + row * block_keys;
    Floats scores[count];
    for (int i = 0; i < count; ++i) scores[i] = load(own + i * lanes) * scale;
    if (!scoring.plain) {
      const float slope = scoring.slopes.at<PlainMemory>(unit_.query_head(p_, row));
      const Ints distances = block.first - unit_.position(p_, row) + lane_indices();
      for (int i = 0; i < count; ++i) {
        Floats score = scores[i] * scoring.scale;
        if (scoring.softcap > 0) score = scoring.softcap * tangents(score * scoring.inverse_softcap);
        scores[i] = score + slope * as_floats(distances + i * lanes);
      }
    }
    if (needs_mask) {
      const attention::KeyRange visible = visible_keys(p_, block, unit_.position(p_, row));
      for (int i = 0; i < count; ++i) {
        const Floats early = first_lanes(scores[i], visible.end - i * lanes, minus_infinity());
        scores[i] = lane_indices() >= visible.begin - i * lanes ? early : splat(minus_infinity());
      }
    }
    const float before = s_.maxima[row], rate = scoring.rate;
    Floats largest = splat(before);
    for (const Floats& score : scores) largest = maximum(largest, score);
    const bool rises = any_above(largest, splat(before));
    const float row_max = rises ? reduce(largest, Max{}) : before;
    const float kept = rises ? power_of_two((before - row_max) * rate) : 1;
    Floats sum{};
    for (int i = 0; i < count; ++i) {
      const Floats weights = powers_of_two((scores[i] - row_max) * rate);
      store(own + i * lanes, weights);
      sum += weights;
    }
    s_.sums[row] = s_.sums[row] * kept + sum;
    s_.maxima[row] = row_max;
    s_.kept[row] = kept;
  }

  void finish(int row) const {
    const attention::RowTarget target =
        attention::close_row<PlainMemory>(a_, unit_, row, {s_.maxima[row], reduce(s_.sums[row], Sum{})}, true);
    const Elements out(target.address, target.partial ? DType::f32 : p_.half);
    const Elements gate(is_gated(p_, unit_) ? gate_of(p_, unit_, row) : nullptr, p_.half);
    for (int i = 0; i < p_.value_size; i += lanes) {
      Floats values = load(s_.outputs + row * value_stride_ + i) * target.factor;
      if (gate.present()) values *= sigmoids(gate.load(i, p_.value_size - i));
      out.store(i, values, p_.value_size - i);
    }
  }

  const Arguments& a_;
  const Problem& p_;
  const Unit& unit_;
  Scratch& s_;
  int query_stride_, value_stride_;
};

void attend(const Problem& p, const LaunchContext& context) {
  if (p.sequences == 0) return;
  // It is cut as for this many threads whatever there are, so that the bits do not depend on them.
  constexpr int resident = 32, start_up = 4;
  const Arguments a{
      p, attention::Schedule::of(p, {tile_rows, block_keys, resident, false, false, start_up}, context.workspace.data)};
  const double rows =
      1.0 * p.kv_heads * (8.0 * p.sequences + 1.0 * p.tokens * p.group * (p.encoder ? +p.sequences : 1));
  const double ns = rows * (p.head_size + p.value_size) * (p.expected_keys + block_keys) / 100;
  for_each_item(a.schedule.blocks, ns / a.schedule.blocks, [&](i64 block) {
    const Unit unit = attention::only_unit<PlainMemory, OneLane>(a, static_cast<int>(block));
    if (unit.sequence.is_bad()) attention::mark_bad_lengths<PlainMemory>(p, unit.sequence, unit.head, 0, 1);
    if (unit.rows > 0) UnitAttention(a, unit).run();
  });
  if (!a.schedule.needs_merge()) return;
  for_each_item(attention::Merge::blocks(a), 200.0 * a.schedule.parts,
                [&](i64 block) { attention::Merge::run<PlainMemory, OneLane>(a, static_cast<int>(block), 0, 1); });
}

}  // namespace

template <>
Variant kernel<Problem, isa>() {
  Variant variant;
  variant.workspace_bytes = attention::Schedule::workspace_bytes;
  variant.launch = attend;
  return variant;
}

}  // namespace anywarp::cpu
AW_END_ISA
