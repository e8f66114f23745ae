#pragma once

// One block a unit, with one tile each of keys and values: the values arrive while the keys are multiplied, and the
// next keys while the values are.

#include "backends/tile/products.hpp"
#include "backends/tile/rescale.hpp"
#include "kernels/attention/bad_lengths.hpp"
#include "kernels/attention/softmax.hpp"
#include "kernels/attention/tile_copies.hpp"
#include "platforms/attention_tile.hpp"

namespace anywarp::attention {

/// How `Preset::config` is shared out among warps and laid out in shared memory, with the head padded to `head`.
template <class Preset, int head>
struct TileLayout {
  using Atom = tile::Atom;
  static constexpr AttentionTile config = Preset::config;
  static constexpr int threads = config.warps * tile::lanes, operand_depth = 8 * Atom::k_groups;

  // A preset that is smaller than one product is padded. Warps that outnumber its row atoms share out its keys, and
  // any beyond those only copy.
  static constexpr int rows = greater(config.rows, +Atom::rows), keys = greater(config.keys, operand_depth);
  static constexpr int row_warps = lesser(config.warps, rows / Atom::rows);
  static constexpr int key_warps = lesser(config.warps / row_warps, keys / operand_depth);
  static constexpr int warp_rows = rows / row_warps, warp_keys = keys / key_warps;
  static constexpr int row_atoms = warp_rows / Atom::rows;
  static_assert(rows % (row_warps * Atom::rows) == 0 && keys % (key_warps * operand_depth) == 0);

  using Scores = tile::Sums<Atom, row_atoms, warp_keys / Atom::cols>;
  using Output = tile::Sums<Atom, row_atoms, head / Atom::cols>;
  static constexpr int sums = Scores::registers + Output::registers;
  using QueryTile = tile::SharedTile<rows, 2 * head>;
  using KeyTile = tile::SharedTile<keys, 2 * head>;
  using Table = KeyTable<keys, threads>;

  /// Queries that take few registers stay in them, and leave their tile to the values.
  static constexpr bool holds_queries = !tile::multiplies_floats && warp_rows * head / 2 / tile::lanes <= 32;
  static constexpr bool may_rescale = !std::is_same_v<tile::Unit<BF16>, BF16>;

  static constexpr int value_base = KeyTile::bytes, query_base = holds_queries ? value_base : 2 * KeyTile::bytes;
  static constexpr int table_base = greater(2 * KeyTile::bytes, query_base + QueryTile::bytes);
  static constexpr int unit_base = table_base + Table::shared_bytes;
  static constexpr int query_factors = unit_base + tile::SharedRecord<Unit>::bytes,
                       key_factors = query_factors + 4 * rows, value_factors = key_factors + 4 * keys;
  static constexpr int join_base = Output::merge_bytes(key_warps, row_warps);
  static constexpr int shared_bytes =
      greater(may_rescale ? value_factors + 4 * head : query_factors, join_base + 8 * key_warps * rows);
};

template <class T, class Preset, int head>
class TileKernel {
  using Layout = TileLayout<Preset, head>;
  using Atom = tile::Atom;
  using Half = tile::Unit<T>;
  using Scores = typename Layout::Scores;
  using Output = typename Layout::Output;
  using QueryTile = typename Layout::QueryTile;
  using KeyTile = typename Layout::KeyTile;
  using Rows = Softmax<Half, Layout::row_atoms>;
  using Weights = tile::Carried<Half, Layout::row_atoms, Scores::col_atoms>;
  static constexpr bool rescaled = !std::is_same_v<Half, T>;

 public:
  static constexpr int threads = Layout::threads, shared_bytes = Layout::shared_bytes;
  // A wider head than the preset is meant for has twice the sums.
  static constexpr int blocks_per_multiprocessor = head > 128 ? 1 : Layout::config.blocks_per_multiprocessor;

  static AW_DEVICE void run(const Arguments& a) {
    const Unit unit = a.schedule.unit<tile::GlobalMemory, tile::Warp>(a.problem, simt::block_index());
    if (unit.rows == 0)
      return mark_bad_lengths<tile::GlobalMemory>(a, simt::block_index(), simt::thread_index(), threads);
    TileKernel kernel(a);
    if (unit.first_block < unit.end_block) {
      kernel.load_queries(unit);
      kernel.attend(unit.first_block, unit.end_block);
    } else {
      publish(unit);
    }
    kernel.store(a);
  }

 private:
  using Keys = VectorRows<T, KeyTile, threads>;
  using Values = ValueCopy<T, head, Layout::keys, threads>;
  using Queue = tile::Copies<1>;
  using ByChunk = KeysByChunk<Layout::keys, KeyTile::chunks, threads>;
  /// Only decoding gains from that second order of the keys.
  static constexpr bool follows_chunks = Atom::has_matrix_loads && Layout::holds_queries && Layout::rows == Atom::rows;

  AW_DEVICE explicit TileKernel(const Arguments& a)
      : p_(a.problem), spare_(reinterpret_cast<const char*>(a.schedule.partials)), softmax_(first_row()) {}

  /// The main loop reads the unit from here when it needs it, and has the registers for its sums.
  static AW_DEVICE tile::SharedRecord<Unit> record() { return {Layout::unit_base}; }

  static AW_DEVICE void publish(const Unit& unit) {
    if (simt::thread_index() == 0) record().store(unit);
    simt::barrier();
  }

  static AW_DEVICE int first_row() { return (tile::warp_index() % Layout::row_warps) * Layout::warp_rows; }
  static AW_DEVICE int key_part() {
    return Layout::row_warps == Layout::config.warps ? 0 : tile::warp_index() / Layout::row_warps;
  }
  static AW_DEVICE int first_key() { return key_part() * Layout::warp_keys; }
  static AW_DEVICE bool multiplies() {
    return Layout::row_warps * Layout::key_warps == Layout::config.warps || key_part() < Layout::key_warps;
  }

  AW_DEVICE void start_table(const Unit& unit, int index) { table_.start(p_, unit, index, Layout::config.keys); }
  AW_DEVICE void finish_table(const Unit& unit, int index) { table_.finish(p_, unit, index, Layout::config.keys); }

  AW_DEVICE void attend(int first, int end) {
    AW_ROLLED
    for (int index = first; index < end; ++index) {
      const bool has_next = index + 1 < end;
      const bool enters = has_next && ((index + 1) & (Layout::Table::span - 1)) == 0;
      const auto value_of = [&](int key) { return table_.value(index, key); };
      Queue::template wait<0>();
      simt::barrier();
      rescale(KeyTile{0}, Layout::key_factors);

      // The note is read again at each use, so that it takes no registers beside the scores.
      typename Values::Copies copies;
      const auto values = [&] { return Values(copies, p_, table_.note(index).load(), Layout::value_base); };
      simt::keep_in_place(index, [&] {
        if (enters) start_table(record().load(), index + 1);
        values().start(value_of, spare_);
      });
      Queue::commit();
      Weights weights;
      if (multiplies()) weigh(index, table_.note(index).load().masked != 0, weights);
      const bool by_element = values().by_element();
      simt::keep_in_place(index + 1, [&] {
        values().finish(value_of);
        if (enters) finish_table(record().load(), index + 1);
      });
      simt::barrier();
      rescale(typename Values::ByElement{Layout::value_base}, Layout::value_factors);

      copy_keys(index + 1, has_next, [&] {
        if (multiplies()) add_values(weights, by_element);
      });
      if (p_.v_scale != 1 && index + 1 == lesser(record().load().cached_blocks, end)) {
        output_.for_each([&](int /*row*/, int /*col*/, float& sum) { sum *= p_.v_scale; });
      }
    }
  }

  /// Copies block `index`'s keys, if they are `wanted`, around `meanwhile`.
  template <class Function>
  AW_DEVICE void copy_keys(int index, bool wanted, Function meanwhile) {
    const auto note = [&] { return table_.note(index).load(); };
    const auto key_of = [&](int row) { return table_.key(index, Atom::carried_key(row)); };
    tile::Copies<Keys::passes> copies;
    simt::keep_in_place(index, [&] {
      const int pitch = wanted ? note().key_pitch : 0;
      if constexpr (follows_chunks) {
        if (pitch > 16) return ByChunk{}.start(pitch, p_.pieces(), key_of);
      }
      Keys::start(copies, KeyTile{0}, pitch, p_.pieces(), key_of, spare_);
    });
    Queue::commit();
    meanwhile();
    simt::keep_in_place(index + 1, [&] {
      if (wanted)
        Keys::finish(copies, KeyTile{0}, note().key_pitch, p_.key_format(note().cached != 0), p_.pieces(), key_of);
    });
  }

  /// And the first keys.
  AW_DEVICE void load_queries(const Unit& unit) {
    using Queries = VectorRows<T, QueryTile, threads>;
    const QueryTile tile{Layout::query_base};
    const auto query_of = [&](int row) { return unit.query(p_, row); };
    tile::Copies<Queries::passes> copies;
    start_table(unit, unit.first_block);
    Queries::start(copies, tile, p_.q.format.copied_pitch, p_.pieces(), query_of, spare_);
    finish_table(unit, unit.first_block);
    publish(unit);
    copy_keys(unit.first_block, true,
              [&] { Queries::finish(copies, tile, p_.q.format.copied_pitch, p_.q.format, p_.pieces(), query_of); });
    if constexpr (Layout::holds_queries || rescaled) {
      Queue::template wait<0>();
      simt::barrier();
      rescale(tile, Layout::query_factors);
    }
    if constexpr (Layout::holds_queries) {
      AW_UNROLL
      for (int step = 0; step < held_steps; ++step) {
        AW_UNROLL
        for (int i = 0; i < Layout::row_atoms; ++i) {
          tile::load_a<Atom>(tile::lane_index(), tile, first_row() + i * Atom::rows, step * Atom::k_groups,
                             queries_[step][i]);
        }
      }
    }
  }

  /// For bf16 on a unit that takes only f16.
  template <class Tile>
  static AW_DEVICE void rescale(const Tile& tile, int factors) {
    if constexpr (rescaled) {
      tile::rescale_in_place<threads>(tile, factors);
      simt::barrier();
    }
  }

  template <class Tile>
  AW_DEVICE void multiply_held(Scores& scores, const Tile& keys) const {
    AW_UNROLL
    for (int step = 0; step < held_steps; ++step) {
      tile::multiply_atoms(scores, queries_[step], [&](int j) {
        return tile::load_b<Atom, Half>(tile::lane_index(), keys, first_key() + j * Atom::cols, step * Atom::k_groups);
      });
    }
  }

  AW_DEVICE void weigh(int index, bool masked, Weights& weights) {
    Scores scores;
    if constexpr (follows_chunks) {
      table_.note(index).load().key_pitch > 16 ? multiply_held(scores, ByChunk{}) : multiply_held(scores, KeyTile{0});
    } else if constexpr (Layout::holds_queries) {
      multiply_held(scores, KeyTile{0});
    } else {
      tile::multiply_halves<Half>(scores, QueryTile{Layout::query_base}, first_row(), KeyTile{0}, first_key());
    }
    if constexpr (rescaled) {
      scores.for_each([&](int row, int col, float& sum) {
        sum *= simt::load_shared<float>(Layout::query_factors + 4 * (first_row() + row)) *
               simt::load_shared<float>(Layout::key_factors + 4 * (first_key() + col));
      });
    }
    softmax_.score(p_, record(), index, Layout::config.keys, masked, first_key(), scores);
    softmax_.absorb(scores, output_, p_.scoring.rate);
    weights.take(scores);
  }

  AW_DEVICE void add_values(const Weights& weights, bool by_element) {
    const typename Values::ByElement elements{Layout::value_base};
    const auto from_elements = [&](int key, int col) {
      return tile::load_b<Atom, Half>(tile::lane_index(), elements, col, (first_key() + key) / 8);
    };
    if constexpr (rescaled) {
      weights.multiply_scaled(output_, from_elements, [&](int col) {
        return simt::load_shared<float>(Layout::value_factors + 4 * col) * Rows::unlift;
      });
    } else if (by_element) {
      weights.multiply(output_, from_elements);
    } else if constexpr (Atom::has_matrix_loads) {
      weights.multiply(output_, [&](int key, int col) {
        return tile::load_b_transposed<Atom, Half>(tile::lane_index(), typename Values::ByKey{Layout::value_base},
                                                   first_key() + key, col);
      });
    }
  }

  AW_DEVICE void store(const Arguments& a) {
    const Unit unit = record().load();
    softmax_.total_lanes(p_.scoring.rate);
    if (table_.lacked_page()) softmax_.poison();
    if constexpr (Layout::key_warps > 1) {
      simt::barrier();  // The tiles are overwritten.
      softmax_.template join<Layout::key_warps, Layout::rows>(key_part(), Layout::join_base, p_.scoring.rate, output_);
      if (!output_.template merge_k_parts<Layout::key_warps, Layout::row_warps, /*has_idle_warps=*/true>(
              key_part(), tile::warp_index() % Layout::row_warps))
        return;
    }
    if (key_part() == 0) softmax_.template store<T>(a, unit, output_, rescaled ? 1 : Rows::unlift);
  }

  static constexpr int held_steps = Layout::holds_queries ? head / Layout::operand_depth : 1;

  const Problem& p_;
  const char* spare_;
  typename Layout::Table table_{Layout::table_base, p_.q.data};
  tile::Operand<Half> queries_[held_steps][Layout::row_atoms][Atom::a_rows];
  Rows softmax_;
  Output output_;
};

struct MergeKernel {
  static constexpr int threads = Merge::block_items, blocks_per_multiprocessor = 4, shared_bytes = 0;

  static AW_DEVICE void run(const Arguments& a) {
    Merge::run<tile::GlobalMemory, tile::Warp>(a, simt::block_index(), simt::thread_index(), threads);
  }
};

}  // namespace anywarp::attention
