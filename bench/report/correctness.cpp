#include <algorithm>
#include <set>
#include <sstream>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using conformance::Status;

template <class Item>
std::size_t add_once(std::vector<Item>& items, const Item& item) {
  const auto found = std::find(items.begin(), items.end(), item);
  if (found != items.end()) return found - items.begin();
  items.push_back(item);
  return items.size() - 1;
}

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

std::pair<std::string, std::string> gap(const Cell& cell, const std::string& platform, const std::string& tier,
                                        const std::set<Evidence>& files, bool has_op) {
  if (files.empty()) return {"not run", "No result file is of this platform."};
  if (!has_op) return {"not run", "No result file of this platform has the operation."};
  if (cell.builds.upper_bound(Evidence::stand_in) != cell.builds.end())
    return {"not run", "No check of it is in these files."};
  if (!cell.builds.empty()) return {"not run", "Only a stand-in for the platform's compiler has built it."};
  if (cell.host_only)
    return {"not run", "The Kokkos of this build has no backend for the card, so the tier runs on the host: see cpu."};
  if (tier == "generic") return {"not run", "It was built without Kokkos."};
  if (platform == "cpu") return {"unsupported", "This tier is for GPUs."};
  return {"unsupported", "There is no native kernel for this platform; the tile tier serves it."};
}

class Matrix {
 public:
  explicit Matrix(const std::vector<Results>& files) {
    std::istringstream known(ANYWARP_PLATFORMS);
    for (std::string name; known >> name;) platforms_.push_back(name);
    for (const Results& file : files) add(file);
  }

  CorrectnessMatrix table() {
    decltype(CorrectnessMatrix::cases) cases;
    Table table{"Correctness: evidence, cases passed, worst error as a share of its bound",
                {"operation", "platform", "native", "tile", "generic"}};
    for (const std::string& op : operations_) {
      for (const std::string& platform : platforms_) {
        table.rows.push_back({op, platform});
        for (const char* tier : {"native", "tile", "generic"}) {
          for (const auto& [evidence, tally] : cells_[{op, platform, tier}].tallies) {
            for (const auto& [name, line] : tally.lines) {
              cases[{table.rows.size() - 1, table.rows.back().size()}].push_back(
                  fmt::format("{}: {} ({})", name, line.text(), to_string(evidence)));
            }
          }
          table.rows.back().push_back(describe(op, platform, tier));
        }
      }
    }
    for (std::size_t i = 0; i < reasons_.size(); ++i) table.notes.push_back(fmt::format("({}) {}", i + 1, reasons_[i]));
    return {table, cases};
  }

 private:
  void add(const Results& file) {
    add_once(platforms_, file.platform);
    evidence_[file.platform].insert(file.evidence);
    std::set<std::pair<std::string, std::string>> on_host;
    for (const BuiltVariant& built : file.variants) {
      add_once(operations_, built.op);
      built_.emplace(built.op, file.platform);
      Cell& cell = cells_[{built.op, file.platform, tier_of(built.variant)}];
      if (built.on_platform) {
        cell.builds.insert(file.evidence);
      } else {
        cell.host_only = true;
        on_host.emplace(built.op, built.variant);
      }
    }
    for (const Check& check : file.checks) {
      add_once(operations_, check.op);
      // A pass on the host says nothing of the card; a failure must show wherever it happened.
      if (on_host.count({check.op, check.variant}) > 0 && check.verdict.status != Status::failed) continue;
      cells_[{check.op, file.platform, tier_of(check.variant)}].tallies[file.evidence].add(check);
    }
  }

  std::string noted(const std::string& text, const std::string& reason) {
    return fmt::format("{} ({})", text, add_once(reasons_, reason) + 1);
  }

  std::string describe(const std::string& op, const std::string& platform, const std::string& tier) {
    Cell& cell = cells_[{op, platform, tier}];
    const auto score = [](Evidence evidence, Tally& tally) {
      return fmt::format("{} {}/{}, {:.2f}", to_string(evidence), tally.count(Status::passed), tally.run(),
                         tally.worst);
    };
    for (auto& [evidence, tally] : cell.tallies) {
      if (tally.count(Status::failed) > 0)
        return noted("failed: " + score(evidence, tally), tally.first_detail[Status::failed]);
    }
    const bool compiled = cell.builds.count(Evidence::compiled) > 0;
    for (auto& [evidence, tally] : cell.tallies) {
      if (tally.run() == 0) continue;
      std::string text = score(evidence, tally) + (compiled && evidence != Evidence::hardware ? "; compiled" : "");
      if (tally.count(Status::declined) == 0) return text;
      return noted(fmt::format("{}; {} declined", text, tally.count(Status::declined)),
                   "Sizes or alignments that the native kernel leaves to the tile tier.");
    }
    if (compiled) return "compiled";
    const auto [label, reason] = gap(cell, platform, tier, evidence_[platform], built_.count({op, platform}) > 0);
    return noted(label, reason);
  }

  std::vector<std::string> operations_;
  std::vector<std::string> platforms_;
  std::vector<std::string> reasons_;
  std::map<std::string, std::set<Evidence>> evidence_;
  std::set<std::pair<std::string, std::string>> built_;
  std::map<std::tuple<std::string, std::string, std::string>, Cell> cells_;
};

}  // namespace

CorrectnessMatrix correctness_matrix(const std::vector<Results>& files) { return Matrix(files).table(); }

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
