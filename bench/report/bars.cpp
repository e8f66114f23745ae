// Each case's tiers and fastest peer, as bars.

#include <algorithm>

#include "bench/report/charts.hpp"
#include "bench/report/html.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

struct OperationCharts {
  std::vector<BarGroup> times, shares;
  std::map<std::string, std::size_t> places;

  void add(const Card& card, const Timings& timings) {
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
          card.short_name() + " " + (tier == "peer" ? best->variant.substr(best->variant.find('.') + 1) : tier);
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

/// A recorded card is drawn only in the cases of the others, which come before it.
std::map<std::string, OperationCharts> charts_of(const std::vector<Card>& cards) {
  std::map<std::string, OperationCharts> charts;
  for (const Card& card : cards) {
    for (const Timings& timings : card.cases) {
      const Timing& first = *timings.front();
      const bool is_drawn = charts.count(first.op) > 0 && charts[first.op].places.count(first.name) > 0;
      if (is_drawn || card.role != Card::Role::recorded) charts[first.op].add(card, timings);
    }
  }
  for (auto& [op, own] : charts) own.scale_times();
  return charts;
}

}  // namespace

std::string bars_section(const std::vector<Card>& cards) {
  std::string html;
  for (const auto& [op, own] : charts_of(cards)) {
    html += folded(
        op, fmt::format(R"(<div class="pair"><div><h4>Time in µs; shorter is better</h4>{}</div>)"
                        R"(<div><h4>Share of the device's own floor; longer is better</h4>{}</div></div>)",
                        bar_chart("Times of " + op, own.times), bar_chart("Shares of the floor of " + op, own.shares)));
  }
  if (html.empty()) return html;
  return legend() +
         note("A bar marked › is cut short. A peer's share is of our floor, though it may read wider types.") + html;
}

std::string time_chart(const std::vector<Card>& cards, const std::vector<std::string>& cases) {
  const std::map<std::string, OperationCharts> charts = charts_of(cards);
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
