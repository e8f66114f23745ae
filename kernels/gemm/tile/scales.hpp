#pragma once

#include "kernels/gemm/tile/layout.hpp"

namespace anywarp::gemm::tiled {

/// A source of the K loop: an entry for each of `rows` rows and each group that a K tile touches. Scales may have any
/// strides, so they pass through registers, an element at a time. `Reader` has `fetch(row, k)`, which only loads, and
/// `entry(fetched)`. A group has 2^`group_shift` columns, and `least_group` at least.
template <class Layout, int rows, int least_group, class Reader>
class StagedScales {
  using Entry = typename Reader::Entry;
  static constexpr int entry_bytes = sizeof(Entry), bank_entries = 128 / entry_bytes;
  static constexpr int most_groups = greater(Layout::bk / least_group, 1), tile_shift = __builtin_ctz(Layout::bk);
  static constexpr int passes = ceil_div(rows * most_groups, +Layout::threads);
  static constexpr int stage_bytes = entry_bytes * (rows * most_groups + greater(bank_entries, most_groups));

 public:
  static constexpr int shared_bytes = ceil_div(Layout::stages * stage_bytes, 16) * 16;

  AW_DEVICE StagedScales(const Reader& reader, const Work& work, int group_shift, int shared_base)
      : reader_(reader),
        first_k_(work.first_k),
        k_(work.k),
        shift_(most_groups == 1 ? tile_shift : lesser(group_shift, +tile_shift)),
        base_(shared_base) {}

  AW_DEVICE void start(int /*stage*/, int step) {
    const int k = step * Layout::bk + (own_group() << shift_);
    is_live_ = k < k_;
    for_each_pass([&](int pass, int row) { fetched_[pass] = reader_.fetch(row, first_k_ + lesser(k, k_ - 1)); });
  }
  /// Groups past K get zeros, since an infinite scale would make NaN of the zeros that they meet.
  AW_DEVICE void finish(int stage) const {
    for_each_pass([&](int pass, int row) {
      simt::store_shared(offset(stage, row, own_group()), is_live_ ? reader_.entry(fetched_[pass]) : Entry{});
    });
  }
  AW_DEVICE void arrive() const {}
  AW_DEVICE void fetch_ragged(int step, int /*k*/) {
    start(0, step);
    finish(0);
  }

  /// `k` counts from the tile's start.
  AW_DEVICE Entry at(int stage, int row, int k) const {
    return simt::load_shared<Entry>(offset(stage, row, k >> shift_));
  }

 private:
  // Neighbouring threads take a row's groups, which are neighbours in memory as a rule.
  AW_DEVICE int groups_shift() const { return tile_shift - shift_; }
  AW_DEVICE int own_group() const { return simt::thread_index() & ((1 << groups_shift()) - 1); }

  template <class Function>
  AW_DEVICE void for_each_pass(Function function) const {
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int row = (pass * Layout::threads + simt::thread_index()) >> groups_shift();
      if (row < rows) function(pass, row);
    }
  }

  /// Each group's entries are padded, so that storing them meets no bank twice.
  AW_DEVICE int offset(int stage, int row, int group) const {
    return base_ + stage * stage_bytes +
           entry_bytes * (group * (rows + greater(bank_entries >> groups_shift(), 1)) + row);
  }

  Reader reader_;
  int first_k_, k_, shift_, base_;
  bool is_live_ = false;
  typename Reader::Fetched fetched_[passes] = {};
};

}  // namespace anywarp::gemm::tiled
