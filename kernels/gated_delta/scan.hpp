#pragma once

// The second launch of the chunked form, on warp MMAs: see chunks.hpp and state_rows.hpp.

#include "kernels/gated_delta/chunk_tiles.hpp"
#include "kernels/gated_delta/state_rows.hpp"
#include "platform.hpp"

namespace anywarp::gated_delta {

/// Four warps: one for each of an SM's tensor cores, and two blocks for a head of 128.
inline constexpr int scan_rows = 4 * tile::Atom::rows;

template <class T, int depth>
class ScanKernel {
  using Atom = tile::Atom;
  using Unit = tile::Unit<T>;
  using Lifted = Lift<Unit>;
  using Columns = WarpRows<chunk_tokens>;
  static constexpr int token_steps = chunk_tokens / step_columns;
  static constexpr bool is_asynchronous = tile::has_async_copies;

 public:
  static constexpr int rows = scan_rows, threads = rows / Atom::rows * tile::lanes;

 private:
  using Vectors = tile::SharedTile<chunk_tokens, 2 * depth>;
  using Values = ValueTile<rows>;  // The outputs replace them.
  using Matrices = tile::SharedTile<chunk_tokens, 16 * matrix_pieces>;
  using Factors = tile::SharedTile<chunk_tokens, 32>;
  using KeyColumns = tile::SharedTile<depth, 2 * chunk_tokens>;  // Where no load transposes.

  // Copies through registers are their own second stage.
  static constexpr int stages = !is_asynchronous ? 1 : depth > 128 ? 2 : 3;
  // On 32 lanes, the state leaves registers for only half of those copies, and for one product at a time.
  static constexpr bool is_crowded = !is_asynchronous && tile::lanes == 32;
  static constexpr int stage_bytes = 2 * Vectors::bytes + Values::bytes + Matrices::bytes + Factors::bytes;

  struct Stage {
    int base;
    int thread = simt::thread_index();

    /// One that the compiler cannot see, once `thread` has had such a zero added.
    AW_DEVICE int zero() const { return is_crowded ? thread >> 31 : 0; }
    AW_DEVICE int lane() const { return thread & (tile::lanes - 1); }
    AW_DEVICE int column_of(int j, int v) const { return j * Atom::cols + Atom::c_col(lane(), v); }

    AW_DEVICE Vectors keys() const { return {base}; }
    AW_DEVICE Vectors queries() const { return {base + Vectors::bytes}; }
    AW_DEVICE Values values() const { return {{base + 2 * Vectors::bytes}}; }
    AW_DEVICE Matrices matrices() const { return {values().base + Values::bytes}; }
    AW_DEVICE Factors factors() const { return {matrices().base + Matrices::bytes}; }
    AW_DEVICE Stage next() const { return {base + stage_bytes == stages * stage_bytes ? 0 : base + stage_bytes}; }

    AW_DEVICE ColumnFactors column(int j, int v) const {
      return simt::load_shared<ColumnFactors>(factors().offset(column_of(j, v), 0));
    }
    AW_DEVICE UpdateFactors update(int column) const {
      return simt::load_shared<UpdateFactors>(factors().offset(column, 1));
    }
    /// The element of the values that a sum stands for.
    AW_DEVICE int value_at(int slot, int j, int v) const {
      const int row = tile::warp_index() * Atom::rows + Atom::c_row(lane(), slot);
      return base + (Stage{0}.values().offset(column_of(0, v), row >> 3) + 2 * (row & 7)) + j * Atom::cols * 2 * rows;
    }
  };

  /// The inverse of `carried_key`, which permutes the bits of a column.
  static AW_DEVICE int column_of_token(int token) {
    int column = 0;
    AW_UNROLL
    for (int bit = 1; bit < chunk_tokens; bit *= 2) column |= (token & Atom::carried_key(bit)) != 0 ? bit : 0;
    return column;
  }

  /// A chunk ahead; or, where registers are short, during the chunk's own product with the keys.
  enum class When { ahead, late };

  struct Loads {
    ChunkCopy<Vectors, threads> keys, queries;
    ChunkCopy<Values, threads> values;
    ChunkCopy<Matrices, threads> matrices;
    ChunkCopy<Factors, threads> factors;

    /// From `chunk` on. A `zero` that the compiler cannot see stops it from keeping the addresses for later chunks.
    static AW_DEVICE Loads of(const Slab& slab, Scan own, int chunk = 0, int zero = 0) {
      const Problem& p = slab.p;
      own.start = own.token(chunk) + zero;
      own.head += zero;
      const auto vectors = [&](const MatrixStack& given, const MatrixStack& unit) -> ChunkCopy<Vectors, threads> {
        constexpr bool converts = needs_unit_vectors<T>;
        const MatrixStack& from = converts ? unit : given;
        return {from.at(own.start - (converts ? slab.first : 0), own.head / p.group), from.group_pitch, zero,
                p.key_size / 8};
      };
      return {vectors(p.k, slab.unit_k),
              vectors(p.q, slab.unit_q),
              {p.v.at(own.start, own.head) + 2 * own.row, p.v.group_pitch, zero, (p.value_size - own.row) / 8},
              {slab.record(own.head, 0, own.start), 16, zero, matrix_pieces, slab.piece_pitch()},
              {slab.record(own.head, matrix_pieces, own.start), 16, zero, 2, slab.piece_pitch()}};
    }

    template <class Function>
    AW_DEVICE void for_each(Stage stage, When when, Function function) {
      if (when == When::ahead) {
        function(keys, stage.keys());
        function(queries, stage.queries());
      }
      if (when != (is_crowded ? When::late : When::ahead)) return;
      function(values, stage.values());
      function(matrices, stage.matrices());
      function(factors, stage.factors());
    }
    AW_DEVICE void start(const Scan& own, int chunk, Stage stage, When when = When::ahead) {
      const int live = chunk < own.chunks ? own.live(chunk) : 0;
      for_each(stage, when, [&](auto& copy, const auto& /*tile*/) { copy.clear(); });
      const auto start_all = [&] {
        for_each(stage, when, [&](auto& copy, const auto& tile) { copy.start(tile, live); });
      };
      is_asynchronous ? start_all() : simt::keep_in_place(chunk, start_all);
      tile::Copies<1>::commit();
    }
    AW_DEVICE void finish(Stage stage, When when = When::ahead) {
      for_each(stage, when, [&](auto& copy, const auto& tile) { copy.finish(tile); });
    }
  };

 public:
  static constexpr int shared_bytes = stages * stage_bytes + (Atom::has_matrix_loads ? 0 : KeyColumns::bytes);
  static constexpr int blocks_per_multiprocessor =
      is_asynchronous && !Lifted::is_needed && 3 * shared_bytes <= platform.shared_bytes ? 3 : 2;

  static AW_DEVICE void run(const Slab& slab) {
    const Problem& p = slab.p;
    const Scan own = Scan::of<tile::GlobalMemory>(slab, rows);
    if (own.chunks == 0) return;
    const int row = own.row + tile::warp_index() * Atom::rows;
    Loads loads = Loads::of(slab, own);
    AW_ROLLED
    for (int chunk = 0; chunk < greater(stages - 1, 1); ++chunk) loads.start(own, chunk, Stage{chunk * stage_bytes});
    WarpRows<depth> state = first_state(slab, own, row);

    Stage stage{0};
    Stage last{(stages - 1) * stage_bytes};
    AW_ROLLED
    for (int chunk = 0; chunk < own.chunks; ++chunk, last = stage, stage = stage.next()) {
      // It stops nvcc from keeping every address from one chunk to the next.
      const int zero = is_crowded ? own.live(chunk) >> 31 : 0;
      stage.thread += zero;
      const auto start_afresh = [&](int from, When when) {
        loads = Loads::of(slab, own, from, zero);
        loads.start(own, from, stage, when);
      };
      tile::Copies<1>::template wait<greater(stages - 2, 0)>();
      simt::barrier();
      // A thread stores the very outputs that its next copies overwrite.
      if (chunk > 0) store_outputs(p, own, chunk - 1, last);
      if constexpr (is_asynchronous) {
        loads.start(own, chunk + stages - 1, last);
      } else {
        loads.finish(stage);
        simt::barrier();
        if (!is_crowded) loads.start(own, chunk + 1, stage);
      }
      if constexpr (!Atom::has_matrix_loads) transpose_keys(stage);

      const Lifted state_lift = Lifted::of(state);
      if (is_crowded) start_afresh(chunk, When::late);
      const Columns updates = find_outputs(stage, state, state_lift, [&] {
        if (!is_crowded) return;
        simt::keep_in_place(chunk + 1, [&] { loads.finish(stage, When::late); });
        simt::barrier();
      });
      if constexpr (!Atom::has_matrix_loads && !is_crowded) simt::barrier();
      const int live = lesser(own.live(chunk), +chunk_tokens);
      if (p.sequences.has_steps()) store_steps(p, own.head, row, stage, live, state, state_lift, updates);
      const Update update(stage, updates, state_lift, [&](int column) { return stage.update(column).to_end; });
      if (is_crowded) start_afresh(chunk + 1, When::ahead);
      const float decay = power_of_two(stage.update(column_of_token(live - 1)).log_decay);
      if constexpr (is_crowded) {
        for_each_apart<depth / 16>(stage, [&](int i) {
          const auto part = update.applied(state, stage, 16 * i, decay);
          for_each_sum(part,
                       [&](int /*slot*/, int j, int v, float sum) { state.atom[0][i * part.col_atoms + j][v] = sum; });
        });
      } else {
        update.apply(state, stage, 0, decay);
      }
    }
    tile::Copies<1>::template wait<0>();
    simt::barrier();
    // Neither the sequence nor the state's columns are kept in registers meanwhile.
    constexpr bool reads_again = is_crowded || (is_asynchronous && Lifted::is_needed);
    const Scan again = reads_again ? Scan::of<tile::GlobalMemory>(slab, rows) : own;
    store_outputs(p, again, again.chunks - 1, last);
    store_state(p, state, again.row + tile::warp_index() * Atom::rows, is_crowded ? again.start >> 31 : 0,
                [&](int index) { return again.target(slab, index); });
  }

 private:
  /// In 16-byte loads. Where a lane holds pairs of two rows, it loads four columns of one, and swaps with its
  /// neighbour.
  static AW_DEVICE WarpRows<depth> first_state(const Slab& slab, const Scan& own, int first_row) {
    constexpr int neighbour = Atom::c_rows == 1 ? 0 : Atom::row_lanes & -Atom::row_lanes;
    const bool is_second = (tile::lane_index() & neighbour) != 0;
    const int row = first_row + Atom::c_row(tile::lane_index(), is_second ? 1 : 0);
    const float* source = row < slab.p.value_size ? own.source(slab, row) : nullptr;
    WarpRows<depth> state;
    AW_UNROLL
    for (int r = 0; r < state.registers; r += 4) {
      const int j = r / Atom::values;
      const int v = r % Atom::values;
      const int column =
          Atom::carried_key(j * Atom::cols) + Atom::carried_key(Atom::c_col(tile::lane_index() & ~neighbour, v));
      Chunk four{};
      if (source != nullptr && column < slab.p.key_size) four = simt::load_global<Chunk>(source + column);
      AW_UNROLL
      for (int w = 0; w < 2; ++w) {
        u32 low = four.word[w];
        u32 high = four.word[2 + w];
        if constexpr (neighbour != 0) {
          const u32 received = tile::exchange_xor<neighbour>(is_second ? +low : +high);
          low = is_second ? received : +low;
          high = is_second ? +high : received;
        }
        state.atom[0][j][v + w] = bit_cast<float>(low);
        state.atom[0][j][v + 2 + w] = bit_cast<float>(high);
      }
    }
    return state;
  }

  /// Calls `function(index)` in order. Where registers are short, ptxas may only mix the work of `together` of them.
  template <int count, int together = 1, class Function>
  static AW_DEVICE void for_each_apart(Stage stage, Function function) {
    AW_UNROLL
    for (int first = 0; first < count; first += together) {
      const auto run_all = [&] {
        AW_UNROLL
        for (int i = 0; i < together; ++i) function(first + i);
      };
      is_crowded ? simt::keep_in_place(stage.thread + first, run_all) : run_all();
    }
  }

  static AW_DEVICE KeyColumns key_columns() { return {stages * stage_bytes}; }

  static AW_DEVICE void transpose_keys(Stage stage) {
    const int row = stage.thread & (chunk_tokens - 1);
    const int token = Atom::carried_key(row);
    AW_ROLLED
    for (int chunk = simt::thread_index() / chunk_tokens; chunk < Vectors::chunks; chunk += threads / chunk_tokens) {
      const Chunk own = stage.keys().load(row, chunk);
      AW_UNROLL
      for (int e = 0; e < 8; ++e) {
        const int column = 8 * chunk / chunk_tokens * chunk_tokens + column_of_token(8 * chunk + e);
        simt::store_shared(key_columns().offset(column, token / 8) + 2 * (token % 8),
                           static_cast<u16>(own.word[e / 2] >> 16 * (e % 2)));
      }
    }
  }

  template <class Half, class Tile>
  static AW_DEVICE void multiply(Columns& sums, const tile::Operand<Half> (&a)[1][Atom::a_rows], const Tile& tile,
                                 int lane, int chunk) {
    tile::multiply_atoms(sums, a, [&](int j) { return tile::load_b<Atom, Half>(lane, tile, j * Atom::cols, chunk); });
  }

  /// As `for_each_sum` of rows · (A⁻¹ or P)ᵀ, whose pieces start at `first`. An atom at a time takes few registers.
  template <class Factor, class Function>
  static AW_DEVICE void multiply_matrix(const Columns& rows, Factor factor, Stage stage, int first, Function function) {
    tile::Operand<F16> a[token_steps][Atom::a_rows];
    AW_UNROLL
    for (int step = 0; step < token_steps; ++step) carry(rows, step, factor, a[step]);
    for_each_apart<Columns::col_atoms>(stage, [&](int j) {
      float sums[Atom::values] = {};
      AW_UNROLL
      for (int step = 0; step < token_steps; ++step) {
        const int chunk = first + step * Atom::k_groups;
        Atom::multiply(sums, a[step], tile::load_b<Atom, F16>(stage.lane(), stage.matrices(), j * Atom::cols, chunk));
      }
      AW_UNROLL
      for (int v = 0; v < Atom::values; ++v) function(Atom::c_slot(v), j, v, sums[v]);
    });
  }

  /// Leaves the chunk's outputs in place of its values, and returns U. It reads only vectors before `wait_for_rest`.
  template <class Wait>
  static AW_DEVICE Columns find_outputs(Stage stage, const WarpRows<depth>& state, const Lifted& state_lift,
                                        Wait wait_for_rest) {
    Columns errors;
    Columns outputs;
    const auto multiply_state = [&](bool by_keys, bool by_queries, int zero) {
      for_each_apart<depth / step_columns, greater(16 / step_columns, 1)>(stage, [&](int step) {
        tile::Operand<Unit> a[1][Atom::a_rows];
        carry(
            state, step, [&](int slot) { return bit_cast<float>(bit_cast<int>(state_lift.up(slot)) + zero); }, a[0]);
        if (by_keys) multiply(errors, a, stage.keys(), stage.lane(), step * Atom::k_groups);
        if (by_queries) multiply(outputs, a, stage.queries(), stage.lane(), step * Atom::k_groups);
      });
    };
    multiply_state(true, !is_crowded, 0);
    wait_for_rest();
    for_each_sum(errors, [&](int slot, int j, int v, float& sum) {
      const ColumnFactors factors = stage.column(j, v);
      sum = factors.value * to_float(simt::load_shared<T>(stage.value_at(slot, j, v))) -
            factors.recalled * sum * state_lift.down(slot);
    });
    const auto lift = Lift<F16>::of(errors);
    Columns updates;
    multiply_matrix(
        errors, [&](int slot) { return lift.up(slot); }, stage, 0,
        [&](int /*slot*/, int j, int v, float sum) { updates.atom[0][j][v] = sum; });
    if (is_crowded) {
      // With an added zero, the state is converted and the factors are loaded afresh, and not kept.
      const int zero = stage.zero();
      stage.thread += zero;
      multiply_state(false, true, zero);
    }
    multiply_matrix(
        updates, [](int /*slot*/) { return 1.0F; }, stage, matrix_pieces / 2,
        [&](int slot, int j, int v, float within) {
          const ColumnFactors factors = stage.column(j, v);
          float& sum = outputs.atom[0][j][v];
          sum = factors.out * (factors.queried * sum * state_lift.down(slot) + lift.down(slot) * within);
        });
    for_each_sum(outputs, [&](int slot, int j, int v, float sum) {
      simt::store_shared(stage.value_at(slot, j, v), narrow<T>(sum));
    });
    for_each_sum(updates, [&](int slot, int /*j*/, int /*v*/, float& sum) { sum *= lift.down(slot); });
    return updates;
  }

  /// What some of a chunk's tokens add to the state: U, with each column times `weight(column)`, as an operand.
  class Update {
   public:
    template <class Weight>
    AW_DEVICE Update(Stage stage, Columns updates, const Lifted& state_lift, Weight weight) {
      for_each_sum(updates, [&](int /*slot*/, int j, int v, float& sum) { sum *= weight(stage.column_of(j, v)); });
      lift_ = Lifted::of(updates, state_lift);
      AW_UNROLL
      for (int part = 0; part < parts; ++part) {
        Columns own = updates;
        for_each_sum(own, [&](int /*slot*/, int /*j*/, int /*v*/, float& sum) {
          if (parts > 1) sum = part == 0 ? high_part(sum) : sum - high_part(sum);
        });
        AW_UNROLL
        for (int step = 0; step < token_steps; ++step)
          carry(
              own, step, [&](int slot) { return lift_.up(slot); }, operands_[step][part]);
      }
    }

    /// To the state's columns from `first` on.
    template <class Sums>
    AW_DEVICE void apply(Sums& state, Stage stage, int first, float decay) const {
      for_each_sum(state, [&](int slot, int /*j*/, int /*v*/, float& sum) { sum *= decay * lift_.up(slot); });
      AW_UNROLL
      for (int i = 0; i < token_steps * Sums::col_atoms; ++i) {
        const int step = i / Sums::col_atoms;
        const int j = i % Sums::col_atoms;
        const int column = first + j * Atom::cols;
        tile::Operand<Unit> keys;
        if constexpr (Atom::has_matrix_loads) {
          keys = tile::load_b_transposed<Atom, Unit>(tile::lane_index(), stage.keys(), step * step_columns, column);
        } else {
          keys = tile::load_b<Atom, Unit>(stage.lane(), key_columns(), column, step * Atom::k_groups);
        }
        AW_UNROLL
        for (const auto& part : operands_[step]) Atom::multiply(state.atom[0][j], part, keys);
      }
      for_each_sum(state, [&](int slot, int /*j*/, int /*v*/, float& sum) { sum *= lift_.down(slot); });
    }

    /// The same to a copy of 16 columns.
    AW_DEVICE WarpRows<16> applied(const WarpRows<depth>& state, Stage stage, int first, float decay) const {
      WarpRows<16> part;
      for_each_sum(part,
                   [&](int /*slot*/, int j, int v, float& sum) { sum = state.atom[0][first / Atom::cols + j][v]; });
      apply(part, stage, first, decay);
      return part;
    }

   private:
    static constexpr int parts = std::is_same_v<Unit, BF16> ? 2 : 1;

    Lifted lift_;
    tile::Operand<Unit> operands_[token_steps][parts][Atom::a_rows];
  };

  /// The state after any token is the same sum, over the tokens up to that one.
  static AW_DEVICE void store_steps(const Problem& p, int head, int row, Stage stage, int live,
                                    const WarpRows<depth>& state, const Lifted& state_lift, const Columns& updates) {
    const int column = stage.thread & (chunk_tokens - 1);
    if (!simt::any_lane(Atom::carried_key(column) < live && stage.update(column).step_slot >= 0)) return;
    AW_ROLLED
    for (int token = 0; token < live; ++token) {
      const UpdateFactors own = stage.update(column_of_token(token));
      if (own.step_slot < 0) continue;
      const Update update(stage, updates, state_lift, [&](int from) {
        const UpdateFactors other = stage.update(from);
        return Atom::carried_key(from) <= token ? other.to_own * power_of_two(own.log_decay - other.log_decay) : 0;
      });
      AW_UNROLL
      for (int first = 0; first < depth; first += 16) {
        const auto part = update.applied(state, stage, first, power_of_two(own.log_decay));
        store_state(p, part, row, first + stage.zero(),
                    [&](int index) { return p.state.row(own.step_slot, head, index); });
      }
    }
  }

  static AW_DEVICE void store_outputs(const Problem& p, const Scan& own, int chunk, Stage stage) {
    using Share = tile::TileShare<Values, threads>;
    const int row = own.row + 8 * Share::chunk();
    Share::for_each_pass([&](int pass, int /*row*/) {
      const int token = ChunkCopy<Values, threads>::token(pass);
      const auto outputs = simt::load_shared<Chunk>(ChunkCopy<Values, threads>::offset(stage.values(), pass));
      if (token < own.live(chunk) && row < p.value_size)
        simt::store_global(p.out.at(own.token(chunk) + token, own.head) + 2 * row, outputs);
    });
  }
};

}  // namespace anywarp::gated_delta
