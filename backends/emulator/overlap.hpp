#pragma once

// Dependent launch. Launches here run one after another, so each thread is held to what it knows of the earlier ones.

#include <cstdint>

#include "backends/emulator/machine.hpp"

namespace anywarp::emulator::overlap {

/// Which of the earlier launches may still be running.
enum class Running { any, the_last, none };

void begin_launch(const Grid& grid);
void begin_block();
/// Throws if the launch could have ended before an earlier one, since the next would then not wait for that.
void end_launch();
/// Counts from 1.
std::int64_t launch_number();

/// For the calling thread.
Running running();
void learn(Running now);

/// While one lives, the calling thread counts as having waited.
class Unchecked {
 public:
  Unchecked();
  ~Unchecked();
  Unchecked(const Unchecked&) = delete;
  Unchecked& operator=(const Unchecked&) = delete;

 private:
  Running before_;
};

}  // namespace anywarp::emulator::overlap
