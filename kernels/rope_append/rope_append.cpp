#include <anywarp/rope_append.hpp>

#include "kernels/built_variants.hpp"
#include "kernels/cache_writes.hpp"
#include "kernels/rotation.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "rope_append";

void check(const RopeAppend& op) {
  check_rotation(name, op);
  CacheWrites::check(name, op);
  for (const auto& [own, weight] : {std::pair{"q_weight", &op.q_weight}, std::pair{"k_weight", &op.k_weight}}) {
    if (!weight->present()) continue;
    Argument(name, own, *weight)
        .has_type({op.q.dtype(), DType::f32})
        .has_shape({op.q.shape(2)}, Argument(name, "q", op.q), "one for each element of a head")
        .has_contiguous_rows();
  }
  if (op.eps < 0) fail("{}: eps is {}; it must be 0 or more", name, op.eps);
  if (const i64 heads = op.q.shape(1) + 2 * op.k.shape(1); heads > INT32_MAX / greater<i64>(op.q.shape(0), 1))
    fail("{}: q, k and v have {} tokens of {} heads; they may have {} vectors at most", name, op.q.shape(0), heads,
         INT32_MAX);
}

void check_indices(const RopeAppend& op) {
  check_positions(name, op);
  CacheWrites::check_slots(name, op);
}

}  // namespace

const Operation& rope_append_operation() {
  using Op = RopeAppend;
  constexpr Rows fewer = Rows::up_to_planned;
  constexpr Attribute::Type real = Attribute::Type::real;
  static const Operation operation{
      name,
      {{"q", offsetof(Op, q), Role::updated, fewer},
       {"k", offsetof(Op, k), Role::input, fewer},
       {"v", offsetof(Op, v), Role::input, fewer},
       {"cos", offsetof(Op, cos), Role::input},
       {"sin", offsetof(Op, sin), Role::input},
       {"slots", offsetof(Op, slots), Role::input, fewer},
       {"k_cache", offsetof(Op, k_cache), Role::updated},
       {"v_cache", offsetof(Op, v_cache), Role::updated},
       {"positions", offsetof(Op, positions), Role::optional_input, fewer},
       {"q_weight", offsetof(Op, q_weight), Role::optional_input},
       {"k_weight", offsetof(Op, k_weight), Role::optional_input},
       {"k_scales", offsetof(Op, k_scales), Role::optional_input},
       {"v_scales", offsetof(Op, v_scales), Role::optional_input}},
      {style_attribute(offsetof(Op, style)),
       layout_attribute(offsetof(Op, layout)),
       {"k_scale", offsetof(Op, k_scale), real},
       {"v_scale", offsetof(Op, v_scale), real},
       {"eps", offsetof(Op, eps), real},
       {"weight_offset", offsetof(Op, weight_offset), real}},
      clone_op<Op>,
      check,
      /*default_output=*/nullptr,
      built_variants<Op>(),
      check_indices,
  };
  return operation;
}

const Operation& RopeAppend::operation() { return rope_append_operation(); }

}  // namespace anywarp
