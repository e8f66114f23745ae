#pragma once

// The dequantising loop's scales and zeros. Two producer warps convert them to halves, from any strides, and hand them
// over in a ring of their own. A slot has eight *entries* for each lane's pair of rows: a group each, or 128 of K where
// groups are longer, or 32 where they are shorter.
//
// Scaled weights must neither overflow nor lose bits as halves, whatever the scales. So where that can happen, each
// row's are multiplied by a power of two, its *factor*, which changes when a slot's leave the range that is safe.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"
#include "kernels/gemm/sm90/formats.hpp"

namespace anywarp::gemm {

AW_DEVICE float inverse_of_power(float power) { return bit_cast<float>(0x7f000000U - bit_cast<u32>(power)); }

/// From k to its entry.
AW_DEVICE int entry_shift(const Weights& w) { return lesser(greater(w.group_shift, 5), 7); }

/// A consumer's side of the ring.
template <class Format, class T>
class ScaleReader {
 public:
  static constexpr bool has_scales = Format::has_groups,
                        has_factors = has_scales && (std::is_same_v<T, F16> || Format::is_fp4);

  AW_DEVICE ScaleReader(const Arguments& a, Layout::Slots& slots, int pair)
      : layout_(a.layout), slots_(slots), own_(8 * pair), shift_(entry_shift(a.problem.w)) {}

  /// Of chunk `chunk` of the 128 from `k`. The chunks are read in order.
  AW_DEVICE ChunkScales read(int k, int chunk, bool is_first) {
    if (!has_scales) return {};
    if (chunk == 0) {
      const int entry = k >> shift_ & (Layout::entries - 1);
      if (entry == 0 && !is_first) finish();
      if (entry == 0 || is_first) {
        slots_.wait_filled();
        if (has_factors) factors_ = simt::load_shared<FloatPair>(layout_.entry(slots_.stage(), Layout::entries) + own_);
      }
      first_ = layout_.entry(slots_.stage(), entry) + own_;
    }
    return simt::load_shared<ChunkScales>(first_ + (32 * chunk >> shift_) * layout_.entry_bytes);
  }

  /// Of the last chunk that was read.
  AW_DEVICE FloatPair factors() const { return factors_; }

  AW_DEVICE void finish() {
    if (!has_scales) return;
    slots_.release(slots_.stage());
    slots_.advance();
  }

 private:
  const Layout& layout_;
  Layout::Slots& slots_;
  int own_, shift_, first_ = 0;
  FloatPair factors_{1, 1};
};

/// A producer's side. A lane converts a pair of rows, and the warps take the parts by turns.
template <class T>
class ScaleWriter {
  using Memory = tile::GlobalMemory;
  static constexpr bool is_f16 = std::is_same_v<T, F16>;

 public:
  /// `turn` tells the two warps apart.
  AW_DEVICE ScaleWriter(const Arguments& a, const Work& work, int turn)
      : a_(a), w_(a.problem.w), work_(work), turn_(turn) {}

  AW_DEVICE void write(Layout::Slots& slots) {
    const Arguments::Range units = a_.own_units();
    const int first_k = units.first * a_.unit_k, end_k = units.end * a_.unit_k;
    prefetch(turn_ == 0 ? w_.scale : w_.zero, turn_ == 0 ? w_.scale_row_shift : 0, first_k, end_k);
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    if (is_fp4(w_.format)) {
      w_.format == Format::mxfp4 ? write_as<E8m0>(slots, first_k, end_k) : write_as<Fp8>(slots, first_k, end_k);
    } else {
      w_.scale_type == DType::f32 ? write_as<float>(slots, first_k, end_k) : write_as<T>(slots, first_k, end_k);
    }
  }

 private:
  /// The factors of a pair of rows, and the least that they have been.
  struct alignas(16) State {
    float factor[2], least[2];
  };

  AW_DEVICE int state(int pair) const { return a_.layout.states_at + pair * int{sizeof(State)}; }

  /// wgmma gives a lane rows g and g + 8 of its warp's 16. Gated, it takes a gate and its partner. Rows past the last
  /// repeat it.
  AW_DEVICE int row_of(int pair, int which) const {
    const Epilogue& epilogue = a_.problem.epilogue;
    const int column = work_.column + (epilogue.gated ? pair : pair + (pair & ~7) + 8 * which);
    return lesser(column, epilogue.columns - 1) + (epilogue.gated ? which * epilogue.columns : 0);
  }
  AW_DEVICE int group_at(int k) const { return lesser(k, a_.problem.k - 1) >> w_.group_shift; }

  /// Into the L2, in the order of their use.
  AW_DEVICE void prefetch(const MatrixStack& all, int row_shift, int first_k, int end_k) const {
    constexpr int line = 64;
    if (all.data == nullptr) return;
    const auto step_of = [](i64 pitch) { return pitch > 0 && pitch < line ? line / static_cast<int>(pitch) : 1; };
    const int pair_step = greater(step_of(2 * all.row_pitch), row_shift > 0 ? 32 : 1);
    const int group_step = step_of(all.column_pitch);
    const int last = group_at(end_k - 1);
    AW_ROLLED
    for (int group = group_at(first_k); group < last + group_step; group += group_step) {
      AW_ROLLED
      for (int pair = tile::lane_index() * pair_step; pair < 32 * work_.parts; pair += 32 * pair_step) {
        AW_UNROLL
        for (int which = 0; which < 2; ++which)
          sm90::prefetch_line(all.at(work_.segment.matrix, row_of(pair, which) >> row_shift, lesser(group, last)));
      }
    }
  }

  /// One row's elements for a slot.
  template <class Element, int count>
  struct Run {
    static constexpr int size = sizeof(Element), words = count * size / 4;
    using Bits = std::conditional_t<size == 1, u8, std::conditional_t<size == 2, u16, u32>>;

    u32 word[words];

    AW_DEVICE void load_whole(const char* first) {
      using Piece = std::conditional_t<words == 2, FloatPair, Chunk>;
      AW_UNROLL
      for (int at = 0; at < 4 * words; at += 16) {
        const auto piece = Memory::load<Piece>(first + at);
        __builtin_memcpy(word + at / 4, &piece, sizeof piece);
      }
    }
    /// Those past `last` repeat it, and meet only zeros.
    AW_DEVICE void load_each(const char* first, i64 pitch, int last) {
      AW_UNROLL
      for (int i = 0; i < count; ++i) {
        const u32 bits = Memory::load<Bits>(first);
        word[i * size / 4] = i * size % 4 == 0 ? bits : word[i * size / 4] | bits << i * size % 4 * 8;
        if (i < last) first += pitch;
      }
    }
    AW_DEVICE void fill(u32 bits) {
      AW_UNROLL
      for (u32& own : word) own = bits;
    }
    AW_DEVICE float at(int i) const {
      return to_float(bit_cast<Element>(static_cast<Bits>(word[i * size / 4] >> i * size % 4 * 8)));
    }
  };

  template <class Scale>
  struct Stored {
    static constexpr bool is_nvfp4 = std::is_same_v<Scale, Fp8>, is_fp4 = sizeof(Scale) == 1,
                          has_factors = is_f16 || is_fp4;

    Run<Scale, Layout::entries*(is_nvfp4 ? 2 : 1)> scales[2];
    Run<u8, Layout::entries> zeros[2];
  };

  /// The next loads are in flight while one part's are converted.
  template <class Scale>
  AW_DEVICE void write_as(Layout::Slots& slots, int first_k, int end_k) const {
    const int lane = tile::lane_index();
    const int slot_k = Layout::entries << entry_shift(w_);
    const float usual = is_f16 && sizeof(Scale) > 1 ? 0x1p14F : 1;  // Common scales need no other.
    for (int part = turn_; Stored<Scale>::has_factors && part < work_.parts; part += 2)
      simt::store_shared(state(32 * part + lane), State{{usual, usual}, {0x1p127F, 0x1p127F}});

    Stored<Scale> next{};
    int k = first_k & -slot_k;
    if (turn_ < work_.parts) fetch(next, k, 32 * turn_ + lane);
    AW_ROLLED
    for (; k < end_k; k += slot_k, slots.advance()) {
      const sm90::Barrier filled = slots.wait_free();
      AW_ROLLED
      for (int part = turn_; part < work_.parts; part += 2) {
        const Stored<Scale> own = next;
        const bool is_last = part + 2 >= work_.parts;
        if (!is_last || k + slot_k < end_k)
          fetch(next, is_last ? k + slot_k : k, 32 * (is_last ? turn_ : part + 2) + lane);
        convert(own, slots.stage(), 32 * part + lane, /*is_first=*/k <= first_k);
      }
      sm90::arrive_as_warp(filled);
    }
  }

  template <class Scale>
  AW_DEVICE void fetch(Stored<Scale>& own, int k, int pair) const {
    const int first = k >> w_.group_shift;
    const int last = group_at(a_.problem.k) - first;
    const int rows[2] = {row_of(pair, 0), row_of(pair, 1)};
    const auto load = [&](auto& runs, const MatrixStack& all, int row_shift, bool is_whole) {
      const auto start = [&](int which) { return all.at(work_.segment.matrix, rows[which] >> row_shift, first); };
      if (is_whole) {
        runs[0].load_whole(start(0));
        runs[1].load_whole(start(1));
      } else {
        runs[0].load_each(start(0), all.column_pitch, last);
        runs[1].load_each(start(1), all.column_pitch, last);
      }
    };
    if (Stored<Scale>::is_fp4 || w_.scale.data != nullptr) {
      load(own.scales, w_.scale, w_.scale_row_shift, a_.scales_in_runs);
    } else {
      for (auto& run : own.scales) run.fill(sizeof(Scale) == 4 ? 0x3f800000U : for_half<T>(0x3c003c00U, 0x3f803f80U));
    }
    if (Stored<Scale>::is_fp4) return;
    if (w_.zero.data != nullptr) {
      load(own.zeros, w_.zero, 0, a_.zeros_in_runs);
    } else {
      for (auto& run : own.zeros) run.fill(w_.format == Format::int4 ? 0x08080808U : 0);
    }
  }

  template <class Scale>
  AW_DEVICE void convert(const Stored<Scale>& own, int slot, int pair, bool is_first) const {
    using Kind = Stored<Scale>;
    FloatPair factors{1, 1};
    if constexpr (Kind::has_factors && !Kind::is_nvfp4) {
      auto kept = simt::load_shared<State>(state(pair));
      AW_UNROLL
      for (int which = 0; which < 2; ++which)
        update_factor(own.scales[which], kept.factor[which], kept.least[which], is_first);
      simt::store_shared(state(pair), kept);
      factors = {kept.factor[0], kept.factor[1]};
    }
    if (Kind::has_factors) simt::store_shared(a_.layout.entry(slot, Layout::entries) + 8 * pair, factors);

    // int8's codes and zeros are made unsigned, and int4's zeros are at most 128.
    const u32 signs = w_.format == Format::int4 ? 0 : 0x00800080U, most = w_.format == Format::int4 ? 0x00800080U : ~0U;
    AW_UNROLL
    for (int i = 0; i < Layout::entries; ++i) {
      const auto both = [](const auto& runs, int word, u32 selector) {
        return ptx::prmt(runs[0].word[word], runs[1].word[word], selector);
      };
      ChunkScales entry{};
      if constexpr (Kind::is_nvfp4) {
        entry = {fp8_pair<T>(both(own.scales, i / 2, 0x40 + i % 2 * 0x22)),
                 fp8_pair<T>(both(own.scales, i / 2, 0x51 + i % 2 * 0x22))};
      } else if constexpr (std::is_same_v<Scale, BF16>) {
        entry.first = both(own.scales, i / 2, i % 2 == 0 ? 0x5410 : 0x7632);
      } else {
        entry.first = entry.second =
            narrow_pair<T>(own.scales[0].at(i) * factors.first, own.scales[1].at(i) * factors.second);
      }
      if (!Kind::is_fp4) {
        const u32 zeros = (both(own.zeros, i / 4, 0x0400 + i % 4 * 0x0101) & 0x00ff00ffU) ^ signs;
        entry.second = SmallIntegers<T>::offset(sm90::least_of_pairs(zeros, most));
      }
      simt::store_shared(a_.layout.entry(slot, i) + 8 * pair, entry);
    }
  }

  template <class Scales>
  AW_DEVICE void update_factor(const Scales& scales, float& factor, float& least_factor, bool is_first) const {
    const float top = !is_f16 ? 0x1p64F : is_fp4(w_.format) ? 0x1p10F : w_.format == Format::fp8 ? 0x1p7F : 0x1p15F;
    const float bottom = !is_f16 ? 0x1p-100F : is_fp4(w_.format) ? 0x1p-14F : 0x1p-5F;
    float most = 0, least = -lowest_float;
    AW_UNROLL
    for (int i = 0; i < Layout::entries; ++i) {
      most = running_max(most, magnitude(scales.at(i)));
      least = -running_max(-least, -magnitude(scales.at(i)));
    }
    if (most == 0 || (most * factor <= top && least * factor >= bottom)) return;
    // The largest goes just under the top, unless what has been added so far might then overflow.
    if (!is_first) least_factor = lesser(least_factor, factor);
    const int exponent =
        static_cast<int>((bit_cast<u32>(is_f16 ? top : 2.0F) >> 23) + 126 - (bit_cast<u32>(most) >> 23));
    factor = lesser(bit_cast<float>(greater(lesser(exponent, 240), 1) << 23), least_factor * 0x1p40F);
  }

  const Arguments& a_;
  const Weights& w_;
  const Work& work_;
  int turn_;
};

}  // namespace anywarp::gemm
