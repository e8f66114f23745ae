#include "tests/conformance/ops/gated_delta_problem.hpp"

#include <Eigen/Core>

namespace anywarp::conformance {
namespace {

using State = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Each element is also held to a share of its sequence's largest, so that no single wrong one hides in the norm.
/// Sequences of up to 16 tokens are never chunked, and have only f32's rounding.
double element_tolerance(i64 length) { return length <= 16 ? 0x1p-16 : 0x1p-5; }

Eigen::VectorXd row_of(const Array& array, i64 row) {
  Eigen::VectorXd values(array.shape()[array.shape().rank() - 1]);
  array.read(row * values.size(), values.size(), values.data());
  return values;
}

template <class Values>
double largest_of(const Values& values) {
  return values.array().isFinite().select(values.array().abs(), 0).maxCoeff();
}

/// One sequence and head, token by token.
void recur(const DeltaSetup& s, const DeltaInputs& in, i64 b, i64 head, Expected& out, Expected& states) {
  const RaggedBatch& batch = s.batch;
  const i64 first = batch.starts[b];
  const i64 end = batch.starts[b + 1];
  const double tolerance = element_tolerance(end - first);
  State state = State::Zero(s.value_size, s.key_size);
  if (batch.resumes(b)) in.state.read((batch.slots[b] * s.heads + head) * state.size(), state.size(), state.data());
  const auto save = [&](i64 slot) {
    if (slot < 0) return;
    const i64 at = (slot * s.heads + head) * state.size();
    std::copy_n(state.data(), state.size(), &states.value[at]);
    std::fill_n(&states.slack[at], state.size(), tolerance * largest_of(state));
  };
  double largest = 0;
  for (i64 t = first; t < end; ++t) {
    const i64 key_row = t * s.key_heads + head / (s.heads / s.key_heads);
    const i64 row = t * s.heads + head;
    Eigen::VectorXd q = row_of(in.q, key_row);
    Eigen::VectorXd k = row_of(in.k, key_row);
    if (s.normalize) q /= std::sqrt(q.squaredNorm() + 1e-6);
    if (s.normalize) k /= std::sqrt(k.squaredNorm() + 1e-6);
    const double x = in.a.get(row) + in.dt_bias.get(head);
    state *= std::exp(-std::exp(in.a_log.get(head)) * (x > 40 ? x : std::log1p(std::exp(x))));
    const Eigen::VectorXd update = (row_of(in.v, row) - state * k) / (1 + std::exp(-in.b.get(row)));
    state.noalias() += update * k.transpose();
    Eigen::Map<Eigen::VectorXd> result(&out.value[row * s.value_size], s.value_size);
    result.noalias() = state * (q * s.scale.value_or(1 / std::sqrt(s.key_size)));
    largest = std::max(largest, largest_of(result));
    save(batch.step_slot(t));
  }
  save(batch.last_slot(b));
  for (i64 t = first; t < end; ++t)
    std::fill_n(&out.slack[(t * s.heads + head) * s.value_size], s.value_size, tolerance * largest);
}

Expectations reference(const DeltaSetup& s, const DeltaInputs& in) {
  const RaggedBatch& batch = s.batch;
  Expectations expected = batch.frame(in.out, in.state);
  Expected& out = expected["out"];
  Expected& states = expected["state"];
  parallel_ranges(batch.count() * s.heads, 1, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      if (batch.is_live(i / s.heads)) recur(s, in, i / s.heads, i % s.heads, out, states);
    }
  });

  out.l2_bound = states.l2_bound = 0.01;
  out.l2_group.assign(batch.tokens * s.heads, -1);
  for (i64 b = 0; b < batch.count(); ++b) {
    for (i64 row = batch.starts[b] * s.heads; batch.is_live(b) && row < batch.starts[b + 1] * s.heads; ++row)
      out.l2_group[row] = static_cast<int>(b * s.heads + row % s.heads);
  }
  for (i64 row = 0; row < batch.pool * s.heads * s.value_size; ++row)
    states.l2_group.push_back(static_cast<int>(row / s.value_size));
  return expected;
}

}  // namespace

Problem DeltaSetup::problem() const {
  const Dims keys{batch.tokens, key_heads, key_size};
  const Dims values{batch.tokens, heads, value_size};
  const double length = normalize ? 1 : 1 / std::sqrt(key_size);
  // From heads that forget within a few tokens to heads that remember hundreds.
  const DeltaInputs in{
      normal_array(half, keys, 1, length),
      normal_array(half, keys, 2, length),
      normal_array(half, values, 3, 1),
      normal_array(gates, {batch.tokens, heads}, 4, 1),
      normal_array(gates, {batch.tokens, heads}, 5, 1),
      Array::generate(parameters, {heads}, [](i64 head) { return -5.0 + static_cast<double>(head * 3 % 5); }),
      normal_array(parameters, {heads}, 6, 1),
      normal_array(DType::f32, {batch.pool, heads, value_size, key_size}, 7, 0.1),
      normal_array(half, values, 8, 1)};
  if (edit) edit(in);
  for (const Array& rows : {in.q, in.k, in.v, in.a, in.b}) batch.with_dead_rows(rows);
  batch.with_dead_slots(in.state);

  Dice dice(key_size);
  Problem made;
  for (const auto& [name, array] : {std::pair{"q", in.q},
                                    {"k", in.k},
                                    {"v", in.v},
                                    {"a", in.a},
                                    {"b", in.b},
                                    {"a_log", in.a_log},
                                    {"dt_bias", in.dt_bias},
                                    {"state", in.state},
                                    {"out", in.out}}) {
    made.operands.push_back(
        Operand::input(name, array, grain > 0 ? random_placement(dice, array.shape(), grain) : Placement{}));
  }
  batch.add_to(made);
  made.attributes = {{"normalize", normalize ? "true" : "false"}};
  if (scale) made.attributes.emplace_back("scale", fmt::format("{}", *scale));
  made.reference = [setup = *this, in] { return reference(setup, in); };
  return made;
}

}  // namespace anywarp::conformance
