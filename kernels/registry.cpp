#include "kernels/registry.hpp"

#include "core/fail.hpp"

namespace anywarp {

#define ANYWARP_OPERATION(name) const Operation& name##_operation();
#include "operations.inc"
#undef ANYWARP_OPERATION

const std::vector<const Operation*>& operations() {
  static const std::vector<const Operation*> all{
#define ANYWARP_OPERATION(name) &name##_operation(),
#include "operations.inc"
#undef ANYWARP_OPERATION
  };
  return all;
}

const Operation& find_operation(std::string_view name) {
  for (const Operation* operation : operations()) {
    if (name == operation->name) return *operation;
  }
  fail("unknown operation \"{}\"; this build has {}", name,
       list_names(operations(), [](const Operation* operation) { return operation->name; }));
}

}  // namespace anywarp
