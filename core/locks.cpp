#include "core/locks.hpp"

#include <pthread.h>

namespace anywarp {
namespace {

std::mutex mutexes[static_cast<int>(Lock::devices) + 1];

void lock_all() {
  for (std::mutex& mutex : mutexes) mutex.lock();
}

void unlock_all() {
  for (std::mutex& mutex : mutexes) mutex.unlock();
}

// At load, since a fork could interrupt a registration at first use.
[[maybe_unused]] const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);

}  // namespace

std::unique_lock<std::mutex> take(Lock lock) { return std::unique_lock(mutexes[static_cast<int>(lock)]); }

}  // namespace anywarp
