#pragma once

#include "backends/tile/global.hpp"

namespace anywarp::tile {

template <class Items, int block_threads, int blocks>
struct Each {
  static constexpr int threads = block_threads, blocks_per_multiprocessor = blocks, shared_bytes = 0;

  static AW_DEVICE i64 index() { return i64{simt::block_index()} * threads + simt::thread_index(); }

  /// For items that have a `name_inputs(index, function)` of their own.
  template <class Own, class Function>
  static AW_DEVICE auto name_inputs(const Own& items, Function function) -> decltype(items.name_inputs(0, function)) {
    if (index() < items.count()) items.name_inputs(index(), function);
  }

  static AW_DEVICE void run(const Items& items) {
    if (index() < items.count()) items.template apply<GlobalMemory>(index());
  }
};

/// Calls `items.apply<Memory>(index)` for each index below `items.count()`, one to a thread. Fewer `blocks` an SM
/// leave a thread more registers.
template <int threads = 256, int blocks = 4, class Items>
void launch_each(const Stream& stream, const Items& items) {
  if (items.count() > 0)
    simt::launch<Each<Items, threads, blocks>>(stream, ceil_div<i64>(items.count(), threads), items);
}

}  // namespace anywarp::tile
