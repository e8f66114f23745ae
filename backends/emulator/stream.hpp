#pragma once

#include <functional>

namespace anywarp::emulator {

/// Runs `work` at once, or records it if the stream is being captured.
void enqueue(void* stream, const std::function<void()>& work);

}  // namespace anywarp::emulator
