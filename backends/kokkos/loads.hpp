#pragma once

#include <cstring>
#include <utility>

#include "backends/kokkos/space.hpp"
#include "backends/views.hpp"

namespace anywarp::generic {

// A pack is what one thread computes on at once: a float on a GPU, and a SIMD register on the CPU, whose compilers
// would keep plain arrays of sums in memory.
#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
using Pack = float;
#elif defined(__AVX512F__)
using Pack = float __attribute__((vector_size(64)));
#elif defined(__AVX2__)
using Pack = float __attribute__((vector_size(32)));
#else
using Pack = float __attribute__((vector_size(16)));
#endif
inline constexpr int pack_width = sizeof(Pack) / sizeof(float);

/// Float `index` of some packs.
AW_SHARED_CODE float& float_at(Pack* packs, int index) { return reinterpret_cast<float*>(packs)[index]; }

/// The sum of a pack's floats, in a tree.
template <int half = pack_width / 2>
AW_SHARED_CODE float total_of(Pack pack) {
  if constexpr (half == 0) {
    return float_at(&pack, 0);
  } else {
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < half; ++i) float_at(&pack, i) += float_at(&pack, half + i);
    return total_of<half / 2>(pack);
  }
}

/// Successive elements of a row, as floats.
struct Run {
  static constexpr int length = 16, packs = length / pack_width;

  Pack pack[packs];

  AW_SHARED_CODE float& operator[](int index) { return float_at(pack, index); }
};

/// What successive runs of a row keep of their group's scale. On the CPU, reading it costs more than a run's products.
struct HeldScale {
  int group = -1;
  float scale = 0, zero = 0;
};

AW_SHARED_CODE float widen(std::int8_t value) { return value; }
template <class T>
AW_SHARED_CODE float widen(T value) {
  return to_float(value);
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
using Words = int __attribute__((vector_size(sizeof(Pack))));

/// Spelled as a list of elements, which compilers turn into one widening load.
template <class T, int... i>
inline Pack load_pack(const T* elements, std::integer_sequence<int, i...> /*lanes*/) {
  if constexpr (std::is_same_v<T, std::int8_t>) {
    return __builtin_convertvector((Words{elements[i]...}), Pack);
  } else if constexpr (std::is_same_v<T, BF16>) {
    return bit_cast<Pack>(Words{elements[i].bits...} << 16);
  } else if constexpr (std::is_same_v<T, Fp8>) {
    // As `to_float`, whose branches compilers do not vectorise.
    const Words bytes{elements[i].bits...};
    const Words magnitudes = bytes & 0x7f;
    const Words small = bit_cast<Words>(__builtin_convertvector(magnitudes, Pack) * 0x1p-9F);
    const Words normal = magnitudes == 0x7f ? Words{} + 0x7fc00000 : (magnitudes << 20) + 0x3c000000;
    const Pack sizes = bit_cast<Pack>(magnitudes < 8 ? small : normal);
    return bytes < 0x80 ? sizes : -sizes;
  } else {
    Pack values;
    AW_VECTORISE
    for (int lane = 0; lane < pack_width; ++lane) float_at(&values, lane) = to_float(elements[lane]);
    return values;
  }
}

template <class T>
inline void load_whole(const T* elements, Run& run) {
  AW_UNROLL_EVERYWHERE
  for (int p = 0; p < Run::packs; ++p) {
    run.pack[p] = load_pack(elements + p * pack_width, std::make_integer_sequence<int, pack_width>{});
  }
}

/// Each lane takes a copy of the word that holds its nibble, and shifts it by its own count.
template <int... i>
inline void load_whole_nibbles(const u8* bytes, Run& run, std::integer_sequence<int, i...> /*lanes*/) {
  int words[2];
  std::memcpy(words, bytes, sizeof words);
  AW_UNROLL_EVERYWHERE
  for (int p = 0; p < Run::packs; ++p) {
    const int first = p * pack_width;
    const Words copies = Words{first + i...} < 8 ? Words{} + words[0] : Words{} + words[1];
    run.pack[p] = __builtin_convertvector(copies >> Words{(first + i) % 8 * 4 ...} & 15, Pack);
  }
}
#else
template <class T>
AW_SHARED_CODE void load_whole(const T* elements, Run& run) {
  constexpr int per_chunk = 16 / sizeof(T);
  AW_UNROLL
  for (int at = 0; at < Run::length; at += per_chunk) {
    const auto chunk = PlainMemory::load<Chunk>(elements + at);
    AW_UNROLL
    for (int w = 0; w < 4; ++w) {
      if constexpr (std::is_same_v<T, std::int8_t>) {
        int8_to_floats(chunk.word[w], run.pack + at + 4 * w);
      } else {
        for (int i = w * per_chunk / 4; i < (w + 1) * per_chunk / 4; ++i) run[at + i] = element<T>(chunk, i);
      }
    }
  }
}
#endif

/// Where the steps along a row of `length` stop being whole: all live, and on a GPU aligned to 16 bytes.
AW_SHARED_CODE int whole_steps_end(int length, int step, bool aligned) {
  return aligned || !on_gpu ? length / step * step : 0;
}

/// The run from element `first`. Unless the caller knows it to be `whole`: at any alignment, with zeros from
/// `length` on.
template <class T, bool whole>
AW_SHARED_CODE void load_run(const char* row, int first, int length, Run& run, std::bool_constant<whole> /*tag*/) {
  const T* elements = reinterpret_cast<const T*>(row) + first;
  if constexpr (whole) {
    load_whole(elements, run);
  } else {
    AW_UNROLL
    for (int i = 0; i < Run::length; ++i) run[i] = first + i < length ? widen(elements[i]) : 0.0F;
  }
}

/// The same of a row of 4-bit elements, the low one of each byte first. `length` is even.
template <bool whole>
AW_SHARED_CODE void load_nibble_run(const char* row, int first, int length, Run& run,
                                    std::bool_constant<whole> /*tag*/) {
  const auto* bytes = reinterpret_cast<const u8*>(row) + first / 2;
#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)
  if (whole) return load_whole_nibbles(bytes, run, std::make_integer_sequence<int, pack_width>{});
#endif
  AW_VECTORISE
  for (int i = 0; i < Run::length; i += 2) {
    const int pair = whole || first + i < length ? bytes[i / 2] : 0;
    run[i] = static_cast<float>(pair & 15);
    run[i + 1] = static_cast<float>(pair >> 4);
  }
}

}  // namespace anywarp::generic
