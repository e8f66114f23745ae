#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {

using Status = SweepPoint::Status;

std::vector<Table> sweep_tables(const Results& results) {
  const Sweep& sweep = results.sweep;
  if (sweep.op.empty()) return {};
  std::vector<Table> tables;
  Table best{fmt::format("Best variants of {} on {}", sweep.op, results.device),
             {"case", "variant", "us", "over the baseline", "default", "its us"}};
  const auto ratio = [](double speed_up) { return speed_up > 0 ? fmt::format("{:.3f}", speed_up) : ""; };
  const auto time_of = [](const SweepPoint* point) {
    return point != nullptr && point->status == Status::timed ? figure(point->time_us) : "";
  };
  for (const SweepCase& tried : sweep.cases) {
    Table& table = tables.emplace_back(Table{fmt::format("{}, against the baseline {}", tried.name, tried.baseline),
                                             {"variant", "us", "spread", "speed-up"}});
    for (const SweepPoint* point : sweep.points_of(tried.name)) {
      if (point->status == Status::timed) {
        table.rows.push_back({point->variant, figure(point->time_us), fmt::format("{:.1f}%", 100 * point->spread),
                              ratio(sweep.speed_up(tried, point->variant))});
      } else {
        table.notes.push_back(fmt::format("{} {}: {}", point->variant, to_string(point->status), point->detail));
      }
    }
    if (const SweepPoint* fastest = sweep.fastest(tried.name)) {
      best.rows.push_back({tried.name, fastest->variant, time_of(fastest),
                           ratio(sweep.speed_up(tried, fastest->variant)), tried.usual,
                           time_of(sweep.find(tried.name, tried.usual))});
    }
  }
  if (sweep.shared_memory_limit > 0)
    best.notes.push_back(fmt::format("Within {} bytes of shared memory.", sweep.shared_memory_limit));
  tables.push_back(best);
  return tables;
}

std::string sweep_lines(const Sweep& sweep) {
  std::string lines;
  for (const std::string& variant : sweep.variants()) {
    lines += printable(tier_of(variant) == "tile" ? variant.substr(variant.find('.') + 1) : variant);
    for (const SweepCase& tried : sweep.cases) {
      const double speed_up = sweep.speed_up(tried, variant);
      lines += speed_up > 0 ? fmt::format(" {:.6f}", speed_up) : " N/A";
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace anywarp::bench
