// FlashAttention's loop, a unit at a time. Each block of keys and values is converted to floats once, for all of the
// tile's rows. The lanes are keys in the first product, and a value's elements in the second. A tile of few rows
// has its own products (cpu_few_rows.hpp).

#include "backends/cpu/product.hpp"
#include "backends/one_lane.hpp"
#include "kernels/attention/cpu_blocks.hpp"
#include "kernels/attention/cpu_few_rows.hpp"
#include "kernels/attention/cpu_results.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using attention::Arguments;
using attention::KeyBlock;
using attention::Problem;
using attention::Unit;

constexpr int tile_rows = 192;

/// Units of few rows can go through their blocks together, each in a *slot* of the tile's rows.
constexpr int slot_rows = FewRows::most_rows, most_slots = 8;

struct Scratch {
  StagedBlock block;
  BlockAddresses addresses[most_slots];
  alignas(64) float scores[tile_rows * block_keys];
  alignas(64) float queries[tile_rows * max_head_size], outputs[tile_rows * max_value_size];
  Floats sums[tile_rows];  // Each lane's share.
  float maxima[tile_rows];
  float kept[tile_rows];  // What each row's output is multiplied by before the next block's is added.
};

/// A view: its state is in the scratch.
class UnitAttention {
  static constexpr int most_rows = 6, vectors = most_sums / most_rows, columns = vectors * lanes;

 public:
  UnitAttention(const Arguments& a, const Unit& unit, Scratch& scratch, int slot)
      : a_(a),
        p_(a.problem),
        unit_(unit),
        s_(scratch),
        query_stride_(ceil_div(p_.head_size, lanes) * lanes),
        value_stride_(StagedBlock::value_stride(p_)),
        addresses_(s_.addresses[slot]),
        queries_(s_.queries + slot * slot_rows * query_stride_),
        outputs_(s_.outputs + slot * slot_rows * value_stride_),
        sums_(s_.sums + slot * slot_rows),
        maxima_(s_.maxima + slot * slot_rows) {}

  void start() const {
    for (int row = 0; row < unit_.live_rows; ++row)
      Elements(unit_.query(p_, row), p_.half).read(0, p_.head_size, queries_ + row * query_stride_);
    std::fill_n(outputs_, unit_.rows * value_stride_, 0.0F);
    std::fill_n(maxima_, unit_.rows, lowest_float);
    for (int row = 0; row < unit_.rows; ++row) sums_[row] = Floats{};
  }

  /// Its block number `step`, if it has so many.
  void take_block(int step) const {
    const int index = unit_.first_block + step;
    if (index >= unit_.end_block) return;
    addresses_.advance(p_, unit_, index);
    attend(index);
  }

  void finish() const {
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
    if (first == end) return;
    const int begin = block.begin - block.first, keys = block.end - block.first;
    const HeadLayout key_layout(p_.key_format(block.cached), p_.half, p_.head_size);
    const HeadLayout value_layout(p_.value_format(block.cached), p_.half, p_.value_size);
    const bool has_few_rows = FewRowScores::takes(end - first, key_layout) && !addresses_.lacks_any_page();

    // Of much the same height, since a few rows cannot hide the FMAs' latency.
    const int patches = ceil_div(end - first, +most_rows), height = ceil_div(end - first, patches);
    // Few rows would not repay the values' way through the L2.
    const int run = has_few_rows ? block_keys / 2 : block_keys;
    const int score_products = has_few_rows ? 0 : ceil_div(keys, +columns);
    const int share =
        ceil_div(block_keys, patches * (score_products + ceil_div(keys, run) * ceil_div(p_.value_size, +columns)));
    int prefetched = 0;
    const auto prefetch = [&]() AW_INLINED {
      addresses_.prefetch(key_layout, has_few_rows ? nullptr : &value_layout, prefetched,
                          lesser(prefetched + share, block_keys));
      prefetched += share;
    };
    if (has_few_rows) {
      FewRowScores::compute({queries_ + first * query_stride_, end - first, query_stride_}, key_layout, value_layout,
                            addresses_, begin, keys, s_.scores + first * block_keys);
    } else {
      s_.block.stage_keys(key_layout, addresses_, keys);
      for (int row = first; row < end; row += height) {
        for (int key = 0; key < keys; key += columns) {
          prefetch();
          multiply_rows(lesser(end - row, height), queries_ + row * query_stride_, query_stride_, s_.block.keys + key,
                        block_keys, p_.head_size, nullptr, s_.scores + row * block_keys + key, block_keys);
        }
      }
    }

    const float key_scale = block.cached ? p_.k_scale.at<PlainMemory>(unit_.head) : 1;
    for (int row = first; row < end; ++row) weigh(block, needs_mask, key_scale, row);

    const float value_scale = block.cached ? p_.v_scale.at<PlainMemory>(unit_.head) : 1;
    if (has_few_rows && FewRowValues::takes(value_layout, addresses_)) {
      return FewRowValues::add({s_.scores + first * block_keys, end - first, block_keys}, key_layout, value_layout,
                               addresses_, s_.kept + first, value_scale, outputs_ + first * value_stride_,
                               value_stride_);
    }
    for (int key = 0; key < keys; key += run) {
      const int count = lesser(run, keys - key);
      s_.block.stage_values(value_layout, addresses_, key, begin, key + count, value_scale, value_stride_,
                            /*prefetches=*/!has_few_rows);
      for (int column = 0; column < p_.value_size; column += columns) {
        for (int row = first; row < end; row += height) {
          prefetch();
          multiply_rows(lesser(end - row, height), s_.scores + row * block_keys + key, block_keys,
                        s_.block.values + column, value_stride_, count, s_.kept + row,
                        outputs_ + row * value_stride_ + column, value_stride_);
        }
      }
      std::fill(s_.kept + first, s_.kept + end, 1.0F);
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
    const float before = maxima_[row], rate = scoring.rate;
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
    sums_[row] = sums_[row] * kept + sum;
    maxima_[row] = row_max;
    s_.kept[row] = kept;
  }

  void finish(int row) const {
    const attention::RowTarget target =
        attention::close_row<PlainMemory>(a_, unit_, row, {maxima_[row], reduce(sums_[row], Sum{})}, true);
    write_row(p_, unit_, row, target, outputs_ + row * value_stride_);
  }

  const Arguments& a_;
  const Problem& p_;
  const Unit& unit_;
  Scratch& s_;
  int query_stride_, value_stride_;
  BlockAddresses& addresses_;
  float *queries_, *outputs_;
  Floats* sums_;
  float* maxima_;
};

/// A block of each in turn. Several must each fit a slot.
__attribute__((noinline, flatten)) void attend_together(const Arguments& a, const Unit* units, int count) {
  auto& scratch = host::scratch<Scratch>();
  scratch.block.clear_padding(a.problem);
  int steps = 0;
  for (int slot = 0; slot < count; ++slot) {
    UnitAttention(a, units[slot], scratch, slot).start();
    steps = greater(steps, units[slot].end_block - units[slot].first_block);
  }
  for (int step = 0; step < steps; ++step) {
    for (int slot = 0; slot < count; ++slot) UnitAttention(a, units[slot], scratch, slot).take_block(step);
  }
  for (int slot = 0; slot < count; ++slot) UnitAttention(a, units[slot], scratch, slot).finish();
}

/// Of the schedule's blocks, in an order where the KV heads come fastest.
Unit unit_at(const Arguments& a, int place) {
  const int heads = a.problem.kv_heads, workers = a.schedule.workers;
  const int block = place < workers && workers % heads == 0 ? place % heads * (workers / heads) + place / heads : place;
  return attention::only_unit<PlainMemory, OneLane>(a, block);
}

void attend(const Problem& p, const LaunchContext& context) {
  if (p.sequences == 0) return;
  // It is cut as for this many threads whatever there are, so that the bits do not depend on them.
  constexpr int resident = 32, start_up = 4;
  const Arguments a{
      p, attention::Schedule::of(p, {tile_rows, block_keys, resident, false, false, start_up}, context.workspace.data)};
  const double rows =
      1.0 * p.kv_heads * (8.0 * p.sequences + 1.0 * p.tokens * p.group * (p.encoder ? +p.sequences : 1));
  const double ns = rows * (p.head_size + p.value_size) * (p.expected_keys + block_keys) / 100;
  // In decoding, a sequence's heads go together while that leaves each thread several items. They share pages of
  // memory, and so TLB misses. No unit's arithmetic depends on it.
  const int blocks = a.schedule.blocks;
  const bool decodes = !p.encoder && i64{p.tokens} * p.group <= i64{slot_rows} * p.sequences;
  const int together = decodes ? std::clamp(blocks / (8 * host::threads()), 1, lesser<int>(p.kv_heads, most_slots)) : 1;
  for_each_item(ceil_div(blocks, together), ns / blocks * together, [&](i64 item) {
    const auto first = static_cast<int>(item * together);
    Unit units[most_slots];
    int count = 0;
    for (int i = 0; i < lesser(together, blocks - first); ++i) {
      const Unit unit = unit_at(a, first + i);
      if (unit.sequence.is_bad()) attention::mark_bad_lengths<PlainMemory>(p, unit.sequence, unit.head, 0, 1);
      if (unit.rows > slot_rows) {
        attend_together(a, &unit, 1);
      } else if (unit.rows > 0) {
        units[count++] = unit;
      }
    }
    if (count > 0) attend_together(a, units, count);
  });
  if (a.schedule.needs_merge()) RowMerge::run(a);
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
