#pragma once

// Charts as SVG. Horizontal places are shares of the width, so a chart fits any screen and its text keeps its size.

#include <string>
#include <vector>

namespace anywarp::bench {

struct Bar {
  std::string label;
  std::string tier;  // Gives its colour.
  double length;     // From 0 to 1.
  std::string value;
};

struct BarGroup {
  std::string title;
  std::vector<Bar> bars;
};

/// With a `width` in pixels it is a file of its own; with 0 it fills its place in a page.
std::string bar_chart(const std::string& description, const std::vector<BarGroup>& groups, int width = 0);

struct RooflinePoint {
  std::string label;
  std::string tier;
  double flops_a_byte;
  double tflop_s;
};

/// `peaks` are the flat parts, in TFLOP/s.
std::string roofline(const std::string& description, double read_gb_s, const std::vector<double>& peaks,
                     const std::vector<RooflinePoint>& points);

struct CurvePoint {
  double x;      // Above 0.
  double share;  // Of the floor's speed.
  std::string label;
};

struct Curve {
  std::string label;
  int colour;
  int peer;                        // Chooses its dashes; -1 for ours, which is solid.
  std::vector<CurvePoint> points;  // At least one, in the order of x.
};

/// With a logarithmic x, and its legend under it, as HTML.
std::string line_chart(const std::string& description, const std::string& x_label, const std::vector<Curve>& curves);

/// The tiers' colours, as HTML.
std::string legend();

}  // namespace anywarp::bench
