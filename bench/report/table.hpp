#pragma once

#include <string>
#include <vector>

namespace anywarp::bench {

/// A titled table, with notes under it; with no header, only those. Its cells are plain text, whatever they hold.
struct Table {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> notes;

  std::string text() const;
  std::string markdown() const;
};

/// With control characters replaced, so that text from a file cannot drive a terminal. Newlines are kept on request.
std::string printable(std::string text, bool keep_newlines = false);

/// Four significant digits or so, with no exponent.
std::string figure(double value);

}  // namespace anywarp::bench
