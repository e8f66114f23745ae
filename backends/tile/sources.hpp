#pragma once

// The ways in which an operand reaches the products of a K loop. Each offers `start`, `finish`, `arrive` and
// `fetch_ragged` to `for_each_k_tile`, and `load` to the products.

#include <type_traits>

#include "backends/tile/shared_tile.hpp"

namespace anywarp::tile {

/// Through a ring of shared tiles, unchanged.
template <int rows, int depth, int element_bytes, int threads, int stages>
class StagedRows {
 public:
  using Tile = SharedTile<rows, depth * element_bytes>;
  static constexpr int shared_bytes = stages * Tile::bytes;
  static constexpr bool rescaled = false;

  AW_DEVICE StagedRows(const GlobalRows& source, int shared_base) : copy_(source), base_(shared_base) {}

  AW_DEVICE void start(int stage, int step) { copy_.start(tile(stage), step); }
  AW_DEVICE void finish(int stage) { copy_.finish(tile(stage)); }
  AW_DEVICE void arrive() const {}
  AW_DEVICE void fetch_ragged(int step, int k) { copy_.copy_ragged(tile(0), step, k); }

  AW_DEVICE Tile tile(int stage) const { return {base_ + stage * Tile::bytes}; }

 protected:
  using Copy = TileCopy<Tile, threads, element_bytes>;
  Copy copy_;
  int base_;
};

/// bf16 for a unit that takes only f16. Each row of each K tile is multiplied by the power of two that brings its
/// largest finite value to [2^14, 2^15); `factor` undoes that on the products.
template <int rows, int depth, int threads, int stages>
class RescaledRows : public StagedRows<rows, depth, 2, threads, stages> {
  using Base = StagedRows<rows, depth, 2, threads, stages>;
  using typename Base::Copy;
  static_assert(Base::Tile::chunks <= lanes, "one warp holds a whole row");

 public:
  static constexpr int shared_bytes = Base::shared_bytes + ceil_div(stages * rows * 4, 16) * 16;
  static constexpr bool rescaled = true;

  AW_DEVICE RescaledRows(const GlobalRows& source, int shared_base) : Base(source, shared_base) {}

  AW_DEVICE void finish(int stage) {
    AW_UNROLL
    for (int pass = 0; pass < Copy::passes; ++pass) store(stage, pass, this->copy_.held(pass));
  }

  AW_DEVICE void fetch_ragged(int step, int k) {
    AW_ROLLED
    for (int pass = 0; pass < Copy::passes; ++pass) store(0, pass, this->copy_.load_ragged(pass, step, k));
  }

  AW_DEVICE float factor(int stage, int row) const { return simt::load_shared<float>(factor_offset(stage, row)); }

 private:
  AW_DEVICE int factor_offset(int stage, int row) const {
    return this->base_ + Base::shared_bytes + 4 * (stage * rows + row);
  }

  AW_DEVICE void store(int stage, int pass, const Chunk& values) const {
    // Below 15 the factor would not be a normal float, and the row's subnormals already fit.
    u32 exponent = 15;
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 own = values.word[i / 2] >> (7 + 16 * (i % 2)) & 0xffU;
      exponent = greater(exponent, own == 0xffU ? 0U : own);
    }
    exponent = reduce_lanes<Base::Tile::chunks - 1>(exponent, Max{});
    if (!Copy::takes_part(pass)) return;

    const auto up = bit_cast<float>((268 - exponent) << 23);
    Chunk scaled;
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      scaled.word[w] = narrow<F16>(element<BF16>(values, 2 * w) * up).bits |
                       u32{narrow<F16>(element<BF16>(values, 2 * w + 1) * up).bits} << 16;
    }
    simt::store_shared(this->tile(stage).offset(Copy::row(pass), Copy::chunk()), scaled);
    if (Copy::chunk() == 0) simt::store_shared(factor_offset(stage, Copy::row(pass)), (exponent - 14) << 23);
  }
};

/// Halves of type T, staged as the matrix unit takes them.
template <class T, int rows, int depth, int threads, int stages>
using StagedHalves = std::conditional_t<std::is_same_v<Unit<T>, T>, StagedRows<rows, depth, 2, threads, stages>,
                                        RescaledRows<rows, depth, threads, stages>>;

/// The bytes of a warp's A operands, which are also staged. A slab is one chunk for each k group.
template <class Atom, int rows, int depth, int threads, int stages>
class StagedBytes : public StagedRows<rows, depth, 1, threads, stages> {
 public:
  AW_DEVICE StagedBytes(const GlobalRows& source, int shared_base, int warp_row, int warp_chunk)
      : StagedRows<rows, depth, 1, threads, stages>(source, shared_base),
        row_(warp_row),
        chunk_(warp_chunk + Atom::k_group(lane_index())) {}

  AW_DEVICE Chunk load(int stage, int atom, int index, int slab) const {
    return this->tile(stage).load(row_ + atom * Atom::rows + Atom::a_row(lane_index(), index),
                                  chunk_ + slab * Atom::k_groups);
  }

 private:
  int row_;
  int chunk_;
};

/// The same bytes straight from global memory into the lanes that multiply them, a K tile ahead.
/// This is for operands that no other warp needs.
template <class Atom, int atoms, int slabs, int depth>
class StreamedBytes {
 public:
  static constexpr int shared_bytes = 0;

  AW_DEVICE StreamedBytes(const GlobalRows& source, int /*shared_base*/, int warp_row, int warp_chunk)
      : byte_(16 * (warp_chunk + Atom::k_group(lane_index()))) {
    AW_UNROLL
    for (int r = 0; r < held_rows; ++r) {
      // Dead rows read the last live one, which saves a branch on every load. Their sums are never stored.
      const int row = warp_row + r / Atom::a_rows * Atom::rows + Atom::a_row(lane_index(), r % Atom::a_rows);
      rows_[r] = source.row(lesser(row, source.live - 1)) + byte_;
    }
  }

  AW_DEVICE void start(int /*stage*/, int step) {
    for_each_chunk([&](int r, int slab) { next_[r][slab] = simt::load_streaming(rows_[r] + byte(step, slab)); });
  }
  AW_DEVICE void finish(int /*stage*/) const {}
  /// Not in `finish`: compilers would move these up among the products, which would then wait for the loads.
  AW_DEVICE void arrive() {
    for_each_chunk([&](int r, int slab) { current_[r][slab] = next_[r][slab]; });
  }
  AW_DEVICE void fetch_ragged(int step, int k) {
    for_each_chunk([&](int r, int slab) {
      current_[r][slab] = load_ragged<1, GlobalMemory>(rows_[r], byte(step, slab), k - byte_);
    });
  }

  AW_DEVICE Chunk load(int /*stage*/, int atom, int index, int slab) const {
    return current_[atom * Atom::a_rows + index][slab];
  }

 private:
  static constexpr int held_rows = atoms * Atom::a_rows;

  static AW_DEVICE i64 byte(int step, int slab) { return i64{step} * depth + 16 * Atom::k_groups * slab; }

  template <class Function>
  static AW_DEVICE void for_each_chunk(Function function) {
    AW_UNROLL
    for (int r = 0; r < held_rows; ++r) {
      AW_UNROLL
      for (int slab = 0; slab < slabs; ++slab) function(r, slab);
    }
  }

  int byte_;
  const char* rows_[held_rows];
  Chunk current_[held_rows][slabs];
  Chunk next_[held_rows][slabs] = {};
};

}  // namespace anywarp::tile
