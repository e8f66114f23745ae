#pragma once

#include <anywarp/rope_append.hpp>

#include "backends/maths.hpp"
#include "kernels/cache_writes.hpp"
#include "kernels/rotation.hpp"

namespace anywarp::rope_append {

/// An item is one head's vector: each token has those of q, then of k, and then of v.
struct Problem : CacheWrites {
  HeadVectors q;
  GlobalRows cos, sin;
  DType table;
  IndexVector positions;
  FloatVector q_weight, k_weight;
  int q_heads, pairs;
  Divisor vectors, period;  // The first are a token's.
  float inverse_size, eps, weight_offset;
  bool interleaved;

  enum class Kind { query, key, value };

  struct Vector {
    Kind kind;
    int token, head;
    HeadVectors from;
    int pieces;

    AW_SHARED_CODE char* data() const { return from.at(0, token, head); }
  };

  static Problem of(const RopeAppend& op) {
    const CacheWrites writes = CacheWrites::of(op);
    const auto q_heads = static_cast<int>(op.q.shape(1));
    return {writes,
            HeadVectors::of_tokens(op.q),
            GlobalRows::of(op.cos),
            GlobalRows::of(op.sin),
            op.cos.dtype(),
            IndexVector::of(op.positions),
            FloatVector::of(op.q_weight),
            FloatVector::of(op.k_weight),
            q_heads,
            static_cast<int>(op.cos.shape(1)),
            q_heads + (writes.value_pieces > 0 ? 2 : 1) * writes.heads,
            static_cast<int>(op.cos.shape(0)),
            1 / static_cast<float>(op.q.shape(2)),
            op.eps,
            op.weight_offset,
            op.style == RopeStyle::interleaved};
  }

  AW_SHARED_CODE i64 count() const { return i64{tokens} * vectors; }

  AW_SHARED_CODE Vector vector(int index) const {
    const int token = index / vectors;
    const int head = index - token * vectors - q_heads;
    const bool is_query = head < 0, is_value = head >= heads;
    return {is_query   ? Kind::query
            : is_value ? Kind::value
                       : Kind::key,
            token,
            head + (is_query   ? +q_heads
                    : is_value ? -heads
                               : 0),
            HeadVectors::either(is_query, q, HeadVectors::either(is_value, v, k)), is_value ? +value_pieces : +pieces};
  }

  /// Absent if the vector is not normalised.
  AW_SHARED_CODE FloatVector weight_of(Kind kind) const {
    const bool is_query = kind == Kind::query;
    return {kind == Kind::value ? nullptr
            : is_query          ? +q_weight.data
                                : +k_weight.data,
            1, is_query ? DType{q_weight.dtype} : DType{k_weight.dtype}};
  }

  AW_SHARED_CODE float normaliser(float squares) const { return reciprocal(square_root(squares * inverse_size + eps)); }

  /// Negative if it is outside the tables.
  template <class Memory>
  AW_SHARED_CODE int row_of(int token) const {
    const int row = positions.data != nullptr ? positions.at<Memory>(token) : token % period;
    return row < cos.live ? row : -1;
  }

  /// Where a vector's results go.
  struct Target {
    char* data;  // Null if they have no slot.
    VectorFormat format;
    float scale;

    template <class T, class Memory>
    AW_SHARED_CODE void store(int piece, const float (&values)[8]) const {
      if (data != nullptr) format.store<T, Memory>(data, piece, values, scale);
    }
  };

  template <class Memory>
  AW_SHARED_CODE Target target_of(const Vector& own) const {
    if (own.kind == Kind::query) return {own.data(), q.format, 1};
    const Place to = place_of<Memory>(own.token);
    const HeadVectors cache = HeadVectors::either(own.kind == Kind::key, k_cache, v_cache);
    return {to.is_written ? cache.at(to.page, to.slot, own.head) : nullptr, cache.format,
            own.kind == Kind::key ? k_scale.at<Memory>(own.head) : v_scale.at<Memory>(own.head)};
  }
};

/// A whole vector in one thread, for any sizes and alignment.
template <class T>
struct Vectors : Problem {
  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const Vector own = vector(static_cast<int>(index));
    const Target target = target_of<Memory>(own);
    if (target.data == nullptr) return;
    T* const elements = reinterpret_cast<T*>(own.data());
    const auto given = [&](int d) { return to_float(Memory::template load<T>(elements + d)); };
    const FloatVector weight = weight_of(own.kind);
    float squares = 0;
    for (int d = 0; weight.data != nullptr && d < 8 * own.pieces; ++d) squares += given(d) * given(d);
    const float factor = normaliser(squares);
    const auto normalised = [&](int d) {
      return weight.data != nullptr ? given(d) * factor * (weight.at<Memory>(d) + weight_offset) : given(d);
    };

    const int rotated = own.kind == Kind::value ? 0 : 2 * pairs;
    const int row = row_of<Memory>(own.token);
    const auto first_of = [&](int pair) { return interleaved ? 2 * pair : pair; };
    const int apart = interleaved ? 1 : pairs;
    const auto turned = [&](int pair) {
      const auto entry = [&](const GlobalRows& rows) {
        return row >= 0 ? FloatVector{rows.row(row), 1, table}.at<Memory>(pair) : not_a_number();
      };
      return turn(normalised(first_of(pair)), normalised(first_of(pair) + apart), entry(cos), entry(sin));
    };
    if (own.kind == Kind::query) {
      // In place, so a pair at a time.
      for (int pair = 0; pair < pairs; ++pair) {
        const FloatPair result = turned(pair);
        Memory::store(elements + first_of(pair), narrow<T>(result.first));
        Memory::store(elements + first_of(pair) + apart, narrow<T>(result.second));
      }
      for (int d = rotated; weight.data != nullptr && d < 8 * pieces; ++d)
        Memory::store(elements + d, narrow<T>(normalised(d)));
      return;
    }
    for (int piece = 0; piece < own.pieces; ++piece) {
      float results[8] = {};
      AW_ROLLED
      for (int d = 8 * piece; d < 8 * piece + 8; ++d) {
        const bool is_second = interleaved ? d % 2 == 1 : d >= pairs;
        const FloatPair both = d < rotated ? turned(interleaved ? d / 2 : d - (is_second ? pairs : 0)) : FloatPair{};
        // Shifted in, since an index would put them on the stack.
        AW_UNROLL
        for (int i = 0; i < 7; ++i) results[i] = results[i + 1];
        results[7] = d >= rotated ? normalised(d) : is_second ? both.second : both.first;
      }
      target.template store<T, Memory>(piece, results);
    }
  }
};

}  // namespace anywarp::rope_append
