#pragma once

// The skinny GEMM's steps for quantised weights and half tokens.

#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/group_terms.hpp"
#include "kernels/gemm/tile/skinny_step.hpp"

namespace anywarp::gemm::tiled {

/// With each chunk's scale and zero.
template <class T, int bits>
class SkinnyGroups : public SkinnyOperands<bits, 16> {
  using Base = SkinnyOperands<bits, 16>;

 public:
  using Base::Base;

 protected:
  using Stored = u32[lane_rows][Base::slabs];

  template <class Function>
  static AW_DEVICE void for_each_chunk(Function function) {
    AW_UNROLL
    for (int i = 0; i < lane_rows * Base::slabs; ++i) function(i % lane_rows, i / lane_rows);
  }

  template <class Function>
  static AW_DEVICE void change(Stored& all, Function function) {
    for_each_chunk([&](int row, int slab) { all[row][slab] = function(all[row][slab]); });
  }

  /// Of the group `later` than each chunk's first. It is quicker if the groups are of `usual_size`, and lie together.
  template <class Element, int usual_size = 0>
  AW_DEVICE void load(const Weights& w, bool of_zeros, Stored& values, int later = 0) const {
    const MatrixStack& all = of_zeros ? w.zero : w.scale;
    const auto first_of = [&](int slab) {
      return tile::advanced(of_zeros ? Base::lane_.zeros : Base::lane_.scales,
                            (Base::k_of(slab) >> w.group_shift) + later, all.column_pitch);
    };
    const bool is_even = usual_size > 0 && Base::is_whole_ && static_cast<u32>(all.column_pitch) == sizeof(Element);
    Base::for_each_slab(is_even, Base::slab_k / greater(usual_size, 1) * sizeof(Element), first_of, all,
                        bits == 4 || of_zeros ? 0 : w.scale_row_shift,
                        [&](int row, int slab, const char* at) { values[row][slab] = simt::load_global<Element>(at); });
  }

  /// The scales become floats. The branches are outside the loads, so that those overlap.
  AW_DEVICE void load_scales_and_zeros(const Weights& w) {
    if (w.zero.data != nullptr) {
      load<u8>(w, /*of_zeros=*/true, zeros_);
    } else {
      change(zeros_, [](u32 /*unset*/) { return default_zero; });
    }
    if (w.scale.data == nullptr) {
      change(scales_, [](u32 /*unset*/) { return bit_cast<u32>(1.0F); });
    } else if (w.scale_type == DType::f32) {
      load<u32>(w, /*of_zeros=*/false, scales_);
    } else {
      load<u16>(w, /*of_zeros=*/false, scales_);
      change(scales_, [](u32 half) { return bit_cast<u32>(to_float(T{static_cast<u16>(half)})); });
    }
  }

  static constexpr u32 default_zero = bits == 4 ? 8 : 0;
  Stored scales_ = {}, zeros_ = {};
};

/// Where a slab lies in one group, its product is scaled in f32.
template <class T, int bits>
class SkinnyWideGroups : public SkinnyGroups<T, bits> {
  using Base = SkinnyGroups<T, bits>;
  using Base::slabs, Base::codes_, Base::tokens_, Base::scales_, Base::zeros_;
  using Dequantise = tile::Dequantise<T, /*scales=*/false>;

 public:
  using Base::Base;
  struct Constants {};

  static bool takes(const Operands& op) { return op.group_size == 0 || op.group_size >= Base::slab_k; }
  static AW_DEVICE float factor(const Problem& p) {
    return bits == 4 ? 1 / Dequantise::unit : p.w.format == Format::int8 ? tile::int8_product_scale<T> : 1;
  }

  AW_DEVICE void add_to(SkinnySums& sums, const Problem& p, const Constants& /*constants*/) {
    Base::load_scales_and_zeros(p.w);
    const auto terms_of = [](u32 zero) {
      return bits == 4 ? Dequantise::int4_terms(lesser(zero, 128U), 1)
                       : Dequantise::int8_terms(static_cast<std::int8_t>(zero), 1);
    };
    if (p.w.zero.data != nullptr) {
      Base::change(zeros_, terms_of);
    } else {
      Base::change(zeros_, [&](u32 /*absent*/) { return terms_of(Base::default_zero); });
    }
    Base::clear_past_k([&](int slab) {
      // An infinite scale would make NaN of a slab that is wholly past K.
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) scales_[row][slab] = Base::has_slab(slab) ? scales_[row][slab] : 0;
    });
    if constexpr (bits == 4) {
      add(sums,
          [](const u32* words, u32 terms) { return Dequantise::template int4</*scaled=*/false>(words[0], terms); });
    } else if (p.w.format == Format::int8) {
      add(sums, [](const u32* words, u32 terms) { return Dequantise::int8(words[0], words[1], terms); });
    } else {
      add(sums, [](const u32* words, u32 /*terms*/) {
        return Dequantise::fp8(words[0], words[1], Dequantise::fp8_terms(1), /*is_fnuz=*/false);
      });
    }
  }

 private:
  template <class OperandOf>
  AW_DEVICE void add(SkinnySums& sums, OperandOf operand_of) const {
    AW_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      SkinnySums own;
      Base::multiply(
          own, [&](int row, int i) { return operand_of(codes_[row][slab].word + i * bits / 4, zeros_[row][slab]); },
          [&](int i) { return tile::operand_from_halves<T>(tokens_[slab][i]); });
      sums.add_scaled(
          own, [&](int row) { return bit_cast<float>(scales_[row][slab]); }, [](int /*token*/) { return 1.0F; });
    }
  }
};

/// Any groups, with the arithmetic of GroupedLoop.
template <class T, int bits>
class SkinnyNarrowGroups : public SkinnyGroups<T, bits> {
  using Base = SkinnyGroups<T, bits>;
  using Base::slabs, Base::codes_, Base::tokens_, Base::scales_, Base::zeros_;
  using Terms = GroupTerms<T, bits>;

 public:
  using Constants = typename Terms::Dequantise;
  using Base::Base;

  static AW_DEVICE float factor(const Problem& p) { return Terms::has_factors ? 1 : reciprocal(Terms{p}.gain()); }

  AW_DEVICE void add_to(SkinnySums& sums, const Problem& p, const Constants& dequantise) {
    // Blocks of fp8 are wide.
    if constexpr (bits == 4) {
      if (is_fp4(p.w.format)) {
        load_fp4_scales(p.w);
        return add</*integers=*/false>(sums, p, dequantise);
      }
    }
    Base::load_scales_and_zeros(p.w);
    add</*integers=*/true>(sums, p, dequantise);
  }

 private:
  AW_DEVICE void load_fp4_scales(const Weights& w) {
    if (w.format == Format::nvfp4) {
      typename Base::Stored later;
      Base::template load<u8, 16>(w, /*of_zeros=*/false, scales_);
      Base::template load<u8, 16>(w, /*of_zeros=*/false, later, 1);
      Base::for_each_chunk([&](int row, int slab) { scales_[row][slab] |= later[row][slab] << 8; });
      return;
    }
    Base::template load<u8, 32>(w, /*of_zeros=*/false, scales_);
    if (Terms::has_factors)
      Base::change(scales_, [](u32 byte) { return bit_cast<u32>(to_float(E8m0{static_cast<u8>(byte)})); });
  }

  template <bool integers>
  AW_DEVICE void add(SkinnySums& sums, const Problem& p, const Constants& dequantise) {
    Terms terms{p};
    terms.convert([&](auto entry_of) {
      Base::for_each_chunk(
          [&](int row, int slab) { entries_[row][slab] = entry_of(scales_[row][slab], zeros_[row][slab]); });
    });
    Base::clear_past_k([&](int slab) {
      AW_UNROLL
      for (int row = 0; row < lane_rows; ++row) entries_[row][slab] = {};  // An infinite scale would make NaN.
    });
    const auto add_all = [&](SkinnySums& to) {
      AW_UNROLL
      for (int slab = 0; slab < slabs; ++slab) add_slab<integers>(to, slab, dequantise, 0, ~0U);
    };
    if constexpr (Terms::has_factors) {
      if (simt::any_lane(terms.is_out_of_range)) return add_by_lanes<integers>(sums, dequantise);
      SkinnySums own;
      add_all(own);
      sums.add_scaled(own, [loss = reciprocal(terms.gain())](int /*token*/) { return loss; });
    } else {
      add_all(sums);
    }
  }

  /// With `zero` added to the codes, and the tokens under a `mask`.
  template <bool integers>
  AW_DEVICE void add_slab(SkinnySums& sums, int slab, const Constants& dequantise, u32 zero, u32 mask) const {
    const auto weights_of = [&](int row, int i) {
      const u32* words = codes_[row][slab].word + i * bits / 4;
      const u32 own = entries_[row][slab].terms;
      if constexpr (bits == 4) {
        return integers ? Constants::int4(words[0] + zero, own)
                        : dequantise.fp4(words[0] + zero, tile::both_halves(own, i / 2));
      } else {
        return Constants::int8(words[0] + zero, words[1] + zero, own);
      }
    };
    Base::multiply(sums, weights_of, [&](int i) {
      const u32* words = tokens_[slab][i].word;
      return tile::operand_from_halves<T>({{words[0] & mask, words[1] & mask, words[2] & mask, words[3] & mask}});
    });
  }

  /// For scales that come after the MMA. A row's four lanes may each have their own, so they take turns.
  template <bool integers>
  AW_DEVICE void add_by_lanes(SkinnySums& sums, const Constants& dequantise) const {
    AW_ROLLED
    for (int turn = 0; turn < 4; ++turn) {
      const int owner = (tile::lane_index() & ~3) + turn;
      // Without the unseen zero, compilers would keep all the operands from turn to turn.
      const auto zero = static_cast<u32>(simt::opaque(turn)) >> 31;
      AW_UNROLL
      for (int slab = 0; slab < slabs; ++slab) {
        SkinnySums own;
        add_slab<integers>(own, slab, dequantise, zero, owner == tile::lane_index() ? ~0U : 0);
        float factors[lane_rows];
        AW_UNROLL
        for (int row = 0; row < lane_rows; ++row)
          factors[row] = bit_cast<float>(simt::shuffle(bit_cast<u32>(entries_[row][slab].factor), owner));
        sums.add_scaled(
            own, [&](int row) { return factors[row]; }, [](int /*token*/) { return 1.0F; });
      }
    }
  }

  typename Terms::Entry entries_[lane_rows][slabs];
};

}  // namespace anywarp::gemm::tiled
