#pragma once

// add_norm in pieces of eight values of a row, which is what a lane handles at a time in every tier.

#include <anywarp/add_norm.hpp>

#include "backends/maths.hpp"
#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::add_norm {

/// The call's half type; f32 if it has none.
inline DType half_type(const AddNorm& op) {
  for (const Tensor* tensor : {&op.x, &op.residual, &op.weight, &op.bias, &op.out}) {
    if (tensor->present() && (tensor->dtype() == DType::f16 || tensor->dtype() == DType::bf16)) return tensor->dtype();
  }
  return DType::f32;
}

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
  i64 pitch;
  bool wide;

  static FloatRows of(const Tensor& tensor) {
    return {static_cast<char*>(tensor.data()), tensor.rank() == 2 ? tensor.stride(0) * size_of(tensor.dtype()) : 0,
            tensor.present() && tensor.dtype() == DType::f32};
  }

  /// For a piece that is live and aligned.
  template <class Memory>
  AW_SHARED_CODE RawPiece load_whole(i64 row, int piece) const {
    const char* first = data + row * pitch + piece * (wide ? i64{32} : i64{16});
    return {{Memory::template load<Chunk>(first), wide ? Memory::template load<Chunk>(first + 16) : Chunk{}}};
  }

  template <class Memory>
  AW_SHARED_CODE void store_whole(i64 row, int index, const RawPiece& piece) const {
    char* first = data + row * pitch + index * (wide ? i64{32} : i64{16});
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
  FloatRows x, residual, weight, bias, out;
  int rows, width;
  float eps, inverse_width;
  bool centred;
  bool aligned;  // Whether every row starts on 16 bytes.

  static Problem of(const AddNorm& op) {
    bool aligned = true;
    for (const Tensor* tensor : {&op.x, &op.residual, &op.weight, &op.bias, &op.out})
      aligned = aligned && rows_aligned(*tensor, 16);
    return {FloatRows::of(op.x),
            FloatRows::of(op.residual),
            FloatRows::of(op.weight),
            FloatRows::of(op.bias),
            FloatRows::of(op.out),
            static_cast<int>(op.x.shape(0)),
            static_cast<int>(op.x.shape(1)),
            op.eps,
            1 / static_cast<float>(op.x.shape(1)),
            op.kind == NormKind::layer,
            aligned};
  }

  /// `total(term)` gives every thread of the row the sums of `term(x)` over it.
  template <class Total>
  AW_SHARED_CODE Moments moments(Total total) const {
    // One pass is enough for a row whose squares are well within range, and whose mean is not large beside its spread.
    const FloatPair raw = total([](float x) { return FloatPair{x, x * x}; });
    const float mean = centred ? raw.first * inverse_width : 0;
    const float spread = raw.second * inverse_width - mean * mean;
    if (raw.second < 0x1p100F && spread + eps > 0x1p-80F && mean * mean <= 4 * spread)
      return {1, 0, mean, inverse_square_root(spread + eps)};
    const FloatPair means = total([&](float x) { return FloatPair{x * inverse_width, magnitude(x) * inverse_width}; });
    const u32 exponent = lesser(bit_cast<u32>(greater(means.second, square_root(eps))) >> 23 & 0xffU, 253U);
    Moments row{bit_cast<float>((254 - exponent) << 23), 0, 0, 0};
    row.pivot = centred ? means.first * row.shrink : 0;
    float variance = 0;
    // A row that varies less than the pivot is off goes round again, with the float nearest to its mean.
    AW_ROLLED
    for (int round = 0; round < 3; ++round) {
      row.pivot += row.correction;
      const FloatPair sums = total([&](float x) {
        return FloatPair{row.deviation(x), row.deviation(x) * row.deviation(x)};
      });
      row.correction = centred ? sums.first * inverse_width : 0;
      variance = sums.second * inverse_width - row.correction * row.correction;
      if (!(row.correction * row.correction > 4 * variance)) break;
    }
    // The floor is for a constant row so large that eps has vanished beside it.
    row.gain = inverse_square_root(greater(variance + eps * row.shrink * row.shrink, 0x1p-120F));
    return row;
  }
};

AW_SHARED_CODE Piece sum_of(const Piece& x, const Piece& residual) {
  Piece sum;
  AW_VECTORISE
  for (int i = 0; i < 8; ++i) sum.value[i] = x.value[i] + residual.value[i];
  return sum;
}

AW_SHARED_CODE Piece result_of(const Moments& row, const Piece& x, const Piece& weight, const Piece& bias) {
  Piece result;
  AW_VECTORISE
  for (int i = 0; i < 8; ++i) result.value[i] = row.normalised(x.value[i]) * weight.value[i] + bias.value[i];
  return result;
}

}  // namespace anywarp::add_norm
