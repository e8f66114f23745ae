#pragma once

// The epilogue of main loops in which a warp has 16 rows of the weights, and the tokens as its columns.

#include "kernels/gemm/sm90/affines.hpp"
#include "kernels/gemm/sm90/pair_output.hpp"

namespace anywarp::gemm {

/// A warp's two sets of eight rows within a stage, in which a consumer's gates come before their partners.
struct WarpRows {
  const Arguments& a;
  int warp;

  AW_DEVICE bool gated() const { return a.problem.epilogue.gated; }
  AW_DEVICE int columns() const { return gated() ? 8 : 16; }
  AW_DEVICE int first() const { return warp / 4 * 64 + warp % 4 * columns(); }
  AW_DEVICE int apart() const { return gated() ? 32 : 8; }
  AW_DEVICE int column(const Work& work) const { return work.column + warp * columns(); }

  /// Of a lane's two rows.
  AW_DEVICE void take_affines(AffineTable& table, Affine (&affines)[2]) const {
    affines[0] = affines[1] = {1, 0};
    table.use(a, [&](int place) {
      AW_UNROLL
      for (int i = 0; i < 2; ++i)
        affines[i] = simt::load_shared<Affine>(place + 8 * (first() + (sm90::lane_here() >> 2) + i * apart()));
    });
  }
};

/// What a consumer warp of any such loop has.
class SwappedConsumer {
 public:
  AW_DEVICE SwappedConsumer(const Arguments& a, int warp) : a_(a), rows_{a, warp}, units_(a.own_units()) {}

 protected:
  /// A consumer with no part in a work still takes its turn in each ring.
  AW_DEVICE void stand_by() {
    AW_ROLLED
    for (int k = units_.first * a_.unit_k; k < units_.end * a_.unit_k; k += a_.depth) ring_.pass();
    table_.use(a_, [](int /*table*/) {});
  }

  /// A box's 128 bytes of the warp's rows, as wgmma's A. `row` is the one whose address this lane gives.
  static AW_DEVICE void load_weights(u32 (&weights)[4][4], int box, int row, int lane) {
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Chunk own = ptx::ldmatrix_x4<false>(box + sm90::box_offset(row, 2 * i + lane / 16));
      AW_UNROLL
      for (int word = 0; word < 4; ++word) weights[i][word] = own.word[word];
      sm90::pin(weights[i]);
    }
  }

  /// A tile that moved back must give a column the owner, and so the bits, that its neighbour does.
  template <int registers>
  AW_DEVICE bool merge(float (&sums)[registers], const Work& work) const {
    return a_.merge(sums, rows_.warp, work.column >> (rows_.gated() ? 3 : 4));
  }

  const Arguments& a_;
  WarpRows rows_;
  Arguments::Range units_;
  sm90::SizedRing ring_ = a_.layout.ring();
  AffineTable table_;
};

template <class T, int tokens>
class TransposedOutput {
  using Accumulator = float[tokens / 2];
  using Memory = tile::GlobalMemory;
  /// Many tokens leave through shared memory and TMA, so that the next tile's MMAs need not wait for them.
  static constexpr bool stages = tokens > 64;

 public:
  static sm90::TensorMap map(const Operands& op) { return sm90::map_matrices(op.out, tokens / 2, op.gated ? 16 : 32); }

  static AW_DEVICE void store(const Arguments& a, Accumulator& sums, const Affine (&affines)[2], const Work& work,
                              int column, int room) {
    const Epilogue& epilogue = a.problem.epilogue;
    AW_UNROLL
    for (int i = 0; i < tokens / 2; ++i) sums[i] = affines[i / 2 % 2](sums[i]);
    if (!a.is_plain)
      activate_and_gate<tokens / 4>(epilogue, [&](int i, int row) -> float& { return sums[of_token(i, row)]; });

    if constexpr (stages) {
      if (a.staged_stores) return send(a, sums, work, column, room);
    }
    if (stages || epilogue.gated) {
      return epilogue.out_type == DType::f32 ? store_each<float>(a.problem, sums, work, column)
                                             : store_each<T>(a.problem, sums, work, column);
    }
    if (a.output.chunked) return store_chunks(a, sums, work, column, room);
    // Lanes swap a row with the next four, and then hold neighbours.
    const int lane = sm90::lane_here();
    const bool odd = (lane & 4) != 0;
    FloatPair pairs[tokens / 4];
    AW_UNROLL
    for (int i = 0; i < tokens / 4; ++i) {
      const float upper = sums[of_token(i, 0)], lower = sums[of_token(i, 1)];
      const auto other = bit_cast<float>(simt::shuffle_xor(bit_cast<u32>(odd ? upper : lower), 4));
      pairs[i] = {odd ? other : upper, odd ? lower : other};
    }
    store_column_pair<T>(a.problem, a.output, pairs, work.row, work.segment, column + lane / 4 + (odd ? 7 : 0));
  }

  /// Before the block ends, and its shared memory goes.
  static AW_DEVICE void finish() {
    if (stages && tile::lane_index() == 0) sm90::wait_stores<0>();
  }

 private:
  static AW_DEVICE constexpr int of_token(int index, int row) { return index / 2 * 4 + index % 2 + 2 * row; }

  /// Where this lane's row of a `stmatrix` goes. A token has 32 bytes, which are swizzled by fours.
  static AW_DEVICE int swizzled(int lane) { return 32 * (lane % 16) + 16 * (lane / 16 ^ lane / 4 % 2); }

  /// Transposed in shared memory. With a short K, storing pairs takes as many instructions as the main loop.
  static AW_DEVICE void store_chunks(const Arguments& a, const Accumulator& accumulator, const Work& work, int column,
                                     int room) {
    const Epilogue& epilogue = a.problem.epilogue;
    const int lane = sm90::lane_here();
    __syncwarp();
    AW_UNROLL
    for (int first = 0; first < tokens; first += 16) {
      const auto pair = [&](int i) {
        return narrow_pair<T>(accumulator[first / 2 + 2 * i], accumulator[first / 2 + 2 * i + 1]);
      };
      sm90::store_matrices<true>(room + swizzled(lane) + 32 * first, {{pair(0), pair(2), pair(1), pair(3)}});
    }
    __syncwarp();
    const int token = work.row + lane / 2, own = column + 8 * ((lane ^ lane / 8) & 1);
    const int begin = work.segment.first - token, end = own < epilogue.columns ? work.segment.end - token : 0;
    const auto policy = a.output.policy(column);
    char* out = epilogue.out.at(work.segment.batch, token) + 2 * i64{own};
    AW_UNROLL
    for (int first = 0; first < tokens; first += 16, out += 16 * epilogue.out.row_pitch) {
      const auto halves = simt::load_shared<Chunk>(room + 16 * lane + 32 * first);
      if (first >= begin && first < end) sm90::store_chunk(out, halves, policy);
    }
  }

  /// In two boxes, which take turns in a room that is too small for both.
  static AW_DEVICE void send(const Arguments& a, const Accumulator& sums, const Work& work, int column, int room) {
    constexpr int eights = tokens / 16;  // Of a box's tokens.
    const bool is_whole =
        work.segment.first == work.row && work.segment.end == lesser(work.row + tokens, a.problem.m());
    const int lane = sm90::lane_here();
    const bool has_room = a.layout.room_bytes >= 32 * tokens;
    AW_UNROLL
    for (int box = 0; box < 2; ++box) {
      const auto pair = [&](int eight, int which) {
        const float* own = sums + 4 * (box * eights + eight) + 2 * which;
        return narrow_pair<T>(own[0], own[1]);
      };
      const int place = room + (has_room ? box * 16 * tokens : 0);
      if (lane == 0 && (box == 0 || !has_room)) sm90::wait_stores<0>();
      __syncwarp();
      // A last store that would overhang moves back.
      if (a.problem.epilogue.gated) {
        AW_UNROLL
        for (int first = 0; first < eights; first += 4) {
          const int i = lesser(first, eights - 4);
          sm90::store_matrices<true>(place + 16 * (8 * i + lane),
                                     {{pair(i, 0), pair(i + 1, 0), pair(i + 2, 0), pair(i + 3, 0)}});
        }
      } else {
        const int own = place + swizzled(lane);
        AW_UNROLL
        for (int first = 0; first < eights; first += 2) {
          const int i = lesser(first, eights - 2);
          sm90::store_matrices<true>(own + 256 * i, {{pair(i, 0), pair(i + 1, 0), pair(i, 1), pair(i + 1, 1)}});
        }
      }
      const int row = work.row + box * tokens / 2;
      if (!is_whole) {
        store_rows(a.problem.epilogue, work.segment, row, column, place, lane);
        continue;
      }
      sm90::publish_shared_writes();
      __syncwarp();
      if (lane != 0) continue;
      sm90::store_box({a.out, row, column}, place);
      sm90::commit_stores();
    }
  }

  /// TMA writes whole boxes, so the lanes store one of which some tokens are dead.
  static AW_DEVICE void store_rows(const Epilogue& epilogue, const Segment& live, int row, int column, int place,
                                   int lane) {
    const int shift = epilogue.gated ? 0 : 1;  // From a token to its chunks.
    const int end = lesser(live.end - row, tokens / 2) * (1 << shift);
    __syncwarp();
    AW_ROLLED
    for (int item = (greater(live.first - row, 0) << shift) + lane; item < end; item += 32) {
      const int token = item >> shift, own = column + 8 * (shift & (item ^ token >> 2));
      const auto halves = simt::load_shared<Chunk>(place + 16 * item);
      if (own < epilogue.columns) Memory::store(epilogue.out.at(0, row + token) + 2 * i64{own}, halves);
    }
    __syncwarp();
  }

  template <class Out>
  static AW_DEVICE void store_each(const Problem& p, const Accumulator& sums, const Work& work, int first_column) {
    const int lane = sm90::lane_here();
    const int column = first_column + lane / 4;
    const int token = work.row + lane % 4 * 2;
    const int first = work.segment.first - token, end = work.segment.end - token;
    const bool live[2] = {column < p.epilogue.columns, !p.epilogue.gated && column + 8 < p.epilogue.columns};
    char* out = p.epilogue.out.at(stages ? 0 : work.segment.batch, token) + column * i64{sizeof(Out)};
    AW_UNROLL
    for (int i = 0; i < tokens / 4; ++i) {
      AW_UNROLL
      for (int row = 0; row < 2; ++row) {
        if (live[row] && i / 2 * 8 + i % 2 >= first && i / 2 * 8 + i % 2 < end)
          Memory::store(out + 8 * row * sizeof(Out), narrow<Out>(sums[of_token(i, row)]));
      }
      out += (i % 2 == 0 ? 1 : 7) * p.epilogue.out.row_pitch;
    }
  }
};

}  // namespace anywarp::gemm
