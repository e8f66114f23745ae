#include "bench/report/table.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

std::string escaped(const std::string& text) {
  std::string out;
  const std::string plain = printable(text);
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const auto in_word = [&](std::size_t at) {
      return at < plain.size() && std::isalnum(static_cast<unsigned char>(plain[at])) != 0;
    };
    const bool emphasis = plain[i] == '_' && !(in_word(i - 1) && in_word(i + 1));
    if (emphasis || std::strchr("\\`*[]<>|&~#$", plain[i]) != nullptr) out += '\\';
    out += plain[i];
  }
  return out;
}

/// Whether a column holds numbers, which are aligned to the right.
bool numeric(const Table& table, std::size_t column) {
  return std::all_of(table.rows.begin(), table.rows.end(), [&](const std::vector<std::string>& row) {
    return row[column].find_first_not_of("0123456789.%e-") == std::string::npos;
  });
}

}  // namespace

std::string Table::text() const {
  std::vector<std::vector<std::string>> lines = rows;
  if (!header.empty()) lines.insert(lines.begin(), header);
  std::vector<std::string> texts(lines.size());
  for (std::size_t column = 0; column < header.size(); ++column) {
    std::size_t width = 0;
    for (const auto& line : lines) width = std::max(width, line[column].size());
    const bool right = numeric(*this, column);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string padding(width - lines[i][column].size(), ' ');
      texts[i] += "  " + (right ? padding + lines[i][column] : lines[i][column] + padding);
    }
  }
  std::string out = printable(title) + "\n";
  for (const std::string& line : texts) out += printable(line.substr(0, line.find_last_not_of(' ') + 1)) + "\n";
  for (const std::string& note : notes) out += "  " + printable(note) + "\n";
  return out;
}

std::string Table::markdown() const {
  const auto line = [](const std::vector<std::string>& cells) {
    std::string out = "|";
    for (const std::string& cell : cells) out += " " + escaped(cell) + " |";
    return out + "\n";
  };
  std::string out = "## " + escaped(title) + "\n";
  if (!header.empty()) {
    out += "\n" + line(header) + "|";
    for (std::size_t column = 0; column < header.size(); ++column) out += numeric(*this, column) ? "--:|" : "---|";
    out += "\n";
  }
  for (const auto& row : rows) out += line(row);
  if (!notes.empty()) out += "\n";
  for (const std::string& note : notes) out += "- " + escaped(note) + "\n";
  return out;
}

std::string printable(std::string text, bool keep_newlines) {
  if (std::any_of(text.begin(), text.end(), [](char c) { return (c & 0x80) != 0; })) {
    // The round trip replaces what is not UTF-8.
    using nlohmann::json;
    text = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
  }
  for (char& c : text) {
    if (std::iscntrl(static_cast<unsigned char>(c)) != 0 && !(keep_newlines && c == '\n')) c = '?';
  }
  return text;
}

std::string figure(double value) {
  return fmt::format("{:.{}f}", value, value >= 1000 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : 3);
}

}  // namespace anywarp::bench
