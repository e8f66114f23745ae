#pragma once

// Tensors as kernels take them. Element types stay run-time values here: these are touched once for each output,
// where a uniform branch costs nothing and saves an instantiation.

#include <anywarp/tensor.hpp>
#include <type_traits>

#include "backends/numeric.hpp"

namespace anywarp {

/// Ordinary loads and stores. The tile tier passes its backend's, which the emulator watches.
struct PlainMemory {
  template <class T>
  static AW_SHARED_CODE T load(const void* address) {
    return *static_cast<const T*>(address);
  }
  template <class T>
  static AW_SHARED_CODE void store(void* address, const T& value) {
    *static_cast<T*>(address) = value;
  }
};

/// A strided vector of halves or floats. It reads as zeros when its tensor is absent.
struct FloatVector {
  const void* data;
  i64 stride;
  DType dtype;

  static FloatVector of(const Tensor& tensor) {
    return {tensor.data(), tensor.present() ? tensor.stride(0) : 0, tensor.dtype()};
  }

  template <class Memory>
  AW_SHARED_CODE float at(i64 index) const {
    if (data == nullptr) return 0;
    if (dtype == DType::f32) return Memory::template load<float>(static_cast<const float*>(data) + index * stride);
    const auto bits = Memory::template load<u16>(static_cast<const u16*>(data) + index * stride);
    return dtype == DType::f16 ? to_float(F16{bits}) : to_float(BF16{bits});
  }

  /// `at` in two steps, for several elements: its branches would make each load wait for the one before.
  template <class Memory, int count, class IndexOf>
  AW_SHARED_CODE void fetch(u32 (&bits)[count], IndexOf index_of) const {
    const auto fetch_as = [&](auto element) {
      using Element = decltype(element);
      AW_UNROLL
      for (int i = 0; i < count; ++i)
        bits[i] = Memory::template load<Element>(static_cast<const Element*>(data) + index_of(i) * stride);
    };
    if (data != nullptr) dtype == DType::f32 ? fetch_as(u32{}) : fetch_as(u16{});
  }
  template <class Half>
  AW_SHARED_CODE float widened(u32 bits) const {
    return dtype == DType::f32 ? bit_cast<float>(bits) : to_float(Half{static_cast<u16>(bits)});
  }
};

/// Contiguous indices of i32 or i64.
struct IndexVector {
  const void* data;
  bool wide;

  static IndexVector of(const Tensor& tensor) { return {tensor.data(), tensor.dtype() == DType::i64}; }

  /// An i64 saturates, so that one which is out of range stays so.
  template <class Memory>
  AW_SHARED_CODE int at(i64 index) const {
    if (!wide) return Memory::template load<int>(static_cast<const int*>(data) + index);
    const auto value = Memory::template load<i64>(static_cast<const i64*>(data) + index);
    return static_cast<int>(greater<i64>(lesser<i64>(value, INT32_MAX), INT32_MIN));
  }
};

/// An output of halves or floats whose rows are contiguous.
struct OutputMatrix {
  void* data;
  i64 stride;
  DType dtype;

  static OutputMatrix of(const Tensor& tensor) { return {tensor.data(), tensor.stride(0), tensor.dtype()}; }

  /// `Half` is the call's half type.
  template <class Half, class Memory>
  AW_SHARED_CODE void store(i64 row, i64 col, float value) const {
    const i64 index = row * stride + col;
    if (dtype == DType::f32) {
      Memory::store(static_cast<float*>(data) + index, value);
    } else {
      Memory::store(static_cast<Half*>(data) + index, narrow<Half>(value));
    }
  }
};

/// The rows of a matrix from some row on. Only the first `live` may be read.
struct GlobalRows {
  const char* data;
  i64 pitch;  // Bytes.
  int live;

  static GlobalRows of(const Tensor& matrix) {
    return {static_cast<const char*>(matrix.data()), matrix.stride(0) * size_of(matrix.dtype()),
            static_cast<int>(matrix.shape(0))};
  }

  AW_SHARED_CODE const char* row(int index) const { return data + index * pitch; }
  AW_SHARED_CODE GlobalRows from(int first) const { return {row(first), pitch, live - first}; }
};

/// A stack of matrices of any element type, with strides in bytes. A plain matrix is a stack of one.
struct MatrixStack {
  char* data;
  i64 group_pitch;
  i64 row_pitch;
  i64 column_pitch;

  static MatrixStack of(const Tensor& tensor) {
    const int size = size_of(tensor.dtype());
    const int rank = tensor.rank();
    return {static_cast<char*>(tensor.data()), rank == 3 ? tensor.stride(0) * size : 0, tensor.stride(rank - 2) * size,
            tensor.stride(rank - 1) * size};
  }

  AW_SHARED_CODE char* at(int group, int row, int column = 0) const {
    return data + group * group_pitch + row * row_pitch + column * column_pitch;
  }
  /// Rows [first, end) of one matrix.
  AW_SHARED_CODE GlobalRows rows(int group, int first, int end) const {
    return {at(group, first), row_pitch, end - first};
  }
};

/// For outputs whose half type no operand fixes.
template <class Memory>
AW_SHARED_CODE void store_as(DType dtype, void* address, float value) {
  if (dtype == DType::f32) {
    Memory::store(address, value);
  } else {
    Memory::store(address, dtype == DType::f16 ? narrow<F16>(value).bits : narrow<BF16>(value).bits);
  }
}

/// For outputs that depend on a bad index: every `step`th of `count` elements from `first` on.
template <class Memory>
AW_SHARED_CODE void fill_with_nan(DType dtype, char* elements, int count, int first = 0, int step = 1) {
  AW_ROLLED
  for (i64 i = first; i < count; i += step) {
    // 0x7fff is NaN in both half types.
    dtype == DType::f32 ? Memory::store(elements + 4 * i, not_a_number())
                        : Memory::store(elements + 2 * i, u16{0x7fff});
  }
}

/// The chunk at `row + byte`, at any alignment to its elements, with zeros from `row_bytes` on.
template <int element_bytes, class Memory>
AW_SHARED_CODE Chunk load_ragged(const char* row, i64 byte, i64 row_bytes) {
  using Element = std::conditional_t<element_bytes == 1, u8, std::conditional_t<element_bytes == 2, u16, u32>>;
  Chunk chunk{};
  if (byte >= row_bytes) return chunk;
  const char* address = row + byte;
  const int live = static_cast<int>(lesser<i64>(row_bytes - byte, 16));
  if (live == 16 && reinterpret_cast<std::uintptr_t>(address) % 16 == 0) return Memory::template load<Chunk>(address);
  // A word at a time. Unrolled, this rare path's addresses would take registers from the main loops around it.
  AW_ROLLED
  for (int first = 0; first < 16; first += 4) {
    u32 word = 0;
    AW_UNROLL
    for (int at = 0; at < 4; at += element_bytes) {
      // Dead elements load the last live one again, so that the loads need no branch and overlap.
      const u32 value = Memory::template load<Element>(address + lesser(first + at, live - element_bytes));
      word |= (first + at < live ? value : 0U) << (8 * at);
    }
    chunk = {{chunk.word[1], chunk.word[2], chunk.word[3], word}};
  }
  return chunk;
}

}  // namespace anywarp
