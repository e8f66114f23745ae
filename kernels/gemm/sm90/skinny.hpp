#pragma once

// Block fp8 for groups of a few rows, which only streams their weights. One warpgroup copies, and the other multiplies,
// with 64 rows of the weights as wgmma's A. A lone warp takes five clocks an instruction, so two blocks share an SM.

#include "kernels/gemm/sm90/skinny_copies.hpp"

namespace anywarp::gemm {

class SkinnyFp8 {
  using Ring = SkinnyRing;
  static constexpr int tokens = Share::tokens, boxes = Ring::boxes, stages = Ring::stages;
  using Accumulator = float[tokens / 2];
  using Memory = tile::GlobalMemory;

 public:
  using List = Ring::List;
  static constexpr int threads = List::threads, blocks_per_multiprocessor = 2, shared_bytes = List::end;

  struct Arguments {
    List shares;
    bool has_affine;
    bool is_plain;  // Whether the results are stored as they are, in bf16, and N is even.
    const int* x_rows;
    Problem problem;
  };

  static AW_DEVICE void run(const Arguments& a) {
    const Problem& p = a.problem;
    // The list is first made from the indices as they stand, and again if the earlier kernels then change them.
    AW_ROLLED
    for (bool is_early = true; a.shares.read(p.scheduler.indices, is_early); is_early = false) {
      a.shares.list(p.scheduler);
      if (!is_early) break;
      prefetch(a);
      sm90::wait_for_earlier_kernels();
    }
    sm90::let_next_kernel_start();
    // ptxas serialises wgmma in a branch that it cannot prove to be uniform.
    const int items = tile::Warp::of_lane(List::share().items, 0);
    tile::Warp::of_lane(tile::warp_index(), 0) < 4 ? multiply(a, items) : copy(a, items);
    p.mark_bad_rows<Memory>(i64{simt::block_index()} * threads + simt::thread_index(),
                            i64{a.shares.blocks()} * threads);
  }

 private:
  /// The first step, into the L2. More would delay the second reading of the indices.
  static AW_DEVICE void prefetch(const Arguments& a) {
    const Problem& p = a.problem;
    const Share share = List::share();
    const int thread = simt::thread_index(), pair = thread / 8, byte = thread % 4 * 64;
    if (share.items <= 0 || pair >= share.height || byte >= p.k) return;
    const int matrix = List::tile(0).matrix;
    const int row = lesser(share.first_pair + pair + thread / 4 % 2 * a.shares.pairs(), p.n - 1);
    sm90::prefetch_line(p.w.data.at(matrix, row) + byte);
    if (byte == 0 && p.w.scale.data != nullptr) sm90::prefetch_line(p.w.scale_at(matrix, row, 0));
  }

  /// At each step's barrier its stage has landed, and the one before it is free.
  static AW_DEVICE void copy(const Arguments& a, int items) {
    SkinnyCopies copies(a.problem, a.shares.pairs(), a.x_rows);
    const int steps = items * ceil_div(a.problem.k, +Ring::depth);
    AW_ROLLED
    for (int step = 1 - stages, stage = 0; step < steps; ++step, stage = Ring::after(stage)) {
      if (step >= 0) {
        sm90::wait_for_copies_but<stages - 2>();
        sm90::publish_shared_writes();
        sm90::wait_at(/*barrier=*/1, threads);
      }
      if (step + stages - 1 < steps) copies.start(stage);
      sm90::commit_copies();
    }
  }

  static AW_DEVICE void multiply(const Arguments& a, int items) {
    const Share share = List::share();
    int stage = 0;
    AW_ROLLED
    for (Share::Item item = share.first_item(); items > 0; --items, item = share.after(item, a.shares.pairs())) {
      Accumulator accumulator = {};
      int k_left = a.problem.k;
      AW_ROLLED
      do {
        sm90::wait_at(/*barrier=*/1, threads);
        add_stage(a.problem, accumulator, stage, k_left);
        stage = Ring::after(stage);
        k_left -= Ring::depth;
      } while (k_left > 0);
      store(a, accumulator, item, share.height);
    }
  }

  /// Each block has a fresh accumulator, since the tensor core's own is narrower than f32.
  static AW_DEVICE void add_stage(const Problem& p, Accumulator& accumulator, int stage, int k_left) {
    Accumulator products[boxes];
    const auto first = sm90::SharedOperand::at(Ring::box(stage));
    AW_UNROLL
    for (Accumulator& product : products) sm90::pin(product);
    sm90::begin_products();
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      AW_UNROLL
      for (int box = 0; box < boxes; ++box) {
        const auto w = first.advanced(box * Ring::box_bytes + 32 * i);
        sm90::multiply_fp8(products[box], w, w.advanced(Ring::weight_bytes), /*accumulate=*/i > 0);
      }
    }
    sm90::commit_products();
    const int scales = Ring::scales(stage), thread = simt::thread_index();
    FloatPair w[boxes], x[boxes][tokens / 8];
    AW_UNROLL
    for (int box = 0; box < boxes; ++box) {
      w[box] = {1, 1};
      if (p.w.scale.data != nullptr)
        w[box] = simt::load_shared<FloatPair>(scales + box * Ring::scale_bytes + 8 * (thread / 4));
      AW_UNROLL
      for (int i = 0; i < tokens / 8; ++i)
        x[box][i] = simt::load_shared<FloatPair>(scales + box * Ring::scale_bytes +
                                                 4 * (Ring::w_scales + 8 * i + thread % 4 * 2));
    }
    sm90::wait_products<0>();
    AW_UNROLL
    for (int box = 0; box < boxes; ++box) {
      sm90::pin(products[box]);
      if (box > 0 && box * scale_block >= k_left) break;
      AW_UNROLL
      for (int i = 0; i < tokens / 2; ++i) {
        const FloatPair& own = x[box][i / 4];
        accumulator[i] +=
            products[box][i] * ((i % 2 == 0 ? own.first : own.second) * (i % 4 < 2 ? w[box].first : w[box].second));
      }
    }
  }

  /// A lane has one pair, for two of every eight tokens.
  static AW_DEVICE void store(const Arguments& a, Accumulator& accumulator, const Share::Item& item, int height) {
    const Epilogue& e = a.problem.epilogue;
    const Segment live = List::tile(item.tile);
    const int own = simt::thread_index() / 4, row = item.pair + own, partner = row + a.shares.pairs();
    const int first = live.first + simt::thread_index() % 4 * 2;
    const int live_tokens = own < height && row < a.shares.pairs() ? live.end - first : 0;
    if (a.is_plain) {
      char* out = e.out.at(live.batch, first) + 2 * row;
      AW_UNROLL
      for (int i = 0; i < tokens / 4; ++i) {
        const u32 both = narrow_pair<BF16>(accumulator[i / 2 * 4 + i % 2], accumulator[i / 2 * 4 + i % 2 + 2]);
        if (i / 2 * 8 + i % 2 < live_tokens) {
          Memory::store(out, static_cast<u16>(both));
          Memory::store(out + 2 * a.shares.pairs(), static_cast<u16>(both >> 16));
        }
        out += (i % 2 == 0 ? 1 : 7) * e.out.row_pitch;
      }
    } else if (live_tokens > 0) {
      Affine affines[2] = {{1, 0}, {1, 0}};
      AW_ROLLED
      for (int half = 0; half < 2 && a.has_affine; ++half) {
        affines[0] = affines[1];
        affines[1] = e.affine<Memory>(live.matrix, half == 0 ? row : lesser(partner, a.problem.n - 1));
      }
      // The tokens move down, so that one copy of the code serves all four.
      AW_ROLLED
      for (int token = 0; token < live_tokens; token += token % 2 == 0 ? 1 : 7) {
        const float value = e.curve(affines[0](accumulator[0])), other = affines[1](accumulator[2]);
        store_as<Memory>(e.out_type, e.out.at(live.batch, first + token, row), e.gated ? value * other : value);
        if (partner < e.columns)
          store_as<Memory>(e.out_type, e.out.at(live.batch, first + token, partner), e.curve(other));
        AW_UNROLL
        for (int half = 0; half < 4; half += 2) {
          accumulator[half] = accumulator[half + 1];
          accumulator[half + 1] = accumulator[half + 4];
          accumulator[half + 4] = accumulator[half + 5];
        }
      }
    }
    __syncwarp();
  }
};

}  // namespace anywarp::gemm
