#include "cli/outputs.hpp"

#include "bench/results.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"

namespace anywarp::cli {
namespace {

void require_kind(const Output& output) {
  std::string reason;
  try {
    if (!holds_data(output.path) || output.is_of_kind(output.path)) return;
  } catch (const Error& error) {
    reason = fmt::format(" ({})", error.what());
  }
  fail("{} would overwrite {}, which is not {}; name another file, or delete that one{}", output.option, output.path,
       output.kind, reason);
}

}  // namespace

Output result_output(const std::string& path) {
  return {"--json", path, "a result file", [](const std::string& old) {
            bench::Results::load(old);
            return true;
          }};
}

void require_safe(const std::vector<Output>& outputs, const std::vector<std::string>& inputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    if (output->path.empty()) continue;
    for (const std::string& input : inputs) {
      if (same_file(output->path, input)) fail("{} would overwrite the input {}", output->option, input);
    }
    for (auto other = outputs.begin(); other != output; ++other) {
      if (!other->path.empty() && same_file(other->path, output->path))
        fail("{} and {} name the same file", other->option, output->option);
    }
    require_kind(*output);
    require_writable(output->path);
  }
}

}  // namespace anywarp::cli
