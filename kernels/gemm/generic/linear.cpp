#include "kernels/gemm/generic/shell.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<gemm::Halves>() {
  return gemm::generic_shell_variants<gemm::Halves>([](const gemm::Operands& op, auto launch) {
    with_half_type(op.x.dtype(), [&](auto half) { launch(half, gemm::PlainCodes<decltype(half)>{}); });
  });
}

}  // namespace anywarp
