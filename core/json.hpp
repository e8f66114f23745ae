#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace anywarp {

inline constexpr std::size_t max_json_depth = 16;
inline constexpr std::size_t max_json_keys = 1 << 16;  // Of one object.
/// A value takes a hundred bytes of memory or more, however short its text. This is 64 MiB of result records.
inline constexpr std::size_t max_json_values = 1 << 22;

/// Parses a user's JSON, and hands it to `read`. Throws an Error that starts with `source` for bad syntax, a repeated
/// key, a limit that it passes, or lack of memory.
void read_json(const std::string& text, const std::string& source,
               const std::function<void(const nlohmann::json&)>& read);

struct JsonFormat {
  const char* name;
  int version;
  const char* kind;  // For messages.
};

/// Parses a file of one of our formats, and hands it to `read`. Whatever fails, the Error names `source`.
void read_versioned(const std::string& text, const std::string& source, const JsonFormat& format,
                    const std::function<void(const nlohmann::json&)>& read);

/// Throws unless `key` holds a list.
const nlohmann::json::array_t& list_of(const nlohmann::json& object, const char* key);

/// Empty if `key` is absent. Throws if it holds anything but an object.
const nlohmann::json::object_t& members_of(const nlohmann::json& object, const char* key);

/// Throws, in the name of `what`, for a fraction or a number beyond 64 signed bits, which a conversion would change.
std::int64_t integer_of(const nlohmann::json& value, const std::string& what);

}  // namespace anywarp
