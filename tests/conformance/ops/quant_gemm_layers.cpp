#include <anywarp/quant_gemm.hpp>

#include "core/fail.hpp"
#include "tests/conformance/layers.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"

namespace anywarp::conformance {

Case format_benchmark(WeightFormat format, i64 m, i64 n, i64 k) {
  const DType scale_type = format.scale_type(format.is_integer() && format.group_size > 0 ? DType::bf16 : DType::f32);
  const auto make = [=] {
    QuantGemmData data = kept_weights(fmt::format("{} {} {}", format.name(), n, k), [&] {
      QuantGemmData weights = QuantGemmData::random(DType::bf16, 0, n, k, 1, format);
      weights.draw_scales(scale_type);
      if (scale_type == DType::fp8) weights.epilogue.channel_scale = Array::filled(DType::f32, {n}, 0.03);
      return weights;
    });
    data.x = normal_array(DType::bf16, {m, k}, 2, 0.1);
    data.sampled = true;
    return data.problem();
  };
  Case timed{
      fmt::format("{}.m{}.n{}.k{}", format.name(), m, n, k), &QuantGemm::operation(), make, Suite::full, {}, true};
  timed.shape = {{"m", m},
                 {"n", n},
                 {"k", k},
                 {"bits", format.bits()},
                 {"group_size", format.group_size},
                 {"float", format.is_integer() ? 0 : 1}};
  const auto real = [](i64 value) { return static_cast<double>(value); };
  const double scale_bytes = real(format.groups(k) * size_of(scale_type)) / real(format.block_rows());
  timed.work = {real(n) * (real(k * format.bits()) / 8 + scale_bytes) + 2 * real(m) * real(k + n),
                2 * real(m) * real(n) * real(k)};
  return timed;
}

std::vector<Case> quant_gemm_layers() {
  std::vector<Case> cases;
  const auto add = [&](std::initializer_list<WeightFormat> formats, const std::vector<Layer>& layers) {
    for (const WeightFormat format : formats) {
      for (const Layer& layer : layers)
        cases.push_back(as_layer(format_benchmark(format, layer.m, layer.n, layer.k), format.name(), layer));
    }
  };
  add({{DType::i8, 0}, {DType::fp8, 0}, {DType::u8, 128}, {DType::u8, 32}, mxfp4, nvfp4}, common_layers());
  add({{DType::i8, 128}, {DType::fp8, 128}}, cliff_layers());
  return cases;
}

}  // namespace anywarp::conformance
