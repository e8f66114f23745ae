// What the default presets do at the benchmark's sizes, from a sample of their blocks. scripts/audit reads this.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "backends/emulator/control.hpp"
#include "cli/progress.hpp"
#include "cli/suite.hpp"
#include "tests/conformance/catalogue.hpp"
#include "tests/conformance/instance.hpp"

namespace anywarp::cli {
namespace {

/// Decoding deals its keys out to blocks of unlike lengths. A prime number of them keeps out of step with the heads.
[[maybe_unused]] int sampled_blocks(const conformance::Case& timed) {
  const bool is_decode = std::any_of(timed.shape.begin(), timed.shape.end(),
                                     [](const auto& size) { return size.first == "q" && size.second == 1; });
  return is_decode ? 97 : 1;
}

/// A GEMM may split only its last wave, and then no block stands for all. Without its workspace it does the same work
/// in equal blocks.
[[maybe_unused]] bool may_be_uneven(const conformance::Case& timed, const detail::AnyPlan& plan, std::int64_t blocks) {
  const std::string name = timed.operation->name;
  const bool is_gemm = name == "linear" || name == "gated_linear" || name == "quant_gemm" || name == "fp8_gemm";
  return is_gemm && plan.workspace_bytes() > 0 && blocks > usable_device(Device::gpu()).multiprocessors;
}

/// How many of a case's first launches may do its work. Any later one only totals partial results.
[[maybe_unused]] int working_launches(const conformance::Case& timed) {
  return std::string_view(timed.operation->name) == "gated_delta" ? 3 : 1;
}

/// The full suite has few of these, and they take presets of their own.
bool is_middle_batch(const conformance::Case& layer) {
  const auto has = [&](const char* part) { return layer.name.find(part) != std::string::npos; };
  return has(".m32.n6144.") || has(".m64.n6144.") || has(".m512.n6144.");
}

[[maybe_unused]] nlohmann::ordered_json record_of(const conformance::Case& timed, const std::string& variant,
                                                  std::int64_t blocks, const emulator::Counts& counts) {
  const double to_grid = static_cast<double>(counts.blocks) / static_cast<double>(counts.blocks_run);
  const auto whole = [&](std::int64_t sampled) { return static_cast<double>(sampled) * to_grid; };
  nlohmann::ordered_json record{{"op", timed.operation->name},
                                {"case", timed.name},
                                {"variant", variant},
                                {"kernel", counts.kernel},
                                {"blocks", blocks},
                                {"threads", counts.threads},
                                {"shared_bytes", counts.shared_bytes},
                                {"multiprocessors", usable_device(Device::gpu()).multiprocessors},
                                {"needed_bytes", timed.work.bytes},
                                {"needed_flops", timed.work.flops},
                                {"loaded_bytes", whole(counts.loaded_bytes)},
                                {"wide_loaded_bytes", whole(counts.wide_loaded_bytes)},
                                {"stored_bytes", whole(counts.stored_bytes)},
                                {"wide_stored_bytes", whole(counts.wide_stored_bytes)},
                                {"sector_bytes", whole(32 * counts.requested_sectors)},
                                {"largest_tensor_sector_bytes", whole(32 * counts.largest_tensor_sectors)},
                                {"bank_conflicts", whole(counts.bank_conflicts)},
                                {"matrix_instructions", whole(counts.matrix_instructions)},
                                {"matrix_flops", whole(counts.matrix_flops)}};
  for (const auto& [key, size] : timed.shape) record["shape"][key] = size;
  return record;
}

}  // namespace

int count(const SuiteOptions& options) {
  std::vector<conformance::Case> cases = conformance::cases_to_time(options.op, conformance::Suite::full);
  for (conformance::Case& layer : conformance::cases_to_time(options.op, conformance::Suite::serving)) {
    if (is_middle_batch(layer)) cases.push_back(std::move(layer));
  }
  if constexpr (ANYWARP_EMULATED) {
    // Returns its blocks, and leaves the rest in the emulator's counts.
    const auto count_launch = [](const conformance::Case& timed, conformance::Instance& instance,
                                 const detail::AnyPlan& plan, int launch) {
      instance.reset(plan, conformance::GuardedTensor::nan_poison);
      emulator::counts() = {};
      emulator::settings().counted_blocks = sampled_blocks(timed);
      emulator::settings().skipped_launches = launch;
      instance.enqueue(plan);
      const std::int64_t blocks = emulator::counts().blocks;
      if (may_be_uneven(timed, plan, blocks)) {
        emulator::counts() = {};
        plan.run(instance.call().op(), instance.stream(), {});
      }
      return blocks;
    };
    bench::Results results = begin_results(options);
    emulator::settings().counts_one_launch = true;
    Progress progress(cases.size());
    for (const conformance::Case& timed : cases) {
      progress.next("counting " + timed.name);
      if (!timed.audited) continue;
      conformance::Instance instance(*timed.operation, timed.make(), Device::gpu());
      // A platform's cards may differ in shared memory, and so in their defaults.
      std::set<std::string> counted;
      for (const std::size_t limit : {build().platform.shared_bytes, build().platform.max_shared_bytes}) {
        for (const char* tier : {"", "tile"}) {
          const detail::AnyPlan plan = instance.call().plan({tier, limit});
          // The counters do not follow Hopper's own instructions.
          if (std::string_view(build().platform.name) == "hopper" && plan.variant().rfind("native", 0) == 0) continue;
          if (!counted.insert(plan.variant()).second) continue;
          for (int launch = 0; launch < working_launches(timed); ++launch) {
            const std::int64_t blocks = count_launch(timed, instance, plan, launch);
            const emulator::Counts& counts = emulator::counts();
            if (counts.stored_bytes == 0 && working_launches(timed) > 1) continue;  // The sequences are another's.
            fmt::print("{}\n", record_of(timed, plan.variant(), blocks, counts).dump());
            results.counts.push_back({timed.operation->name, timed.name, plan.variant(), timed.work, blocks,
                                      counts.shared_bytes, counts.bank_conflicts});
          }
        }
      }
    }
    save_results(results, options);
    return done;
  }
  fail("count needs the emulator; build with scripts/build PLATFORM --emulate");
}

}  // namespace anywarp::cli
