#pragma once

#include <anywarp/rope.hpp>

#include "backends/divisor.hpp"
#include "kernels/head_vectors.hpp"
#include "kernels/rotation.hpp"

namespace anywarp::rope {

/// An item is eight pairs of one head, of q or of k. The tables hold `Table`: float or T.
template <class T, class Table>
struct Pairs {
  HeadVectors q, k;
  GlobalRows cos, sin;
  IndexVector positions;
  u32 tokens, q_heads, pairs;
  Divisor heads, groups, period;
  bool interleaved;
  bool whole;  // Whether every item is two aligned chunks of a vector, and whole ones of each table.

  static Pairs of(const Rope& op) {
    const auto pairs = static_cast<u32>(op.cos.shape(1));
    bool whole = pairs % 8 == 0;
    for (const Tensor* tensor : {&op.q, &op.k, &op.cos, &op.sin}) whole = whole && rows_aligned(*tensor, 16);
    return {HeadVectors::of_tokens(op.q),
            HeadVectors::of_tokens(op.k),
            GlobalRows::of(op.cos),
            GlobalRows::of(op.sin),
            IndexVector::of(op.positions),
            static_cast<u32>(op.q.shape(0)),
            static_cast<u32>(op.q.shape(1)),
            pairs,
            static_cast<int>(op.q.shape(1) + op.k.shape(1)),
            static_cast<int>(ceil_div(pairs, 8U)),
            static_cast<int>(op.cos.shape(0)),
            op.style == RopeStyle::interleaved,
            whole};
  }

  AW_SHARED_CODE i64 count() const { return i64{tokens} * heads * groups; }

  /// Two items share 64 bytes of their vector.
  template <class Function>
  AW_SHARED_CODE void name_inputs(i64 index, Function function) const {
    const Item own = item(index);
    if (own.first % 16 == 0) function(own.vector + 2 * own.first);
    if (positions.data == nullptr && own.token < cos.live && own.head == 0) {
      function(cos.row(own.token) + sizeof(Table) * own.first);
      function(sin.row(own.token) + sizeof(Table) * own.first);
    }
  }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const Item own = item(index);
    rotate<Memory>(own.token, own.vector, own.first);
  }

 private:
  struct Item {
    int token, head;
    u32 first;  // Of its pairs.
    T* vector;
  };

  AW_SHARED_CODE Item item(i64 index) const {
    const auto quotient = [](i64 a, const Divisor& b) { return a <= INT32_MAX ? static_cast<int>(a) / b : a / i64{b}; };
    const i64 vector = quotient(index, groups);
    const auto token = static_cast<int>(quotient(vector, heads));
    const auto head = static_cast<u32>(vector - i64{token} * heads);
    const bool is_query = head < q_heads;
    char* data = HeadVectors::either(is_query, q, k).at(0, token, static_cast<int>(is_query ? head : head - q_heads));
    return {token, static_cast<int>(head), static_cast<u32>(8 * (index - vector * groups)), reinterpret_cast<T*>(data)};
  }

  template <class Memory>
  AW_SHARED_CODE void rotate(int token, T* vector, u32 first) const {
    const int row = positions.data != nullptr ? positions.at<Memory>(token) : token % period;
    const bool in_table = row >= 0 && row < cos.live;
    const Table* cosines = reinterpret_cast<const Table*>(cos.row(in_table ? row : 0)) + first;
    const Table* sines = reinterpret_cast<const Table*>(sin.row(in_table ? row : 0)) + first;
    T* left = vector + (interleaved ? 2 * first : first);
    if (whole && in_table) {
      rotate_chunks<Memory>(left, left + (interleaved ? 8 : pairs), cosines, sines);
      return;
    }
    for (u32 i = 0; i < lesser(pairs - first, 8U); ++i) {
      T* a = left + (interleaved ? 2 * i : i);
      T* b = a + (interleaved ? 1 : pairs);
      const FloatPair turned = turn(to_float(Memory::template load<T>(a)), to_float(Memory::template load<T>(b)),
                                    in_table ? to_float(Memory::template load<Table>(cosines + i)) : not_a_number(),
                                    to_float(Memory::template load<Table>(sines + i)));
      Memory::store(a, narrow<T>(turned.first));
      Memory::store(b, narrow<T>(turned.second));
    }
  }

  template <class Memory>
  AW_SHARED_CODE void rotate_chunks(T* left, T* right, const Table* cosines, const Table* sines) const {
    Chunk halves[2] = {Memory::template load<Chunk>(left), Memory::template load<Chunk>(right)};
    constexpr int per_chunk = sizeof(Chunk) / sizeof(Table);
    Chunk c[8 / per_chunk];
    Chunk s[8 / per_chunk];
    AW_UNROLL
    for (int i = 0; i < 8; i += per_chunk) {
      c[i / per_chunk] = Memory::template load<Chunk>(cosines + i);
      s[i / per_chunk] = Memory::template load<Chunk>(sines + i);
    }
    const auto turn_pair = [&](int pair, int a, int b) {
      return turn(element<T>(halves[a / 8], a % 8), element<T>(halves[b / 8], b % 8),
                  element<Table>(c[pair / per_chunk], pair % per_chunk),
                  element<Table>(s[pair / per_chunk], pair % per_chunk));
    };
    if (interleaved) {
      AW_UNROLL
      for (int i = 0; i < 8; ++i) {
        const FloatPair turned = turn_pair(i, 2 * i, 2 * i + 1);
        halves[i / 4].word[i % 4] = narrow_pair<T>(turned.first, turned.second);
      }
    } else {
      AW_UNROLL
      for (int i = 0; i < 8; i += 2) {
        const FloatPair even = turn_pair(i, i, 8 + i);
        const FloatPair odd = turn_pair(i + 1, i + 1, 9 + i);
        halves[0].word[i / 2] = narrow_pair<T>(even.first, odd.first);
        halves[1].word[i / 2] = narrow_pair<T>(even.second, odd.second);
      }
    }
    Memory::store(left, halves[0]);
    Memory::store(right, halves[1]);
  }
};

/// Calls `function` with the Pairs of this call's types.
template <class Function>
void with_pairs(const Rope& op, Function function) {
  with_half_type(op.k.dtype(), [&](auto half) {
    using T = decltype(half);
    op.cos.dtype() == DType::f32 ? function(Pairs<T, float>::of(op)) : function(Pairs<T, T>::of(op));
  });
}

}  // namespace anywarp::rope
