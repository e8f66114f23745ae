#include <algorithm>
#include <set>
#include <sstream>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using conformance::Status;

constexpr const char* tiers[] = {"native", "tile", "generic"};

/// Distinct names, in the order in which they came.
class Names {
 public:
  /// Returns its place.
  std::size_t push_back(const std::string& name) {
    const auto [place, is_new] = places_.try_emplace(name, names_.size());
    if (is_new) names_.push_back(name);
    return place->second;
  }

  auto begin() const { return names_.begin(); }
  auto end() const { return names_.end(); }

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::size_t> places_;
};

/// What a tier's variants made of one case.
struct CaseLine {
  int passed = 0;
  double worst = 0;
  std::string failure, other;

  void add(const Check& check) {
    passed += check.verdict.status == Status::passed ? 1 : 0;
    worst = std::max(worst, check.verdict.worst);
    if (check.verdict.status == Status::failed)
      failure = fmt::format("{} FAILED, {}", check.variant, check.verdict.detail);
    if (other.empty()) other = fmt::format("{}, {}", to_string(check.verdict.status), check.verdict.detail);
  }

  std::string text() const {
    return !failure.empty() ? failure : passed > 0 ? fmt::format("{} passed, {:.2f}", passed, worst) : other;
  }
};

/// Cases by name. One that any variant failed has not passed.
struct Tally {
  std::map<Status, std::set<std::string>> cases;
  double worst = 0;
  std::map<Status, std::string> first_detail;
  std::map<std::string, CaseLine> lines;

  void add(const Check& check) {
    lines[check.name].add(check);
    cases[check.verdict.status].insert(check.name);
    worst = std::max(worst, check.verdict.worst);
    first_detail.emplace(check.verdict.status, fmt::format("{}: {}", check.name, check.verdict.detail));
  }

  /// Those with this status and none of the statuses that outrank it.
  std::size_t count(Status status) {
    return std::count_if(cases[status].begin(), cases[status].end(), [&](const std::string& name) {
      for (const Status higher : {Status::failed, Status::passed, Status::declined}) {
        if (higher == status) break;
        if (cases[higher].count(name) > 0) return false;
      }
      return true;
    });
  }
  std::size_t run() { return count(Status::passed) + count(Status::failed); }
};

/// All that the files say of one operation, platform and tier.
struct Cell {
  std::map<Evidence, Tally, std::greater<>> tallies;
  std::set<Evidence> builds;
  bool host_only = false;
};

/// A tier's state, and the reason for a failure or a gap, which may be empty.
struct Finding {
  std::string text, reason;
};

Finding gap(const Cell& cell, const std::string& platform, const std::string& tier, bool has_op) {
  if (!has_op) return {"not run", "No result file of this platform has the operation."};
  if (cell.builds.upper_bound(Evidence::stand_in) != cell.builds.end())
    return {"not run", "No check of it is in these files."};
  if (!cell.builds.empty()) return {"not run", "Only a stand-in for the platform's compiler has built it."};
  if (cell.host_only)
    return {"not run", "The Kokkos of this build has no backend for the card, so the tier runs on the host: see cpu."};
  if (tier == "generic") return {"not run", "It was built without Kokkos."};
  if (platform.rfind("cpu", 0) == 0)
    return {"unsupported", tier == "tile" ? "This tier is for GPUs."
                                          : "This build has no native kernel for the CPU; the generic tier serves it."};
  return {"unsupported", "There is no native kernel for this platform; the tile tier serves it."};
}

/// Failures first.
std::vector<std::string> case_lines(const Cell& cell) {
  std::vector<std::string> lines;
  for (const bool failed : {true, false}) {
    for (const auto& [evidence, tally] : cell.tallies) {
      for (const auto& [name, line] : tally.lines) {
        if (line.failure.empty() != failed)
          lines.push_back(fmt::format("{}: {} ({})", name, line.text(), to_string(evidence)));
      }
    }
  }
  return lines;
}

class Matrix {
 public:
  explicit Matrix(const std::vector<Card>& cards) {
    std::istringstream known(ANYWARP_PLATFORMS);
    for (std::string name; known >> name;) platforms_.push_back(name);
    for (const Card& card : cards) {
      const std::string column = card.platform + (card.role == Card::Role::this_run ? " (this run)" : "");
      if (card.role == Card::Role::this_run) leading_.push_back(column);
      for (const Results* file : card.files) add(*file, column);
    }
  }

  CorrectnessMatrix tables() {
    Names columns = leading_;
    std::vector<std::string> absent;
    for (const std::string& platform : platforms_) {
      if (with_files_.count(platform) == 0) {
        absent.push_back(platform);
      } else {
        columns.push_back(platform);
      }
    }
    CorrectnessMatrix matrix{
        {"Correctness: the strongest evidence, and the cases that passed with it",
         {"operation"},
         {},
         {"hardware: on the platform's own chip. proxy: its device code on another GPU. emulated: its source in the "
          "emulator. compiled: built, and not run.",
          "A star marks where a native kernel passed too; the tile and generic tiers serve the rest."}},
        {},
        {"Correctness by tier: evidence, cases passed, worst error as a share of its bound",
         {"operation", "platform", "native", "tile", "generic"}}};
    matrix.compact.header.insert(matrix.compact.header.end(), columns.begin(), columns.end());
    if (!absent.empty())
      matrix.compact.notes.push_back("No result file is of " +
                                     list_names(absent, [](const std::string& name) { return name; }) + ".");

    Names reasons;
    for (const std::string& op : operations_) {
      std::vector<std::string>& row = matrix.compact.rows.emplace_back(1, op);
      for (const std::string& platform : columns) {
        auto& details = matrix.details[{matrix.compact.rows.size() - 1, row.size()}];
        row.push_back(summary(op, platform));
        matrix.by_tier.rows.push_back({op, platform});
        for (const char* tier : tiers) {
          const auto [text, reason] = describe(op, platform, tier);
          matrix.by_tier.rows.back().push_back(
              reason.empty() ? text : fmt::format("{} ({})", text, reasons.push_back(reason) + 1));
          details.push_back({fmt::format("{}: {}. {}", tier, text, reason), case_lines(cells_[{op, platform, tier}])});
        }
      }
    }
    for (const std::string& reason : reasons)
      matrix.by_tier.notes.push_back(fmt::format("({}) {}", matrix.by_tier.notes.size() + 1, reason));
    return matrix;
  }

 private:
  void add(const Results& file, const std::string& platform) {
    platforms_.push_back(platform);
    with_files_.insert(platform);
    for (const BuiltVariant& built : file.variants) {
      operations_.push_back(built.op);
      built_.emplace(built.op, platform);
      Cell& cell = cells_[{built.op, platform, tier_of(built.variant)}];
      if (built.on_platform) {
        cell.builds.insert(file.evidence);
      } else {
        cell.host_only = true;
      }
    }
    for (const Check* check : checks_of_card(file)) {
      operations_.push_back(check->op);
      cells_[{check->op, platform, tier_of(check->variant)}].tallies[file.evidence].add(*check);
    }
  }

  /// A failure shows through any pass, whatever its evidence.
  std::string summary(const std::string& op, const std::string& platform) {
    std::set<std::string_view> failed;
    std::map<Evidence, std::set<std::string_view>, std::greater<>> passed;
    bool compiled = false;
    for (const char* tier : tiers) {
      const Cell& cell = cells_[{op, platform, tier}];
      compiled = compiled || cell.builds.count(Evidence::compiled) > 0;
      for (const auto& [evidence, tally] : cell.tallies) {
        for (const auto& [name, line] : tally.lines) {
          if (!line.failure.empty()) failed.insert(name);
          if (line.passed > 0) passed[evidence].insert(name);
        }
      }
    }
    if (!failed.empty()) return fmt::format("FAILED {}", failed.size());
    if (passed.empty()) return compiled ? "compiled" : "not run";
    const auto& [evidence, cases] = *passed.begin();
    auto& native = cells_[{op, platform, "native"}].tallies;
    const bool has_native = native.count(evidence) > 0 && native[evidence].run() > 0;
    return fmt::format("{} {}{}", to_string(evidence), cases.size(), has_native ? "*" : "");
  }

  Finding describe(const std::string& op, const std::string& platform, const std::string& tier) {
    Cell& cell = cells_[{op, platform, tier}];
    const auto score = [](Evidence evidence, Tally& tally) {
      return fmt::format("{} {}/{}, {:.2f}", to_string(evidence), tally.count(Status::passed), tally.run(),
                         tally.worst);
    };
    for (auto& [evidence, tally] : cell.tallies) {
      if (tally.count(Status::failed) > 0)
        return {"failed: " + score(evidence, tally), tally.first_detail[Status::failed]};
    }
    const bool compiled = cell.builds.count(Evidence::compiled) > 0;
    for (auto& [evidence, tally] : cell.tallies) {
      if (tally.run() == 0) continue;
      std::string text = score(evidence, tally) + (compiled && evidence != Evidence::hardware ? "; compiled" : "");
      if (tally.count(Status::declined) == 0) return {text};
      return {fmt::format("{}; {} declined", text, tally.count(Status::declined)),
              "Sizes or alignments that the native kernel leaves to the tile tier."};
    }
    if (compiled) return {"compiled"};
    return gap(cell, platform, tier, built_.count({op, platform}) > 0);
  }

  Names operations_, platforms_;
  Names leading_;  // The columns of a run that is set beside recorded cards.
  std::set<std::string> with_files_;
  std::set<std::pair<std::string, std::string>> built_;
  std::map<std::tuple<std::string, std::string, std::string>, Cell> cells_;
};

}  // namespace

CorrectnessMatrix correctness_matrix(const std::vector<Card>& cards) { return Matrix(cards).tables(); }

Table check_table(const Results& results) {
  Table table{fmt::format("Checks of {} on {} ({})", results.platform, results.device, to_string(results.evidence)),
              {"operation", "variant", "passed", "failed", "declined", "skipped", "worst/bound"}};
  std::map<std::pair<std::string, std::string>, Tally> tallies;
  for (const Check& check : results.checks) {
    tallies[{check.op, check.variant}].add(check);
    if (check.verdict.status != Status::failed) continue;
    table.notes.push_back(
        fmt::format("FAILED {} {} {}: {}", check.op, check.name, check.variant, check.verdict.detail));
  }
  for (const BuiltVariant& built : results.variants) {
    const auto found = tallies.find({built.op, built.variant});
    if (found == tallies.end()) continue;
    Tally& tally = found->second;
    table.rows.push_back({built.op, built.variant + (built.on_platform ? "" : " (on the host)")});
    for (const Status status : {Status::passed, Status::failed, Status::declined, Status::skipped}) {
      table.rows.back().push_back(std::to_string(tally.count(status)));
    }
    table.rows.back().push_back(fmt::format("{:.3f}", tally.worst));
    if (tally.run() == 0) {
      table.notes.push_back(fmt::format("{} did not run. {}", built.variant, tally.first_detail.begin()->second));
    }
  }
  return table;
}

}  // namespace anywarp::bench
