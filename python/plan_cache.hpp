#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/call.hpp"
#include "python/arrays.hpp"

namespace anywarp::python {

/// A checked and planned call, which lacks only the pointers of the next one like it.
struct PlannedCall {
  Call call;
  detail::AnyPlan plan;
  /// For the outputs that its caller left out.
  std::vector<OutputRecipe> outputs;
};

/// One operation's planned calls, by their keys. The interpreter's lock guards it, and the pointers that it returns.
class PlanCache {
 public:
  /// Null if there is none. The caller may change its pointers.
  std::shared_ptr<PlannedCall> find(std::string_view key) const;
  /// Nothing is kept under an empty key.
  void keep(std::string_view key, const std::shared_ptr<PlannedCall>& planned);

  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    std::shared_ptr<const std::string> key;  // What the map's key views.
    std::shared_ptr<PlannedCall> planned;
  };

  std::unordered_map<std::string_view, Entry> entries_;
};

}  // namespace anywarp::python
