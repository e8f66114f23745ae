#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/call.hpp"

namespace anywarp::python {

/// One operation's plans. Not for concurrent use.
class PlanCache {
 public:
  /// A plan that was made for a call which differs from this one in its pointers at most.
  detail::AnyPlan plan_for(const Call& call, const std::string& variant);

  std::size_t size() const { return plans_.size(); }

 private:
  struct Key {
    std::string variant;
    std::vector<std::int64_t> words;

    bool operator==(const Key& other) const { return words == other.words && variant == other.variant; }
  };
  struct Hash {
    std::size_t operator()(const Key& key) const;
  };

  std::unordered_map<Key, detail::AnyPlan, Hash> plans_;
  Key key_;  // Kept for its memory.
};

}  // namespace anywarp::python
