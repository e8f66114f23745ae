#include "bench/report/charts.hpp"

#include <algorithm>
#include <cmath>

#include "bench/report/html.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

/// Told apart with any kind of colour blindness, and on light or dark.
const char* colour_of(const std::string& tier) {
  return tier == "native" ? "#0072b2" : tier == "tile" ? "#56b4e9" : tier == "generic" ? "#009e73" : "#e69f00";
}

std::string svg(const std::string& description, int width, int height, const std::string& body) {
  return fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{}" width="{}" height="{}" )"
                     R"(font-family="system-ui, sans-serif" font-size="12" fill="{}">)"
                     "\n{}{}</svg>\n",
                     escaped(description), width > 0 ? std::to_string(width) : "100%", height,
                     width > 0 ? "#222" : "currentColor",
                     width > 0 ? R"(<rect width="100%" height="100%" fill="#fff"/>)" : "", body);
}

std::string text_at(double percent, int y, const std::string& text, const char* attributes = "") {
  return fmt::format(R"(<text x="{:.1f}%" y="{}" {}>{}</text>)", percent, y, attributes, escaped(text));
}

/// From a value to a share of an axis of whole decades.
struct LogAxis {
  int first, last;

  LogAxis(double least, double most)
      : first(static_cast<int>(std::floor(std::log10(std::clamp(least, 1e-6, 1e9))))),
        last(std::max(static_cast<int>(std::ceil(std::log10(std::clamp(most, 1e-6, 1e9)))), first + 1)) {}

  double operator()(double value) const { return std::clamp((std::log10(value) - first) / (last - first), 0.0, 1.0); }
};

std::string segment(double x1, int y1, double x2, int y2, const std::string& attributes = "") {
  return fmt::format(R"(<line x1="{:.1f}%" y1="{}" x2="{:.1f}%" y2="{}" {}/>)", x1, y1, x2, y2, attributes);
}

std::string rule(double x1, int y1, double x2, int y2, double opacity) {
  return segment(x1, y1, x2, y2, fmt::format(R"(stroke="currentColor" opacity="{}")", opacity));
}

/// Okabe and Ito's colours, and a dash for each peer.
std::string stroke_of(const Curve& curve) {
  constexpr const char* colours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888"};
  constexpr const char* dashes[] = {"7 3", "2 2", "9 3 2 3", "4 5", "14 4"};
  const char* colour = colours[curve.colour % std::size(colours)];
  if (curve.peer < 0) return fmt::format(R"(stroke="{0}" fill="{0}" stroke-width="2.2")", colour);
  return fmt::format(R"(stroke="{}" fill="transparent" stroke-width="1.2" stroke-dasharray="{}")", colour,
                     dashes[curve.peer % std::size(dashes)]);
}

}  // namespace

std::string bar_chart(const std::string& description, const std::vector<BarGroup>& groups, int width) {
  constexpr double left = 42, span = 39;
  std::string body;
  int y = 0;
  for (const BarGroup& group : groups) {
    body += text_at(1, y += 24, group.title, R"(font-weight="600")");
    for (const Bar& bar : group.bars) {
      const double length = std::clamp(bar.length, 0.003, 1.0) * span;
      body += text_at(left - 1, y += 17, bar.label, R"(text-anchor="end")");
      body += fmt::format(R"(<rect x="{}%" y="{}" width="{:.2f}%" height="12" rx="2" fill="{}"/>)", left, y - 10,
                          length, colour_of(bar.tier));
      body += text_at(left + length + 1, y, bar.value) + "\n";
    }
  }
  return svg(description, width, y + 12, body);
}

std::string roofline(const std::string& description, double read_gb_s, const std::vector<double>& peaks,
                     const std::vector<RooflinePoint>& points) {
  const double top = *std::max_element(peaks.begin(), peaks.end());
  const auto by = [](double RooflinePoint::*field) {
    return [=](const RooflinePoint& a, const RooflinePoint& b) { return a.*field < b.*field; };
  };
  const auto [leanest, densest] = std::minmax_element(points.begin(), points.end(), by(&RooflinePoint::flops_a_byte));
  const LogAxis across(leanest->flops_a_byte, std::max(densest->flops_a_byte, 1000 * top / read_gb_s));
  const LogAxis up(std::min(std::min_element(points.begin(), points.end(), by(&RooflinePoint::tflop_s))->tflop_s,
                            std::pow(10, across.first) * read_gb_s / 1000),
                   top);
  const auto x = [&](double value) { return 14 + 80 * across(value); };
  const auto y = [&](double value) { return static_cast<int>(290 - 260 * up(value)); };
  std::string body;
  const auto line = [&](double x1, int y1, double x2, int y2, double opacity) {
    body += rule(x1, y1, x2, y2, opacity);
  };
  for (int decade = across.first; decade <= across.last; ++decade) {
    const double value = std::pow(10, decade);
    line(x(value), 30, x(value), 290, 0.12);
    body += text_at(x(value), 306, fmt::format("{:g}", value), R"(text-anchor="middle")");
  }
  for (int decade = up.first; decade <= up.last; ++decade) {
    const double value = std::pow(10, decade);
    line(14, y(value), 94, y(value), 0.12);
    body += text_at(13, y(value) + 4, fmt::format("{:g}", value), R"(text-anchor="end")");
  }
  body += text_at(1, 14, "TFLOP/s") + text_at(54, 324, "operations a byte", R"(text-anchor="middle")");
  const double start = std::pow(10, across.first);
  line(x(start), y(start * read_gb_s / 1000), x(1000 * top / read_gb_s), y(top), 1);
  for (const double peak : peaks) line(x(1000 * peak / read_gb_s), y(peak), 94, y(peak), 1);
  for (const RooflinePoint& point : points) {
    body += fmt::format(R"(<circle cx="{:.1f}%" cy="{}" r="4" fill="{}" opacity="0.8"><title>{}</title></circle>)"
                        "\n",
                        x(point.flops_a_byte), y(point.tflop_s), colour_of(point.tier), escaped(point.label));
  }
  return svg(description, 0, 332, body);
}

std::string line_chart(const std::string& description, const std::string& x_label, const std::vector<Curve>& curves) {
  double least = HUGE_VAL;
  double most = 0;
  for (const Curve& curve : curves) {
    least = std::min(least, curve.points.front().x);
    most = std::max(most, curve.points.back().x);
  }
  const int first = static_cast<int>(std::floor(std::log2(least)));
  const int last = std::max(static_cast<int>(std::ceil(std::log2(most))), first + 1);
  const auto x = [&](double value) { return 12 + 83 * (std::log2(value) - first) / (last - first); };
  const auto y = [](double share) { return static_cast<int>(std::lround(216 - 200 * std::min(share, 1.06))); };
  std::string body;
  for (int power = first; power <= last; power += (last - first + 6) / 7) {
    const double value = std::exp2(power);
    body += rule(x(value), y(0), x(value), y(1), 0.12);
    const std::string label = power < 0    ? fmt::format("1/{:g}", 1 / value)
                              : power < 14 ? fmt::format("{:g}", value)
                                           : fmt::format("{:g}K", value / 1024);
    body += text_at(x(value), 232, label, R"(text-anchor="middle")");
  }
  for (int percent = 0; percent <= 100; percent += 25) {
    body += rule(12, y(percent / 100.0), 95, y(percent / 100.0), 0.12);
    body += text_at(11, y(percent / 100.0) + 4, fmt::format("{}%", percent), R"(text-anchor="end")");
  }
  body += text_at(54, 248, x_label, R"(text-anchor="middle")");
  std::string keys;
  for (const Curve& curve : curves) {
    body += "<g " + stroke_of(curve) + ">";
    const CurvePoint* before = nullptr;
    for (const CurvePoint& point : curve.points) {
      if (before != nullptr) body += segment(x(before->x), y(before->share), x(point.x), y(point.share));
      body += fmt::format(R"(<circle cx="{:.1f}%" cy="{}" r="2" stroke-dasharray="0">{}</circle>)", x(point.x),
                          y(point.share), element("title", point.label));
      before = &point;
    }
    body += "</g>\n";
    keys += fmt::format(R"(<span><svg width="24" height="8" aria-hidden="true">{}</svg> {}</span> )",
                        segment(0, 4, 100, 4, stroke_of(curve)), escaped(curve.label));
  }
  return svg(description, 0, 254, body) + R"(<p class="legend">)" + keys + "</p>\n";
}

std::string legend() {
  std::string html = R"(<p class="legend">)";
  for (const char* tier : {"native", "tile", "generic", "peer"})
    html += fmt::format(R"(<span><i style="background:{}"></i>{}</span> )", colour_of(tier), tier);
  return html + "</p>\n";
}

}  // namespace anywarp::bench
