#pragma once

// What a warp does with its 16 rows of a warpgroup's sums.

#include "backends/cuda/sm90/ring.hpp"

namespace anywarp::sm90 {

/// Stores halves through shared memory and the copy engine, so that the next tile's products need not wait for them.
/// A warp has room for `slots` parts of `width` columns.
template <int width, int slots>
struct StagedOutput {
  // The copy engine is slow on rows of 32 bytes, so an odd width is one box, which cannot be swizzled.
  static constexpr int box_columns = width % 64 == 0 ? 64 : width % 32 == 0 ? 32 : width;
  static_assert(width % 8 == 0);
  static constexpr int box_rows = 16, row_bytes = 2 * box_columns, box_bytes = box_rows * row_bytes;
  static constexpr int slot_bytes = 2 * box_rows * width, warp_bytes = slots * slot_bytes;

  static TensorMap map(const Tensor& out) { return map_matrices(out, box_rows, row_bytes); }

  /// `first` is the part's first box. The warp uses its slots in turn.
  template <class T>
  static AW_DEVICE void store(const float* sums, const Box& first, int slot_offset) {
    const int lane = simt::thread_index() % 32;
    wait_for_slot(lane);
    stage<T>(sums, slot_offset, lane);
    send(first, slot_offset, lane);
  }

  static AW_DEVICE void wait_for_slot(int lane) {
    if (lane == 0) wait_stores<slots - 1>();
    __syncwarp();
  }

  /// Into a slot that is free.
  template <class T>
  static AW_DEVICE void stage(const float* sums, int slot_offset, int lane) {
    AW_UNROLL
    for (int column = 0; column + 16 <= width; column += 16) {
      const int offset = slot_offset + column / box_columns * box_bytes +
                         offset_in_box(lane % 16, column % box_columns / 8 + lane / 16);
      const float* own = sums + column / 2;
      store_matrices(offset, {{narrow_pair<T>(own[0], own[1]), narrow_pair<T>(own[2], own[3]),
                               narrow_pair<T>(own[4], own[5]), narrow_pair<T>(own[6], own[7])}});
    }
    AW_UNROLL
    for (int lower = 0; lower < width % 16 / 4; ++lower) {
      const float* own = sums + width / 2 - 4 + 2 * lower;
      simt::store_shared(slot_offset + (lane / 4 + 8 * lower + 1) * row_bytes - 16 + lane % 4 * 4,
                         narrow_pair<T>(own[0], own[1]));
    }
  }

  static AW_DEVICE void send(const Box& first, int slot_offset, int lane) {
    publish_shared_writes();
    __syncwarp();
    if (lane != 0) return;
    AW_UNROLL
    for (int box = 0; box < width / box_columns; ++box) {
      store_box({first.map, first.row, first.col + box * box_columns, first.group}, slot_offset + box * box_bytes);
    }
    commit_stores();
  }

  struct Live {
    int first_row, end_row, columns;
  };

  /// In place of `send`, for some of the rows. `out` is aligned to 16 bytes, and so is the end of its columns.
  static AW_DEVICE void store_rows(char* out, i64 pitch, Live live, int slot_offset, int lane) {
    constexpr u32 row_chunks = width / 8, box_chunks = box_columns / 8;
    __syncwarp();
    AW_ROLLED
    for (u32 item = live.first_row * row_chunks + lane; item < live.end_row * row_chunks; item += 32) {
      const auto row = static_cast<int>(item / row_chunks), chunk = static_cast<int>(item % row_chunks);
      const auto halves = simt::load_shared<Chunk>(slot_offset + chunk / box_chunks * box_bytes +
                                                   offset_in_box(row, chunk % box_chunks));
      if (8 * chunk < live.columns) simt::store_global(out + row * pitch + 16 * chunk, halves);
    }
    __syncwarp();
    if (slots > 1 && lane == 0) commit_stores();  // The slots are counted by their groups.
  }

  /// Before the block ends, and its shared memory goes.
  static AW_DEVICE void finish() {
    if (simt::thread_index() % 32 == 0) wait_stores<0>();
  }

 private:
  static AW_DEVICE int offset_in_box(int row, int chunk) {
    return row * row_bytes + 16 * (chunk ^ (can_swizzle(row_bytes) ? row * row_bytes / 128 % (row_bytes / 16) : 0));
  }
};

/// By a whole warp in each block of a cluster that splits K, once a launch and after `arrive_at_cluster`. The others
/// send their accumulators to `room` in the block of rank `owner`, which adds them to its own. So past two blocks, the
/// totals' bits depend on the owner. Returns whether this warp now holds them.
///
/// A store wants its registers side by side. With a `swap` of 1 each pair is swapped, which puts sums that FMAs make in
/// the other bank from the MMA results that they add up.
template <int swap, int registers>
AW_DEVICE bool merge_in_cluster(float (&sums)[registers], int blocks, int owner, int room, Barrier arrived) {
  constexpr int warp_bytes = 128 * registers;
  const int lane = simt::thread_index() % 32;
  const int rank = rank_in_cluster();
  wait_for_cluster();
  if (rank != owner) {
    const int place = room + 16 * lane + (rank - (rank > owner ? 1 : 0)) * warp_bytes;
    const u32 to = address_in_block(ptx::shared_address(place), owner);
    const u32 barrier = address_in_block(arrived.address, owner);
    AW_UNROLL
    for (int r = 0; r < registers; r += 4) {
      const float four[4] = {sums[r + swap], sums[r + 1 - swap], sums[r + 2 + swap], sums[r + 3 - swap]};
      send_floats(to + 128 * r, four, barrier);
    }
    return false;
  }
  if (lane == 0) arrived.arrive_expecting((blocks - 1) * warp_bytes);
  arrived.wait(0);
  AW_ROLLED
  for (int from = 0; from < blocks - 1; ++from) {
    AW_UNROLL
    for (int r = 0; r < registers; r += 4) {
      const auto partial = simt::load_shared<Chunk>(room + 16 * lane + from * warp_bytes + 128 * r);
      AW_UNROLL
      for (int i = 0; i < 4; ++i) sums[r + i] += element<float>(partial, i ^ swap);
    }
  }
  return true;
}

}  // namespace anywarp::sm90
