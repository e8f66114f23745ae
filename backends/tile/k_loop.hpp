#pragma once

#include <type_traits>

#include "backends/tile/warp.hpp"

namespace anywarp::tile {

/// Calls `multiply(stage)` once for each tile of `depth` along K, with that tile of every source in place.
///
/// Whole tiles of aligned rows are pipelined, `stages - 1` ahead of the products, with one barrier a tile. A second
/// loop drains the pipeline and takes what is left: the last partial tile, or everything when `aligned` is false.
/// That keeps every condition out of the fast loop, where one would make AMD's compiler wait between the loads.
/// Streamed sources come first, for the same reason.
///
/// With `copies_last`, a step starts its asynchronous copies after its MMAs, whose loads then do not queue behind them.
/// A `multiply` that has a compact form is called as `multiply(stage, true)` by the second loop, and asynchronous
/// copies then drain in the first.
template <int depth, int stages, bool copies_last = false, class Multiply, class... Sources>
AW_DEVICE void for_each_k_tile(int k, bool aligned, Multiply multiply, Sources&... sources) {
  using Queue = Copies<1>;
  static_assert(stages >= 2 && stages <= Queue::max_stages);
  constexpr bool is_asynchronous = Queue::max_stages > 2, has_compact_form = std::is_invocable_v<Multiply, int, bool>;
  constexpr bool drains_first = is_asynchronous && has_compact_form;
  const int whole = aligned ? k / depth : 0;

  AW_ROLLED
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
  for (; step + (drains_first ? 0 : stages - 1) < whole; ++step, advance()) {
    Queue::template wait<stages - 2>();
    simt::barrier();
    const int next = step + stages - 1;
    const bool has_next = !drains_first || next < whole;
    const auto start_first = [&] {
      (sources.arrive(), ...);
      ((copies_last && Sources::is_asynchronous ? void() : sources.start(filling, next)), ...);
    };
    // Left to themselves, compilers sink the loads and hoist their uses, until little is in flight. Beside
    // asynchronous copies, streamed loads stay where they are, and the fence would make the products wait for them.
    if constexpr (copies_last || drains_first || (is_asynchronous && stages == 2)) {
      if (has_next) start_first();
    } else {
      simt::keep_in_place(step, start_first);
    }
    if (!copies_last) Queue::commit();
    multiply(ready);
    if (copies_last && has_next) ((Sources::is_asynchronous ? sources.start(filling, next) : void()), ...);
    if (copies_last) Queue::commit();
    if (has_next) simt::keep_in_place(step + 1, [&] { (sources.finish(filling), ...); });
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
    if constexpr (has_compact_form) {
      multiply(step < whole ? ready : 0, true);
    } else {
      multiply(step < whole ? ready : 0);
    }
  }
}

}  // namespace anywarp::tile
