#pragma once

#include "tests/conformance/instance.hpp"

namespace anywarp::conformance {

/// `declined`: the variant does not take this problem. `skipped`: it does, but not here.
enum class Status { passed, failed, declined, skipped };

const char* to_string(Status status);

struct Verdict {
  Status status = Status::passed;
  double worst = 0;    // The largest error as a share of its bound.
  std::string detail;  // The reason for any other status.
  Measures measures;
};

/// One case, with its data and its reference made once for all the variants that are put to it.
class Trial {
 public:
  explicit Trial(Case tried) : case_(std::move(tried)) {}

  /// Runs twice, with different poison in the outputs and the workspace, and then does the case's drill.
  /// The first run must be within its bounds, the second must give the same bits, and no guard may break. Where
  /// launches overlap, the second follows a slow writer, and a native kernel runs once more with constant weights.
  Verdict check(const Variant& variant, bool with_measures = false);

  /// The tensors that variants for this kind of device run on.
  Instance& instance(Device::Kind kind);

 private:
  const Problem& problem();
  const Expectations& expected();
  void examine(const Variant& variant, Instance& instance, Verdict& verdict, bool with_measures);
  void require_agreement(const Variant& variant, Instance& instance, const Outputs& outputs);
  void run_on_threads(const detail::AnyPlan& plan, Device device, const Outputs& serial);

  Case case_;
  std::optional<Problem> problem_;
  std::optional<Expectations> expected_;
  std::map<Device::Kind, Instance> instances_;
  std::string witness_name_;
  Outputs witness_;
};

}  // namespace anywarp::conformance
