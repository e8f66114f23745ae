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
};

struct BenchOptions : SuiteOptions {
  std::vector<std::string> shapes;
  bool all_variants = false;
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
int report(const std::vector<std::string>& files, const std::string& markdown);
int count(const std::string& op);

}  // namespace anywarp::cli
