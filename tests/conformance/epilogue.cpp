#include "tests/conformance/epilogue.hpp"

namespace anywarp::conformance {
namespace {

double activate(const std::string& activation, double x) {
  if (activation == "relu") return x < 0 ? 0 : x;
  if (activation == "gelu") return x * std::erfc(-x / M_SQRT2) / 2;
  if (activation == "gelu_tanh") return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  return activation == "silu" ? x / (1 + std::exp(-x)) : x;
}

double value_for(const Array& channels, i64 matrix, i64 row, double absent) {
  if (!channels.present()) return absent;
  return channels.get(channels.shape().rank() == 2 ? matrix * channels.shape()[1] + row : row);
}

}  // namespace

void Epilogue::draw_channel_scale(const Dims& shape, i64 stride, double deviation) {
  const i64 n = shape[shape.rank() - 1];
  const Array drawn = normal_array(DType::f32, shape, 11, deviation);
  channel_scale = Array::generate(DType::f32, shape, [&](i64 i) { return drawn.get(stride == 0 ? i / n : i); });
  channel_scale_place.strides = shape.rank() == 2 ? Dims{n * stride + 1, stride} : Dims{stride};
}

void Epilogue::add_to(Problem& problem) const {
  if (channel_scale.present())
    problem.operands.push_back(Operand::input("channel_scale", channel_scale, channel_scale_place));
  if (bias.present()) problem.operands.push_back(Operand::input("bias", bias));
  if (activation != "none") problem.attributes.emplace_back("activation", activation);
  if (gated) problem.attributes.emplace_back("gated", "true");
}

Expected Epilogue::reference(const RowSource& w, i64 matrix, const std::vector<i64>& wanted,
                             const std::function<Expected(const RowSource&)>& multiply) const {
  const auto affine = [&](i64 first_row) {
    Expected sums = multiply(w.picked(wanted, first_row));
    for (std::size_t i = 0; (channel_scale.present() || bias.present()) && i < sums.value.size(); ++i) {
      const i64 row = first_row + wanted[i % wanted.size()];
      const double scale = value_for(channel_scale, matrix, row, 1);
      const double added = value_for(bias, matrix, row, 0);
      sums.value[i] = sums.value[i] * scale + added;
      sums.slack[i] = static_cast<float>(sums.slack[i] * std::abs(scale) + f32_sum_tolerance * std::abs(added));
    }
    return sums;
  };
  Expected out = affine(0);
  if (activation == "none" && !gated) return out;
  const Expected partner = gated ? affine(w.rows / 2) : Expected{};
  // No activation's slope is steeper than this.
  const double slope = activation == "none" || activation == "relu" ? 1 : 1.13;
  for (std::size_t i = 0; i < out.value.size(); ++i) {
    const double gate = activate(activation, out.value[i]);
    const double slack = slope * out.slack[i];
    out.value[i] = gated ? gate * partner.value[i] : gate;
    out.slack[i] = static_cast<float>(
        gated ? slack * std::abs(partner.value[i]) + (std::abs(gate) + slack) * partner.slack[i] : slack);
  }
  return out;
}

}  // namespace anywarp::conformance
