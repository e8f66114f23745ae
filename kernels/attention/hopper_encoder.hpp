#pragma once

// The encoder at a head size of 64, where a tile has few keys and much of its time goes on starting and ending. So
// blocks are small, take one tile each, and share a multiprocessor: one's waits are filled by the others' work.

#include "backends/cuda/sm90/epilogue.hpp"
#include "kernels/attention/hopper_rows.hpp"
#include "presets.hpp"

namespace anywarp::attention {

struct EncoderArguments {
  sm90::TensorMap q, k, v, out;
  IndexVector lens;
  Divisor tiles, heads;
  int tokens, window;
  float rate;
};

template <class T, int preset>
class EncoderKernel {
  static constexpr EncoderTile config = presets::encoder_native[preset];
  static constexpr int head = EncoderTile::head_size, keys = EncoderTile::box_rows, stages = config.stages;
  static constexpr int consumers = config.rows / 64, warps = 4 * consumers;
  using Ring = sm90::Ring<stages>;
  using Rows = Softmax<T, 1, /*f16_lift=*/9>;
  template <int columns>
  using Sums = tile::Sums<tile::Atom, 1, columns / 8>;

 public:
  using Output = sm90::StagedOutput<head, 1>;

 private:
  // The queries come first. A stage is a box of keys and a box of their values.
  static constexpr int box_bytes = keys * sm90::box_row_bytes, stage_base = consumers * box_bytes;
  static constexpr int output_base = stage_base + 2 * stages * box_bytes,
                       ring_base = output_base + warps * Output::warp_bytes;

  static AW_DEVICE int keys_at(const Ring& ring) { return stage_base + 2 * ring.stage() * box_bytes; }

  struct Tile {
    int sequence, head, first_row;
    int length = 0;          // -1 if it is out of range.
    int begin = 0, end = 0;  // The keys that any of its rows sees.

    AW_DEVICE void read_length(const EncoderArguments& a) {
      const int given = a.lens.at<tile::GlobalMemory>(sequence);
      length = uniform(given >= 0 && given <= a.tokens ? given : -1);
      if (first_row >= length) return;
      begin = greater(first_row - a.window, 0);
      end = lesser(first_row + config.rows, length - a.window) + a.window;
    }

    /// The block from key `from`. The last moves back: what lies past the length may be NaN, and 0 · NaN is NaN.
    AW_DEVICE KeyBlock block(int from) const {
      return {lesser(from, length - keys), from, lesser(from + keys, end), false};
    }
  };

 public:
  static constexpr int threads = 32 * warps, blocks_per_multiprocessor = config.blocks_per_multiprocessor;
  static constexpr int shared_bytes = ring_base + Ring::shared_bytes;

  static AW_DEVICE void run(const EncoderArguments& a) {
    const Ring ring(ring_base);
    const int warp = uniform(tile::warp_index());
    const int vectors = simt::block_index() / a.tiles;
    Tile own{vectors / a.heads, vectors % a.heads, simt::block_index() % a.tiles * config.rows};
    if (simt::thread_index() == 0) {
      sm90::prefetch_line(address_of(a.lens, own.sequence));
      for (const sm90::TensorMap* map : {&a.q, &a.k, &a.v, &a.out}) sm90::prefetch_map(*map);
      ring.init(warps);
    }
    simt::barrier();
    sm90::let_next_kernel_start();
    sm90::wait_for_earlier_kernels();
    own.read_length(a);
    Consumer(a, own, ring, warp).consume();
  }

 private:
  /// The first warp's second job. A warp for this alone would cost the others a quarter of their registers.
  class Feeder {
   public:
    AW_DEVICE Feeder(const EncoderArguments& a, const Tile& own, Ring ring, bool feeds)
        : a_(a), tile_(own), ring_(ring), from_(feeds ? own.begin : own.end) {}

    AW_DEVICE void start() {
      feed(lesser(ceil_div(tile_.length - tile_.first_row, 64), +consumers));
      AW_ROLLED
      for (int stage = 2; stage < stages; ++stage) feed();
    }

    /// After each release. It stays a stage behind, so that it seldom waits for the other warps.
    AW_DEVICE void feed(int query_boxes = 0) {
      if (from_ >= tile_.end) return;
      const sm90::Barrier filled = ring_.wait_free();
      if (sm90::elect_one()) {
        const auto load = [&](int offset, const sm90::TensorMap& map, int row) {
          sm90::load_box(offset, {map, row, 0, tile_.head}, tile_.sequence, filled,
                         sm90::CachePolicy::of(/*used_once=*/false));
        };
        filled.arrive_expecting((2 + query_boxes) * box_bytes);
        AW_UNROLL
        for (int box = 0; box < consumers; ++box) {
          if (box < query_boxes) load(box * box_bytes, a_.q, tile_.first_row + 64 * box);
        }
        load(keys_at(ring_), a_.k, tile_.block(from_).first);
        load(keys_at(ring_) + box_bytes, a_.v, tile_.block(from_).first);
      }
      __syncwarp();
      ring_.advance();
      from_ += keys;
    }

   private:
    static_assert(stages >= 3, "a consumer waits for a block's keys before it releases the block before");
    const EncoderArguments& a_;
    const Tile& tile_;
    Ring ring_;
    int from_;
  };

  class Consumer {
   public:
    AW_DEVICE Consumer(const EncoderArguments& a, const Tile& own, Ring ring, int warp)
        : a_(a),
          tile_(own),
          ring_(ring),
          feeder_(a, own, ring, warp == 0),
          warp_(warp),
          first_row_(own.first_row + warp / 4 * 64),
          softmax_(0) {}

    AW_DEVICE void consume() {
      feeder_.start();
      int from = tile_.begin;
      if (first_row_ < tile_.length) {
        for (; from + keys <= first_row_ - a_.window; from += keys) skip();
        from = attend(from, lesser(first_row_ + 64, tile_.length - a_.window) + a_.window);
      }
      store();
      for (; from < tile_.end; from += keys) skip();
      Output::finish();
    }

   private:
    /// A block that only the other consumer's rows see.
    AW_DEVICE void skip() {
      ring_.wait_filled();
      ring_.release(ring_.stage());
      feeder_.feed();
      ring_.advance();
    }

    /// Returns the key after its last block.
    AW_DEVICE int attend(int from, int end) {
      multiply_keys();
      sm90::wait_products<0>();
      weigh</*is_first=*/true>(from);
      AW_UNROLL
      for (int held = 0; held < 2; ++held) {
        if (row(held) >= tile_.length) softmax_.abandon(held);
      }
      AW_ROLLED
      for (from += keys; from < end; from += keys) {
        const int stage = ring_.stage();
        multiply_values();
        multiply_keys();
        finish_values(stage);
        weigh</*is_first=*/false>(from);
      }
      const int stage = ring_.stage();
      multiply_values();
      finish_values(stage);
      softmax_.total_lanes(a_.rate);
      return from;
    }

    AW_DEVICE void multiply_keys() {
      const auto queries = sm90::SharedOperand::at(warp_ / 4 * box_bytes);
      const auto block = sm90::SharedOperand::at(keys_at(ring_));
      ring_.wait_filled();
      sm90::pin(flat(scores_));
      sm90::begin_products();
      AW_UNROLL
      for (int byte = 0; byte < 2 * head; byte += 32)
        sm90::multiply<T>(flat(scores_), queries.advanced(byte), block.advanced(byte), byte > 0);
      sm90::commit_products();
    }

    AW_DEVICE void multiply_values() {
      const auto values = sm90::SharedOperand::transposed_at(keys_at(ring_) + box_bytes, box_bytes);
      sm90::pin(flat(output_));
      sm90::begin_products();
      AW_UNROLL
      for (int group = 0; group < keys / 16; ++group)
        sm90::multiply_transposed<T>(flat(output_), weights_[group], values.advanced(group * 16 * sm90::box_row_bytes));
      sm90::commit_products();
      ring_.advance();
    }

    AW_DEVICE void finish_values(int stage) {
      sm90::wait_products<0>();
      sm90::pin(flat(output_));
      ring_.release(stage);
      feeder_.feed();
    }

    AW_DEVICE int row(int held) const { return first_row_ + 16 * (warp_ % 4) + output_.row(held); }

    template <bool is_first>
    AW_DEVICE void weigh(int from) {
      sm90::pin(flat(scores_));
      if (from + keys > tile_.end || greater(first_row_ - from, from - first_row_) + 63 > a_.window) {
        AW_UNROLL
        for (int held = 0; held < 2; ++held) {
          Rows::hide_outside(visible_keys(tile_.block(from), row(held), a_.window, a_.window), held,
                             scores_.first_column(), scores_);
        }
      }
      if (!is_first) softmax_.template guess<0, keys / 16>(scores_, weights_, a_.rate);
      softmax_.template confirm<is_first>(scores_, weights_, output_, a_.rate);
      AW_UNROLL
      for (auto& group : weights_) sm90::pin(group);
    }

    AW_DEVICE void store() {
      const int first = first_row_ + 16 * (warp_ % 4);
      if (first >= a_.tokens) return;
      const float factors[2] = {softmax_.normaliser(0), softmax_.normaliser(1)};
      const float padding = tile_.length >= 0 ? 0 : not_a_number();
      float results[head / 2];
      AW_UNROLL
      for (int i = 0; i < head / 2; ++i)
        results[i] = row(i / 2 % 2) < tile_.length ? flat(output_)[i] * factors[i / 2 % 2] : padding;
      Output::template store<T>(results, {a_.out, first, tile_.head * head, tile_.sequence},
                                output_base + warp_ * Output::warp_bytes);
    }

    const EncoderArguments& a_;
    const Tile& tile_;
    Ring ring_;
    Feeder feeder_;
    int warp_;
    int first_row_;  // Its warpgroup's.
    Rows softmax_;
    Sums<keys> scores_;
    Sums<head> output_ = {};
    u32 weights_[keys / 16][4] = {};
  };
};

}  // namespace anywarp::attention
