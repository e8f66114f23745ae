#include <algorithm>
#include <set>

#include "bench/report/report.hpp"
#include "bench/timer.hpp"
#include "cli/outputs.hpp"
#include "cli/progress.hpp"
#include "cli/suite.hpp"
#include "core/files.hpp"
#include "core/rules.hpp"
#include "core/selection.hpp"
#include "kernels/registry.hpp"
#include "tests/conformance/catalogue.hpp"

namespace anywarp::cli {
namespace {

using bench::SweepCase;
using bench::SweepPoint;
using conformance::Case;
using Status = SweepPoint::Status;

constexpr const char* attention_baseline = "tile.bm_64.bn_64.w_4";

std::vector<Case> cases_of(const TuneOptions& options) {
  std::vector<Case> cases;
  cases.reserve(options.shapes.size() + options.prefixes.size());
  for (const std::string& shape : options.shapes) cases.push_back(conformance::case_of_shape(options.op, shape));
  if (!cases.empty()) return cases;
  if (options.op != "paged_attention") return conformance::cases_to_time(options.op, options.suite);
  for (const std::int64_t prefix : options.prefixes) {
    std::map<std::string, std::int64_t> sizes = options.model;
    sizes["ctx"] = prefix;
    cases.push_back(conformance::case_of_sizes(options.op, sizes));
  }
  return cases;
}

/// A variant that has no such parameter is kept.
bool has_one_of(const std::string& variant, const std::string& parameter, const std::vector<int>& values) {
  const std::string name = variant + ".";
  return values.empty() || name.find("." + parameter + "_") == std::string::npos ||
         std::any_of(values.begin(), values.end(), [&](int value) {
           return name.find(fmt::format(".{}_{}.", parameter, value)) != std::string::npos;
         });
}

bool in_grid(const Variant& variant, const TuneOptions& options) {
  const bool follows_rows = options.columns.empty() && options.op.find("attention") != std::string::npos;
  return variant.runs_on == default_device().kind && variant.is_named(options.variant) &&
         has_one_of(variant.name, "bm", options.rows) && has_one_of(variant.name, "w", options.warps) &&
         has_one_of(variant.name, "bn", follows_rows ? options.rows : options.columns);
}

Rules rules_in(const std::string& path) { return holds_data(path) ? Rules::load(path) : Rules(); }

class Tuner {
 public:
  explicit Tuner(const TuneOptions& options) : options_(options), results_(bench::Results::of_device()) {
    plan_options_.shared_memory_limit = options.shared_memory_limit;
    sweep().op = options.op;
    sweep().shared_memory_limit = options.shared_memory_limit;
    const auto is_rule_file = [&](const std::string& path) {
      earlier_rules_ = Rules::load(path);
      return true;
    };
    require_safe(
        {result_output(options.json), {"--write", options.write, "a rule file of this platform", is_rule_file}});
    if (holds_data(options.json)) resume();
  }

  void measure(const Case& timed, Progress& progress) {
    conformance::Trial trial(timed);
    const Call call = trial.instance(default_device().kind).call();
    const SweepCase tried = enter(timed, call);
    const Sizes sizes = call.operation().sizes(OpRef{call.op()});
    std::optional<bench::ColdCall> cold;
    for (const Variant* variant : candidates(call, tried, sizes)) {
      progress.show(fmt::format("{} {}", timed.name, variant->name));
      SweepPoint* point = begin(timed.name, variant->name);
      if (point == nullptr) continue;
      point->detail = obstacle(*variant, call.op(), default_device(), plan_options_);
      if (!point->detail.empty()) {
        point->status = Status::declined;
        continue;
      }
      save();
      const conformance::Verdict verdict = trial.check(*variant);
      if (verdict.status != conformance::Status::passed) {
        *point = {timed.name, variant->name, Status::failed, 0, 0, verdict.detail};
        cold.reset();  // Its tensors were replaced.
        save();
        // After some faults a GPU refuses all work until the process ends. This then throws, and a new run resumes.
        trial.instance(default_device().kind).stream().synchronize();
        continue;
      }
      const conformance::Instance& instance = trial.instance(default_device().kind);
      if (!cold) cold.emplace(instance.call(), instance.stream());
      const bench::Time time = cold->time(variant->name, {options_.warm_ups, options_.repeats});
      *point = {timed.name, variant->name, Status::timed, time.us, time.spread};
    }
    save();
    measured_.emplace_back(tried, sizes);
  }

  int finish() {
    for (const bench::Table& table : bench::sweep_tables(results_)) fmt::print("{}\n", table.text());
    fmt::print("{}", bench::sweep_lines(sweep()));
    if (!options_.write.empty()) {
      // Read again, since another run may have written its own rules meanwhile.
      const FileLock lock(options_.write);
      Rules rules = rules_in(options_.write);
      int made = 0;
      for (const auto& [tried, sizes] : measured_) made += revise(rules, tried, sizes) ? 1 : 0;
      rules.save(options_.write);
      fmt::print("\n{} rules beat the default by more than the noise, and are in {}\n", made, options_.write);
    }
    const auto is_wrong = [](const SweepPoint& point) {
      return point.status == Status::failed || point.status == Status::crashed;
    };
    return std::any_of(sweep().points().begin(), sweep().points().end(), is_wrong) ? check_failed : done;
  }

 private:
  bench::Sweep& sweep() { return results_.sweep; }

  void save() const {
    SuiteOptions file;
    file.json = options_.json;
    file.append = true;
    save_results(results_, file);
  }

  /// Takes only the sweep: saving older copies of the file's other records could undo another run's.
  void resume() {
    bench::Results merged = results_;
    merged.add_earlier(bench::Results::load(options_.json), options_.json);
    sweep() = merged.sweep;
  }

  SweepCase enter(const Case& timed, const Call& call) {
    const std::string usual = default_variant(call.operation(), call.op(), default_device(), plan_options_).name;
    const auto& variants = call.operation().variants;
    const bool has_baseline = std::any_of(variants.begin(), variants.end(), [&](const Variant& variant) {
      return variant.name == attention_baseline &&
             obstacle(variant, call.op(), default_device(), plan_options_).empty();
    });
    SweepCase tried{timed.name, timed.shape, has_baseline ? attention_baseline : usual, usual};
    const auto is_same = [&](const SweepCase& earlier) { return earlier.name == tried.name; };
    if (std::none_of(sweep().cases.begin(), sweep().cases.end(), is_same)) sweep().cases.push_back(tried);
    return tried;
  }

  /// The baseline first, and whatever the options leave out, the default and those whose rules are at stake.
  std::vector<const Variant*> candidates(const Call& call, const SweepCase& tried, const Sizes& sizes) const {
    const std::set<std::string> ruled = earlier_rules_.variants_for(options_.op, results_.device, sizes);
    std::vector<const Variant*> chosen;
    for (const Variant& variant : call.operation().variants) {
      if (variant.name == tried.baseline) {
        chosen.insert(chosen.begin(), &variant);
      } else if (in_grid(variant, options_) || variant.name == tried.usual || ruled.count(variant.name) > 0) {
        chosen.push_back(&variant);
      }
    }
    return chosen;
  }

  /// The point to fill in; null if an earlier run settled it.
  SweepPoint* begin(const std::string& name, const std::string& variant) {
    const SweepPoint* earlier = sweep().find(name, variant);
    if (earlier == nullptr) return &sweep().put({name, variant});
    if (earlier->status == Status::started) return &sweep().put({name, variant, Status::restarted});
    if (earlier->status == Status::restarted)
      sweep().put({name, variant, Status::crashed, 0, 0, "two runs ended while it ran"});
    return nullptr;
  }

  /// Returns whether the case has a winner, and so a new rule.
  bool revise(Rules& rules, const SweepCase& tried, const Sizes& sizes) {
    const SweepPoint* best = sweep().fastest(tried.name);
    const SweepPoint* usual = sweep().find(tried.name, tried.usual);
    if (best == nullptr) return false;
    const bool comparable = usual->status == Status::timed;
    const bool wins = !comparable || bench::beyond_noise(best->time_us, best->spread, usual->time_us, usual->spread);
    // With no winner, the sweep says nothing against a variant that it could not run.
    std::set<std::string> beaten;
    for (const std::string& variant : rules.variants_for(options_.op, results_.device, sizes)) {
      const SweepPoint* point = sweep().find(tried.name, variant);
      if (wins || (point != nullptr && point->status != Status::declined)) beaten.insert(variant);
    }
    rules.narrow(options_.op, results_.device, sizes, beaten);
    if (wins) {
      rules.add({options_.op, results_.device, best->variant, Rule::around(sizes),
                 comparable ? usual->time_us / best->time_us : 0});
    }
    return wins;
  }

  const TuneOptions& options_;
  PlanOptions plan_options_;
  bench::Results results_;
  Rules earlier_rules_;
  std::vector<std::pair<SweepCase, Sizes>> measured_;
};

}  // namespace

int tune(const TuneOptions& options) {
  if (!find_operation(options.op).sizes)
    fail("{} has no tile parameters; the attentions and the GEMMs have", options.op);
  if (options.names_model && options.op != "paged_attention")
    fail("the model's options are for paged_attention; give {} a --shape", options.op);
  const std::vector<Case> cases = chosen_cases(cases_of(options), options);
  if (build().target == Target::emulated) fail("the emulator gives no times; `anywarp count` gives its counts");
  const std::vector<Variant>& built = find_operation(options.op).variants;
  if (std::none_of(built.begin(), built.end(), [&](const Variant& variant) { return in_grid(variant, options); }))
    fail("no variant of {} for this device fits --variant, --block, --block-n and --warps; scripts/tune builds a grid",
         options.op);
  for (const Case& timed : cases) require_room(timed);
  Tuner tuner(options);
  {
    Progress progress(cases.size());
    for (const Case& timed : cases) {
      progress.next("preparing " + timed.name);
      tuner.measure(timed, progress);
    }
  }
  return tuner.finish();
}

}  // namespace anywarp::cli
