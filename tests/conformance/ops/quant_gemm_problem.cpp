#include "tests/conformance/ops/quant_gemm_problem.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "tests/conformance/layers.hpp"
#include "tests/conformance/ops/int8_rows.hpp"

namespace anywarp::conformance {
namespace {

double scale_at(const Array& scale, i64 index) {
  const double stored = scale.get(index);
  if (scale.dtype() != DType::e8m0) return stored;
  return stored == 255 ? NAN : std::exp2(stored - 127);
}

void read_codes(const Array& w, i64 row, i64 k, double* values) {
  if (WeightFormat{w.dtype()}.bits() == 8) return w.read(row * k, k, values);
  constexpr double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const unsigned char* bytes = w.data() + row * k / 2;
  const bool is_fp4 = w.dtype() == DType::fp4;
  for (i64 i = 0; i < k; ++i) {
    const int code = bytes[i / 2] >> (i % 2 * 4) & 15;
    values[i] = is_fp4 ? e2m1[code] : code;
  }
}

bool is_column(double entry, const Array& perm) { return entry >= 0 && entry < static_cast<double>(perm.elements()); }

RowSource gathered(const Array& x, const Array& perm) {
  if (!perm.present()) return RowSource::of(x);
  return {x.shape()[0], [&x, &perm, k = perm.elements()](i64 row, double* values) {
            perm.read(0, k, values);
            for (i64 i = 0; i < k; ++i)
              values[i] = is_column(values[i], perm) ? x.get(row * k + static_cast<i64>(values[i])) : NAN;
          }};
}

Expectations reference(const QuantGemmData& data) {
  const DType half = data.x.dtype();
  const i64 k = data.x.shape()[1];
  const bool rounded = data.format.group_size > 0 && !data.exact_weights;
  const auto allowance = half_allowance(half, rounded ? rounded_operand_tolerance(half) : f32_sum_tolerance);
  const Dims shape = data.out_shape();
  const std::vector<i64> rows = sample_of(shape[0], data.sampled ? sampled_layer_rows : shape[0]);
  const std::vector<i64> columns = sample_of(shape[1], data.sampled ? sampled_layer_columns : shape[1]);
  Expectations expected;
  Expected& out = expected["out"] = data.epilogue.reference(data.dequantised(), 0, columns, [&](const RowSource& w) {
    Expected sums = reference_product(gathered(data.x, data.perm).picked(rows), w, k, allowance);
    if (data.one_sign) allow_for_one_sign(sums, k);
    return sums;
  });
  if (data.sampled) mark_sampled(out, rows, columns, shape[1]);
  return expected;
}

/// Bytes that are drawn evenly from 0 to `most`.
Array random_bytes(DType dtype, const Dims& shape, std::uint64_t seed, i64 most = 255) {
  const Array bytes(dtype, shape);
  parallel_ranges(bytes.elements(), 1 << 16, [&, data = bytes.data()](i64 begin, i64 end) {
    Dice dice(seed << 40 | begin);
    for (i64 i = begin; i < end; ++i) data[i] = static_cast<unsigned char>(dice.between(0, most));
  });
  return bytes;
}

/// A power of two that brings the format's random codes near 1.
double usual_scale(const WeightFormat& format) { return format.bits() == 4 ? 0x1p-2 : 0x1p-6; }

RowSource unquantised_head(i64 n, i64 k) {
  return {n, [k](i64 row, double* values) { draw_normal(/*seed=*/1, row * k, k, 0.02, values); }};
}

std::pair<Array, Array> quantised_head(i64 n, i64 k) {
  const Array w(DType::i8, {n, k});
  const Array scale(DType::f32, {n});
  parallel_ranges(n, 256, [&, source = unquantised_head(n, k)](i64 begin, i64 end) {
    std::vector<double> values(k);
    for (i64 row = begin; row < end; ++row) {
      source.read(row, values.data());
      scale.set(row, quantize_row(values.data(), k));
      w.write(row * k, k, values.data());
    }
  });
  return {w, scale};
}

std::vector<i64> argmax_of_rows(const std::vector<double>& values, i64 n) {
  std::vector<i64> best;
  for (auto row = values.begin(); row != values.end(); row += n) best.push_back(std::max_element(row, row + n) - row);
  return best;
}

double agreement(const std::vector<i64>& a, const std::vector<i64>& b) {
  double same = 0;
  for (std::size_t i = 0; i < a.size(); ++i) same += a[i] == b[i] ? 1 : 0;
  return same / static_cast<double>(a.size());
}

}  // namespace

Dims WeightFormat::scale_shape(i64 n, i64 k) const {
  return group_size > 0 ? Dims{(n + block_rows() - 1) / block_rows(), groups(k)} : Dims{n};
}

DType WeightFormat::scale_type(DType otherwise) const {
  return dtype != DType::fp4 ? otherwise : group_size == 32 ? DType::e8m0 : DType::fp8;
}

std::string WeightFormat::name() const {
  if (dtype == DType::fp4) return group_size == 32 ? "mxfp4" : "nvfp4";
  const std::string type = is_integer() ? fmt::format("int{}", bits()) : fmt::format("{}w", to_string(dtype));
  return group_size > 0 ? fmt::format("{}g{}", type, group_size) : type;
}

WeightFormat format_of_shape(const std::map<std::string, i64>& size) {
  const i64 bits = size_or(size, "bits", 8);
  if (bits != 4 && bits != 8) fail("shape: bits is {}; it must be 4 or 8", bits);
  const bool is_float = size_or(size, "float", 0) != 0;
  const DType dtype = bits == 4 ? (is_float ? DType::fp4 : DType::u8) : (is_float ? DType::fp8 : DType::i8);
  const i64 group_size = size_or(size, "group_size", dtype == DType::fp4 ? 32 : bits == 4 ? 128 : 0);
  if (dtype == DType::fp4 && group_size != 32 && group_size != 16)
    fail("shape: group_size is {}; for fp4 it must be 32 (MXFP4) or 16 (NVFP4)", group_size);
  return {dtype, group_size};
}

QuantGemmData QuantGemmData::random(DType half, i64 m, i64 n, i64 k, std::uint64_t seed, WeightFormat format) {
  QuantGemmData data{format};
  data.x = normal_array(half, {m, k}, 4 * seed, 1);
  const bool is_fp8 = !format.is_integer() && format.bits() == 8;
  data.w = is_fp8 ? normal_array(format.dtype, {n, k}, 4 * seed + 1, 64)
                  : random_bytes(format.dtype, {n, k * format.bits() / 8}, seed);
  data.draw_scales(DType::f32);
  data.out_type = half;
  return data;
}

void QuantGemmData::set_scales(DType type, const std::function<double(i64, i64)>& value) {
  const i64 groups = format.groups(x.shape()[1]);
  const DType stored = format.scale_type(type);
  scale = Array::generate(stored, format.scale_shape(w.shape()[0], x.shape()[1]), [&](i64 i) {
    const double wanted = value(i / groups, i % groups);
    return stored == DType::e8m0 ? 127 + std::logb(wanted) : wanted;
  });
}

void QuantGemmData::draw_scales(DType type) {
  set_scales(type, [&](i64 row, i64 group) {
    double drawn = 0;
    draw_normal(group, row, 1, usual_scale(format), &drawn);
    return drawn;
  });
  exact_weights = false;
}

void QuantGemmData::draw_exact_scales(DType type) {
  if (format.group_size == 0) return draw_scales(type);
  set_scales(type, [&](i64 row, i64 group) {
    return usual_scale(format) * Dice(row << 32 | group).pick({1.0, 0.5, 0.25, 0.125, -1.0, -0.5, -0.25, -0.125});
  });
  exact_weights = true;
}

void QuantGemmData::draw_zeros() {
  // GPTQ stores its zeros less one, so 16 occurs.
  if (format.is_integer()) zero = random_bytes(format.dtype, scale.shape(), 1000, format.bits() == 4 ? 16 : 255);
}

void QuantGemmData::draw_perm(DType type) {
  const i64 k = x.shape()[1];
  std::vector<double> columns(k);
  std::iota(columns.begin(), columns.end(), 0);
  Dice dice(k);
  for (i64 i = 1; i < k; ++i) std::swap(columns[i], columns[dice.between(0, i)]);
  perm = Array(type, {k});
  perm.write(0, k, columns.data());
}

RowSource QuantGemmData::dequantised() const {
  return {w.shape()[0], [this, k = x.shape()[1]](i64 row, double* values) {
            read_codes(w, row, k, values);
            const i64 size = format.group_size > 0 ? format.group_size : k;
            for (i64 first = 0; first < k; first += size) {
              const i64 at = row / format.block_rows() * format.groups(k) + first / size;
              const double factor = scale_at(scale, at);
              const double absent_zero = format.dtype == DType::u8 ? 8 : 0;
              const double offset = zero.present() ? std::min(zero.get(at), 128.0) : absent_zero;
              for (i64 i = first; i < std::min(first + size, k); ++i) values[i] = (values[i] - offset) * factor;
            }
          }};
}

Problem QuantGemmData::problem() const {
  Problem made;
  made.operands = {Operand::input("x", x, x_place), Operand::input("w", w, w_place),
                   Operand::input("scale", scale, scale_place),
                   Operand::output("out", out_type, out_shape(), out_place)};
  if (zero.present()) made.operands.push_back(Operand::input("zero", zero, zero_place));
  if (perm.present()) made.operands.push_back(Operand::input("perm", perm));
  for (i64 i = 0; perm.present() && i < perm.elements() && made.bad_index.empty(); ++i) {
    if (!is_column(perm.get(i), perm)) made.bad_index = fmt::format("perm[{}] is {}", i, static_cast<i64>(perm.get(i)));
  }
  if (states_group_size) made.attributes = {{"group_size", std::to_string(format.group_size)}};
  epilogue.add_to(made);
  made.reference = [data = *this] { return reference(data); };
  return made;
}

Problem head_problem(DType half, i64 m, i64 n, i64 k) {
  QuantGemmData data;
  std::tie(data.w, data.scale) = kept_weights(fmt::format("{} {}", n, k), [&] { return quantised_head(n, k); });
  data.x = normal_array(half, {m, k}, /*seed=*/2, 0.1);
  data.out_type = half;
  Problem head = data.problem();
  if (m > 64) return head;

  head.measures = [x = data.x, n, k, truth = std::vector<i64>()](const Outputs& outputs,
                                                                 const Expectations& expected) mutable -> Measures {
    if (truth.empty())
      truth = argmax_of_rows(reference_product(RowSource::of(x), unquantised_head(n, k), k, nullptr).value, n);
    const std::vector<double>& exact = expected.at("out").value;
    std::vector<double> given(exact.size());
    outputs.at("out").read(0, static_cast<i64>(given.size()), given.data());
    double largest_error = 0;
    for (std::size_t i = 0; i < given.size(); ++i)
      largest_error = std::max(largest_error, std::abs(given[i] - exact[i]));
    return {{"largest_error", largest_error},
            {"argmax_agreement", agreement(argmax_of_rows(given, n), truth)},
            {"quantisation_floor", agreement(argmax_of_rows(exact, n), truth)}};
  };
  return head;
}

}  // namespace anywarp::conformance
