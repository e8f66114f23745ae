#pragma once

// quantize_weight in pieces of 16 values of a row, which is what a lane handles at a time in every tier.

#include <anywarp/quantize_weight.hpp>

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp::quantize_weight {

inline constexpr int piece_size = 16;
inline constexpr u32 sign_bit = 0x80000000U, infinity_bits = 0x7f800000U;

inline bool has_groups(const QuantizeWeight& op) { return op.format != QuantFormat::integer || op.bits == 4; }
inline int group_size_of(const QuantizeWeight& op) {
  return op.format == QuantFormat::mxfp4 ? 32 : op.format == QuantFormat::nvfp4 ? 16 : op.group_size;
}

/// How far values reach on either side of 0. As the bits of floats, which order as magnitudes do and put NaN above all.
struct Range {
  u32 above = 0, below = 0;

  AW_SHARED_CODE Range with(Range other) const { return {greater(above, other.above), greater(below, other.below)}; }
  AW_SHARED_CODE u32 amax() const { return greater(above, below); }
};

template <class T>
struct Piece {
  static constexpr int per_chunk = 16 / sizeof(T), chunks = piece_size / per_chunk;

  Chunk chunk[chunks];

  AW_SHARED_CODE float operator[](int i) const { return element<T>(chunk[i / per_chunk], i % per_chunk); }

  /// A word whose leading bits are those of value i.
  AW_SHARED_CODE u32 leading_bits(int i) const {
    const u32 word = chunk[i / per_chunk].word[i % per_chunk * sizeof(T) / 4];
    return sizeof(T) == 2 && i % 2 == 0 ? word << 16 : word;
  }

  /// With no conversions: the largest word as a signed integer is the highest value, and as an unsigned one the lowest.
  AW_SHARED_CODE Range range() const {
    int highest = 0;
    u32 lowest = sign_bit;
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < piece_size; ++i) {
      highest = greater(highest, static_cast<int>(leading_bits(i)));
      lowest = greater(lowest, leading_bits(i));
    }
    const auto as_f32 = [](u32 word) { return bit_cast<u32>(element<T>(Chunk{{word}}, sizeof(T) == 2 ? 1 : 0)); };
    return {as_f32(highest), as_f32(lowest - sign_bit)};
  }
};

/// A piece of q.
template <int bits>
struct __attribute__((aligned(2 * bits), may_alias)) Codes {
  u32 word[bits / 2];
};

struct Problem {
  MatrixStack w, q, scale, zero, channel_scale;
  int rows, k;
  int group_shift;  // From a piece to its group.
  bool whole;       // Whether every piece of w and q is whole and aligned.

  static Problem of(const QuantizeWeight& op) {
    const auto matrix = [](const Tensor& own) {
      if (!own.present()) return MatrixStack{};
      if (own.rank() == 2) return MatrixStack::of(own);
      return MatrixStack{static_cast<char*>(own.data()), 0, own.stride(0) * size_of(own.dtype()), 0};
    };
    int group_shift = 0;
    while (piece_size << group_shift < group_size_of(op)) ++group_shift;
    return {matrix(op.w),
            matrix(op.q),
            matrix(op.scale),
            matrix(op.zero),
            matrix(op.channel_scale),
            static_cast<int>(op.w.shape(0)),
            static_cast<int>(op.w.shape(1)),
            group_shift,
            op.w.shape(1) % piece_size == 0 && rows_aligned(op.w, 16) && rows_aligned(op.q, has_groups(op) ? 8 : 16)};
  }

  /// Of a row.
  AW_SHARED_CODE int pieces() const { return ceil_div(k, +piece_size); }

  /// Every `step`th piece of a row from `first` on. Past the row's end they are zeros, which change no range.
  template <class Memory, class T, int count>
  AW_SHARED_CODE void load(Piece<T> (&loaded)[count], int row, int first, int step = 0) const {
    const auto load_by = [&](auto load_chunk) {
      AW_UNROLL
      for (int i = 0; i < count; ++i) {
        const int piece = first + i * step;
        AW_UNROLL
        for (int c = 0; c < Piece<T>::chunks; ++c)
          loaded[i].chunk[c] = load_chunk(piece, piece * i64{sizeof(Piece<T>)} + 16 * c);
      }
    };
    const char* from = w.at(0, row);
    if (whole) {
      load_by([&](int piece, i64 at) { return piece < pieces() ? Memory::template load<Chunk>(from + at) : Chunk{}; });
    } else {
      load_by([&](int /*piece*/, i64 at) { return load_ragged<sizeof(T), Memory>(from, at, k * i64{sizeof(T)}); });
    }
  }

  template <class Memory, int bits>
  AW_SHARED_CODE void store(int row, int piece, Codes<bits> codes) const {
    char* address = q.at(0, row) + piece * i64{sizeof(codes)};
    if (whole) return Memory::store(address, codes);
    const int bytes = lesser(k - piece * piece_size, +piece_size) * bits / 8;
    AW_UNROLL
    for (int i = 0; i < bits / 2; ++i) {
      AW_ROLLED
      for (int at = 4 * i; at < lesser(4 * i + 4, bytes); ++at, codes.word[i] >>= 8)
        Memory::store(address + at, static_cast<u8>(codes.word[i]));
    }
  }
};

}  // namespace anywarp::quantize_weight
