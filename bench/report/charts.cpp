#include "bench/report/charts.hpp"

#include <algorithm>
#include <cmath>

#include "bench/report/table.hpp"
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

}  // namespace

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char c : printable(text)) {
    safe += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : c == '"' ? "&quot;" : std::string(1, c);
  }
  return safe;
}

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
    body += fmt::format(R"(<line x1="{:.1f}%" y1="{}" x2="{:.1f}%" y2="{}" stroke="currentColor" opacity="{}"/>)", x1,
                        y1, x2, y2, opacity);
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

std::string legend() {
  std::string html = R"(<p class="legend">)";
  for (const char* tier : {"native", "tile", "generic", "peer"})
    html += fmt::format(R"(<span><i style="background:{}"></i>{}</span> )", colour_of(tier), tier);
  return html + "</p>\n";
}

}  // namespace anywarp::bench
