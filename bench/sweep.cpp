#include "bench/sweep.hpp"

#include <algorithm>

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

std::vector<std::string> Sweep::variants() const {
  std::vector<std::string> names;
  for (const SweepPoint& point : points) {
    if (std::find(names.begin(), names.end(), point.variant) == names.end()) names.push_back(point.variant);
  }
  return names;
}

const SweepPoint* Sweep::find(const std::string& name, const std::string& variant) const {
  const auto found = std::find_if(points.begin(), points.end(), [&](const SweepPoint& point) {
    return point.variant == variant && point.name == name;
  });
  return found != points.end() ? &*found : nullptr;
}

const SweepPoint* Sweep::fastest(const std::string& name) const {
  const SweepPoint* best = nullptr;
  for (const SweepPoint& point : points) {
    if (point.name == name && point.status == Status::timed && (best == nullptr || point.time_us < best->time_us))
      best = &point;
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
  for (const SweepCase& tried : cases) {
    const auto is_same = [&](const SweepCase& other) { return other.name == tried.name; };
    if (std::none_of(merged.cases.begin(), merged.cases.end(), is_same)) merged.cases.push_back(tried);
  }
  for (const SweepPoint& point : points) {
    const SweepPoint* old = earlier.find(point.name, point.variant);
    if (old == nullptr) {
      merged.points.push_back(point);
    } else if (point.is_finished() || !old->is_finished()) {
      merged.points[old - earlier.points.data()] = point;
    }
  }
  *this = std::move(merged);
}

bool beyond_noise(double a_us, double a_spread, double b_us, double b_spread) {
  return std::max(a_us, b_us) / std::min(a_us, b_us) > 1 + std::max(a_spread + b_spread, 0.02);
}

}  // namespace anywarp::bench
