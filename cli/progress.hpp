#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "core/fail.hpp"

namespace anywarp::cli {

/// On standard error: one line that a terminal rewrites, or a line every few seconds in a log.
class Progress {
 public:
  explicit Progress(std::size_t steps) : steps_(steps) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  void next(const std::string& doing) {
    ++step_;
    show(doing);
  }

  void show(const std::string& doing) {
    const auto now = std::chrono::steady_clock::now();
    if (terminal_) {
      fmt::print(stderr, "\r\033[K{:.79}", fmt::format("[{}/{}] {}", step_, steps_, doing));
    } else if (now - shown_ >= std::chrono::seconds(3)) {
      fmt::print(stderr, "[{}/{}] {}\n", step_, steps_, doing);
      shown_ = now;
    }
  }

 private:
  std::size_t steps_;
  std::size_t step_ = 0;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_;
};

}  // namespace anywarp::cli
