#pragma once

// The native tier's part of quant_gemm_topk, in one launch. Its GEMM keeps a Summary of each span, so a span is
// computed again only if its second logit may be among the best too.

#include "kernels/gemm/sm90/pair_output.hpp"
#include "kernels/gemm/topk.hpp"

namespace anywarp::gemm {

/// A block takes one token.
template <class T>
class SelectionKernel {
  using Memory = tile::GlobalMemory;
  static constexpr int warps = 32, most_chosen = 32;
  // Each warp's best span, then its list of those that may be chosen, then the chosen ones and the candidates.
  static constexpr int list_base = 8 * warps, list_pitch = 8 * (most_chosen + 1),
                       chosen_base = list_base + warps * list_pitch;
  static constexpr int candidate_base = chosen_base + 8 * most_chosen;

  static AW_DEVICE int candidate_at(int place, int row) { return candidate_base + 8 * (row * most_chosen + place); }

 public:
  static constexpr int threads = 32 * warps, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = candidate_base + 8 * most_chosen * warp_rows;

  static AW_DEVICE void run(const Selection& s) {
    sm90::let_next_kernel_start();
    sm90::wait_for_earlier_kernels();
    const int token = simt::block_index();
    const int lane = tile::lane_index();
    const Entry own = chosen_span(s, token);
    Summary summary{};
    if (lane < s.chosen) summary = Memory::load<Summary>(s.epilogue.maximum(token, Summary::words * index_in(own)));
    const u32 least = s.chosen < s.top_k ? 0 : simt::shuffle(rank_in(own), s.chosen - 1);
    const u32 doubtful = __ballot_sync(~0U, lane < s.chosen && summary.second_may_reach(least));
    if (tile::warp_index() == 0 && lane < s.chosen && (doubtful >> lane & 1) == 0)
      simt::store_shared(candidate_at(lane, 0), entry_of(rank_in(own), index_in(own) * warp_rows + summary.row()));

    const int row = tile::warp_index() % warp_rows;
    for (int place = 0, count = 0; place < s.chosen && doubtful >> place != 0; ++place) {
      if ((doubtful >> place & 1) == 0 || count++ % (warps / warp_rows) != tile::warp_index() / warp_rows) continue;
      const int n = tile::Warp::of_lane(index_in(own), place) * warp_rows + row;
      // Its loads would otherwise each wait for the memory in turn.
      for (int byte = 128 * lane; n < s.n && byte < s.k / (8 / bits_of(s.w.format)); byte += 128 * 32)
        sm90::prefetch_line(s.w.data.at(0, n) + byte);
      const float sum = tile::reduce_warp(s.partial_sum<T, Memory>(token, n, lane, 32), tile::Sum{});
      if (lane == 0) simt::store_shared(candidate_at(place, row), s.candidate<Memory>(n, sum));
    }
    simt::barrier();
    put_in_order(s, token, doubtful);
  }

 private:
  static AW_DEVICE Entry best_of_warp(Entry own) {
    const u32 rank = sm90::greatest_of_warp(rank_in(own));
    return Entry{rank} << 32 | sm90::greatest_of_warp(rank_in(own) == rank ? static_cast<u32>(own) : 0U);
  }

  /// The span in place l, in lane l of every warp.
  static AW_DEVICE Entry chosen_span(const Selection& s, int token) {
    const int lane = tile::lane_index();
    const int warp = tile::warp_index();
    const auto leaders = [&](Entry limit) { return s.leaders<Memory>(token, simt::thread_index(), threads, limit); };
    Leaders own = leaders(~Entry{0});
    Entry best = best_of_warp(own.first);
    if (lane == 0) simt::store_shared(8 * warp, best);
    simt::barrier();

    // A warp's list ends where enough others are known to be better.
    const auto rival = simt::load_shared<Entry>(8 * lane);
    int listed = 0;
    for (int held = 2; best != 0 && listed + __popc(__ballot_sync(~0U, lane != warp && rival > best)) < s.chosen;) {
      if (lane == 0) simt::store_shared(list_base + warp * list_pitch + 8 * listed, best);
      ++listed;
      if (own.first == best) {
        own.first = own.second;
        if (--held == 0) {
          own = leaders(best);
          held = 2;
        }
      }
      best = best_of_warp(own.first);
    }
    if (lane == 0) simt::store_shared(list_base + warp * list_pitch + 8 * listed, Entry{0});
    simt::barrier();

    for (int place = 0, next = list_base + lane * list_pitch; warp == 0 && place < s.chosen; ++place) {
      const auto head = simt::load_shared<Entry>(next);
      if (head != best_of_warp(head)) continue;
      simt::store_shared(chosen_base + 8 * place, head);
      next += 8;
    }
    simt::barrier();
    return lane < s.chosen ? simt::load_shared<Entry>(chosen_base + 8 * lane) : 0;
  }

  /// Each candidate counts those that beat it.
  static AW_DEVICE void put_in_order(const Selection& s, int token, u32 doubtful) {
    const auto count_of = [&](int place) { return (doubtful >> place & 1) != 0 ? warp_rows : 1; };
    const int row = tile::warp_index();
    if (tile::lane_index() >= s.chosen || row >= count_of(tile::lane_index())) return;
    const auto own = simt::load_shared<Entry>(candidate_at(tile::lane_index(), row));
    int place = 0;
    for (int other = 0; other < s.chosen; ++other)
      place += simt::load_shared<Entry>(candidate_at(other, 0)) > own ? 1 : 0;
    for (int other = 0; other < s.chosen && doubtful >> other != 0; ++other) {
      for (int i = 1; i < count_of(other); ++i) place += simt::load_shared<Entry>(candidate_at(other, i)) > own ? 1 : 0;
    }
    s.store_result<Memory>(token, place, own);
  }
};

}  // namespace anywarp::gemm
