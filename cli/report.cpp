#include "bench/report/report.hpp"

#include <filesystem>
#include <optional>

#include "cli/commands.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"

namespace anywarp::cli {
namespace {

bench::Results load(const std::string& file, const ReportOptions& options) {
  for (const auto& [flag, path] :
       {std::pair{"--markdown", options.markdown}, {"--html", options.html}, {"--svg", options.svg}}) {
    std::error_code absent;
    if (std::filesystem::equivalent(file, path, absent)) fail("{} would overwrite the result file {}", flag, file);
  }
  return bench::Results::load(file);
}

std::vector<bench::Table> tables_of(const std::vector<bench::Results>& all) {
  std::vector<bench::Table> tables{bench::correctness_matrix(all).table};
  for (const bench::Results& results : all) {
    // Only a platform's own chip gives it a time.
    if (results.evidence != bench::Evidence::hardware) continue;
    if (!results.timings.empty()) tables.push_back(bench::comparison(results));
    if (const bench::Table table = bench::speed_ups(results); !table.rows.empty()) tables.push_back(table);
    for (const bench::Table& table : bench::measure_tables(results)) tables.push_back(table);
    if (!results.sweep.op.empty()) tables.push_back(bench::sweep_tables(results).back());
  }
  return tables;
}

}  // namespace

int report(const ReportOptions& options) {
  if (!options.against.empty() && options.files.size() != 1)
    fail("--against compares one file with an earlier one, and {} were given", options.files.size());
  std::vector<bench::Results> all;
  all.reserve(options.files.size());
  for (const std::string& file : options.files) all.push_back(load(file, options));
  std::optional<bench::Changes> changed;
  if (!options.against.empty()) changed = bench::changes(load(options.against, options), all.front());
  const std::string chart = options.svg.empty() ? "" : bench::time_chart(all, options.charted);
  for (const std::string& path : {options.markdown, options.html, options.svg}) require_writable(path);

  std::string page = "# Results\n\nWritten by `anywarp report`.\n";
  for (const bench::Table& table : changed ? std::vector{changed->table} : tables_of(all)) {
    fmt::print("{}\n", table.text());
    page += "\n" + table.markdown();
  }
  if (!options.markdown.empty()) write_file(options.markdown, page);
  if (!options.html.empty()) write_file(options.html, bench::html_page(all, changed ? &*changed : nullptr));
  if (!options.svg.empty()) write_file(options.svg, chart);
  return changed && changed->regressions > 0 ? check_failed : done;
}

}  // namespace anywarp::cli
