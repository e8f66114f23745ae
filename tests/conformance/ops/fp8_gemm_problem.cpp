#include "tests/conformance/ops/fp8_gemm_problem.hpp"

#include "core/fail.hpp"
#include "tests/conformance/layers.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::conformance {
namespace {

constexpr double fp8_tolerance = 0x1p-10, untouched_value = 1280;
// Past this many products the reference is of sampled rows and columns.
constexpr double most_exact_products = 2e9;

RowSource normal_rows(i64 rows, i64 k, i64 block_rows, std::uint64_t seed, bool varied) {
  return {rows, [=](i64 row, double* values) {
            draw_normal(seed, row * k, k, 1, values);
            for (i64 i = 0; varied && i < k; ++i)
              values[i] *= static_cast<double>(1 + (row / block_rows * 3 + i / 128 * 2) % 7) / 4;
          }};
}

/// Rows counted through all groups, with their scales applied.
RowSource dequantised(const Fp8Blocks& blocks, i64 group_rows, i64 block_rows) {
  RowSource source = RowSource::of(blocks.q);
  const i64 k = blocks.q.shape()[blocks.q.shape().rank() - 1];
  source.read = [=](i64 row, double* values) {
    blocks.q.read(row * k, k, values);
    const i64 scale_row = row / group_rows * blocks_of(group_rows, block_rows) + row % group_rows / block_rows;
    for (i64 first = 0; blocks.scale.present() && first < k; first += 128) {
      const double scale = blocks.scale.get(scale_row * blocks_of(k) + first / 128);
      for (i64 i = first; i < std::min(first + 128, k); ++i) values[i] *= scale;
    }
  };
  return source;
}

std::vector<float> norms(const RowSource& source, i64 k) {
  std::vector<float> all(source.rows);
  parallel_ranges(source.rows, 64, [&](i64 begin, i64 end) {
    Eigen::VectorXd row(k);
    for (i64 i = begin; i < end; ++i) {
      source.read(i, row.data());
      all[i] = static_cast<float>(row.norm());
    }
  });
  return all;
}

bool is_sampled(const Fp8GemmData& data) {
  if (data.is_layer) return true;
  const auto outputs = static_cast<double>(RowSource::of(data.a.q).rows * data.size.n);
  return data.epilogue.is_plain() && outputs * static_cast<double>(data.size.k) > most_exact_products;
}

Expected products(const Fp8GemmData& data, const RowSource& a, const RowSource& b, bool with_slack) {
  const bool sampled = is_sampled(data);
  const std::vector<i64> rows = sample_of(a.rows, data.is_layer ? sampled_layer_rows : sampled ? 256 : a.rows);
  const std::vector<i64> columns = sample_of(data.columns(), sampled ? 256 : data.columns());
  const std::size_t width = columns.size();
  Expected out;
  out.value.assign(rows.size() * width, untouched_value);
  out.slack.assign(out.value.size(), 0);
  const std::function<double(double)> allowance = [](double value) { return fp8_tolerance * std::abs(value); };
  for (std::size_t first = 0, end = 0; first < rows.size(); first = end) {
    const i64 group = data.group_of(rows[first]);
    std::vector<i64> run;
    for (; end < rows.size() && data.group_of(rows[end]) == group; ++end) run.push_back(rows[end]);
    for (std::size_t i = first; i < end; ++i) {
      if (data.has_bad_index(rows[i])) std::fill_n(out.value.data() + i * width, width, NAN);
    }
    if (group < 0) continue;
    const RowSource matrix{data.size.n, [&](i64 row, double* values) { b.read(group * data.size.n + row, values); }};
    const Expected part = data.epilogue.reference(matrix, group, columns, [&](const RowSource& weights) {
      Expected sums = reference_product(a.picked(run), weights, data.size.k, with_slack ? allowance : nullptr);
      if (data.one_sign) {
        allow_for_one_sign(sums, data.size.k);
        allow_for_one_sign(sums, std::min<i64>(data.size.k, 128), build().platform.fp8_accumulator_bits);
      }
      return sums;
    });
    std::copy(part.value.begin(), part.value.end(), out.value.data() + first * width);
    std::copy(part.slack.begin(), part.slack.end(), out.slack.data() + first * width);
  }
  for (std::size_t i = 0; sampled && i < out.value.size(); ++i)
    out.sampled.push_back(rows[i / width] * data.size.n + columns[i % width]);
  return out;
}

Expectations reference(const Fp8GemmData& data) {
  const RowSource a = dequantised(data.a, std::max<i64>(data.size.m, 1), 1);
  const RowSource b = dequantised(data.b, data.size.n, 128);
  Expectations expected;
  Expected& out = expected["out"] = products(data, a, b, true);
  if (!is_sampled(data)) return expected;
  // By Cauchy and Schwarz, the sum of the terms' magnitudes is at most the product of the two rows' norms.
  out.row_slack = [data, a_norms = norms(a, data.size.k), b_norms = norms(b, data.size.k)](i64 row, float* slack) {
    const i64 group = data.group_of(row);
    for (i64 j = 0; j < data.size.n; ++j) {
      slack[j] = group < 0 ? 0 : static_cast<float>(fp8_tolerance) * a_norms[row] * b_norms[group * data.size.n + j];
    }
  };
  return expected;
}

/// Σ(x − y)² / Σ(x² + y²) against the unquantised product, over the elements that the reference has.
Measures difference(const Fp8GemmData& data, const Array& out) {
  const Expected truth = products(data, data.true_a, data.true_b, false);
  double apart = 0;
  double total = 0;
  for (std::size_t i = 0; i < truth.value.size(); ++i) {
    const i64 index = truth.sampled.empty() ? static_cast<i64>(i) : truth.sampled[i];
    if (data.group_of(index / data.size.n) < 0) continue;
    apart += std::pow(out.get(index) - truth.value[i], 2);
    total += std::pow(out.get(index), 2) + std::pow(truth.value[i], 2);
  }
  return {{"difference_from_unquantised", apart / total}};
}

}  // namespace

Fp8GemmData Fp8GemmData::normal(Fp8Form form, Fp8Size size, std::uint64_t seed, bool varied) {
  const auto [groups, m, n, k] = size;
  Fp8GemmData data{form, size};
  data.true_a = normal_rows(form == Fp8Form::masked ? groups * m : m, k, 1, 2 * seed, varied);
  data.true_b = normal_rows(groups * n, k, 128, 2 * seed + 1, varied);
  data.a = quantize_blocks(data.true_a, form == Fp8Form::masked ? Dims{groups, m, k} : Dims{m, k}, 1);
  data.b = quantize_blocks(data.true_b, form == Fp8Form::dense ? Dims{n, k} : Dims{groups, n, k}, 128);
  data.a_scale_place = Placement::by_column(data.a.scale.shape());
  if (form == Fp8Form::masked) data.indices.assign(groups, m);
  for (i64 row = 0; form == Fp8Form::contiguous && row < m; ++row) data.indices.push_back(row * groups / m);
  return data;
}

Fp8GemmData Fp8GemmData::layer(i64 m, i64 n, i64 k) {
  Fp8GemmData data = normal(Fp8Form::dense, {1, m, 0, k}, 1, /*varied=*/false);
  data.size.n = n;
  data.b = kept_weights(fmt::format("{} {}", n, k), [&] { return normal(Fp8Form::dense, {1, 0, n, k}, 1, false).b; });
  data.is_layer = true;
  return data;
}

Dims Fp8GemmData::out_shape() const {
  return form == Fp8Form::masked ? Dims{size.groups, size.m, columns()} : Dims{size.m, columns()};
}

bool Fp8GemmData::has_bad_index(i64 row) const {
  if (form == Fp8Form::masked) return indices[row / size.m] < 0 || indices[row / size.m] > size.m;
  return form == Fp8Form::contiguous && indices[row] >= size.groups;
}

i64 Fp8GemmData::group_of(i64 row) const {
  if (has_bad_index(row)) return -1;
  if (form == Fp8Form::masked) return row % size.m < indices[row / size.m] ? row / size.m : -1;
  return form == Fp8Form::dense ? 0 : std::max<i64>(indices[row], -1);
}

Problem Fp8GemmData::problem() const {
  Problem made;
  Operand out = Operand::output("out", out_type, out_shape(), out_place);
  Fp8Blocks tokens = a;
  const std::vector<double> nans(std::max(size.k, size.n), NAN);
  const std::vector<double> untouched(size.n, untouched_value);
  for (i64 row = 0, rows = RowSource::of(a.q).rows; row < rows; ++row) {
    if (group_of(row) >= 0) continue;
    if (has_bad_index(row) && made.bad_index.empty()) {
      made.bad_index =
          form == Fp8Form::masked ? fmt::format("masked_m[{}] is", row / size.m) : fmt::format("m_indices[{}] is", row);
    }
    if (!out.values.present()) {
      tokens = {a.q.clone(), a.scale.clone()};
      out.values = Array::filled(out_type, out.shape, NAN);
    }
    tokens.q.write(row * size.k, size.k, nans.data());
    tokens.scale.write(row * blocks_of(size.k), blocks_of(size.k), nans.data());
    out.values.write(row * columns(), columns(), untouched.data());
  }

  made.operands = {Operand::input("a", tokens.q, a_place), Operand::input("a_scale", tokens.scale, a_scale_place),
                   Operand::input("b", b.q, b_place), out};
  if (b.scale.present()) made.operands.push_back(Operand::input("b_scale", b.scale, b_scale_place));
  if (form != Fp8Form::dense) {
    const Array values = Array::generate(index_type, {static_cast<i64>(indices.size())},
                                         [&](i64 i) { return static_cast<double>(indices[i]); });
    made.operands.push_back(Operand::input(form == Fp8Form::masked ? "masked_m" : "m_indices", values));
  }
  made.attributes = attributes;
  epilogue.add_to(made);
  made.reference = [data = *this] { return reference(data); };
  if (!epilogue.is_plain() || is_layer) return made;
  made.measures = [data = *this](const Outputs& outputs, const Expectations& /*expected*/) {
    return difference(data, outputs.at("out"));
  };
  return made;
}

}  // namespace anywarp::conformance
