#include <anywarp/quant_gemm.hpp>

#include "core/fail.hpp"
#include "tests/conformance/ops/quant_gemm_problem.hpp"

namespace anywarp::conformance {
namespace {

using Data = QuantGemmData;
constexpr DType f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32;
constexpr WeightFormat int8_groups{DType::i8, 64}, int4_groups{DType::u8, 32}, fp8_blocks{DType::fp8, 128};
constexpr i64 least_k = 256;  // That every kernel takes.

/// Token i picks one weight of each row, whose k is i modulo 16.
Data picking(DType half, i64 m, i64 n, WeightFormat format) {
  Data data = Data::random(half, m, n, least_k, 1, format);
  data.x = Array::generate(half, {m, least_k}, [](i64 i) { return i % least_k == i / least_k * 17 ? 1 : 0; });
  data.exact_weights = true;
  data.out_type = f32;
  return data;
}

/// Each code under each byte of scale. The four e8m0 bytes that would take a code out of f32's normal range scale
/// zeros.
Problem every_fp4_code(DType half, WeightFormat format) {
  const Data data = picking(half, 16, 256, format);
  for (i64 row = 0; row < 256; ++row) {
    std::fill_n(data.scale.data() + row * format.groups(least_k), format.groups(least_k), row);
    const bool in_range = format.group_size == 16 || (row > 1 && row < 253) || row == 255;
    for (i64 i = 0; i < least_k / 2; ++i)
      data.w.data()[least_k / 2 * row + i] = in_range ? (2 * i + row) % 16 + (2 * i + row + 1) % 16 * 16 : 0x80;
  }
  return data.problem();
}

Problem every_fp8_byte(DType half, WeightFormat format) {
  Data data = picking(half, 4, 256, format);
  for (i64 i = 0; i < data.w.elements(); ++i) data.w.data()[i] = static_cast<unsigned char>(i / least_k);
  data.set_scales(f32, [](i64 /*row*/, i64 /*group*/) { return 0.5; });
  return data.problem();
}

/// One row of weights, all of them 1.
Data unit_weights(DType half, i64 n, double x, double scale, WeightFormat format) {
  Data data = Data::random(half, 1, n, least_k, 1, format);
  data.x = Array::filled(half, {1, least_k}, x);
  const double one = format.dtype == DType::fp4 ? 0x22 : format.dtype == DType::u8 ? 0x99 : 1;
  data.w = Array::filled(format.dtype, data.w.shape(), one);
  data.set_scales(f32, [=](i64 /*row*/, i64 /*group*/) { return scale; });
  data.exact_weights = true;
  return data;
}

/// The sum is past f16's range until its last scale is applied.
Problem narrowed_last(WeightFormat format) {
  Data data = unit_weights(f16, 1, 1024, 4, format);
  data.epilogue.channel_scale = Array::filled(f32, {1}, 1.0 / 128);
  return data.problem();
}

/// The gate and its partner are two layers of a checkpoint, each with its own scale: 2 · silu(1).
Problem fused_layers() {
  Data data = unit_weights(bf16, 2, 1.0 / least_k, 1, nvfp4);
  data.epilogue = {
      Array::generate(f32, {2}, [](i64 row) { return static_cast<double>(row + 1); }), {}, {}, "silu", true};
  data.out_type = f32;
  return data.problem();
}

/// Each 16 rows have one of the powers of two on either side of 2^-63 and of 1, where Hopper's decoding changes its
/// way.
Problem powers_by_tile(WeightFormat format) {
  Data data = Data::random(bf16, 2, 64, 256, 2, format);
  data.set_scales(f32, [](i64 row, i64 /*group*/) { return std::array{0x1p-64, 0x1p-63, 1.0, 2.0}[row / 16]; });
  data.out_type = f32;
  return data.problem();
}

/// Rows of scales take turns: near `small`, near `large`, and with neighbouring groups 2^20 apart. Odd tokens meet only
/// the lesser of those, so the greater cannot hide their loss.
Problem far_scales(DType half, DType scale_type, i64 m, WeightFormat format, double small, double large) {
  const i64 k = 256;
  Data data = Data::random(half, m, 2 * format.block_rows() + 22, k, 2, format);
  data.set_scales(scale_type, [=](i64 row, i64 group) {
    const double size = std::array{small, large, group % 2 == 0 ? 0x1p-12 : 0x1p8}[row % 3];
    return size * (1 + static_cast<double>((row + 3 * group) % 7) / 5);
  });
  for (i64 i = 0; i < m * k; ++i) {
    if (i / k % 2 == 1 && i % k / format.group_size % 2 == 1) data.x.set(i, 0);
  }
  data.draw_zeros();
  data.out_type = f32;
  return data.problem();
}

Problem wild_zeros(DType half) {
  Data data = Data::random(half, 2, 32, least_k, 3, int4_groups);
  data.draw_exact_scales(half);
  data.zero = Array::generate(DType::u8, data.scale.shape(), [](i64 i) { return static_cast<double>(i); });
  return data.problem();
}

Data permuted(DType type, i64 m = 3, i64 k = 96) {
  Data data = Data::random(bf16, m, 24, k, 4, int4_groups);
  data.draw_exact_scales(f32);
  data.draw_perm(type);
  return data;
}

Problem with_perm_entry(DType type, double entry) {
  const Data data = permuted(type);
  data.perm.set(70, entry);
  return data.problem();
}

/// Block 1 of the scales holds the last of the gate's rows and the first of their partners, unless `f` is 128.
Problem gated_blocks(i64 f) {
  Data data = Data::random(bf16, 3, 2 * f, 160, 5, fp8_blocks);
  data.draw_exact_scales(f32);
  data.epilogue = {{}, normal_array(bf16, {2 * f}, 6, 1), {}, "silu", true};
  return data.problem();
}

/// Hopper's 4-bit decode kernel takes gates and partners by turns, and an odd `f` ends inside one of its tiles.
Problem gated_nibbles(DType half, i64 m, i64 f, i64 k, WeightFormat format) {
  Data data = Data::random(half, m, 2 * f, k, 5, format);
  data.x = normal_array(half, {m, k}, f, 4 / std::sqrt(k));
  if (format.is_integer()) data.draw_zeros();
  data.epilogue = {{}, normal_array(f32, {2 * f}, 6, 1), {}, "silu", true};
  data.out_type = m > 8 ? f32 : half;
  return data.problem();
}

}  // namespace

std::vector<Case> extreme_quant_gemm_cases() {
  std::vector<Case> cases;
  const auto add = [&](std::string name, std::function<Problem()> make, bool quick = true) -> Case& {
    return cases.emplace_back(
        Case{std::move(name), &QuantGemm::operation(), std::move(make), quick ? Suite::quick : Suite::full});
  };
  std::vector<WeightFormat> fp8_formats{{DType::fp8, 0}, fp8_blocks};
  if (build().platform.has_fnuz) fp8_formats.insert(fp8_formats.end(), {{DType::fp8_fnuz, 0}, {DType::fp8_fnuz, 128}});
  for (const DType half : {f16, bf16}) {
    const auto name = [&](const char* what, WeightFormat format) {
      return fmt::format("{}.{}.{}", what, format.name(), to_string(half));
    };
    for (const WeightFormat format : {mxfp4, nvfp4})
      add(name("every_code", format), [=] { return every_fp4_code(half, format); });
    for (const WeightFormat format : fp8_formats) {
      add(
          name("every_byte", format), [=] { return every_fp8_byte(half, format); },
          (half == f16) == (format.group_size == 0));
    }
    add(
        name("every_zero", int4_groups), [=] { return wild_zeros(half); }, half == bf16);
  }
  for (const WeightFormat format : {int8_groups, int4_groups, fp8_blocks, mxfp4, nvfp4}) {
    const auto name = [&](const std::string& what) { return what + "." + format.name(); };
    const bool is_int4 = format.dtype == DType::u8;
    add(
        name("narrowed_after_the_scale"), [=] { return narrowed_last(format); }, format.group_size == 16);
    add(
        name("bf16_keeps_its_range"), [=] { return unit_weights(bf16, 1, 131072, 1.0 / 512, format).problem(); },
        format.dtype == DType::fp8);
    if (format.dtype == DType::fp4 && format.group_size == 32)
      add(name("powers_by_tile"), [=] { return powers_by_tile(format); });
    for (const i64 m : {2, 130}) {
      const auto far = [&](const char* types) { return name(fmt::format("far_scales.m{}.{}", m, types)); };
      add(
          far("f16"), [=] { return far_scales(f16, f32, m, format, 1e-7, 1e4); }, m == 2);
      add(
          far("bf16"), [=] { return far_scales(bf16, bf16, m, format, 1e-20, 1e20); }, m == 2 && is_int4);
      if (format.dtype == DType::fp4) continue;
      add(
          far("f16_scales"), [=] { return far_scales(f16, f16, m, format, 1e-7, 1e4); }, m == 2 && is_int4);
    }
  }
  add("fused_layers_keep_their_scales", fused_layers);
  for (const i64 f : {128, 136}) add(fmt::format("gated_blocks.f{}", f), [=] { return gated_blocks(f); });
  const bool has_nibble_decode = build().platform.overlaps_launches;
  add(
      "gated_nibbles.int4",
      [] {
        return gated_nibbles(bf16, 3, 21, 512, {DType::u8, 128});
      },
      has_nibble_decode);
  add(
      "gated_nibbles.mxfp4", [] { return gated_nibbles(f16, 11, 9, 256, mxfp4); }, has_nibble_decode);
  add(
      "gated_nibbles.two_panels",
      [] {
        return gated_nibbles(f16, 2, 13, 4352, {DType::u8, 32});
      },
      false);
  add("perm.past_the_end", [] { return with_perm_entry(DType::i32, 96); });
  add(
      "perm.negative", [] { return with_perm_entry(DType::i32, -1); }, false);
  add("perm.past_32_bits", [] { return with_perm_entry(DType::i64, 0x1p32 + 5); });
  add("perm.graph_replays_with_a_repeat", [] { return permuted(DType::i32).problem(); }).drill = {
      0, 0, true, [] { return with_perm_entry(DType::i32, 0); }};
  // More tokens than the workspace holds at once.
  add(
      "perm.several_passes", [] { return permuted(DType::i64, 4500, 8192).problem(); }, false)
      .large = true;
  return cases;
}

}  // namespace anywarp::conformance
