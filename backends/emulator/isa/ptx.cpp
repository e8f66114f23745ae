#include "isa/ptx.hpp"

#include "isa/matrix.hpp"

namespace anywarp::ptx {
namespace {

using emulator::half_at;
using emulator::MatrixOperands;

/// m16n8k16 of halves, or m16n8k32 of fp8. With one register of B, it is half as deep.
template <class T, int b_registers = 2>
void warp_m16n8(void* const* operands) {
  constexpr int held = 4 / sizeof(T), depth = 4 * b_registers * held;  // Values in a register.
  const auto value_at = [](const u32* words, int i) { return element<T>({{words[i / held]}}, i % held); };
  emulator::Product<16, 8, depth> product;
  for (int lane = 0; lane < 32; ++lane) {
    const MatrixOperands& own = MatrixOperands::of(operands, lane);
    const int group = lane / 4;
    const auto k = [&](int i, int half) { return lane % 4 * held + i % held + half * depth / 2; };
    for (int i = 0; i < 2 * b_registers * held; ++i)
      product.a[group + i / held % 2 * 8][k(i, i / held / 2)] = value_at(own.a, i);
    for (int i = 0; i < b_registers * held; ++i) product.b[k(i, i / held)][group] = value_at(own.b, i);
  }
  product.multiply();
  for (int lane = 0; lane < 32; ++lane) {
    float* c = MatrixOperands::of(operands, lane).c;
    for (int i = 0; i < 4; ++i) c[i] += product.c[lane / 4 + (i & 2) * 4][lane % 4 * 2 + i % 2];
  }
  emulator::count_matrix_instruction(2 * 16 * 8 * depth);
}

void warp_m8n8k4(void* const* operands) {
  emulator::Product<8, 8, 4> products[4];
  for (int lane = 0; lane < 32; ++lane) {
    const MatrixOperands& own = MatrixOperands::of(operands, lane);
    const int row = lane % 4 + lane / 16 * 4;
    for (int k = 0; k < 4; ++k) {
      products[lane / 4 % 4].a[row][k] = half_at<F16>(own.a, k);
      products[lane / 4 % 4].b[k][row] = half_at<F16>(own.b, k);
    }
  }
  for (auto& product : products) product.multiply();
  for (int lane = 0; lane < 32; ++lane) {
    float* c = MatrixOperands::of(operands, lane).c;
    for (int i = 0; i < 8; ++i) {
      c[i] += products[lane / 4 % 4].c[(lane & 1) + (i & 2) + lane / 16 * 4][(i & 4) + (lane & 2) + (i & 1)];
    }
  }
  emulator::count_matrix_instruction(4 * 2 * 8 * 8 * 4);
}

struct MatrixRow {
  u16 loaded[8];
  Chunk result;
};

template <bool transposed>
void warp_ldmatrix(void* const* operands) {
  const auto row = [&](int index) -> MatrixRow& { return *static_cast<MatrixRow*>(operands[index]); };
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int col) -> u32 {
        return transposed ? row(8 * matrix + col).loaded[lane / 4] : row(8 * matrix + lane / 4).loaded[col];
      };
      row(lane).result.word[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
    }
  }
}

}  // namespace

u32 prmt(u32 low, u32 high, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) result |= emulator::byte_of(low, high, selector >> (4 * i) & 7U) << (8 * i);
  return result;
}

Chunk cvt_fp4_word(u32 word) {
  constexpr float magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const auto value = [&](int i) { return ((word >> 4 * i & 8) != 0 ? -1.0F : 1.0F) * magnitudes[word >> 4 * i & 7]; };
  Chunk out;
  for (int w = 0; w < 4; ++w) out.word[w] = narrow_pair<F16>(value(2 * w), value(2 * w + 1));
  return out;
}

// The product of two halves is exact in f32; the sum is rounded twice, which differs from the chip only at near-ties.
template <class T>
u32 fma_pair(u32 a, u32 b, u32 c) {
  const auto fma = [&](int i) { return half_at<T>(&a, i) * half_at<T>(&b, i) + half_at<T>(&c, i); };
  return narrow_pair<T>(fma(0), fma(1));
}

template <class T>
void mma_m16n8k16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  MatrixOperands operands{c, a, b};
  emulator::collective(warp_m16n8<T>, &operands);
}

template <class T>
void mma_m16n8k32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  MatrixOperands operands{c, a, b};
  emulator::collective(warp_m16n8<T>, &operands);
}

void mma_m16n8k8(float (&c)[4], const u32 (&a)[2], u32 b) {
  MatrixOperands operands{c, a, &b};
  emulator::collective(warp_m16n8<F16, 1>, &operands);
}

void mma_m8n8k4(float (&c)[8], const u32 (&a)[2], const u32 (&b)[2]) {
  MatrixOperands operands{c, a, b};
  emulator::collective(warp_m8n8k4, &operands);
}

template <bool transposed>
Chunk ldmatrix_x4(int offset) {
  MatrixRow operands{};
  emulator::load_shared(offset, operands.loaded, 16);
  emulator::collective(warp_ldmatrix<transposed>, &operands);
  return operands.result;
}

template u32 fma_pair<F16>(u32, u32, u32);
template u32 fma_pair<BF16>(u32, u32, u32);
template void mma_m16n8k16<F16>(float (&)[4], const u32 (&)[4], const u32 (&)[2]);
template void mma_m16n8k16<BF16>(float (&)[4], const u32 (&)[4], const u32 (&)[2]);
template void mma_m16n8k32<Fp8>(float (&)[4], const u32 (&)[4], const u32 (&)[2]);
template Chunk ldmatrix_x4<false>(int);
template Chunk ldmatrix_x4<true>(int);

}  // namespace anywarp::ptx
