#include <anywarp/fp8_gemm.hpp>
#include <vector>

#include "core/platform.hpp"
#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {
namespace {

struct Fp8Tensors : Tensors {
  Fp8GemmContiguous contiguous(const std::vector<int>& groups, int alignment) {
    return {make(DType::fp8, {4, 16}),
            make(DType::f32, {4, 1}),
            make(DType::fp8, {2, 8, 16}),
            make(DType::f32, {2, 1, 1}),
            indices(groups),
            make(DType::bf16, {4, 8}),
            alignment};
  }
  Fp8GemmMasked masked(const std::vector<int>& counts, std::int64_t m = 4) {
    return {make(DType::fp8, {2, m, 16}),
            make(DType::f32, {2, m, 1}),
            make(DType::fp8, {2, 8, 16}),
            make(DType::f32, {2, 1, 1}),
            indices(counts),
            make(DType::bf16, {2, m, 8})};
  }
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Fp8Tensors, "scales of the wrong shape are refused with the shape that was needed") {
    Fp8Gemm op{make(DType::fp8, {3, 192}), make(DType::f32, {3, 2}), make(DType::fp8, {576, 192}),
               make(DType::f32, {4, 2}), make(DType::bf16, {3, 576})};
    CHECK_REFUSED(plan(op), "fp8_gemm: b_scale has shape [4, 2]; b of shape [576, 192] needs [5, 2]");
    op.b_scale = make(DType::f32, {5, 2});
    CHECK_NOTHROW(validate(op));
    op.a_scale = make(DType::f32, {2, 3});
    CHECK_REFUSED(plan(op), "a_scale has shape [2, 3]; a of shape [3, 192] needs [3, 2]");
  }

  TEST_CASE_FIXTURE(Fp8Tensors, "channel_scale and bias are for each row of b, and of each group or all") {
    using Op = Fp8GemmMasked;
    const Op op = masked({0, 0});
    CHECK_REFUSED(plan(with(op, &Op::b_scale, Tensor())), "b_scale is missing; only channel_scale can take its place");
    CHECK_REFUSED(plan(with(op, &Op::channel_scale, make(DType::f32, {2}))), "b of shape [2, 8, 16] needs [8]");
    CHECK_REFUSED(plan(with(op, &Op::bias, make(DType::f32, {3, 8}))), "b of shape [2, 8, 16] needs [2, 8]");
    CHECK_REFUSED(plan(with(op, &Op::b_scale, make(DType::e8m0, {2, 1, 1}))), "b_scale has type e8m0; it must be f32");
    CHECK_REFUSED(plan(with(op, &Op::gated, true)), "out has shape [2, 4, 8]; b of shape [2, 8, 16] needs [2, 4, 4]");
  }

  TEST_CASE_FIXTURE(Fp8Tensors, "only a platform that has e4m3fnuz takes it") {
    Fp8GemmMasked op = masked({0, 0});
    op.b = make(DType::fp8_fnuz, op.b.shape());
    if (build().platform.has_fnuz) {
      CHECK_NOTHROW(plan(op));
    } else {
      CHECK_REFUSED(plan(op), "b has type fp8_fnuz; it must be fp8");
    }
  }

  TEST_CASE_FIXTURE(Fp8Tensors, "validate names the first bad index") {
    CHECK_NOTHROW(validate(contiguous({1, -1, 0, 0}, 2)));
    CHECK_REFUSED(validate(contiguous({0, 0, 2, 5}, 1)), "m_indices[2] is 2; b has 2 groups");
    CHECK_REFUSED(validate(contiguous({0, 1, 1, 1}, 2)),
                  "m_indices[1] starts group 1, but alignment promises a multiple of 2");
    CHECK_REFUSED(validate(contiguous({0, -1, 0, 1}, 1)), "m_indices[2] starts group 0 again");
    CHECK_REFUSED(plan(contiguous({0, 0, 0, 0}, 0)), "alignment is 0");
    CHECK_NOTHROW(validate(masked({0, 4})));
    CHECK_REFUSED(validate(masked({4, 5})), "masked_m[1] is 5; it must be from 0 to M = 4");
    CHECK_REFUSED(validate(masked({-1, 4})), "masked_m[0] is -1");
  }

  TEST_CASE_FIXTURE(Fp8Tensors, "a masked plan takes fewer rows in each group, and another hint") {
    const auto planned = plan(masked({0, 0}));
    const Stream stream(default_device());
    Fp8GemmMasked fewer = masked({0, 0}, 3);
    fewer.expected_m = 2;
    CHECK_NOTHROW(planned.run(fewer, stream));
    CHECK_REFUSED(planned.run(masked({0, 0}, 5), stream), "was planned as fp8 [2, 4, 16], or fewer rows");
    stream.synchronize();
  }
}

}  // namespace anywarp
