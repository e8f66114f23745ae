#include "bench/report/cards.hpp"

#include <algorithm>
#include <list>
#include <set>
#include <tuple>

#include "bench/report/report.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using conformance::Status;

/// A check that several files hold counts once, and has passed only if it failed in none.
class Tally {
 public:
  void add(const Results& file) {
    for (const Check* check : checks_of_card(file)) {
      const Key key{check->op, check->name, check->variant};
      if (check->verdict.status == Status::passed) passed_[file.evidence].insert(key);
      if (check->verdict.status == Status::failed) failed_[file.evidence].emplace(key, check->verdict.detail);
    }
    // The tuner times only what has passed its check.
    for (const SweepPoint& point : file.sweep.points()) {
      const Key key{file.sweep.op, point.name, point.variant};
      if (point.status == SweepPoint::Status::timed) passed_[file.evidence].insert(key);
      if (point.status == SweepPoint::Status::failed || point.status == SweepPoint::Status::crashed)
        failed_[file.evidence].emplace(key, point.detail);
    }
  }

  void write_to(Card& card) {
    for (const auto& [evidence, checks] : failed_) {
      for (const auto& [key, detail] : checks) {
        const auto& [op, name, variant] = key;
        if (card.failures.empty() || card.failures.back().first.op != op || card.failures.back().evidence != evidence) {
          card.failures.push_back(
              {evidence, {std::string(op), std::string(name), std::string(variant), {Status::failed, 0, detail}}});
        }
        ++card.failures.back().count;
        ++card.failed;
        if (passed_.count(evidence) > 0) passed_[evidence].erase(key);
      }
    }
    if (passed_.empty()) return;
    card.evidence = passed_.begin()->first;
    card.passed = static_cast<int>(passed_.begin()->second.size());
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;  // Operation, case and variant.

  std::map<Evidence, std::set<Key>, std::greater<>> passed_;
  std::map<Evidence, std::map<Key, std::string>, std::greater<>> failed_;
};

void fill(Card& card) {
  Tally tally;
  std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
  for (const Results* file : card.files) {
    card.evidence = std::max(card.evidence, file->evidence);
    tally.add(*file);
    if (!is_timed(*file)) continue;
    for (const Timings& timings : by_case(*file)) {
      const auto place = places.try_emplace({timings.front()->op, timings.front()->name}, places.size()).first;
      card.cases.resize(places.size());
      card.cases[place->second] = timings;
    }
  }
  tally.write_to(card);
}

void add_cards(std::vector<Card>& cards, const std::vector<Results>& files, Card::Role role) {
  std::map<std::tuple<std::string, bool, std::string>, std::size_t> places;
  for (const Results& file : files) {
    const bool on_chip = file.evidence == Evidence::hardware;
    const std::string device = on_chip ? file.device : "";
    const auto [place, is_new] = places.try_emplace({file.platform, on_chip, device}, cards.size());
    if (is_new) cards.push_back({role, file.platform, device});
    cards[place->second].files.push_back(&file);
  }
}

}  // namespace

std::string Card::name() const {
  if (device.empty()) return role == Role::this_run ? platform + " (this run)" : platform;
  return fmt::format("{} ({}{})", device, platform, role == Role::this_run ? ", this run" : "");
}

std::string Card::short_name() const {
  if (role == Role::this_run) return "this run";
  if (platform == "cpu") return "CPU";
  std::string_view model = device;
  for (const std::string_view maker : {"NVIDIA ", "AMD ", "Tesla ", "GeForce ", "Instinct ", "Radeon "}) {
    if (model.substr(0, maker.size()) == maker) model.remove_prefix(maker.size());
  }
  // The model ends with its number: "H100" of "H100 80GB HBM3", and "RTX 4090".
  model = model.substr(0, model.find_first_of(" -", model.find_first_of("0123456789")));
  return model.empty() ? platform : std::string(model);
}

std::vector<Card> cards_of(const std::vector<Results>& files, const std::vector<Results>& recorded) {
  std::vector<Card> cards;
  add_cards(cards, files, recorded.empty() ? Card::Role::alone : Card::Role::this_run);
  add_cards(cards, recorded, Card::Role::recorded);
  for (Card& card : cards) fill(card);
  const auto rank = [](const Card& card) {
    return std::tuple(card.role != Card::Role::recorded, card.failed > 0, card.evidence, card.cases.size());
  };
  // A list's sort is stable too, and clang 19 warns about std::stable_sort in GCC 12's library.
  std::list<Card> ranked(std::make_move_iterator(cards.begin()), std::make_move_iterator(cards.end()));
  ranked.sort([&](const Card& a, const Card& b) { return rank(a) > rank(b); });
  return {std::make_move_iterator(ranked.begin()), std::make_move_iterator(ranked.end())};
}

std::vector<const Check*> checks_of_card(const Results& file) {
  std::set<std::pair<std::string_view, std::string_view>> on_host;
  for (const BuiltVariant& built : file.variants) {
    if (!built.on_platform) on_host.emplace(built.op, built.variant);
  }
  std::vector<const Check*> checks;
  for (const Check& check : file.checks) {
    if (check.verdict.status == Status::failed || on_host.count({check.op, check.variant}) == 0)
      checks.push_back(&check);
  }
  return checks;
}

}  // namespace anywarp::bench
