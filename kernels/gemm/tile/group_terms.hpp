#pragma once

// How the scales and zeros of grouped weights become the terms that dequantise them.

#include "backends/fp8_halves.hpp"
#include "backends/tile/dequantise.hpp"
#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm::tiled {

/// Whether any scale but NVFP4's is applied before the MMA.
template <class T>
inline constexpr bool scales_first = tile::has_matrix_unit&& std::is_same_v<tile::CodeHalf<tile::Unit<T>>, T>;

/// What 32 or more weights of a row share. NVFP4 has two groups to an entry.
template <class T, int bits>
struct GroupTerms {
  using Dequantise = tile::Dequantise<tile::Unit<T>, scales_first<T>>;
  /// bf16 has f32's range, so 4-bit codes, which the gain makes less than 2, take any scale before the MMA.
  static constexpr bool has_factors = !scales_first<T> || std::is_same_v<T, F16> || bits == 8;
  static constexpr bool checks_range = scales_first<T> && has_factors;
  struct alignas(8) FactorAndTerms {
    float factor;  // After the MMA.
    u32 terms;
  };
  struct Terms {
    u32 terms;
  };
  using Entry = std::conditional_t<has_factors, FactorAndTerms, Terms>;

  const Problem& p;
  bool is_out_of_range = false;  // Whether any scale that this thread converted is left for after the MMA.

  /// What the weights are multiplied by before the MMA. It brings the usual scales to the middle of f16's range.
  AW_DEVICE float gain() const {
    if (!has_factors) return is_integer(p.w.format) ? Dequantise::unit : Dequantise::fp4_unit;
    if (!scales_first<T> || !std::is_same_v<T, F16> || p.w.scale.data == nullptr) return 1;
    return p.w.format == Format::nvfp4 ? 1 : p.w.format == Format::fp8 ? 0x1p10F : 0x1p5F;
  }

  /// `for_each` is given a function from what is stored to an Entry. That takes a scale as a float, and a zero; or
  /// NVFP4's two scales; or without factors, MXFP4's byte.
  template <class ForEach>
  AW_DEVICE void convert(ForEach for_each) {
    if constexpr (has_factors) {
      convert_with_factors(for_each);
    } else if (is_integer(p.w.format)) {
      for_each([](u32 stored, u32 zero) {
        return Entry{
            narrow_pair<T>(static_cast<float>(lesser(zero, 128U)) * -Dequantise::unit, bit_cast<float>(stored))};
      });
    } else if (p.w.format == Format::mxfp4) {
      // 2^-127 is subnormal. The FMA makes NaN of infinity.
      for_each([](u32 stored, u32 /*zero*/) { return Entry{greater(stored * 0x00800080U, 0x00400040U)}; });
    } else {
      for_each([](u32 stored, u32 /*zero*/) {
        const Chunk pair{{fp8_pair_as_f16(stored, false)}};
        return Entry{high_halves(fp8_pair_factor(false) * element<F16>(pair, 0),
                                 fp8_pair_factor(false) * element<F16>(pair, 1))};
      });
    }
  }

 private:
  template <class ForEach>
  AW_DEVICE void convert_with_factors(ForEach for_each) {
    const auto convert_all = [&](bool is_fp8, auto terms_of) {
      for_each([&](u32 stored, u32 zero) {
        const float scale = bit_cast<float>(stored) * gain();
        const bool goes_first = Dequantise::takes_scale(scale, is_fp8);
        is_out_of_range = is_out_of_range || !goes_first;
        return Entry{goes_first ? 1 / gain() : bit_cast<float>(stored), terms_of(zero, goes_first ? scale : 1)};
      });
    };
    if (is_integer(p.w.format)) {
      convert_all(false, [](u32 zero, float scale) {
        return bits == 8 ? Dequantise::int8_terms(static_cast<std::int8_t>(zero), scale)
                         : Dequantise::int4_terms(lesser(zero, 128U), scale);
      });
    } else if (bits == 8 || p.w.format == Format::mxfp4) {
      convert_all(bits == 8, [](u32 /*zero*/, float scale) {
        return bits == 8 ? Dequantise::fp8_terms(scale) : Dequantise::fp4_terms(scale, scale);
      });
    } else {
      for_each([&](u32 stored, u32 /*zero*/) {
        const Chunk small = fp8_as_small_f16((stored & 0xffU) | stored >> 8 << 16, 0);
        return Entry{1, Dequantise::fp4_terms(256 * element<F16>(small, 0), 256 * element<F16>(small, 1))};
      });
    }
  }
};

}  // namespace anywarp::gemm::tiled
