// A sweep as a grid of variants by cases.

#include <algorithm>
#include <cmath>

#include "bench/report/html.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

std::string cell_of(const SweepPoint* point, double speed_up, bool is_fastest) {
  if (point == nullptr) return "<td></td>";
  if (speed_up == 0)
    return fmt::format(R"(<td class="gap" title="{}">{}</td>)", escaped(point->detail), to_string(point->status));
  return fmt::format(R"html(<td title="{} µs" style="background:rgba({},{:.2f})">{}</td>)html", figure(point->time_us),
                     speed_up >= 1 ? "0,114,178" : "213,94,0", std::min(std::abs(std::log2(speed_up)) * 0.6, 0.6),
                     element(is_fastest ? "b" : "span", fmt::format("{:.2f}", speed_up)));
}

std::string grid_of(const Sweep& sweep, const std::vector<std::string>& variants) {
  Table table{"", {"variant"}};
  std::vector<const SweepPoint*> fastest;
  for (const SweepCase& tried : sweep.cases) {
    table.header.push_back(tried.name);
    fastest.push_back(sweep.fastest(tried.name));
  }
  table.rows.resize(variants.size(), std::vector<std::string>(table.header.size()));
  table.notes.emplace_back(
      "Speed-ups over the baseline; each case's best is bold. Point at a cell for its time or its reason.");
  return html_of(table, "", [&](std::size_t row, std::size_t column) {
    if (column == 0) return element("td", variants[row]);
    const SweepCase& tried = sweep.cases[column - 1];
    const SweepPoint* point = sweep.find(tried.name, variants[row]);
    return cell_of(point, sweep.speed_up(tried, variants[row]), point == fastest[column - 1]);
  });
}

}  // namespace

std::string heat_map(const Results& file) {
  const Sweep& sweep = file.sweep;
  if (sweep.op.empty()) return "";
  std::string title = fmt::format("{} on {} ({})", sweep.op, file.device, to_string(file.evidence));
  if (sweep.shared_memory_limit > 0)
    title += fmt::format(", within {} bytes of shared memory", sweep.shared_memory_limit);
  const std::vector<std::string> variants = sweep.variants();
  // Where the cases share few variants, a grid would be nearly empty, and grow as the square of the file.
  if (variants.size() * sweep.cases.size() <= 8 * sweep.points().size()) return folded(title, grid_of(sweep, variants));
  std::string lists;
  for (const Table& table : sweep_tables(file)) lists += element("h4", table.title) + html_of(table);
  return folded(title, lists);
}

}  // namespace anywarp::bench
