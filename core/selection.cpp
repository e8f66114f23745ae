#include "core/selection.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "core/fail.hpp"
#include "core/locks.hpp"
#include "core/rules.hpp"

namespace anywarp {
namespace {

bool logging() {
  const char* setting = std::getenv("ANYWARP_LOG");
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

std::string device_obstacle(const Variant& variant, const void* op, Device device, const PlanOptions& options) {
  if (variant.runs_on != device.kind) {
    return fmt::format("it takes {} tensors, and these are on {}", device.is_gpu() ? "host" : "GPU", to_string(device));
  }
  std::size_t allowed = usable_device(device).shared_bytes;
  if (options.shared_memory_limit > 0) allowed = std::min(allowed, options.shared_memory_limit);
  if (const std::size_t needed = variant.shared_bytes_of(op); needed > allowed) {
    return fmt::format("it needs {} bytes of shared memory, and {} are allowed", needed, allowed);
  }
  return {};
}

bool suits(const Variant& variant, const void* op, Device device) {
  return !variant.suits || variant.suits(OpRef{op}, usable_device(device));
}

/// Says so once for each. The caller holds `Lock::rules`.
void notice_retired(const Operation& operation, const Rules& rules, const Rule& rule) {
  static std::set<std::string> given;
  const std::string notice =
      fmt::format("anywarp: {}: {} has a rule for {}, which this build lacks; using the default\n", operation.name,
                  rules.source(), rule.variant);
  if (given.insert(notice).second) std::fputs(notice.c_str(), stderr);
}

/// Null if no rule covers the problem, or if its variant cannot take it.
const Variant* ruled_variant(const Operation& operation, const void* op, Device device, const PlanOptions& options) {
  const auto lock = take(Lock::rules);  // Also keeps a fork out of the first reading of the rules.
  const Rules& rules = Rules::in_force(options);
  // A GPU build's host tensors are none of what was tuned.
  const Rule* rule = device.kind == default_device().kind ? rules.find(operation, op, usable_device(device)) : nullptr;
  if (rule == nullptr) return nullptr;
  const auto variant = std::find_if(operation.variants.begin(), operation.variants.end(),
                                    [&](const Variant& own) { return own.name == rule->variant; });
  if (variant == operation.variants.end()) {
    // Any tile can be built on request. Another tier's variant has been retired.
    if (rule->variant.rfind("native.", 0) == 0 || rule->variant.rfind("generic.", 0) == 0) {
      notice_retired(operation, rules, *rule);
      return nullptr;
    }
    fail("{}: {} has a rule for {}, which is not in this build; build with -DANYWARP_RULES set to that file",
         operation.name, rules.source(), rule->variant);
  }
  if (!variant->is_named(options.variant) || !obstacle(*variant, op, device, options).empty()) return nullptr;
  if (logging())
    fmt::print(stderr, "anywarp: {} uses {}, by a rule of {}\n", operation.name, variant->name, rules.source());
  return &*variant;
}

}  // namespace

const Variant& default_variant(const Operation& operation, const void* op, Device device, const PlanOptions& options) {
  const Variant* last_able = nullptr;
  std::string passed_over;
  const auto chosen = [&](const Variant& variant) -> const Variant& {
    if (logging()) fmt::print(stderr, "anywarp: {} uses {}{}\n", operation.name, variant.name, passed_over);
    return variant;
  };
  const std::vector<const Variant*> named = find_variants(operation, options.variant);
  const bool all_opt_in =
      std::all_of(named.begin(), named.end(), [](const Variant* variant) { return variant->opt_in; });
  for (const Variant* variant : named) {
    std::string reason = obstacle(*variant, op, device, options);
    if (reason.empty() && variant->opt_in && !all_opt_in) reason = "it is used only on request";
    if (reason.empty()) {
      if (suits(*variant, op, device)) return chosen(*variant);
      last_able = variant;
      reason = "it is not the default at this size";
    }
    passed_over += fmt::format("\n  {}: {}", variant->name, reason);
  }
  // A tier lists its most general variant last.
  if (last_able != nullptr) return chosen(*last_able);
  fail("{}: no variant{} can run this problem:{}", operation.name,
       options.variant.empty() ? "" : " named " + options.variant, passed_over);
}

std::vector<const Variant*> find_variants(const Operation& operation, std::string_view request) {
  std::vector<const Variant*> found;
  for (const Variant& variant : operation.variants) {
    if (variant.is_named(request)) found.push_back(&variant);
  }
  if (found.empty()) {
    fail("{}: unknown variant \"{}\"; this build has {}", operation.name, request,
         list_names(operation.variants, [](const Variant& variant) { return variant.name; }));
  }
  return found;
}

std::string obstacle(const Variant& variant, const void* op, Device device, const PlanOptions& options) {
  if (std::string reason = device_obstacle(variant, op, device, options); !reason.empty()) return reason;
  const char* reason = variant.declines ? variant.declines(OpRef{op}) : nullptr;
  return reason != nullptr ? reason : "";
}

std::vector<const Variant*> select_variants(const Operation& operation, const void* op, Device device,
                                            const PlanOptions& options) {
  usable_device(device);
  // A variant's full name leaves no choice, so rules that do not fit this build cannot get in its way.
  const Variant* ruled =
      options.variant.find('.') == std::string::npos ? ruled_variant(operation, op, device, options) : nullptr;
  std::vector<const Variant*> order{ruled != nullptr ? ruled : &default_variant(operation, op, device, options)};
  for (const bool suited : {true, false}) {
    for (const Variant& variant : operation.variants) {
      if (&variant != order.front() && !variant.opt_in && device_obstacle(variant, op, device, options).empty() &&
          suits(variant, op, device) == suited) {
        order.push_back(&variant);
      }
    }
  }
  return order;
}

}  // namespace anywarp
