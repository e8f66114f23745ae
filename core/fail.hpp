#pragma once

#include <fmt/core.h>

#include <anywarp/error.hpp>
#include <string>
#include <utility>

namespace anywarp {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// "a, b, c", for messages that list what is known.
template <class Range, class Name>
std::string list_names(const Range& items, Name name) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ", ") + std::string(name(item));
  return list.empty() ? "none" : list;
}

}  // namespace anywarp
