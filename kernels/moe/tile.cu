#include "backends/tile/each.hpp"
#include "kernels/gemm/tile/grouped.hpp"
#include "kernels/gemm/tile/half.hpp"
#include "kernels/gemm/tile/kernel.hpp"
#include "kernels/gemm/tile/row_tiles.hpp"
#include "kernels/moe/tile_rows.hpp"
#include "presets.hpp"

namespace anywarp {
namespace moe {
namespace tiled = gemm::tiled;

/// A block to each expert.
struct SortKernel {
  static constexpr int threads = 512, size = threads, warps = threads / tile::lanes, blocks_per_multiprocessor = 2;
  static constexpr int shared_bytes = 8 * warps;

  static AW_DEVICE int rank() { return simt::thread_index(); }

  static AW_DEVICE int first_place(int lower, int own) {
    int first = tiled::scan_warp(own);
    lower = tile::Warp::total(lower);
    if (tile::lane_index() == 0) {
      simt::store_shared(8 * tile::warp_index(), lower);
      simt::store_shared(8 * tile::warp_index() + 4, own);
    }
    simt::barrier();
    AW_UNROLL
    for (int warp = 0; warp < warps; ++warp)
      first +=
          simt::load_shared<int>(8 * warp) + (warp < tile::warp_index() ? simt::load_shared<int>(8 * warp + 4) : 0);
    return first;
  }

  static AW_DEVICE void run(const Sort& sort) { sort.place<tile::GlobalMemory>(simt::block_index(), SortKernel{}); }
};

/// For few pairs. A warp counts those that come before one pair, and copies its row; further warps count those before
/// each expert.
struct RankKernel {
  static constexpr int threads = 256, size = threads, warps = threads / tile::lanes, blocks_per_multiprocessor = 4;
  /// Every block reads all the ids, and up to here a thread has them in flight at once.
  static constexpr int together = 8, most_pairs = together * threads, shared_bytes = 4 * most_pairs;

  struct Arguments {
    Sort sort;
    Gather gather;
  };

  static AW_DEVICE int rank() { return simt::thread_index(); }

  static AW_DEVICE void run(const Arguments& a) {
    using Memory = tile::GlobalMemory;
    const Pairs& pairs = a.sort.pairs;
    const auto key_of = [](int pair, int expert) { return expert >= 0 ? expert * most_pairs + pair : INT32_MAX; };
    pairs.for_each<Memory, together>(RankKernel{},
                                     [&](int pair, int expert) { simt::store_shared(4 * pair, key_of(pair, expert)); });
    if (rank() < (-pairs.count & 3)) simt::store_shared(4 * (pairs.count + rank()), INT32_MAX);
    simt::barrier();
    const int own = simt::block_index() * warps + tile::warp_index(), expert = own - pairs.count;
    if (expert > pairs.experts) return;
    const int key = expert < 0 ? simt::load_shared<int>(4 * own) : key_of(0, expert);
    int before = 0;
    for (int first = 4 * tile::lane_index(); first < pairs.count; first += 4 * tile::lanes) {
      const auto others = simt::load_shared<Chunk>(4 * first);
      AW_UNROLL
      for (const u32 other : others.word) before += static_cast<int>(other) < key ? 1 : 0;
    }
    const int total = tile::Warp::total(before), place = key == INT32_MAX ? -1 : total;
    if (tile::lane_index() == 0)
      expert < 0 ? a.sort.assign<Memory>(own, place) : a.sort.set_offset<Memory>(expert, place);
    if (expert >= 0 || place < 0) return;
    AW_ROLLED
    for (int first = tile::lane_index(); first < a.gather.row_chunks; first += 4 * tile::lanes) {
      Chunk chunks[4];
      AW_UNROLL
      for (int i = 0; i < 4; ++i) chunks[i] = a.gather.load<Memory>(own / pairs.top_k, first + i * tile::lanes);
      AW_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (first + i * tile::lanes < a.gather.row_chunks)
          Memory::store(a.gather.at(place, first + i * tile::lanes), chunks[i]);
      }
    }
  }
};

/// A tile has rows of one expert alone. Tiles are numbered expert by expert, and those past the last do nothing.
struct ExpertRows {
  template <int bm, int threads, class Function>
  static AW_DEVICE void for_each_segment(const tiled::Launch& p, const gemm::Segment& all, Function function) {
    tiled::with_ragged_tile<bm>(p.scheduler, all.first / bm, function);
  }
};

/// The widest of a GEMM's presets whose tokens are nearest to these: an expert's K is short, so a block's start counts.
template <std::size_t count>
constexpr GemmTile nearest(const GemmTile (&all)[count], int tokens) {
  const auto ratio = [&](const GemmTile& tile) { return greater(tile.block.m, tokens) / lesser(tile.block.m, tokens); };
  GemmTile best = all[0];
  for (const GemmTile& tile : all) {
    if (ratio(tile) < ratio(best) || (tile.block.m == best.block.m && tile.block.n > best.block.n)) best = tile;
  }
  return best;
}

/// One tile for a few tokens in all, one for experts with a few rows, and one for those with many.
template <const auto& all, int most_tokens>
struct ExpertFamily {
  using Rows = ExpertRows;
  static constexpr struct { GemmTile tiles[3]; } tiles{{nearest(all, 16), nearest(all, 32), nearest(all, most_tokens)}};
};

template <int index>
struct TileTier : TileRows {
  static constexpr Tokens tokens = Tokens::copied;
  using Halves = tiled::Layout<ExpertFamily<presets::linear, 128>, index>;
  using Quantised = tiled::Layout<ExpertFamily<presets::quant_gemm_grouped, 64>, index>;

  /// Calls `function(kernel, tokens)`.
  template <class Function>
  static void with_kernel(const gemm::Operands& op, Function function) {
    with_half_type(op.x.dtype(), [&](auto half) {
      using T = decltype(half);
      if (op.format == gemm::Format::half) return function(tiled::Kernel<tiled::HalfLoop<T, Halves>>{}, Halves::bm);
      bits_of(op.format) == 8 ? function(tiled::Kernel<tiled::GroupedLoop<T, 8, Quantised>>{}, Quantised::bm)
                              : function(tiled::Kernel<tiled::GroupedLoop<T, 4, Quantised>>{}, Quantised::bm);
    });
  }

  /// The kernel's M only counts its tiles.
  static void multiply(gemm::Operands op, const LaunchContext& context) {
    with_kernel(op, [&](auto kernel, int rows) {
      const i64 tiles = tiled::most_ragged_tiles(op, rows);
      op.x = Tensor(op.x.data(), op.x.dtype(), {tiles * rows, op.k()}, op.x.strides(), op.x.device());
      decltype(kernel)::launch(context.stream, op, {/*whole=*/0, /*parts=*/1}, nullptr);
    });
  }

  static Variant variant(const char* name) {
    Variant made;
    made.name = name;
    made.shared_bytes_for = [](const Moe& op) {
      int bytes = 0;
      for (const bool is_up : {true, false})
        with_kernel(Layer(op).product(is_up),
                    [&](auto kernel, int /*tokens*/) { bytes = greater(bytes, +kernel.shared_bytes); });
      return static_cast<std::size_t>(bytes);
    };
    // The narrowest tile gains only while the next would leave SMs idle.
    made.suits = [](const Moe& op, const DeviceInfo& device) {
      const gemm::Operands up = Layer(op).product(true);
      const bool is_sparse = up.m() * ceil_div<i64>(up.n(), 128) < 2 * device.multiprocessors;
      return index == 0 ? is_sparse && up.expected_rows <= 16 : index == 2 || up.expected_rows <= 32;
    };
    return layer_variant<TileTier>(made);
  }
};

template <class Items>
void TileRows::each(const Stream& stream, const Items& items) {
  tile::launch_each(stream, items);
}
template void TileRows::each(const Stream&, const ClampedGate&);
template void TileRows::each(const Stream&, const Combine<F16>&);
template void TileRows::each(const Stream&, const Combine<BF16>&);

void TileRows::sort(const Stream& stream, const Sort& sort, const Gather& gather) {
  const Pairs& pairs = sort.pairs;
  if (pairs.count <= RankKernel::most_pairs)
    return simt::launch<RankKernel>(stream, ceil_div(pairs.count + pairs.experts + 1, +RankKernel::warps),
                                    RankKernel::Arguments{sort, gather});
  simt::launch<SortKernel>(stream, pairs.experts, sort);
  each(stream, gather);
}

}  // namespace moe

template <>
std::vector<Variant> tile_variants<Moe>() {
  std::vector<Variant> all{moe::unsorted_variant(), moe::TileTier<0>::variant("tile.few_tokens"),
                           moe::TileTier<1>::variant("tile.few_rows"), moe::TileTier<2>::variant("tile.many_rows")};
  if constexpr (tile::has_async_copies) all.insert(all.begin() + 1, moe::skinny_variant());
  return all;
}

}  // namespace anywarp
