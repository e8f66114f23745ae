#pragma once

// Stands in for a backend's isa/simt.hpp, so that its primitives and kernels compile as host C++.

#include <typeinfo>

#include "backends/emulator/machine.hpp"
#include "backends/emulator/stream.hpp"
#include "backends/numeric.hpp"
#include "core/operation.hpp"

#ifdef __clang__
#define AW_DEVICE inline
#else
// GCC folds the like members of two instantiations into one, and then warns that an array has the other's length.
#define AW_DEVICE inline __attribute__((no_icf))
#endif

namespace anywarp::simt {

using emulator::barrier;
using emulator::block_index;
using emulator::thread_index;

template <class T>
T load_shared(int offset) {
  static_assert(sizeof(T) >= 2, "the race check works on pairs of bytes");
  T value;
  emulator::load_shared(offset, &value, sizeof(T));
  return value;
}
template <class T>
void store_shared(int offset, const T& value) {
  static_assert(sizeof(T) >= 2, "the race check works on pairs of bytes");
  emulator::store_shared(offset, &value, sizeof(T));
}
template <class T>
T load_global(const void* address) {
  T value;
  emulator::load_global(address, &value, sizeof(T));
  return value;
}
template <class T>
void store_global(void* address, const T& value) {
  emulator::store_global(address, &value, sizeof(T));
}
template <class Function>
void keep_in_place(int /*step*/, Function function) {
  function();
}
inline int opaque(int value) { return value; }
template <class T>
T in_vgpr(T value) {
  return value;
}
template <class T>
T pinned(T value) {
  return value;
}
inline Chunk load_streaming(const void* address) { return load_global<Chunk>(address); }

u32 shuffle(u32 value, int from_lane);
u32 shuffle_xor(u32 value, int mask);
bool any_lane(bool vote);

template <class Kernel, class Arguments>
void launch(const Stream& stream, i64 blocks, const Arguments& arguments) {
  emulator::enqueue(stream.native(), [blocks, arguments] {
    emulator::run_grid({typeid(Kernel).name(), blocks, Kernel::threads, Kernel::shared_bytes},
                       [&] { Kernel::run(arguments); });
  });
}

}  // namespace anywarp::simt
