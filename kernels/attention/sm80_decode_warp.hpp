#pragma once

// A decoding warp's 16 rows, which meet a group of keys at a time. The tile tier's and Hopper's kernels share it.

#include "backends/cuda/sm80/gather.hpp"
#include "backends/cuda/sm80/one_use_copies.hpp"
#include "backends/tile/fp8_conversion.hpp"
#include "kernels/attention/early_units.hpp"
#include "kernels/attention/row_scale.hpp"
#include "kernels/attention/softmax.hpp"

namespace anywarp::attention {

/// The MMAs take halves of type T. Over an fp8 cache that is f16, whatever the call's own type; and each two atoms of
/// the accumulator hold the even and the odd ones of 16 columns. The queries' first `parked` steps of 16 elements
/// wait in shared memory, from `parked_base` on.
///
/// With two `heads`, the problem is one from `with_paired_heads`. Every row meets both, each in accumulators of its
/// own, and keeps its own head's. So a NaN in the other does not reach it.
template <class T, int head, bool fp8, int heads = 1, int parked = 0, int parked_base = 0>
class DecodeWarp {
  static constexpr int head_chunks = (fp8 ? 1 : 2) * head / 16;

 public:
  using Rows = Softmax<T, 1>;
  using Scores = tile::Sums<tile::Atom, 1, 2>;
  using Group = tile::SharedTile<group_keys, 16 * heads * head_chunks>;

  Rows softmax{0};
  tile::Sums<tile::Atom, 1, heads * head / 8> output;  // After `close`, the first `head` columns count.

  static AW_DEVICE KeyBlock block_of(const Unit& unit, int index) {
    if (!fp8) return unit.block(index, group_keys);
    const int first = (unit.begin & ~15) + index * group_keys;  // There are no new keys.
    return {first, greater(first, +unit.begin), lesser(first + group_keys, +unit.end), true};
  }

  /// Starts a group's copies, to `keys` and a `Group` later. The first 16 lanes find the keys, and the others their
  /// values, from the `page` of each. The nearest live key stands in for a dead one.
  template <class OffsetOf>
  static AW_DEVICE void gather(const Problem& p, const Unit& unit, const KeyBlock& block, int page, int keys,
                               OffsetOf offset_of) {
    const KeyAddresses own = addresses_of(p, unit, block, block.nearest_live(tile::lane_index() % group_keys), page);
    const i64 pitches[2] = {pitch(p, block, false), pitch(p, block, true)};
    const tile::OneUseCopies copies(keys);
    sm80::for_each_gathered<Group::chunks, lesser(+head_chunks, 8)>(
        32, tile::lane_index() < group_keys ? +own.key : +own.value,
        [&](sm80::Index row, sm80::Index chunk, const char* source) {
          const int is_value = row.first / group_keys;
          copies.start(is_value * Group::bytes + offset_of(row.first % group_keys + row.own, chunk.total()),
                       source + chunk.first / head_chunks * pitches[is_value] + chunk.first % head_chunks * 16, true);
        });
  }

  /// The same group's rows into the L2, before PDL's wait. It does nothing for a unit without rows.
  static AW_DEVICE void prefetch(const Problem& p, const Unit& unit, int group) {
    if (unit.rows == 0 || group >= unit.end_block) return;
    const int lane = tile::lane_index();
    const KeyBlock block = block_of(unit, group);
    const int position = block.nearest_live(lane % group_keys);
    const KeyAddresses own =
        addresses_of(p, unit, block, position, page_of<EarlyMemory>(p, unit, block, position).value());
    const bool values = lane >= group_keys;
    const char* row = values ? +own.value : +own.key;
    AW_UNROLL
    for (int chunk = 0; chunk < Group::chunks; chunk += lesser(+head_chunks, 8))
      tile::prefetch_line(row + chunk / head_chunks * pitch(p, block, values) + chunk % head_chunks * 16);
  }

  /// A lane has four successive elements of each 16 of an fp8 key.
  AW_DEVICE void load_queries(const Problem& p, const Unit& unit) {
    const int lane = tile::lane_index();
    const char* rows[2] = {unit.query(p, lane / 4), unit.query(p, lane / 4 + 8)};
    AW_UNROLL
    for (int i = 0; i < head / 4; ++i) {
      const int byte = fp8 ? 32 * (i / 4) + lane % 4 * 8 + i / 2 % 2 * 4 : 16 * (i / 2) + lane % 4 * 4;
      queries_[i / 4][i % 4] = simt::load_global<u32>(rows[i % 2] + byte);
    }
  }

  /// This waits for them, so it follows the first copies.
  AW_DEVICE void prepare_queries(const Problem& p, const Unit& unit) {
    AW_UNROLL
    for (int held = 0; held < 2; ++held) is_second_[held] = kv_head(p, unit, held) % heads != 0;
    AW_UNROLL
    for (int held = 0; fp8 && held < 2; ++held) {
      factors_[held] = p.k_scale.at<tile::GlobalMemory>(kv_head(p, unit, held)) * code_factor;
      if (p.half == DType::f16) continue;
      RowScale scale;
      AW_UNROLL
      for (int i = held; i < head / 4; i += 2) scale.include(queries_[i / 4][i % 4]);
      scale.agree<tile::Atom::row_lanes>();
      AW_UNROLL
      for (int i = held; i < head / 4; i += 2) queries_[i / 4][i % 4] = scale.as_f16(queries_[i / 4][i % 4]);
      factors_[held] *= scale.factor();
    }
    // Without the instruction that converts fp8, the even elements come cheapest together.
    AW_UNROLL
    for (int i = 0; fp8 && !tile::converts_fp8 && i < head / 8; ++i) {
      u32* own = queries_[i / 2] + i % 2;
      const u32 evens = ptx::prmt(own[0], own[2], 0x5410);
      own[2] = ptx::prmt(own[0], own[2], 0x7632);
      own[0] = evens;
    }
  }

  /// By one warp of those that have the same rows, before a barrier.
  AW_DEVICE void park_queries() const {
    AW_UNROLL
    for (int step = 0; step < parked; ++step) {
      const u32* own = queries_[step];
      simt::store_shared(parked_at(step), Chunk{{own[0], own[1], own[2], own[3]}});
    }
  }

  /// `key_at(key, chunk)` is where halves lie. `score(scores)` is as `Softmax::score`. `values_of(step)` loads the B
  /// operands of 16 columns.
  template <class KeyAt, class Score, class ValuesOf>
  AW_DEVICE void absorb(const Problem& p, const KeyBlock& block, int keys, KeyAt key_at, Score score,
                        ValuesOf values_of) {
    Scores scores = multiply_keys(keys, key_at);
    if (fp8) Rows::unscale(scores, [&](int held) { return factors_[held]; });
    score(scores);
    softmax.absorb(scores, output, p.scoring.rate);
    u32 weights[4];
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* pair = scores.atom[0][i / 2] + i % 2 * 2;
      weights[i] = narrow_pair<T>(pair[0], pair[1]);
    }
    if constexpr (fp8) {
      add_fp8_values(weights, keys + Group::bytes);
    } else {
      add_values(weights, block, values_of);
    }
  }

  /// After the last group.
  AW_DEVICE void close(const Problem& p, const Unit& unit, bool lacks_page) {
    softmax.total_lanes(p.scoring.rate);
    if (simt::any_lane(lacks_page)) softmax.poison();
    AW_UNROLL
    for (int i = 0; heads > 1 && i < head / 2; ++i) {
      float& own = output.atom[0][i / 4][i % 4];
      own = is_second_[i / 2 % 2] ? output.atom[0][(heads - 1) * head / 8 + i / 4][i % 4] : own;
    }
    AW_UNROLL
    for (int held = 0; held < 2; ++held) {
      const float scale = fp8 ? code_factor * p.v_scale.at<tile::GlobalMemory>(kv_head(p, unit, held)) : 1;
      softmax.weigh(held, Rows::unlift * scale);
    }
    softmax.settle(output);
  }

 private:
  static constexpr float code_factor = tile::converts_fp8 ? 1 : 256;

  static AW_DEVICE tile::Operand<F16> widened(u32 low, u32 high) {
    return tile::converts_fp8 ? tile::f16_of_fp8(low, high)
                              : tile::operand_from_halves<F16>(fp8_as_small_f16(low, high));
  }

  /// From one of the `heads` to the next.
  static AW_DEVICE i64 pitch(const Problem& p, const KeyBlock& block, bool values) {
    const i64 cached = values ? +p.v_cache.head_pitch : +p.k_cache.head_pitch;
    return (block.cached ? cached : values ? +p.v.head_pitch : +p.k.head_pitch) >> (heads - 1);
  }

  /// Among the cache's own.
  static AW_DEVICE int kv_head(const Problem& p, const Unit& unit, int held) {
    return heads == 1 ? +unit.head : heads * unit.query_head(p, Scores::row(held)) / p.group;
  }

  static AW_DEVICE int parked_at(int step) { return parked_base + 16 * (32 * step + tile::lane_index()); }

  AW_DEVICE void multiply_step(float (&sums)[4], int step, const u32 (&keys)[2]) const {
    if (step >= parked) return ptx::mma_m16n8k16<T>(sums, queries_[step], keys);
    ptx::mma_m16n8k16<T>(sums, simt::load_shared<Chunk>(parked_at(step)).word, keys);
  }

  template <class KeyAt>
  AW_DEVICE Scores multiply_keys(int keys, [[maybe_unused]] KeyAt key_at) const {
    const int lane = tile::lane_index();
    // In two chains, since each MMA waits for the last: one for each head, or for every other step.
    Scores chains[2];
    AW_UNROLL
    for (int turn = 0; turn < heads * head / 16 / (fp8 ? 2 : 1); ++turn) {
      const int side = turn % heads;
      const int step = turn / heads * (fp8 ? 2 : 1);
      const auto chain = [&](int own_step) { return chains[heads > 1 ? side : own_step % 2].atom[0]; };
      if constexpr (fp8) {
        const Chunk k = ptx::ldmatrix_x4<false>(Group{keys}.offset(0, side * head_chunks + step, lane % 16, lane / 16));
        AW_UNROLL
        for (int w = 0; w < 4; ++w) {
          const auto own = widened(k.word[w], 0);
          multiply_step(chain(step + w / 2)[w % 2], step + w / 2, {own.word[0], own.word[1]});
        }
      } else {
        const Chunk k = ptx::ldmatrix_x4<false>(
            keys + key_at(lane % 8 + lane / 16 * 8, side * head_chunks + 2 * step + lane / 8 % 2));
        multiply_step(chain(step)[0], step, {k.word[0], k.word[1]});
        multiply_step(chain(step)[1], step, {k.word[2], k.word[3]});
      }
    }
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      float& own = chains[0].atom[0][i / 4][i % 4];
      const float other = chains[1].atom[0][i / 4][i % 4];
      own = heads == 1 ? own + other : is_second_[i / 2 % 2] ? other : own;
    }
    return chains[0];
  }

  template <class ValuesOf>
  AW_DEVICE void add_values(const u32 (&weights)[4], const KeyBlock& block, ValuesOf values_of) {
    const int lane = tile::lane_index();
    // Dead values may hold NaN, and 0 · NaN is NaN.
    const auto live_pair = [&](int key) {
      return (block.is_live(key) ? 0xffffU : 0) | (block.is_live(key + 1) ? 0xffff0000U : 0);
    };
    const u32 live[2] = {live_pair(lane % 4 * 2), live_pair(lane % 4 * 2 + 8)};
    AW_UNROLL
    for (int step = 0; step < heads * head / 16; ++step) {
      const Chunk v = values_of(step);
      ptx::mma_m16n8k16<T>(output.atom[0][2 * step], weights, {v.word[0] & live[0], v.word[1] & live[1]});
      ptx::mma_m16n8k16<T>(output.atom[0][2 * step + 1], weights, {v.word[2] & live[0], v.word[3] & live[1]});
    }
  }

  /// A transposing load gives a lane two neighbouring columns of two keys.
  AW_DEVICE void add_fp8_values(const u32 (&weights)[4], int values) {
    const int lane = tile::lane_index();
    const auto by_column = [](u32 word) { return tile::converts_fp8 ? ptx::prmt(word, 0, 0x3120) : word; };
    AW_UNROLL
    for (int step = 0; step < heads * head / 16; step += 2) {
      const Chunk v = ptx::ldmatrix_x4<true>(Group{values}.offset(0, step, lane % 16, lane / 16));
      AW_UNROLL
      for (int w = 0; w < 4; w += 2) {
        const auto own = widened(by_column(v.word[w]), by_column(v.word[w + 1]));
        ptx::mma_m16n8k16<T>(output.atom[0][2 * step + w], weights, {own.word[0], own.word[2]});
        ptx::mma_m16n8k16<T>(output.atom[0][2 * step + w + 1], weights, {own.word[1], own.word[3]});
      }
    }
  }

  float factors_[2] = {};   // What makes each row's products with an fp8 cache right.
  bool is_second_[2] = {};  // Whether each row belongs to the second of two heads.
  u32 queries_[head / 16][4] = {};
};

}  // namespace anywarp::attention
