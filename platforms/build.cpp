#include "core/rules.hpp"
#include "platform.hpp"

namespace anywarp {

const Build& build() {
  static constexpr Build description{platform, Target::ANYWARP_TARGET, ANYWARP_DEVICE_COMPILER,
                                     ANYWARP_STAND_IN_COMPILER != 0, ANYWARP_VERSION};
  return description;
}

const char* built_in_rules() {
  return
#include "rules.inc"
      ;
}

}  // namespace anywarp
