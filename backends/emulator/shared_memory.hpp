#pragma once

#include "backends/emulator/machine.hpp"

namespace anywarp::emulator::shared_memory {

/// Poisons the block's shared memory, and forgets who has touched it.
void begin_block(const Grid& grid);

/// Orders all accesses so far before all that follow.
void pass_barrier();

}  // namespace anywarp::emulator::shared_memory
