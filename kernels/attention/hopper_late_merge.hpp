#pragma once

// The wgmma kernel's own merge of tiles that were dealt out, by the last of their workers to end. A second launch would
// cost about 8 µs even if no tile was split, since its blocks keep the next kernel's off the SMs.

#include "kernels/attention/hopper_tally.hpp"
#include "kernels/attention/merge.hpp"
#include "kernels/attention/softmax.hpp"

namespace anywarp::attention {

/// For a block of `warps` consumers, with 32 bytes of shared memory from `base`.
template <int warps, int base>
class LateMerge {
  /// A worker has up to two parts: see `Schedule::partial_row_of`.
  struct alignas(8) Part {
    int first_worker;  // Its tile's.
    int weight;        // What it adds to that one's tally. 0 if there is no such part.
  };
  static constexpr int verdicts = base + 2 * sizeof(Part);

 public:
  /// By one thread, before a block barrier.
  static AW_DEVICE void init() { simt::store_shared(base, Chunk{}); }

  /// By the thread that announces `unit` to the consumers, before it does.
  static AW_DEVICE void note(const Schedule& s, const Unit& unit) {
    if (!s.merges_late || unit.rows == 0 || unit.parts < 2) return;
    const int worker = s.worker_of(simt::block_index());
    const bool is_first = unit.partial_row == s.partial_row_of(worker, /*starts_tile=*/true);
    // Only the first part knows how many there are, so it makes up the total.
    simt::store_shared(base + (is_first ? 8 : 0),
                       is_first ? Part{worker, Tally::most - (unit.parts - 1)} : Part{worker - (unit.parts - 1), 1});
  }

  /// By every consumer, after its last unit.
  static AW_DEVICE void run(const Arguments& a) {
    const int warp = uniform(tile::warp_index());
    if (uniform(part(0).weight + part(1).weight) == 0) return;
    const Part own = part(warp % 2);
    const bool counts = warp < 2 && uniform(own.weight) > 0;
    const Tally tally(&a.schedule.splits[own.first_worker].tally);
    if (counts && tile::lane_index() == 0) tally.open();
    sm90::wait_at(barrier, 32 * warps);
    const int is_last = counts && tally.arrive(Tally::most, own.weight) ? 1 : 0;
    if (warp < 2 && tile::lane_index() == 0) simt::store_shared(verdicts + 4 * warp, is_last);
    sm90::wait_at(barrier, 32 * warps);
    AW_ROLLED
    for (int index = 0; index < 2; ++index) {
      if (simt::load_shared<int>(verdicts + 4 * index) != 0)
        Merge::run_alone<tile::GlobalMemory>(a, part(index).first_worker, simt::thread_index(), 32 * warps);
    }
  }

 private:
  static constexpr int barrier = 6;

  static AW_DEVICE Part part(int index) { return simt::load_shared<Part>(base + 8 * index); }
};

}  // namespace anywarp::attention
