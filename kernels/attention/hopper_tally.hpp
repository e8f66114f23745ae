#pragma once

#include "backends/tile/warp.hpp"
#include "isa/sm90.hpp"

namespace anywarp::attention {

/// Counts the blocks that have stored their parts, in a workspace that may hold anything. While a launch counts, the
/// word's upper bits are a mark; the last to arrive takes that away again.
class Tally {
 public:
  static constexpr int most = 255;

  AW_DEVICE explicit Tally(void* word) : word_(word) {}

  /// By each that will arrive, at any time before.
  AW_DEVICE void open() const {
    const std::uint64_t found = sm90::exchange_if(word_, 0, mark);
    if (found != 0 && found >> 8 != mark >> 8) sm90::exchange_if(word_, found, mark);
  }

  /// By a whole warp. The one whose `weight` completes the `total` is told so, and may read what the others wrote
  /// before they arrived.
  AW_DEVICE bool arrive(int total, int weight = 1) const {
    __syncwarp();
    bool is_last = false;
    if (tile::lane_index() == 0) {
      is_last = sm90::count_up(word_, weight) == mark + total - weight;
      if (is_last) simt::store_global(word_, std::uint64_t{0});
    }
    __syncwarp();
    return simt::any_lane(is_last);
  }

 private:
  static constexpr std::uint64_t mark = 0x7fd3a91c5e86b700;  // Its upper half is a NaN that no arithmetic makes.

  void* word_;
};

}  // namespace anywarp::attention
