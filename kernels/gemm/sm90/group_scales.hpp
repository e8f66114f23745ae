#pragma once

// The dequantising loop's scales and zeros. Two producer warps convert them to halves, from any strides, and hand them
// over in a ring of their own. A slot has eight *entries* for each lane's pair of rows: a group each, or 128 of K
// where groups are longer, or 32 where they are shorter.
//
// Scaled weights must neither overflow nor lose bits as f16, whatever the scales. So each row's are multiplied by a
// power of two, its *factor*, which changes when a slot's leave the range that is safe.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"
#include "kernels/gemm/sm90/formats.hpp"

namespace anywarp::gemm {

AW_DEVICE float inverse_of_power(float power) { return bit_cast<float>(0x7f000000U - bit_cast<u32>(power)); }

/// From k to its entry.
AW_DEVICE int entry_shift(const Weights& w) { return lesser(greater(w.group_shift, 5), 7); }

/// A consumer's side of the ring, which it reads 128 of K at a time.
template <class Format, class T>
class ScaleReader {
 public:
  static constexpr bool has_scales = Format::has_groups, has_factors = has_scales && std::is_same_v<T, F16>;

  AW_DEVICE ScaleReader(const Arguments& a, Layout::Slots& slots, int pair, int first_k)
      : layout_(a.layout), slots_(slots) {
    if (!has_scales) return;
    const int shift = Format::is_fp4 ? 5 : entry_shift(a.problem.w);
    step_ = tile::Warp::of_lane((128 >> shift) * layout_.entry_bytes, 0);  // Or it is worked out at every step.
    AW_UNROLL
    for (int chunk = 0; chunk < 4; ++chunk)
      own_[chunk] = simt::pinned(ptx::shared_address(8 * pair + (32 * chunk >> shift) * layout_.entry_bytes));
    open_slot();
    at_ += (first_k >> shift & (Layout::entries - 1)) * layout_.entry_bytes;
  }

  AW_DEVICE ChunkScales read(int chunk) const {
    return has_scales ? sm90::load_at<ChunkScales>(at_ + own_[chunk]) : ChunkScales{};
  }

  /// Without `more`, what is read next goes unused.
  AW_DEVICE void advance(bool more) {
    if (!has_scales) return;
    at_ += step_;
    if (at_ != end_) return;
    at_ -= step_;
    if (!more) return;
    finish();
    open_slot();
  }

  /// Of the slot that is open.
  AW_DEVICE FloatPair factors() const { return factors_; }

  AW_DEVICE void finish() {
    if (!has_scales) return;
    slots_.release(slots_.stage());
    slots_.advance();
  }

 private:
  AW_DEVICE void open_slot() {
    slots_.wait_filled();
    at_ = layout_.entry(slots_.stage(), 0);
    end_ = layout_.entry(slots_.stage(), Layout::entries);
    if (has_factors) factors_ = sm90::load_at<FloatPair>(end_ + own_[0]);
  }

  const Layout& layout_;
  Layout::Slots& slots_;
  u32 own_[4] = {};
  int step_ = 0, at_ = 0, end_ = 0;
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

  AW_DEVICE void write(Layout::Slots& slots) const {
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    if (is_fp4(w_.format)) {
      w_.format == Format::mxfp4 ? write_as<E8m0>(slots) : write_as<Fp8>(slots);
    } else {
      w_.scale_type == DType::f32 ? write_as<float>(slots) : write_as<T>(slots);
    }
  }

  /// By one warp, into the L2. Later, the weights would hold them up at the memory.
  AW_DEVICE void prefetch() const {
    const Arguments::Range units = a_.own_units();
    const int first = group_at(units.first * a_.unit_k), last = group_at(units.end * a_.unit_k - 1);
    const auto prefetch_all = [&](const MatrixStack& all, int row_shift) {
      const int step = all.column_pitch > 0 && all.column_pitch <= 4 ? 64 >> (all.column_pitch >> 1) : 1;
      AW_ROLLED
      for (int index = tile::lane_index(); all.data != nullptr && index < 64 * work_.parts; index += 32) {
        const char* row = all.at(work_.segment.matrix, row_of(index / 2, index % 2) >> row_shift, 0);
        AW_ROLLED
        for (int group = first; group < last + step; group += step)
          sm90::prefetch_line(row + lesser(group, last) * all.column_pitch);
      }
    };
    prefetch_all(w_.scale, w_.scale_row_shift);
    prefetch_all(w_.zero, 0);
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

  /// One row's elements for a slot.
  template <class Element, int count>
  struct Run {
    static constexpr int length = count, size = sizeof(Element), words = count * size / 4;
    using Bits = std::conditional_t<size == 1, u8, std::conditional_t<size == 2, u16, u32>>;

    u32 word[greater(words, 4)];

    /// In pieces of `run` elements. Those past `last` repeat it, and meet only zeros.
    template <int run>
    AW_DEVICE void load(const char* first, i64 pitch, int last) {
      constexpr int bytes = lesser(run * size, 16);
      AW_UNROLL
      for (int at = 0; at < 4 * words; at += bytes) {
        if constexpr (bytes >= 4) {
          using Piece = std::conditional_t<bytes == 4, u32, std::conditional_t<bytes == 8, FloatPair, Chunk>>;
          const auto piece = Memory::load<Piece>(first);
          __builtin_memcpy(word + at / 4, &piece, bytes);
        } else if constexpr (run > 1) {
          word[at / 2] = Memory::load<u16>(first);
        } else {
          const u32 bits = Memory::load<Bits>(first);
          word[at / 4] = at % 4 == 0 ? bits : word[at / 4] | bits << at % 4 * 8;
        }
        if (run == count || (at + bytes) / size <= last) first += run == 1 ? pitch : bytes;
      }
    }
    /// After `load`, which would otherwise wait for pieces of two bytes.
    AW_DEVICE void join(int run) {
      if (words > 2 || run < 2 || run >= count) return;
      word[0] = ptx::prmt(word[0], word[1], 0x5410);
      word[1] = ptx::prmt(word[2], word[3], 0x5410);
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
    static constexpr bool is_nvfp4 = std::is_same_v<Scale, Fp8>, is_fp4 = sizeof(Scale) == 1;

    Run<Scale, Layout::entries*(is_nvfp4 ? 2 : 1)> scales[2];
    Run<u8, Layout::entries> zeros[2];
    int rows[2];
  };

  /// A warp has two sets of loads in flight, since each takes about as long as a slot lasts: two parts of a slot, or
  /// one part of two slots.
  template <class Scale>
  AW_DEVICE void write_as(Layout::Slots& slots) const {
    const Arguments::Range units = a_.own_units();
    const int first_k = units.first * a_.unit_k, end_k = units.end * a_.unit_k;
    const int slot_k = Layout::entries << entry_shift(w_);
    const bool by_slots = work_.parts <= 2;
    const int stride = by_slots ? 2 * slot_k : slot_k;
    const auto part_of = [&](int set) { return by_slots ? turn_ : turn_ + 2 * set; };
    const auto pair_of = [&](int set) { return 32 * part_of(set) + sm90::lane_here(); };
    const float usual = sizeof(Scale) > 1 ? 0x1p14F : 1;  // Common scales need no other factor.

    Stored<Scale> sets[2] = {};
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      sets[i / 2].rows[i % 2] = row_of(pair_of(i / 2), i % 2);
      if (is_f16 && i % 2 == 0 && part_of(i / 2) < work_.parts)
        simt::store_shared(state(pair_of(i / 2)), State{{usual, usual}, {0x1p127F, 0x1p127F}});
    }
    AW_ROLLED
    for (int start = (first_k & -slot_k) - stride; start < end_k; start += stride) {
      AW_UNROLL
      for (int set = 0; set < 2; ++set) {
        const int k = start + (by_slots ? set * slot_k : 0);
        const bool is_live = part_of(set) < work_.parts;
        if (k + slot_k > first_k && k < end_k) {
          const sm90::Barrier filled = slots.wait_free();
          if (is_live) convert(sets[set], slots.stage(), pair_of(set), /*is_first=*/k <= first_k);
          if (by_slots || set == 1) {
            sm90::arrive_as_warp(filled);
            slots.advance();
          }
        }
        if (is_live && k + stride < end_k) fetch(sets[set], k + stride);
      }
    }
  }

  template <class Scale>
  AW_DEVICE void fetch(Stored<Scale>& own, int k) const {
    const int first = k >> w_.group_shift;
    const int last = group_at(a_.problem.k) - first;
    const auto load = [&](auto& runs, const MatrixStack& all, int row_shift, int run) {
      const char* column = all.at(work_.segment.matrix, 0, first);
      // Pinned, or the addresses are kept in registers.
      const auto start = [&](int which) {
        return column + (simt::pinned(own.rows[which]) >> row_shift) * all.row_pitch;
      };
      const char* starts[2] = {start(0), start(1)};
      constexpr int count = std::decay_t<decltype(runs[0])>::length;
      const auto load_by = [&](auto piece) {
        AW_UNROLL
        for (int which = 0; which < 2; ++which)
          runs[which].template load<decltype(piece)::value>(starts[which], all.column_pitch, last);
      };
      if (run >= count) return load_by(std::integral_constant<int, count>{});
      run >= count / 4 ? load_by(std::integral_constant<int, count / 4>{}) : load_by(std::integral_constant<int, 1>{});
    };
    if (Stored<Scale>::is_fp4 || w_.scale.data != nullptr) {
      load(own.scales, w_.scale, Stored<Scale>::is_fp4 ? 0 : w_.scale_row_shift, a_.scale_run);
    } else {
      for (auto& run : own.scales) run.fill(sizeof(Scale) == 4 ? 0x3f800000U : for_half<T>(0x3c003c00U, 0x3f803f80U));
    }
    if (!Stored<Scale>::is_fp4 && w_.zero.data != nullptr) load(own.zeros, w_.zero, 0, a_.zero_run);
  }

  template <class Scale>
  AW_DEVICE void convert(Stored<Scale>& own, int slot, int pair, bool is_first) const {
    using Kind = Stored<Scale>;
    for (auto& run : own.scales) run.join(a_.scale_run);
    FloatPair factors{1, 1};
    if constexpr (is_f16 && !Kind::is_nvfp4) {
      auto kept = simt::load_shared<State>(state(pair));
      AW_UNROLL
      for (int which = 0; which < 2; ++which)
        update_factor(own.scales[which], kept.factor[which], kept.least[which], is_first);
      simt::store_shared(state(pair), kept);
      factors = {kept.factor[0], kept.factor[1]};
    }
    if (is_f16) simt::store_shared(a_.layout.entry(slot, Layout::entries) + 8 * pair, factors);

    const auto both = [](const auto& runs, int word, u32 selector) {
      return ptx::prmt(runs[0].word[word], runs[1].word[word], selector);
    };
    const auto bytes_at = [&](const auto& runs, int i) {
      return both(runs, i / 4, 0x0400 + i % 4 * 0x0101) & 0x00ff00ffU;
    };
    // int8's codes and zeros are made unsigned, and int4's zeros are at most 128.
    const u32 signs = w_.format == Format::int4 ? 0 : 0x00800080U, most = w_.format == Format::int4 ? 0x00800080U : ~0U;
    u32 offsets[Layout::entries];
    for (u32& offset : offsets) offset = SmallIntegers<T>::offset(w_.format == Format::int4 ? 0x00080008U : signs);
    if (!Kind::is_fp4 && w_.zero.data != nullptr) {
      for (auto& run : own.zeros) run.join(a_.zero_run);
      AW_UNROLL
      for (int i = 0; i < Layout::entries; ++i)
        offsets[i] = SmallIntegers<T>::offset(sm90::least_of_pairs(bytes_at(own.zeros, i) ^ signs, most));
    }
    AW_UNROLL
    for (int i = 0; i < Layout::entries; ++i) {
      ChunkScales entry{};
      if constexpr (Kind::is_nvfp4) {
        entry = {fp8_pair<T>(both(own.scales, i / 2, 0x40 + i % 2 * 0x22)),
                 fp8_pair<T>(both(own.scales, i / 2, 0x51 + i % 2 * 0x22))};
      } else if constexpr (std::is_same_v<Scale, BF16>) {
        entry.first = both(own.scales, i / 2, i % 2 == 0 ? 0x5410 : 0x7632);
      } else if constexpr (Kind::is_fp4 && !is_f16) {
        entry.first = entry.second = e8m0_pair(bytes_at(own.scales, i));  // The FMA makes NaN of infinity.
      } else {
        entry.first = entry.second =
            narrow_pair<T>(own.scales[0].at(i) * factors.first, own.scales[1].at(i) * factors.second);
      }
      if (!Kind::is_fp4) entry.second = offsets[i];
      simt::store_shared(a_.layout.entry(slot, i) + 8 * pair, entry);
    }
  }

  template <class Scales>
  AW_DEVICE void update_factor(const Scales& scales, float& factor, float& least_factor, bool is_first) const {
    const float top = is_fp4(w_.format) ? 0x1p10F : w_.format == Format::fp8 ? 0x1p7F : 0x1p15F;
    const float bottom = is_fp4(w_.format) ? 0x1p-14F : 0x1p-5F;
    float most = 0, least = -lowest_float;
    AW_UNROLL
    for (int i = 0; i < Layout::entries; ++i) {
      most = running_max(most, magnitude(scales.at(i)));
      least = -running_max(-least, -magnitude(scales.at(i)));
    }
    if (most == 0 || (most * factor <= top && least * factor >= bottom)) return;
    // The largest goes just under the top, unless what has been added so far might then overflow.
    if (!is_first) least_factor = lesser(least_factor, factor);
    const int exponent = static_cast<int>((bit_cast<u32>(top) >> 23) + 126 - (bit_cast<u32>(most) >> 23));
    factor = lesser(bit_cast<float>(greater(lesser(exponent, 240), 1) << 23), least_factor * 0x1p40F);
  }

  const Arguments& a_;
  const Weights& w_;
  const Work& work_;
  int turn_;
};

}  // namespace anywarp::gemm
