#include "isa/gcn.hpp"

#include <algorithm>
#include <cmath>

#include "isa/matrix.hpp"

namespace anywarp::gcn {
namespace {

using emulator::half_at;
using emulator::MatrixOperands;

/// e4m3fnuz: a bias of 8, no negative zero, and 0x80 for NaN.
float fnuz_value(u32 byte) {
  if (byte == 0x80) return NAN;
  const auto exponent = static_cast<int>(byte >> 3 & 15U);
  const auto mantissa = static_cast<float>(byte & 7U);
  const float magnitude =
      exponent == 0 ? mantissa * 0x1p-10F : (8 + mantissa) * static_cast<float>(1 << exponent) * 0x1p-11F;
  return byte > 0x80 ? -magnitude : magnitude;
}

template <class T>
float operand_at(const u32* words, int index, bool flush) {
  if constexpr (std::is_same_v<T, Fp8>) {
    return fnuz_value(emulator::byte_of(words[0], words[1], index));
  } else {
    const float value = half_at<T>(words, index);
    return flush && std::fabs(value) < (std::is_same_v<T, F16> ? 0x1p-14F : 0x1p-126F) ? 0 : value;
  }
}

template <class T, int registers>
void wave_mfma(void* const* operands) {
  constexpr int side = registers == 4 ? 16 : 32;
  constexpr int held = 8 / sizeof(T);
  constexpr int depth = held * 64 / side;
  const bool flush = build().platform.flushes_subnormals;
  emulator::Product<side, side, depth> product;
  for (int lane = 0; lane < 64; ++lane) {
    const MatrixOperands& own = MatrixOperands::of(operands, lane);
    for (int e = 0; e < held; ++e) {
      product.a[lane % side][held * (lane / side) + e] = operand_at<T>(own.a, e, flush);
      product.b[held * (lane / side) + e][lane % side] = operand_at<T>(own.b, e, flush);
    }
  }
  product.multiply();
  for (int lane = 0; lane < 64; ++lane) {
    float* c = MatrixOperands::of(operands, lane).c;
    for (int r = 0; r < registers; ++r) c[r] += product.c[r / 4 * 8 + lane / side * 4 + r % 4][lane % side];
  }
  emulator::count_matrix_instruction(2 * side * side * depth);
}

template <class T, int words>
void wave_wmma(void* const* operands) {
  constexpr int held = 4 * words / sizeof(T);
  const auto value_at = [](const u32* own, int e) {
    return element<T>({{own[e * sizeof(T) / 4]}}, e % (4 / sizeof(T)));
  };
  emulator::Product<16, 16, 16> product;
  for (int lane = 0; lane < 32; ++lane) {
    const MatrixOperands &own = MatrixOperands::of(operands, lane), &twin = MatrixOperands::of(operands, lane ^ 16);
    if (held == 16 && !(std::equal(own.a, own.a + words, twin.a) && std::equal(own.b, own.b + words, twin.b)))
      emulator::fault("RDNA 3's WMMA needs the same operands in both halves of a wave");
    for (int e = 0; e < held; ++e) {
      const int k = held == 16 ? e : sizeof(T) == 1 ? lane / 16 * 8 + e : e / 4 * 8 + lane / 16 * 4 + e % 4;
      product.a[lane % 16][k] = value_at(own.a, e);
      product.b[k][lane % 16] = value_at(own.b, e);
    }
  }
  product.multiply();
  for (int lane = 0; lane < 32; ++lane) {
    float* c = MatrixOperands::of(operands, lane).c;
    for (int r = 0; r < 8; ++r) c[r] += product.c[held == 16 ? 2 * r + lane / 16 : lane / 16 * 8 + r][lane % 16];
  }
  emulator::count_matrix_instruction(2 * 16 * 16 * 16);
}

}  // namespace

u32 perm(u32 high, u32 low, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 index = selector >> (8 * i) & 0xffU;
    if (index == 12) continue;  // A zero.
    if (index > 7) emulator::fault("v_perm's selectors of signs and of ones are not emulated");
    result |= emulator::byte_of(low, high, index) << (8 * i);
  }
  return result;
}

u32 pk_add_f16(u32 a, u32 b) {
  return narrow_pair<F16>(half_at<F16>(&a, 0) + half_at<F16>(&b, 0), half_at<F16>(&a, 1) + half_at<F16>(&b, 1));
}

u32 pk_mul_f16(u32 a, u32 b) {
  return narrow_pair<F16>(half_at<F16>(&a, 0) * half_at<F16>(&b, 0), half_at<F16>(&a, 1) * half_at<F16>(&b, 1));
}

u32 pk_fma_f16(u32 a, u32 b, u32 c) {
  const auto fma = [&](int i) { return half_at<F16>(&a, i) * half_at<F16>(&b, i) + half_at<F16>(&c, i); };
  return narrow_pair<F16>(fma(0), fma(1));
}

template <class T, int registers>
void mfma(float (&c)[registers], const u32 (&a)[2], const u32 (&b)[2]) {
  MatrixOperands operands{c, a, b};
  emulator::collective(wave_mfma<T, registers>, &operands);
}

float dot2_f16(u32 a, u32 b, float c) {
  static const bool flush = build().platform.flushes_subnormals;
  for (int i = 0; i < 2; ++i) c += operand_at<F16>(&a, i, flush) * operand_at<F16>(&b, i, flush);
  return c;
}

template <class T, int words>
void wmma(float (&c)[8], const u32 (&a)[words], const u32 (&b)[words]) {
  MatrixOperands operands{c, a, b};
  emulator::collective(wave_wmma<T, words>, &operands);
}

template void wmma<F16, 8>(float (&)[8], const u32 (&)[8], const u32 (&)[8]);
template void wmma<BF16, 8>(float (&)[8], const u32 (&)[8], const u32 (&)[8]);
template void wmma<F16, 4>(float (&)[8], const u32 (&)[4], const u32 (&)[4]);
template void wmma<BF16, 4>(float (&)[8], const u32 (&)[4], const u32 (&)[4]);
template void wmma<Fp8, 2>(float (&)[8], const u32 (&)[2], const u32 (&)[2]);
template void mfma<F16, 4>(float (&)[4], const u32 (&)[2], const u32 (&)[2]);
template void mfma<F16, 16>(float (&)[16], const u32 (&)[2], const u32 (&)[2]);
template void mfma<BF16, 4>(float (&)[4], const u32 (&)[2], const u32 (&)[2]);
template void mfma<BF16, 16>(float (&)[16], const u32 (&)[2], const u32 (&)[2]);
template void mfma<Fp8, 4>(float (&)[4], const u32 (&)[2], const u32 (&)[2]);
template void mfma<Fp8, 16>(float (&)[16], const u32 (&)[2], const u32 (&)[2]);

}  // namespace anywarp::gcn
