#include <algorithm>
#include <map>
#include <tuple>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using conformance::Status;

/// One case's records in the two files.
template <class Record>
struct Versions {
  std::vector<const Record*> before, now;

  template <class Test>
  static const Record* first(const std::vector<const Record*>& records, Test test) {
    const auto found = std::find_if(records.begin(), records.end(), [&](const Record* own) { return test(*own); });
    return found != records.end() ? *found : nullptr;
  }

  static const Record* of_variant(const std::vector<const Record*>& records, const std::string& variant) {
    return first(records, [&](const Record& own) { return own.variant == variant; });
  }

  /// The same variant's, or else that of a newcomer of its tier: `bench` records only each tier's best, which tuning
  /// changes. A newcomer succeeds one record. Null if there is none.
  const Record* successor(const Record& was) {
    if (const Record* same = of_variant(now, was.variant)) return same;
    const Record* newcomer = first(now, [&](const Record& own) {
      return tier_of(own.variant) == tier_of(was.variant) && of_variant(before, own.variant) == nullptr &&
             of_variant(taken, own.variant) == nullptr;
    });
    if (newcomer != nullptr) taken.push_back(newcomer);
    return newcomer;
  }

  std::vector<const Record*> taken;
};

/// By operation and case, without the peers.
template <class Record>
auto versions_of(const std::vector<Record>& before, const std::vector<Record>& now) {
  std::map<std::pair<std::string, std::string>, Versions<Record>> cases;
  for (const Record& record : before) {
    if (tier_of(record.variant) != "peer") cases[{record.op, record.name}].before.push_back(&record);
  }
  for (const Record& record : now) {
    if (tier_of(record.variant) != "peer") cases[{record.op, record.name}].now.push_back(&record);
  }
  return cases;
}

bool ran(const Check& check) {
  return check.verdict.status == Status::passed || check.verdict.status == Status::failed;
}

class Comparison {
 public:
  Comparison(const Results& before, const Results& now, bool partial)
      : found_{{fmt::format("Changes from {} on {} to {} on {}", before.commit, before.device, now.commit, now.device),
                {"case", "variant", "us before", "us now", "speed-up", "change"}}},
        partial_(partial) {
    for (auto& [key, versions] : versions_of(before.timings, now.timings)) compare(versions);
    for (auto& [key, versions] : versions_of(before.checks, now.checks)) compare(versions);
  }

  Changes finish() {
    if (compared_ == 0) fail("the two result files have no case and variant in common that ran");
    for (const auto& [key, cases] : lost_) {
      const auto& [what, op, variant] = key;
      found_.table.notes.push_back(fmt::format("{} {} {}: {}{}", what, op, variant, cases.front(),
                                               cases.size() > 1 ? fmt::format(" and {} more", cases.size() - 1) : ""));
    }
    if (absent_ > 0) {
      found_.table.notes.push_back(fmt::format("{} earlier passes and times have no later one{}.", absent_,
                                               partial_ ? "" : "; if only part was run again, add --partial"));
    }
    found_.table.notes.emplace_back(
        "* is the variant that plan picks. A change is marked when it is over 2%, and over both spreads together.");
    return found_;
  }

 private:
  void compare(Versions<Timing>& versions) {
    // What `plan` picks is compared whatever its name, since that is what a program gets.
    const Timing* picked = Versions<Timing>::first(versions.now, [](const Timing& own) { return own.selected; });
    for (const Timing* was : versions.before) {
      const Timing* timing = was->selected && picked != nullptr ? picked : versions.successor(*was);
      if (timing == nullptr) {
        note_absent("TIME GONE", *was);
        continue;
      }
      ++compared_;
      const bool changed = beyond_noise(was->time_us, was->spread, timing->time_us, timing->spread);
      const bool slower = changed && timing->time_us > was->time_us;
      found_.regressions += slower ? 1 : 0;
      found_.table.rows.push_back({timing->name, (was->selected && timing->selected ? "* " : "") + timing->variant,
                                   figure(was->time_us), figure(timing->time_us),
                                   fmt::format("{:.3f}", was->time_us / timing->time_us),
                                   slower    ? "SLOWER"
                                   : changed ? "faster"
                                             : ""});
    }
  }

  void compare(Versions<Check>& versions) {
    for (const Check* was : versions.before) {
      const bool passed = was->verdict.status == Status::passed;
      const Check* check = passed ? versions.successor(*was) : Versions<Check>::of_variant(versions.now, was->variant);
      if (check == nullptr) {
        if (passed) note_absent("PASS GONE", *was);
        continue;
      }
      compared_ += passed || ran(*check) ? 1 : 0;
      if (passed && !ran(*check))
        note_lost(check->verdict.status == Status::declined ? "NOW DECLINED" : "NOW SKIPPED", *check);
    }
    for (const Check* check : versions.now) {
      const Check* was = Versions<Check>::of_variant(versions.before, check->variant);
      if (check->verdict.status != Status::failed || (was != nullptr && was->verdict.status == Status::failed))
        continue;
      ++found_.regressions;
      found_.table.notes.push_back(
          fmt::format("NOW FAILS {} {} {}: {}", check->op, check->name, check->variant, check->verdict.detail));
    }
  }

  template <class Record>
  void note_absent(const char* what, const Record& was) {
    ++absent_;
    if (!partial_) note_lost(what, was);
  }

  template <class Record>
  void note_lost(const char* what, const Record& record) {
    ++found_.regressions;
    lost_[{what, record.op, record.variant}].push_back(record.name);
  }

  Changes found_;
  bool partial_;
  int compared_ = 0;
  int absent_ = 0;
  std::map<std::tuple<std::string, std::string, std::string>, std::vector<std::string>> lost_;  // Cases, by note.
};

}  // namespace

Changes changes(const Results& before, const Results& now, bool partial) {
  return Comparison(before, now, partial).finish();
}

}  // namespace anywarp::bench
