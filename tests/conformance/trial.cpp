#include "tests/conformance/trial.hpp"

#include <future>

#include "core/fail.hpp"
#include "core/selection.hpp"
#include "tests/conformance/compare.hpp"
#include "tests/conformance/emulation.hpp"

namespace anywarp::conformance {
namespace {

// An integer output could equal one poison by right, but not both.
constexpr unsigned char poisons[] = {GuardedTensor::nan_poison, 0x5a};

void require_same_bits(const Outputs& before, const Outputs& now, const char* when) {
  for (const auto& [name, values] : before) {
    const std::string fault = first_difference(values, now.at(name));
    if (!fault.empty()) fail("{}: other bits {}; {}", name, when, fault);
  }
}

void require_within_bounds(const Outputs& outputs, const Expectations& expected, Verdict& verdict) {
  for (const auto& [name, values] : outputs) {
    const Comparison comparison = compare(values, expected.at(name));
    verdict.worst = std::max(verdict.worst, comparison.worst);
    if (!comparison.fault.empty()) fail("{}: {}", name, comparison.fault);
  }
}

void require_unaffected_bits(const Outputs& before, const Outputs& now, const Expectations& expected_before,
                             const Expectations& expected_now) {
  for (const auto& [name, values] : before) {
    const std::vector<double>& old_reference = expected_before.at(name).value;
    const std::vector<double>& new_reference = expected_now.at(name).value;
    const std::string fault =
        first_difference(values, now.at(name), [&](i64 i) { return old_reference[i] == new_reference[i]; });
    if (!fault.empty()) fail("{}: changed by an input that it does not depend on; {}", name, fault);
  }
}

void require_refusal(const char* what, const std::string& words, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) return;
    throw;
  }
  fail("{} took a bad index, and should have said \"{}\"", what, words);
}

void require_bad_index_named(const std::string& words, const detail::AnyPlan& plan, Instance& instance) {
  instance.reset(plan, poisons[0]);
  require_refusal("validate", words, [&] { detail::validate(instance.call().operation(), instance.call().op()); });
  if (instance.stream().device().is_gpu()) return;
  const Outputs before = instance.outputs();
  require_refusal("a run on the host", words, [&] { instance.enqueue(plan); });
  require_same_bits(before, instance.outputs(), "after a refused run");
}

/// A driver binds its context to a thread lazily, so each of these is the first call that its thread makes.
Outputs run_as_first_calls(const Variant& variant, Instance& instance) {
  std::optional<detail::AnyPlan> plan;
  std::async(std::launch::async, [&] { plan = instance.call().plan({variant.name}); }).get();
  instance.reset(*plan, poisons[0]);
  std::async(std::launch::async, [&] { instance.enqueue(*plan); }).get();
  return instance.outputs();
}

/// The last is of the plainest tier, and the most general in it.
const Variant& witness_for(const Operation& operation, const Variant& tried, const Instance& instance) {
  for (auto other = operation.variants.rbegin(); other != operation.variants.rend(); ++other) {
    if (other->name != tried.name && obstacle(*other, instance.call().op(), instance.stream().device(), {}).empty())
      return *other;
  }
  fail("no second variant can check the elements that the reference leaves out");
}

const char* reason_to_skip(const Case& tried, const Variant& variant) {
  if (!tried.large) return nullptr;
  if (build().target == Target::emulated) return "too large for the emulator";
  if (variant.runs_on != default_device().kind)
    return "it runs on the host here; the cpu platform checks it at this size";
  return nullptr;
}

}  // namespace

const char* to_string(Status status) {
  switch (status) {
    case Status::passed: return "passed";
    case Status::failed: return "failed";
    case Status::declined: return "declined";
    case Status::skipped: return "skipped";
  }
  return "unknown";
}

const Problem& Trial::problem() {
  if (!problem_) problem_ = case_.make();
  return *problem_;
}

const Expectations& Trial::expected() {
  if (!expected_) expected_ = problem().reference();
  return *expected_;
}

Instance& Trial::instance(Device::Kind kind) {
  const Device device{kind, 0};
  usable_device(device);
  return instances_.try_emplace(kind, *case_.operation, problem(), device).first->second;
}

Verdict Trial::check(const Variant& variant, bool with_measures) {
  if (const char* reason = reason_to_skip(case_, variant)) return {Status::skipped, 0, reason};
  Instance& tensors = instance(variant.runs_on);
  const std::string reason = obstacle(variant, tensors.call().op(), tensors.stream().device(), {});
  if (!reason.empty()) return {Status::declined, 0, reason};
  expected();

  Verdict verdict;
  try {
    examine(variant, tensors, verdict, with_measures);
  } catch (const Error& error) {
    verdict.status = Status::failed;
    verdict.detail = error.what();
    instances_.erase(variant.runs_on);  // The next variant gets whole inputs and guards.
  }
  emulation::choose_order(0);
  return verdict;
}

void Trial::examine(const Variant& variant, Instance& instance, Verdict& verdict, bool with_measures) {
  const Drill& drill = case_.drill;
  const Device device = instance.stream().device();
  // Later runs get no more workspace than the variant says that it uses.
  detail::AnyPlan plan = instance.call().plan({variant.name});
  std::function<void()> enqueue = [&] { instance.enqueue(plan); };
  if (!problem().bad_index.empty()) {
    require_bad_index_named(problem().bad_index, plan, instance);
    if (!device.is_gpu()) enqueue = [&] { instance.enqueue_unchecked(variant); };
  }
  if (drill.captured) {
    instance.reset(plan, poisons[0]);
    enqueue = instance.stream().capture(enqueue);
  }
  const bool may_start_early = build().platform.overlaps_launches && device.is_gpu() && !case_.large && !drill.captured;
  const auto run = [&](int number) {
    emulation::choose_order(number);
    if (number == 1 && !drill.captured) plan = plan.narrowed();
    instance.reset(plan, poisons[number % 2]);
    may_start_early&& number > 0 ? instance.enqueue_behind_writer(plan) : enqueue();
    Outputs outputs = instance.outputs();
    if (const std::string fault = instance.damage(); !fault.empty()) throw Error(fault);
    return outputs;
  };

  const Outputs first = run(0);
  require_within_bounds(first, expected(), verdict);
  require_same_bits(first, run(1), "in a second run");
  if (may_start_early && variant.tier() == "native" && case_.operation->has_attribute("constant_weights")) {
    instance.declare_weights_constant(true);
    require_same_bits(first, run(2), "with constant weights");
    instance.declare_weights_constant(false);
  }
  require_agreement(variant, instance, first);
  if (with_measures && problem().measures) verdict.measures = problem().measures(first, expected());

  if (drill.threads > 0) {
    require_same_bits(first, run_as_first_calls(variant, instance), "as a thread's first call");
    run_on_threads(plan, device, first);
  }
  if (drill.changed) {
    const Problem changed = drill.changed();
    const Expectations expected_now = changed.reference();
    instance.load(changed);
    const Outputs now = run(2);
    require_within_bounds(now, expected_now, verdict);
    require_unaffected_bits(first, now, expected(), expected_now);
    instance.load(problem());
  }
}

void Trial::require_agreement(const Variant& variant, Instance& instance, const Outputs& outputs) {
  for (const auto& [name, values] : outputs) {
    if (expected().at(name).sampled.empty()) continue;
    if (witness_name_.empty() || witness_name_ == variant.name) {
      const detail::AnyPlan plan = instance.call().plan({witness_for(*case_.operation, variant, instance).name});
      instance.reset(plan, poisons[0]);
      instance.enqueue(plan);
      witness_ = instance.outputs();
      witness_name_ = plan.variant();
    }
    const std::string fault = first_disagreement(values, witness_.at(name), expected().at(name));
    if (!fault.empty()) fail("{}: this and {} disagree; {}", name, witness_name_, fault);
  }
}

void Trial::run_on_threads(const detail::AnyPlan& plan, Device device, const Outputs& serial) {
  emulation::choose_order(2);
  on_threads(case_.drill.threads, [&](int /*thread*/) {
    Instance own(*case_.operation, *problem_, device);
    for (int run = 0; run < case_.drill.runs; ++run) {
      own.reset(plan, poisons[run % 2]);
      own.enqueue(plan);
      require_same_bits(serial, own.outputs(), "in a repeated run");
    }
  });
}

}  // namespace anywarp::conformance
