#include "kernels/gemm/cpu/shell.hpp"

namespace anywarp::cpu {

template <>
Variant kernel<gemm::Halves, isa>() {
  return plain_variant<gemm::Operands>([](const gemm::Operands& op) {
    Shell::multiply(op, op.w.dtype() == DType::f16 ? run_task<Codes::f16> : run_task<Codes::bf16>);
  });
}

}  // namespace anywarp::cpu
