#pragma once

// Weights with groups, zeros or floating-point codes. Less their zero they are exact as halves. Their scale is applied
// before the MMA where the chip has arithmetic in that half, and the scale keeps them within its range. Otherwise a
// slice of K is multiplied into a fresh accumulator, which is scaled in f32. NVFP4's scales are always exact before it.

#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/group_reader.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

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

  // A slice is `steps` MMAs deep, and lies in one entry of the scales.
  static constexpr int depth = 8 * Atom::k_groups, steps = tile::has_matrix_unit ? 32 / depth : 1,
                       slice = steps * depth;
  // Where scales come first, a lane may take a `run` of neighbouring operands, which share their loads and their terms.
  static constexpr int run = scales_first<T> && Atom::has_matrix_loads && Layout::warp_k % (2 * depth) == 0 &&
                                     (bits == 4 || Sums::registers <= 96 || Layout::bk < 128)
                                 ? 2
                                 : 1;
  // One load then takes eight rows of two groups.
  using Scales =
      ScaleTable<Layout, Layout::bn, 32, Reader, Bytes::shared_bytes + Tokens::shared_bytes, run == 2 ? 8 : 0>;
  struct Run {
    Chunk codes;
    u32 terms;
  };
  using Operands = Operand[Sums::row_atoms][Atom::a_rows];
  static_assert(!Layout::streams && Layout::warp_k % slice == 0);

 public:
  static constexpr int weight_bits = bits, shared_bytes = Scales::end;

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    GroupedLoop loop(p, work);
    // Until the first window that has factors, the accumulator includes the gain. From then on it might overflow.
    bool has_gain = scales_first<T>;
    const float loss = 1 / Reader{{p}, work}.gain();
    const auto choose = [&]([[maybe_unused]] auto is_second, auto run_with) {
      if constexpr (scales_first<T>) {
        if (!Reader::has_factors || (!loop.scales_.finds_out_of_range() && has_gain && !decltype(is_second)::value)) {
          return is_integer(p.w.format)
                     ? run_with([&](int stage, auto progress) { loop.template add_tile<true>(sums, stage, progress); })
                     : run_with(
                           [&](int stage, auto progress) { loop.template add_tile<false>(sums, stage, progress); });
        }
        sums.scale(has_gain ? loss : 1);  // With a branch, RDNA spills.
        has_gain = false;
      }
      if constexpr (Reader::has_factors) {
        run_with([&](int stage, auto progress) {
          progress(1);
          AW_ROLLED
          for (int k = 0; k < Layout::warp_k; k += slice) loop.add_scaled_slice(sums, stage, loop.warp_.first_k + k);
          loop.scales_.advance();
        });
      }
    };
    const auto prepare = [&](int step) { return loop.scales_.cover(step, Reader{{p}, work}); };
    tile::for_each_k_window<Layout::bk, Layout::stages, Layout::stages == 2 ? Layout::spread : Layout::late>(
        work.k, p.aligned, prepare, choose, loop.weights_, loop.tokens_);
    sums.scale(has_gain ? loss : 1);
  }

 private:
  AW_DEVICE GroupedLoop(const Problem& p, const Work& work)
      : p_(p),
        weights_(work.weights<bits>(p)),
        tokens_(work.tokens<16>(p), Bytes::shared_bytes),
        scales_(work, greater(p.w.group_shift, 5)) {}

  template <bool integers, class Progress>
  AW_DEVICE void add_tile(Sums& sums, int stage, Progress progress) {
    constexpr int depths = Layout::warp_k / depth;
    const auto k_of = [&](int index) { return warp_.first_k + index / run * run * depth; };
    const auto b_of = [&](int j, int index) { return tokens_of<run>(stage, j, k_of(index), index % run); };
    if constexpr (Atom::has_matrix_loads) {
      Run held[Sums::row_atoms * Atom::a_rows] = {};
      const auto a_of = [&](int r, int index) {
        // An fp8 block is as deep as most warps' parts of a tile.
        const bool keeps_terms = bits == 8 && !integers && index * depth % scale_block != 0;
        if (index % run == 0) {
          const Run next = load_run<integers, run>(stage, r, k_of(index));
          held[r] = {next.codes, keeps_terms ? held[r].terms : next.terms};
        }
        return weights_of<integers>(held[r], index % run);
      };
      tile::multiply_ahead<depths, /*lead=*/4>(sums, a_of, b_of, progress);
    } else {
      AW_UNROLL
      for (int index = 0; index < depths; ++index) {
        Operands a;
        dequantise<integers>(a, stage, k_of(index));
        tile::multiply_atoms(sums, a, [&](int j) {
          progress(depths * Sums::col_atoms);
          return b_of(j, index);
        });
      }
    }
    scales_.advance();
  }

  // These give a lane's operand `within` a run of `length`, of the runs that start at `k`.

  template <int length = 1>
  AW_DEVICE Operand tokens_of(int stage, int atom, int k, int within = 0) const {
    const tile::LanePlace own = length == run ? own_tokens_ : tokens_place<length>();
    const int first = simt::opaque(tokens_.tile(stage).offset(own, k / 8 + within));
    return tile::operand_from_halves<tile::Unit<T>>(
        simt::load_shared<Chunk>(first + atom * Atom::cols * 2 * Layout::bk));
  }

  /// Of a row `later` than the lane's first.
  template <int length>
  AW_DEVICE Chunk codes_of(int stage, int later, int k) const {
    constexpr int row_bytes = 16 * Bytes::Tile::chunks, bytes = bits * length;
    // Elsewhere only whole chunks avoid bank conflicts.
    if constexpr (Atom::has_matrix_loads && (bits == 4 || length > 1 || row_bytes >= 128)) {
      const tile::LanePlace own = length == run ? own_codes_ : codes_place<length>();
      const int at = simt::opaque(weights_.tile(stage).offset(own, k * bits / 128)) + later * row_bytes;
      if (bytes == 16) return simt::load_shared<Chunk>(at);
      const std::uint64_t words = simt::load_shared<std::conditional_t<bytes == 4, u32, std::uint64_t>>(at);
      return {{static_cast<u32>(words), static_cast<u32>(words >> 32)}};
    }
    const int byte = k / 8 * bits + own_byte<1>();
    const Chunk chunk = weights_.tile(stage).load(own_row_ + later, byte / 16);
    const u32 low = (byte & 8) != 0 ? +chunk.word[2] : +chunk.word[0];
    const u32 high = (byte & 8) != 0 ? +chunk.word[3] : +chunk.word[1];
    return {{bits == 4 && (byte & 4) != 0 ? high : low, high}};
  }

  /// `r` counts the lane's rows.
  template <bool integers, int length>
  AW_DEVICE Run load_run(int stage, int r, int k) const {
    const int later = r / Atom::a_rows * Atom::rows + Atom::a_row(0, r % Atom::a_rows);
    const int own_k = 8 * length * Atom::k_group(tile::lane_index());
    const Chunk codes = codes_of<length>(stage, later, k);
    const u32 terms = scales_.at(own_row_, k + (length > 1 ? own_k : 0), later).terms;
    return {codes, bits == 4 && !integers ? Dequantise::fp4_scale(terms, ((k % 32 + own_k) & 16) != 0) : terms};
  }

  template <bool integers>
  AW_DEVICE Operand weights_of(const Run& own, int within) const {
    const u32* words = own.codes.word + within * bits / 4;
    if constexpr (bits == 4) {
      return integers ? Dequantise::int4(words[0], own.terms) : dequantise_.fp4(words[0], own.terms);
    } else {
      return integers ? Dequantise::int8(words[0], words[1], own.terms)
                      : Dequantise::fp8(words[0], words[1], own.terms, platform.has_fnuz && p_.w.is_fnuz);
    }
  }

  template <bool integers>
  AW_DEVICE void dequantise(Operands& a, int stage, int k) const {
    AW_UNROLL
    for (int r = 0; r < Sums::row_atoms * Atom::a_rows; ++r)
      a[r / Atom::a_rows][r % Atom::a_rows] = weights_of<integers>(load_run<integers, 1>(stage, r, k), 0);
  }

  // This lane's places in the first chunks of the two tiles.
  template <int length>
  static AW_DEVICE int own_byte() {
    return bits * length * Atom::k_group(tile::lane_index());
  }
  template <int length>
  AW_DEVICE tile::LanePlace codes_place() const {
    return {typename Bytes::Tile{0}.offset(own_row_, own_byte<length>() / 16) + own_byte<length>() % 16};
  }
  template <int length>
  AW_DEVICE tile::LanePlace tokens_place() const {
    return {typename Tokens::Tile{0}.offset(warp_.first_token + Atom::b_row(tile::lane_index()),
                                            length * Atom::k_group(tile::lane_index()))};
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
  int own_row_ = simt::pinned(warp_.first_row + Atom::a_row(tile::lane_index(), 0));  // This lane's first.
  tile::LanePlace own_codes_{simt::pinned(codes_place<run>().offset)};
  tile::LanePlace own_tokens_{simt::pinned(tokens_place<run>().offset)};
};

}  // namespace anywarp::gemm::tiled
