#include "bench/report/report.hpp"

#include <filesystem>
#include <optional>

#include "cli/commands.hpp"
#include "cli/outputs.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"

namespace anywarp::cli {
namespace {

constexpr std::string_view markdown_start = "# Results\n\nWritten by `anywarp report`.\n";

/// A file is of a text format if its name says so, or if it starts as ours do.
Output text_output(const char* option, const std::string& path, const char* kind, const char* extension,
                   std::string_view start) {
  return {option, path, kind, [=](const std::string& old) {
            const InputFile file(old);
            std::string first(std::min(start.size(), file.bytes()), '\0');
            file.read(0, first.data(), first.size());
            return first == start || std::filesystem::path(old).extension() == extension;
          }};
}

std::vector<bench::Table> tables_of(const std::vector<bench::Results>& all) {
  std::vector<bench::Table> tables{bench::correctness_matrix(all).table};
  for (const bench::Results& results : all) {
    // Only a platform's own chip gives it a time.
    if (results.evidence != bench::Evidence::hardware) continue;
    if (!results.timings.empty()) tables.push_back(bench::comparison(results));
    for (const bench::Table& table : {bench::speed_ups(results), bench::format_ratios(results)}) {
      if (!table.rows.empty()) tables.push_back(table);
    }
    for (const bench::Table& table : bench::measure_tables(results)) tables.push_back(table);
    if (!results.sweep.op.empty()) tables.push_back(bench::sweep_tables(results).back());
  }
  return tables;
}

}  // namespace

int report(const ReportOptions& options) {
  if (!options.against.empty() && options.files.size() != 1)
    fail("--against compares one file with an earlier one, and {} were given", options.files.size());
  std::vector<std::string> inputs = options.files;
  if (!options.against.empty()) inputs.push_back(options.against);
  require_safe({text_output("--markdown", options.markdown, "Markdown", ".md", markdown_start),
                text_output("--html", options.html, "HTML", ".html", "<!doctype html>"),
                text_output("--svg", options.svg, "SVG", ".svg", "<svg ")},
               inputs);
  std::vector<bench::Results> all;
  all.reserve(options.files.size());
  for (const std::string& file : options.files) all.push_back(bench::Results::load(file));
  std::optional<bench::Changes> changed;
  if (!options.against.empty())
    changed = bench::changes(bench::Results::load(options.against), all.front(), options.partial);
  const std::string chart = options.svg.empty() ? "" : bench::time_chart(all, options.charted);

  std::string page(markdown_start);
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
