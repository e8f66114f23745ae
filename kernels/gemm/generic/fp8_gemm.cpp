#include "kernels/gemm/generic/shell.hpp"

namespace anywarp {

template <>
std::vector<Variant> generic_variants<gemm::BlockFp8>() {
  return gemm::generic_shell_variants<gemm::BlockFp8>(
      [](const gemm::Operands& /*op*/, auto launch) { launch(Fp8{}, gemm::Fp8Codes{}); });
}

}  // namespace anywarp
