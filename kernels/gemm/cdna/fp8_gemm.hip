// gfx942's own kernel, on the 32 x 32 x 16 MFMA, which reads half as much LDS for each product as the tile tier's.
// The next K block waits in registers, so one tile of LDS is enough and two blocks share a compute unit. Bytes are
// made e4m3fnuz once, on their way into the LDS.

#include "backends/block_order.hpp"
#include "kernels/gemm/tile/epilogue.hpp"
#include "kernels/gemm_presets.hpp"

namespace anywarp {
namespace gemm::cdna {

struct Launch : Problem {
  tiled::RowOrder order;
  bool has_scales;

  static Launch of(const Operands& op) {
    Launch launch{Problem::of(op), tiled::RowOrder::of(op), op.scale.present()};
    // Something must be loaded in their place, since a branch would make the MFMAs wait.
    if (!launch.has_scales) launch.w.scale = {launch.x_scale.data, 0, 0, 0};
    return launch;
  }
};

struct Kernel {
  static constexpr int side = scale_block, atom = 32, atoms = 2, wave_side = atoms * atom, values = 16;
  static constexpr int threads = 4 * tile::lanes, blocks_per_multiprocessor = 2;
  static constexpr int l2_caches = 8;

  using Tile = tile::SharedTile<side, scale_block>;
  using Copy = tile::TileCopy<Tile, threads, 1>;
  static constexpr int shared_bytes = 2 * Tile::bytes;
  using Output = tiled::OutputTile<side, side, 1, threads, atom, shared_bytes>;
  static_assert(Output::shared_bytes <= shared_bytes);

  /// By token atom and weight atom. Tokens are the instruction's columns, so a lane's sums of an atom share a scale.
  using Sums = float[atoms][atoms][values];

  /// The chip deals blocks to its L2 caches in turn. This gives each cache neighbouring tiles instead.
  static AW_DEVICE int tile_of_block(int block, int blocks) {
    const int cache = block % l2_caches;
    return cache * (blocks / l2_caches) + lesser(cache, blocks % l2_caches) + block / l2_caches;
  }

  static AW_DEVICE void run(const Launch& p) {
    const int tiles_m = ceil_div(p.m(), +side);
    const int tiles_n = ceil_div(p.n, +side);
    p.mark_bad_rows<tile::GlobalMemory>(i64{simt::block_index()} * threads + simt::thread_index(),
                                        i64{p.scheduler.batches} * tiles_m * tiles_n * threads);
    // Batch by batch, so that one with few live rows leaves no cache idle.
    const int tiles = tiles_m * tiles_n;
    const TileIndex block = banded_tile(tile_of_block(simt::block_index() % tiles, tiles), tiles_m, tiles_n, 4);
    p.scheduler.for_each_segment<tile::GlobalMemory>(simt::block_index() / tiles, block.m * side, side, tile::Warp{},
                                                     [&](const Segment& segment) {
                                                       multiply(p, {segment, p.order, block.n * side, 0, p.k});
                                                     });
  }

  /// One operand's next K block. Dead rows repeat the last live one, so that no load needs a branch.
  struct Fetch {
    const char* rows[Copy::passes];
    Chunk held[Copy::passes];

    template <class Rows>
    AW_DEVICE explicit Fetch(const Rows& source) {
      AW_UNROLL
      for (int pass = 0; pass < Copy::passes; ++pass) rows[pass] = source.row(lesser(Copy::row(pass), source.live - 1));
    }
    static AW_DEVICE int byte(int step) { return step * scale_block + 16 * Copy::chunk(); }

    AW_DEVICE void load(int pass, int step, int k) {
      held[pass] = simt::load_global<Chunk>(rows[pass] + lesser(byte(step), k - 16));
    }
    AW_DEVICE void store(const Tile& to, int step, int k, bool is_fnuz) {
      if (!is_fnuz) for_each_word([](u32& word) { word = fp8_as_fnuz(word); });
      if (byte(step) >= k) for_each_word([](u32& word) { word = 0; });
      AW_UNROLL
      for (int pass = 0; pass < Copy::passes; ++pass)
        simt::store_shared(to.offset(Copy::row(pass), Copy::chunk()), held[pass]);
    }

    template <class Function>
    AW_DEVICE void for_each_word(Function function) {
      AW_UNROLL
      for (int i = 0; i < 4 * Copy::passes; ++i) function(held[i / 4].word[i % 4]);
    }
  };

  /// A quarter of a K block: 16 bytes a lane of each atom.
  static AW_DEVICE void multiply_quarter(Sums& sums, const Tile& tokens, int token, const Tile& weights, int row,
                                         int quarter) {
    const int chunk = 2 * quarter + tile::lane_index() / atom;
    Chunk a[atoms];
    Chunk b[atoms];
    AW_UNROLL
    for (int i = 0; i < atoms; ++i) {
      a[i] = tokens.load(token + i * atom + tile::lane_index() % atom, chunk);
      b[i] = weights.load(row + i * atom + tile::lane_index() % atom, chunk);
    }
    AW_UNROLL
    for (int product = 0; product < 2 * atoms * atoms; ++product) {
      const int w = product / (atoms * atoms) * 2;
      const int i = product / atoms % atoms;
      const int j = product % atoms;
      gcn::mfma<Fp8>(sums[i][j], {b[j].word[w], b[j].word[w + 1]}, {a[i].word[w], a[i].word[w + 1]});
    }
  }

  static AW_DEVICE void multiply(const Launch& p, const tiled::Work& work) {
    const Segment& segment = work.segment;
    const Tile tokens{0};
    const Tile weights{Tile::bytes};
    const int token = tile::warp_index() / 2 * wave_side;
    const int row = tile::warp_index() % 2 * wave_side;
    const int own_m = segment.first + token + tile::lane_index() % atom;
    const float product_scale = (p.x_is_fnuz ? 1.0F : 2.0F) * (p.w.is_fnuz ? 1.0F : 2.0F);
    Fetch a(work.tokens<8>(p));
    Fetch b(work.weights<8>(p));
    const auto fetch_quarter = [&](int quarter, int step) {
      a.load(quarter, step, p.k);
      b.load(quarter, step, p.k);
    };
    AW_UNROLL
    for (int quarter = 0; quarter < Copy::passes; ++quarter) fetch_quarter(quarter, 0);

    // Even and odd rows differ when they are gates and partners, and even and odd lanes load their scales.
    const bool is_odd = tile::lane_index() % 2 != 0;
    const char* own_scales = p.w.scale.at(segment.matrix, work.weight_row(p, is_odd ? 1 : 0) / scale_block);

    Sums sums = {};
    AW_ROLLED
    for (int step = 0; step * scale_block < p.k; ++step) {
      simt::barrier();
      a.store(tokens, step, p.k, p.x_is_fnuz);
      b.store(weights, step, p.k, p.w.is_fnuz);
      simt::barrier();

      const auto own_scale = simt::load_global<u32>(own_scales + step * p.w.scale.column_pitch);
      float a_scales[atoms];
      AW_UNROLL
      for (int i = 0; i < atoms; ++i) {
        a_scales[i] =
            simt::load_global<float>(p.x_scale.at(segment.batch, lesser(own_m + i * atom, segment.end - 1), step));
      }
      Sums block = {};
      AW_UNROLL
      for (int quarter = 0; quarter < Copy::passes; ++quarter) {
        // Spread among the first products, so that neither the memory pipe nor the matrix unit waits for the other.
        simt::keep_in_place(step, [&] {
          if (quarter < 2) fetch_quarter(2 * quarter, step + 1), fetch_quarter(2 * quarter + 1, step + 1);
        });
        multiply_quarter(block, tokens, token, weights, row, quarter);
      }
      simt::keep_in_place(step, [] {});  // The scales are still on their way.
      const u32 other_scale = tile::exchange_xor<1>(own_scale);
      const auto b_scale = [&](bool odd) {
        return p.has_scales ? bit_cast<float>(odd == is_odd ? own_scale : other_scale) : 1;
      };
      AW_UNROLL
      for (int r = 0; r < atoms * atoms * values; ++r) {
        const int i = r / (atoms * values);
        sums[i][r / values % atoms][r % values] +=
            block[i][r / values % atoms][r % values] * (a_scales[i] * b_scale(r % 2 != 0) * product_scale);
      }
    }
    Output::store(p, work, nullptr, [&](int first_token) { spill(sums, token - first_token, row); });
  }

  /// A lane's accumulators of an atom are four rows in every eight, which are one chunk of the output's tile.
  static AW_DEVICE void spill(const Sums& sums, int first_token, int first_row) {
    AW_UNROLL
    for (int i = 0; i < atoms; ++i) {
      const int token = first_token + i * atom;
      if (token < 0 || token >= Output::tokens) continue;
      AW_UNROLL
      for (int r = 0; r < atoms * values; r += 4) {
        const int swizzle = Output::swizzle(2 * r);
        Chunk chunk;
        AW_UNROLL
        for (int w = 0; w < 4; ++w) chunk.word[w ^ swizzle] = bit_cast<u32>(sums[i][r / values][r % values + w]);
        simt::store_shared(Output::offset(0, token + tile::lane_index() % atom,
                                          first_row + 2 * r + tile::lane_index() / atom * 4 + swizzle),
                           chunk);
      }
    }
  }
};

}  // namespace gemm::cdna

template <>
std::vector<Variant> native_variants<gemm::BlockFp8>() {
  using gemm::Operands;
  using gemm::cdna::Kernel;
  static constexpr GemmTile::Extents block{Kernel::side, Kernel::side, gemm::scale_block};
  Variant variant;
  variant.name = "native." + block_name(block);
  variant.shared_bytes = Kernel::shared_bytes;
  variant.declines = [](const Operands& op) {
    if (op.k() == 0 || op.k() % 16 != 0 || !rows_aligned(op.x, 16) || !rows_aligned(op.w, 16))
      return "it needs K and the rows of a and b in whole steps of 16 bytes";
    const bool straddles = op.gated && op.scale.present() && op.columns() % (Kernel::side / 2) != 0;
    return straddles ? "it needs the gated output's columns in whole steps of 64" : static_cast<const char*>(nullptr);
  };
  // The tile tier has narrower tiles and split-K for whatever does not fill nine tenths of the card with these.
  variant.suits = [](const Operands& op, const DeviceInfo& device) {
    return op.group_rows() > block.m / 2 &&
           10 * op.runs() * tile_count(block, op.group_rows(), op.n()) >= 9 * i64{device.multiprocessors};
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) {
    simt::launch<Kernel>(context.stream, op.batches() * tile_count(block, op.m(), op.n()), gemm::cdna::Launch::of(op));
  };
  return {variant};
}

}  // namespace anywarp
