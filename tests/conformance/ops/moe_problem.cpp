#include "tests/conformance/ops/moe_problem.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"

namespace anywarp::conformance {
namespace {

constexpr i64 sampled_tokens = 5;
/// Later experts repeat these, which spares drawing gigabytes. It is prime, so that no usual stride meets a twin.
constexpr i64 distinct_experts = 37;

RowSource rows_of(const std::vector<double>& values, i64 columns, i64 rows) {
  return {rows,
          [&values, columns](i64 row, double* own) { std::copy_n(values.begin() + row * columns, columns, own); }};
}

/// Of `rows` that are known only to within `slack`.
Expected product(const QuantGemmData& matrix, const Epilogue& epilogue, const RowSource& rows, const RowSource* slack) {
  const DType half = matrix.x.dtype();
  const i64 k = matrix.x.shape()[1];
  const bool rounded = matrix.format.group_size > 0 && !matrix.exact_weights;
  const double tolerance = rounded ? rounded_operand_tolerance(half) : f32_sum_tolerance;
  const RowSource weights = matrix.scale.present() ? matrix.dequantised() : RowSource::of(matrix.w);
  return epilogue.reference(weights, 0, sample_of(epilogue.columns(weights.rows)), [&](const RowSource& w) {
    Expected sums = reference_product(rows, w, k, half_allowance(half, tolerance));
    if (slack == nullptr) return sums;
    const Expected carried = reference_product(*slack, w, k, [=](double own) { return own * (1 + tolerance); });
    for (std::size_t i = 0; i < sums.slack.size(); ++i) sums.slack[i] += carried.slack[i];
    return sums;
  });
}

/// A clamp adds no error, and the gate's curve is no steeper than 1.13.
Expected clamped_gate(const Expected& both, i64 width, double limit) {
  Expected h;
  for (std::size_t first = 0; first < both.value.size(); first += 2 * width) {
    for (std::size_t i = first; i < first + width; ++i) {
      const double gate = std::min(both.value[i], limit);
      const double curved = gate / (1 + std::exp(-1.702 * gate));
      const double partner = std::clamp(both.value[i + width], -limit, limit) + 1;
      const double slack = 1.13 * both.slack[i];
      h.value.push_back(partner * curved);
      h.slack.push_back(
          static_cast<float>(slack * std::abs(partner) + (std::abs(curved) + slack) * both.slack[i + width]));
    }
  }
  return h;
}

std::vector<double> slack_as_half(const Expected& values, DType half) {
  std::vector<double> slack(values.value.size());
  for (std::size_t i = 0; i < values.value.size(); ++i)
    slack[i] = values.slack[i] + rounding_error(half, std::abs(values.value[i]) + values.slack[i]);
  return slack;
}

/// Adds what `quantize_fp8` may change each by: half a step of 3 bits, or of the subnormals under its block's largest.
void allow_for_fp8(const std::vector<double>& values, i64 width, std::vector<double>& slack) {
  for (std::size_t row = 0; row < values.size(); row += width) {
    for (std::size_t first = row; first < row + width; first += 128) {
      const std::size_t end = std::min<std::size_t>(first + 128, row + width);
      double largest = 1e-4;
      for (std::size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(values[i]) + slack[i]);
      for (std::size_t i = first; i < end; ++i) slack[i] += (std::abs(values[i]) + slack[i]) / 16 + largest * 0x1p-18;
    }
  }
}

Expected expert_result(const MoeData& data, i64 expert, const std::vector<i64>& tokens) {
  const QuantGemmData &up = data.up[expert], &down = data.down[expert];
  const i64 width = up.w.shape()[0] / 2;
  Epilogue first = up.epilogue;
  first.gated = data.activation != "swiglu_oai";
  if (first.gated) first.activation = data.activation;
  const i64 hidden = data.x.shape()[1];
  const auto count = static_cast<i64>(tokens.size());
  std::vector<double> x(count * hidden), x_slack(x.size());
  for (i64 i = 0; i < count; ++i) data.x.read(tokens[i] * hidden, hidden, x.data() + i * hidden);
  if (data.fp8_activations) allow_for_fp8(x, hidden, x_slack);
  const RowSource x_slack_rows = rows_of(x_slack, hidden, count);
  Expected h = product(up, first, rows_of(x, hidden, count), data.fp8_activations ? &x_slack_rows : nullptr);
  if (!first.gated) h = clamped_gate(h, width, data.limit);
  std::vector<double> slack = slack_as_half(h, data.x.dtype());
  if (data.fp8_activations) allow_for_fp8(h.value, width, slack);
  const RowSource slack_rows = rows_of(slack, width, count);
  return product(down, down.epilogue, rows_of(h.value, width, count), &slack_rows);
}

Expectations reference(const MoeData& data) {
  const i64 hidden = data.x.shape()[1], top_k = data.ids.shape()[1];
  const std::vector<i64> rows = sample_of(data.x.shape()[0], data.sampled ? sampled_tokens : INT64_MAX);
  const auto count = static_cast<i64>(rows.size());
  Expected out{std::vector<double>(count * hidden), std::vector<float>(count * hidden)};
  const auto add = [&](i64 index, double weight, double value, double slack) {
    out.value[index] += weight * value;
    out.slack[index] += static_cast<float>(std::abs(weight) * (slack + f32_sum_tolerance * std::abs(value)));
  };
  for (i64 expert = 0; expert < static_cast<i64>(data.up.size()); ++expert) {
    std::vector<i64> pairs, tokens, places;
    for (i64 own = 0; own < count * top_k; ++own) {
      const i64 pair = rows[own / top_k] * top_k + own % top_k;
      if (data.ids.get(pair) != static_cast<double>(data.first_expert + expert)) continue;
      pairs.push_back(pair);
      tokens.push_back(pair / top_k);
      places.push_back(own / top_k);
    }
    if (pairs.empty()) continue;
    const Expected result = expert_result(data, expert, tokens);
    const std::vector<double> slack = slack_as_half(result, data.x.dtype());
    for (i64 i = 0; i < static_cast<i64>(slack.size()); ++i)
      add(places[i / hidden] * hidden + i % hidden, data.weights.get(pairs[i / hidden]), result.value[i], slack[i]);
  }
  for (i64 i = 0; data.shared.present() && i < count * hidden; ++i) {
    const i64 token = rows[i / hidden];
    const double gate = data.shared_gate.present() ? 1 / (1 + std::exp(-data.shared_gate.get(token))) : 1;
    add(i, gate, data.shared.get(token * hidden + i % hidden), 0);
  }
  if (data.fp8_activations) {
    // The elements' bounds are then as large as the results, since they let no error cancel another.
    out.l2_group.resize(count);
    std::iota(out.l2_group.begin(), out.l2_group.end(), 0);
    out.l2_bound = 0.1;
  }
  if (data.sampled) mark_sampled(out, rows, sample_of(hidden), hidden);
  return {{"out", out}};
}

void add_stack(std::vector<Operand>& stacks, const std::string& name, const Experts& experts,
               const std::function<Array(const QuantGemmData&)>& part) {
  const Array first = part(experts.front());
  if (!first.present()) return;
  const auto count = static_cast<i64>(experts.size());
  const Dims& own = first.shape();
  const Array all(first.dtype(), own.rank() == 2 ? Dims{count, own[0], own[1]} : Dims{count, own[0]});
  parallel_ranges(count, 16, [&](i64 begin, i64 end) {
    for (i64 expert = begin; expert < end; ++expert)
      std::copy_n(part(experts[expert]).data(), first.bytes(), all.data() + expert * first.bytes());
  });
  stacks.push_back(Operand::input(name, all));
}

QuantGemmData random_matrix(DType half, i64 n, i64 k, std::uint64_t seed, std::optional<WeightFormat> format) {
  if (!format) return {{half}, Array(half, {0, k}), normal_array(half, {n, k}, seed, 1)};
  QuantGemmData data = QuantGemmData::random(half, 0, n, k, seed, *format);
  data.draw_exact_scales(format->block_rows() > 1 ? DType::f32 : half);
  // Those are the same for every seed, and a kernel that took another expert's should fail.
  const Array usual = data.scale.clone();
  for (i64 i = 0; i < usual.elements(); ++i)
    data.scale.set(i, usual.get((i + static_cast<i64>(seed)) % usual.elements()));
  return data;
}

}  // namespace

MoeData MoeData::random(DType half, Sizes sizes, std::optional<WeightFormat> format) {
  MoeData data;
  for (i64 expert = 0; expert < sizes.experts; ++expert) {
    const i64 twin = expert - distinct_experts;
    data.up.push_back(twin >= 0 ? data.up[twin]
                                : random_matrix(half, 2 * sizes.width, sizes.hidden, 2 * expert + 3, format));
    data.down.push_back(twin >= 0 ? data.down[twin]
                                  : random_matrix(half, sizes.hidden, sizes.width, 2 * expert + 4, format));
  }
  data.draw_tokens(sizes);
  return data;
}

void MoeData::draw_tokens(const Sizes& sizes) {
  x = normal_array(up.front().x.dtype(), {sizes.tokens, sizes.hidden}, 1, 2 / std::sqrt(sizes.hidden + 1));
  weights = normal_array(DType::f32, {sizes.tokens, sizes.top_k}, 2, 0.25);
  ids = Array::generate(DType::i32, weights.shape(), [=](i64 pair) {
    Dice dice(pair / sizes.top_k);
    const i64 first = std::min(dice.between(0, sizes.experts - 1), dice.between(0, sizes.experts - 1));
    return static_cast<double>((first + pair % sizes.top_k * std::max<i64>(sizes.experts / sizes.top_k, 1)) %
                               sizes.experts);
  });
}

void MoeData::for_each_matrix(const std::function<void(QuantGemmData&, std::uint64_t)>& function) {
  std::uint64_t seed = 0;
  for (Experts* experts : {&up, &down}) {
    for (QuantGemmData& matrix : *experts) function(matrix, ++seed);
  }
}

std::vector<Operand> MoeData::stacked() const {
  std::vector<Operand> made;
  for (const std::string name : {"up", "down"}) {
    const Experts& experts = name == "up" ? up : down;
    add_stack(made, name, experts, [](const QuantGemmData& own) { return own.w; });
    add_stack(made, name + "_scale", experts, [](const QuantGemmData& own) { return own.scale; });
    add_stack(made, name + "_zero", experts, [](const QuantGemmData& own) { return own.zero; });
    add_stack(made, name + "_channel_scale", experts,
              [](const QuantGemmData& own) { return own.epilogue.channel_scale; });
    add_stack(made, name + "_bias", experts, [](const QuantGemmData& own) { return own.epilogue.bias; });
  }
  return made;
}

Problem MoeData::problem() const {
  Problem made;
  made.operands = {Operand::input("x", x, x_place), Operand::input("expert_ids", ids, ids_place),
                   Operand::input("expert_weights", weights, ids_place),
                   Operand::output("out", x.dtype(), x.shape(), out_place)};
  for (const Operand& stack : stacks.empty() ? stacked() : stacks) made.operands.push_back(stack);
  if (shared.present()) made.operands.push_back(Operand::input("shared", shared, x_place));
  if (shared_gate.present()) made.operands.push_back(Operand::input("shared_gate", shared_gate));
  made.attributes = {{"activation", activation},
                     {"limit", fmt::format("{}", limit)},
                     {"group_size", std::to_string(up.front().format.group_size)},
                     {"first_expert", std::to_string(first_expert)},
                     {"fp8_activations", fp8_activations ? "true" : "false"}};
  made.reference = [data = *this] { return reference(data); };
  return made;
}

}  // namespace anywarp::conformance
