#pragma once

// add_norm in pieces of eight values of a row, which is what a lane handles at a time in every tier.

#include <anywarp/add_norm.hpp>

#include "backends/divisor.hpp"
#include "backends/sigmoid.hpp"
#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::add_norm {

/// The call's half type; f32 if it has none.
inline DType half_type(const AddNorm& op) {
  for (const Tensor* tensor : {&op.x, &op.residual, &op.weight, &op.bias, &op.gate, &op.out}) {
    if (tensor->present() && (tensor->dtype() == DType::f16 || tensor->dtype() == DType::bf16)) return tensor->dtype();
  }
  return DType::f32;
}

inline i64 width_of(const AddNorm& op) { return op.x.shape(op.x.rank() - 1); }
inline i64 heads_of(const AddNorm& op) { return op.x.rank() == 3 ? op.x.shape(1) : 1; }
inline i64 rows_of(const AddNorm& op) { return op.x.shape(0) * heads_of(op); }

struct Row {
  int token, head;
};

struct Piece {
  float value[8];
};

/// A piece as it was loaded, so that many loads can be in flight before the first is used.
struct RawPiece {
  Chunk chunk[2];

  template <class T>
  static AW_SHARED_CODE RawPiece of(const Piece& piece, bool wide) {
    RawPiece raw{};
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (wide) raw.chunk[i / 4].word[i % 4] = bit_cast<u32>(piece.value[i]);
      if (!wide && i < 4) raw.chunk[0].word[i] = narrow_pair<T>(piece.value[2 * i], piece.value[2 * i + 1]);
    }
    return raw;
  }

  template <class T>
  AW_SHARED_CODE Piece widened(bool wide) const {
    Piece piece;
    AW_VECTORISE
    for (int i = 0; i < 8; ++i) piece.value[i] = wide ? element<float>(chunk[i / 4], i % 4) : element<T>(chunk[0], i);
    return piece;
  }
};

/// Rows of halves, or of floats if they are `wide`. A vector is the same row everywhere.
struct FloatRows {
  char* data;  // Null when absent.
  i64 token_pitch, head_pitch;
  bool wide;

  static FloatRows of(const Tensor& tensor) {
    const auto pitch = [&](int axis) {
      return axis + 1 < tensor.rank() ? tensor.stride(axis) * size_of(tensor.dtype()) : 0;
    };
    return {static_cast<char*>(tensor.data()), pitch(0), pitch(1), tensor.present() && tensor.dtype() == DType::f32};
  }

  AW_SHARED_CODE char* at(Row row) const { return data + row.token * token_pitch + row.head * head_pitch; }
  AW_SHARED_CODE FloatRows as(bool is_wide) const { return {data, token_pitch, head_pitch, is_wide}; }

  /// For a piece that is live and aligned.
  template <class Memory>
  AW_SHARED_CODE RawPiece load_whole(Row row, int piece) const {
    const char* first = at(row) + piece * (wide ? i64{32} : i64{16});
    return {{Memory::template load<Chunk>(first), wide ? Memory::template load<Chunk>(first + 16) : Chunk{}}};
  }

  template <class Memory>
  AW_SHARED_CODE void store_whole(Row row, int index, const RawPiece& piece) const {
    char* first = at(row) + index * (wide ? i64{32} : i64{16});
    Memory::store(first, piece.chunk[0]);
    if (wide) Memory::store(first + 16, piece.chunk[1]);
  }
};

/// What takes a row's values to zero mean and unit variance.
struct Moments {
  float shrink;      // A power of two that brings the row near 1, so that no square overflows or vanishes.
  float pivot;       // A float near the mean. Differences from it are exact where they cancel.
  float correction;  // The rest of the mean.
  float gain;

  AW_SHARED_CODE float deviation(float x) const { return x * shrink - pivot; }
  AW_SHARED_CODE float normalised(float x) const { return (deviation(x) - correction) * gain; }
};

struct Problem {
  FloatRows x, residual, weight, bias, gate, out;
  int rows, width;
  Divisor heads;
  float eps, inverse_width;
  float weight_offset;  // 1 if there is no weight.
  bool centred;
  bool aligned;  // Whether every row starts on 16 bytes.

  static Problem of(const AddNorm& op) {
    bool aligned = true;
    for (const Tensor* tensor : {&op.x, &op.residual, &op.weight, &op.bias, &op.gate, &op.out})
      aligned = aligned && rows_aligned(*tensor, 16);
    return {FloatRows::of(op.x),
            FloatRows::of(op.residual),
            FloatRows::of(op.weight),
            FloatRows::of(op.bias),
            FloatRows::of(op.gate),
            FloatRows::of(op.out),
            static_cast<int>(rows_of(op)),
            static_cast<int>(width_of(op)),
            static_cast<int>(heads_of(op)),
            op.eps,
            1 / static_cast<float>(width_of(op)),
            op.weight.present() ? op.weight_offset : 1,
            op.kind == NormKind::layer,
            aligned};
  }

  AW_SHARED_CODE Row row(int index) const { return {index / heads, index % heads}; }

  /// `total(term)` gives every thread of the row the sums of `term(x)` over it. Rows that share a warp must call it
  /// together: `any(vote)` says whether one of them needs to.
  template <class Total, class Any>
  AW_SHARED_CODE Moments moments(Total total, Any any) const {
    // One pass is enough for a row whose squares are well within range, and whose mean is not large beside its spread.
    const FloatPair raw = total([](float x) { return FloatPair{x, x * x}; });
    const float mean = centred ? raw.first * inverse_width : 0;
    const float spread = raw.second * inverse_width - mean * mean;
    const bool is_plain = raw.second < 0x1p100F && spread + eps > 0x1p-80F && mean * mean <= 4 * spread;
    const Moments plain{1, 0, mean, inverse_square_root(spread + eps)};
    if (!any(!is_plain)) return plain;
    const FloatPair means = total([&](float x) { return FloatPair{x * inverse_width, magnitude(x) * inverse_width}; });
    const u32 exponent = lesser(bit_cast<u32>(greater(means.second, square_root(eps))) >> 23 & 0xffU, 253U);
    Moments row{bit_cast<float>((254 - exponent) << 23), 0, 0, 0};
    row.pivot = centred ? means.first * row.shrink : 0;
    float variance = 0;
    bool is_off = false;
    // A row that varies less than the pivot is off goes round again, with the float nearest to its mean.
    AW_ROLLED
    for (int round = 0; round < 3; ++round) {
      row.pivot += is_off ? row.correction : 0;
      const FloatPair sums = total([&](float x) {
        return FloatPair{row.deviation(x), row.deviation(x) * row.deviation(x)};
      });
      row.correction = centred ? sums.first * inverse_width : 0;
      variance = sums.second * inverse_width - row.correction * row.correction;
      is_off = row.correction * row.correction > 4 * variance;
      if (!any(is_off)) break;
    }
    // The floor is for a constant row so large that eps has vanished beside it.
    row.gain = inverse_square_root(greater(variance + eps * row.shrink * row.shrink, 0x1p-120F));
    return is_plain ? plain : row;
  }

  AW_SHARED_CODE Piece result_of(const Moments& row, const Piece& values, const Piece& weights,
                                 const Piece& biases) const {
    Piece result;
    AW_VECTORISE
    for (int i = 0; i < 8; ++i)
      result.value[i] = row.normalised(values.value[i]) * (weights.value[i] + weight_offset) + biases.value[i];
    return result;
  }
};

AW_SHARED_CODE Piece sum_of(const Piece& x, const Piece& residual) {
  Piece sum;
  AW_VECTORISE
  for (int i = 0; i < 8; ++i) sum.value[i] = x.value[i] + residual.value[i];
  return sum;
}

AW_SHARED_CODE Piece gated(Piece result, const Piece& gate) {
  AW_VECTORISE
  for (int i = 0; i < 8; ++i) result.value[i] *= gate.value[i] * sigmoid(gate.value[i]);
  return result;
}

}  // namespace anywarp::add_norm
