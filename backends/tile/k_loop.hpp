#pragma once

#include "backends/tile/warp.hpp"

namespace anywarp::tile {

/// Calls `multiply(stage)` once for each tile of `depth` along K, with that tile of every source in place.
///
/// Whole tiles of aligned rows are pipelined, `stages - 1` ahead of the products, with one barrier a tile. A second
/// loop drains the pipeline and takes what is left: the last partial tile, or everything when `aligned` is false.
/// That keeps every condition out of the fast loop, where one would make AMD's compiler wait between the loads.
/// Streamed sources come first, for the same reason.
///
/// Warps w and w + 4 share a matrix unit. In a loop that `staggers`, one starts its copies while the other multiplies.
template <int depth, int stages, bool staggers = false, class Multiply, class... Sources>
AW_DEVICE void for_each_k_tile(int k, bool aligned, Multiply multiply, Sources&... sources) {
  using Queue = Copies<1>;
  static_assert(stages >= 2 && stages <= Queue::max_stages);
  const int whole = aligned ? k / depth : 0;

  AW_UNROLL
  for (int step = 0; step < stages - 1; ++step) {
    if (step < whole) {
      (sources.start(step, step), ...);
      (sources.finish(step), ...);
    }
    Queue::commit();
  }
  int ready = 0;
  int filling = stages - 1;
  const auto advance = [&] {
    filling = ready;
    ready = ready + 1 == stages ? 0 : ready + 1;
  };
  int step = 0;
  AW_ROLLED
  for (; step + stages - 1 < whole; ++step, advance()) {
    Queue::template wait<stages - 2>();
    simt::barrier();
    const auto start_next = [&] {
      (sources.arrive(), ...);
      (sources.start(filling, step + stages - 1), ...);
    };
    const bool copies_first = !staggers || (warp_index() & 4) == 0;
    // Left to themselves, compilers sink the loads and hoist their uses, until little is in flight. Beside
    // asynchronous copies, streamed loads stay where they are, and the fence would make the products wait for them.
    if constexpr (staggers || (Queue::max_stages > 2 && stages == 2)) {
      if (copies_first) start_next();
    } else {
      simt::keep_in_place(step, start_next);
    }
    if (!staggers) Queue::commit();
    multiply(ready);
    if (!copies_first) start_next();
    if (staggers) Queue::commit();
    simt::keep_in_place(step + 1, [&] { (sources.finish(filling), ...); });
  }

  Queue::template wait<0>();
  (sources.arrive(), ...);
  AW_ROLLED
  for (; step * depth < k; ++step, advance()) {
    if (step >= whole) {
      simt::barrier();
      (sources.fetch_ragged(step, k), ...);
    }
    simt::barrier();
    multiply(step < whole ? ready : 0);
  }
}

}  // namespace anywarp::tile
