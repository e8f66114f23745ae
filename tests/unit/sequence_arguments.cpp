#include <anywarp/causal_conv.hpp>
#include <anywarp/gated_delta.hpp>
#include <anywarp/sample.hpp>

#include "core/platform.hpp"
#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {
namespace {

constexpr DType bf16 = DType::bf16, f32 = DType::f32, i32 = DType::i32;

struct Layer : Tensors {
  GatedDelta delta{make(bf16, {4, 2, 16}),
                   make(bf16, {4, 2, 16}),
                   make(bf16, {4, 4, 32}),
                   make(bf16, {4, 4}),
                   make(f32, {4, 4}),
                   make(f32, {4}),
                   make(bf16, {4}),
                   make(f32, {3, 4, 32, 16}),
                   indices({0, 1, 4}),
                   indices({2, 0}),
                   {},
                   {},
                   make(bf16, {4, 4, 32})};
  CausalConv conv{
      make(bf16, {4, 8}), make(f32, {8, 4}), make(bf16, {3, 3, 8}), delta.cu_seqlens, delta.slots, {}, {}, {},
      make(bf16, {4, 8})};
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Layer, "gated_delta names heads, sizes and states that do not fit") {
    CHECK_NOTHROW(validate(delta));
    CHECK_REFUSED(plan(with(delta, &GatedDelta::v, make(bf16, {4, 3, 32}))),
                  "v has 3 heads, which is not a multiple of the 2");
    CHECK_REFUSED(plan(with(delta, &GatedDelta::q, make(bf16, {4, 2, 24}))), "q has heads of size 24");
    CHECK_REFUSED(plan(with(delta, &GatedDelta::v, make(bf16, {4, 4, 272}))), "v has heads of size 272");
    CHECK_REFUSED(plan(with(delta, &GatedDelta::state, make(f32, {3, 4, 16, 32}))), "state has shape [3, 4, 16, 32]");
    CHECK_REFUSED(plan(with(delta, &GatedDelta::state, make(bf16, {3, 4, 32, 16}))),
                  "state has type bf16; it must be f32");
    CHECK_REFUSED(plan(with(delta, &GatedDelta::cu_seqlens, indices({0, 4}))), "cu_seqlens has shape [2]");
  }

  TEST_CASE_FIXTURE(Layer, "causal_conv names a filter or a state that does not fit") {
    CHECK_NOTHROW(validate(conv));
    CHECK_REFUSED(plan(with(conv, &CausalConv::weight, make(f32, {8, 5}))),
                  "weight has 5 columns; W must be from 2 to 4");
    CHECK_REFUSED(plan(with(conv, &CausalConv::state, make(bf16, {3, 8, 3}))), "state has shape [3, 8, 3]");
    CHECK_REFUSED(plan(with(conv, &CausalConv::state, make(f32, {3, 3, 8}))), "state has type f32");
  }

  TEST_CASE_FIXTURE(Layer, "validate names sequences that meet in a slot, unless they only read it") {
    delta.slots = conv.slots = indices({1, 1});
    CHECK_REFUSED(validate(delta), "slots[1] is 1; sequences 0 and 1 cannot both write that slot");
    CHECK_REFUSED(validate(conv), "slots[1] is 1; sequences 0 and 1 cannot both write that slot");
    CHECK_NOTHROW(validate(with(delta, &GatedDelta::cu_seqlens, indices({0, 4, 4}))));
    CHECK_NOTHROW(validate(with(delta, &GatedDelta::step_slots, indices({0, -1, 2, 2}))));
    CHECK_REFUSED(validate(with(delta, &GatedDelta::step_slots, indices({0, -1, 0, 2}))),
                  "step_slots[2] is 0; sequences 0 and 1 cannot both write");
    CHECK_REFUSED(validate(with(delta, &GatedDelta::step_slots, indices({1, -1, 0, 2}))),
                  "slots[1] is 1; sequence 1 cannot read a slot that sequence 0 writes");
  }

  TEST_CASE("gated_delta's workspace is bounded, however long the prompt") {
    const auto shaped = [](DType dtype, const Dims& shape) { return Tensor(nullptr, dtype, shape, default_device()); };
    constexpr std::int64_t tokens = 131072;
    const Tensor keys = shaped(bf16, {tokens, 16, 128});
    const Tensor values = shaped(bf16, {tokens, 64, 128});
    const Tensor gates = shaped(bf16, {tokens, 64});
    const GatedDelta op{keys,
                        keys,
                        values,
                        gates,
                        gates,
                        shaped(f32, {64}),
                        shaped(f32, {64}),
                        shaped(f32, {1, 64, 128, 128}),
                        shaped(i32, {2}),
                        shaped(i32, {1}),
                        {},
                        {},
                        values};
    CHECK(plan(op).workspace_bytes() < 256 * MiB);
    if (std::string_view(build().platform.name) == "hopper") CHECK(plan(op).variant() == "native.chunked");
  }

  TEST_CASE_FIXTURE(Tensors, "sample names settings that are not one for each row, and an empty vocabulary") {
    const Sample op{make(bf16, {2, 9}), make(f32, {2}), {}, {}, {}, {}, make(i32, {2})};
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(plan(with(op, &Sample::top_p, make(f32, {1}))), "top_p has shape [1]");
    CHECK_REFUSED(plan(with(op, &Sample::top_k, make(f32, {2}))), "top_k has type f32");
    CHECK_REFUSED(plan(with(op, &Sample::logits, make(bf16, {2, 0}))), "logits has 0 columns");
  }
}

}  // namespace anywarp
