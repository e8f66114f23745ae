#pragma once

#include <anywarp/sample.hpp>

#include "backends/maths.hpp"
#include "backends/views.hpp"

namespace anywarp::sample {

/// One row's.
struct Settings {
  float uniform;
  float rate;  // A logit's weight is 2^(rate · (logit - the largest)).
  float top_k, top_p, min_p;

  AW_SHARED_CODE bool needs_whole_mass() const { return top_p < 1 && top_k == 0; }

  /// Within the range of the logits that weigh anything.
  AW_SHARED_CODE float logit_weighing(float weight, float largest) const {
    if (weight >= 1 || largest > -lowest_float) return largest;
    const float exponent = weight > 0x1p-126F ? log2_e * natural_log(weight) : -126;
    return greater(largest + exponent / rate, lowest_float);
  }
};

struct Problem {
  GlobalRows logits;
  DType dtype;
  int vocabulary;
  FloatVector uniform, temperature, top_p, min_p;
  IndexVector top_k;
  i64 top_k_stride;
  int* tokens;
  i64 token_stride;

  static Problem of(const Sample& op) {
    return {GlobalRows::of(op.logits),
            op.logits.dtype(),
            static_cast<int>(op.logits.shape(1)),
            FloatVector::of(op.uniform),
            FloatVector::of(op.temperature),
            FloatVector::of(op.top_p),
            FloatVector::of(op.min_p),
            IndexVector::of(op.top_k),
            op.top_k.stride(0),
            static_cast<int*>(op.tokens.data()),
            op.tokens.stride(0)};
  }

  /// `top_k` is 0 and `top_p` is 1 where they keep all. Greedy is the first of those that tie with the largest.
  template <class Memory>
  AW_SHARED_CODE Settings settings(int row) const {
    const auto read = [&](const FloatVector& own, float absent) {
      return own.data != nullptr ? Memory::template load<float>(static_cast<const float*>(own.data) + row * own.stride)
                                 : absent;
    };
    const Settings given{read(uniform, 0), read(temperature, 1), 0, read(top_p, 1), read(min_p, 0)};
    const int k = top_k.data != nullptr ? top_k.at<Memory>(row * top_k_stride) : 0;
    if (!(given.rate > 0)) return {0, 1, 0, 1, 1};
    return {running_max(0, given.uniform), lesser(greater(log2_e / given.rate, 0x1p-120F), 0x1p120F),
            static_cast<float>(k > 0 && k < vocabulary ? k : 0), given.top_p < 1 ? given.top_p : 1, given.min_p};
  }
};

/// A row of logits, in pieces of eight that start on 16 bytes. Places count from the start of the first piece.
template <class Memory>
class Logits {
 public:
  AW_SHARED_CODE Logits(const Problem& p, int row) : dtype_(p.dtype) {
    const int size = p.dtype == DType::f32 ? 4 : 2;
    first = static_cast<int>(reinterpret_cast<std::uintptr_t>(p.logits.row(row)) % 16) / size;
    end = first + p.vocabulary;
    data_ = p.logits.row(row) - i64{first} * size;
  }

  /// A piece every `step` places. What lies outside the row, or from `limit` on, is -infinity.
  template <int count>
  AW_SHARED_CODE void load(int place, int step, int limit, float (&values)[count]) const {
    if (place >= first && place + (count / 8 - 1) * step + 8 <= limit) {
      if (dtype_ == DType::f32) return load_whole<float>(place, step, values);
      return dtype_ == DType::f16 ? load_whole<F16>(place, step, values) : load_whole<BF16>(place, step, values);
    }
    const auto place_of = [&](int i) { return place + i / 8 * step + i % 8; };
    const FloatVector row{data_, 1, dtype_};
    u32 bits[count] = {};
    row.fetch<Memory>(bits, [&](int i) { return i64{lesser(greater(place_of(i), first), end - 1)}; });
    AW_UNROLL
    for (int i = 0; i < count; ++i) {
      const float value = dtype_ == DType::f16 ? row.widened<F16>(bits[i]) : row.widened<BF16>(bits[i]);
      values[i] = place_of(i) >= first && place_of(i) < limit ? value : minus_infinity();
    }
  }

  int first, end;

 private:
  template <class T, int count>
  AW_SHARED_CODE void load_whole(int place, int step, float (&values)[count]) const {
    constexpr int per_chunk = 16 / sizeof(T);
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < count; i += per_chunk) {
      const auto chunk = Memory::template load<Chunk>(reinterpret_cast<const T*>(data_) + place + i / 8 * step + i % 8);
      AW_VECTORISE
      for (int j = 0; j < per_chunk; ++j) values[i + j] = element<T>(chunk, j);
    }
  }

  const char* data_;
  DType dtype_;
};

}  // namespace anywarp::sample
