#pragma once

#include "isa/sm90.hpp"

namespace anywarp::sm90 {

/// Indices as they stand before PDL's wait, and only their low words: a guess at what to prefetch.
struct EarlyMemory {
  template <class Value>
  static AW_DEVICE Value load(const void* address) {
    return peek(address);
  }
};

}  // namespace anywarp::sm90
