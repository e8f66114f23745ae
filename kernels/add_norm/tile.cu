#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/add_norm/any_row.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace add_norm {

using Memory = tile::GlobalMemory;

/// The threads that share a row: one warp, or a whole block.
template <int threads>
class RowThreads {
 public:
  static constexpr int size = threads, warps = threads / tile::lanes, shared_bytes = warps > 1 ? 16 * warps : 0;

  static AW_DEVICE int rank() { return simt::thread_index() & (size - 1); }

  template <class Function>
  static AW_DEVICE void each(Function function) {
    function(rank());
  }

  template <class Function>
  AW_DEVICE FloatPair total(Function function) const {
    const FloatPair own = over_lanes<tile::lanes - 1>(function(rank()));
    if constexpr (warps > 1) {
      // Successive totals alternate between two places, so that each needs one barrier.
      place_ ^= 8 * warps;
      if (tile::lane_index() == 0) simt::store_shared(place_ + 8 * tile::warp_index(), own);
      simt::barrier();
      return over_lanes<warps - 1>(simt::load_shared<FloatPair>(place_ + 8 * (tile::lane_index() % warps)));
    }
    return own;
  }

 private:
  template <int lane_bits>
  static AW_DEVICE FloatPair over_lanes(FloatPair own) {
    return {tile::reduce_lanes<lane_bits>(own.first, tile::Sum{}),
            tile::reduce_lanes<lane_bits>(own.second, tile::Sum{})};
  }

  mutable int place_ = 0;
};

inline constexpr int held_pieces = 4;

/// Holds a row in registers, so that it is read once. `wide` says whether x is f32.
template <class T, bool wide, int row_threads>
struct HeldKernel {
  using Group = RowThreads<row_threads>;
  static constexpr int threads = Group::warps > 1 ? row_threads : 128, rows = threads / row_threads;
  static constexpr int blocks_per_multiprocessor = Group::warps > 1 ? 512 / threads : 2,
                       shared_bytes = Group::shared_bytes;
  // A narrow row's time is all latency, so its weights are fetched beside it. Wide ones need the registers.
  static constexpr bool fetches_early = Group::warps == 1 && !wide;

  static AW_DEVICE int piece_at(int held) { return held * row_threads + Group::rank(); }
  static AW_DEVICE bool is_live(const Problem& p, int held) { return 8 * piece_at(held) < p.width; }

  static AW_DEVICE void fetch(const Problem& p, const FloatRows& from, i64 row, RawPiece (&pieces)[held_pieces]) {
    if (from.data == nullptr) return;
    AW_UNROLL
    for (int held = 0; held < held_pieces; ++held) {
      if (is_live(p, held)) pieces[held] = from.load_whole<Memory>(row, piece_at(held));
    }
  }

  static AW_DEVICE void run(const Problem& p) {
    const i64 row = i64{simt::block_index()} * rows + simt::thread_index() / row_threads;
    if (row >= p.rows) return;
    const FloatRows x{p.x.data, p.x.pitch, wide};
    const FloatRows residual{p.residual.data, p.residual.pitch, wide && p.residual.wide};
    RawPiece raw[held_pieces] = {};
    RawPiece added[held_pieces] = {};
    RawPiece weights[held_pieces] = {};
    fetch(p, x, row, raw);
    fetch(p, residual, row, added);
    if (fetches_early) fetch(p, p.weight, 0, weights);

    Piece values[held_pieces];
    AW_UNROLL
    for (int held = 0; held < held_pieces; ++held) {
      values[held] = raw[held].template widened<T>(wide);
      if (residual.data == nullptr || !is_live(p, held)) continue;
      values[held] = rounded_sum<T>(values[held], added[held].template widened<T>(residual.wide), wide);
      x.store_whole<T, Memory>(row, piece_at(held), values[held]);
    }
    RawPiece biases[held_pieces] = {};
    if (fetches_early) fetch(p, p.bias, 0, biases);

    const Group group;
    const Moments moments =
        p.moments([&](auto term) { return group.total([&](int /*rank*/) { return sum(p, values, term); }); });
    AW_UNROLL
    for (int held = 0; held < held_pieces; ++held) {
      if (!is_live(p, held)) continue;
      if (!fetches_early) {
        weights[held] = p.weight.load_whole<Memory>(0, piece_at(held));
        if (p.bias.data != nullptr) biases[held] = p.bias.load_whole<Memory>(0, piece_at(held));
      }
      p.out.store_whole<T, Memory>(row, piece_at(held),
                                   result_of(moments, values[held], weights[held].template widened<T>(p.weight.wide),
                                             biases[held].template widened<T>(p.bias.wide)));
    }
  }

  template <class Term>
  static AW_DEVICE FloatPair sum(const Problem& p, const Piece (&values)[held_pieces], Term term) {
    FloatPair total{};
    AW_UNROLL
    for (int held = 0; held < held_pieces; ++held) {
      FloatPair own{};
      AW_UNROLL
      for (const float value : values[held].value)
        own = {own.first + term(value).first, own.second + term(value).second};
      if (is_live(p, held)) total = {total.first + own.first, total.second + own.second};
    }
    return total;
  }
};

template <class T>
struct AnyRowKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 2, shared_bytes = RowThreads<threads>::shared_bytes;

  static AW_DEVICE void run(const Problem& p) {
    AnyRow<T, Memory>(p, simt::block_index()).normalise(RowThreads<threads>{});
  }
};

template <int row_threads>
Variant held_variant() {
  static constexpr int max_width = 8 * held_pieces * row_threads;
  Variant variant;
  variant.name = "tile.d_" + std::to_string(max_width);
  variant.declines = [](const AddNorm& op) -> const char* {
    if (op.x.shape(1) > max_width) return "the rows are wider than its registers";
    return op.x.shape(1) % 8 == 0 && Problem::of(op).aligned
               ? nullptr
               : "it needs a width that is a multiple of 8, and rows that start on 16 bytes";
  };
  variant.launch = [](const AddNorm& op, const LaunchContext& context) {
    const Problem p = Problem::of(op);
    const auto launch = [&](auto kernel) {
      simt::launch<decltype(kernel)>(context.stream, ceil_div(p.rows, +kernel.rows), p);
    };
    with_half_type(half_type(op), [&](auto half) {
      p.x.wide ? launch(HeldKernel<decltype(half), true, row_threads>{})
               : launch(HeldKernel<decltype(half), false, row_threads>{});
    });
  };
  return variant;
}

}  // namespace add_norm

template <>
std::vector<Variant> tile_variants<AddNorm>() {
  using namespace add_norm;
  Variant any;
  any.name = "tile.any_row";
  any.launch = [](const AddNorm& op, const LaunchContext& context) {
    with_half_type(half_type(op), [&](auto half) {
      simt::launch<AnyRowKernel<decltype(half)>>(context.stream, op.x.shape(0), Problem::of(op));
    });
  };
  return {held_variant<tile::lanes>(), held_variant<128>(), held_variant<512>(), any};
}

}  // namespace anywarp
