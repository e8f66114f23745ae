#include "kernels/gemm/cpu/shell.hpp"

namespace anywarp::cpu {

template <>
Variant kernel<gemm::BlockFp8, isa>() {
  return plain_variant<gemm::Operands>([](const gemm::Operands& op) { Shell::multiply(op, run_task<Codes::fp8>); });
}

}  // namespace anywarp::cpu
