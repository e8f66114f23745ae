// The report as one HTML page, with no script and nothing to fetch.

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "bench/report/charts.hpp"
#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

constexpr const char* head = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>anywarp results</title><style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 0 auto; padding: 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #8886 }
nav a, .legend span { margin-right: 1rem; white-space: nowrap }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .3em; border-radius: 2px }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid #8883 }
td { white-space: nowrap }
summary { cursor: pointer }
body > details { margin: .4rem 0 }
td ul { max-height: 16rem; max-width: 28rem; overflow: auto; margin: .3rem 0; padding-left: 1rem; white-space: normal }
.hardware { background: #009e7330 } .proxy { background: #56b4e930 } .emulated { background: #e69f0024 }
.failed { background: #d55e0060 } .gap, .note { opacity: .75 }
.note { margin: .2rem 0; font-size: 13px; overflow-wrap: anywhere }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); gap: 0 2rem }
</style></head><body><h1>anywarp results</h1>
)";

std::string element(const char* tag, const std::string& text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escaped(text));
}

std::string folded(const std::string& title, const std::string& html, bool open = false) {
  return fmt::format("<details{}>{}{}</details>\n", open ? " open" : "", element("summary", title), html);
}

/// `cell(row, column)` gives a whole td element.
template <class Cell>
std::string html_of(const Table& table, Cell cell) {
  std::string html = R"(<div class="scroll"><table><tr>)";
  for (const std::string& name : table.header) html += element("th", name);
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    html += "</tr>\n<tr>";
    for (std::size_t column = 0; column < table.rows[row].size(); ++column) html += cell(row, column);
  }
  html += "</tr></table></div>\n";
  for (const std::string& note : table.notes) html += R"(<p class="note">)" + escaped(note) + "</p>\n";
  return html;
}

std::string html_of(const Table& table) {
  return html_of(table, [&](std::size_t row, std::size_t column) { return element("td", table.rows[row][column]); });
}

std::string matrix_section(const std::vector<Results>& files) {
  const CorrectnessMatrix matrix = correctness_matrix(files);
  return html_of(matrix.table, [&](std::size_t row, std::size_t column) {
    const std::string& text = matrix.table.rows[row][column];
    const auto cases = matrix.cases.find({row, column});
    if (column < 2) return element("td", text);
    if (cases == matrix.cases.end()) return R"(<td class="gap">)" + escaped(text) + "</td>";
    std::string list;
    for (const std::string& line : cases->second) list += element("li", line);
    return fmt::format(R"(<td class="{}">{}</td>)", escaped(text.substr(0, text.find_first_of(" :"))),
                       folded(text, "<ul>" + list + "</ul>"));
  });
}

/// Short enough for a bar's label.
std::string card_of(const Results& file) {
  if (file.platform == "cpu") return "CPU";
  const std::size_t start = file.device.rfind("NVIDIA ", 0) == 0 ? 7 : 0;
  return start > 0 ? file.device.substr(start, file.device.find(' ', start) - start) : file.platform;
}

struct OperationCharts {
  std::vector<BarGroup> times, shares;
  std::map<std::string, std::size_t> places;

  void add(const Results& file, const std::vector<const Timing*>& timings) {
    const std::string& name = timings.front()->name;
    const std::size_t place = places.try_emplace(name, times.size()).first->second;
    times.resize(places.size(), {name});
    shares.resize(places.size(), {name});
    double floor_us = 0;
    for (const Timing* timing : timings) floor_us = std::max(floor_us, timing->floor_us);
    for (const std::string tier : {"native", "tile", "generic", "peer"}) {
      const Timing* best = best_of(timings, tier);
      if (best == nullptr) continue;
      const std::string label =
          card_of(file) + " " + (tier == "peer" ? best->variant.substr(best->variant.find('.') + 1) : tier);
      times[place].bars.push_back({label, tier, best->time_us, figure(best->time_us)});
      if (floor_us > 0)
        shares[place].bars.push_back(
            {label, tier, floor_us / best->time_us, fmt::format("{:.1f}%", 100 * floor_us / best->time_us)});
    }
  }

  /// Times become shares of ten times the case's quickest at most, since a CPU's would leave the others no length.
  void scale_times() {
    for (BarGroup& group : times) {
      if (group.bars.empty()) continue;
      const auto [least, most] = std::minmax_element(group.bars.begin(), group.bars.end(),
                                                     [](const Bar& a, const Bar& b) { return a.length < b.length; });
      const double full = std::min(most->length, 10 * least->length);
      for (Bar& bar : group.bars) {
        if (bar.length > full) bar.value = "› " + bar.value;
        bar.length /= full;
      }
    }
  }
};

bool is_timed(const Results& file) { return file.evidence == Evidence::hardware && !file.timings.empty(); }

std::map<std::string, OperationCharts> charts_of(const std::vector<Results>& files) {
  std::map<std::string, OperationCharts> charts;
  for (const Results& file : files) {
    if (!is_timed(file)) continue;
    for (const auto& timings : by_case(file)) charts[timings.front()->op].add(file, timings);
  }
  for (auto& [op, own] : charts) own.scale_times();
  return charts;
}

std::string speed_section(const std::vector<Results>& files) {
  std::string html;
  for (const auto& [op, own] : charts_of(files)) {
    html += folded(
        op,
        fmt::format(R"(<div class="pair"><div><h4>Time in µs; shorter is better</h4>{}</div>)"
                    R"(<div><h4>Share of the device's own floor; longer is better</h4>{}</div></div>)",
                    bar_chart("Times of " + op, own.times), bar_chart("Shares of the floor of " + op, own.shares)),
        own.times.size() <= 12);
  }
  if (html.empty()) return html;
  html =
      legend() +
      R"(<p class="note">A bar marked › is cut short. A peer's share is of our floor, though it may read wider types.</p>)" +
      html;
  for (const Results& file : files) {
    if (!is_timed(file)) continue;
    const Table table = comparison(file);
    html += folded(table.title, html_of(table));
  }
  return html;
}

std::string roofline_section(const std::vector<Results>& files) {
  std::string html;
  for (const Results& file : files) {
    std::vector<RooflinePoint> points;
    for (const auto& timings : by_case(file)) {
      for (const char* tier : {"native", "tile", "generic"}) {
        const Timing* best = best_of(timings, tier);
        if (best == nullptr || !(best->work.flops > 0 && best->work.bytes > 0)) continue;
        points.push_back({best->name + " " + best->variant, tier, best->work.flops / best->work.bytes,
                          best->work.flops / best->time_us * 1e-6});
      }
    }
    const Ceilings& roof = file.ceilings;
    if (!is_timed(file) || points.empty() || !(roof.read_gb_s > 0 && roof.half_tflop_s > 0 && roof.fp8_tflop_s > 0))
      continue;
    html += "<div>" + element("h4", file.device) +
            roofline("Roofline of " + file.device, roof.read_gb_s, {roof.half_tflop_s, roof.fp8_tflop_s}, points) +
            "</div>";
  }
  return html.empty() ? html
                      : R"(<p class="note">The roofs are measured: reading, and products of halves and of fp8.</p>)" +
                            legend() + R"(<div class="pair">)" + html + "</div>\n";
}

std::string heat_map(const Results& file) {
  const Sweep& sweep = file.sweep;
  Table table{fmt::format("{} on {} ({})", sweep.op, file.device, to_string(file.evidence)), {"variant"}};
  if (sweep.shared_memory_limit > 0)
    table.title += fmt::format(", within {} bytes of shared memory", sweep.shared_memory_limit);
  for (const SweepCase& tried : sweep.cases) table.header.push_back(tried.name);
  for (const std::string& variant : sweep.variants()) table.rows.emplace_back(table.header.size(), variant);
  table.notes.emplace_back(
      "Speed-ups over the baseline; each case's best is bold. Point at a cell for its time or its reason.");
  return folded(
      table.title,
      html_of(table,
              [&](std::size_t row, std::size_t column) {
                const std::string& variant = table.rows[row][0];
                if (column == 0) return element("td", variant);
                const SweepCase& tried = sweep.cases[column - 1];
                const SweepPoint* point = sweep.find(tried.name, variant);
                const double speed_up = sweep.speed_up(tried, variant);
                if (speed_up == 0) {
                  return point == nullptr ? std::string("<td></td>")
                                          : fmt::format(R"(<td class="gap" title="{}">{}</td>)", escaped(point->detail),
                                                        to_string(point->status));
                }
                return fmt::format(
                    R"html(<td title="{} µs" style="background:rgba({},{:.2f})">{}</td>)html", figure(point->time_us),
                    speed_up >= 1 ? "0,114,178" : "213,94,0", std::min(std::abs(std::log2(speed_up)) * 0.6, 0.6),
                    element(point == sweep.fastest(tried.name) ? "b" : "span", fmt::format("{:.2f}", speed_up)));
              }),
      true);
}

}  // namespace

std::string html_page(const std::vector<Results>& files, const Changes* changed) {
  std::string sweeps;
  std::string counts;
  for (const Results& file : files) sweeps += file.sweep.op.empty() ? "" : heat_map(file);
  for (const Table& table : count_tables(files)) counts += folded(table.title, html_of(table));
  const std::pair<const char*, std::string> sections[] = {
      {"Changes", changed != nullptr ? element("p", changed->table.title) + html_of(changed->table) : ""},
      {"Speed", speed_section(files)},
      {"Rooflines", roofline_section(files)},
      {"Sweeps", sweeps},
      {"Counts", counts},
      {"Correctness",
       "<p>Evidence, cases passed, and the worst error as a share of its bound. A cell opens to its cases.</p>" +
           matrix_section(files)}};
  std::string links;
  std::string body;
  for (const auto& [title, html] : sections) {
    if (html.empty()) continue;
    links += fmt::format(R"(<a href="#{0}">{0}</a> )", title);
    body += fmt::format("<h2 id=\"{0}\">{0}</h2>\n{1}", title, html);
  }
  return fmt::format("{}<nav>{}</nav>\n{}</body></html>\n", head, links, body);
}

std::string time_chart(const std::vector<Results>& files, const std::vector<std::string>& cases) {
  const std::map<std::string, OperationCharts> charts = charts_of(files);
  std::vector<BarGroup> groups;
  for (const std::string& name : cases) {
    const auto holder =
        std::find_if(charts.begin(), charts.end(), [&](const auto& own) { return own.second.places.count(name) > 0; });
    if (holder == charts.end()) fail("no file has a time on hardware for the case \"{}\"", name);
    groups.push_back(holder->second.times[holder->second.places.at(name)]);
    for (Bar& bar : groups.back().bars) bar.value += " µs";
  }
  return bar_chart("Times of anywarp's tiers and of their peers", groups, 560);
}

}  // namespace anywarp::bench
