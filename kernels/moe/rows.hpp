#pragma once

// What moves rows to and from the order of the experts. A *pair* is one of a token's choices, and has a *place* among
// the sorted rows, which is negative if it adds nothing.

#include "backends/divisor.hpp"
#include "backends/sigmoid.hpp"
#include "backends/views.hpp"

namespace anywarp::moe {

struct Pairs {
  IndexVector ids;
  i64 row_stride;
  Divisor top_k;
  int count, first_expert, experts;
  int* places;

  /// Negative for a pair that adds nothing.
  template <class Memory>
  AW_SHARED_CODE int expert(int pair) const {
    const i64 index = index_of(pair);
    return expert_of(ids.wide ? Memory::template load<i64>(static_cast<const i64*>(ids.data) + index)
                              : ids.at<Memory>(index));
  }
  AW_SHARED_CODE i64 index_of(int pair) const { return pair / top_k * row_stride + pair % top_k; }
  AW_SHARED_CODE int expert_of(i64 id) const {
    const std::uint64_t own = static_cast<std::uint64_t>(id) - static_cast<std::uint64_t>(i64{first_expert});
    return own < static_cast<std::uint64_t>(experts) ? static_cast<int>(own) : -1;
  }

  /// Calls `function(choice, place)` for a token's live pairs, in order, with several places' loads in flight.
  template <class Memory, class Function>
  AW_SHARED_CODE void for_each_place(int token, Function function) const {
    constexpr int together = 8;
    for (int first = 0; first < top_k; first += together) {
      int found[together];
      AW_UNROLL
      for (int i = 0; i < together; ++i) found[i] = place<Memory>(token, first + i);
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        if (found[i] >= 0) function(first + i, found[i]);
      }
    }
  }

  /// Negative for a pair that adds nothing, or a choice past the last.
  template <class Memory>
  AW_SHARED_CODE int place(int token, int choice) const {
    const int own = Memory::template load<int>(places + token * top_k + lesser(choice, top_k - 1));
    return choice < top_k ? own : -1;
  }

  /// Calls `function(pair, expert)` for a thread's share of the pairs, with several loads in flight.
  template <class Memory, int together, class Group, class Function>
  AW_SHARED_CODE void for_each(Group group, Function function) const {
    const auto visit = [&](auto type, auto index) {
      using Id = decltype(type);
      AW_ROLLED
      for (int first = group.rank(); first < count; first += together * Group::size) {
        Id found[together];
        AW_UNROLL
        for (int i = 0; i < together; ++i)
          found[i] = Memory::template load<Id>(static_cast<const Id*>(ids.data) +
                                               index(lesser(first + i * Group::size, count - 1)));
        AW_UNROLL
        for (int i = 0; i < together; ++i) {
          if (first + i * Group::size < count) function(first + i * Group::size, expert_of(found[i]));
        }
      }
    };
    const auto strided = [&](int pair) { return index_of(pair); };
    if (ids.wide) return visit(i64{}, strided);
    row_stride == top_k ? visit(int{}, [](int pair) { return pair; }) : visit(int{}, strided);
  }
};

/// A counting sort with no atomics, so that a pair has the same place on every run. A group of threads takes one
/// expert: it has a `size`, a `rank()`, and `first_place(lower, own)`, which is the sum of all `lower` and of earlier
/// ranks' `own`.
struct Sort {
  Pairs pairs;
  int* offsets;  // As RowMap::ragged has them.
  int* tokens;   // Of each place.

  template <class Memory>
  AW_SHARED_CODE void assign(int pair, int place) const {
    Memory::store(pairs.places + pair, place);
    if (place >= 0) Memory::store(tokens + place, pair / pairs.top_k);
  }

  template <class Memory>
  AW_SHARED_CODE void set_offset(int expert, int place) const {
    Memory::store(offsets + expert, place);
    if (expert == pairs.experts) Memory::store(offsets + expert + 1, 0);
  }

  template <class Memory, class Group>
  AW_SHARED_CODE void place(int expert, Group group) const {
    int lower = 0, own = 0;
    pairs.for_each<Memory, 16>(group, [&](int /*pair*/, int other) {
      lower += static_cast<u32>(other) < static_cast<u32>(expert) ? 1 : 0;
      own += other == expert ? 1 : 0;
    });
    int next = group.first_place(lower, own);
    if (group.rank() == 0) Memory::store(offsets + expert, next);
    if (group.rank() == Group::size - 1 && expert == pairs.experts - 1) set_offset<Memory>(pairs.experts, next + own);
    if (own == 0 && expert > 0) return;
    pairs.for_each<Memory, 16>(group, [&](int pair, int other) {
      if (other == expert || (other < 0 && expert == 0)) assign<Memory>(pair, other < 0 ? -1 : next++);
    });
  }
};

/// An item is 16 bytes of a token, which go to all its places. With no `row_chunks`, it moves nothing.
struct Gather {
  Pairs pairs;
  GlobalRows x;
  int hidden;
  Divisor row_chunks;
  Chunk* sorted;

  AW_SHARED_CODE i64 count() const { return i64{x.live} * row_chunks; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const int token = static_cast<int>(item) / row_chunks, chunk = static_cast<int>(item) % row_chunks;
    const Chunk own = load<Memory>(token, chunk);
    pairs.for_each_place<Memory>(token, [&](int /*choice*/, int place) { Memory::store(at(place, chunk), own); });
  }

  template <class Memory>
  AW_SHARED_CODE Chunk load(int token, int chunk) const {
    return load_ragged<2, Memory>(x.row(token), i64{16} * chunk, i64{2} * hidden);
  }
  AW_SHARED_CODE Chunk* at(int place, int chunk) const { return sorted + i64{place} * row_chunks + chunk; }
};

/// Rows of halves as `quantize_fp8` makes them: all, or as many as `live_rows` says.
struct Quantize {
  GlobalRows x;
  const int* live_rows;
  Divisor row_chunks;
  DType half;
  MatrixStack codes, scales;
};

/// gpt-oss's gate. Spelled so, a NaN stays.
AW_SHARED_CODE float clamped_gate(float gate, float partner, float limit) {
  const auto below = [&](float value) { return value > limit ? limit : value; };
  return (1 - below(-below(partner))) * below(gate) * sigmoid(1.702F * below(gate));
}

/// The same from the f32 results of the first GEMM. An item is one element of h.
struct ClampedGate {
  MatrixStack product, h;
  const int* live_rows;
  int rows, width;
  DType dtype;
  float limit;

  AW_SHARED_CODE i64 count() const { return i64{rows} * width; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const int row = static_cast<int>(item) / width, column = static_cast<int>(item) % width;
    if (row >= Memory::template load<int>(live_rows)) return;
    const auto at = [&](int own) { return Memory::template load<float>(product.at(0, row, own)); };
    store_as<Memory>(dtype, h.at(0, row, column), clamped_gate(at(column), at(width + column), limit));
  }
};

/// The weighted sum. An item is 16 bytes of one token's result.
template <class T>
struct Combine {
  Pairs pairs;
  FloatVector weights;
  i64 weight_row_stride;
  const Chunk* sorted;
  GlobalRows shared;
  FloatVector shared_gate;
  MatrixStack out;
  int tokens, hidden, row_chunks;

  AW_SHARED_CODE i64 count() const { return i64{tokens} * row_chunks; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const int token = static_cast<int>(item) / row_chunks, chunk = static_cast<int>(item) % row_chunks;
    float sums[8] = {};
    const auto add = [&](float weight, const Chunk& values) {
      AW_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] += weight * element<T>(values, i);
    };
    // A row's load waits for its place's, so several choices go together.
    constexpr int together = 8;
    for (int first = 0; pairs.experts > 0 && first < pairs.top_k; first += together) {
      int places[together];
      float factors[together] = {};
      Chunk rows[together] = {};
      AW_UNROLL
      for (int i = 0; i < together; ++i) places[i] = pairs.place<Memory>(token, first + i);
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        if (places[i] < 0) continue;
        factors[i] = weights.at<Memory>(token * weight_row_stride + first + i);
        rows[i] = Memory::template load<Chunk>(sorted + i64{places[i]} * row_chunks + chunk);
      }
      AW_UNROLL
      for (int i = 0; i < together; ++i) add(factors[i], rows[i]);
    }
    if (shared.data != nullptr) {
      add(shared_gate.data != nullptr ? sigmoid(shared_gate.at<Memory>(token)) : 1,
          load_ragged<2, Memory>(shared.row(token), i64{16} * chunk, i64{2} * hidden));
    }
    char* first = out.at(0, token, 8 * chunk);
    if (8 * chunk + 8 <= hidden && reinterpret_cast<std::uintptr_t>(first) % 16 == 0) {
      return Memory::store(first, Chunk{{narrow_pair<T>(sums[0], sums[1]), narrow_pair<T>(sums[2], sums[3]),
                                         narrow_pair<T>(sums[4], sums[5]), narrow_pair<T>(sums[6], sums[7])}});
    }
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (8 * chunk + i < hidden) Memory::store(first + 2 * i, narrow<T>(sums[i]));
    }
  }
};

}  // namespace anywarp::moe
