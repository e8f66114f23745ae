#pragma once

// NVIDIA's instructions, one function each and no logic. The emulator replaces this file.

#include <type_traits>

#include "isa/simt.hpp"

namespace anywarp::ptx {

AW_DEVICE u32 shared_address(int offset) {
  return static_cast<u32>(__cvta_generic_to_shared(simt::shared_memory())) + offset;
}

/// The lane's index. What follows from it is worked out here, and not kept in registers through the loops around.
AW_DEVICE int lane_here() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

AW_DEVICE void sync_warp() { __syncwarp(); }

/// Each nibble of `selector` picks one of the eight bytes of (high, low).
AW_DEVICE u32 prmt(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

/// The same, but a nibble with its top bit set gives the sign of its byte in all eight bits.
AW_DEVICE u32 prmt_signed(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// One half of a pair, twice. Spelled so, it becomes part of the instruction that uses it.
AW_DEVICE u32 both_halves(u32 pair, int half) {
  u32 low, high;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; mov.b32 %0, {l, l}; mov.b32 %1, {h, h}; }"
      : "=r"(low), "=r"(high)
      : "r"(pair));
  return half == 0 ? low : high;
}

/// The bits of `set` where `mask` has ones, and those of `clear` elsewhere. Left to itself, the compiler takes two
/// steps.
AW_DEVICE u32 select_bits(u32 mask, u32 set, u32 clear) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xe2;" : "=r"(result) : "r"(set), "r"(mask), "r"(clear));
  return result;
}

/// a * b + c on pairs of halves. bf16 needs sm_80.
template <class T>
AW_DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (std::is_same_v<T, F16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

/// The two low e4m3fn bytes of a word as f16. Needs sm_89.
AW_DEVICE u32 cvt_fp8_pair(u32 word) {
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(static_cast<u16>(word)));
  return result;
}
/// The same of its two high bytes, which needs no shift.
AW_DEVICE u32 cvt_high_fp8_pair(u32 word) {
  u32 result;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.rn.f16x2.e4m3x2 %0, high; }" : "=r"(result) : "r"(word));
  return result;
}

/// Eight e2m1 codes as f16, the lowest nibble first. Needs sm_100f or sm_120f.
AW_DEVICE Chunk cvt_fp4_word(u32 word) {
  Chunk out;
  asm("{ .reg .b8 a, b, c, d; mov.b32 {a, b, c, d}, %4; cvt.rn.f16x2.e2m1x2 %0, a; cvt.rn.f16x2.e2m1x2 %1, b; "
      "cvt.rn.f16x2.e2m1x2 %2, c; cvt.rn.f16x2.e2m1x2 %3, d; }"
      : "=r"(out.word[0]), "=r"(out.word[1]), "=r"(out.word[2]), "=r"(out.word[3])
      : "r"(word));
  return out;
}

template <class T>
AW_DEVICE void mma_m16n8k16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define AW_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, F16>) {
    AW_MMA("f16");
  } else {
    AW_MMA("bf16");
  }
#undef AW_MMA
}

/// T is Fp8. Needs sm_89 and CUDA 12.4.
template <class T>
AW_DEVICE void mma_m16n8k32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

AW_DEVICE void mma_m16n8k8(float (&c)[4], const u32 (&a)[2], u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(b));
}

AW_DEVICE void mma_m8n8k4(float (&c)[8], const u32 (&a)[2], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "
      "{%0, %1, %2, %3, %4, %5, %6, %7};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]), "+f"(c[4]), "+f"(c[5]), "+f"(c[6]), "+f"(c[7])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]));
}

/// Four 8 x 8 matrices of halves. Lane l gives the offset of row l % 8 of matrix l / 8.
template <bool transposed>
AW_DEVICE Chunk ldmatrix_x4(int offset) {
  Chunk out;
#define AW_LDMATRIX(suffix)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(out.word[0]), "=r"(out.word[1]), "=r"(out.word[2]), "=r"(out.word[3]) \
               : "r"(shared_address(offset))                                                \
               : "memory")
  if constexpr (transposed) {
    AW_LDMATRIX(".trans");
  } else {
    AW_LDMATRIX("");
  }
#undef AW_LDMATRIX
  return out;
}

/// Copies 16 bytes, or writes 16 zeros without reading when `live` is false.
AW_DEVICE void cp_async(int offset, const void* address, bool live) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(offset)), "l"(address),
               "r"(live ? 16 : 0)
               : "memory");
}
AW_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending>
AW_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace anywarp::ptx
