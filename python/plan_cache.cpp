#include "python/plan_cache.hpp"

namespace anywarp::python {
namespace {

/// Past this many, the cache starts again, so that changing shapes do not make it grow.
constexpr std::size_t most_plans = 512;

}  // namespace

std::shared_ptr<PlannedCall> PlanCache::find(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  const std::shared_ptr<PlannedCall>& planned = found->second.planned;
  const bool another_thread_runs_it = planned.use_count() > 1;
  return another_thread_runs_it ? std::make_shared<PlannedCall>(*planned) : planned;
}

void PlanCache::keep(std::string_view key, const std::shared_ptr<PlannedCall>& planned) {
  if (key.empty()) return;
  if (entries_.size() == most_plans) entries_.clear();
  auto own = std::make_shared<const std::string>(key);
  const std::string_view kept = *own;
  entries_.try_emplace(kept, Entry{std::move(own), planned});
}

}  // namespace anywarp::python
