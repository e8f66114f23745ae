#pragma once

// What an output may replace. A command asks before it does any work, so that a slip of the shell costs nothing.

#include <functional>
#include <string>
#include <vector>

namespace anywarp::cli {

struct Output {
  const char* option;
  std::string path;  // Empty if it was not asked for.
  const char* kind;  // For messages, as in "a result file".
  /// Asked of a file that holds data. An Error counts as no, and gives the reason.
  std::function<bool(const std::string& path)> is_of_kind;
};

Output result_output(const std::string& path);

/// Throws unless each can be written, and would replace no input, no other output and no file of another kind.
void require_safe(const std::vector<Output>& outputs, const std::vector<std::string>& inputs = {});

}  // namespace anywarp::cli
