#include "bench/sweep.hpp"

#include <algorithm>
#include <set>

#include "core/fail.hpp"

namespace anywarp::bench {

using Status = SweepPoint::Status;

const char* to_string(Status status) {
  switch (status) {
    case Status::timed: return "timed";
    case Status::failed: return "failed";
    case Status::declined: return "declined";
    case Status::started: return "started";
    case Status::restarted: return "restarted";
    case Status::crashed: return "crashed";
  }
  return "unknown";
}

SweepPoint& Sweep::put(const SweepPoint& point) {
  const auto [place, is_new] = places_[point.name].try_emplace(point.variant, points_.size());
  return is_new ? points_.emplace_back(point) : points_[place->second] = point;
}

std::vector<const SweepPoint*> Sweep::points_of(const std::string& name) const {
  std::vector<const SweepPoint*> own;
  const auto found = places_.find(name);
  if (found == places_.end()) return own;
  for (const auto& [variant, place] : found->second) own.push_back(&points_[place]);
  std::sort(own.begin(), own.end(), std::less<>());
  return own;
}

std::vector<std::string> Sweep::variants() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const SweepPoint& point : points_) {
    if (seen.insert(point.variant).second) names.push_back(point.variant);
  }
  return names;
}

const SweepPoint* Sweep::find(const std::string& name, const std::string& variant) const {
  const auto of_case = places_.find(name);
  if (of_case == places_.end()) return nullptr;
  const auto found = of_case->second.find(variant);
  return found != of_case->second.end() ? &points_[found->second] : nullptr;
}

const SweepPoint* Sweep::fastest(const std::string& name) const {
  const SweepPoint* best = nullptr;
  for (const SweepPoint* point : points_of(name)) {
    if (point->status == Status::timed && (best == nullptr || point->time_us < best->time_us)) best = point;
  }
  return best;
}

double Sweep::speed_up(const SweepCase& tried, const std::string& variant) const {
  const SweepPoint* base = find(tried.name, tried.baseline);
  const SweepPoint* own = find(tried.name, variant);
  const auto is_timed = [](const SweepPoint* point) { return point != nullptr && point->status == Status::timed; };
  return is_timed(base) && is_timed(own) ? base->time_us / own->time_us : 0;
}

void Sweep::add_earlier(const Sweep& earlier, const std::string& path) {
  if (earlier.op.empty()) return;
  if (!op.empty() && (op != earlier.op || shared_memory_limit != earlier.shared_memory_limit)) {
    fail("cannot resume {}: it is a sweep of {} with a limit of {} bytes; name another file", path, earlier.op,
         earlier.shared_memory_limit);
  }
  Sweep merged = earlier;
  std::set<std::string> known;
  for (const SweepCase& tried : earlier.cases) known.insert(tried.name);
  for (const SweepCase& tried : cases) {
    if (known.insert(tried.name).second) merged.cases.push_back(tried);
  }
  for (const SweepPoint& point : points_) {
    const SweepPoint* old = earlier.find(point.name, point.variant);
    if (old == nullptr || point.is_finished() || !old->is_finished()) merged.put(point);
  }
  *this = std::move(merged);
}

bool beyond_noise(double a_us, double a_spread, double b_us, double b_spread) {
  return std::max(a_us, b_us) / std::min(a_us, b_us) > 1 + std::max(a_spread + b_spread, 0.02);
}

}  // namespace anywarp::bench
