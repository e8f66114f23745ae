#pragma once

// The chunked form: the WY representation of Yang et al.'s "Gated Delta Networks". Write each key as κ k̂ and each query
// as λ q̂, with k̂ and q̂ of unit length, and let γ be the running log decay within a chunk. Then from the state S before
// it:
//
//     A = I + the strictly lower part of βᵢ κᵢ² (k̂ᵢ · k̂ⱼ) 2^(γᵢ - γⱼ)      P = the lower part of (q̂ᵢ · k̂ⱼ) 2^(γᵢ - γⱼ)
//     U = A⁻¹ (βκ v - βκ² 2^γ S k̂)      outᵢ = scale λᵢ (2^γᵢ S q̂ᵢ + Σⱼ Pᵢⱼ uⱼ)      S' = 2^γ_last S + Σⱼ 2^(γ_last -
//     γⱼ) uⱼ k̂ⱼᵀ
//
// No exponent is positive. A⁻¹ and P do not depend on S: they are *prepared* for many chunks at once, and then
// a *scan* takes each sequence's chunks in order.
//
// Where keys repeat, the sums over j cancel, and bf16 would lose over 1% in them. So A⁻¹ and P, whose entries are about
// 1 at most, are always f16; and where U meets bf16 keys it is split into a high and a low part.

#include "backends/tile/warp.hpp"
#include "kernels/gated_delta/problem.hpp"

namespace anywarp::gated_delta {

inline constexpr int chunk_tokens = 32;

/// Up to here the recurrence takes little longer than moving the state does.
inline constexpr int longest_recurrent = 16;

AW_DEVICE bool is_chunked(const Sequence& own) { return own.is_live() && own.length() > longest_recurrent; }

/// f16 has too little range for keys of any length, so an f16 MMA is given q̂ and k̂, by way of the workspace.
template <class T>
inline constexpr bool needs_unit_vectors = std::is_same_v<tile::Unit<T>, F16>;

/// What the scan multiplies one token's column by. They allow for the lengths of the vectors that it is given.
struct __attribute__((aligned(16), may_alias)) ColumnFactors {
  float value, recalled, queried, out;
};
struct __attribute__((aligned(16), may_alias)) UpdateFactors {
  float to_end;  // Of u, into the state at the chunk's end.
  float to_own;  // The same, before any decay.
  float log_decay;
  int step_slot;
};

/// A token's record for one head is 16-byte pieces: its rows of A⁻¹ and of P, and then its factors.
inline constexpr int matrix_pieces = 2 * chunk_tokens / 8, record_pieces = matrix_pieces + 2;

/// For the tile tier: the chunks that start in one slab of the tokens, which bounds the workspace.
struct Slab {
  Problem p;
  int first, end;
  int capacity;   // In tokens: the last chunk may overhang.
  char* records;  // [Hv, record_pieces, capacity]
  /// The state of the one sequence that goes on from the slab before, and of the one that goes on into the next.
  States carried_in, carried_out;
  /// q̂ and k̂ in f16, where they are needed.
  MatrixStack unit_q, unit_k;
  Divisor key_heads, parts;

  i64 scan_blocks() const { return i64{p.sequences.count} * p.heads * parts; }

  AW_DEVICE i64 piece_pitch() const { return 16 * i64{capacity}; }
  AW_DEVICE char* record(int head, int piece, int token) const {
    return records + (i64{head} * record_pieces + piece) * piece_pitch() + 16 * i64{token - first};
  }
};

/// A block's part of the scan: `rows` rows of one head's state, through one sequence's chunks in a slab.
struct Scan {
  Sequence sequence;
  int head, row;
  int start, chunks;

  /// Servers put their prompts last in a batch, so the last sequences start first.
  template <class Memory>
  static AW_DEVICE Scan of(const Slab& slab, int rows) {
    const Problem& p = slab.p;
    const int matrix = simt::block_index() / slab.parts;
    const Sequence own = p.sequences.at<Memory>(p.sequences.count - 1 - matrix / p.heads);
    const int start = own.first + ceil_div(greater(slab.first - own.first, 0), +chunk_tokens) * chunk_tokens;
    const int tokens = is_chunked(own) ? greater(lesser(own.end, slab.end) - start, 0) : 0;
    return {own, matrix % p.heads, simt::block_index() % slab.parts * rows, start, ceil_div(tokens, +chunk_tokens)};
  }

  AW_DEVICE int token(int chunk) const { return start + chunk * chunk_tokens; }
  /// More than a chunk's, if others follow.
  AW_DEVICE int live(int chunk) const { return sequence.end - token(chunk); }

  /// Row `index` of the state that it starts from, or null for zeros.
  AW_DEVICE const float* source(const Slab& slab, int index) const {
    if (start > sequence.first) return slab.carried_in.row(0, head, index);
    return sequence.reads_slot ? slab.p.state.row(sequence.slot, head, index) : nullptr;
  }
  /// The same of where it leaves its last, or null for nowhere.
  AW_DEVICE float* target(const Slab& slab, int index) const {
    if (live(chunks) > 0) return slab.carried_out.row(0, head, index);
    return sequence.writes_slot ? slab.p.state.row(sequence.slot, head, index) : nullptr;
  }
};

/// Of live sequences up to `longest`, and all others. It also zeroes the word at `cleared`, if there is one.
void launch_recurrent(const GatedDelta& op, const LaunchContext& context, int longest, int* cleared = nullptr);

/// A variant that calls `launch` if any sequence may be long, and is otherwise the recurrence.
Variant chunked_variant(const char* name, std::size_t (*workspace_bytes)(const GatedDelta&),
                        void (*launch)(const GatedDelta&, const LaunchContext&));

}  // namespace anywarp::gated_delta
