#pragma once

// The first launch of the tile tier's chunked form, which writes the tokens' records: see chunks.hpp.

#include "backends/tile/products.hpp"
#include "kernels/gated_delta/factors.hpp"
#include "platform.hpp"

namespace anywarp::gated_delta {

/// A block takes one chunk of one key head, and each 32 of its threads then take that head's value heads in turn.
template <class T, int depth>
class PrepareKernel {
  using Memory = tile::GlobalMemory;
  using Atom = tile::Atom;
  using Unit = tile::Unit<T>;
  static constexpr bool converts = needs_unit_vectors<T>;
  // The keys, and then the queries. Their cosines with the keys later take their place.
  static constexpr int vectors = 2 * chunk_tokens;
  using Vectors = tile::SharedTile<vectors, 2 * depth>;
  using Cosines = tile::SharedTile<vectors, 4 * chunk_tokens>;
  static constexpr int squares_base = Vectors::bytes, inverses_base = squares_base + 4 * vectors;

 public:
  // Eight blocks cost a few bytes of spills, which only Hopper's roomy SMs have been timed with.
  static constexpr int threads = 64, blocks_per_multiprocessor = platform.shared_bytes > 200 * KiB ? 8 : 6,
                       shared_bytes = inverses_base + 4 * vectors;

  static AW_DEVICE void run(const Slab& slab) {
    const Problem& p = slab.p;
    const int key_head = simt::block_index() % slab.key_heads;
    const Span own = p.sequences.span<Memory>(simt::block_index() / slab.key_heads, chunk_tokens, slab.first);
    if (own.start < slab.first || own.start >= slab.end || !is_chunked(own.sequence)) return;
    const int live = own.sequence.end - own.start;
    const int token = own.start + lesser(position(), live - 1);
    const auto head_of = [&](int member) { return key_head * p.group + lesser(member, p.group - 1); };
    int member = simt::thread_index() / chunk_tokens;
    auto gates = p.fetch_gates<Memory>(token, head_of(member));

    load_vectors(slab, key_head, own.start, live);
    simt::barrier();
    find_cosines();
    simt::barrier();
    AW_ROLLED
    for (int done = 0; done < p.group; done += threads / chunk_tokens, member += threads / chunk_tokens) {
      if (done > 0) gates = p.fetch_gates<Memory>(token, head_of(member));
      const bool is_live = position() < live;
      write_record(slab, is_live ? p.gates<T>(gates) : Gates{}, token, head_of(member), is_live && member < p.group);
    }
  }

 private:
  /// Four lanes share a vector.
  static AW_DEVICE void load_vectors(const Slab& slab, int head, int start, int live) {
    constexpr int row_step = threads / 4, chunks = Vectors::chunks / 4, passes = 16 / chunks;
    const Problem& p = slab.p;
    // A pass of the banks takes two vectors. Unless the swizzle parts them, the odd one starts with its second piece.
    const int flip = (tile::row_swizzle(1) & 4) == 0 ? simt::thread_index() & 4 : 0;
    const auto chunk_of = [&](int c) { return (simt::thread_index() & 3) + (4 * c ^ flip); };
    AW_ROLLED
    for (int first = 0; first < vectors; first += passes * row_step) {
      const auto row_of = [&](int pass) { return first + pass * row_step + (simt::thread_index() >> 2); };
      const auto is_key = [&](int pass) { return first + pass * row_step < chunk_tokens; };
      const auto is_live = [&](int pass, int c) {
        return row_of(pass) % chunk_tokens < live && 8 * chunk_of(c) < p.key_size;
      };
      Chunk loaded[passes][chunks] = {};
      AW_UNROLL
      for (int i = 0; i < passes * chunks; ++i) {
        const int pass = i / chunks;
        const int token = start + row_of(pass) % chunk_tokens;
        const char* source = is_key(pass) ? p.k.at(token, head) : p.q.at(token, head);
        if (is_live(pass, i % chunks))
          loaded[pass][i % chunks] = Memory::load<Chunk>(source + 16 * chunk_of(i % chunks));
      }
      AW_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        float squares = 0;
        AW_UNROLL
        for (int e = 0; e < 8 * chunks; ++e)
          squares += element<T>(loaded[pass][e / 8], e % 8) * element<T>(loaded[pass][e / 8], e % 8);
        squares = tile::reduce_lanes<3>(squares, tile::Sum{});
        const float inverse = inverse_length(squares);
        if ((simt::thread_index() & 3) == 0) {
          simt::store_shared(squares_base + 4 * row_of(pass), squares);
          simt::store_shared(inverses_base + 4 * row_of(pass), converts ? 1 : inverse);
        }
        AW_UNROLL
        for (int c = 0; c < chunks; ++c) {
          Chunk& own = loaded[pass][c];
          if constexpr (converts) {
            AW_UNROLL
            for (int w = 0; w < 4; ++w)
              own.word[w] = narrow_pair<Unit>(inverse * element<T>(own, 2 * w), inverse * element<T>(own, 2 * w + 1));
            const int token = start - slab.first + row_of(pass) % chunk_tokens;
            char* target = is_key(pass) ? slab.unit_k.at(token, head) : slab.unit_q.at(token, head);
            if (is_live(pass, c)) Memory::store(target + 16 * chunk_of(c), own);
          }
          simt::store_shared(Vectors{0}.offset(row_of(pass), chunk_of(c)), own);
        }
      }
    }
  }

  static AW_DEVICE float inverse_of(int vector) { return simt::load_shared<float>(inverses_base + 4 * vector); }

  /// Where a lane holds a row of its own, as on V100, a pass of the banks stores rows that are eight apart.
  static AW_DEVICE int cosines_at(int row, int chunk) {
    return Cosines{0}.offset(row, chunk ^ (Atom::rows == tile::lanes ? row >> 3 & 1 : 0));
  }

  static AW_DEVICE void find_cosines() {
    constexpr int warp_rows = vectors * tile::lanes / threads;
    const int first = tile::warp_index() * warp_rows;
    tile::Sums<Atom, warp_rows / Atom::rows, chunk_tokens / Atom::cols> sums;
    tile::multiply_halves<Unit>(sums, Vectors{0}, first, Vectors{0}, 0);
    simt::barrier();
    AW_UNROLL
    for (int held = 0; held < sums.held_rows; ++held) {
      const int row = first + sums.row(held);
      const float own = inverse_of(row);
      [[maybe_unused]] FloatPair earlier{};
      [[maybe_unused]] int pairs = 0;
      sums.for_each_pair_in_row(held, [&](int col, float left, float right) {
        const auto others = simt::load_shared<FloatPair>(inverses_base + 4 * col);
        const FloatPair pair{left * own * others.first, right * own * others.second};
        if constexpr (Atom::c_rows > 1) {
          simt::store_shared(cosines_at(row, col / 4) + 4 * (col % 4), pair);
        } else if (pairs++ % 2 == 0) {
          earlier = pair;  // A lane has the whole chunk, and 16 rows' halves of one would meet in the banks.
        } else {
          simt::store_shared(cosines_at(row, col / 4),
                             Chunk{{bit_cast<u32>(earlier.first), bit_cast<u32>(earlier.second),
                                    bit_cast<u32>(pair.first), bit_cast<u32>(pair.second)}});
        }
      });
    }
  }

  /// A thread finds its token's row of A⁻¹ by substitution, in f32, which is stable whatever the keys. It leaves the
  /// decay out: that is a diagonal similarity, so it can be applied to the inverse.
  static AW_DEVICE void write_record(const Slab& slab, const Gates& gates, int token, int head, bool stores) {
    const Problem& p = slab.p;
    const int own = position();
    const auto squares_of = [&](int vector) { return simt::load_shared<float>(squares_base + 4 * vector); };
    const TokenFactors factors = TokenFactors::of(p, gates, squares_of(own));
    if (stores) {
      Memory::store(slab.record(head, matrix_pieces, token),
                    factors.column(p, inverse_of(own), inverse_of(chunk_tokens + own), squares_of(chunk_tokens + own)));
      Memory::store(slab.record(head, matrix_pieces + 1, token),
                    factors.update(inverse_of(own), p.sequences.step_slot<Memory>(token)));
    }

    float weighted[chunk_tokens];  // The row so far, from its end, times each token's strength.
    AW_UNROLL
    for (int piece = chunk_tokens / 8 - 1; piece >= 0; --piece) {
      const Chunk cosines[] = {simt::load_shared<Chunk>(cosines_at(chunk_tokens + own, 2 * piece)),
                               simt::load_shared<Chunk>(cosines_at(chunk_tokens + own, 2 * piece + 1))};
      float inverse[8];
      float attention[8];
      AW_UNROLL
      for (int e = 7; e >= 0; --e) {
        const int j = 8 * piece + e;
        float entry = j == own ? 1 : 0;
        // clang would otherwise load all the rows before the loop over the heads, and spill them.
        const int keys = simt::in_vgpr(0);
        AW_UNROLL
        for (int quad = chunk_tokens / 4 - 1; 4 * quad + 3 > j; --quad) {
          const auto row = simt::load_shared<Chunk>(keys + cosines_at(j, quad));
          AW_UNROLL
          for (int m = 4 * quad + 3; m >= 4 * quad; --m) {
            if (m > j) entry -= weighted[m] * element<float>(row, m % 4);
          }
        }
        weighted[j] = simt::in_vgpr(entry * of_position(factors.strength, j));
        const float exponent = factors.log_decay - of_position(factors.log_decay, j);
        const float between = j <= own ? power_of_two(exponent) : 0;
        // Long keys may overflow an entry that the decay wipes out.
        inverse[e] = between != 0 ? entry * between : 0;
        attention[e] = element<float>(cosines[e / 4], e % 4) * between;
      }
      if (stores) {
        Memory::store(slab.record(head, piece, token), packed(inverse));
        Memory::store(slab.record(head, matrix_pieces / 2 + piece, token), packed(attention));
      }
    }
  }

  static AW_DEVICE Chunk packed(const float (&values)[8]) {
    Chunk chunk;
    AW_UNROLL
    for (int w = 0; w < 4; ++w) chunk.word[w] = narrow_pair<F16>(values[2 * w], values[2 * w + 1]);
    return chunk;
  }
};

}  // namespace anywarp::gated_delta
