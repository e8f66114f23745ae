#pragma once

#include <utility>
#include <vector>

#include "backends/emulator/ordered_memory.hpp"

namespace anywarp::emulator {

/// The one State of its type, made afresh for each cluster.
template <class State>
State& cluster_state() {
  static State state;
  static std::uint64_t generation = 0;
  if (std::exchange(generation, ordered_memory::generation()) != generation) state = {};
  return state;
}

/// Asynchronous work in groups, which are committed and then waited for in order.
template <class Work>
class Pending {
 public:
  void add(const Work& work) { queue_.emplace_back(committed_, work); }
  void commit() { ++committed_; }

  /// Calls `function` on the work of all but the last `groups` that were committed.
  template <class Function>
  void finish(int groups, Function function) {
    auto next = queue_.begin();
    for (; next != queue_.end() && next->first < committed_ - groups; ++next) function(next->second);
    queue_.erase(queue_.begin(), next);
  }

  /// The running thread's, or the running warp's.
  static Pending& of(int owner) {
    auto& all = cluster_state<std::vector<Pending>>();
    all.resize(32 * ordered_memory::max_warps);
    return all[owner];
  }

 private:
  std::vector<std::pair<int, Work>> queue_;
  int committed_ = 0;
};

}  // namespace anywarp::emulator
