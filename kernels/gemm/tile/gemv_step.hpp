#pragma once

// A lane's part of two rows' dot products with a vector, a step of K at a time. The weights go from global memory
// straight to the lanes. A chunk of them lies in one group, so a lane scales its own dot products in f32, whatever the
// groups and the scales' range.

#include "backends/tile/dequantise.hpp"
#include "backends/tile/early_start.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/direct_loads.hpp"
#include "kernels/gemm/tile/gemv_vectors.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

template <class T, int bits>
class GemvStep : GemvShape<T, bits> {
  using Shape = GemvShape<T, bits>;
  using Shape::slabs, Shape::chunk_k, Shape::operands, Shape::slab_k, Shape::depth, Shape::uses_mma;
  using Half = std::conditional_t<uses_mma || bits == 16, T, F16>;

 public:
  using Dequantise = tile::Dequantise<Half, /*scales=*/false>;

  /// A lane's two rows of a matrix, and a step along them.
  struct Place {
    u32 matrix;
    int rows[2];
    int step;
    u32 zero;  // Which the compiler cannot see, or it would keep each slab's offsets in registers.
  };

  /// Starts the loads. Rows must start and end on 16 bytes. Past K the registers keep what they had, which met the same
  /// result, and now meets zeros.
  AW_DEVICE void fetch(const Problem& p, const Place& at) {
    const Weights& w = p.w;
    if (bits == 16 && (at.step + 1) * depth > p.k) {
      AW_UNROLL
      for (int i = 0; i < 2 * slabs; ++i) codes_[i % 2][i / 2] = {};  // These may be infinite.
    }
    for_each_live(p, at, w.data, 0, own_k(at) / 8 * bits, [&](int row, int slab, const char* start) {
      codes_[row][slab] = tile::load_for_one_use(start + 64 * slab);
    });
    // The scales and zeros, as they are stored. The branches are outside the loads, so that those overlap.
    AW_UNROLL
    for (int i = 0; i < 2 * slabs; ++i) scales_[i % 2][i / 2] = bit_cast<u32>(1.0F);
    if (bits == 4 && is_fp4(w.format)) {
      load_groups<u8>(p, at, w.scale, 0, 0, scales_);
    } else if (bits < 16 && w.scale.data != nullptr) {
      w.scale_type == DType::f32 ? load_groups<u32>(p, at, w.scale, row_shift(w), 0, scales_)
                                 : load_groups<u16>(p, at, w.scale, row_shift(w), 0, scales_);
    }
    bytes_[0] = bytes_[1] = bits == 4 ? 0x08080808U : 0;
    const bool is_nvfp4 = bits == 4 && w.format == Format::nvfp4;
    if (bits == 16 || (!is_nvfp4 && w.zero.data == nullptr)) return;
    u32 own[2][slabs] = {};
    is_nvfp4 ? load_groups<u8>(p, at, p.w.scale, 0, 1, own) : load_groups<u8>(p, at, p.w.zero, 0, 0, own);
    AW_UNROLL
    for (int row = 0; row < 2; ++row)
      bytes_[row] = own[row][0] | own[row][1] << 8 | own[row][2] << 16 | own[row][3] << 24;
  }

  /// `vector` and `is_f16` are from GemvVectors.
  AW_DEVICE FloatPair multiply(const Problem& p, int vector, [[maybe_unused]] bool is_f16,
                               [[maybe_unused]] const Dequantise& dequantise) const {
    [[maybe_unused]] const Weights& w = p.w;
    [[maybe_unused]] const auto unscaled = [](int /*row*/, int /*slab*/) { return 1.0F; };
    if constexpr (bits == 16) {
      const FloatPair sums = add_all(vector, 1, unscaled, [&](int row, int slab, int /*only*/) {
        return tile::operand_from_halves<T>(codes_[row][slab]);
      });
      return uses_mma && tile::lane_index() % 4 != 0 ? FloatPair{} : sums;
    } else if constexpr (bits == 8) {
      const auto word = [&](int row, int slab, int i) { return codes_[row][slab].word[i]; };
      if constexpr (Shape::may_convert) {
        if (is_f16) {
          return add_all<F16>(vector, std::is_same_v<T, F16> ? 1 : 1 / f16_lift, stored_scale(w),
                              [&](int row, int slab, int i) {
                                return tile::f16_of_fp8(word(row, slab, 2 * i), word(row, slab, 2 * i + 1));
                              });
        }
      }
      if (w.format == Format::fp8) {
        return add_all(vector, 1, stored_scale(w), [&](int row, int slab, int i) {
          return Dequantise::fp8(word(row, slab, 2 * i), word(row, slab, 2 * i + 1), Dequantise::fp8_terms(1),
                                 platform.has_fnuz && w.is_fnuz);
        });
      }
      return add_all(vector, tile::int8_product_scale<Half>, stored_scale(w), [&](int row, int slab, int i) {
        return Dequantise::int8(word(row, slab, 2 * i), word(row, slab, 2 * i + 1),
                                Dequantise::int8_terms(static_cast<std::int8_t>(byte(row, slab)), 1));
      });
    } else if (w.format == Format::int4) {
      return add_all(vector, 1 / Dequantise::unit, stored_scale(w), [&](int row, int slab, int i) {
        return Dequantise::unordered_int4(codes_[row][slab].word[i], lesser(byte(row, slab), 128U));
      });
    } else if (w.format == Format::mxfp4) {
      return add_all(
          vector, 1, [&](int row, int slab) { return to_float(E8m0{static_cast<u8>(scales_[row][slab])}); },
          [&](int row, int slab, int i) {
            return dequantise.fp4(codes_[row][slab].word[i], Dequantise::fp4_terms(1, 1));
          });
    } else {
      // NVFP4 has two groups in a chunk, and its scaled weights are exact.
      return add_all(vector, 1, unscaled, [&](int row, int slab, int i) {
        const Chunk small = fp8_as_small_f16((scales_[row][slab] & 0xffU) | byte(row, slab) << 16, 0);
        const u32 terms = Dequantise::fp4_terms(256 * element<F16>(small, 0), 256 * element<F16>(small, 1));
        return dequantise.fp4(codes_[row][slab].word[i], Dequantise::fp4_scale(terms, i >= 2));
      });
    }
  }

 private:
  static AW_DEVICE int row_shift(const Weights& w) { return bits == 4 ? 0 : w.scale_row_shift; }
  static AW_DEVICE u32 own_k(const Place& at) { return at.step * depth + tile::lane_index() % 4 * chunk_k; }

  /// Calls `function(row, slab, start)`, where `start` is `first` bytes into that row of `all`.
  template <class Function>
  static AW_DEVICE void for_each_live(const Problem& p, const Place& at, const MatrixStack& all, int shift,
                                      std::uint64_t first, Function function) {
    const char* own = all.data + at.matrix * all.group_pitch + first;
    const auto row = [&](int which) { return own + wide_product((at.rows[which] + at.zero) >> shift, all.row_pitch); };
    const char* starts[2] = {row(0), row(1)};
    AW_UNROLL
    for (int i = 0; i < 2 * slabs; ++i) {
      if (i / 2 * slab_k < p.k - static_cast<int>(own_k(at))) function(i % 2, i / 2, starts[i % 2]);
    }
  }

  template <class Element>
  static AW_DEVICE void load_groups(const Problem& p, const Place& at, const MatrixStack& all, int shift, int later,
                                    u32 (&values)[2][slabs]) {
    const u32 group_shift = at.zero + p.w.group_shift;
    const auto offset = [&](u32 k, int more) { return wide_product((k >> group_shift) + more, all.column_pitch); };
    for_each_live(p, at, all, shift, offset(own_k(at), later), [&](int row, int slab, const char* start) {
      values[row][slab] = simt::load_global<Element>(start + offset(slab_k * slab, 0));
    });
  }

  AW_DEVICE u32 byte(int row, int slab) const { return bytes_[row] >> 8 * slab & 0xffU; }

  AW_DEVICE auto stored_scale(const Weights& w) const {
    return [this, is_half = w.scale.data != nullptr && w.scale_type != DType::f32](int row, int slab) {
      const u32 stored = scales_[row][slab];
      const float half = to_float(T{static_cast<u16>(stored)});
      return is_half ? half : bit_cast<float>(stored);
    };
  }

  /// The operands are `1 / factor` times their values.
  template <class Unit = T, class ScaleOf, class OperandOf>
  AW_DEVICE FloatPair add_all(int vector, float factor, ScaleOf scale_of, OperandOf operand_of) const {
    FloatPair sums{};
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      float dots[4] = {};
      AW_UNROLL
      for (int i = 0; i < operands; ++i) {
        const decltype(operand_of(0, 0, 0)) weights[2] = {operand_of(0, slab, i), operand_of(1, slab, i)};
        add_dots<Unit>(dots, weights, simt::load_shared<Chunk>(vector + 64 * (slab * operands + i)));
      }
      sums = {sums.first + dots[0] * scale_of(0, slab), sums.second + dots[2] * scale_of(1, slab)};
    }
    return {factor * sums.first, factor * sums.second};
  }

  /// The rows' are `dots[0]` and `dots[2]`.
  template <class Unit, class Operand, class Atom = tile::Atom>
  static AW_DEVICE void add_dots(float (&dots)[4], const Operand (&weights)[2], const Chunk& vector) {
    if constexpr (uses_mma) {
      Atom::multiply(dots, weights, tile::operand_from_halves<Unit>(vector));
    } else {
      AW_UNROLL
      for (int i = 0; i < 16; ++i) dots[i % 2 * 2] += value_of(weights[i % 2], i / 2) * element<T>(vector, i / 2);
    }
  }

  template <class Operand>
  static AW_DEVICE float value_of(const Operand& operand, int index) {
    if constexpr (tile::multiplies_floats) {
      return operand.value[index];
    } else {
      return element<Half>({{operand.word[index / 2]}}, index % 2);
    }
  }

  Chunk codes_[2][slabs] = {};
  u32 scales_[2][slabs] = {};
  u32 bytes_[2] = {};  // For each slab its zero, or NVFP4's later scale.
};

}  // namespace anywarp::gemm::tiled
