#include "bench/report/report.hpp"

#include <filesystem>

#include "bench/files.hpp"
#include "cli/commands.hpp"
#include "core/fail.hpp"

namespace anywarp::cli {

int report(const std::vector<std::string>& files, const std::string& markdown) {
  std::vector<bench::Results> all;
  for (const std::string& file : files) {
    std::error_code absent;
    if (std::filesystem::equivalent(file, markdown, absent))
      fail("--markdown would overwrite the result file {}", file);
    all.push_back(bench::Results::load(file));
  }

  std::vector<bench::Table> tables{bench::correctness_matrix(all)};
  for (const bench::Results& results : all) {
    // Only a platform's own chip gives it a time.
    if (results.timings.empty() || results.evidence != bench::Evidence::hardware) continue;
    tables.push_back(bench::comparison(results));
    for (const bench::Table& table : bench::measure_tables(results)) tables.push_back(table);
  }

  std::string page = "# Results\n\nWritten by `anywarp report`.\n";
  for (const bench::Table& table : tables) {
    fmt::print("{}\n", table.text());
    page += "\n" + table.markdown();
  }
  if (!markdown.empty()) bench::write_file(markdown, page);
  return done;
}

}  // namespace anywarp::cli
