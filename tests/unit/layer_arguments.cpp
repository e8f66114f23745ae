#include <anywarp/add_norm.hpp>
#include <anywarp/gated_linear.hpp>
#include <anywarp/kv_append.hpp>
#include <anywarp/quant_gemm_topk.hpp>
#include <anywarp/quantize_weight.hpp>
#include <anywarp/rope.hpp>
#include <cmath>

#include "core/call.hpp"
#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {

constexpr DType bf16 = DType::bf16, f32 = DType::f32;

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Tensors, "linear refuses an unknown activation, an odd gated width and an overlap") {
    CHECK_REFUSED(Call(Linear::operation()).set_attribute("activation", "swish"),
                  "unknown activation \"swish\"; it must be one of none, relu, gelu, gelu_tanh, silu");
    const Linear op{make(bf16, {4, 8}), make(bf16, {8, 8}), {}, make(bf16, {4, 8})};
    CHECK_REFUSED(plan(with(op, &Linear::activation, static_cast<Activation>(5))), "unknown activation \"5\"");
    CHECK_REFUSED(validate(with(op, &Linear::out, op.x)), "the output out overlaps x");
    CHECK_REFUSED(plan(op).run(with(op, &Linear::activation, Activation::relu), Stream(default_device())),
                  "activation is relu, but was planned as none");
    CHECK_REFUSED(plan(GatedLinear{op.x, make(bf16, {7, 8}), make(bf16, {4, 3})}),
                  "w has 7 rows; it must have an even number");
  }

  TEST_CASE_FIXTURE(Tensors, "quant_gemm_topk refuses more results than it can give, and a missing workspace") {
    const QuantGemmTopk op{make(bf16, {2, 16}), make(DType::i8, {20, 16}), make(f32, {20}), {}, {},
                           make(f32, {2, 1}),   make(DType::i32, {2, 1})};
    CHECK_REFUSED(plan(with(op, &QuantGemmTopk::top_k, 0)), "top_k is 0; it must be from 1 to 32");
    CHECK_REFUSED(plan(with(op, &QuantGemmTopk::top_k, 33)), "top_k is 33; it must be from 1 to 32");
    CHECK_REFUSED(plan(with(op, &QuantGemmTopk::top_k, 21)), "top_k is 21, and w has only 20 rows");
    CHECK_REFUSED(plan(with(op, &QuantGemmTopk::top_k, 2)), "quant_gemm_topk: values has shape [2, 1]");
    CHECK_REFUSED(plan(op).run(op, Stream(default_device())), "the workspace has 0 bytes");
  }

  TEST_CASE_FIXTURE(Tensors, "quantize_weight holds the outputs and the group size to the format") {
    QuantizeWeight op{make(bf16, {4, 48}), make(DType::fp4, {4, 24}), make(DType::fp8, {4, 3})};
    op.format = QuantFormat::nvfp4;
    CHECK_REFUSED(plan(op), "the output channel_scale goes with NVFP4");
    op.channel_scale = make(f32, {4});
    CHECK_NOTHROW(validate(with(op, &QuantizeWeight::group_size, 16)));
    CHECK_REFUSED(plan(with(op, &QuantizeWeight::group_size, 32)), "group_size is 32; it must be 32 for MXFP4 and 16");
    CHECK_REFUSED(plan(with(op, &QuantizeWeight::format, QuantFormat::mxfp4)), "scale has type fp8");
    CHECK_REFUSED(plan(with(op, &QuantizeWeight::zero, make(DType::u8, {4, 3}))), "zero goes with 4-bit integers");
    CHECK_REFUSED(plan(with(op, &QuantizeWeight::w, make(bf16, {4, 47}))), "K is 47; for 4 bits it must be even");
  }

  TEST_CASE_FIXTURE(Tensors, "add_norm keeps its tensors apart, and its halves of one type") {
    const AddNorm op{make(f32, {4, 8}), make(bf16, {4, 8}), make(f32, {8}), {}, make(bf16, {4, 8})};
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(validate(with(op, &AddNorm::out, op.residual)), "the output out overlaps residual");
    CHECK_REFUSED(validate(with(op, &AddNorm::residual, op.x)), "the output x overlaps residual");
    CHECK_REFUSED(validate(with(op, &AddNorm::out, op.x)), "the output x overlaps out");
    const Tensor heads = make(bf16, {4, 3, 8});
    CHECK_NOTHROW(validate(AddNorm{heads, {}, {}, {}, heads}));
    CHECK_REFUSED(validate(AddNorm{heads.slice(1, 0, 2), {}, {}, {}, heads.slice(1, 1, 3)}),
                  "the output out overlaps x");
    CHECK_REFUSED(plan(with(op, &AddNorm::gate, heads)), "gate has shape [4, 3, 8]");
    CHECK_REFUSED(plan(with(op, &AddNorm::out, make(DType::f16, {4, 8}))),
                  "out has type f16; it must be one of bf16, f32");
    CHECK_REFUSED(plan(with(op, &AddNorm::eps, -1.0F)), "eps is -1");
    CHECK_REFUSED(plan(with(op, &AddNorm::eps, NAN)), "eps is nan; it must be finite");
  }

  TEST_CASE_FIXTURE(Tensors, "rope takes views into a packed qkv, and refuses a table that does not fit") {
    const Tensor qkv = make(bf16, {3, 8, 16});
    const Rope op{qkv.slice(1, 0, 4), qkv.slice(1, 4, 6), make(f32, {5, 8}), make(f32, {5, 8}), indices({0, 4, 2})};
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(validate(with(op, &Rope::k, qkv.slice(1, 3, 5))), "the output q overlaps k");
    CHECK_REFUSED(plan(with(op, &Rope::cos, make(f32, {5, 9}))),
                  "cos has 9 columns, which rotate 18 elements; q's heads have only 16");
    CHECK_REFUSED(validate(with(op, &Rope::positions, indices({0, 5, 2}))), "positions[1] is 5; cos has 5 rows");
  }

  TEST_CASE_FIXTURE(Tensors, "validate names a slot that is past the cache or given twice") {
    const KvAppend op{make(bf16, {3, 1, 8}),    make(bf16, {3, 1, 8}),    indices({7, -1, -1}),
                      make(bf16, {2, 4, 1, 8}), make(bf16, {2, 4, 1, 8}), CacheLayout::nhd};
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(validate(with(op, &KvAppend::slots, indices({0, 8, 1}))),
                  "slots[1] is 8; the cache has 2 pages of 4");
    CHECK_REFUSED(validate(with(op, &KvAppend::slots, indices({3, 2, 3}))), "slots[2] is 3, as slots[0] is");
    const Tensor huge(nullptr, bf16, {1 << 29, 4, 1, 8}, default_device());
    CHECK_REFUSED(plan(KvAppend{op.k, op.v, make(DType::i64, {3}), huge, huge, op.layout}),
                  "the cache has 2147483648 slots; with i64 slots it may have 2147483647 at most");
  }
}

}  // namespace anywarp
