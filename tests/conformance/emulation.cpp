#include "tests/conformance/emulation.hpp"

#include "backends/emulator/control.hpp"

namespace anywarp::conformance::emulation {

void allow_only(const void* first, std::size_t bytes) {
  if constexpr (ANYWARP_EMULATED) emulator::restrict_allocation(first, bytes);
}

void declare_constant(const void* first, bool constant) {
  if constexpr (ANYWARP_EMULATED) emulator::declare_constant(first, constant);
}

void choose_order(int run) {
  using emulator::WarpOrder;
  if constexpr (ANYWARP_EMULATED) {
    emulator::settings().order = run == 0   ? WarpOrder::ascending
                                 : run == 1 ? WarpOrder::descending
                                            : WarpOrder::shuffled;
  }
}

}  // namespace anywarp::conformance::emulation
