#pragma once

#include "backends/views.hpp"
#include "isa/simt.hpp"

namespace anywarp::tile {

/// The backend's loads and stores, for the views of backends/views.hpp.
struct GlobalMemory {
  template <class T>
  static AW_DEVICE T load(const void* address) {
    return simt::load_global<T>(address);
  }
  template <class T>
  static AW_DEVICE void store(void* address, const T& value) {
    simt::store_global(address, value);
  }
};

}  // namespace anywarp::tile
