// Which block takes which tile, at sizes that the emulator would take minutes over.

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

#include "backends/one_lane.hpp"
#include "backends/views.hpp"
#include "kernels/attention/units.hpp"

using namespace anywarp;
using namespace anywarp::attention;

namespace {

constexpr Tiling tiling{128, 128, 132, /*persistent=*/true, /*merges_pairs=*/false, 2, /*has_bands=*/true};

struct Batch {
  std::vector<int> first, prefix, total;
  int tokens = 0;

  void add(int own_prefix, int own_tokens) {
    first.push_back(tokens);
    prefix.push_back(own_prefix);
    total.push_back(own_prefix + own_tokens);
    tokens += own_tokens;
  }

  Problem problem(int kv_heads, int group, bool has_hints) const {
    Problem p{};
    p.q_start.data = first.data();
    p.ctx_len.data = prefix.data();
    p.seq_len.data = total.data();
    p.has_plain_lengths = true;
    p.sequences = static_cast<int>(first.size());
    p.tokens = p.expected_tokens = tokens;
    p.kv_heads = kv_heads;
    p.group = group;
    p.page_size = 16;
    p.head_size = p.value_size = 128;
    p.pages = p.table_width = 8192;
    p.behind = max_length;
    p.expected_keys = has_hints ? *std::max_element(total.begin(), total.end()) : 16 * p.table_width;
    return p;
  }
};

/// Checks that each block of each tile's keys is taken once. Returns the busiest block's cost over the mean.
double checked_imbalance(const Problem& p) {
  std::vector<Chunk> workspace(Schedule::max_workers * sizeof(SplitTile) / sizeof(Chunk));
  const Arguments a{p, Schedule::of(p, tiling, workspace.data())};
  using Place = std::tuple<int, int, int, int>;
  std::vector<Place> taken;
  std::vector<double> costs(a.schedule.blocks);
  for (int block = 0; block < a.schedule.blocks; ++block) {
    Units<PlainMemory, OneLane, /*may_deal=*/true, /*may_band=*/true> units(a, block);
    for (Unit unit = units.next(a); unit.rows > 0; unit = units.next(a)) {
      costs[block] += tiling.start_up + unit.end_block - unit.first_block;
      for (int keys = unit.first_block; keys < unit.end_block; ++keys)
        taken.emplace_back(unit.sequence.index, unit.head, unit.first_row, keys);
    }
  }
  std::sort(taken.begin(), taken.end());

  std::vector<Place> expected;
  for (int index = 0; index < p.sequences; ++index) {
    const Sequence own = p.sequence<PlainMemory>(index);
    for (int head = 0; head < p.kv_heads; ++head) {
      for (int row = 0; row < own.tokens * p.group; row += tiling.rows) {
        const int seen = own.prefix + std::min((row + tiling.rows - 1) / p.group + 1, own.tokens);
        for (int keys = 0; keys * tiling.keys < seen; ++keys) expected.emplace_back(index, head, row, keys);
      }
    }
  }
  CHECK((taken == expected));
  return *std::max_element(costs.begin(), costs.end()) * a.schedule.blocks /
         std::accumulate(costs.begin(), costs.end(), 0.0);
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("attention takes every tile's keys once, in any batch") {
    for (unsigned seed = 0; seed < 24; ++seed) {
      CAPTURE(seed);
      std::mt19937 random(seed);
      const auto below = [&](unsigned end) { return static_cast<int>(random() % end); };
      Batch batch;
      batch.add(0, 600);
      for (int more = below(12); more >= 0; --more) {
        const int prefix = below(3) == 0 ? below(3000) : 0;
        batch.add(prefix, below(3) == 0 ? below(3) : below(900));
      }
      const int kv_heads = 1 + below(8);
      checked_imbalance(batch.problem(kv_heads, 1 + below(8), /*has_hints=*/seed % 2 == 0));
    }
  }

  TEST_CASE("attention's blocks end together on uneven prompts, with hints or without") {
    constexpr int batches = 6;
    for (const bool has_hints : {false, true}) {
      std::mt19937 random(1);
      double sum = 0;
      for (int i = 0; i < batches; ++i) {
        Batch batch;
        for (int sequence = 0; sequence < 16; ++sequence) batch.add(0, static_cast<int>(32 + random() % 1000));
        sum += checked_imbalance(batch.problem(8, 4, has_hints));
      }
      CHECK(sum / batches < 1.07);  // A sequence at a time, it would be 1.14.
    }
  }
}
