#pragma once

// The recurrence as it is written, in f32, with the state in registers: it is read once, however many the tokens.

#include "backends/tile/early_start.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gated_delta/gate_input.hpp"
#include "platform.hpp"

namespace anywarp::gated_delta {

struct RecurrentArguments {
  Problem p;
  Divisor parts;       // Of a head's rows.
  int longest;         // Longer live sequences are left to the chunked kernels.
  int early_blocks;    // The first of a decoding step, which prefetch under PDL.
  int leading_blocks;  // Those that prefetch for the block that is `lead` later.
  int lead;
  bool has_chunks;     // Whether every row of q, k and v starts on 16 bytes.
  GateInput gates[4];  // In the order of `Problem::RawGates`.
  int* cleared;        // Null, or a word to zero for the next launch.
};

/// A block takes some rows of one sequence's state for one head, and eight lanes share a row. Keys are padded to
/// `depth`.
/// `is_small_step`: the batch looks like a step of decoding, has whole and aligned vectors, and fills the card twice at
/// most. Its time is then all latency.
template <class T, int depth, bool is_small_step = false>
class RecurrentKernel {
  using Memory = tile::GlobalMemory;
  static constexpr int row_lanes = 8, pieces = depth / 4 / row_lanes, own_rows = is_small_step ? 1 : 256 / depth,
                       row_step = 16;
  // A batch of tokens waits in shared memory, as floats: normalised keys and queries, values, and gates.
  static constexpr int batch = 8 * own_rows, vector_bytes = 4 * depth, values_base = 2 * batch * vector_bytes;
  // With no matrix unit, long sequences come here too. So the next batch is loaded meanwhile, and the values stay
  // halves, which leaves room to gather the outputs into chunks.
  static constexpr bool takes_prompts = !tile::has_matrix_unit;

 public:
  static constexpr int threads = row_step * row_lanes, rows = row_step * own_rows;
  static constexpr int blocks_per_multiprocessor = takes_prompts ? 2 : tile::lanes > 32 || depth > 128 ? 4 : 5;
  static constexpr int gates_base = values_base + 4 * batch * rows, shared_bytes = gates_base + 16 * batch;
  static constexpr int outputs_base = values_base + 2 * batch * rows;

  template <class Function>
  static AW_DEVICE void name_inputs(const RecurrentArguments& a, Function function) {
    if (!platform.overlaps_launches || simt::block_index() >= a.early_blocks) return;
    const Problem& p = a.p;
    const Place own = Place::of(a);
    const int slot = p.sequences.likely_slot(own.sequence);
    const int thread = simt::thread_index();
    if (own.row == 0 && thread < depth / 64) {
      p.sequences.name_inputs(own.sequence, function);
      for (const GateInput& gate : a.gates) function(gate.at(own.sequence, own.head));
      function(p.q.at(own.sequence, own.head / p.group, 64 * thread));
      function(p.k.at(own.sequence, own.head / p.group, 64 * thread));
      function(p.v.at(own.sequence, own.head, lesser(64 * thread, p.value_size - 1)));
    }
    name_state(p, own, slot, function);
  }

  static AW_DEVICE void run(const RecurrentArguments& a) {
    const Problem& p = a.p;
    const Place own = Place::of(a);
    if (is_small_step && decode(a, own)) return;
    if (!is_small_step && a.cleared != nullptr && simt::block_index() == 0 && simt::thread_index() == 0)
      Memory::store(a.cleared, 0);
    // The memory would be idle while a wave waits for its slots and gates, so blocks prefetch later ones' states.
    const bool leads = platform.overlaps_launches && !is_small_step && simt::block_index() < a.leading_blocks;
    const auto follower = [&] { return Place::of(a, simt::block_index() + a.lead); };
    const int next_slot = leads ? p.sequences.likely_slot(follower().sequence) : -1;
    const Sequence sequence = p.sequences.at<Memory>(own.sequence);
    if (sequence.is_live() && (sequence.length() > a.longest || (sequence.length() == 0 && !sequence.writes_slot)))
      return;
    if (sequence.kind == Sequence::Kind::padding) return zero_out(p, own, sequence);

    State state;
    AW_UNROLL
    for (int i = 0; i < own_rows * pieces; ++i) state[i / pieces][i % pieces] = filled(sequence.blank());
    if (sequence.reads_slot) load(p, own, sequence.slot, state);
    if (next_slot >= 0) name_state(p, follower(), next_slot, [](const void* line) { tile::prefetch_line(line); });
    const bool prefetches = takes_prompts && a.has_chunks;
    Batch next;
    if (prefetches) fetch<true>(p, own, sequence.first, sequence.end, next);
    AW_ROLLED
    for (int first = sequence.first; first < sequence.end; first += batch) {
      const int tokens = lesser(sequence.end - first, +batch);
      if (!takes_prompts && first > sequence.first) simt::barrier();
      if (takes_prompts && !prefetches) fetch<false>(p, own, first, sequence.end, next);
      takes_prompts ? stage_fetched(p, next, tokens) : stage(p, own, first, tokens);
      stage_gates(p, own, first, tokens);
      simt::barrier();
      if (prefetches) fetch<true>(p, own, first + batch, sequence.end, next);
      AW_ROLLED
      for (int i = 0; i < tokens; ++i) step(p, own, first + i, i, state);
      if (takes_prompts) store_outputs(p, own, first, tokens);
    }
    if (sequence.writes_slot) save(p, own, sequence.slot, state);
  }

 private:
  struct __attribute__((aligned(16), may_alias)) Piece {
    float value[4];
  };
  using State = Piece[own_rows][pieces];

  struct Place {
    int sequence, head, row;  // The block's first row.

    static AW_DEVICE Place of(const RecurrentArguments& a, int block = simt::block_index()) {
      const int matrix = block / a.parts;
      return {matrix / a.p.heads, matrix % a.p.heads, block % a.parts * rows};
    }
  };

  /// A cache line for each thread, of a state with keys of `depth`.
  template <class Function>
  static AW_DEVICE void name_state(const Problem& p, const Place& own, int slot, Function function) {
    const int thread = simt::thread_index();
    const int row = lesser(own.row + thread / pieces, p.value_size - 1);
    if (slot >= 0 && thread < rows * pieces) function(p.state.row(slot, own.head, row) + 32 * (thread % pieces));
  }

  static AW_DEVICE Piece filled(float value) { return {{value, value, value, value}}; }
  static AW_DEVICE int row_lane() { return simt::thread_index() & (row_lanes - 1); }
  static AW_DEVICE int own_row(int r) { return (simt::thread_index() >> 3) + r * row_step; }
  /// Swizzled, since a vector is stored two pieces to a lane and loaded one to a lane.
  static AW_DEVICE int piece_at(int vector, int piece) {
    return vector * vector_bytes + 16 * (piece ^ (piece >> 3 & 1));
  }

  /// Calls `function(address, piece)` for this thread's pieces that lie within the state.
  template <class Pieces, class Function>
  static AW_DEVICE void for_each_piece(const Problem& p, const Place& own, int slot, Pieces& state, Function function) {
    float* first = simt::pinned(p.state.row(slot, own.head, own.row + own_row(0)) + 4 * row_lane());
    AW_UNROLL
    for (int r = 0; r < own_rows; ++r, first += row_step / 4 * p.state.row_pitch) {
      AW_UNROLL
      for (int i = 0; i < pieces; ++i) {
        if (own.row + r * row_step < p.value_size && 4 * (row_lane() + i * row_lanes) < p.key_size)
          function(first + 4 * row_lanes * i, state[r][i]);
      }
    }
  }

  static AW_DEVICE void load(const Problem& p, const Place& own, int slot, State& state) {
    if (p.aligned_state)
      return for_each_piece(p, own, slot, state, [](float* at, Piece& piece) { piece = Memory::load<Piece>(at); });
    for_each_piece(p, own, slot, state, [](float* at, Piece& piece) {
      AW_UNROLL
      for (float& value : piece.value) value = Memory::load<float>(at++);
    });
  }

  static AW_DEVICE void save(const Problem& p, const Place& own, int slot, const State& state) {
    if (p.aligned_state)
      return for_each_piece(p, own, slot, state, [](float* at, const Piece& piece) { Memory::store(at, piece); });
    for_each_piece(p, own, slot, state, [](float* at, const Piece& piece) {
      AW_UNROLL
      for (const float value : piece.value) Memory::store(at++, value);
    });
  }

  static AW_DEVICE void zero_out(const Problem& p, const Place& own, const Sequence& sequence) {
    const int row = own.row + simt::thread_index() % rows;
    AW_ROLLED
    for (int token = sequence.first + simt::thread_index() / rows; token < sequence.end; token += threads / rows) {
      if (row < p.value_size) Memory::store(p.out.at(token, own.head) + 2 * row, u16{0});
    }
  }

  static constexpr int vector_lanes = 16, chunks = depth / 8 / vector_lanes, pass_tokens = threads / vector_lanes / 2;

  /// A pass starts at token `first`. Its keys and queries alternate.
  static AW_DEVICE int own_vector(int first) { return 2 * first + simt::thread_index() / vector_lanes; }

  static AW_DEVICE const char* source_of(const Problem& p, const Place& own, int token) {
    return own_vector(0) % 2 == 0 ? p.k.at(token, own.head / p.group) : p.q.at(token, own.head / p.group);
  }
  static AW_DEVICE int own_byte(int chunk) { return 16 * (simt::thread_index() % vector_lanes + chunk * vector_lanes); }

  static AW_DEVICE void stage_vector(const Problem& p, int vector, const Chunk (&loaded)[chunks]) {
    float squares = 0;
    AW_UNROLL
    for (int e = 0; e < 8 * chunks; ++e) squares += element<T>(loaded[e / 8], e % 8) * element<T>(loaded[e / 8], e % 8);
    const float factor =
        p.normaliser(tile::reduce_lanes<vector_lanes - 1>(squares, tile::Sum{})) * (vector % 2 == 0 ? 1 : p.scale);
    AW_UNROLL
    for (int i = 0; i < 2 * chunks; ++i) {
      Piece piece;
      AW_UNROLL
      for (int e = 0; e < 4; ++e) piece.value[e] = factor * element<T>(loaded[i / 2], i % 2 * 4 + e);
      simt::store_shared(piece_at(vector, 2 * (simt::thread_index() % vector_lanes + i / 2 * vector_lanes) + i % 2),
                         piece);
    }
  }

  /// For one token the three parts fall to different warps, so that none waits for another's loads.
  static AW_DEVICE void stage(const Problem& p, const Place& own, int first, int tokens) {
    const int thread = simt::thread_index();
    AW_ROLLED
    for (int pass = 0; pass + tile::warp_index() * tile::lanes / 32 < tokens; pass += pass_tokens) {
      const char* source = source_of(p, own, first + lesser(own_vector(pass) / 2, tokens - 1));
      Chunk loaded[chunks];
      AW_UNROLL
      for (int c = 0; c < chunks; ++c) loaded[c] = load_ragged<2, Memory>(source, own_byte(c), 2 * i64{p.key_size});
      stage_vector(p, own_vector(pass), loaded);
    }
    AW_ROLLED
    for (int i = thread ^ threads / 2; i < tokens * rows; i += threads) {
      const int row = lesser(own.row + i % rows, p.value_size - 1);
      simt::store_shared(values_base + 4 * i, to_float(Memory::load<T>(p.v.at(first + i / rows, own.head) + 2 * row)));
    }
  }

  static AW_DEVICE void stage_gates(const Problem& p, const Place& own, int first, int tokens) {
    if (const int i = threads - 1 - simt::thread_index(); i < tokens) {
      const auto raw = p.fetch_gates<Memory>(first + i, own.head);
      const int slot = p.sequences.step_slot<Memory>(first + i);
      const Gates gates = p.gates<T>(raw);
      simt::store_shared(gates_base + 16 * i, Chunk{{bit_cast<u32>(power_of_two(gates.log_decay)),
                                                     bit_cast<u32>(gates.beta), bit_cast<u32>(slot)}});
    }
  }

  /// A thread's share of a batch on its way. Only the first threads have values.
  struct Batch {
    Chunk vectors[batch / pass_tokens][chunks] = {};
    Chunk values = {};
  };
  static AW_DEVICE int value_token() { return simt::thread_index() / (rows / 8); }
  static AW_DEVICE int value_row(const Place& own) { return own.row + simt::thread_index() % (rows / 8) * 8; }

  template <bool has_chunks>
  static AW_DEVICE void fetch(const Problem& p, const Place& own, int first, int end, Batch& next) {
    const auto load = [](const char* at) {
      return has_chunks ? Memory::load<Chunk>(at) : load_ragged<2, Memory>(at, 0, 16);
    };
    const int tokens = lesser(end - first, +batch);
    if (value_token() < tokens && value_row(own) < p.value_size)
      next.values = load(p.v.at(first + value_token(), own.head) + 2 * value_row(own));
    AW_UNROLL
    for (int i = 0; i < batch / pass_tokens * chunks; ++i) {
      const int token = own_vector(i / chunks * pass_tokens) / 2;
      if (token < tokens && own_byte(i % chunks) < 2 * p.key_size)
        next.vectors[i / chunks][i % chunks] = load(source_of(p, own, first + token) + own_byte(i % chunks));
    }
  }

  static AW_DEVICE void stage_fetched(const Problem& p, const Batch& next, int tokens) {
    AW_UNROLL
    for (int pass = 0; pass < batch; pass += pass_tokens) {
      if (pass < tokens) stage_vector(p, own_vector(pass), next.vectors[pass / pass_tokens]);
    }
    if (value_token() < tokens) simt::store_shared(values_base + 16 * simt::thread_index(), next.values);
  }

  static AW_DEVICE void store_outputs(const Problem& p, const Place& own, int first, int tokens) {
    simt::barrier();
    if (value_token() >= tokens || value_row(own) >= p.value_size) return;
    const int from = outputs_base + 16 * simt::thread_index();
    char* out = p.out.at(first + value_token(), own.head) + 2 * value_row(own);
    if (reinterpret_cast<std::uintptr_t>(out) % 16 == 0) return Memory::store(out, simt::load_shared<Chunk>(from));
    AW_ROLLED
    for (int byte = 0; byte < 16; byte += 2) Memory::store(out + byte, simt::load_shared<T>(from + byte));
  }

  static AW_DEVICE void step(const Problem& p, const Place& own, int token, int staged, State& state) {
    const auto gates = simt::load_shared<Chunk>(gates_base + 16 * staged);
    const auto vector = [](int index) {
      return [index](int i) { return simt::load_shared<Piece>(piece_at(index, row_lane() + i * row_lanes)); };
    };
    const auto place = [&](int r) { return (takes_prompts ? 2 : 4) * (staged * rows + own_row(r)); };
    const auto value = [&](int r) {
      return takes_prompts ? to_float(simt::load_shared<T>(values_base + place(r)))
                           : simt::load_shared<float>(values_base + place(r));
    };
    advance(p, own, state, {element<float>(gates, 0), element<float>(gates, 1), 1, 1}, vector(2 * staged),
            vector(2 * staged + 1), value, [&](int r, T result) {
              takes_prompts ? simt::store_shared(outputs_base + place(r), result)
                            : store_output(p, own, token, r, result);
            });
    if (const int slot = bit_cast<int>(gates.word[2]); slot >= 0) save(p, own, slot, state);
  }

  /// Takes the token that has the sequence's own index, straight from global memory and without waiting to learn
  /// whether it is the sequence's one token. Returns false, having written nothing, if it is not.
  static AW_DEVICE bool decode(const RecurrentArguments& a, const Place& own) {
    const Problem& p = a.p;
    const int token = own.sequence;
    FloatPair vectors[2][pieces];  // Four halves each.
    T values[own_rows];
    Problem::RawGates raw;
    const int slot = p.sequences.decoding_slot<Memory>(token, [&] {
      const char* sources[] = {p.k.at(token, own.head / p.group), p.q.at(token, own.head / p.group)};
      AW_UNROLL
      for (int i = 0; i < 2 * pieces; ++i)
        vectors[i / pieces][i % pieces] =
            Memory::load<FloatPair>(sources[i / pieces] + 8 * row_lane() + 8 * row_lanes * (i % pieces));
      AW_UNROLL
      for (int r = 0; r < own_rows; ++r)
        values[r] = Memory::load<T>(p.v.at(token, own.head) + 2 * own.row + 2 * own_row(r));
      const auto gate = [&](int i) { return a.gates[i].load(token, own.head); };
      raw = {{gate(0)}, {gate(1)}, {gate(2)}, {gate(3)}};
    });
    if (slot < 0) return false;

    const auto for_each = [&](auto function) {
      char* first = reinterpret_cast<char*>(p.state.row(slot, own.head, own.row + own_row(0))) + 16 * row_lane();
      AW_UNROLL
      for (int i = 0; i < own_rows * pieces; ++i)
        function(first + i / pieces * row_step * p.state.row_pitch + 16 * row_lanes * (i % pieces), i / pieces,
                 i % pieces);
    };
    State state;
    for_each([&](const char* at, int r, int i) { state[r][i] = Memory::load<Piece>(at); });
    const auto vector = [&](int which) {
      return [&vectors, which](int i) {
        const Chunk halves{{bit_cast<u32>(vectors[which][i].first), bit_cast<u32>(vectors[which][i].second)}};
        return Piece{{element<T>(halves, 0), element<T>(halves, 1), element<T>(halves, 2), element<T>(halves, 3)}};
      };
    };
    float squares[2] = {};
    AW_UNROLL
    for (int i = 0; i < 2 * 4 * pieces; ++i) {
      const float value = vector(i % 2)(i / 8).value[i / 2 % 4];
      squares[i % 2] += value * value;
    }
    const auto normaliser = [&](int which) {
      return p.normaliser(tile::reduce_lanes<row_lanes - 1>(squares[which], tile::Sum{}));
    };
    const Gates gates = p.gates<T>(raw);
    advance(
        p, own, state, {power_of_two(gates.log_decay), gates.beta, normaliser(0), p.scale * normaliser(1)}, vector(0),
        vector(1), [&](int r) { return to_float(values[r]); },
        [&](int r, T result) { store_output(p, own, token, r, result); });
    for_each([&](char* at, int r, int i) { Memory::store(at, state[r][i]); });
    return true;
  }

  struct Factors {
    float decay, beta, key, query;
  };

  static AW_DEVICE void store_output(const Problem& p, const Place& own, int token, int r, T result) {
    Memory::store(p.out.at(token, own.head) + 2 * (own.row + own_row(0)) + 2 * r * row_step, result);
  }

  /// One token, whose pieces and values the first three functions give.
  template <class KeyAt, class QueryAt, class ValueAt, class Put>
  static AW_DEVICE void advance(const Problem& p, const Place& own, State& state, const Factors& factors, KeyAt key_at,
                                QueryAt query_at, ValueAt value_at, Put put) {
    const auto total = [](float part) { return tile::reduce_lanes<row_lanes - 1>(part, tile::Sum{}); };
    Piece key[pieces];
    float updates[own_rows] = {};
    AW_UNROLL
    for (int i = 0; i < pieces; ++i) {
      key[i] = key_at(i);
      AW_UNROLL
      for (int e = 0; e < 4 * own_rows; ++e) updates[e / 4] += state[e / 4][i].value[e % 4] * key[i].value[e % 4];
    }
    AW_UNROLL
    for (int r = 0; r < own_rows; ++r)
      updates[r] = factors.beta * factors.key * (value_at(r) - factors.decay * factors.key * total(updates[r]));
    float results[own_rows] = {};
    AW_UNROLL
    for (int i = 0; i < pieces; ++i) {
      const Piece query = query_at(i);
      AW_UNROLL
      for (int e = 0; e < 4 * own_rows; ++e) {
        float& held = state[e / 4][i].value[e % 4];
        held = factors.decay * held + updates[e / 4] * key[i].value[e % 4];
        results[e / 4] += held * query.value[e % 4];
      }
    }
    AW_UNROLL
    for (int r = 0; r < own_rows; ++r) {
      const float result = factors.query * total(results[r]);
      if (row_lane() == 0 && own.row + r * row_step < p.value_size) put(r, narrow<T>(result));
    }
  }
};

}  // namespace anywarp::gated_delta
