#pragma once

// The CPU's GEMM: it cuts any Problem into tasks. An output's sum has one order however they are cut, so its bits do
// not depend on the number of threads.

#include "backends/one_lane.hpp"
#include "kernels/gemm/cpu/blocked.hpp"
#include "kernels/gemm/cpu/streamed.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
inline namespace AW_ISA {

using RunTask = void (*)(const Task&);

template <Codes codes>
__attribute__((noinline)) void run_task(const Task& task) {
  if (task.tokens() > most_streamed_tokens || task.p.k > most_streamed_k) return BlockedProduct<codes>::run(task);
  task.tokens() == 1 ? StreamedProduct<codes, 1>::run(task) : StreamedProduct<codes, 4>::run(task);
}

class Shell {
 public:
  static void multiply(const gemm::Operands& op, RunTask run) {
    Shell shell(op, run);
    const gemm::Scheduler& rows = shell.p_.scheduler;
    for (int batch = 0; batch < rows.batches; ++batch) {
      const int end = rows.live_rows<PlainMemory>(batch);
      for (int first = 0;;) {
        const gemm::Segment segment = rows.row_map == gemm::RowMap::ragged
                                          ? rows.next_ragged<PlainMemory>(first, end)
                                          : rows.next_segment<PlainMemory>(batch, first, end, OneLane{});
        if (segment.first >= segment.end) break;
        shell.add(segment);
        first = segment.end;
      }
    }
    shell.launch();
    shell.p_.mark_bad_rows<PlainMemory>(0, 1);
  }

 private:
  static constexpr int most_segments = 256;

  Shell(const gemm::Operands& op, RunTask run) : p_(gemm::Problem::of(op)), x_type_(op.x.dtype()), run_(run) {}

  /// In pieces of much the same height.
  void add(const gemm::Segment& whole) {
    const int rows = whole.end - whole.first;
    const int height = ceil_div(ceil_div(rows, ceil_div(rows, +Task::most_tokens)), 2 * lanes) * 2 * lanes;
    for (i64 first = whole.first; first < whole.end; first += height) {
      if (count_ == most_segments) launch();
      const auto end = static_cast<int>(lesser<i64>(first + height, whole.end));
      segments_[count_++] = {whole.batch, whole.matrix, static_cast<int>(first), end};
      tokens_ += end - first;
    }
  }

  void launch() {
    const i64 columns = p_.epilogue.columns;
    if (count_ == 0 || columns == 0) return;
    const double weights = static_cast<double>(p_.n) * p_.k, bytes = weights * bits_of(p_.w.format) / 8;
    const double total_ns = count_ * bytes / 30 + static_cast<double>(tokens_) * (weights / 100 + p_.n);
    // Few tokens are quickly read again, so those tasks are small enough to end together.
    const i64 for_balance = tokens_ > i64{most_streamed_tokens} * count_ ? 1 : static_cast<i64>(bytes) >> 20;
    const i64 for_room = ceil_div<i64>(columns, Task::most_rows / (p_.epilogue.gated ? 2 : 1));
    const i64 threads = host::threads();
    const i64 parts = ceil_div(ceil_div(greater(for_balance, for_room) * count_, threads) * threads, i64{count_});
    const i64 width = ceil_div<i64>(ceil_div(columns, parts), Task::row_grain) * Task::row_grain;
    const i64 across = ceil_div(columns, width), tasks = across * count_;
    for_each_item(tasks, total_ns / static_cast<double>(tasks), [&](i64 index) {
      const i64 column = index % across * width;
      run_({p_, x_type_, segments_[index / across], static_cast<int>(column),
            static_cast<int>(lesser(width, columns - column))});
    });
    count_ = 0;
    tokens_ = 0;
  }

  gemm::Problem p_;
  DType x_type_;
  RunTask run_;
  gemm::Segment segments_[most_segments];
  int count_ = 0;
  i64 tokens_ = 0;
};

}  // namespace AW_ISA
}  // namespace anywarp::cpu
AW_END_ISA
