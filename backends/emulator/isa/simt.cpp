#include "isa/simt.hpp"

#include "core/fail.hpp"

namespace anywarp::simt {
namespace {

struct Shuffle {
  u32 value;
  int from_lane;
  u32 result;
};

void shuffle_warp(void* const* operands) {
  for (int lane = 0; lane < emulator::lanes(); ++lane) {
    auto& own = *static_cast<Shuffle*>(operands[lane]);
    own.result = static_cast<Shuffle*>(operands[own.from_lane])->value;
  }
}

void vote_in_warp(void* const* operands) {
  bool any = false;
  for (int lane = 0; lane < emulator::lanes(); ++lane) any = any || *static_cast<bool*>(operands[lane]);
  for (int lane = 0; lane < emulator::lanes(); ++lane) *static_cast<bool*>(operands[lane]) = any;
}

}  // namespace

u32 shuffle(u32 value, int from_lane) {
  if (from_lane < 0 || from_lane >= emulator::lanes()) {
    emulator::fault(fmt::format("shuffle from lane {} in a warp of {}", from_lane, emulator::lanes()));
  }
  Shuffle operands{value, from_lane, 0};
  emulator::collective(shuffle_warp, &operands);
  return operands.result;
}

u32 shuffle_xor(u32 value, int mask) {
  return shuffle(value, (emulator::cluster_thread() & (emulator::lanes() - 1)) ^ mask);
}

bool any_lane(bool vote) {
  emulator::collective(vote_in_warp, &vote);
  return vote;
}

}  // namespace anywarp::simt
