#pragma once

// Hopper's warpgroup products: 64 rows of A by `width` rows of B, 32 bytes of K at a time, asynchronously.
// Warp w has rows 16w to 16w + 15. Lane l holds rows l / 4 and l / 4 + 8 of those: its sum i is in the second
// of them if i & 2, and in column 8 (i / 4) + 2 (l % 4) + i % 2.

#include <type_traits>

#include "backends/cuda/sm90/boxes.hpp"
#include "isa/wgmma_operands.hpp"

namespace anywarp::sm90 {

/// Before products whose registers ordinary instructions have touched.
AW_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
AW_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending>
AW_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Stops the compiler from moving a use of these registers across this point.
template <int count>
AW_DEVICE void pin(float (&registers)[count]) {
  AW_UNROLL
  for (int i = 0; i < count; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int count>
AW_DEVICE void pin(u32 (&registers)[count]) {
  AW_UNROLL
  for (int i = 0; i < count; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

/// Four 8 x 8 matrices of halves, from a warp's sums. Lane l gives the offset of row l % 8 of matrix l / 8.
template <bool transposed = false>
AW_DEVICE void store_matrices(int offset, const Chunk& pairs) {
#define AW_STMATRIX(suffix)                                                                   \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" suffix                                         \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(ptx::shared_address(offset)),      \
               "r"(pairs.word[0]), "r"(pairs.word[1]), "r"(pairs.word[2]), "r"(pairs.word[3]) \
               : "memory")
  if constexpr (transposed) {
    AW_STMATRIX(".trans");
  } else {
    AW_STMATRIX("");
  }
#undef AW_STMATRIX
}

#define AW_WGMMA_REGISTERS(type, width, transposed, i0, i1, i2, i3, i4, i5)                              \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i5                                              \
               ", 0;\n"                                                                                  \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" AW_NAMES_##width \
               "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", keep, 1, 1, " #transposed "; }"   \
               : AW_SUMS_##width                                                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor), "r"(accumulate ? 1 : 0))

#define AW_WGMMA_SHARED(type, width, i0, i1, i2, ...)                                                    \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i2                                              \
               ", 0;\n"                                                                                  \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" AW_NAMES_##width \
               "}, %" #i0 ", %" #i1 ", keep, 1, 1, 0, 0; }"                                              \
               : AW_SUMS_##width                                                                         \
               : "l"(a.descriptor), "l"(b.descriptor), "r"(accumulate ? 1 : 0))

#define AW_FOR_HALF(INSTRUCTION, ...)     \
  if constexpr (std::is_same_v<T, F16>) { \
    INSTRUCTION("f16", __VA_ARGS__);      \
  } else {                                \
    INSTRUCTION("bf16", __VA_ARGS__);     \
  }

// For halves of type T: sums = a · bᵀ, or a · b, plus the old sums if `accumulate`. A is in shared memory, or in
// registers as mma.m16n8k16 takes it.
#define AW_DEFINE_WGMMA(width, ...)                                                                               \
  template <class T>                                                                                              \
  AW_DEVICE void multiply(float(&sums)[(width) / 2], const u32(&a)[4], SharedOperand b, bool accumulate = true) { \
    AW_FOR_HALF(AW_WGMMA_REGISTERS, width, 0, __VA_ARGS__)                                                        \
  }                                                                                                               \
  template <class T>                                                                                              \
  AW_DEVICE void multiply_transposed(float(&sums)[(width) / 2], const u32(&a)[4], SharedOperand b,                \
                                     bool accumulate = true) {                                                    \
    AW_FOR_HALF(AW_WGMMA_REGISTERS, width, 1, __VA_ARGS__)                                                        \
  }                                                                                                               \
  template <class T>                                                                                              \
  AW_DEVICE void multiply(float(&sums)[(width) / 2], SharedOperand a, SharedOperand b, bool accumulate) {         \
    AW_FOR_HALF(AW_WGMMA_SHARED, width, __VA_ARGS__)                                                              \
  }

// sums = a · bᵀ for e4m3fn, plus the old sums if `accumulate`. The unit keeps only about 14 bits of a running sum.
#define AW_DEFINE_FP8_WGMMA(width, i0, i1, i2, i3, i4, i5)                                                     \
  AW_DEVICE void multiply_fp8(float(&sums)[(width) / 2], SharedOperand a, SharedOperand b, bool accumulate) {  \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i2                                                  \
                 ", 0;\n"                                                                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k32.f32.e4m3.e4m3 {" AW_NAMES_##width             \
                 "}, %" #i0 ", %" #i1 ", keep, 1, 1; }"                                                        \
                 : AW_SUMS_##width                                                                             \
                 : "l"(a.descriptor), "l"(b.descriptor), "r"(accumulate ? 1 : 0));                             \
  }                                                                                                            \
  AW_DEVICE void multiply_fp8(float(&sums)[(width) / 2], const u32(&a)[4], SharedOperand b, bool accumulate) { \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i5                                                  \
                 ", 0;\n"                                                                                      \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k32.f32.e4m3.e4m3 {" AW_NAMES_##width             \
                 "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", keep, 1, 1; }"                        \
                 : AW_SUMS_##width                                                                             \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor), "r"(accumulate ? 1 : 0));    \
  }

AW_FOR_EACH_WGMMA_WIDTH(AW_DEFINE_WGMMA)
AW_FOR_EACH_WGMMA_WIDTH(AW_DEFINE_FP8_WGMMA)

}  // namespace anywarp::sm90
