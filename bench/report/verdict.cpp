#include "bench/report/verdict.hpp"

#include <algorithm>
#include <array>

#include "bench/report/ratios.hpp"
#include "bench/report/report.hpp"

namespace anywarp::bench {
namespace {

constexpr std::array family_names{"16-bit GEMM", "quantised GEMM", "fp8 GEMM", "attention",
                                  "experts",     "delta rule",     "other"};

/// Its place in `family_names`.
std::size_t family_of(const std::string& op) {
  constexpr std::array marks{"linear", "quant_gemm", "fp8_gemm", "attention", "moe", "gated_delta"};
  const auto is_marked = [&](const char* mark) { return op.find(mark) != std::string::npos; };
  return std::find_if(marks.begin(), marks.end(), is_marked) - marks.begin();
}

template <class Value>
using ByFamily = std::array<Value, family_names.size()>;

/// Of the variants that `plan` picks.
struct Speed {
  int cases = 0;
  Ratios of_floor, over_peers;
};

ByFamily<Speed> speeds_of(const Card& card) {
  ByFamily<Speed> speeds;
  for (const Timings& timings : card.cases) {
    const Timing* ours = selected_of(timings);
    if (ours == nullptr) continue;
    Speed& own = speeds[family_of(ours->op)];
    ++own.cases;
    if (ours->floor_us > 0) own.of_floor.add(ours->floor_us / ours->time_us, ours->name);
    if (const Timing* peer = fastest_peer(timings, /*yardstick=*/false))
      own.over_peers.add(peer->time_us / ours->time_us, ours->name);
  }
  return speeds;
}

std::string text_of(const Speed& speed, Wording wording) {
  const bool full = wording == Wording::full;
  std::string text = speed.of_floor.percent_text();
  if (full && !text.empty()) text += " of floor";
  if (speed.over_peers.count == 0) return text;
  return fmt::format("{}{}{}x{} ({}{})", text, text.empty() ? "" : "; ", speed.over_peers.mean_text(),
                     full ? " peers" : "", full ? "worst " : "", speed.over_peers.worst_text());
}

std::string counted(std::int64_t count, const char* thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

Table beside_table(const Card& run, const std::vector<Card>& cards) {
  Table table{"Speed of " + run.name(), {"family", "cases"}};
  const ByFamily<Speed> speeds = speeds_of(run);
  for (std::size_t family = 0; family < speeds.size(); ++family) {
    if (speeds[family].cases > 0) table.rows.push_back({family_names[family], std::to_string(speeds[family].cases)});
  }
  // A column that would be empty is left out.
  const auto add_column = [&](const std::string& title, const auto& text) {
    std::vector<std::string> cells;
    for (std::size_t family = 0; family < speeds.size(); ++family) {
      if (speeds[family].cases > 0) cells.push_back(text(family));
    }
    if (std::all_of(cells.begin(), cells.end(), [](const std::string& cell) { return cell.empty(); })) return false;
    table.header.push_back(title);
    for (std::size_t row = 0; row < cells.size(); ++row) table.rows[row].push_back(cells[row]);
    return true;
  };
  add_column("of floor", [&](std::size_t family) { return speeds[family].of_floor.percent_text(); });
  add_column("over peers", [&](std::size_t family) { return speeds[family].over_peers.mean_text(); });

  std::map<std::pair<std::string_view, std::string_view>, double> own_us;
  for (const Timings& timings : run.cases) {
    if (const Timing* ours = selected_of(timings)) own_us[{ours->op, ours->name}] = ours->time_us;
  }
  bool compared = false;
  for (const Card& other : cards) {
    if (other.role != Card::Role::recorded) continue;
    ByFamily<Ratios> ratios;
    for (const Timings& timings : other.cases) {
      const Timing* theirs = selected_of(timings);
      const auto own = theirs != nullptr ? own_us.find({theirs->op, theirs->name}) : own_us.end();
      if (own != own_us.end()) ratios[family_of(theirs->op)].add(theirs->time_us / own->second, theirs->name);
    }
    compared |= add_column("over recorded " + other.device, [&](std::size_t family) {
      const Ratios& own = ratios[family];
      return own.count > 0 ? fmt::format("{} in {}", figure(own.mean()), counted(own.count, "case")) : "";
    });
  }
  table.notes.emplace_back(compared ? "Geometric means. Above 1 this run is faster, in the cases that both timed."
                                    : "Geometric means. No recorded card has timed any of these cases.");
  return table;
}

}  // namespace

Table headline(const std::vector<Card>& cards) {
  Table table;
  std::int64_t passed = 0;
  std::int64_t failed = 0;
  std::vector<const Card*> judged;
  for (const Card& card : cards) {
    if (card.role == Card::Role::recorded) continue;
    judged.push_back(&card);
    passed += card.passed;
    failed += card.failed;
    for (const auto& [evidence, first, count] : card.failures) {
      table.notes.push_back(fmt::format("{} fails {} on {}, with {} evidence. In the case {}, {}: {}", first.op,
                                        counted(count, "check"), card.name(), to_string(evidence), first.name,
                                        first.variant, first.verdict.detail));
    }
  }
  table.title = failed > 0   ? fmt::format("{} FAILED and {} passed", counted(failed, "check"), passed)
                : passed > 0 ? fmt::format("{} passed and none failed", counted(passed, "check"))
                             : "No check ran";
  if (judged.size() == 1)
    table.title = fmt::format("{}, {}: {}", judged[0]->name(), to_string(judged[0]->evidence), table.title);
  return table;
}

Table card_table(const std::vector<Card>& cards, Wording wording) {
  Table table{"Cards", {"card", "evidence", "passed", "failed"}};
  std::vector<ByFamily<Speed>> speeds;
  for (const Card& card : cards) {
    table.rows.push_back(
        {card.name(), to_string(card.evidence), std::to_string(card.passed), std::to_string(card.failed)});
    speeds.push_back(speeds_of(card));
  }
  for (std::size_t family = 0; family < family_names.size(); ++family) {
    if (std::all_of(speeds.begin(), speeds.end(), [&](const auto& own) { return own[family].cases == 0; })) continue;
    table.header.emplace_back(family_names[family]);
    for (std::size_t row = 0; row < cards.size(); ++row)
      table.rows[row].push_back(text_of(speeds[row][family], wording));
  }
  table.notes.emplace_back(
      "A check is one variant on one case. Passes are those of the evidence shown; failures are of any.");
  if (table.header.size() > card_columns) {
    for (std::size_t row = 0; row < cards.size(); ++row) {
      if (cards[row].cases.empty()) table.rows[row][card_columns] = "not timed";
    }
    table.notes.emplace_back(
        "A family has its share of the card's measured floor, its speed over the fastest peer in the same run, and in "
        "brackets its worst case against that peer.");
    table.notes.emplace_back(
        "The first two are geometric means over the cases that the card timed, which differ between cards.");
  }
  return table;
}

std::vector<Table> beside_tables(const std::vector<Card>& cards) {
  std::vector<Table> tables;
  for (const Card& card : cards) {
    if (card.role == Card::Role::this_run && !card.cases.empty()) tables.push_back(beside_table(card, cards));
  }
  return tables;
}

}  // namespace anywarp::bench
