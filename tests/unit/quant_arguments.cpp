#include <anywarp/quant_gemm.hpp>
#include <anywarp/quant_gemm_topk.hpp>

#include "core/platform.hpp"
#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {
namespace {

/// M = 2, N = 200 and K = 160, so that the last group and the last block are partial.
struct QuantTensors : Tensors {
  QuantGemm product(DType w, DType scale, const Dims& scale_shape, int group_size = 0) {
    QuantGemm op;
    op.x = make(DType::bf16, {2, 160});
    op.w = make(w, {200, w == DType::u8 || w == DType::fp4 ? 80 : 160});
    op.scale = make(scale, scale_shape);
    op.out = make(DType::bf16, {2, 200});
    op.group_size = group_size;
    return op;
  }
  QuantGemm int4() { return product(DType::u8, DType::f32, {200, 3}, 64); }
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(QuantTensors, "a scale that does not fit the format is refused with what was needed") {
    CHECK_NOTHROW(validate(int4()));
    CHECK_REFUSED(plan(product(DType::u8, DType::f32, {200, 2}, 64)), "w of shape [200, 80] needs [200, 3]");
    CHECK_REFUSED(plan(product(DType::i8, DType::f32, {200, 5})),
                  "needs [200], one scale for each row, unless group_size");
    CHECK_REFUSED(plan(product(DType::i8, DType::f16, {200})), "scale has type f16; it must be one of bf16, f32");
    CHECK_REFUSED(plan(product(DType::u8, DType::e8m0, {200, 5}, 32)),
                  "scale has type e8m0; it must be one of bf16, f32");
    CHECK_REFUSED(plan(product(DType::fp8, DType::f32, {200, 2})), "needs [2, 2], one scale for each 128 x 128 block");
    CHECK_REFUSED(plan(product(DType::fp8, DType::f32, {1})), "scale has shape [1]; w of shape [200, 160] needs [200]");
    CHECK_REFUSED(plan(product(DType::fp4, DType::u8, {200, 5})), "fp4 weights need e8m0 (MXFP4) or fp8 (NVFP4");
    CHECK_REFUSED(plan(product(DType::fp4, DType::e8m0, {200, 10})), "needs [200, 5]");
    CHECK_REFUSED(plan(product(DType::fp4, DType::fp8, {200, 5})), "needs [200, 10]");
  }

  TEST_CASE_FIXTURE(QuantTensors, "a group size that does not fit the format is refused with what was needed") {
    for (const int size : {16, 48, 256, -32})
      CHECK_REFUSED(plan(product(DType::u8, DType::f32, {200, 10}, size)),
                    "it must be 32, 64 or 128, or 0 for one scale");
    CHECK_REFUSED(plan(product(DType::fp8, DType::f32, {2, 3}, 64)),
                  "group_size is 64; it must be 128 for fp8 weights");
    CHECK_REFUSED(plan(product(DType::fp4, DType::e8m0, {200, 10}, 16)), "group_size is 16; it must be 32 for MXFP4");
    CHECK_REFUSED(plan(product(DType::fp4, DType::fp8, {200, 5}, 32)), "group_size is 32; it must be 16 for NVFP4");
  }

  TEST_CASE_FIXTURE(QuantTensors, "a zero that does not fit the format is refused with what was needed") {
    const auto with_zero = [&](const QuantGemm& op, DType type, const Dims& shape) {
      return plan(with(op, &QuantGemm::zero, make(type, shape)));
    };
    CHECK_REFUSED(with_zero(int4(), DType::i8, {200, 3}), "zero has type i8; it must be u8");
    CHECK_REFUSED(with_zero(int4(), DType::u8, {200}), "zero has shape [200]; scale of shape [200, 3] needs [200, 3]");
    CHECK_REFUSED(with_zero(product(DType::i8, DType::f32, {200}), DType::u8, {200}),
                  "zero has type u8; it must be i8");
    CHECK_REFUSED(with_zero(product(DType::fp8, DType::f32, {200}), DType::u8, {200}), "zero is for integer weights");
    CHECK_REFUSED(with_zero(product(DType::fp4, DType::e8m0, {200, 5}), DType::u8, {200, 5}), "and w has type fp4");
  }

  TEST_CASE_FIXTURE(QuantTensors, "weights that do not fit x or the platform are refused") {
    const QuantGemm op = int4();
    CHECK_REFUSED(plan(with(op, &QuantGemm::x, op.x.slice(1, 0, 159))), "K is 159; with 4-bit weights it must be even");
    CHECK_REFUSED(plan(with(op, &QuantGemm::w, make(DType::u8, {200, 160}))), "needs [200, 80], one byte for each two");
    CHECK_REFUSED(plan(product(DType::bf16, DType::f32, {200})), "w has type bf16; it must be one of i8, u8, fp8, fp4");
    if (!build().platform.has_fnuz)
      CHECK_REFUSED(plan(product(DType::fp8_fnuz, DType::f32, {200})), "w has type fp8_fnuz");
  }

  TEST_CASE_FIXTURE(QuantTensors, "channel_scale, perm and gated are checked") {
    const QuantGemm op = int4();
    CHECK_REFUSED(plan(with(op, &QuantGemm::channel_scale, make(DType::f32, {1}))), "channel_scale has shape [1]");
    CHECK_REFUSED(plan(with(op, &QuantGemm::channel_scale, make(DType::bf16, {200}))), "type bf16; it must be f32");
    CHECK_REFUSED(plan(with(op, &QuantGemm::perm, make(DType::i32, {80}))), "x of shape [2, 160] needs [160]");
    CHECK_REFUSED(plan(with(op, &QuantGemm::perm, make(DType::f32, {160}))), "it must be one of i32, i64");
    QuantGemm gated = with(op, &QuantGemm::gated, true);
    CHECK_REFUSED(plan(gated), "out has shape [2, 200]; w of shape [200, 80] needs [2, 100]");
    gated.w = op.w.slice(0, 0, 199);
    gated.scale = op.scale.slice(0, 0, 199);
    CHECK_REFUSED(plan(gated), "w has 199 rows; it must have an even number");
  }

  TEST_CASE_FIXTURE(QuantTensors, "quant_gemm_topk checks the format under its own name") {
    const QuantGemm op = product(DType::fp4, DType::e8m0, {200, 10});
    CHECK_REFUSED(plan(QuantGemmTopk{op.x, op.w, op.scale, {}, {}, make(DType::f32, {2, 1}), make(DType::i64, {2, 1})}),
                  "quant_gemm_topk: scale has shape [200, 10]; w of shape [200, 80] needs [200, 5]");
  }
}

}  // namespace anywarp
