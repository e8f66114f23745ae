#pragma once

// The dequantising loop's scales and zeros. Each consumer warp loads those of its own 16 rows, from any strides, and
// converts them to halves. Its lanes exchange them through a *window* in shared memory, which has eight *entries* for
// each pair of rows: a group each, or 128 of K where groups are longer, or 32 where they are shorter. The next window's
// loads are in flight meanwhile.
//
// Scaled weights must neither overflow nor lose bits as f16, whatever the scales. So each row's are multiplied by a
// power of two, its *factor*, which changes when a window's leave the range that is safe.

#include "backends/fp8_halves.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/arguments.hpp"
#include "kernels/gemm/sm90/formats.hpp"

namespace anywarp::gemm {

AW_DEVICE float inverse_of_power(float power) { return bit_cast<float>(0x7f000000U - bit_cast<u32>(power)); }

/// By a whole producer warp, ahead of the consumers: brings a work's scales and zeros into the L2, the earliest first.
AW_DEVICE void prefetch_group_scales(const Arguments& a, const Work& work) {
  const Problem& p = a.problem;
  const Arguments::Range units = a.own_units();
  const int first = units.first * a.unit_k >> p.w.group_shift;
  const int last = (lesser(units.end * a.unit_k, p.k) - 1) >> p.w.group_shift;
  const int columns = lesser(work.parts * a.grid.part_columns, p.epilogue.columns - work.column);
  const auto prefetch = [&](const MatrixStack& all, int row_shift, Arguments::Lines lines) {
    if (all.data == nullptr) return;
    const char* matrix = all.at(work.segment.matrix, 0);
    AW_ROLLED
    for (int group = first; group < last + lines.groups; group += lines.groups) {
      AW_ROLLED
      for (int column = tile::lane_index() * lines.rows; column < columns + lines.rows - 1; column += 32 * lines.rows) {
        const int row = work.column + lesser(column, columns - 1);
        const char* own = matrix + lesser(group, last) * all.column_pitch;
        sm90::prefetch_line(own + (row >> row_shift) * all.row_pitch);
        if (p.epilogue.gated) sm90::prefetch_line(own + ((row + p.epilogue.columns) >> row_shift) * all.row_pitch);
      }
    }
  };
  prefetch(p.w.scale, p.w.scale_row_shift, a.scale_lines);
  prefetch(p.w.zero, 0, a.zero_lines);
}

/// A consumer warp's, which it reads 128 of K at a time. A lane converts two entries of its pair of rows.
template <class Format, class T>
class GroupScales {
  static constexpr bool is_f16 = std::is_same_v<T, F16>, has_zeros = std::is_base_of_v<SmallIntegers<T>, Format>;
  static constexpr bool is_int4 = has_zeros && Format::Codes::bits == 4, is_fp8 = !has_zeros && !Format::is_fp4;
  static constexpr int entry_bytes = sizeof(ChunkScales), end = Layout::entries * entry_bytes;

 public:
  static constexpr bool has_scales = Format::has_groups, has_factors = has_scales && is_f16;

  /// Starts the first window's loads.
  AW_DEVICE GroupScales(const Arguments& a, const Work& work, int warp, int first_k, int end_k)
      : a_(a), w_(a.problem.w) {
    if (!has_scales) return;
    const Epilogue& epilogue = a.problem.epilogue;
    const int lane = sm90::lane_here();
    const int pair = 8 * warp + (lane >> 2);
    // wgmma gives a lane rows g and g + 8 of its warp's 16. Gated, it takes a gate and its partner.
    const int column = work.column + pair + (epilogue.gated ? 0 : 8 * warp);
    const int row = lesser(column, epilogue.columns - 1);
    const int rows[2] = {row, epilogue.gated ? row + epilogue.columns : lesser(column + 8, epilogue.columns - 1)};
    const int shift = Format::is_fp4 ? 5 : lesser(w_.group_shift, 7);  // From k to its entry.
    const int finer = is_nvfp4() ? 1 : 0;
    const int group = ((first_k >> shift & -Layout::entries) + 2 * (lane & 3)) << finer;
    left_ = ((lesser(end_k, a.problem.k) - 1) >> (shift - finer)) + 1 - group;
    const auto offset = [&](const MatrixStack& all, u32 own_row) {
      return work.segment.matrix * static_cast<u32>(all.group_pitch) + own_row * static_cast<u32>(all.row_pitch) +
             group * static_cast<u32>(all.column_pitch);
    };
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      scale_offsets_[i] = offset(w_.scale, is_fp8 ? rows[i] >> w_.scale_row_shift : rows[i]);
      zero_offsets_[i] = offset(w_.zero, rows[i]);
    }
    if (!a.constant_weights) sm90::wait_for_earlier_kernels();
    a.packed_scales ? fetch<true>() : fetch<false>();

    step_ = tile::Warp::of_lane((128 >> shift) * entry_bytes, 0);  // Or it is worked out at every step.
    at_ = (first_k >> shift & (Layout::entries - 1)) * entry_bytes;
    const int window = a.layout.windows_at + pair * Layout::window_bytes;
    AW_UNROLL
    for (int chunk = 0; chunk < 4; ++chunk)
      own_[chunk] = simt::pinned(ptx::shared_address(window + (32 * chunk >> shift) * entry_bytes));
    own_entries_ = simt::pinned(window + 2 * entry_bytes * (lane & 3));
  }

  /// Before the first `read`.
  AW_DEVICE void open() {
    if constexpr (has_scales) a_.packed_scales ? move_window<true>(true) : move_window<false>(true);
  }

  AW_DEVICE ChunkScales read(int chunk) const {
    return has_scales ? sm90::load_at<ChunkScales>(at_ + own_[chunk]) : ChunkScales{};
  }

  /// Only a unit's end can be a window's. Without `more`, what is read next goes unused.
  AW_DEVICE void advance(bool ends_unit, bool more) {
    if constexpr (has_scales) {
      at_ += step_;
      if (!ends_unit || at_ != end) return;
      at_ = 0;
      if (more) a_.packed_scales ? move_window<true>(false) : move_window<false>(false);
    }
  }

  /// Of the window that is open.
  AW_DEVICE FloatPair factors() const { return {factor_[0], factor_[1]}; }

 private:
  AW_DEVICE bool is_nvfp4() const { return Format::is_fp4 && w_.format == gemm::Format::nvfp4; }
  AW_DEVICE bool is_f32() const { return w_.scale.data == nullptr || w_.scale_type == DType::f32; }

  /// `count` groups of each row, into a word each or `packed` into the first. Those from `live` on are `absent`.
  template <class Bits, int count, bool packed, int room>
  static AW_DEVICE void load(u32 (&words)[2][room], const MatrixStack& all, u32 (&offsets)[2], int live, u32 absent) {
    using Loaded = std::conditional_t<!packed, Bits, std::conditional_t<sizeof(Bits) * count == 2, u16, u32>>;
    const auto pitch = static_cast<u32>(packed ? sizeof(Bits) : all.column_pitch);
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      AW_UNROLL
      for (int i = 0; i < (packed ? 1 : count); ++i)
        words[row][i] = i < live ? tile::GlobalMemory::load<Loaded>(all.data + (offsets[row] + i * pitch)) : absent;
      offsets[row] += 4 * count * pitch;
    }
  }

  /// Groups past the block's share of K meet only zeros, or nothing.
  template <bool packed>
  AW_DEVICE void fetch() {
    if constexpr (Format::is_fp4) {
      is_nvfp4() ? load<u8, 4, packed>(scales_, w_.scale, scale_offsets_, left_, 0)
                 : load<u8, 2, packed>(scales_, w_.scale, scale_offsets_, left_, 0);
    } else if (packed || !is_f32()) {
      load<u16, 2, packed>(scales_, w_.scale, scale_offsets_, left_, 0);
    } else {
      const bool is_present = w_.scale.data != nullptr;
      load<u32, 2, false>(scales_, w_.scale, scale_offsets_, is_present ? left_ : 0, is_present ? 0 : 0x3f800000U);
    }
    if (has_zeros) {
      load<u8, 2, packed>(zeros_, w_.zero, zero_offsets_, w_.zero.data != nullptr ? left_ : 0,
                          !is_int4 ? 0
                          : packed ? 0x0808
                                   : 8);
    }
    left_ -= is_nvfp4() ? 2 * Layout::entries : Layout::entries;
  }

  /// What a packed load would have given.
  template <bool packed, int bits, int room>
  static AW_DEVICE u32 joined(const u32 (&words)[room], int count) {
    u32 word = words[0];
    AW_UNROLL
    for (int i = 1; !packed && i < count; ++i) word += words[i] << bits * i;
    return word;
  }

  /// Every instruction here takes a slot from the MMAs, so the usual layout has a path of its own.
  template <bool packed>
  AW_DEVICE void move_window(bool is_first) {
    ChunkScales entries[2] = {};
    if constexpr (Format::is_fp4) {
      convert_fp4<packed>(entries, is_first);
    } else {
      convert_scales<packed>(entries, is_first);
      if constexpr (has_zeros) convert_zeros<packed>(entries);
    }
    __syncwarp();
    simt::store_shared(own_entries_, Chunk{{entries[0].first, entries[0].second, entries[1].first, entries[1].second}});
    __syncwarp();
    fetch<packed>();
  }

  /// A byte of each row, under zeros. Their words have two bytes.
  static AW_DEVICE u32 bytes_at(const u32 (&words)[2], int index) {
    return ptx::prmt(words[0], words[1], 0x2420 + index * 0x0101);
  }

  template <bool packed>
  AW_DEVICE void convert_fp4(ChunkScales (&entries)[2], bool is_first) {
    if (is_nvfp4()) {
      const u32 words[2] = {joined<packed, 8>(scales_[0], 4), joined<packed, 8>(scales_[1], 4)};
      if constexpr (is_f16) {
        const auto both = [&](int index) { return fp8_pair<T>(ptx::prmt(words[0], words[1], 0x40 + index * 0x11)); };
        entries[0] = {both(0), both(1)};
        entries[1] = {both(2), both(3)};
      } else {
        // The way to bf16 is through f32, so the rows need not be paired before it.
        const Chunk halves{{ptx::cvt_fp8_pair(words[0]), ptx::cvt_high_fp8_pair(words[0]), ptx::cvt_fp8_pair(words[1]),
                            ptx::cvt_high_fp8_pair(words[1])}};
        const auto both = [&](int i) { return high_halves(element<F16>(halves, i), element<F16>(halves, 4 + i)); };
        entries[0] = {both(0), both(1)};
        entries[1] = {both(2), both(3)};
      }
      return;
    }
    const u32 words[2] = {joined<packed, 8>(scales_[0], 2), joined<packed, 8>(scales_[1], 2)};
    if constexpr (is_f16) {
      narrow_scales(entries, is_first,
                    [&](int row, int i) { return to_float(E8m0{static_cast<u8>(words[row] >> 8 * i)}); });
    } else {
      AW_UNROLL
      for (int i = 0; i < 2; ++i) entries[i].first = e8m0_pair(bytes_at(words, i));  // The FMA makes NaN of infinity.
    }
    for (ChunkScales& entry : entries) entry.second = entry.first;
  }

  template <bool packed>
  AW_DEVICE void convert_scales(ChunkScales (&entries)[2], bool is_first) {
    const auto word = [&](int row) { return joined<packed, 16>(scales_[row], 2); };
    const bool is_wide = !packed && is_f32();
    if (is_f16 || is_wide) {
      return narrow_scales(entries, is_first, [&](int row, int i) {
        return is_wide ? bit_cast<float>(scales_[row][i]) : to_float(T{static_cast<u16>(word(row) >> 16 * i)});
      });
    }
    entries[0].first = ptx::prmt(word(0), word(1), 0x5410);
    entries[1].first = ptx::prmt(word(0), word(1), 0x7632);
  }

  /// int8's codes and zeros are made unsigned, and int4's zeros are at most 128.
  template <bool packed>
  AW_DEVICE void convert_zeros(ChunkScales (&entries)[2]) const {
    const u32 words[2] = {joined<packed, 8>(zeros_[0], 2), joined<packed, 8>(zeros_[1], 2)};
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const u32 zeros = bytes_at(words, i);
      entries[i].second = Format::offset(is_int4 ? sm90::least_of_pairs(zeros, 0x00800080U) : zeros ^ 0x00800080U);
    }
  }

  template <class ScaleAt>
  AW_DEVICE void narrow_scales(ChunkScales (&entries)[2], [[maybe_unused]] bool is_first, ScaleAt at) {
    const float scales[2][2] = {{at(0, 0), at(0, 1)}, {at(1, 0), at(1, 1)}};
    if constexpr (is_f16) update_factors(scales, is_first);
    AW_UNROLL
    for (int i = 0; i < 2; ++i) entries[i].first = narrow_pair<T>(scales[0][i] * factor_[0], scales[1][i] * factor_[1]);
  }

  AW_DEVICE void update_factors(const float (&scales)[2][2], bool is_first) {
    constexpr float top = Format::is_fp4 ? 0x1p10F : is_fp8 ? 0x1p7F : 0x1p15F;
    constexpr float bottom = Format::is_fp4 ? 0x1p-14F : 0x1p-5F;
    float most[2];
    bool is_unsafe[2];
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float first = magnitude(scales[row][0]), second = magnitude(scales[row][1]);
      most[row] = running_max(running_max(0, first), second);
      const auto is_small = [&](float scale) { return scale != 0 && scale * factor_[row] < bottom; };
      is_unsafe[row] = most[row] * factor_[row] > top || is_small(first) || is_small(second);
    }
    if (!simt::any_lane(is_unsafe[0] || is_unsafe[1])) return;
    AW_UNROLL
    for (int row = 0; row < 2; ++row) {
      const u32 largest = tile::reduce_lanes<3>(bit_cast<u32>(most[row]), tile::Max{});
      if ((__ballot_sync(~0U, is_unsafe[row]) >> (sm90::lane_here() & ~3) & 15) == 0) continue;
      // The largest goes just under the top, unless what has been added so far might then overflow.
      if (!is_first) least_factor_[row] = lesser(least_factor_[row], factor_[row]);
      const int exponent = static_cast<int>((bit_cast<u32>(top) >> 23) + 126 - (largest >> 23));
      factor_[row] = lesser(bit_cast<float>(greater(lesser(exponent, 240), 1) << 23), least_factor_[row] * 0x1p40F);
    }
  }

  static constexpr float usual_factor = is_f16 && !Format::is_fp4 ? 0x1p14F : 1;  // Common scales need no other.

  const Arguments& a_;
  const Weights& w_;
  // Where the lane's groups start in the window to fetch next, and how many the block has from there on.
  u32 scale_offsets_[2] = {}, zero_offsets_[2] = {};
  int left_ = 0;
  u32 scales_[2][Format::is_fp4 ? 4 : 2] = {}, zeros_[2][2] = {};
  u32 own_[4] = {};
  int own_entries_ = 0;  // The two that this lane converts.
  int step_ = 0, at_ = 0;
  float factor_[2] = {usual_factor, usual_factor}, least_factor_[2] = {0x1p127F, 0x1p127F};
};

}  // namespace anywarp::gemm
