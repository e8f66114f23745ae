// A kernel for one token may split it into fixed-point limbs, or convert fp8 by shifts. These are the tokens and codes
// that such a kernel must leave to another path, next to ones that it takes.

#include <anywarp/quant_gemm.hpp>

#include "core/fail.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"

namespace anywarp::conformance {
namespace {

using Data = QuantGemmData;
constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;

Data one_token(DType half, i64 n, i64 k, WeightFormat format, bool has_zeros) {
  Data data = Data::random(half, 1, n, k, 7, format);
  data.draw_exact_scales(f32);
  if (has_zeros) data.draw_zeros();
  data.out_type = f32;
  return data;
}

/// Gives weight [row, column] the value 0.
void clear_weight(const Data& data, i64 row, i64 column) {
  const i64 k = data.x.shape()[1];
  unsigned char& byte = data.w.data()[(row * k + column) * data.format.bits() / 8];
  if (data.format.bits() == 8) {
    byte = 0;
    return;
  }
  const i64 group = row * data.format.groups(k) + (data.format.group_size > 0 ? column / data.format.group_size : 0);
  if (data.zero.present()) data.zero.set(group, std::min(data.zero.get(group), 15.0));
  const int code = data.zero.present() ? static_cast<int>(data.zero.get(group)) : data.format.is_integer() ? 8 : 0;
  byte = column % 2 == 0 ? (byte & 0xf0) | code : (byte & 0x0f) | code << 4;
}

/// Row i has one weight that is not 0, at column i, so each element is held to a bound of its own. Each run of 128
/// spans two more binades than the last, up to 22. The first of each eight is the largest, with the top significands in
/// turn.
Problem picked_elements(DType half, WeightFormat format, bool has_zeros) {
  const i64 k = i64{12} * 128;
  const Data data = one_token(half, k, k, format, has_zeros);
  const int bits = half == f16 ? 11 : 8;
  Dice dice(k);
  for (i64 i = 0; i < k; ++i) {
    const i64 top = (i64{1} << bits) - 1;
    const i64 significand = i % 8 == 0 ? top - i / 8 % (top / 16 + 1) : dice.between(top / 2 + 1, top) | 1;
    const i64 below = i % 8 == 0 ? 0 : dice.between(0, i / 128 * 2);
    data.x.set(i, std::ldexp(static_cast<double>(dice.flip() ? significand : -significand),
                             12 - bits - static_cast<int>(below)));
    for (i64 column = 0; column < k; ++column) {
      if (column != i) clear_weight(data, i, column);
    }
  }
  return data.problem();
}

/// Normal elements times `size`, and `outlier` at every 151st, where the even rows' weights are 0.
Problem with_outliers(DType half, WeightFormat format, bool has_zeros, double size, double outlier) {
  // The pipelined GEMV needs a multiple of 64 bytes.
  const i64 n = 24, k = 1024 + (build().platform.overlaps_launches ? 512 / format.bits() : 32);
  const Data data = one_token(half, n, k, format, has_zeros);
  for (i64 i = 0; i < k; ++i) {
    const bool is_outlier = i % 151 == 150;
    data.x.set(i, is_outlier ? outlier : size * data.x.get(i));
    for (i64 row = 0; is_outlier && row < n; row += 2) clear_weight(data, row, i);
  }
  return data.problem();
}

/// The token's own sum overflows, and every weight is 0.
Problem huge_times_zero(WeightFormat format, bool has_zeros) {
  const i64 n = 8, k = 256;
  Data data = one_token(bf16, n, k, format, has_zeros);
  data.x = Array::filled(bf16, {1, k}, 0x1p125);
  for (i64 i = 0; i < n * k; ++i) clear_weight(data, i / k, i % k);
  return data.problem();
}

/// One element is not finite, and the first row's weight for it is 0.
Problem with_element(WeightFormat format, bool has_zeros, double value) {
  const Data data = one_token(bf16, 24, 512, format, has_zeros);
  data.x.set(300, value);
  clear_weight(data, 0, 300);
  return data.problem();
}

/// Row i has code i at one place, among codes of 1, and the token is 0 wherever those are.
Problem fp8_code_among_normal_ones(DType half, WeightFormat format) {
  const i64 k = 512;
  Data data = one_token(half, 256, k, format, false);
  data.w = Array::filled(DType::fp8, {256, k}, 1);
  for (i64 row = 0; row < 256; ++row) {
    for (i64 place = 0; place < 4; ++place) data.w.data()[row * k + 161 * place + 2] = static_cast<unsigned char>(row);
  }
  for (i64 i = 0; i < k; ++i) data.x.set(i, i % 161 == 2 ? std::abs(data.x.get(i)) : 0);
  return data.problem();
}

}  // namespace

std::vector<Case> one_token_quant_gemm_cases() {
  std::vector<Case> cases;
  struct Weights {
    WeightFormat format;
    bool has_zeros;
  };
  for (const Weights own :
       {Weights{{DType::u8, 128}, false}, Weights{{DType::u8, 0}, true}, Weights{{DType::u8, 32}, true},
        Weights{mxfp4, false}, Weights{nvfp4, false}, Weights{{DType::i8, 32}, false}, Weights{{DType::fp8, 0}, false},
        Weights{{DType::fp8, 128}, false}}) {
    const WeightFormat format = own.format;
    const bool has_zeros = own.has_zeros;
    // The CPU has such kernels, and for fp8 and wide groups of int4 so do the cards with PDL.
    const Platform& platform = build().platform;
    const bool is_quick =
        !platform.has_gpu() || (platform.overlaps_launches &&
                                (format.block_rows() > 1 || (format.bits() == 4 && format.group_size % 128 == 0)));
    const Suite suite = is_quick ? Suite::quick : Suite::full;
    const auto add = [&](const std::string& what, std::function<Problem()> make) {
      cases.push_back(
          {fmt::format("one_token.{}.{}", what, format.name()), &QuantGemm::operation(), std::move(make), suite});
    };
    for (const DType half : {f16, bf16}) {
      const auto typed = [&](const char* what) { return fmt::format("{}.{}", what, to_string(half)); };
      if (format.dtype != DType::fp8) {
        add(typed("picked_elements"), [=] { return picked_elements(half, format, has_zeros); });
        if (platform.has_gpu()) cases.back().suite = Suite::full;
      } else {
        add(typed("code_among_normal_ones"), [=] { return fp8_code_among_normal_ones(half, format); });
      }
      add(typed("outliers"), [=] { return with_outliers(half, format, has_zeros, 1, 30000); });
    }
    add("tiny", [=] { return with_outliers(bf16, format, has_zeros, 0x1p-108, 0x1p-98); });
    add("huge", [=] { return with_outliers(bf16, format, has_zeros, 0x1p96, 0x1p106); });
    if (format.dtype == DType::fp8) {
      // Either side of each end of the ranges in which a token is scaled, or paired.
      for (const double edge : {0x1.fep-113, 0x1p-112, 0x1p-90, 0x1.fep15, 0x1p16})
        add(fmt::format("only_{:.4g}", edge), [=] { return with_outliers(bf16, format, has_zeros, 0, edge); });
    }
    add("huge_times_zero", [=] { return huge_times_zero(format, has_zeros); });
    add("nan", [=] { return with_element(format, has_zeros, NAN); });
    add("infinity", [=] { return with_element(format, has_zeros, INFINITY); });
  }
  return cases;
}

}  // namespace anywarp::conformance
