#pragma once

#include "primitives.hpp"

namespace anywarp::tile {

/// Calls `multiply(stage)` once for each tile of `depth` along K, with that tile of every source in place.
///
/// Whole tiles of aligned rows are pipelined, `stages - 1` ahead of the products, with one barrier a tile. What is
/// left (the last partial tile, or everything when `aligned` is false) has a plain loop of its own, which keeps
/// every bounds check out of the fast one.
template <int depth, int stages, class Multiply, class... Sources>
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
  AW_ROLLED
  for (int step = 0; step < whole; ++step) {
    Queue::template wait<stages - 2>();
    simt::barrier();
    (sources.arrive(), ...);
    const bool more = step + stages - 1 < whole;
    if (more) (sources.start(filling, step + stages - 1), ...);
    Queue::commit();
    multiply(ready);
    if (more) (sources.finish(filling), ...);
    filling = ready;
    ready = ready + 1 == stages ? 0 : ready + 1;
  }

  AW_ROLLED
  for (int step = whole; step * depth < k; ++step) {
    simt::barrier();
    (sources.fetch_ragged(step, k), ...);
    simt::barrier();
    multiply(0);
  }
}

}  // namespace anywarp::tile
