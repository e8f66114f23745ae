#pragma once

// Pieces of the page. Every argument is plain text, unless it is named `html`.

#include <functional>

#include "bench/report/table.hpp"

namespace anywarp::bench {

/// As text within an element or an attribute.
std::string escaped(const std::string& text);

std::string element(const char* tag, const std::string& text);
std::string note(const std::string& text);
std::string bullets(const std::vector<std::string>& lines);
std::string folded(const std::string& title, const std::string& html, bool open = false);

/// Gives the whole td element of a row and a column.
using CellWriter = std::function<std::string(std::size_t, std::size_t)>;

/// With its notes and without its title. `style` is its class.
std::string html_of(const Table& table, const char* style = "", const CellWriter& cell = {});

}  // namespace anywarp::bench
