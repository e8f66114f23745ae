#pragma once

// Stands in for backends/cuda/isa/ptx.hpp. tests/gpu/nvidia_instructions.cu holds both to what an H100 computed.

#include "isa/simt.hpp"

namespace anywarp::ptx {

inline u32 shared_address(int offset) { return offset; }
inline int lane_here() { return simt::thread_index() % 32; }
inline void sync_warp() {
  simt::shuffle(0, 0);
  if (lane_here() == 0) emulator::pass_warp_barrier();
  simt::shuffle(0, 0);
}

inline u32 select_bits(u32 mask, u32 set, u32 clear) { return (set & mask) | (clear & ~mask); }
u32 prmt(u32 low, u32 high, u32 selector);
inline u32 prmt_signed(u32 low, u32 high, u32 selector) {
  u32 result = prmt(low, high, selector);
  for (int i = 0; i < 4; ++i) {
    const u32 byte = 0xffU << 8 * i;
    if ((selector >> 4 * i & 8) != 0) result = (result >> 8 * i & 0x80) != 0 ? result | byte : result & ~byte;
  }
  return result;
}
inline u32 both_halves(u32 pair, int half) { return (pair >> 16 * half & 0xffffU) * 0x10001U; }
inline u32 cvt_fp8_pair(u32 word) {
  return narrow_pair<F16>(to_float(Fp8{static_cast<u8>(word)}), to_float(Fp8{static_cast<u8>(word >> 8)}));
}
inline u32 cvt_high_fp8_pair(u32 word) { return cvt_fp8_pair(word >> 16); }
Chunk cvt_fp4_word(u32 word);
template <class T>
u32 fma_pair(u32 a, u32 b, u32 c);
template <class T>
void mma_m16n8k16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]);
template <class T>
void mma_m16n8k32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]);
void mma_m16n8k8(float (&c)[4], const u32 (&a)[2], u32 b);
void mma_m8n8k4(float (&c)[8], const u32 (&a)[2], const u32 (&b)[2]);
template <bool transposed>
Chunk ldmatrix_x4(int offset);

inline void cp_async(int offset, const void* address, bool live) {
  emulator::start_async_copy(offset, live ? address : nullptr);
}
inline void cp_async_commit() { emulator::commit_async_copies(); }
template <int pending>
void cp_async_wait() {
  emulator::wait_async_copies(pending);
}

}  // namespace anywarp::ptx
