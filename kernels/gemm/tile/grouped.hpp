#pragma once

// Weights with groups, zeros or floating-point codes. Less their zero they are exact as halves. Their scale is applied
// before the MMA where the chip has arithmetic in that half, and the scale keeps them within its range. Otherwise a
// slice of K is multiplied into a fresh accumulator, which is scaled in f32. NVFP4's scales are always exact before it.

#include "backends/tile/dequantise.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

/// Whether any scale but NVFP4's is applied before the MMA.
template <class T>
inline constexpr bool scales_first = tile::has_matrix_unit&& std::is_same_v<tile::CodeHalf<tile::Unit<T>>, T>;

/// What 32 or more weights of a row share. NVFP4 has two groups to an entry.
template <class T, int bits>
struct GroupReader {
  using Dequantise = tile::Dequantise<tile::Unit<T>, scales_first<T>>;
  struct alignas(8) Entry {
    float factor;  // After the MMA.
    u32 terms;
  };
  static constexpr int most_entries = 8192 / bits;

  const Problem& p;
  const Work& work;
  bool has_factors = false;  // Whether any scale that this thread converted is left for after the MMA.

  /// What the weights are multiplied by before the MMA. It brings the usual scales to the middle of f16's range.
  AW_DEVICE float gain() const {
    if (!scales_first<T> || !std::is_same_v<T, F16> || p.w.scale.data == nullptr) return 1;
    return p.w.format == Format::nvfp4 ? 1 : p.w.format == Format::fp8 ? 0x1p10F : 0x1p5F;
  }

  /// A scale as a float, and a zero; or NVFP4's two scales.
  template <int count, class ForEach>
  AW_DEVICE void fetch(GroupRun<count> run, ForEach for_each) const {
    const Weights& w = p.w;
    const auto fetch_as = [&](auto element, auto own_run, auto fill) {
      const char* scales = w.scale.at(work.segment.matrix, 0) + own_run.first * w.scale.column_pitch;
      const char* zeros = w.zero.at(work.segment.matrix, 0) + run.first * w.zero.column_pitch;
      const bool has_zeros = sizeof(element) > 1 && w.zero.data != nullptr;
      const auto fetch_all = [&](auto packed) {
        for_each([&](int place, int later, auto& first, auto& second) {
          const u32 row = work.weight_row(p, place, later);
          const char* scale = scales + (bits == 4 ? row : row >> w.scale_row_shift) * w.scale.row_pitch;
          u32 stored[2 * count];
          for (u32& absent : stored) absent = bit_cast<u32>(1.0F);
          for (u32& absent : second) absent = bits == 4 ? 8 : 0;
          if (sizeof(element) < 4 || w.scale.data != nullptr)
            own_run.load(element, packed, scale, w.scale.column_pitch, stored);
          if (has_zeros) run.load(u8{}, packed, zeros + row * w.zero.row_pitch, w.zero.column_pitch, second);
          AW_UNROLL
          for (int i = 0; i < count; ++i) first[i] = fill(stored, i);
        });
      };
      own_run.is_packed(w.scale, scales, sizeof(element)) && (!has_zeros || run.is_packed(w.zero, zeros, 1))
          ? fetch_all(std::bool_constant<count == 4>{})
          : fetch_all(std::false_type{});
    };
    if (bits == 4 && w.format == Format::nvfp4) {
      const GroupRun<2 * count> halves{2 * run.first, lesser<int>(2 * run.live, ceil_div(p.k, 16) - 2 * run.first)};
      fetch_as(u8{}, halves, [](const u32* stored, int i) { return stored[2 * i] | stored[2 * i + 1] << 16; });
    } else if (bits == 4 && w.format == Format::mxfp4) {
      fetch_as(u8{}, run,
               [](const u32* stored, int i) { return bit_cast<u32>(to_float(E8m0{static_cast<u8>(stored[i])})); });
    } else if (w.scale.data != nullptr && w.scale_type != DType::f32) {
      fetch_as(u16{}, run,
               [](const u32* stored, int i) { return bit_cast<u32>(to_float(T{static_cast<u16>(stored[i])})); });
    } else {
      fetch_as(u32{}, run, [](const u32* stored, int i) { return stored[i]; });
    }
  }

  template <class ForEach>
  AW_DEVICE void convert(ForEach for_each) {
    const auto convert_all = [&](bool is_fp8, auto terms_of) {
      for_each([&](u32 stored, u32 zero) {
        const float scale = bit_cast<float>(stored) * gain();
        const bool goes_first = Dequantise::takes_scale(scale, is_fp8);
        has_factors = has_factors || !goes_first;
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
        const Chunk small = fp8_as_small_f16(stored, 0);
        return Entry{1, Dequantise::fp4_terms(256 * element<F16>(small, 0), 256 * element<F16>(small, 1))};
      });
    }
  }
};

/// Whether the codes are integers is a run-time choice, which halves the kernels.
template <class T, int bits, class Preset>
class GroupedLoop {
 public:
  using Layout = Preset;

 private:
  using Atom = typename Layout::Atom;
  using Sums = typename Layout::Sums;
  using Operand = tile::Operand<tile::Unit<T>>;
  using Reader = GroupReader<T, bits>;
  using Dequantise = typename Reader::Dequantise;

  using Bytes = tile::StagedRows<Layout::bn, Layout::bk * bits / 8, 1, Layout::threads, Layout::stages>;
  struct Weights : Bytes {
    AW_DEVICE explicit Weights(const WeightRows& rows) : Bytes(rows, 0) {}
    AW_DEVICE void fetch_ragged(int step, int k) { Bytes::fetch_ragged(step, k / (8 / bits)); }
  };
  using Tokens = typename Layout::template Halves<T, Layout::bm>;
  // Each warp has a word that says whether it found factors in the window.
  static constexpr int warps = Layout::threads / tile::lanes, flags = Bytes::shared_bytes + Tokens::shared_bytes;
  using Scales = ScaleTable<Layout, Layout::bn, 32, Reader, flags + (scales_first<T> ? 64 : 0)>;

  // A slice is `steps` MMAs deep, and lies in one entry of the scales.
  static constexpr int depth = 8 * Atom::k_groups, steps = tile::has_matrix_unit ? 32 / depth : 1,
                       slice = steps * depth;
  using Operands = Operand[Sums::row_atoms][Atom::a_rows];
  static_assert(!Layout::streams && Layout::warp_k % slice == 0);

 public:
  static constexpr int weight_bits = bits, shared_bytes = Scales::end;

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    GroupedLoop loop(p, work);
    // Until the first window that has factors, the accumulator includes the gain. From then on it might overflow.
    bool has_gain = scales_first<T>;
    const float loss = 1 / Reader{p, work}.gain();
    const auto multiply_tile = [&](int stage, auto progress) {
      if constexpr (scales_first<T>) {
        const bool has_factors = loop.has_new_window_ &&
                                 simt::any_lane(simt::load_shared<u32>(flags + 4 * (tile::lane_index() % warps)) != 0);
        loop.has_new_window_ = false;
        if (has_gain && !has_factors && !std::is_same_v<decltype(progress), tile::NoCopies>)
          return is_integer(p.w.format) ? loop.template add_tile<true>(sums, stage, progress)
                                        : loop.template add_tile<false>(sums, stage, progress);
        if (has_gain) sums.scale(loss);
        has_gain = false;
      }
      progress(1);
      AW_ROLLED
      for (int k = 0; k < Layout::warp_k; k += slice) loop.add_scaled_slice(sums, stage, loop.warp_.first_k + k);
    };
    const auto prepare = [&](int step) { loop.cover(step, Reader{p, work}); };
    tile::for_each_k_tile<Layout::bk, Layout::stages, Layout::spread, true>(work.k, p.aligned, prepare, multiply_tile,
                                                                            loop.weights_, loop.tokens_);
    sums.scale(has_gain ? loss : 1);
  }

 private:
  AW_DEVICE GroupedLoop(const Problem& p, const Work& work)
      : p_(p),
        weights_(work.weights<bits>(p)),
        tokens_(work.tokens<16>(p), Bytes::shared_bytes),
        scales_(work, greater(p.w.group_shift, 5)) {}

  AW_DEVICE void cover(int step, Reader reader) {
    if (!scales_.cover(step, reader) || !scales_first<T>) return;
    has_new_window_ = true;
    const u32 found = simt::any_lane(reader.has_factors) ? 1 : 0;
    if (tile::lane_index() == 0) simt::store_shared(flags + 4 * tile::warp_index(), found);
  }

  template <bool integers, class Progress>
  AW_DEVICE void add_tile(Sums& sums, int stage, Progress progress) const {
    AW_UNROLL
    for (int at = 0; at < Layout::warp_k; at += depth) {
      Operands a;
      dequantise<integers>(a, stage, warp_.first_k + at);
      tile::multiply_atoms(sums, a, [&](int j) {
        progress(Layout::warp_k / depth * Sums::col_atoms);
        return tokens_of(stage, j, warp_.first_k + at);
      });
    }
  }

  AW_DEVICE Operand tokens_of(int stage, int atom, int k) const {
    const int first = simt::opaque(tokens_.tile(stage).offset(own_tokens_, k / 8));
    return tile::operand_from_halves<tile::Unit<T>>(
        simt::load_shared<Chunk>(first + atom * Atom::cols * 2 * Layout::bk));
  }

  /// This lane's eight codes among the `depth` from `k`, which are one word or two, of a row `later` than its first.
  AW_DEVICE std::uint64_t codes_of(int stage, int later, int k) const {
    constexpr int row_bytes = 16 * Bytes::Tile::chunks;
    // Elsewhere only whole chunks avoid bank conflicts.
    if constexpr (Atom::has_matrix_loads && (bits == 4 || row_bytes >= 128)) {
      const int first = simt::opaque(weights_.tile(stage).offset(own_codes_, k * bits / 128));
      return simt::load_shared<std::conditional_t<bits == 4, u32, std::uint64_t>>(first + later * row_bytes);
    }
    const int byte = k / 8 * bits + own_byte();
    const Chunk chunk = weights_.tile(stage).load(own_row_ + later, byte / 16);
    const u32 low = (byte & 8) != 0 ? +chunk.word[2] : +chunk.word[0];
    const u32 high = (byte & 8) != 0 ? +chunk.word[3] : +chunk.word[1];
    return bits == 4 ? ((byte & 4) != 0 ? high : low) : std::uint64_t{high} << 32 | low;
  }
  static AW_DEVICE int own_byte() { return bits * Atom::k_group(tile::lane_index()); }

  template <bool integers>
  AW_DEVICE void dequantise(Operands& a, int stage, int k) const {
    AW_UNROLL
    for (int i = 0; i < Sums::row_atoms * Atom::a_rows; ++i) {
      const int atom = i / Atom::a_rows;
      const int later = atom * Atom::rows + Atom::a_row(0, i % Atom::a_rows);
      const std::uint64_t codes = codes_of(stage, later, k);
      const auto low = static_cast<u32>(codes);
      const auto high = static_cast<u32>(codes >> 32);
      const u32 terms = scales_.at(own_row_, k, later).terms;
      Operand& own = a[atom][i % Atom::a_rows];
      if constexpr (bits == 4) {
        const bool second = ((k % 32 + 8 * Atom::k_group(tile::lane_index())) & 16) != 0;
        own = integers ? Dequantise::int4(low, terms) : dequantise_.fp4(low, terms, second);
      } else {
        own = integers ? Dequantise::int8(low, high, terms)
                       : Dequantise::fp8(low, high, terms, platform.has_fnuz && p_.w.is_fnuz);
      }
    }
  }

  /// An atom of tokens at a time, which saves a second whole accumulator.
  AW_DEVICE void add_scaled_slice(Sums& sums, int stage, int k) const {
    Operands a[steps];
    const auto dequantise_all = [&](auto integers) {
      AW_UNROLL
      for (int step = 0; step < steps; ++step) dequantise<decltype(integers)::value>(a[step], stage, k + step * depth);
    };
    is_integer(p_.w.format) ? dequantise_all(std::true_type{}) : dequantise_all(std::false_type{});
    float factors[Sums::held_rows];
    AW_UNROLL
    for (int r = 0; r < Sums::held_rows; ++r)
      factors[r] = scales_.at(warp_.first_row + Sums::row(0), k, Sums::row_offset(r)).factor;
    const auto add_atom = [&](int j) {
      tile::Sums<Atom, Sums::row_atoms, 1> partial;
      AW_UNROLL
      for (int step = 0; step < steps; ++step)
        tile::multiply_atoms(partial, a[step], [&](int /*only*/) { return tokens_of(stage, j, k + step * depth); });
      AW_UNROLL
      for (int r = 0; r < partial.registers; ++r) {
        const int i = r / Atom::values;
        const int v = r % Atom::values;
        float value = partial.atom[i][0][v];
        // Not folded into the row's factor: the two together may be out of range.
        if constexpr (Tokens::rescaled)
          value *= tokens_.factor(stage, warp_.first_token + j * Atom::cols + Atom::c_col(tile::lane_index(), v));
        sums.atom[i][j][v] += value * factors[i * Atom::c_rows + Atom::c_slot(v)];
      }
    };
    AW_UNROLL
    for (int j = 0; j < Sums::col_atoms; ++j) {
      // Beside a large accumulator, ptxas would start more of these than it has registers for.
      Sums::registers > 64 ? simt::keep_in_place(k + j, [&] { add_atom(j); }) : add_atom(j);
    }
  }

  const Problem& p_;
  Layout warp_;
  Weights weights_;
  Tokens tokens_;
  Scales scales_;
  Dequantise dequantise_;
  bool has_new_window_ = false;
  // This lane's first row, and its places in the first chunks of the two tiles.
  int own_row_ = simt::pinned(warp_.first_row + Atom::a_row(tile::lane_index(), 0));
  tile::LanePlace own_codes_{simt::pinned(typename Bytes::Tile{0}.offset(own_row_, own_byte() / 16) + own_byte() % 16)};
  tile::LanePlace own_tokens_{simt::pinned(typename Tokens::Tile{0}.offset(
      warp_.first_token + Atom::b_row(tile::lane_index()), Atom::k_group(tile::lane_index())))};
};

}  // namespace anywarp::gemm::tiled
