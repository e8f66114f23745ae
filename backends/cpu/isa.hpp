#pragma once

// The CPU's native kernels are compiled once for each instruction set, and those that the processor has are variants.

#include <type_traits>
#include <vector>

#include "core/operation.hpp"

namespace anywarp::cpu {

enum class Isa { avx512, avx2, neon };

template <Isa isa>
using IsaConstant = std::integral_constant<Isa, isa>;

/// Calls `function(IsaConstant)` for each that this processor has, best first.
template <class Function>
void for_each_isa([[maybe_unused]] Function function) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every processor with AVX2 also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    function(IsaConstant<Isa::avx512>{});
  function(IsaConstant<Isa::avx2>{});
#elif defined(__aarch64__)
  function(IsaConstant<Isa::neon>{});
#endif
}

/// An operation's cpu.cpp specialises this. The name and the device are left to `variants`.
template <class Op, Isa isa>
Variant kernel();

template <class Op>
std::vector<Variant> variants() {
  std::vector<Variant> all;
  for_each_isa([&](auto own) {
    constexpr Isa isa = decltype(own)::value;
    Variant& variant = all.emplace_back(kernel<Op, isa>());
    variant.name = isa == Isa::avx512 ? "native.avx512" : isa == Isa::avx2 ? "native.avx2" : "native.neon";
    variant.runs_on = Device::Kind::host;
  });
  return all;
}

/// A variant that takes every problem, and needs no workspace.
template <class Op>
Variant plain_variant(void (*run)(const Op&)) {
  Variant variant;
  variant.launch = [run](const Op& op, const LaunchContext& /*context*/) { run(op); };
  return variant;
}

}  // namespace anywarp::cpu

// Only the functions between these use the instruction set. A compiler flag would also reach the inline functions of
// shared headers, whose copy the linker could then give to every caller. So no header is included between them.
#define AW_PRAGMA(...) _Pragma(#__VA_ARGS__)
#if defined(__clang__)
#define AW_BEGIN_TARGET(features) \
  AW_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define AW_END_ISA _Pragma("clang attribute pop")
#else
#define AW_BEGIN_TARGET(features) _Pragma("GCC push_options") AW_PRAGMA(GCC target(features))
#define AW_END_ISA _Pragma("GCC pop_options")
#endif

#define AW_INLINED __attribute__((always_inline))  // For lambdas.
#define AW_INLINE AW_INLINED inline
#define AW_UNROLLED _Pragma("GCC unroll 32")
