#include <algorithm>
#include <tuple>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

std::string share(double part, double whole) { return part > 0 ? fmt::format("{:.1f}%", 100 * part / whole) : ""; }
std::string rate(double amount, double us, double unit) { return amount > 0 ? figure(amount / us * unit) : ""; }

Table speed_table(const Results& results, std::vector<std::string> header) {
  Table table{fmt::format("Times of {} on {} ({})", results.platform, results.device, to_string(results.evidence)),
              std::move(header)};
  const Ceilings& best = results.ceilings;
  table.notes.push_back(
      fmt::format("The floor is from this device's measured best: {} GB/s read, {} TFLOP/s in halves and {} in fp8, {} "
                  "us a launch.",
                  figure(best.read_gb_s), figure(best.half_tflop_s), figure(best.fp8_tflop_s), figure(best.launch_us)));
  table.notes.push_back(fmt::format("Built with {} at commit {}.", results.compiler, results.commit));
  if (results.evidence != Evidence::hardware)
    table.notes.emplace_back("These are a stand-in card's times, and say nothing of the platform's own.");
  return table;
}

std::string name_of(const Timing* peer) {
  return peer != nullptr ? peer->variant.substr(peer->variant.find('.') + 1) : "";
}

/// Of one timing for each row, which may be null. A time that none of them has gets no column.
void add_column(Table& table, const char* title, const std::vector<const Timing*>& timings, double Timing::*time,
                const char* note = nullptr) {
  const auto has_time = [&](const Timing* timing) { return timing != nullptr && timing->*time > 0; };
  if (std::none_of(timings.begin(), timings.end(), has_time)) return;
  table.header.emplace_back(title);
  for (std::size_t row = 0; row < timings.size(); ++row)
    table.rows[row].push_back(has_time(timings[row]) ? figure(timings[row]->*time) : "");
  if (note != nullptr) table.notes.emplace_back(note);
}

void add_other_times(Table& table, const std::vector<const Timing*>& timings) {
  add_column(table, "no PDL", timings, &Timing::alone_us,
             "\"no PDL\" is our time without programmatic dependent launch.");
  add_column(table, "sustained", timings, &Timing::sustained_us, "\"sustained\" is the time under lasting load.");
}

}  // namespace

std::int64_t size_named(const Timing& timing, const char* key, std::int64_t otherwise) {
  const auto found =
      std::find_if(timing.shape.begin(), timing.shape.end(), [&](const auto& size) { return size.first == key; });
  return found != timing.shape.end() ? found->second : otherwise;
}

// In add_norm's shape, `layer` is the kind of norm.
bool is_layer(const Timing& timing) { return timing.op != "add_norm" && size_named(timing, "layer") != 0; }

std::string library_of(const Timing& peer) { return tier_of(name_of(&peer)); }

std::string origin_of(const Results& file) {
  return fmt::format("From {}, at commit {}.", file.file_name, file.commit);
}

std::vector<Timings> by_case(const Results& results) {
  std::vector<Timings> cases;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (const Timing& timing : results.timings) {
    const auto [place, is_new] = places.try_emplace({timing.op, timing.name}, cases.size());
    if (is_new) cases.emplace_back();
    cases[place->second].push_back(&timing);
  }
  return cases;
}

bool is_timed(const Results& file) { return file.evidence == Evidence::hardware && !file.timings.empty(); }

const Timing* selected_of(const std::vector<const Timing*>& timings) {
  const auto found =
      std::find_if(timings.begin(), timings.end(), [](const Timing* timing) { return timing->selected; });
  return found != timings.end() ? *found : nullptr;
}

const Timing* fastest_peer(std::vector<const Timing*> timings, bool yardstick) {
  const auto is_other = [&](const Timing* timing) { return timing->yardstick != yardstick; };
  timings.erase(std::remove_if(timings.begin(), timings.end(), is_other), timings.end());
  return best_of(timings, "peer");
}

const Timing* best_of(const std::vector<const Timing*>& timings, const std::string& tier) {
  const Timing* best = nullptr;
  for (const Timing* timing : timings) {
    if (tier_of(timing->variant) != tier) continue;
    if (timing->selected) return timing;
    if (best == nullptr || std::tie(timing->yardstick, timing->time_us) < std::tie(best->yardstick, best->time_us))
      best = timing;
  }
  return best;
}

Table comparison(const Results& results) {
  Table table =
      speed_table(results, {"case", "us", "of floor", "native", "tile", "generic", "peer", "peer us", "speed-up"});
  const auto time_of = [](const Timing* timing) { return timing != nullptr ? figure(timing->time_us) : ""; };
  std::vector<const Timing*> selected;
  std::vector<const Timing*> peers;
  std::vector<const Timing*> yardsticks;
  for (const auto& timings : by_case(results)) {
    const Timing* ours = selected.emplace_back(selected_of(timings));
    const Timing* peer = peers.emplace_back(fastest_peer(timings, /*yardstick=*/false));
    yardsticks.push_back(fastest_peer(timings, /*yardstick=*/true));
    table.rows.push_back(
        {timings.front()->name, time_of(ours), ours != nullptr ? share(ours->floor_us, ours->time_us) : "",
         time_of(best_of(timings, "native")), time_of(best_of(timings, "tile")), time_of(best_of(timings, "generic")),
         name_of(peer), time_of(peer),
         ours != nullptr && peer != nullptr ? fmt::format("{:.2f}", peer->time_us / ours->time_us) : ""});
  }
  table.notes.insert(table.notes.begin(),
                     "\"us\" is the variant that plan picks; the speed-up is the fastest peer's time over it.");
  add_other_times(table, selected);
  add_column(table, "peer sustained", peers, &Timing::sustained_us);
  if (std::any_of(yardsticks.begin(), yardsticks.end(), [](const Timing* timing) { return timing != nullptr; })) {
    table.header.emplace_back("yardstick");
    for (std::size_t row = 0; row < yardsticks.size(); ++row) table.rows[row].push_back(name_of(yardsticks[row]));
    add_column(table, "yardstick us", yardsticks, &Timing::time_us,
               "A yardstick is given other inputs than ours, and counts in no speed-up.");
  }
  return table;
}

Table timing_table(const Results& results) {
  Table table = speed_table(results, {"case", "variant", "us", "spread", "GB/s", "TFLOP/s", "of floor"});
  std::vector<const Timing*> listed;
  for (const auto& timings : by_case(results)) {
    for (const Timing* timing : timings) {
      listed.push_back(timing);
      table.rows.push_back({timing == timings.front() ? timing->name : "",
                            (timing->selected ? "* " : "  ") + timing->variant, figure(timing->time_us),
                            fmt::format("{:.1f}%", 100 * timing->spread),
                            rate(timing->work.bytes, timing->time_us, 1e-3),
                            rate(timing->work.flops, timing->time_us, 1e-6), share(timing->floor_us, timing->time_us)});
    }
  }
  table.notes.insert(table.notes.begin(), "* is the variant that plan picks.");
  add_other_times(table, listed);
  return table;
}

std::vector<Table> measure_tables(const Results& results) {
  std::vector<Table> tables;
  for (const Timing& timing : results.timings) {
    if (timing.measures.empty()) continue;
    Table own{fmt::format("Accuracy of {} on {}", timing.op, results.platform), {"case"}, {{timing.name}}};
    for (auto [name, value] : timing.measures) {
      std::replace(name.begin(), name.end(), '_', ' ');
      own.header.push_back(name);
      own.rows[0].push_back(fmt::format("{:.3g}", value));
    }
    if (!tables.empty() && tables.back().title == own.title && tables.back().header == own.header) {
      tables.back().rows.push_back(own.rows[0]);
    } else {
      tables.push_back(own);
    }
  }
  return tables;
}

}  // namespace anywarp::bench
