#pragma once

#include "backends/kokkos/space.hpp"
#include "backends/views.hpp"

namespace anywarp::generic {

template <class Items>
struct Each {
  static constexpr int team_size = 256, vector_length = 1, scratch_bytes = 0;

  Items items;

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    const i64 index = i64{team.league_rank()} * team_size + team.team_rank();
    if (index < items.count()) items.template apply<PlainMemory>(index);
  }
};

/// Calls `items.apply<Memory>(index)` for each index below `items.count()`.
template <class Items>
void launch_each(const Stream& stream, const Items& items) {
  if constexpr (on_gpu) {
    if (items.count() > 0) launch(stream, ceil_div<i64>(items.count(), Each<Items>::team_size), Each<Items>{items});
  } else {
    host::for_each_range(items.count(), /*item_ns=*/100, [&](i64 begin, i64 end) {
      for (i64 index = begin; index < end; ++index) items.template apply<PlainMemory>(index);
    });
  }
}

}  // namespace anywarp::generic
