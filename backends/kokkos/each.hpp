#pragma once

#include "backends/kokkos/space.hpp"
#include "backends/views.hpp"

namespace anywarp::generic {

template <class Items>
struct Each {
  static constexpr int team_size = on_gpu ? 256 : 1, vector_length = 1, scratch_bytes = 0, team_items = 256;

  Items items;

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    const i64 first = i64{team.league_rank()} * team_items;
    for (int own = team.team_rank(); own < team_items && first + own < items.count(); own += team_size) {
      items.template apply<PlainMemory>(first + own);
    }
  }
};

/// Calls `items.apply<Memory>(index)` for each index below `items.count()`.
template <class Items>
void launch_each(const Stream& stream, const Items& items) {
  if (items.count() == 0) return;
  launch(space_of(stream), ceil_div<i64>(items.count(), Each<Items>::team_items), Each<Items>{items});
}

}  // namespace anywarp::generic
