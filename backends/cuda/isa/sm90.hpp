#pragma once

// Hopper's own instructions, one function each and no logic. The emulator replaces this file.

#include "isa/atomics.hpp"
#include "isa/grid.hpp"
#include "isa/mbarrier.hpp"
#include "isa/tma.hpp"
#include "isa/wgmma.hpp"
