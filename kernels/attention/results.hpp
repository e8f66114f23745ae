#pragma once

// How a row leaves a unit: into the output, or into the workspace to be merged with its other parts.

#include "kernels/attention/schedule.hpp"

namespace anywarp::attention {

/// A softmax over some of a row's keys.
struct alignas(8) Denominator {
  float peak;  // Near the largest score, and never minus infinity.
  float sum;   // Of 2^((score - peak) · rate).
};

/// Where a row's weighted values go, and what they are first multiplied by.
struct RowTarget {
  char* address;
  float factor;
  bool partial;  // Floats in the workspace; else halves in the output.
  bool padding;  // Zeros, whatever the values.

  template <class T, class Memory>
  AW_SHARED_CODE void store(int column, float value) const {
    if (partial) {
      Memory::store(address + 4 * column, value * factor);
    } else {
      Memory::store(address + 2 * column, narrow<T>(padding ? 0 : value * factor));
    }
  }
};

/// For a row that has seen all its keys. One of its threads `leads`, and writes its lse.
template <class Memory>
AW_SHARED_CODE RowTarget finish_row(const Problem& p, const Unit& unit, int row, Denominator seen, bool leads) {
  const int slot = unit.sequence.first + (unit.first_row + row) / p.group;
  const int head = unit.query_head(p, row);
  float peak = p.scoring.plain ? seen.peak * p.scoring.scale : seen.peak;
  float kept = 1;
  if (p.scoring.sinks.data != nullptr) {
    const float sink = p.scoring.sinks.at<Memory>(head);
    const float lower = power_of_two(-magnitude(peak - sink) * log2_e);
    kept = sink > peak ? lower : 1;
    seen.sum = seen.sum * kept + (sink > peak ? 1 : lower);
    peak = running_max(peak, sink);
  }
  if (leads && p.lse.data != nullptr) Memory::store(p.lse.at(0, slot, head), peak + natural_log(seen.sum));
  return {p.out.at(unit.sequence.page, slot, head), kept * reciprocal(seen.sum), false, row >= unit.live_rows};
}

/// For a row at the end of its unit.
template <class Memory>
AW_SHARED_CODE RowTarget close_row(const Arguments& a, const Unit& unit, int row, Denominator seen, bool leads) {
  if (unit.parts == 1) return finish_row<Memory>(a.problem, unit, row, seen, leads);
  float* partial = a.schedule.partial(a.problem, unit, row, unit.part);
  if (leads) Memory::store(partial, seen);
  return {reinterpret_cast<char*>(partial + 4), 1, true, false};
}

/// Totals the parts of rows, in a fixed order. An item is four columns of a row.
struct Merge {
  static constexpr int block_items = 128;

  struct NoWait {
    AW_SHARED_CODE void operator()() const {}
  };

  static AW_SHARED_CODE int blocks_a_tile(const Arguments& a) {
    const Problem& p = a.problem;
    return ceil_div(lesser<int>(a.schedule.tile_rows, p.expected_tokens * p.group) * (p.head_size / 4), +block_items);
  }
  static i64 blocks(const Arguments& a) { return i64{a.schedule.tiles} * a.problem.kv_heads * blocks_a_tile(a); }

  /// By every thread of a block, which takes every `step`th item from `first`. The parts are read after `wait()`.
  template <class Memory, class Warp, class Wait = NoWait>
  static AW_SHARED_CODE void run(const Arguments& a, int block, int first, int step, Wait wait = {}) {
    const Problem& p = a.problem;
    const int tile = block / blocks_a_tile(a);
    const Unit unit = a.schedule.unit<Memory, Warp>(p, tile / p.kv_heads, tile % p.kv_heads, 0);
    const int row_items = p.head_size / 4;
    const int items = unit.parts > 1 ? unit.rows * row_items : 0;
    // One round, unless the tile has more rows than expected.
    AW_ROLLED
    for (int base = block % blocks_a_tile(a) * block_items; base < items; base += blocks_a_tile(a) * block_items) {
      for (int item = base + first; item < lesser(base + block_items, items); item += step)
        merge<Memory>(a, unit, item / row_items, item % row_items * 4, wait);
    }
    wait();
  }

 private:
  template <class Memory, class Wait>
  static AW_SHARED_CODE void merge(const Arguments& a, const Unit& unit, int row, int column, Wait wait) {
    const Problem& p = a.problem;
    const float* first = a.schedule.partial(p, unit, row, 0);
    const i64 pitch = a.schedule.partial(p, unit, row, 1) - first;
    Denominator total{lowest_float, 0};
    float values[4] = {};
    wait();
    // In batches whose loads are all in flight together.
    constexpr int batch = 8;
    for (int part = 0; part < unit.parts; part += batch) {
      Denominator seen[batch];
      Chunk sums[batch];
      float peak = total.peak;
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        const float* partial = first + lesser(part + i, unit.parts - 1) * pitch;
        seen[i] = Memory::template load<Denominator>(partial);
        sums[i] = Memory::template load<Chunk>(partial + 4 + column);
        peak = running_max(peak, seen[i].peak);
      }
      const float kept = power_of_two((total.peak - peak) * p.scoring.rate);
      total = {peak, total.sum * kept};
      AW_UNROLL
      for (float& value : values) value *= kept;
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (part + i >= unit.parts) continue;
        const float weight = power_of_two((seen[i].peak - peak) * p.scoring.rate);
        total.sum += seen[i].sum * weight;
        AW_UNROLL
        for (int c = 0; c < 4; ++c) values[c] += element<float>(sums[i], c) * weight;
      }
    }
    const RowTarget target = finish_row<Memory>(p, unit, row, total, column == 0);
    if (p.out.format.packed) {
      const auto pair = [&](int c) -> std::uint64_t {
        const float left = values[c] * target.factor;
        const float right = values[c + 1] * target.factor;
        return p.half == DType::f16 ? narrow_pair<F16>(left, right) : narrow_pair<BF16>(left, right);
      };
      return Memory::store(target.address + 2 * column, pair(0) | pair(2) << 32);
    }
    AW_UNROLL
    for (int c = 0; c < 4; ++c) store_as<Memory>(p.half, target.address + 2 * (column + c), values[c] * target.factor);
  }
};

}  // namespace anywarp::attention
