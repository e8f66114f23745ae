#pragma once

// Tiles in shared memory, and the copies that fill them.

#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"

namespace anywarp::tile {

/// A lane's offset in a tile at 0, within the first chunks of a row.
struct LanePlace {
  int offset;
};

/// Rows of 16-byte chunks, swizzled so that the eight chunks that one pass of the banks serves never collide,
/// whether they run down a column, along a row, or along a row two at a time.
template <int row_count, int row_bytes>
struct SharedTile {
  static constexpr int rows = row_count;
  static constexpr int chunks = row_bytes / 16;
  static constexpr int bytes = rows * row_bytes;
  static_assert(chunks >= 1 && (chunks & (chunks - 1)) == 0, "a row is a power of two of chunks");

  int base;

  AW_DEVICE int offset(u32 row, u32 chunk) const {
    // On NVIDIA's chips a pass may also serve two neighbouring chunks of four rows.
    const u32 swizzle = chunks >= 8                             ? (row_swizzle(row) ^ (chunk >> 3 & 1)) & 7
                        : chunks == 4 && Atom::has_matrix_loads ? (row & 2) | (row >> 2 & 1)
                                                                : row * chunks >> 3 & (chunks - 1);
    return base + static_cast<int>(row * row_bytes + 16 * (chunk ^ swizzle));
  }
  /// The same for a lane's own row and chunk from a `row` that is a multiple of 8 and a `chunk` that is a multiple of
  /// any lane's. In this form most of a loop's loads differ only by a constant.
  AW_DEVICE int offset(int row, int chunk, int own_row, int own_chunk) const {
    return offset(LanePlace{simt::opaque(SharedTile{0}.offset(own_row, own_chunk))}, chunk, row);
  }
  AW_DEVICE int offset(LanePlace own, int chunk, int row = 0) const {
    return base + (own.offset ^ 16 * ((chunk & 7) ^ (chunk >> 3 & 1))) + (row * row_bytes + 16 * (chunk & ~7));
  }
  AW_DEVICE Chunk load(int row, int chunk) const { return simt::load_shared<Chunk>(offset(row, chunk)); }
};

/// A struct in shared memory, in chunks. Those that its reader does not use are never loaded.
template <class T>
struct SharedRecord {
  static constexpr int chunks = ceil_div<int>(sizeof(T), 16), bytes = 16 * chunks;

  int base;

  AW_DEVICE void store(const T& value) const {
    Chunk parts[chunks] = {};
    __builtin_memcpy(parts, &value, sizeof(T));
    AW_UNROLL
    for (int i = 0; i < chunks; ++i) simt::store_shared(base + 16 * i, parts[i]);
  }

  AW_DEVICE T load() const {
    Chunk parts[chunks];
    AW_UNROLL
    for (int i = 0; i < chunks; ++i) parts[i] = simt::load_shared<Chunk>(base + 16 * i);
    T value;
    __builtin_memcpy(static_cast<void*>(&value), parts, sizeof(T));
    return value;
  }
};

/// Which chunks of a tile a thread looks after. Neighbouring threads take neighbouring chunks of a row.
template <class Tile, int threads>
struct TileShare {
  static constexpr int row_step = threads / Tile::chunks;
  static constexpr int passes = ceil_div(Tile::rows, row_step);
  static_assert(threads % Tile::chunks == 0, "a pass of the block covers whole rows");

  /// Its known range makes more offsets constant. Beside copies through registers, nvcc would then delay V100's loads.
  static AW_DEVICE int first_row() {
    const auto thread = static_cast<u32>(simt::thread_index());
    return static_cast<int>((has_async_copies ? thread % threads : thread) / Tile::chunks);
  }
  static AW_DEVICE int chunk() { return simt::thread_index() & (Tile::chunks - 1); }
  static AW_DEVICE int row(int pass) { return first_row() + pass * row_step; }
  static AW_DEVICE bool takes_part(int pass) { return (pass + 1) * row_step <= Tile::rows || row(pass) < Tile::rows; }

  static AW_DEVICE int offset(const Tile& tile, int pass) {
    return has_async_copies && row_step % 8 == 0 ? tile.offset(pass * row_step, 0, first_row(), chunk())
                                                 : tile.offset(row(pass), chunk());
  }

  /// Calls `function(pass, row)` for each of them.
  template <class Function>
  static AW_DEVICE void for_each_pass(Function function) {
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (takes_part(pass)) function(pass, row(pass));
    }
  }
};

/// One of `count` shares of a tile's copies. Of the tile's `depth` columns only the first `columns` are read.
struct TilePart {
  int index = 0, count = 1;
  int columns = 1, depth = 0;

  AW_DEVICE bool has(int pass, int passes) const { return pass * count / passes == index; }
};

/// The conversion of chunks that need none.
struct Unchanged {
  AW_DEVICE Chunk operator()(const Chunk& chunk) const { return chunk; }
};

/// A block's copy of successive K tiles of some rows into shared memory. Dead rows become zeros.
template <class Tile, int threads, int element_bytes>
class TileCopy : public TileShare<Tile, threads> {
  using Share = TileShare<Tile, threads>;

 public:
  using Share::chunk, Share::passes, Share::row, Share::row_step, Share::takes_part;
  static constexpr bool is_asynchronous = has_async_copies;

  /// `Rows` is GlobalRows, or has its `row` and `live` and the same distance from any row to the one a pass later.
  template <class Rows>
  AW_DEVICE explicit TileCopy(const Rows& source)
      : data_(kept(source.row(Share::first_row()) + held_byte())),
        pass_pitch_(source.row(row_step) - source.row(0)),
        short_pitch_(passes > 4 ? kept(static_cast<int>(pass_pitch_)) : static_cast<int>(pass_pitch_)),
        live_(kept(source.live - Share::first_row())),
        place_{kept(Tile{0}.offset(Share::first_row(), chunk()))} {}

  /// For whole tiles of rows that are aligned to 16 bytes. If it is asynchronous, the tile must span under 2 GiB.
  AW_DEVICE void start(const Tile& tile, int step, TilePart part = {}) {
    const bool is_within = !is_asynchronous || chunk() * (part.depth / Tile::chunks) < part.columns;
    const int rows = is_within ? live_ : 0;
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (!part.has(pass, passes) || !takes_part(pass)) continue;
      copies_.start(
          pass,
          is_asynchronous && row_step % 8 == 0 ? tile.offset(place_, 0, pass * row_step) : Share::offset(tile, pass),
          data_ + byte(step) + pass * (is_asynchronous ? short_pitch_ : pass_pitch_), pass * row_step < rows);
    }
  }

  AW_DEVICE void finish(const Tile& tile, TilePart part = {}) {
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (part.has(pass, passes) && takes_part(pass)) copies_.finish(pass, Share::offset(tile, pass));
    }
  }

  /// This thread's chunk of one pass, for any alignment and a K of `depth` elements.
  AW_DEVICE Chunk load_ragged(int pass, int step, int depth) const {
    if (!takes_part(pass) || !live(pass)) return {};
    return anywarp::load_ragged<element_bytes, GlobalMemory>(data_ + pass * pass_pitch_, byte(step),
                                                             i64{depth} * element_bytes - held_byte());
  }

  template <class Convert>
  AW_DEVICE void copy_ragged(const Tile& tile, int step, int depth, Convert convert) const {
    AW_ROLLED
    for (int pass = 0; pass < passes; ++pass) {
      if (takes_part(pass))
        simt::store_shared(tile.offset(row(pass), chunk()), convert(load_ragged(pass, step, depth)));
    }
  }

  /// What `start` loaded, on a backend that copies through registers.
  AW_DEVICE Chunk& held(int pass) { return copies_.held[pass]; }

 protected:
  AW_DEVICE bool live(int pass) const { return pass * row_step < live_; }
  AW_DEVICE Copies<passes>& copies() { return copies_; }

 private:
  /// What `data_` includes of the thread's place in a row. clang splits its loads when the pointer has it.
  static AW_DEVICE int held_byte() { return is_asynchronous ? 16 * chunk() : 0; }
  static AW_DEVICE i64 byte(int step) { return 16 * (i64{step} * Tile::chunks + (is_asynchronous ? 0 : chunk())); }

  template <class T>
  static AW_DEVICE T kept(T value) {
    return is_asynchronous ? simt::pinned(value) : value;
  }

  const char* data_;
  i64 pass_pitch_;
  int short_pitch_;  // With it, an address is one instruction. Few passes do not repay its register.
  int live_;
  LanePlace place_;
  Copies<passes> copies_;
};

/// The same by buffer loads. For `start`, the live rows must lie within `buffer_bytes` after the first.
template <class Tile, int threads, int element_bytes>
class BufferCopy : public TileCopy<Tile, threads, element_bytes> {
  using Base = TileCopy<Tile, threads, element_bytes>;
  using Loads = Copies<Base::passes>;

 public:
  template <class Rows>
  AW_DEVICE explicit BufferCopy(const Rows& source) : Base(source), buffer_(Loads::buffer_at(source.row(0))) {
    AW_UNROLL
    for (int pass = 0; pass < Base::passes; ++pass) {
      const i64 offset = source.row(Base::row(pass)) - source.row(0) + 16 * Base::chunk();
      offsets_[pass] = static_cast<u32>(Base::takes_part(pass) && this->live(pass) ? offset : +Loads::buffer_bytes);
    }
  }

  AW_DEVICE void start(const Tile& /*tile*/, int step, TilePart part) {
    AW_UNROLL
    for (int pass = 0; pass < Base::passes; ++pass) {
      if (part.has(pass, Base::passes))
        this->copies().load(pass, buffer_ + i64{step} * 16 * Tile::chunks, offsets_[pass]);
    }
  }

 private:
  const char* buffer_;
  u32 offsets_[Base::passes];
};

}  // namespace anywarp::tile
