#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace anywarp::emulator {

/// A stack to switch to. It is built on Boost.Context's bare switch, because a warp changes lanes at every collective
/// instruction, and so that AddressSanitizer can be told of each switch without a special build of Boost.
class Fibre {
 public:
  /// The calling thread's own stack, until `restart` gives it another.
  Fibre() = default;
  ~Fibre();
  Fibre(const Fibre&) = delete;
  Fibre& operator=(const Fibre&) = delete;

  /// Forgets whatever ran here; the next switch to this fibre calls `entry`, which must not return.
  void restart(void (*entry)());

  /// Called on this fibre. Returns when another switches back.
  void switch_to(Fibre& next);

 private:
  static void arrive(boost::context::detail::transfer_t from);

  boost::context::detail::fcontext_t context_ = nullptr;
  void (*entry_)() = nullptr;
  char* mapping_ = nullptr;
  const void* stack_ = nullptr;
  std::size_t stack_bytes_ = 0;
  [[maybe_unused]] void* fake_stack_ = nullptr;  // AddressSanitizer's.
};

}  // namespace anywarp::emulator
