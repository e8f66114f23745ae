#include <algorithm>
#include <filesystem>

#include "bench/report/report.hpp"
#include "bench/timer.hpp"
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

class Tuner {
 public:
  explicit Tuner(const TuneOptions& options) : options_(options), results_(bench::Results::of_device()) {
    plan_options_.shared_memory_limit = options.shared_memory_limit;
    sweep() = {options.op, options.shared_memory_limit};
    require_writable(options.json);
    require_writable(options.write);
    if (!options.write.empty() && std::filesystem::exists(options.write)) rules_ = Rules::load(options.write);
    if (!options.json.empty() && std::filesystem::is_regular_file(options.json)) resume();
  }

  void measure(const Case& timed, Progress& progress) {
    conformance::Trial trial(timed);
    const Call call = trial.instance(default_device().kind).call();
    const SweepCase tried = enter(timed, call);
    std::optional<bench::ColdCall> cold;
    for (const Variant* variant : candidates(call, tried)) {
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
    choose_rule(tried, call.operation().sizes(OpRef{call.op()}));
  }

  int finish() {
    for (const bench::Table& table : bench::sweep_tables(results_)) fmt::print("{}\n", table.text());
    fmt::print("{}", bench::sweep_lines(sweep()));
    if (!options_.write.empty()) {
      write_file(options_.write, rules_.text());
      fmt::print("\n{} rules beat the default by more than the noise, and are in {}\n", rules_made_, options_.write);
    }
    const auto is_wrong = [](const SweepPoint& point) {
      return point.status == Status::failed || point.status == Status::crashed;
    };
    return std::any_of(sweep().points.begin(), sweep().points.end(), is_wrong) ? check_failed : done;
  }

 private:
  bench::Sweep& sweep() { return results_.sweep; }

  void save() const {
    if (!options_.json.empty()) results_.save(options_.json);
  }

  void resume() {
    const bench::Results earlier = bench::Results::load(options_.json);
    if (!earlier.sweep.op.empty() &&
        (earlier.sweep.op != options_.op || earlier.sweep.shared_memory_limit != options_.shared_memory_limit)) {
      fail("cannot resume {}: it is a sweep of {} with a limit of {} bytes; name another file", options_.json,
           earlier.sweep.op, earlier.sweep.shared_memory_limit);
    }
    const bench::Sweep fresh = sweep();
    results_.sweep = {};
    results_.add_earlier(earlier, options_.json);
    if (sweep().op.empty()) sweep() = fresh;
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

  /// The baseline first, and the default whatever the options leave out.
  std::vector<const Variant*> candidates(const Call& call, const SweepCase& tried) const {
    const bool follows_rows = options_.columns.empty() && options_.op.find("attention") != std::string::npos;
    std::vector<const Variant*> chosen;
    for (const Variant& variant : call.operation().variants) {
      const bool in_grid = variant.runs_on == default_device().kind && variant.is_named(options_.variant) &&
                           has_one_of(variant.name, "bm", options_.rows) &&
                           has_one_of(variant.name, "w", options_.warps) &&
                           has_one_of(variant.name, "bn", follows_rows ? options_.rows : options_.columns);
      if (variant.name == tried.baseline) {
        chosen.insert(chosen.begin(), &variant);
      } else if (in_grid || variant.name == tried.usual) {
        chosen.push_back(&variant);
      }
    }
    return chosen;
  }

  /// The point to fill in; null if an earlier run settled it.
  SweepPoint* begin(const std::string& name, const std::string& variant) {
    auto* point = const_cast<SweepPoint*>(sweep().find(name, variant));
    if (point == nullptr) return &sweep().points.emplace_back(SweepPoint{name, variant});
    if (point->status == Status::restarted)
      *point = {name, variant, Status::crashed, 0, 0, "two runs ended while it ran"};
    if (point->status != Status::started) return nullptr;
    point->status = Status::restarted;
    return point;
  }

  void choose_rule(const SweepCase& tried, const Sizes& sizes) {
    const SweepPoint* best = sweep().fastest(tried.name);
    const SweepPoint* usual = sweep().find(tried.name, tried.usual);
    if (best == nullptr) return;
    rules_.forget(options_.op, results_.device, sizes);
    const bool comparable = usual->status == Status::timed;
    if (comparable && !bench::beyond_noise(best->time_us, best->spread, usual->time_us, usual->spread)) return;
    rules_.add({options_.op, results_.device, best->variant, Rule::around(sizes),
                comparable ? usual->time_us / best->time_us : 0});
    ++rules_made_;
  }

  const TuneOptions& options_;
  PlanOptions plan_options_;
  bench::Results results_;
  Rules rules_;
  int rules_made_ = 0;
};

}  // namespace

int tune(const TuneOptions& options) {
  if (!find_operation(options.op).sizes)
    fail("{} has no tile parameters; the attentions and the GEMMs have", options.op);
  if (options.names_model && options.op != "paged_attention")
    fail("the model's options are for paged_attention; give {} a --shape", options.op);
  if (!options.json.empty() && options.json == options.write) fail("--json and --write name the same file");
  const std::vector<Case> cases = chosen_cases(cases_of(options), options);
  if (build().target == Target::emulated) fail("the emulator gives no times; `anywarp count` gives its counts");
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
