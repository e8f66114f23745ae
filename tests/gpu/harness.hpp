#pragma once

#include <doctest/doctest.h>

#include <anywarp/buffer.hpp>
#include <vector>

#include "backends/tile/warp.hpp"

namespace anywarp::testing {

struct Memory {
  const char* in;
  char* out;

  template <class T>
  AW_DEVICE T load(int index) const {
    return simt::load_global<T>(in + index * sizeof(T));
  }
  template <class T>
  AW_DEVICE void store(int index, const T& value) const {
    simt::store_global(out + index * sizeof(T), value);
  }
};

/// A test's kernel derives from this, and adds `static void run(const Memory&)`.
template <int warps = 1, int shared = 32 * 1024>
struct Block {
  static constexpr int threads = warps * tile::lanes, blocks_per_multiprocessor = 1, shared_bytes = shared;
};

/// Runs one block on `in`, and returns its `count` outputs. Those that it leaves unwritten have every bit set.
template <class Kernel, class Out, class In>
std::vector<Out> run_block(const std::vector<In>& in, std::size_t count) {
  const Stream stream(Device::gpu());
  Buffer input(Device::gpu(), in.size() * sizeof(In));
  input.upload(in.data(), input.bytes());
  Buffer output(Device::gpu(), count * sizeof(Out));
  output.upload(std::vector<u8>(output.bytes(), 0xff).data(), output.bytes());
  simt::launch<Kernel>(stream, 1, Memory{static_cast<const char*>(input.data()), static_cast<char*>(output.data())});
  stream.synchronize();
  std::vector<Out> out(count);
  output.download(out.data(), output.bytes());
  return out;
}

/// From -range to range, the same on every machine. Products of these are exact, so results can be compared as they
/// are.
inline std::vector<float> small_integers(std::size_t count, u32 seed, int range) {
  std::vector<float> values(count);
  for (float& value : values) {
    seed = seed * 1664525U + 1013904223U;
    value = static_cast<float>(static_cast<int>(seed >> 16) % (2 * range + 1) - range);
  }
  return values;
}

template <class T>
std::vector<T> narrowed(const std::vector<float>& values) {
  std::vector<T> out(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) out[i] = narrow<T>(values[i]);
  return out;
}

/// a · bᵀ for row-major matrices of `depth` columns.
inline std::vector<float> product(const float* a, int a_rows, const float* b, int b_rows, int depth) {
  std::vector<float> out(static_cast<std::size_t>(a_rows) * b_rows);
  for (int i = 0; i < a_rows * b_rows; ++i) {
    for (int k = 0; k < depth; ++k) out[i] += a[i / b_rows * depth + k] * b[i % b_rows * depth + k];
  }
  return out;
}

}  // namespace anywarp::testing
