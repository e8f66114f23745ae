#pragma once

// What a run of the tuner measured.

#include <map>
#include <string>
#include <vector>

#include "tests/conformance/case.hpp"

namespace anywarp::bench {

struct SweepPoint {
  /// `started` is saved before a variant runs, so it remains if the process dies. A second death makes it `crashed`.
  enum class Status { timed, failed, declined, started, restarted, crashed };

  std::string name;  // Of the case.
  std::string variant;
  Status status = Status::started;
  double time_us = 0;
  double spread = 0;
  std::string detail;

  bool is_finished() const { return status != Status::started && status != Status::restarted; }
};

const char* to_string(SweepPoint::Status status);

struct SweepCase {
  std::string name;
  conformance::Shape shape;
  std::string baseline;  // What speed-ups are against.
  std::string usual;     // What `plan` picks without rules.
};

class Sweep {
 public:
  std::string op;  // Empty if there is no sweep.
  std::size_t shared_memory_limit = 0;
  std::vector<SweepCase> cases;

  const std::vector<SweepPoint>& points() const { return points_; }
  /// Replaces the point of that case and variant, if there is one. Those two may not be changed through the result.
  SweepPoint& put(const SweepPoint& point);
  /// In the order in which they were tried.
  std::vector<const SweepPoint*> points_of(const std::string& name) const;

  /// In the order in which they were first tried.
  std::vector<std::string> variants() const;
  /// These give null where there is none. Only a point that was timed is the fastest.
  const SweepPoint* find(const std::string& name, const std::string& variant) const;
  const SweepPoint* fastest(const std::string& name) const;
  /// Over a case's baseline; 0 unless both were timed.
  double speed_up(const SweepCase& tried, const std::string& variant) const;

  /// Keeps the cases and points of `earlier` that these do not replace; an unfinished point replaces no finished one.
  /// Throws, naming `path`, unless both are of one operation and limit.
  void add_earlier(const Sweep& earlier, const std::string& path);

 private:
  std::vector<SweepPoint> points_;
  std::map<std::string, std::map<std::string, std::size_t>> places_;  // In points_, by case and variant.
};

/// Whether two times differ by more than their spreads together, and by more than the 2% by which runs differ.
bool beyond_noise(double a_us, double a_spread, double b_us, double b_spread);

}  // namespace anywarp::bench
