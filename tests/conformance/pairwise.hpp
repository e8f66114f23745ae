#pragma once

#include <initializer_list>
#include <map>
#include <vector>

namespace anywarp::conformance {

/// Greedy pairwise coverage: each choice takes the option that has least often met the case's earlier choices, so that
/// few cases hold most pairs of options. Every case must make the same choices in the same order.
class Pairwise {
 public:
  /// Starts a case, of which these choices are already made.
  void begin(std::initializer_list<int> given) { made_ = given; }

  int choose(int options) {
    int best = 0;
    for (int option = 1; option < options; ++option) best = repeats(option) < repeats(best) ? option : best;
    for (std::size_t earlier = 0; earlier < made_.size(); ++earlier) ++meetings(earlier, best);
    made_.push_back(best);
    return best;
  }
  bool flip() { return choose(2) == 1; }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[choose(static_cast<int>(options.size()))];
  }

 private:
  int& meetings(std::size_t earlier, int option) { return met_[{earlier, made_[earlier], made_.size(), option}]; }

  /// The pairs that would not be new, and then how often they have been seen.
  std::pair<int, int> repeats(int option) {
    std::pair<int, int> total;
    for (std::size_t earlier = 0; earlier < made_.size(); ++earlier) {
      const int count = meetings(earlier, option);
      total = {total.first + (count > 0 ? 1 : 0), total.second + count};
    }
    return total;
  }

  std::vector<int> made_;
  std::map<std::tuple<std::size_t, int, std::size_t, int>, int> met_;
};

}  // namespace anywarp::conformance
