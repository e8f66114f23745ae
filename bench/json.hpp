#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace anywarp::bench {

inline constexpr int max_json_depth = 16;

/// Parses a user's JSON. Throws an Error that starts with `source` for bad syntax, a repeated key or deep nesting.
nlohmann::json parse_json(const std::string& text, const std::string& source);

/// A library message without its "[json.exception...]" tag.
std::string json_message(const nlohmann::json::exception& error);

}  // namespace anywarp::bench
