// What can be said of the speed of a platform that has not been timed.

#include <algorithm>
#include <set>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

struct Datasheet {
  const char* platform;
  const char* card;
  Ceilings ceilings;  // A card without fp8 multiplies it as halves.
};

constexpr Datasheet datasheets[] = {
#include "datasheets.inc"
};

}  // namespace

std::vector<Table> count_tables(const std::vector<Results>& files) {
  std::set<std::string> timed;
  for (const Results& file : files) {
    if (file.evidence == Evidence::hardware && !file.timings.empty()) timed.insert(file.platform);
  }
  std::vector<Table> tables;
  for (const Results& file : files) {
    if (file.counts.empty() || timed.count(file.platform) > 0) continue;
    const auto* sheet = std::find_if(std::begin(datasheets), std::end(datasheets),
                                     [&](const Datasheet& own) { return file.platform == own.platform; });
    const bool has_sheet = sheet != std::end(datasheets);
    Table& table = tables.emplace_back(
        Table{fmt::format("Counts of {} (emulated; not timed)", file.platform),
              {"case", "variant", "blocks", "shared bytes", "bank conflicts", "datasheet floor, us"}});
    for (const Count& count : file.counts) {
      table.rows.push_back({count.name, count.variant, std::to_string(count.blocks), std::to_string(count.shared_bytes),
                            std::to_string(count.bank_conflicts),
                            has_sheet ? figure(sheet->ceilings.floor_us(count.work)) : ""});
    }
    if (!has_sheet) continue;
    table.notes.push_back(fmt::format(
        "The floor is not a measurement. It is from the figures of {}: {:g} GB/s and {:g} TFLOP/s in halves.",
        sheet->card, sheet->ceilings.read_gb_s, sheet->ceilings.half_tflop_s));
  }
  return tables;
}

}  // namespace anywarp::bench
