#include <anywarp/rope.hpp>

#include "kernels/built_variants.hpp"
#include "kernels/rotation.hpp"

namespace anywarp {

const Operation& rope_operation() {
  constexpr const char* name = "rope";
  static const Operation operation{
      name,
      {{"q", offsetof(Rope, q), Role::updated, Rows::up_to_planned},
       {"k", offsetof(Rope, k), Role::updated, Rows::up_to_planned},
       {"cos", offsetof(Rope, cos), Role::input},
       {"sin", offsetof(Rope, sin), Role::input},
       {"positions", offsetof(Rope, positions), Role::optional_input, Rows::up_to_planned}},
      {style_attribute(offsetof(Rope, style))},
      clone_op<Rope>,
      [](const Rope& op) { check_rotation(name, op); },
      /*default_output=*/nullptr,
      built_variants<Rope>(),
      [](const Rope& op) { check_positions(name, op); },
  };
  return operation;
}

const Operation& Rope::operation() { return rope_operation(); }

}  // namespace anywarp
