#pragma once

// Result files, grouped by the card that they speak of.

#include "bench/results.hpp"

namespace anywarp::bench {

/// Of one case, from one run.
using Timings = std::vector<const Timing*>;

/// One model of chip, or all that is known of a platform without its chip. It points into the files.
struct Card {
  /// `this_run` is set beside `recorded` ones. Where there are none of those, all are `alone`.
  enum class Role { this_run, alone, recorded };

  /// An operation's failed checks, under one kind of evidence.
  struct Failure {
    Evidence evidence;
    Check first;
    int count = 0;
  };

  Role role;
  std::string platform;
  std::string device;  // Empty unless the evidence is hardware.
  std::vector<const Results*> files;
  /// The strongest under which a check passed, or else the strongest of the files.
  Evidence evidence = Evidence::stand_in;
  int passed = 0;  // Under that evidence.
  int failed = 0;  // Under any.
  std::vector<Failure> failures;
  /// Each from the last file that times it, since a peer's time from another run is no match for ours.
  std::vector<Timings> cases;

  std::string name() const;
  /// For a label in a chart.
  std::string short_name() const;
};

/// A run comes before the recorded cards; then failures come first, and then the stronger evidence.
std::vector<Card> cards_of(const std::vector<Results>& files, const std::vector<Results>& recorded);

/// Without the passes of a GPU build's variants that ran on the host, which say nothing of the card. A failure counts
/// wherever it happened.
std::vector<const Check*> checks_of_card(const Results& file);

}  // namespace anywarp::bench
