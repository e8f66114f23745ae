// Speed against the problem's size. As a share of the floor's it lies between 0 and 1 at every size, so a cliff shows
// that decades of TFLOP/s would flatten.

#include <algorithm>
#include <optional>
#include <sstream>
#include <tuple>

#include "bench/report/charts.hpp"
#include "bench/report/html.hpp"
#include "bench/report/report.hpp"
#include "bench/report/sections.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

/// Where a case is drawn.
struct Place {
  std::string family, chart, line, x_label;
  double x;
  double weights = 0;  // Orders a family's charts.
};

/// A case's name without these of its dotted words.
std::string without(const std::string& name, const std::vector<std::string>& dropped) {
  std::string rest;
  std::istringstream words(name);
  for (std::string word; std::getline(words, word, '.');) {
    if (std::find(dropped.begin(), dropped.end(), word) == dropped.end()) rest += (rest.empty() ? "" : ".") + word;
  }
  return rest;
}

std::optional<Place> place_of(const Timing& timing) {
  const std::string& op = timing.op;
  const std::string& name = timing.name;
  const auto size = [&](const char* key) { return static_cast<double>(size_named(timing, key)); };
  const auto word = [&](const char* key) { return fmt::format("{}{}", key, size_named(timing, key)); };
  if (op == "linear" || op == "gated_linear" || op == "quant_gemm" || op == "fp8_gemm") {
    const double rows = op == "gated_linear" ? 2 * size("f") : size("n");
    const std::string n = fmt::format("{:.0f}", rows);
    const char* family = op == "fp8_gemm"     ? "GEMM, fp8"
                         : op != "quant_gemm" ? "GEMM, 16 bits"
                         : size("bits") == 4  ? "GEMM, 4-bit weights"
                                              : "GEMM, 8-bit weights";
    return Place{family,
                 fmt::format("N {}, K {:.0f}", n, size("k")),
                 without(name, {word("m"), "n" + n, word("f"), word("k")}),
                 "M",
                 size("m"),
                 rows * size("k")};
  }
  if (op == "moe") {
    return Place{"Experts",
                 fmt::format("{:.0f} of {:.0f} experts, hidden {:.0f}, width {:.0f}", size("top_k"), size("e"),
                             size("hidden"), size("width")),
                 without(name, {"moe", word("t"), word("e"), fmt::format("top{:.0f}", size("top_k")), word("hidden"),
                                word("width")}),
                 "tokens", size("t")};
  }
  if (op != "paged_attention") return std::nullopt;
  // Served batches are ragged, and no one length orders them. Their names are KIND.BATCH.hqH.MODEL.
  if (const std::size_t model = name.find(".hq"); model != std::string::npos)
    return Place{"Attention, served batches", name.substr(model + 1), tier_of(name), "GFLOP", timing.work.flops * 1e-9};
  return Place{"Attention, even batches", without(name, {"paged", word("b"), word("ctx"), word("q")}),
               word("b") + "." + word("q"), "cached tokens", size("ctx")};
}

struct Chart {
  std::string x_label;
  std::map<std::pair<std::string, std::string>, std::vector<CurvePoint>> lines;  // By line and peer; "" is ours.

  void add(const Place& place, const Timing& ours, const Timings& timings) {
    x_label = place.x_label;
    std::map<std::string, const Timing*> drawn{{"", &ours}};
    for (const Timing* timing : timings) {
      if (tier_of(timing->variant) != "peer" || timing->yardstick) continue;
      const Timing*& best = drawn[", " + library_of(*timing)];
      if (best == nullptr || timing->time_us < best->time_us) best = timing;
    }
    for (const auto& [peer, timing] : drawn) {
      lines[{place.line, peer}].push_back(
          {place.x, ours.floor_us / timing->time_us,
           fmt::format("{}, {}: {} µs, {} TFLOP/s", ours.name, timing->variant, figure(timing->time_us),
                       figure(ours.work.flops / timing->time_us * 1e-6))});
    }
  }

  bool has_a_line() const {
    return std::any_of(lines.begin(), lines.end(), [](const auto& line) { return line.second.size() > 1; });
  }
};

/// A line keeps its colour, and a peer its dashes, in all the charts of a family.
class Family {
 public:
  Chart& chart(const Place& place, std::size_t card) { return charts_[{-place.weights, place.chart, card}]; }

  std::string html(const std::vector<Card>& cards) {
    std::string html;
    const std::string* drawn = nullptr;
    for (auto& [key, chart] : charts_) {
      const auto& [order, name, card] = key;
      // A recorded card has only the charts of the run, which comes before it.
      const bool is_wanted = cards[card].role != Card::Role::recorded || (drawn != nullptr && *drawn == name);
      if (!is_wanted || !chart.has_a_line()) continue;
      drawn = &name;
      const std::string title = fmt::format("{}: {}", cards[card].short_name(), name);
      html += "<div>" + element("h4", title) + line_chart(title, chart.x_label, curves_of(chart)) + "</div>";
    }
    return html;
  }

 private:
  static int number_of(std::map<std::string, int>& known, const std::string& name) {
    return known.try_emplace(name, static_cast<int>(known.size())).first->second;
  }

  std::vector<Curve> curves_of(Chart& chart) {
    std::vector<Curve> curves;
    for (auto& [key, points] : chart.lines) {
      const auto& [line, peer] = key;
      std::sort(points.begin(), points.end(), [](const CurvePoint& a, const CurvePoint& b) {
        return std::pair(a.x, a.share) < std::pair(b.x, b.share);
      });
      curves.push_back({line + peer, number_of(colours_, line), peer.empty() ? -1 : number_of(peers_, peer), points});
    }
    return curves;
  }

  // The largest layer comes first, and cards with the same chart are neighbours.
  std::map<std::tuple<double, std::string, std::size_t>, Chart> charts_;
  std::map<std::string, int> colours_, peers_;
};

}  // namespace

std::string curves_section(const std::vector<Card>& cards) {
  std::map<std::string, Family> families;
  for (std::size_t card = 0; card < cards.size(); ++card) {
    for (const Timings& timings : cards[card].cases) {
      const Timing* ours = selected_of(timings);
      if (ours == nullptr || !(ours->floor_us > 0)) continue;
      const std::optional<Place> place = place_of(*ours);
      if (place && place->x > 0) families[place->family].chart(*place, card).add(*place, *ours, timings);
    }
  }
  std::string gemms;
  std::string others;
  for (auto& [title, family] : families) {
    std::string& html = title.rfind("GEMM", 0) == 0 ? gemms : others;
    const std::string charts = family.html(cards);
    if (!charts.empty()) html += folded(title, R"(<div class="charts">)" + charts + "</div>", /*open=*/true);
  }
  if (gemms.empty() && others.empty()) return "";
  return note(
             "Speed as a share of the floor's, which is set by the card's measured bandwidth, tensor core rate and "
             "launch "
             "time; higher is faster. Solid lines are ours, and dashed ones the peers'. Point at a dot for its time.") +
         gemms + others;
}

}  // namespace anywarp::bench
