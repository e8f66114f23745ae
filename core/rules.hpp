#pragma once

// Tuned rules: which variant to use for which sizes, on which card. docs/formats.md describes their file.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/operation.hpp"

namespace anywarp {

/// The user's own keys, each with its value as JSON text.
using Notes = std::map<std::string, std::string>;

struct Rule {
  struct Range {
    std::string name;
    std::int64_t least, most;
    std::size_t key = 0;  // Of its name, among those of its operation's rules.
  };

  std::string op;
  std::string device;
  std::string variant;
  std::vector<Range> sizes;  // One that is left out may be anything.
  double speed_up = 0;       // Over the default, when it was tuned.
  Notes notes;
  std::string device_key;  // Set by Rules::add.

  /// For the sizes near these.
  static std::vector<Range> around(const Sizes& sizes);
};

class Rules {
 public:
  Rules() = default;
  /// `source` names the file in messages.
  Rules(const std::string& text, std::string source);
  static Rules load(const std::string& path);

  /// The platform's own, or those of the file that `options` or ANYWARP_RULES names. Each file is read once.
  static const Rules& in_force(const PlanOptions& options);

  /// The first rule that covers a problem on this device; null if none does. Throws if a file that was named at run
  /// time cannot be meant for this device, or if the operation's rules name a size that it lacks.
  const Rule* find(const Operation& operation, const void* op, const DeviceInfo& device) const;

  /// Those of every rule that covers these sizes on this device. Throws for an unknown size, as `find` does.
  std::set<std::string> variants_for(const std::string& op, const std::string& device, const Sizes& sizes) const;
  /// Takes `Rule::around(sizes)` out of those of them that name one of `variants`. They keep the rest, and their order.
  void narrow(const std::string& op, const std::string& device, const Sizes& sizes,
              const std::set<std::string>& variants);
  void add(Rule rule);
  void save(const std::string& path) const;
  const std::string& source() const { return source_; }

 private:
  struct OfOperation {
    std::vector<Rule> rules;
    std::map<std::string, std::size_t> size_keys;  // So that a search compares no names.
  };

  /// A problem's sizes by their keys. Throws unless it has them all.
  std::vector<std::int64_t> keyed(std::string_view op, const OfOperation& own, const Sizes& sizes) const;
  void check_usable(const Operation& operation, const DeviceInfo& device) const;

  std::string source_;
  bool built_in_ = false;
  Notes notes_;
  std::map<std::string, OfOperation, std::less<>> by_op_;
};

/// The text of the platform's tuned.json; empty if it has none. Defined by platforms/build.cpp.
const char* built_in_rules();

}  // namespace anywarp
