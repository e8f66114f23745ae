#pragma once

// MLA's decoding on chips with cp.async and ldmatrix, for tiles of 16 rows. No warp could hold a whole row's queries
// and accumulator, so four share each block of keys: each multiplies a quarter of every key, they total their scores
// in shared memory, and each accumulates a quarter of the columns. The values are the first part of the keys.
// Four more warps only copy, which takes as long as all that.

#include "backends/cuda/sm80/gather.hpp"
#include "kernels/attention/early_units.hpp"
#include "kernels/attention/softmax.hpp"
#include "platform.hpp"

namespace anywarp::attention {

template <class T>
class MlaDecode {
  static constexpr int warps = 4, key_steps = max_head_size / 16 / warps, columns = max_value_size / warps;
  static constexpr bool is_roomy = platform.shared_bytes > 200 * KiB;

 public:
  static constexpr int keys = is_roomy ? 32 : 16, start_up = 96 / keys;

 private:
  using Rows = Softmax<T, 1>;
  using Scores = tile::Sums<tile::Atom, 1, keys / 8>;
  using Record = tile::SharedRecord<Unit>;
  using Queue = tile::Copies<1>;

  static constexpr int stages = is_roomy ? 5 : 4;
  static constexpr int pitch = 2 * max_head_size;
  static constexpr int stage_bytes = keys * pitch, score_base = stages * stage_bytes;
  static constexpr int score_bytes = 4 * tile::Atom::rows * keys, record_base = score_base + 2 * warps * score_bytes;

  static constexpr int flag_base = record_base + Record::bytes;  // Whether the unit met a page that the cache lacks.
  using OwnUnits = EarlyUnits<flag_base + 16, 2 * warps>;

 public:
  static constexpr int threads = 2 * 32 * warps, blocks_per_multiprocessor = 1, shared_bytes = OwnUnits::end;
  static_assert(shared_bytes <= platform.shared_bytes);

  /// A block of keys takes one barrier. It publishes the scores and the next block's keys, and frees the last block's.
  static AW_DEVICE void run(const Arguments& a) {
    const int warp = uniform(tile::warp_index());
    tile::let_next_kernel_start();
    OwnUnits units(a.problem);
    AW_ROLLED
    while (true) {
      const Unit unit = units.next(a, [](const Unit& /*guess*/) { tile::wait_for_earlier_kernels(); });
      if (uniform(unit.rows) == 0) return;
      warp < warps ? MlaDecode(a.problem, unit, warp).consume(a) : produce(a.problem, unit, warp - warps);
    }
  }

 private:
  AW_DEVICE MlaDecode(const Problem& p, const Unit& unit, int warp) : p_(p), unit_(unit), warp_(warp) {}

  /// Within a stage. Each 128 bytes of a key are swizzled.
  static AW_DEVICE int offset(int key, int chunk) { return key * pitch + 16 * (chunk ^ key % 8); }

  static AW_DEVICE void produce(const Problem& p, const Unit& unit, int warp) {
    const int first = uniform(unit.first_block);
    const int end = uniform(unit.end_block);
    const int first_key = warp * (keys / warps);
    // Every warp checks every key's page, and copies the keys of its first lanes. The nearest live key stands in for a
    // dead one.
    const auto position = [&](const KeyBlock& block) {
      return block.nearest_live((first_key + tile::lane_index()) % keys);
    };
    const auto page = [&](int index) {
      const KeyBlock block = unit.block(index, keys);
      return index < end ? page_of<tile::GlobalMemory>(p, unit, block, position(block)) : LoadedIndex{};
    };
    LoadedIndex pages[stages];
    AW_UNROLL
    for (int i = 0; i < stages; ++i) pages[i] = page(first + i);
    bool is_lacking = false;
    AW_ROLLED
    for (int index = first, stage = 0; index < end + stages - 1; ++index, stage = stage + 1 == stages ? 0 : stage + 1) {
      if (index < end) {
        const KeyBlock block = unit.block(index, keys);
        is_lacking |= lacks_page(p, block, pages[0].value());
        const Slot own = slot_of(p, unit, block, position(block), pages[0].value());
        sm80::gather_rows<pitch / 16, 8>(
            keys / warps, p.k_cache.at(own.page, own.slot, unit.head), [&](int key, int chunk) {
              return stage * stage_bytes + offset(first_key + key, chunk % 8) + chunk / 8 * 128;
            });
      }
      Queue::commit();
      AW_UNROLL
      for (int i = 0; i + 1 < stages; ++i) pages[i] = pages[i + 1];
      pages[stages - 1] = page(index + stages);
      if (index < first + stages - 2) continue;
      if (index == first + stages - 2) {
        if (warp == 0 && tile::lane_index() == 0) Record{record_base}.store(unit);
        Queue::wait<stages - 2>();
        simt::barrier();
      }
      if (index == end + stages - 2) break;
      Queue::wait<stages - 3>();
      simt::barrier();
    }
    const int lacks = simt::any_lane(is_lacking) ? 1 : 0;
    if (warp == 0 && tile::lane_index() == 0) simt::store_shared(flag_base, lacks);
    simt::barrier();
  }

  AW_DEVICE void consume(const Arguments& a) {
    const int end = uniform(unit_.end_block);
    load_queries();
    simt::barrier();
    AW_ROLLED
    for (int index = uniform(unit_.first_block), stage = 0; index < end;
         ++index, stage = stage + 1 == stages ? 0 : stage + 1) {
      const int room = score_base + index % 2 * warps * score_bytes + 16 * lane_;
      share(multiply_keys(stage), room + warp_ * score_bytes);
      const bool masked = uniform(unit_.needs_mask(unit_.block(index, keys), keys) ? 1 : 0) != 0;
      simt::barrier();
      Scores scores = total(room);
      softmax_.score(p_, Record{record_base}, index, keys, masked, 0, scores);
      softmax_.absorb(scores, output_, p_.scoring.rate);
      add_values(stage, scores);
    }
    simt::barrier();  // The ring and the record are free again.
    softmax_.total_lanes(p_.scoring.rate);
    if (simt::load_shared<int>(flag_base) != 0) softmax_.poison();
    softmax_.template store<T>(a, unit_, warp_ * columns, output_, Rows::unlift);
  }

  /// A warp takes 16 of every 64 elements.
  AW_DEVICE void load_queries() {
    const int own = 32 * warp_ + lane_ % 4 * 4;
    const char* rows[2] = {unit_.query(p_, lane_ / 4) + own, unit_.query(p_, lane_ / 4 + 8) + own};
    AW_UNROLL
    for (int i = 0; i < 4 * key_steps; ++i)
      queries_[i / 4][i % 4] = simt::load_global<u32>(rows[i % 2] + i / 4 * 128 + i / 2 % 2 * 16);
  }

  AW_DEVICE Scores multiply_keys(int stage) const {
    const int own = stage * stage_bytes + offset(lane_ % 8 + lane_ / 16 * 8, 2 * warp_ + lane_ / 8 % 2);
    Scores scores;
    AW_UNROLL
    for (int step = 0; step < key_steps; ++step) {
      AW_UNROLL
      for (int j = 0; j < keys / 8; j += 2) {
        const Chunk k = ptx::ldmatrix_x4<false>(own + 8 * j * pitch + 128 * step);
        ptx::mma_m16n8k16<T>(scores.atom[0][j], queries_[step], {k.word[0], k.word[1]});
        ptx::mma_m16n8k16<T>(scores.atom[0][j + 1], queries_[step], {k.word[2], k.word[3]});
      }
    }
    return scores;
  }

  static AW_DEVICE void share(const Scores& scores, int place) {
    AW_UNROLL
    for (int j = 0; j < keys / 8; ++j) {
      const auto bits = [&](int v) { return bit_cast<u32>(scores.atom[0][j][v]); };
      simt::store_shared(place + 512 * j, Chunk{{bits(0), bits(1), bits(2), bits(3)}});
    }
  }

  /// In the same order in every warp, so that their softmaxes agree.
  static AW_DEVICE Scores total(int room) {
    Scores scores;
    AW_UNROLL
    for (int from = 0; from < warps; ++from) {
      AW_UNROLL
      for (int j = 0; j < keys / 8; ++j) {
        const auto theirs = simt::load_shared<Chunk>(room + from * score_bytes + 512 * j);
        float* own = scores.atom[0][j];
        AW_UNROLL
        for (int v = 0; v < 4; ++v) own[v] = from == 0 ? element<float>(theirs, v) : own[v] + element<float>(theirs, v);
      }
    }
    return scores;
  }

  AW_DEVICE void add_values(int stage, const Scores& probabilities) {
    const int first = stage * stage_bytes + 2 * columns * warp_;
    AW_UNROLL
    for (int group = 0; group < keys / 16; ++group) {
      u32 weights[4];
      AW_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float* pair = probabilities.atom[0][2 * group + i / 2] + i % 2 * 2;
        weights[i] = narrow_pair<T>(pair[0], pair[1]);
      }
      AW_UNROLL
      for (int j = 0; j < columns / 8; j += 2) {
        const Chunk v =
            ptx::ldmatrix_x4<true>(first + offset(lane_ % 16, j % 8 + lane_ / 16) + 16 * group * pitch + j / 8 * 128);
        ptx::mma_m16n8k16<T>(output_.atom[0][j], weights, {v.word[0], v.word[1]});
        ptx::mma_m16n8k16<T>(output_.atom[0][j + 1], weights, {v.word[2], v.word[3]});
      }
    }
  }

  const Problem& p_;
  const Unit& unit_;
  int warp_, lane_ = tile::lane_index();
  Rows softmax_{0};
  tile::Sums<tile::Atom, 1, columns / 8> output_;
  u32 queries_[key_steps][4] = {};
};

}  // namespace anywarp::attention
