#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>

namespace anywarp {

inline constexpr int max_json_depth = 16;

/// Parses a user's JSON. Throws an Error that starts with `source` for bad syntax, a repeated key or deep nesting.
nlohmann::json parse_json(const std::string& text, const std::string& source);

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

/// A library message without its "[json.exception...]" tag.
std::string json_message(const nlohmann::json::exception& error);

}  // namespace anywarp
