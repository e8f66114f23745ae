#pragma once

// What a warp does with its 16 rows of a warpgroup's sums.

#include "backends/cuda/sm90/ring.hpp"

namespace anywarp::sm90 {

/// Stores halves through shared memory and the copy engine, so that the next tile's products need not wait for them.
/// A warp has room for `slots` parts of `width` columns.
template <int width, int slots>
struct StagedOutput {
  // The copy engine is slow on rows of 32 bytes, so an odd width is one box, which cannot be swizzled.
  static constexpr int box_columns = width % 64 == 0 ? 64 : width;
  static_assert(width % 8 == 0);
  static constexpr int box_rows = 16, row_bytes = 2 * box_columns, box_bytes = box_rows * row_bytes;
  static constexpr int slot_bytes = 2 * box_rows * width, warp_bytes = slots * slot_bytes;

  /// `first` is the part's first box. The warp uses its slots in turn.
  template <class T>
  static AW_DEVICE void store(const float* sums, const Box& first, int slot_offset) {
    const int lane = simt::thread_index() % 32;
    wait_for_slot(lane);
    send<T>(sums, first, slot_offset, lane);
  }

  static AW_DEVICE void wait_for_slot(int lane) {
    if (lane == 0) wait_stores<slots - 1>();
    __syncwarp();
  }

  /// Through a slot that is free.
  template <class T>
  static AW_DEVICE void send(const float* sums, const Box& first, int slot_offset, int lane) {
    const int row = lane % 16;
    const int swizzle = can_swizzle(row_bytes) ? row * row_bytes / 128 % (row_bytes / 16) : 0;
    AW_UNROLL
    for (int column = 0; column + 16 <= width; column += 16) {
      const int chunk = column % box_columns / 8 + lane / 16;
      const int offset = slot_offset + column / box_columns * box_bytes + row * row_bytes + 16 * (chunk ^ swizzle);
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
    publish_shared_writes();
    __syncwarp();
    if (lane != 0) return;
    AW_UNROLL
    for (int box = 0; box < width / box_columns; ++box) {
      store_box({first.map, first.row, first.col + box * box_columns, first.group}, slot_offset + box * box_bytes);
    }
    commit_stores();
  }

  /// Before the block ends, and its shared memory goes.
  static AW_DEVICE void finish() {
    if (simt::thread_index() % 32 == 0) wait_stores<0>();
  }
};

/// Totals the sums of a cluster whose blocks split K, once a launch and in a fixed order. Warp w's rows go to the block
/// of rank w % `blocks`, straight into its shared memory.
template <int registers, int warps>
class ClusterMerge {
 public:
  static constexpr int barrier_bytes = 8 * warps, warp_bytes = 128 * registers;
  static AW_SHARED_CODE constexpr int inbox_bytes(int blocks) {
    return ceil_div(warps, blocks) * (blocks - 1) * warp_bytes;
  }

  AW_DEVICE ClusterMerge(int blocks, int inbox, int barriers) : blocks_(blocks), inbox_(inbox), barriers_(barriers) {}

  /// By one thread, before a cluster barrier.
  AW_DEVICE void init() const {
    for (int warp = 0; warp < warps; ++warp) arrived(warp).init(1);
  }

  /// Returns whether this warp now holds the totals.
  AW_DEVICE bool merge(float (&sums)[registers], int warp) const {
    const int lane = simt::thread_index() % 32;
    const int owner = warp % blocks_;
    const int rank = rank_in_cluster();
    const int first_letter = inbox_ + warp / blocks_ * (blocks_ - 1) * warp_bytes + 16 * lane;
    if (rank != owner) {
      const u32 to =
          address_in_block(ptx::shared_address(first_letter + (rank - (rank > owner ? 1 : 0)) * warp_bytes), owner);
      const u32 barrier = address_in_block(arrived(warp).address, owner);
      AW_UNROLL
      for (int r = 0; r < registers; r += 4) send_floats(to + 128 * r, sums + r, barrier);
      return false;
    }
    if (lane == 0) arrived(warp).arrive_expecting((blocks_ - 1) * warp_bytes);
    arrived(warp).wait(0);
    AW_ROLLED
    for (int from = 0; from < blocks_ - 1; ++from) {
      AW_UNROLL
      for (int r = 0; r < registers; r += 4) {
        const auto letter = simt::load_shared<float4>(first_letter + from * warp_bytes + 128 * r);
        sums[r] += letter.x;
        sums[r + 1] += letter.y;
        sums[r + 2] += letter.z;
        sums[r + 3] += letter.w;
      }
    }
    return true;
  }

 private:
  AW_DEVICE Barrier arrived(int warp) const { return {ptx::shared_address(barriers_ + 8 * warp)}; }

  int blocks_;
  int inbox_;
  int barriers_;
};

}  // namespace anywarp::sm90
