#pragma once

// How a row leaves a unit: into the output, or into the workspace to be merged with its other parts.

#include "backends/sigmoid.hpp"
#include "kernels/attention/partial.hpp"
#include "kernels/attention/schedule.hpp"

namespace anywarp::attention {

/// Where a row's accumulator goes, and what it is first multiplied by.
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

AW_SHARED_CODE bool is_gated(const Problem& p, const Unit& unit) { return p.has_gate && unit.parts == 1; }

AW_SHARED_CODE const char* gate_of(const Problem& p, const Unit& unit, int row) {
  return p.gate.at(0, unit.sequence.first + unit.token(p, row), unit.query_head(p, row));
}

/// For a row that has seen all its keys. One of its threads `leads`, and writes its lse.
template <class Memory>
AW_SHARED_CODE RowTarget finish_row(const Problem& p, const Unit& unit, int row, SoftmaxState seen, bool leads) {
  const int slot = unit.sequence.first + (unit.first_row + row) / p.group;
  const int head = unit.query_head(p, row);
  float row_max = p.scoring.plain ? seen.row_max * p.scoring.scale : seen.row_max;
  float kept = 1;
  if (p.scoring.sinks.data != nullptr) {
    const float sink = p.scoring.sinks.at<Memory>(head);
    const float lower = power_of_two(-magnitude(row_max - sink) * log2_e);
    kept = sink > row_max ? lower : 1;
    seen.sum = seen.sum * kept + (sink > row_max ? 1 : lower);
    row_max = running_max(row_max, sink);
  }
  if (leads && p.lse.data != nullptr) Memory::store(p.lse.at(0, slot, head), row_max + natural_log(seen.sum));
  return {p.out.at(p.batch_of(unit.sequence), slot, head), seen.sum == 0 ? 0 : kept * reciprocal(seen.sum), false,
          row >= unit.live_rows};
}

/// For a row at the end of its unit.
template <class Memory>
AW_SHARED_CODE RowTarget close_row(const Arguments& a, const Unit& unit, int row, SoftmaxState seen, bool leads) {
  if (unit.parts == 1) return finish_row<Memory>(a.problem, unit, row, seen, leads);
  float* partial = a.schedule.partial(a.problem, unit, row);
  if (leads) Memory::store(partial, seen);
  return {reinterpret_cast<char*>(partial + 4), 1, true, false};
}

/// Four columns of a finished row, from `column` on.
template <class Memory>
AW_SHARED_CODE void store_columns(const Problem& p, const Unit& unit, int row, const RowTarget& target, int column,
                                  const float* values) {
  float results[4];
  AW_UNROLL
  for (int c = 0; c < 4; ++c) results[c] = values[c] * target.factor;
  if (p.has_gate) {
    u16 bits[4];
    AW_UNROLL
    for (int c = 0; c < 4; ++c) bits[c] = Memory::template load<u16>(gate_of(p, unit, row) + 2 * (column + c));
    AW_UNROLL
    for (int c = 0; c < 4; ++c)
      results[c] *= sigmoid(p.half == DType::f16 ? to_float(F16{bits[c]}) : to_float(BF16{bits[c]}));
  }
  const auto pair = [&](int c) -> std::uint64_t {
    return p.half == DType::f16 ? narrow_pair<F16>(results[c], results[c + 1])
                                : narrow_pair<BF16>(results[c], results[c + 1]);
  };
  const std::uint64_t halves = pair(0) | pair(2) << 32;
  if (p.out.format.packed) return Memory::store(target.address + 2 * column, halves);
  AW_ROLLED
  for (int c = 0; c < 4; ++c) Memory::store(target.address + 2 * (column + c), static_cast<u16>(halves >> 16 * c));
}

}  // namespace anywarp::attention
