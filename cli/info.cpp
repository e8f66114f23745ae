#include <optional>

#include "backends/host/threads.hpp"
#include "bench/report/table.hpp"
#include "bench/results.hpp"
#include "cli/commands.hpp"
#include "cli/outputs.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "kernels/registry.hpp"

namespace anywarp::cli {
namespace {

bench::Table limits(const DeviceInfo& found) {
  const Platform& declared = build().platform;
  bench::Table table{fmt::format("Device: {} ({})", found.name, found.architecture), {"limit", "found", "declared"}};
  const auto add = [&](const char* name, std::size_t own, std::size_t expected) {
    table.rows.push_back({name, std::to_string(own), expected > 0 ? std::to_string(expected) : ""});
  };
  if (declared.has_gpu()) {
    add("lanes a warp", found.lanes, declared.lanes);
    add("shared bytes a block", found.shared_bytes, declared.shared_bytes);
    add("multiprocessors", found.multiprocessors, declared.multiprocessors);
  } else {
    add("cores", found.multiprocessors, 0);
    add("threads", host::threads(), 0);
  }
  add("last-level cache, KiB", found.cache_bytes / KiB, declared.cache_bytes / KiB);
  add("memory, MiB", found.memory_bytes / MiB, 0);
  return table;
}

bench::Table variants(std::size_t shared_bytes) {
  bench::Table table{"Variants, best first", {"operation", "variant", "runs on", "shared bytes"}};
  for (const Operation* operation : operations()) {
    for (const Variant& variant : operation->variants) {
      table.rows.push_back({operation->name, variant.name, variant.runs_on == Device::Kind::gpu ? "GPU" : "host",
                            variant.shared_bytes > 0 ? std::to_string(variant.shared_bytes) : ""});
      if (variant.shared_bytes <= shared_bytes) continue;
      table.notes.push_back(fmt::format("{} {} needs {} bytes of shared memory, and {} are allowed.", operation->name,
                                        variant.name, variant.shared_bytes, shared_bytes));
    }
  }
  return table;
}

/// A file with this build's results already shows that it compiled.
void record_build(const std::string& path) {
  require_safe({result_output(path)});
  const FileLock lock(path);
  const bench::Results own = bench::Results::of_build();
  const bench::Results old = holds_data(path) ? bench::Results::load(path) : bench::Results();
  if (old.checks.empty() && old.timings.empty() && old.counts.empty() && old.sweep.op.empty()) {
    own.save(path);
  } else if (std::tie(old.platform, old.compiler, old.commit) != std::tie(own.platform, own.compiler, own.commit)) {
    fail("--json would overwrite the results of {} at commit {} in {}; name another file, or delete that one",
         old.platform, old.commit, path);
  }
}

}  // namespace

int info(const std::string& json) {
  const Platform& platform = build().platform;
  fmt::print("anywarp {} at commit {}\nPlatform: {} ({}), for {}; built with {}{}\n\n", build().version,
             bench::commit(), platform.name, to_string(build().target), platform.cards, build().compiler,
             build().stand_in_compiler ? ", a stand-in for its own compiler" : "");
  if (!json.empty()) record_build(json);

  std::optional<DeviceInfo> found;
  try {
    found = usable_device(default_device());
  } catch (const Error&) {
    fmt::print("{}\n", variants(platform.shared_bytes).text());
    throw;
  }
  fmt::print("{}\n{}", limits(*found).text(), variants(found->shared_bytes).text());
  return done;
}

}  // namespace anywarp::cli
