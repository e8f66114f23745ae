#pragma once

// Weights with groups, zeros or floating-point codes. Less their zero they are exact as halves, and so is fp4 times
// NVFP4's scale. Each slice of K is multiplied into a fresh accumulator, and any other scale is applied to that in f32:
// no weight is rounded, and no scale can push one out of a half's range.

#include "backends/tile/dequantise.hpp"
#include "backends/tile/k_loop.hpp"
#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"

namespace anywarp::gemm::tiled {

/// What 32 or more weights of a row share. NVFP4 has two groups to an entry.
template <class T, int bits>
struct GroupReader {
  using Dequantise = tile::Dequantise<tile::Unit<T>>;
  struct Fetched {
    u32 scale, second;  // A zero, or NVFP4's next scale.
  };
  struct alignas(8) Entry {
    float scale;
    u32 term;
  };

  const Problem& p;
  const Work& work;

  AW_DEVICE bool is(Format format) const { return bits_of(format) == bits && p.w.format == format; }

  AW_DEVICE Fetched fetch(int place, int k) const {
    const int row = work.weight_row(p, place);
    const int group = k >> p.w.group_shift;
    const char* scale = p.w.scale_at(work.segment.matrix, row, group);
    Fetched fetched{0, bits == 4 ? 8 : 0};
    if (is(Format::mxfp4) || is(Format::nvfp4)) {
      fetched.scale = simt::load_global<u8>(scale);
      if (is(Format::nvfp4))
        fetched.second = simt::load_global<u8>(scale + (p.k - k > 16 ? p.w.scale.column_pitch : 0));
      return fetched;
    }
    if (p.w.scale.data != nullptr)
      fetched.scale = p.w.scale_type == DType::f32 ? simt::load_global<u32>(scale) : simt::load_global<u16>(scale);
    if (p.w.zero.data != nullptr) fetched.second = simt::load_global<u8>(p.w.zero.at(work.segment.matrix, row, group));
    return fetched;
  }

  AW_DEVICE Entry entry(const Fetched& fetched) const {
    const auto byte = static_cast<u8>(fetched.scale);
    const auto second = static_cast<u8>(fetched.second);
    if (is(Format::mxfp4)) return {to_float(E8m0{byte}), Dequantise::plain_fp4_terms};
    if (is(Format::nvfp4))
      return {Dequantise::fp4_product_scale, Dequantise::fp4_terms(to_float(Fp8{byte}), to_float(Fp8{second}))};
    const float scale =
        p.w.scale_type == DType::f32 ? bit_cast<float>(fetched.scale) : to_float(T{static_cast<u16>(fetched.scale)});
    return {p.w.scale.data == nullptr ? 1 : scale, bits == 4 ? Dequantise::int4_term(lesser<int>(second, 128))
                                                             : Dequantise::int8_term(static_cast<std::int8_t>(second))};
  }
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

  // A slice is `steps` MMAs deep. Up to 32 registers of weights are dequantised at once, as `held` MMAs' operands.
  static constexpr int depth = 8 * Atom::k_groups, steps = tile::multiplies_floats ? 1 : 32 / depth,
                       slice = steps * depth;
  static constexpr int lane_rows = Sums::row_atoms * Atom::a_rows;
  static constexpr int held = tile::multiplies_floats ? 1
                                                      : lesser(Layout::warp_k / depth, greater(lane_rows > 4   ? 1
                                                                                               : lane_rows > 2 ? 2
                                                                                                               : 4,
                                                                                               steps));
  using Operands = Operand[Sums::row_atoms][Atom::a_rows];
  static_assert(!Layout::streams && Layout::warp_k % (held * depth) == 0 && held % steps == 0);

 public:
  static constexpr int weight_bits = bits,
                       shared_bytes = Bytes::shared_bytes + Tokens::shared_bytes + Scales::shared_bytes;

  static AW_DEVICE void multiply(const Problem& p, const Work& work, Sums& sums) {
    const Layout warp;
    Weights weights(work.weights<bits>(p));
    Tokens tokens(work.tokens<16>(p), Bytes::shared_bytes);
    Scales scales({p, work}, work, greater(p.w.group_shift, 5), Bytes::shared_bytes + Tokens::shared_bytes);
    const auto multiply_tile = [&](int stage) {
      AW_ROLLED
      for (int at = 0; at < Layout::warp_k; at += held * depth) {
        const int k = warp.first_k + at;
        Operands a[held];
        is_integer(p.w.format) ? dequantise<true>(a, p, warp, weights, scales, stage, k)
                               : dequantise<false>(a, p, warp, weights, scales, stage, k);
        AW_UNROLL
        for (int first = 0; first < held; first += steps)
          add_slice(sums, a + first, warp, tokens, scales, stage, k + first * depth);
      }
    };
    tile::for_each_k_tile<Layout::bk, Layout::stages>(work.k, p.aligned, multiply_tile, scales, weights, tokens);
  }

 private:
  /// This lane's eight codes of one row, among the `depth` from `k`. They are one word or two.
  static AW_DEVICE std::uint64_t codes_of(const typename Bytes::Tile& tile, int first_row, int own_row, int k) {
    using Codes = std::conditional_t<bits == 4, u32, std::uint64_t>;
    const int own_byte = bits * Atom::k_group(tile::lane_index());
    // Elsewhere only whole chunks avoid bank conflicts.
    if constexpr (Atom::has_matrix_loads && (bits == 4 || Bytes::Tile::chunks >= 8))
      return simt::load_shared<Codes>(tile.offset(first_row, k * bits / 128, own_row, own_byte / 16) + own_byte % 16);
    const int byte = k / 8 * bits + own_byte;
    const Chunk chunk = tile.load(first_row + own_row, byte / 16);
    const u32 low = (byte & 8) != 0 ? +chunk.word[2] : +chunk.word[0];
    const u32 high = (byte & 8) != 0 ? +chunk.word[3] : +chunk.word[1];
    return bits == 4 ? ((byte & 4) != 0 ? high : low) : std::uint64_t{high} << 32 | low;
  }

  template <bool integers>
  static AW_DEVICE void dequantise(Operands (&a)[held], const Problem& p, const Layout& warp, const Weights& weights,
                                   const Scales& scales, int stage, int first_k) {
    AW_UNROLL
    for (int i = 0; i < held * lane_rows; ++i) {
      const int k = first_k + i / lane_rows * depth;
      const int atom = i % lane_rows / Atom::a_rows;
      const int first_row = warp.first_row + atom * Atom::rows;
      const int own_row = Atom::a_row(tile::lane_index(), i % Atom::a_rows);
      const std::uint64_t codes = codes_of(weights.tile(stage), first_row, own_row, k);
      const auto low = static_cast<u32>(codes);
      const auto high = static_cast<u32>(codes >> 32);
      const u32 term = scales.at(stage, first_row + own_row, k).term;
      Operand& own = a[i / lane_rows][atom][i % Atom::a_rows];
      if constexpr (bits == 4) {
        own = integers ? Dequantise::int4(low, term)
                       : Dequantise::fp4(low, term, ((k + 8 * Atom::k_group(tile::lane_index())) & 16) != 0);
      } else {
        own =
            integers ? Dequantise::int8(low, high, term) : Dequantise::fp8(low, high, platform.has_fnuz && p.w.is_fnuz);
      }
    }
  }

  /// An atom of tokens at a time, which saves a second whole accumulator.
  static AW_DEVICE void add_slice(Sums& sums, const Operands* a, const Layout& warp, const Tokens& tokens,
                                  const Scales& scales, int stage, int k) {
    const int lane = tile::lane_index();
    float factors[Sums::held_rows];
    AW_UNROLL
    for (int r = 0; r < Sums::held_rows; ++r) factors[r] = scales.at(stage, warp.first_row + Sums::row(r), k).scale;
    AW_UNROLL
    for (int j = 0; j < Sums::col_atoms; ++j) {
      const int first_token = warp.first_token + j * Atom::cols;
      tile::Sums<Atom, Sums::row_atoms, 1> partial;
      AW_UNROLL
      for (int step = 0; step < steps; ++step) {
        const int offset =
            tokens.tile(stage).offset(first_token, (k + step * depth) / 8, Atom::b_row(lane), Atom::k_group(lane));
        tile::multiply_atoms(partial, a[step], [&](int /*only*/) {
          return tile::operand_from_halves<tile::Unit<T>>(simt::load_shared<Chunk>(offset));
        });
      }
      AW_UNROLL
      for (int r = 0; r < partial.registers; ++r) {
        const int i = r / Atom::values;
        const int v = r % Atom::values;
        float value = partial.atom[i][0][v];
        // Not folded into the scale: the two together may be out of range.
        if constexpr (Tokens::rescaled) value *= tokens.factor(stage, first_token + Atom::c_col(lane, v));
        sums.atom[i][j][v] += value * factors[i * Atom::c_rows + Atom::c_slot(v)];
      }
    }
  }
};

}  // namespace anywarp::gemm::tiled
