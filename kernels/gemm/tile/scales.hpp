#pragma once

#include "kernels/gemm/tile/layout.hpp"

namespace anywarp::gemm::tiled {

/// A source of the K loop: an entry for each of `rows` rows and each group that a K tile touches. Scales may have any
/// strides, so they pass through registers, an element at a time. A group has `least_group` columns or more.
///
/// A `Reader` has `fetch(k, for_each)`, which only loads, and `convert(for_each)`. Each chooses a function for the
/// format, and `for_each` calls it for the thread's rows: as `Fetched(row, earlier)`, and as `Entry(fetched)`. What has
/// no tensor stays `absent()`; setting it in each step would make AMD's compiler wait for the loads.
template <class Layout, int rows, int least_group, class Reader>
class StagedScales {
  using Entry = typename Reader::Entry;
  static constexpr int entry_bytes = sizeof(Entry), bank_entries = 128 / entry_bytes;
  static constexpr int most_groups = greater(Layout::bk / least_group, 1), tile_shift = __builtin_ctz(Layout::bk);
  static constexpr int passes = ceil_div(rows * most_groups, +Layout::threads);
  static constexpr int padded_rows = ceil_div(rows, bank_entries) * bank_entries;
  static constexpr int stage_bytes = entry_bytes * (padded_rows * most_groups + greater(bank_entries, most_groups));

 public:
  static constexpr int shared_bytes = ceil_div(Layout::stages * stage_bytes, 16) * 16;
  static constexpr bool is_asynchronous = false;

  AW_DEVICE StagedScales(const Reader& reader, const Work& work, int group_shift, int shared_base)
      : reader_(reader),
        first_k_(work.first_k),
        k_(work.k),
        shift_(lesser(group_shift, +tile_shift)),
        base_(shared_base) {
    AW_UNROLL
    for (auto& own : fetched_) own = Reader::absent();
  }

  AW_DEVICE void start(int /*stage*/, int step) {
    const int k = step * Layout::bk + (own_group() << shift_);
    is_live_ = k < k_;
    reader_.fetch(first_k_ + lesser(k, k_ - 1), [&](auto fetch_row) {
      for_each_pass([&](int pass, int row) { fetched_[pass] = fetch_row(row, fetched_[pass]); });
    });
  }
  /// Groups past K get zeros, since an infinite scale would make NaN of the zeros that they meet.
  AW_DEVICE void finish(int stage) const {
    reader_.convert([&](auto entry_of) {
      for_each_pass([&](int pass, int row) {
        simt::store_shared(offset(stage, row, own_group()), is_live_ ? entry_of(fetched_[pass]) : Entry{});
      });
    });
  }
  AW_DEVICE void arrive() const {}
  AW_DEVICE void fetch_ragged(int step, int /*k*/) {
    start(0, step);
    finish(0);
  }

  /// Of row `row + later`, where `later` is a constant: loads that differ only in it share their address register. `k`
  /// counts from the tile's start.
  AW_DEVICE Entry at(int stage, int row, int k, int later = 0) const {
    return simt::load_shared<Entry>(offset(stage, row, most_groups == 1 ? 0 : k >> shift_) + later * entry_bytes);
  }

 private:
  // Neighbouring threads take a row's groups, which as a rule share a sector.
  AW_DEVICE int groups_shift() const { return tile_shift - shift_; }
  AW_DEVICE int own_group() const { return simt::thread_index() & ((1 << groups_shift()) - 1); }

  template <class Function>
  AW_DEVICE void for_each_pass(Function function) const {
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int row = (simt::thread_index() >> groups_shift()) + pass * (Layout::threads >> groups_shift());
      if (row >= rows) return;
      function(pass, row);
    }
  }

  /// Each group's entries are padded, so that storing them meets no bank twice.
  AW_DEVICE int offset(int stage, int row, int group) const {
    return base_ + stage * stage_bytes +
           entry_bytes * (group * (padded_rows + greater(bank_entries >> groups_shift(), 1)) + row);
  }

  Reader reader_;
  int first_k_, k_, shift_, base_;
  bool is_live_ = false;
  typename Reader::Fetched fetched_[passes];
};

}  // namespace anywarp::gemm::tiled
