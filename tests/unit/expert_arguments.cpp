#include <anywarp/moe.hpp>
#include <anywarp/moe_route.hpp>

#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {

constexpr DType bf16 = DType::bf16, f32 = DType::f32, i32 = DType::i32;

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Tensors, "moe_route refuses more choices than candidates, and uneven groups") {
    MoeRoute op{make(bf16, {2, 12}), {}, make(i32, {2, 4}), make(f32, {2, 4}), 4};
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(plan(with(op, &MoeRoute::top_k, 13)), "top_k is 13, and only 12 experts are candidates");
    CHECK_REFUSED(plan(with(op, &MoeRoute::top_groups, 1)), "top_groups is 1; with groups = 0");
    CHECK_REFUSED(plan(with(op, &MoeRoute::logits, make(bf16, {2, 1025}))), "E must be at most 1024");
    op.top_groups = 1;
    CHECK_REFUSED(plan(with(op, &MoeRoute::groups, 5)), "groups is 5, which does not divide the 12 experts");
    CHECK_REFUSED(plan(with(op, &MoeRoute::groups, 4)), "top_k is 4, and only 3 experts are candidates");
  }

  TEST_CASE_FIXTURE(Tensors, "moe refuses weights that disagree, and scales that do not fit them") {
    Moe op{make(bf16, {2, 64}), make(bf16, {3, 16, 64}), make(bf16, {3, 64, 8}), make(i32, {2, 2}), make(f32, {2, 2})};
    op.out = make(bf16, {2, 64});
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(plan(with(op, &Moe::up, make(bf16, {3, 16, 32}))), "up has shape [3, 16, 32]");
    CHECK_REFUSED(plan(with(op, &Moe::up, make(bf16, {3, 15, 64}))), "up has 15 rows");
    CHECK_REFUSED(plan(with(op, &Moe::down, make(bf16, {4, 64, 8}))), "down has shape [4, 64, 8]");
    CHECK_REFUSED(plan(with(op, &Moe::down, make(bf16, {3, 64, 16}))), "needs [3, 64, 8]");
    CHECK_REFUSED(plan(with(op, &Moe::up_scale, make(f32, {3, 16}))), "up has type bf16, which takes no scale");
    CHECK_REFUSED(plan(with(op, &Moe::shared_gate, make(f32, {2}))), "shared_gate is given without shared");
    op.up = make(DType::u8, {3, 16, 32});
    op.group_size = 32;
    CHECK_REFUSED(plan(op), "up_scale is missing");
    CHECK_REFUSED(plan(with(op, &Moe::up_scale, make(f32, {16, 2}))), "needs [3, 16, 2]");
  }

  TEST_CASE("moe's workspace is linear in the tokens, up to 2 GiB") {
    const auto bytes = [](std::int64_t tokens, std::int64_t experts) {
      const auto shaped = [](DType type, const Dims& shape) { return Tensor(nullptr, type, shape, default_device()); };
      Moe op{shaped(bf16, {tokens, 7168}), shaped(bf16, {experts, 512, 7168}), shaped(bf16, {experts, 7168, 256}),
             shaped(i32, {tokens, 8}), shaped(f32, {tokens, 8})};
      op.out = op.x;
      return plan(op).workspace_bytes();
    };
    CHECK(bytes(200, 256) <= 2 * bytes(100, 256));
    CHECK(bytes(100, 1024) - bytes(100, 256) == 4 * (1024 - 256));
    CHECK(bytes(1000000, 256) < std::size_t{1} << 31);
  }
}

}  // namespace anywarp
