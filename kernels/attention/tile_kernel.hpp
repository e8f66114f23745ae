#pragma once

// One block a unit, with one tile each of keys and values: the values arrive while the keys are
// multiplied, and the next keys while the values are.

#include "backends/tile/products.hpp"
#include "backends/tile/rescale.hpp"
#include "kernels/attention/merge.hpp"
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
  /// Wider queries and keys pass through their tiles a slice at a time, and wider values take a block for each slice.
  static constexpr int key_width = lesser(head, 256),
                       columns = lesser(key_width, config.columns > 0 ? +config.columns : 256);
  static constexpr bool slices_keys = head > key_width, slices_values = head > columns;

  static constexpr int value_slices = ceil_div(lesser(head, +max_value_size), columns);

  using Output = tile::Sums<Atom, row_atoms, columns / Atom::cols>;
  static constexpr int sums = Scores::registers + Output::registers;
  using QueryTile = tile::SharedTile<rows, 2 * key_width>;
  using KeyTile = tile::SharedTile<keys, 2 * key_width>;
  using Table = KeyTable<keys, threads>;

  /// Queries that take few registers stay in them, and leave their tile to the values.
  static constexpr bool holds_queries =
      tile::has_matrix_unit && !slices_keys &&
      warp_rows * head / 2 / tile::lanes <= (config.query_registers > 0 ? +config.query_registers : 32);
  static constexpr bool may_rescale = !std::is_same_v<tile::Unit<BF16>, BF16>;

  static constexpr int value_base = KeyTile::bytes, value_end = value_base + keys * 2 * columns;
  static constexpr int query_base = holds_queries ? value_base : value_end;
  static constexpr int table_base = greater(value_end, query_base + QueryTile::bytes);
  static constexpr int query_factors = table_base + Table::shared_bytes, key_factors = query_factors + 4 * rows,
                       value_factors = key_factors + 4 * keys;
  static constexpr int join_base = Output::merge_bytes(key_warps, row_warps);
  static constexpr int unit_base =
      greater(may_rescale ? value_factors + 4 * columns : query_factors, join_base + 8 * key_warps * rows);
  static constexpr int shared_bytes = unit_base + tile::SharedRecord<Unit>::bytes;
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
  /// Neighbours, which meet the same keys in the L2. A loop over the slices would keep its addresses, and spill.
  static constexpr int blocks_a_unit = Layout::value_slices;
  // A wider head than the preset is meant for has twice the sums.
  static constexpr int blocks_per_multiprocessor = head > 128 ? 1 : Layout::config.blocks_per_multiprocessor;

  static AW_DEVICE void run(const Arguments& a) {
    const int column = simt::block_index() % blocks_a_unit * Layout::columns;
    if (column > 0 && column >= a.problem.value_size) return;
    const Unit unit = only_unit<tile::GlobalMemory, tile::Warp>(a, simt::block_index() / blocks_a_unit);
    if (unit.sequence.is_bad())
      mark_bad_lengths<tile::GlobalMemory>(a.problem, unit.sequence, unit.head, simt::thread_index(), threads);
    if (unit.rows == 0) return;
    if (simt::thread_index() == 0) record().store(unit);
    TileKernel(a, column).compute(a, unit);
  }

 private:
  using Keys = VectorRows<T, KeyTile, threads>;
  using Queries = VectorRows<T, QueryTile, threads>;
  using Values = ValueCopy<T, Layout::columns, Layout::keys, threads>;
  using Queue = tile::Copies<1>;
  using ByChunk = KeysByChunk<Layout::keys, KeyTile::chunks, threads>;
  /// Only decoding gains from that second order of the keys.
  static constexpr bool follows_chunks =
      tile::has_async_copies && Atom::has_matrix_loads && Layout::holds_queries && Layout::rows == Atom::rows;

  /// For the output from `column` on.
  AW_DEVICE TileKernel(const Arguments& a, int column)
      : p_(a.problem),
        spare_(reinterpret_cast<const char*>(a.schedule.splits)),
        column_(column),
        softmax_(first_row()) {}

  AW_DEVICE void compute(const Arguments& a, const Unit& unit) {
    if (unit.first_block < unit.end_block) {
      load_queries(unit);
      attend(unit.first_block, unit.end_block);
    } else {
      simt::barrier();  // For the record.
    }
    store(a);
  }

  /// The main loop reads the unit from here when it needs it, and has the registers for its sums.
  static AW_DEVICE tile::SharedRecord<Unit> record() { return {Layout::unit_base}; }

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
      const auto value_of = [&](int key) {
        if (!Layout::slices_values) return table_.value(index, key);
        return table_.value(index, key) + p_.value_format(table_.note(index).load().is_cached()).offset(column_ / 8);
      };
      Queue::template wait<0>();
      simt::barrier();
      if (!Layout::slices_keys) rescale(KeyTile{0}, Layout::key_factors);

      // The note is read again at each use, so that it takes no registers beside the scores.
      typename Values::Copies copies;
      const auto values = [&] {
        return Values(copies, p_, table_.note(index).load(), p_.value_pieces() - column_ / 8, Layout::value_base);
      };
      simt::keep_in_place(index, [&] {
        if (enters) start_table(record().load(), index + 1);
        values().start(value_of, spare_);
      });
      Queue::commit();
      Weights weights;
      if constexpr (Layout::slices_keys) {
        Scores scores = multiply_slices(index);
        if (multiplies()) weigh(index, scores, weights);
      } else if (multiplies()) {
        Scores scores = multiply_keys(index);
        weigh(index, scores, weights);
      }
      const bool by_element = values().by_element();
      simt::keep_in_place(index + 1, [&] {
        values().finish(value_of);
        if (enters) finish_table(record().load(), index + 1);
      });
      simt::barrier();
      rescale(typename Values::ByElement{Layout::value_base}, Layout::value_factors);

      copy_keys(index + 1, has_next && !Layout::slices_keys, 0, [&] {
        // The second test always holds. Without a branch, clang sinks FMAs past the copies, and spills their operands.
        if (multiplies() && (!tile::multiplies_floats || index + p_.sequences != 0)) add_values(weights, by_element);
      });
    }
  }

  /// Only where they are halves in the split layout.
  static AW_DEVICE bool is_by_chunk(const BlockNote& note) { return note.key_pitch > 16 && !note.is_fp8(); }

  /// Copies block `index`'s keys from `piece` on, if they are `wanted`, around `meanwhile`.
  template <class Function>
  AW_DEVICE void copy_keys(int index, bool wanted, int piece, Function meanwhile) {
    const auto note = [&] { return table_.note(index).load(); };
    const auto format = [&] { return p_.key_format(note().is_cached()); };
    const auto key_of = [&](int row) {
      return table_.key(index, Atom::carried_key(row)) + (Layout::slices_keys ? format().offset(piece) : 0);
    };
    tile::Copies<Keys::passes> copies;
    simt::keep_in_place(index, [&] {
      const BlockNote own = wanted ? note() : BlockNote{};
      if constexpr (follows_chunks) {
        if (is_by_chunk(own)) return ByChunk{}.start(own.key_pitch, p_.pieces(), key_of);
      }
      Keys::start(copies, KeyTile{0}, own.key_pitch, own.is_fp8(), p_.pieces() - piece, key_of, spare_);
    });
    Queue::commit();
    meanwhile();
    simt::keep_in_place(index + 1, [&] {
      if (wanted) Keys::finish(copies, KeyTile{0}, note().key_pitch, format(), p_.pieces() - piece, key_of);
    });
  }

  /// The same for the queries. `meanwhile` is given what finishes their copy.
  template <class Function>
  AW_DEVICE void copy_queries(const Unit& unit, int piece, Function meanwhile) {
    const QueryTile tile{Layout::query_base};
    const auto query_of = [&](int row) { return unit.query(p_, row) + 16 * piece; };
    VectorFormat format = p_.q.format;
    format.fp8 = false;  // So that the compiler knows.
    tile::Copies<Queries::passes> copies;
    Queries::start(copies, tile, format.copied_pitch, false, p_.pieces() - piece, query_of, spare_);
    meanwhile([&] { Queries::finish(copies, tile, format.copied_pitch, format, p_.pieces() - piece, query_of); });
  }

  /// And the first keys.
  AW_DEVICE void load_queries(const Unit& unit) {
    const QueryTile tile{Layout::query_base};
    start_table(unit, unit.first_block);
    if constexpr (Layout::slices_keys) return finish_table(unit, unit.first_block);
    copy_queries(unit, 0, [&](auto finish) {
      finish_table(unit, unit.first_block);
      simt::barrier();
      copy_keys(unit.first_block, true, 0, finish);
    });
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

  AW_DEVICE Scores multiply_keys(int index) const {
    Scores scores;
    if constexpr (follows_chunks) {
      is_by_chunk(table_.note(index).load()) ? multiply_held(scores, ByChunk{}) : multiply_held(scores, KeyTile{0});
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
    return scores;
  }

  /// By the whole block, for heads that are wider than their tiles. Nothing overlaps these copies but other blocks.
  AW_DEVICE Scores multiply_slices(int index) {
    Scores scores;
    AW_ROLLED
    for (int piece = 0; piece < p_.pieces(); piece += KeyTile::chunks) {
      if (piece > 0) simt::barrier();
      copy_queries(record().load(), piece, [&](auto finish) { copy_keys(index, true, piece, finish); });
      Queue::template wait<0>();
      simt::barrier();
      rescale(QueryTile{Layout::query_base}, Layout::query_factors);
      rescale(KeyTile{0}, Layout::key_factors);
      if (multiplies()) scores.add_scaled(multiply_keys(index), [](int /*col*/) { return 1.0F; });
    }
    return scores;
  }

  /// An fp8 cache's values are added as they are, and scaled once: before the first new keys, or else at the end.
  AW_DEVICE float value_scale(const Unit& unit) const {
    return unit.first_block < unit.cached_blocks ? p_.v_scale.template at<tile::GlobalMemory>(unit.head) : 1;
  }

  AW_DEVICE void weigh(int index, Scores& scores, Weights& weights) {
    const BlockNote note = table_.note(index).load();
    if (note.key_scale != 1) Rows::unscale(scores, [&](int /*held*/) { return note.key_scale; });
    softmax_.score(p_, record(), index, Layout::config.keys, note.masked != 0, first_key(), scores);
    softmax_.absorb(scores, output_, p_.scoring.rate,
                    p_.v_cache.format.fp8 && index == record().load().cached_blocks ? value_scale(record().load()) : 1);
    weights.take(scores);
  }

  AW_DEVICE void add_values(const Weights& weights, bool by_element) {
    const typename Values::ByElement elements{Layout::value_base};
    const auto from_elements = [&](int key, int col) {
      return tile::load_b<Atom, Half>(tile::lane_index(), elements, col, (first_key() + key) / 8);
    };
    [[maybe_unused]] const auto from_keys = [&](auto key, int col) {
      return tile::load_b_transposed<Atom, Half>(tile::lane_index(), typename Values::ByKey{Layout::value_base},
                                                 first_key() + key, col);
    };
    if constexpr (rescaled) {
      weights.multiply_scaled(output_, from_elements, [&](int col) {
        return simt::load_shared<float>(Layout::value_factors + 4 * col) * Rows::unlift;
      });
    } else if constexpr (Atom::has_matrix_loads && Layout::columns > 128) {
      // A branch around the MMAs would cost moves of this large accumulator, and spills. So it is around a few loads.
      constexpr int batch = 8;
      tile::Operand<Half> loaded[batch] = {};
      weights.multiply(output_, [&](int key, int col) {
        const auto load = [&](auto from) {
          AW_UNROLL
          for (int i = 0; i < batch; ++i) loaded[i] = from(key, col + i * Atom::cols);
        };
        if (col / Atom::cols % batch == 0) by_element ? load(from_elements) : load(from_keys);
        return loaded[col / Atom::cols % batch];
      });
    } else if (by_element) {
      weights.multiply(output_, from_elements);
    } else if constexpr (Atom::has_matrix_loads) {
      weights.multiply(output_, from_keys);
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
    const float owed = p_.v_cache.format.fp8 && unit.end_block <= unit.cached_blocks ? value_scale(unit) : 1;
    if (key_part() == 0) softmax_.template store<T>(a, unit, column_, output_, owed * (rescaled ? 1 : Rows::unlift));
  }

  static constexpr int held_steps = Layout::holds_queries ? head / Layout::operand_depth : 1;

  const Problem& p_;
  const char* spare_;
  int column_;
  typename Layout::Table table_{Layout::table_base, p_.q.data};
  tile::Operand<Half> queries_[held_steps][Layout::row_atoms][Atom::a_rows];
  Rows softmax_;
  Output output_;
};

struct MergeKernel {
  static constexpr int threads = Merge::block_items, blocks_per_multiprocessor = 4, shared_bytes = 0;

  static AW_DEVICE void run(const Merge& merge) {
    merge.run<tile::GlobalMemory, tile::Warp>(simt::block_index(), simt::thread_index(), threads);
  }
};

}  // namespace anywarp::attention
