#pragma once

// Block-scaled fp8 weights and activations. Each K tile has an accumulator of its own, which is scaled into the total.

#include "backends/tile/products.hpp"
#include "kernels/gemm/tile/scales.hpp"

namespace anywarp::gemm::tiled {

/// The scales of a tile's nth row of weights, and of its nth token; or their `ratios` to the next block's.
template <bool ratios>
struct BlockReader {
  struct alignas(8) Entry {
    float row, token;
  };
  static constexpr int most_entries = ratios ? 2048 : 1024;
  static constexpr bool checks_range = ratios;

  const Problem& p;
  const Work& work;
  bool is_out_of_range = false;

  template <int count, int window, class ForEach>
  AW_DEVICE void fetch(GroupRun<count, window> run, ForEach for_each) {
    constexpr int loaded = count + (ratios ? 1 : 0);
    const Segment& own = work.segment;
    for_each([&](int place, int later, auto& row, auto& token) {
      const auto load = [&](const MatrixStack& scales, int matrix, u32 index, auto& values) {
        u32 stored[loaded];
        GroupRun<loaded, window>{run.first, run.live}.load(
            u32{}, std::false_type{}, scales, scales.at(matrix, 0) + run.first * scales.column_pitch, index, stored);
        AW_UNROLL
        for (int i = 0; i < count; ++i) values[i] = ratios ? ratio(stored + i, i + 1 < run.live) : stored[i];
      };
      for (u32& absent : row) absent = bit_cast<u32>(1.0F);
      if (p.w.scale.data != nullptr)
        load(p.w.scale, own.matrix, static_cast<u32>(work.weight_row(p, place, later)) / scale_block, row);
      load(p.x_scale, own.batch, lesser(own.first + place + later, own.end - 1), token);
    });
  }

  template <class ForEach>
  AW_DEVICE void convert(ForEach for_each) const {
    const float factor = ratios ? 1 : tile::Fp8Formats{p.w.is_fnuz, p.x_is_fnuz}.product_scale();
    for_each([&](u32 row, u32 token) { return Entry{bit_cast<float>(row), bit_cast<float>(token) * factor}; });
  }

 private:
  AW_DEVICE u32 ratio(const u32* scales, bool has_next) {
    // Between these, no accumulator leaves f32's range in any block's units.
    constexpr u32 least = (127 - 30) << 23, most = (127 + 10) << 23;
    is_out_of_range |= scales[0] - least > most - least;
    return bit_cast<u32>(bit_cast<float>(scales[0]) * (has_next ? reciprocal(bit_cast<float>(scales[1])) : 1));
  }
};

/// A lane's rows are all gates or all partners, so they do unless the partners start within its warp's rows.
template <class Layout>
AW_DEVICE bool rows_share_a_scale(const Work& work) {
  return work.order.gated * work.order.columns % (Layout::warp_n / 2) == 0;
}

/// gfx942 multiplies only e4m3fnuz.
template <class Source>
AW_DEVICE auto for_the_mma(const Source& source, [[maybe_unused]] bool is_fnuz) {
  if constexpr (platform.has_fnuz) {
    return tile::AsFnuz<Source>(source, is_fnuz);
  } else {
    return source;
  }
}

template <class Preset>
struct BlockFp8Loop {
  using Layout = Preset;
  using Weights = typename Layout::Bytes;
  using Tokens = tile::StagedRows<Layout::bm, Layout::bk, 1, Layout::threads, Layout::stages>;
  using Scales = ScaleTable<Layout, greater(+Layout::bm, +Layout::bn), scale_block, BlockReader<false>,
                            Weights::shared_bytes + Tokens::shared_bytes>;
  static constexpr int weight_bits = 8, shared_bytes = Scales::end;
  static_assert(scale_block % Layout::warp_k == 0, "a warp stays in one block");

  static AW_DEVICE void multiply(const Problem& p, const Work& work, typename Layout::Sums& sums) {
    const Layout warp;
    auto weights = for_the_mma(warp.bytes(work.weights<8>(p)), p.w.is_fnuz);
    auto tokens = for_the_mma(Tokens(work.tokens<8>(p), Weights::shared_bytes), p.x_is_fnuz);
    Scales scales(work, __builtin_ctz(scale_block));
    // Rows that do not share their scale take a slower loop.
    constexpr bool may_share = !tile::multiplies_floats && scale_block % Layout::warp_n == 0;
    const bool shares = !may_share || rows_share_a_scale<Layout>(work);
    const auto multiply_tile = [&](int stage, auto is_shared) {
      tile::multiply_fp8<Layout::slabs, /*by_columns=*/Layout::stages == 1>(
          sums, weights, stage, tokens.tile(stage), warp.first_token, warp.first_k,
          {platform.has_fnuz, platform.has_fnuz},
          [&](int row, int later) {
            return scales.at(warp.first_row + row, warp.first_k, decltype(is_shared)::value ? 0 : later).row;
          },
          [&](int token, int later) { return scales.at(warp.first_token + token, warp.first_k, later).token; });
      scales.advance();
    };
    const auto choose = [&](auto is_second, auto run_with) {
      if constexpr (may_share && !decltype(is_second)::value) {
        if (shares || !Weights::is_asynchronous)
          return run_with([&](int stage, auto /*progress*/) { multiply_tile(stage, std::true_type{}); });
      }
      run_with([&](int stage, auto /*progress*/) { multiply_tile(stage, std::false_type{}); });
    };
    tile::for_each_k_window<Layout::bk, Layout::stages, Layout::late>(
        work.k, p.aligned && (shares || Weights::is_asynchronous),
        [&](int step) {
          return scales.cover(step, {p, work});
        },
        choose, weights, tokens);
  }
};

}  // namespace anywarp::gemm::tiled
