#pragma once

// Weights with groups, zeros or floating-point codes. Less their zero they are exact as halves. Their scale is applied
// before the MMA where the chip has arithmetic in that half, and the scale keeps them within its range. Otherwise a
// slice of K is multiplied into a fresh accumulator, which is scaled in f32. NVFP4's scales are always exact before it.

#include "backends/tile/dequantise.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

/// Whether any scale but NVFP4's is applied before the MMA.
template <class T>
inline constexpr bool scales_first = !tile::multiplies_floats && std::is_same_v<tile::CodeHalf<tile::Unit<T>>, T>;

/// What 32 or more weights of a row share. NVFP4 has two groups to an entry.
template <class T, int bits>
struct GroupReader {
  using Dequantise = tile::Dequantise<tile::Unit<T>, scales_first<T>>;
  // Where the weights also pass through registers, each kind of load has one of its own. AMD's compiler would wait for
  // a shared one, to move it, before it starts the weights' loads.
  static constexpr bool shares = tile::Copies<1>::max_stages > 2;
  static constexpr int word = 0, zero = 1, half = shares ? word : 2, byte = shares ? word : 3,
                       next_byte = shares ? zero : 4;
  struct Fetched {
    u32 of[next_byte + 1];
  };
  struct alignas(8) Entry {
    float factor;  // After the MMA.
    u32 terms;
  };

  const Problem& p;
  const Work& work;

  static AW_DEVICE Fetched absent() { return {{bit_cast<u32>(1.0F), bits == 4 ? 8 : 0}}; }

  template <class ForEach>
  AW_DEVICE void fetch(int k, ForEach for_each) const {
    const Weights& w = p.w;
    const u32 group = static_cast<u32>(k) >> w.group_shift;
    const char* scales = w.scale.at(work.segment.matrix, 0) + group * w.scale.column_pitch;
    const auto scale_at = [&](u32 row) {
      return scales + (bits == 4 ? row : row >> w.scale_row_shift) * w.scale.row_pitch;
    };
    if (bits == 4 && w.format != Format::int4) {
      const bool has_second = w.format == Format::nvfp4 && p.k - k > 16;
      return for_each([&](int place, Fetched fetched) {
        const char* scale = scale_at(work.weight_row(p, place));
        fetched.of[byte] = simt::load_global<u8>(scale);
        if (has_second) fetched.of[next_byte] = simt::load_global<u8>(scale + w.scale.column_pitch);
        return fetched;
      });
    }
    const char* zeros = w.zero.at(work.segment.matrix, 0) + group * w.zero.column_pitch;
    for_each([&](int place, Fetched fetched) {
      const u32 row = work.weight_row(p, place);
      if (w.scale.data != nullptr && w.scale_type == DType::f32)
        fetched.of[word] = simt::load_global<u32>(scale_at(row));
      if (has_halves()) fetched.of[half] = simt::load_global<u16>(scale_at(row));
      if (w.zero.data != nullptr) fetched.of[zero] = simt::load_global<u8>(zeros + row * w.zero.row_pitch);
      return fetched;
    });
  }

  template <class ForEach>
  AW_DEVICE void convert(ForEach for_each) const {
    const Format format = p.w.format;
    if (bits == 4 && format == Format::nvfp4) {
      return for_each([&](const Fetched& fetched) {
        const Chunk small = fp8_as_small_f16(fetched.of[byte] | fetched.of[next_byte] << 16, 0);
        return Entry{1, Dequantise::fp4_terms(256 * element<F16>(small, 0), 256 * element<F16>(small, 1))};
      });
    }
    for_each([&](const Fetched& fetched) {
      const bool is_mx = bits == 4 && format == Format::mxfp4;
      const float scale = is_mx          ? to_float(E8m0{static_cast<u8>(fetched.of[byte])})
                          : has_halves() ? to_float(T{static_cast<u16>(fetched.of[half])})
                                         : bit_cast<float>(fetched.of[word]);
      const bool goes_first = Dequantise::takes_scale(scale, bits == 8 && format == Format::fp8);
      const float before = goes_first ? scale : 1;
      return Entry{goes_first ? 1 : scale,
                   bits == 8 ? Dequantise::int8_terms(static_cast<std::int8_t>(fetched.of[zero]), before)
                   : is_mx   ? Dequantise::fp4_terms(before, before)
                             : Dequantise::int4_terms(lesser(fetched.of[zero], 128U), before)};
    });
  }

  AW_DEVICE bool has_halves() const { return p.w.scale.data != nullptr && p.w.scale_type != DType::f32; }
};

/// Whether the codes are integers is a run-time choice, which halves the kernels.
template <class T, int bits, class Preset>
class GroupedLoop {
 public:
  using Layout = Preset;

 private:
  using Atom = tile::Atom;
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
  using Scales = StagedScales<Layout, Layout::bn, 32, Reader>;

  // A slice is `steps` MMAs deep, and lies in one entry of the scales.
  static constexpr int depth = 8 * Atom::k_groups, steps = tile::multiplies_floats ? 1 : 32 / depth,
                       slice = steps * depth;
  using Operands = Operand[Sums::row_atoms][Atom::a_rows];
  static_assert(!Layout::streams && Layout::warp_k % slice == 0);

 public:
  static constexpr int weight_bits = bits,
                       shared_bytes = Bytes::shared_bytes + Tokens::shared_bytes + Scales::shared_bytes;

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    GroupedLoop loop(p, work);
    const auto multiply_tile = [&](int stage, bool compact = false) {
      if constexpr (scales_first<T>) {
        if (!compact && !loop.has_factors(stage))
          return is_integer(p.w.format) ? loop.template add_tile<true>(sums, stage)
                                        : loop.template add_tile<false>(sums, stage);
      }
      AW_ROLLED
      for (int k = 0; k < Layout::warp_k; k += slice) loop.add_scaled_slice(sums, stage, loop.warp_.first_k + k);
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages, Layout::copies_last>(work.k, p.aligned, multiply_tile,
                                                                           loop.scales_, loop.weights_, loop.tokens_);
  }

 private:
  AW_DEVICE GroupedLoop(const Problem& p, const Work& work)
      : p_(p),
        weights_(work.weights<bits>(p)),
        tokens_(work.tokens<16>(p), Bytes::shared_bytes),
        scales_({p, work}, work, simt::pinned(greater(p.w.group_shift, 5)),
                Bytes::shared_bytes + Tokens::shared_bytes) {}

  /// Whether any scale of this warp's part of a K tile is left for after the MMA.
  AW_DEVICE bool has_factors(int stage) const {
    constexpr u32 entries = Layout::warp_n * Layout::warp_k / 32;
    bool found = false;
    AW_UNROLL
    for (u32 first = 0; first < entries; first += tile::lanes) {
      const u32 own = (first + tile::lane_index()) % entries;
      found |=
          scales_.at(stage, warp_.first_row + own % Layout::warp_n, warp_.first_k + own / Layout::warp_n * 32).factor !=
          1;
    }
    return simt::any_lane(found);
  }

  template <bool integers>
  AW_DEVICE void add_tile(Sums& sums, int stage) const {
    AW_UNROLL
    for (int at = 0; at < Layout::warp_k; at += depth) {
      Operands a;
      dequantise<integers>(a, stage, warp_.first_k + at);
      tile::multiply_atoms(sums, a, [&](int j) { return tokens_of(stage, j, warp_.first_k + at); });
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
      const u32 terms = scales_.at(stage, own_row_, k, later).terms;
      Operand& own = a[atom][i % Atom::a_rows];
      if constexpr (bits == 4) {
        const bool second = ((k % 32 + 8 * Atom::k_group(tile::lane_index())) & 16) != 0;
        own = integers ? Dequantise::int4(low, terms) : Dequantise::fp4(low, terms, second);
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
    for (int r = 0; r < Sums::held_rows; ++r) {
      const int later = r / Atom::c_rows * Atom::rows + Atom::c_row(0, r % Atom::c_rows);
      factors[r] = scales_.at(stage, warp_.first_row + Sums::row(0), k, later).factor;
    }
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
  // This lane's first row, and its places in the first chunks of the two tiles.
  int own_row_ = simt::pinned(warp_.first_row + Atom::a_row(tile::lane_index(), 0));
  tile::LanePlace own_codes_{simt::pinned(typename Bytes::Tile{0}.offset(own_row_, own_byte() / 16) + own_byte() % 16)};
  tile::LanePlace own_tokens_{simt::pinned(typename Tokens::Tile{0}.offset(
      warp_.first_token + Atom::b_row(tile::lane_index()), Atom::k_group(tile::lane_index())))};
};

}  // namespace anywarp::gemm::tiled
