#pragma once

// Tuned rules: which variant to use for which sizes, on which card. docs/formats.md describes their file.

#include <map>
#include <string>
#include <vector>

#include "core/operation.hpp"

namespace anywarp {

struct Rule {
  struct Range {
    std::string name;
    std::int64_t least, most;
    std::size_t key = 0;  // Of its name, among those of the Rules that hold it.
  };

  std::string op;
  std::string device;
  std::string variant;
  std::vector<Range> sizes;  // One that is left out may be anything.
  double speed_up = 0;       // Over the default, when it was tuned.

  /// For the sizes near these.
  static std::vector<Range> around(const Sizes& sizes);
  bool covers(const Sizes& problem) const;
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
  /// time cannot be meant for this device or this build.
  const Rule* find(const Operation& operation, const void* op, const DeviceInfo& device) const;

  /// Drops the rules that cover these sizes on this device.
  void forget(const std::string& op, const std::string& device, const Sizes& sizes);
  void add(Rule rule);
  std::string text() const;
  const std::string& source() const { return source_; }

 private:
  void check_usable(const Operation& operation, const DeviceInfo& device) const;

  std::string source_;
  bool built_in_ = false;
  std::map<std::string, std::size_t, std::less<>> size_keys_;  // So that a search compares no names.
  std::map<std::string, std::vector<Rule>, std::less<>> by_op_;
};

/// The text of the platform's tuned.json; empty if it has none. Defined by platforms/build.cpp.
const char* built_in_rules();

}  // namespace anywarp
