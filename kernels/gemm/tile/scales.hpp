#pragma once

#include "backends/tile/early_start.hpp"
#include "kernels/gemm/tile/layout.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

/// Neighbouring groups of a row, which one thread fetches. Those past the `live` first repeat the last. Its next run
/// is `window` groups later.
template <int count, int window>
struct GroupRun {
  u32 first;
  int live;

  /// Whether one load can take these of any row of `tensor`.
  AW_DEVICE bool is_packed(const MatrixStack& tensor, const char* at, int bytes) const {
    const auto places = static_cast<u32>(reinterpret_cast<std::uintptr_t>(at) | tensor.row_pitch);
    return live >= count && tensor.column_pitch == bytes && places % (count * bytes) == 0 &&
           tensor.row_pitch == static_cast<u32>(tensor.row_pitch);
  }

  /// `first_row` is the address of the first row's. A value holds `together` of them, the first lowest.
  template <int together = 1, class Element, bool packed>
  AW_DEVICE void load(Element /*type*/, std::bool_constant<packed> /*is_packed*/, const MatrixStack& tensor,
                      const char* first_row, u32 row, u32* values) const {
    const char* at = first_row + row * (packed ? i64{static_cast<u32>(tensor.row_pitch)} : tensor.row_pitch);
    constexpr int bytes = count * sizeof(Element);
    using Packed = std::conditional_t<bytes == 16, Chunk, std::conditional_t<bytes == 8, std::uint64_t, u32>>;
    Chunk all = {};
    if constexpr (packed) {
      static_assert(bytes <= sizeof(all));
      const auto loaded = simt::load_global<Packed>(at);
      __builtin_memcpy(&all, &loaded, sizeof(loaded));
      tile::prefetch_line(at + window * sizeof(Element));
    }
    constexpr int bits = 8 * sizeof(Element), value_bits = together * bits;
    AW_UNROLL
    for (int i = 0; i < count / together; ++i) {
      values[i] = packed ? all.word[i * value_bits / 32] >> i * value_bits % 32 & ~0U >> (32 - value_bits) : 0;
      AW_UNROLL
      for (int j = 0; !packed && j < together; ++j) {
        const u32 own = simt::load_global<Element>(at + lesser(together * i + j, live - 1) * tensor.column_pitch);
        values[i] |= own << j * bits;
      }
    }
  }
};

/// An entry in shared memory for each of `rows` rows and each group in a window along K. Scales may have any strides,
/// so they pass through registers. A window lasts for as many K tiles as there is room for beside `flags` bytes of
/// others, so that most steps neither load nor wait. A group has `least_group` columns or more.
///
/// A `Reader` has `fetch(run, for_each)` and `convert(for_each)`. Each chooses a function for the format, and
/// `for_each` calls it for the thread's rows: as `(row, later, first, second)` to fill two words for each group of the
/// run, and as `Entry(first, second)`. One that `checks_range` sets `is_out_of_range` for a scale that its fast loop
/// cannot take. A group's entries are followed by `padding` more.
template <class Layout, int rows, int least_group, class Reader, int flags, int padding = 0>
class ScaleTable {
  using Entry = typename Reader::Entry;
  static constexpr int threads = Layout::threads, entry_bytes = sizeof(Entry), bank_entries = 128 / entry_bytes;
  // Each warp has a word that says whether it found a scale out of range in the window.
  static constexpr int warps = threads / tile::lanes, base = flags + (Reader::checks_range ? 64 : 0);
  static constexpr int padded_rows = ceil_div(rows, bank_entries) * bank_entries + padding;

  static constexpr int bytes_of(int groups) {
    return entry_bytes * (padded_rows * groups + greater(bank_entries, groups / 4));
  }
  /// The most that cost neither a block of the SM's nor too many registers.
  static constexpr int fitting(int groups) {
    const auto blocks = [](int own) {
      return lesser(static_cast<int>(platform.shared_bytes + KiB) / (base + bytes_of(own) + static_cast<int>(KiB)),
                    Layout::config.blocks_per_multiprocessor);
    };
    const bool has_most_registers = threads * Layout::config.blocks_per_multiprocessor <= 256;
    const int each = !tile::has_async_copies ? 4 : has_most_registers ? 128 / entry_bytes : 16;
    const int most_entries = lesser(threads * each, +Reader::most_entries);
    const bool grows =
        blocks(2 * groups) == blocks(groups) && threads % groups == 0 && 2 * groups * rows <= most_entries;
    return grows ? fitting(2 * groups) : groups;
  }
  static constexpr int groups = fitting(greater(Layout::bk / least_group, 1));
  static constexpr int run = lesser(groups, 4), runs = groups / run;
  static constexpr int row_step = threads / runs, passes = ceil_div(rows, row_step);
  static_assert(threads % (2 * runs) == 0, "a thread's rows are all gates, or all partners");

 public:
  static constexpr int end = base + ceil_div(bytes_of(groups), 16) * 16;

  AW_DEVICE ScaleTable(const Work& work, int group_shift) : work_(work), shift_(simt::pinned(group_shift)) {}

  /// By the whole block, before the barrier of `step`. Returns the step at which the window ends.
  AW_DEVICE int cover(int step, Reader reader) {
    k_ = work_.first_k + step * Layout::bk;
    if ((k_ >> shift_) - first_group_ >= groups) move_window(step, reader);
    return static_cast<int>(
        lesser<i64>(((i64{first_group_ + groups} << shift_) - work_.first_k) / Layout::bk, INT32_MAX));
  }

  /// After each step.
  AW_DEVICE void advance() { k_ += Layout::bk; }

  /// Whether the window has a scale that is out of range. A K loop that asks at every step is told once.
  AW_DEVICE bool finds_out_of_range() {
    const bool found = (tile::has_async_copies || is_new_) &&
                       simt::any_lane(simt::load_shared<u32>(flags + 4 * (tile::lane_index() % warps)) != 0);
    is_new_ = false;
    return found;
  }

  /// Of row `row + later`, where `later` is a constant: loads that differ only in it share their address register. `k`
  /// counts from the start of the step's tile.
  AW_DEVICE Entry at(int row, int k, int later = 0) const {
    return simt::load_shared<Entry>(simt::opaque(offset(row, ((k_ + k) >> shift_) - first_group_)) +
                                    later * entry_bytes);
  }

 private:
  AW_DEVICE void move_window(int step, Reader& reader) {
    first_group_ = k_ >> shift_;
    // Neighbouring threads take a row's groups, which as a rule share a sector. The added zero stops compilers
    // from keeping every row's address in registers.
    const auto thread = static_cast<u32>(simt::thread_index() + (simt::opaque(k_) >> 31));
    const auto group = static_cast<int>(thread % runs * run);
    const auto row = static_cast<int>(thread / runs);
    const auto for_each_pass = [&](auto function) {
      AW_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        if ((pass + 1) * row_step <= rows || row + pass * row_step < rows) function(pass, pass * row_step);
      }
    };
    const int live = ((work_.first_k + work_.k - 1) >> shift_) + 1 - first_group_ - group;
    if (!tile::has_async_copies && step > 0) simt::barrier();
    const auto store = [&](int i, int later, Entry entry) {
      simt::store_shared(offset(row, group) + (i * padded_rows + later) * entry_bytes, entry);
    };
    u32 first[passes][run] = {};
    u32 second[passes][run] = {};
    const auto fetch = [&] {
      reader.fetch(GroupRun<run, groups>{static_cast<u32>(first_group_ + group), live}, [&](auto fetch_run) {
        for_each_pass([&](int pass, int later) { fetch_run(row, later, first[pass], second[pass]); });
      });
    };
    // Where a warp comes here straight from its MMAs, it need not wait for the others to load.
    if (tile::has_async_copies && live > 0) fetch();
    if (tile::has_async_copies && step > 0) simt::barrier();
    if (live > 0) {
      if (!tile::has_async_copies) fetch();
      reader.convert([&](auto entry_of) {
        AW_UNROLL
        for (int i = 0; i < run; ++i)
          for_each_pass([&](int pass, int later) { store(i, later, entry_of(first[pass][i], second[pass][i])); });
      });
    }
    // Groups past K get zeros, since an infinite scale would make NaN of the zeros that they meet.
    AW_ROLLED
    for (int i = greater(live, 0); i < lesser(+run, live + (Layout::bk >> shift_)); ++i)
      for_each_pass([&](int /*pass*/, int later) { store(i, later, {}); });
    if constexpr (Reader::checks_range) {
      is_new_ = true;
      const u32 found = simt::any_lane(reader.is_out_of_range) ? 1 : 0;
      if (tile::lane_index() == 0) simt::store_shared(flags + 4 * tile::warp_index(), found);
      if (tile::has_async_copies) simt::barrier();  // The step's own comes too late there.
    }
  }

  /// Each run's entries are padded, so that storing them meets no bank twice.
  static AW_DEVICE int offset(int row, u32 group) {
    return base +
           entry_bytes * static_cast<int>(group * padded_rows + group / run * greater(bank_entries / runs, 1) + row);
  }

  const Work& work_;
  int shift_;
  int first_group_ = -groups, k_ = 0;
  bool is_new_ = false;
};

}  // namespace anywarp::gemm::tiled
