#include "bench/report/html.hpp"

#include "core/fail.hpp"

namespace anywarp::bench {

std::string escaped(const std::string& text) {
  std::string safe;
  for (const char c : printable(text)) {
    switch (c) {
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '&': safe += "&amp;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += c;
    }
  }
  return safe;
}

std::string element(const char* tag, const std::string& text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escaped(text));
}

std::string note(const std::string& text) { return R"(<p class="note">)" + escaped(text) + "</p>\n"; }

std::string bullets(const std::vector<std::string>& lines) {
  std::string items;
  for (const std::string& line : lines) items += element("li", line);
  return items.empty() ? items : "<ul>" + items + "</ul>\n";
}

std::string folded(const std::string& title, const std::string& html, bool open) {
  return fmt::format("<details{}>{}{}</details>\n", open ? " open" : "", element("summary", title), html);
}

std::string html_of(const Table& table, const char* style, const CellWriter& cell) {
  std::string html = fmt::format(R"(<div class="scroll"><table class="{}"><tr>)", style);
  for (const std::string& name : table.header) html += element("th", name);
  for (std::size_t row = 0; row < table.rows.size(); ++row) {
    html += "</tr>\n<tr>";
    for (std::size_t column = 0; column < table.rows[row].size(); ++column)
      html += cell ? cell(row, column) : element("td", table.rows[row][column]);
  }
  html += "</tr></table></div>\n";
  for (const std::string& text : table.notes) html += note(text);
  return html;
}

}  // namespace anywarp::bench
