#pragma once

// One description for every tensor that holds a vector for each token and head: q, k, v, out and each cache layout.

#include "backends/views.hpp"
#include "core/arguments.hpp"

namespace anywarp {

/// As `narrow_to_fp8_word`. e4m3fnuz codes a value as e4m3fn does its double, and has one more step at the top.
AW_SHARED_CODE u32 narrow_to_fnuz_word(const float* values) {
  const float doubled[4] = {2 * values[0], 2 * values[1], 2 * values[2], 2 * values[3]};
  u32 word = fp8_as_fnuz(narrow_to_fp8_word(doubled));
  AW_UNROLL
  for (int i = 0; i < 4; ++i) word |= (values[i] > 232 || values[i] < -232 ? 1U : 0U) << (8 * i);
  return word;
}

/// Where the elements of one vector lie. Kernels move them in pieces of eight.
struct VectorFormat {
  i64 chunk_pitch;    // Bytes from 16 bytes' worth of elements to the next.
  i64 element_pitch;  // Bytes between the elements of those.
  bool fp8, fnuz;     // The latter says which fp8.
  bool packed;        // Whether each piece is contiguous, and aligned to its own size.
  int copied_pitch;   // `chunk_pitch` where the vector is whole, aligned chunks, and otherwise 0.

  AW_SHARED_CODE bool has_half_chunks() const { return copied_pitch != 0 && !fp8; }

  /// By value: a choice between two of a kernel's arguments by reference would copy them all to the stack.
  static AW_SHARED_CODE VectorFormat either(bool first, VectorFormat a, VectorFormat b) {
    return {first ? a.chunk_pitch : b.chunk_pitch,
            first ? a.element_pitch : b.element_pitch,
            first ? a.fp8 : b.fp8,
            first ? a.fnuz : b.fnuz,
            first ? a.packed : b.packed,
            first ? a.copied_pitch : b.copied_pitch};
  }

  AW_SHARED_CODE i64 offset(int piece) const {
    return fp8 ? piece / 2 * chunk_pitch + piece % 2 * 8 * element_pitch : piece * chunk_pitch;
  }

  /// A piece as halves of type T, which hold every fp8 value exactly.
  template <class T, class Memory>
  AW_SHARED_CODE Chunk load(const char* vector, int piece) const {
    return has_half_chunks() ? Memory::template load<Chunk>(vector + offset(piece)) : gather<T, Memory>(vector, piece);
  }

  /// The same where it cannot be copied as it is.
  template <class T, class Memory>
  AW_SHARED_CODE Chunk gather(const char* vector, int piece) const {
    const char* first = vector + offset(piece);
    Chunk halves{};
    auto bytes = packed && fp8 ? Memory::template load<std::uint64_t>(first) : 0;
    AW_ROLLED
    for (int pair = 0; pair < 4; ++pair, bytes >>= 16, first += 2 * element_pitch) {
      const auto half = [&](int i) -> u32 {
        if (!fp8) return Memory::template load<u16>(first + i * element_pitch);
        const u8 bits =
            packed ? static_cast<u8>(bytes >> (8 * i)) : Memory::template load<u8>(first + i * element_pitch);
        return narrow<T>(fnuz ? to_float(Fp8Fnuz{bits}) : to_float(Fp8{bits})).bits;
      };
      halves = {{halves.word[1], halves.word[2], halves.word[3], half(0) | half(1) << 16}};
    }
    return halves;
  }

  /// Stores a piece of halves, which for fp8 are first divided by `scale`.
  template <class T, class Memory>
  AW_SHARED_CODE void store(char* vector, int piece, const Chunk& halves, float scale) const {
    char* first = vector + offset(piece);
    if (has_half_chunks()) {
      Memory::store(first, halves);
    } else if (!fp8) {
      AW_UNROLL
      for (int i = 0; i < 8; ++i) {
        Memory::store(first + i * element_pitch, static_cast<u16>(halves.word[i / 2] >> (i % 2 * 16)));
      }
    } else {
      float values[8];
      AW_UNROLL
      for (int i = 0; i < 8; ++i) values[i] = element<T>(halves, i) / scale;
      store_fp8<Memory>(first, values);
    }
  }

  /// The same from floats, which are rounded once.
  template <class T, class Memory>
  AW_SHARED_CODE void store(char* vector, int piece, const float (&values)[8], float scale) const {
    if (fp8) {
      float scaled[8];
      AW_UNROLL
      for (int i = 0; i < 8; ++i) scaled[i] = values[i] / scale;
      return store_fp8<Memory>(vector + offset(piece), scaled);
    }
    Chunk halves;
    AW_UNROLL
    for (int w = 0; w < 4; ++w) halves.word[w] = narrow_pair<T>(values[2 * w], values[2 * w + 1]);
    store<T, Memory>(vector, piece, halves, scale);
  }

 private:
  template <class Memory>
  AW_SHARED_CODE void store_fp8(char* first, const float* values) const {
    const auto word = [&](const float* four) { return fnuz ? narrow_to_fnuz_word(four) : narrow_to_fp8_word(four); };
    const std::uint64_t bytes = word(values) | std::uint64_t{word(values + 4)} << 32;
    if (packed) return Memory::store(first, bytes);
    AW_UNROLL
    for (int i = 0; i < 8; ++i) Memory::store(first + i * element_pitch, static_cast<u8>(bytes >> (8 * i)));
  }
};

/// A *page* is a cache's page or an encoder's batch entry, and a *slot* is a token within it.
struct HeadVectors {
  char* data;
  i64 page_pitch, slot_pitch, head_pitch;
  VectorFormat format;

  /// Which of a tensor's axes count what; -1 for none. Without `chunk`, the `element` axis runs along the whole vector.
  struct Axes {
    int page, slot, head, element;
    int chunk = -1;
  };

  static HeadVectors of(const Tensor& tensor, Axes axes) {
    if (!tensor.present()) return {};
    const int size = size_of(tensor.dtype());
    const auto pitch = [&](int axis) { return axis < 0 ? 0 : tensor.stride(axis) * size; };
    // One chunk may have any stride.
    const i64 chunk_pitch =
        axes.chunk < 0 || tensor.shape(axes.chunk) == 1 ? 16 / size * pitch(axes.element) : pitch(axes.chunk);
    const bool packed = axes.element == tensor.rank() - 1 && rows_aligned(tensor, 8 * size);
    const bool copied = packed && rows_aligned(tensor, 16) && tensor.shape(axes.element) * size % 16 == 0 &&
                        chunk_pitch == static_cast<int>(chunk_pitch);
    return {static_cast<char*>(tensor.data()),
            pitch(axes.page),
            pitch(axes.slot),
            pitch(axes.head),
            {chunk_pitch, pitch(axes.element), size == 1, tensor.dtype() == DType::fp8_fnuz, packed,
             copied ? static_cast<int>(chunk_pitch) : 0}};
  }

  /// [T, H, D].
  static HeadVectors of_tokens(const Tensor& tensor) { return of(tensor, {-1, 0, 1, 2}); }

  static AW_SHARED_CODE HeadVectors either(bool first, HeadVectors a, HeadVectors b) {
    return {first ? a.data : b.data, first ? a.page_pitch : b.page_pitch, first ? a.slot_pitch : b.slot_pitch,
            first ? a.head_pitch : b.head_pitch, VectorFormat::either(first, a.format, b.format)};
  }

  AW_SHARED_CODE char* at(int page, int slot, int head) const {
    return data + page * page_pitch + slot * slot_pitch + head * head_pitch;
  }
};

/// What an fp8 cache's keys, or its values, are multiplied by.
struct CacheScale {
  const float* by_head;  // On the device, or null.
  i64 stride;
  float value;

  static CacheScale of(const Tensor& scales, float value) {
    return {static_cast<const float*>(scales.data()), scales.elements() > 1 ? scales.stride(0) : 0, value};
  }

  template <class Memory>
  AW_SHARED_CODE float at(int head) const {
    return by_head != nullptr ? Memory::template load<float>(by_head + head * stride) : value;
  }
};

inline constexpr int max_head_size = 576, max_value_size = 512;

inline void check_head_size(const char* operation, const char* name, i64 size, int most = max_head_size) {
  if (size > 0 && size <= most && size % 8 == 0) return;
  throw Error(std::string(operation) + ": " + name + " has a head size of " + std::to_string(size) +
              "; it must be a multiple of 8, from 8 to " + std::to_string(most));
}

}  // namespace anywarp
