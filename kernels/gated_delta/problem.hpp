#pragma once

#include <anywarp/gated_delta.hpp>

#include "backends/divisor.hpp"
#include "backends/sigmoid.hpp"
#include "core/arguments.hpp"
#include "kernels/sequences.hpp"

namespace anywarp::gated_delta {

struct Gates {
  float log_decay;  // To base 2.
  float beta;
};

/// [T, Hv], of halves or floats.
struct GateMatrix {
  FloatVector elements;
  i64 token_stride, head_stride;

  static GateMatrix of(const Tensor& own) { return {{own.data(), 1, own.dtype()}, own.stride(0), own.stride(1)}; }
  AW_SHARED_CODE i64 index(int token, int head) const { return token * token_stride + head * head_stride; }
};

struct States {
  char* data;
  i64 slot_pitch, head_pitch, row_pitch;

  static States of(const Tensor& own) {
    return {static_cast<char*>(own.data()), 4 * own.stride(0), 4 * own.stride(1), 4 * own.stride(2)};
  }
  AW_SHARED_CODE float* row(int slot, int head, int index) const {
    return reinterpret_cast<float*>(data + slot * slot_pitch + head * head_pitch + index * row_pitch);
  }
};

struct Problem {
  Sequences sequences;
  MatrixStack q, k, v, out;  // A matrix is one token's heads.
  GateMatrix a, b;
  FloatVector a_log, dt_bias;
  States state;
  Divisor heads, group;  // Value heads: in all, and to a key head.
  int key_size, value_size;
  float scale;
  bool normalises;
  bool aligned_state;

  static Problem of(const GatedDelta& op) {
    return {Sequences::of(op),
            MatrixStack::of(op.q),
            MatrixStack::of(op.k),
            MatrixStack::of(op.v),
            MatrixStack::of(op.out),
            GateMatrix::of(op.a),
            GateMatrix::of(op.b),
            FloatVector::of(op.a_log),
            FloatVector::of(op.dt_bias),
            States::of(op.state),
            static_cast<int>(op.v.shape(1)),
            static_cast<int>(op.v.shape(1) / op.q.shape(1)),
            static_cast<int>(op.q.shape(2)),
            static_cast<int>(op.v.shape(2)),
            op.scale.value_or(1 / std::sqrt(static_cast<float>(op.q.shape(2)))),
            op.normalize,
            rows_aligned(op.state, 16)};
  }

  /// What q or k is multiplied by, given the sum of its squares.
  AW_SHARED_CODE float normaliser(float squares) const { return normalises ? inverse_square_root(squares + 1e-6F) : 1; }

  /// The gates' inputs as they were loaded, so that other loads can overlap theirs.
  struct RawGates {
    u32 a[1], b[1], a_log[1], dt_bias[1];
  };

  template <class Memory>
  AW_SHARED_CODE RawGates fetch_gates(int token, int head) const {
    RawGates raw{};
    a.elements.fetch<Memory>(raw.a, [&](int /*only*/) { return a.index(token, head); });
    b.elements.fetch<Memory>(raw.b, [&](int /*only*/) { return b.index(token, head); });
    a_log.fetch<Memory>(raw.a_log, [&](int /*only*/) { return i64{head}; });
    dt_bias.fetch<Memory>(raw.dt_bias, [&](int /*only*/) { return i64{head}; });
    return raw;
  }

  template <class T>
  AW_SHARED_CODE Gates gates(const RawGates& raw) const {
    const float x = a.elements.widened<T>(raw.a[0]) + dt_bias.widened<T>(raw.dt_bias[0]);
    const float e = power_of_two(-log2_e * magnitude(x));
    // 1 + e would lose a small e.
    const float log1p =
        e < 0x1p-4F ? e * (1 - e * (0.5F - e * (1.0F / 3 - e * (0.25F - 0.2F * e)))) : natural_log(1 + e);
    const float rate = power_of_two(lesser(log2_e * a_log.widened<T>(raw.a_log[0]), 127.0F));
    // Nothing survives 2^-128, and a lower log would swamp the others in a chunk's running sum.
    return {greater(-log2_e * (rate * (greater(x, 0.0F) + log1p)), -128.0F), sigmoid(b.elements.widened<T>(raw.b[0]))};
  }
};

}  // namespace anywarp::gated_delta
