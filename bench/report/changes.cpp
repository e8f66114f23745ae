#include <map>
#include <tuple>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using Key = std::tuple<std::string, std::string, std::string>;

/// By variant; and what `plan` picks under a name of its own, since that is what a program gets.
std::map<Key, const Timing*> timings_of(const Results& results) {
  std::map<Key, const Timing*> timings;
  for (const Timing& timing : results.timings) {
    if (tier_of(timing.variant) != "peer")
      timings[{timing.op, timing.name, timing.selected ? "" : timing.variant}] = &timing;
  }
  return timings;
}

}  // namespace

Changes changes(const Results& before, const Results& now) {
  Changes found{{fmt::format("Changes from {} on {} to {} on {}", before.commit, before.device, now.commit, now.device),
                 {"case", "variant", "us before", "us now", "speed-up", "change"}}};
  std::map<Key, const Timing*> earlier = timings_of(before);
  int compared = 0;
  for (const auto& [key, timing] : timings_of(now)) {
    const auto old = earlier.extract(key);
    if (old.empty()) continue;
    ++compared;
    const Timing& was = *old.mapped();
    const bool changed = beyond_noise(was.time_us, was.spread, timing->time_us, timing->spread);
    const bool slower = changed && timing->time_us > was.time_us;
    found.regressions += slower ? 1 : 0;
    found.table.rows.push_back({timing->name, (timing->selected ? "* " : "") + timing->variant, figure(was.time_us),
                                figure(timing->time_us), fmt::format("{:.3f}", was.time_us / timing->time_us),
                                slower    ? "SLOWER"
                                : changed ? "faster"
                                          : ""});
  }
  std::map<Key, conformance::Status> statuses;
  for (const Check& check : before.checks) statuses[{check.op, check.name, check.variant}] = check.verdict.status;
  for (const Check& check : now.checks) {
    const auto old = statuses.find({check.op, check.name, check.variant});
    compared += old != statuses.end() ? 1 : 0;
    if (check.verdict.status != conformance::Status::failed ||
        (old != statuses.end() && old->second == check.verdict.status))
      continue;
    ++found.regressions;
    found.table.notes.push_back(
        fmt::format("NOW FAILS {} {} {}: {}", check.op, check.name, check.variant, check.verdict.detail));
  }
  if (compared == 0) fail("the two result files have no case and variant in common");
  found.table.notes.emplace_back(
      "* is the variant that plan picks. A change is marked when it is over 2%, and over both spreads together.");
  if (!earlier.empty()) found.table.notes.push_back(fmt::format("{} earlier times have no later one.", earlier.size()));
  return found;
}

}  // namespace anywarp::bench
