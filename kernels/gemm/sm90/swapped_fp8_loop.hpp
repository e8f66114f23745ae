#pragma once

// The main loop for block-scaled fp8 with few tokens, which swaps the operands: each consumer warpgroup has 64 rows of
// the weights as wgmma's A, so a stage holds little else. They pass through registers, where ldmatrix can give a lane
// both a gate and its partner.

#include "kernels/gemm/sm90/gathered_tokens.hpp"
#include "kernels/gemm/sm90/transposed_output.hpp"

namespace anywarp::gemm {

template <int tokens>
class SwappedFp8Loop : SwappedConsumer {
  using Accumulator = float[tokens / 2];
  static constexpr int blocks = depth_of(WarpgroupGemm::Loop::swapped_fp8, tokens, 8) / scale_block;  // Of a stage.
  static constexpr int most_consumers = 2;

 public:
  using Roles = sm90::Roles<most_consumers, /*hands_over=*/false, /*producer_warps=*/4>;
  using Gather = GatheredTokens<tokens, blocks>;
  static constexpr bool paired = false, fused = true, dense_only = false, may_follow_runs = true, may_gather = true,
                        has_scales = true;
  static constexpr int part_rows = 64, scale_arrivals = 32, most_parts = most_consumers, token_boxes = blocks,
                       token_box_k = scale_block, weight_boxes = blocks;

  static sm90::TensorMap map_output(const Operands& /*op*/) { return {}; }
  static AW_DEVICE const Layout& layout(const Arguments& a) { return a.layout; }

  /// A stage has x's scales, block by block. Then come w's: for each part and block, those of a lane's two rows.
  static AW_DEVICE void fetch_scales(const Arguments& a, const Work& work, sm90::SizedRing& ring) {
    constexpr int copies = blocks * tokens / 32;
    const Problem& p = a.problem;
    const Arguments::Range steps = a.own_units();
    const int lane = tile::lane_index(), part = lane / (2 * blocks), last_block = (p.k - 1) / scale_block;
    const int row = lesser(work.column + part * a.grid.part_columns, p.epilogue.columns - 1) +
                    (p.epilogue.gated ? lane % 2 * p.epilogue.columns : 0);
    const char* w_scales = p.w.scale_at(work.segment.matrix, row, 0);
    const bool has_w_scale = part < work.parts && p.w.scale.data != nullptr;
    sm90::wait_for_earlier_kernels();
    const char* x_scales[copies];
    AW_UNROLL
    for (int i = 0; i < copies; ++i) {
      // Dead tokens repeat a live one.
      int token = greater(lesser(work.row + (32 * i + lane) % tokens, work.segment.end - 1), work.segment.first);
      if (a.x_rows != nullptr) token = simt::load_global<int>(a.x_rows + token);
      x_scales[i] = p.x_scale.at(work.segment.batch, token, 0);
    }
    AW_ROLLED
    for (int step = steps.first; step < steps.end; ++step, ring.advance()) {
      const auto block = [&](int own) { return lesser(step * blocks + own, last_block); };
      const sm90::Barrier filled = ring.wait_free();
      const int place = a.layout.scales(ring.stage()) + 4 * lane;
      AW_UNROLL
      for (int i = 0; i < copies; ++i)
        sm90::copy_word(place + 128 * i, x_scales[i] + block((32 * i + lane) / tokens) * p.x_scale.column_pitch);
      if (has_w_scale)
        sm90::copy_word(place + 128 * copies, w_scales + block(lane / 2 % blocks) * p.w.scale.column_pitch);
      filled.arrive_after_copies();
    }
  }

  static AW_DEVICE void consume(const Arguments& a, int warp) {
    SwappedFp8Loop loop(a, warp);
    sm90::wait_for_earlier_kernels();
    for_each_announced([&](const Work& work) __attribute__((always_inline)) {
      warp / 4 < work.parts ? loop.compute(work) : loop.stand_by();
    });
  }

 private:
  using SwappedConsumer::SwappedConsumer;

  AW_DEVICE void compute(const Work& work) {
    Accumulator sums = {};
    int left = units_.end - units_.first, k_left = a_.problem.k - units_.first * a_.depth;
    AW_ROLLED
    do {
      add_stage(sums, k_left);
      k_left -= blocks * scale_block;
    } while (--left > 0);
    if (!a_.merge(sums, rows_.warp)) return;
    Affine affines[2];
    rows_.take_affines(table_, affines);
    const auto store = [&](auto half) {
      TransposedOutput<decltype(half), tokens>::store(a_, sums, affines, work, rows_.column(work), a_.room(rows_.warp));
    };
    a_.problem.epilogue.out_type == DType::f16 ? store(F16{}) : store(BF16{});
  }

  /// Each block has a fresh accumulator, since the tensor core's own is narrower than f32.
  AW_DEVICE void add_stage(Accumulator& sums, int k_left) {
    const Layout& layout = a_.layout;
    const int lane = tile::lane_index(), stage = layout.stage(ring_.stage());
    const int row = rows_.first() + lane % 8 + lane / 8 % 2 * rows_.apart();
    Accumulator products[blocks];
    u32 weights[blocks][4][4];
    ring_.wait_filled();
    AW_UNROLL
    for (int block = 0; block < blocks; ++block) {
      const int box = stage + layout.token_bytes + block * (layout.stage_bytes - layout.token_bytes) / blocks;
      load_weights(weights[block], box, row, lane);
      sm90::pin(products[block]);
    }
    sm90::begin_products();
    AW_UNROLL
    for (int i = 0; i < 4; ++i) {
      AW_UNROLL
      for (int block = 0; block < blocks; ++block) {
        const auto x = sm90::SharedOperand::at(stage).advanced(block * tokens * scale_block + 32 * i);
        sm90::multiply_fp8(products[block], weights[block][i], x, /*accumulate=*/i > 0);
      }
    }
    sm90::commit_products();
    sm90::wait_products<0>();
    AW_UNROLL
    for (int block = 0; block < blocks; ++block) {
      sm90::pin(products[block]);
      // Past K, an infinite scale would make NaN of the zeros.
      if (block == 0 || block * scale_block < k_left) add_scaled(sums, products[block], block);
    }
    ring_.release(ring_.stage());
    ring_.advance();
  }

  AW_DEVICE void add_scaled(Accumulator& sums, const Accumulator& product, int block) const {
    const int scales = a_.layout.scales(ring_.stage());
    FloatPair w{1, 1};
    if (a_.problem.w.scale.data != nullptr)
      w = simt::load_shared<FloatPair>(scales + 4 * blocks * tokens + 8 * (rows_.warp / 4 * blocks + block));
    AW_UNROLL
    for (int first = 0; first < tokens; first += 8) {
      const auto x = simt::load_shared<FloatPair>(scales + 4 * (block * tokens + first + tile::lane_index() % 4 * 2));
      AW_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[first / 2 + i] +=
            product[first / 2 + i] * ((i % 2 == 0 ? x.first : x.second) * (i < 2 ? w.first : w.second));
    }
  }
};

}  // namespace anywarp::gemm
