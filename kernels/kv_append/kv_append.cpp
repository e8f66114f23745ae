#include <anywarp/kv_append.hpp>

#include "kernels/built_variants.hpp"
#include "kernels/cache_writes.hpp"

namespace anywarp {

const Operation& kv_append_operation() {
  using Op = KvAppend;
  constexpr const char* name = "kv_append";
  static const Operation operation{
      name,
      {{"k", offsetof(Op, k), Role::input, Rows::up_to_planned},
       {"v", offsetof(Op, v), Role::input, Rows::up_to_planned},
       {"slots", offsetof(Op, slots), Role::input, Rows::up_to_planned},
       {"k_cache", offsetof(Op, k_cache), Role::updated},
       {"v_cache", offsetof(Op, v_cache), Role::updated},
       {"k_scales", offsetof(Op, k_scales), Role::optional_input},
       {"v_scales", offsetof(Op, v_scales), Role::optional_input}},
      {layout_attribute(offsetof(Op, layout)),
       {"k_scale", offsetof(Op, k_scale), Attribute::Type::real},
       {"v_scale", offsetof(Op, v_scale), Attribute::Type::real}},
      clone_op<Op>,
      [](const Op& op) { CacheWrites::check(name, op); },
      /*default_output=*/nullptr,
      built_variants<Op>(),
      [](const Op& op) { CacheWrites::check_slots(name, op); },
  };
  return operation;
}

const Operation& KvAppend::operation() { return kv_append_operation(); }

}  // namespace anywarp
