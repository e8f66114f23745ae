#pragma once

// Each command returns its exit status, and throws for bad input.

#include <string>
#include <vector>

#include "tests/conformance/case.hpp"

namespace anywarp::cli {

inline constexpr int done = 0, check_failed = 1, bad_input = 2;

/// Which cases and variants a command takes, and where their results go. An empty text means all, or nowhere.
struct SuiteOptions {
  std::string op;
  conformance::Suite suite = conformance::Suite::quick;
  std::string name_part;
  std::string variant;
  std::string json;
  bool append = false;
  bool all_variants = false;
};

struct BenchOptions : SuiteOptions {
  std::vector<std::string> shapes;
  bool sustained = false;
  bool constant_weights = false;
};

struct TuneOptions : SuiteOptions {
  std::vector<std::string> shapes;
  std::vector<int> rows, columns, warps;  // Of the variants to try; empty for all.
  /// paged_attention's sizes, as its family of cases names them.
  std::vector<std::int64_t> prefixes{128, 512, 2048, 8192};
  std::map<std::string, std::int64_t> model{{"b", 1},        {"q", 1},     {"head_size", 128}, {"heads", 64},
                                            {"kv_heads", 8}, {"page", 16}, {"bf16", 0}};
  bool names_model = false;
  int warm_ups = 3, repeats = 10;
  std::size_t shared_memory_limit = 0;
  std::string write;
};

struct ReportOptions {
  std::vector<std::string> files, recorded;
  std::string show = "all";
  std::string markdown, html, svg, against;
  bool partial = false;
  std::vector<std::string> charted;
};

struct RunOptions {
  std::string op;
  std::string in;
  std::string out;
  std::string variant;
  std::vector<std::string> attributes;
};

int info(const std::string& json);
int check(const SuiteOptions& options);
int bench(const BenchOptions& options);
int run(const RunOptions& options);
int tune(const TuneOptions& options);
int report(const ReportOptions& options);
int count(const SuiteOptions& options);

}  // namespace anywarp::cli
