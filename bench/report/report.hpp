#pragma once

#include "bench/report/cards.hpp"
#include "bench/report/table.hpp"
#include "bench/results.hpp"

namespace anywarp::bench {

struct CorrectnessMatrix {
  struct Tier {
    std::string summary;
    std::vector<std::string> cases;
  };

  /// Operation × platform: the strongest evidence, and the cases that passed with it.
  Table compact;
  /// What is behind each of its cells, by row and column.
  std::map<std::pair<std::size_t, std::size_t>, std::vector<Tier>> details;
  /// Operation × platform × tier, with the worst error and the reason for each gap.
  Table by_tier;
};

CorrectnessMatrix correctness_matrix(const std::vector<Card>& cards);

/// The timings of each case, in the order in which the cases first appear.
std::vector<Timings> by_case(const Results& results);

/// Only a platform's own chip gives it a time.
bool is_timed(const Results& file);

std::int64_t size_named(const Timing& timing, const char* key, std::int64_t otherwise = 0);

/// Whether it is a GEMM of the suites `serving` and `cliffs`.
bool is_layer(const Timing& timing);

/// Of a variant named peer.LIBRARY.SETTING.
std::string library_of(const Timing& peer);

/// A note that tells apart the tables of one card's files.
std::string origin_of(const Results& file);

/// What `plan` picks. Null if it was not timed.
const Timing* selected_of(const std::vector<const Timing*>& timings);

/// Of the yardsticks, or of the peers that take our inputs. Null if there is none.
const Timing* fastest_peer(std::vector<const Timing*> timings, bool yardstick);

/// What `plan` picks if that is of this tier, else the tier's fastest, a yardstick only if it has no other. Null if it
/// has none.
const Timing* best_of(const std::vector<const Timing*>& timings, const std::string& tier);

/// One row a case: the selected variant, each tier's best and the fastest peer.
Table comparison(const Results& results);

/// One row a family of cases that has peers, with and without our PDL. Yardsticks do not count.
Table speed_ups(const Results& results);

/// Of the layers of `serving` and `cliffs`: each format's speed over bf16 cuBLAS's and its twin's, and the tile tier's.
Table format_ratios(const Results& results);

/// One row a timing.
Table timing_table(const Results& results);

/// The figures by which users judge an operation, one table for each set of them.
std::vector<Table> measure_tables(const Results& results);

/// One row a variant, with every failure as a note.
Table check_table(const Results& results);

/// One table for each case of a sweep, and last one of the best variants.
std::vector<Table> sweep_tables(const Results& results);

/// As CCCL's tuner prints them: each variant, and its speed-up in each case.
std::string sweep_lines(const Sweep& sweep);

/// For each platform that has counts and no times.
std::vector<Table> count_tables(const std::vector<Results>& files);

struct Changes {
  Table table;
  /// Times that are slower beyond the noise, checks that newly fail, and passes and times that are lost.
  int regressions = 0;
};

/// With `partial`, a record that `now` lacks is no loss. Throws if there is nothing to compare.
Changes changes(const Results& before, const Results& now, bool partial);

/// `cards` may hold recorded files beside `files`; only the latter are shown case by case. `changed` may be null.
std::string html_page(const std::vector<Card>& cards, const std::vector<Results>& files, const Changes* changed);

/// An SVG file of these cases' times.
std::string time_chart(const std::vector<Card>& cards, const std::vector<std::string>& cases);

}  // namespace anywarp::bench
