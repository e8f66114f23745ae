#pragma once

// int4 in groups of 128, for a few tokens, where this beats the shell by up to a half. The warps of a persistent block
// share out K and keep their part of the tokens in registers, so that nothing but weights passes through the ring, 16
// whole rows to a stage. One more warp fetches those, two take turns to fetch their scales, and one totals the
// accumulators.

#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/pair_output.hpp"

namespace anywarp::gemm {

struct Int4DecodeArguments {
  Problem problem;
  int blocks;
  OutputHint output;
  bool constant_weights;
};

struct Int4DecodeShape {
  static constexpr int rows = 16, warps = 8, spans = 2, span_k = 256, slice = 32, group_k = 128;
  /// A longer K is taken a *panel* at a time, over a *run* of tiles whose totals wait in shared memory.
  static constexpr int panel_k = warps * spans * span_k, run_tiles = 4;
};

template <class T, int tokens>
class Int4Decode : Int4DecodeShape {
  using Memory = tile::GlobalMemory;
  static constexpr int stages = 4;
  static constexpr int atoms = tokens / 8, slices = span_k / slice, sum_bytes = 4 * rows * tokens;
  using Roles = sm90::Roles<warps / 4, /*hands_over=*/true, /*producer_warps=*/4, /*producer_registers=*/88>;
  /// A pair of halves whose last bits count ones: 1024 in f16, and 128 in bf16.
  static constexpr u32 counting_pair = std::is_same_v<T, F16> ? 0x64006400U : 0x43004300U;
  static constexpr u32 ones = std::is_same_v<T, F16> ? 0x3c003c00U : 0x3f803f80U;
  using Sums = float[atoms][4];
  using Tokens = tile::Operand<T>[spans][slices][atoms];

  // A stage's rows are followed by a table of their groups' scales. Both are padded against bank conflicts.
  static constexpr int row_pitch = panel_k / 2 + 16, table_pitch = 8 * rows + 16, table_at = rows * row_pitch;
  static constexpr int stage_bytes = table_at + panel_k / group_k * table_pitch;
  static constexpr int partial_base = stages * stage_bytes, total_base = partial_base + 2 * warps * sum_bytes;
  static constexpr int ring_base = total_base + run_tiles * sum_bytes;

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + sm90::Ring<stages + 3>::shared_bytes;

  static AW_DEVICE void run(const Int4DecodeArguments& arguments) {
    Int4Decode kernel(arguments);
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (simt::thread_index() == 0) {
      tokens_landed().init(warps);
      kernel.weights_.init(warps, /*producer_arrivals=*/1 + sm90::warp_arrivals);
      kernel.partials_.init(1, warps * sm90::warp_arrivals);
    }
    simt::barrier();
    sm90::let_next_kernel_start();
    if (warp < warps) {
      Roles::become_consumer();
      kernel.multiply(warp);
    } else {
      Roles::become_producer();
      if (warp == warps) kernel.fetch_weights();
      if (warp == warps + 1 || warp == warps + 2) kernel.fetch_scales(warp - warps - 1);
      if (warp == warps + 3) kernel.total();
    }
  }

 private:
  /// One tile of the block's over one panel.
  struct Step {
    int tile = 0;
    int k = 0;
  };

  /// Of one group of a lane's two rows. `offset` is what takes a nibble's pair of halves to the weights.
  struct alignas(16) Scales {
    float scale[2];
    u32 offset[2];
  };

  AW_DEVICE explicit Int4Decode(const Int4DecodeArguments& arguments)
      : a_(arguments),
        p_(arguments.problem),
        tiles_(ceil_div(ceil_div(p_.n, +rows) - simt::block_index(), a_.blocks)) {}

  static AW_DEVICE sm90::Barrier tokens_landed() {
    return {ptx::shared_address(ring_base + sm90::Ring<stages + 2>::shared_bytes)};
  }

  AW_DEVICE Step after(Step step) const {
    if (step.tile + 1 < tiles_ && (step.tile + 1) % run_tiles != 0) return {step.tile + 1, step.k};
    if (step.tile < tiles_ && !is_last_panel(step)) return {step.tile & -run_tiles, step.k + panel_k};
    return {step.tile + 1, 0};
  }

  AW_DEVICE bool is_last_panel(Step step) const { return p_.k - step.k <= panel_k; }
  AW_DEVICE int first_row(Step step) const { return (step.tile * a_.blocks + simt::block_index()) * rows; }
  /// Rows past the last repeat it.
  AW_DEVICE int live_row(Step step, int row) const { return lesser(first_row(step) + row, p_.n - 1); }

  AW_DEVICE void fetch_weights() {
    const int lane = tile::lane_index();
    const auto policy = sm90::CachePolicy::of(/*used_once=*/true);
    for (Step step; step.tile < tiles_; step = after(step), weights_.advance()) {
      const int bytes = lesser(p_.k - step.k, +panel_k) / 2;
      const char* row = p_.w.data.at(0, live_row(step, lane % rows)) + step.k / 2;
      // A lane's sums are for a stage's rows g and g + 8. As neighbours, they make one store.
      const int place = weights_.stage() * stage_bytes + (lane / 2 + lane % 2 * 8) * row_pitch;
      if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
      const sm90::Barrier filled = weights_.wait_free();
      if (lane < rows) sm90::load_bytes(place, row, bytes, filled, policy);
      __syncwarp();
      if (lane == 0) filled.arrive_expecting(rows * bytes);
      // Nothing starts without the tokens, which more weights would hold up on their way in.
      tokens_landed().wait(0);
    }
  }

  AW_DEVICE void fetch_scales(int turn) {
    const Step first = turn == 0 ? Step{} : after({});
    // The weights would hold them up at the memory.
    for (Step step = first; step.tile < lesser(tiles_, +stages) && step.k == 0; step = after(after(step))) {
      const int row = live_row(step, tile::lane_index() % rows);
      const int group = group_at(step, tile::lane_index() / rows * (panel_k / 2 / group_k));
      sm90::prefetch_line(p_.w.scale.at(0, row, group));
      if (p_.w.zero.data != nullptr) sm90::prefetch_line(p_.w.zero.at(0, row, group));
    }
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    weights_.advance(turn);
    for (Step step = first; step.tile < tiles_; step = after(after(step)), weights_.advance(2)) {
      const int stage = weights_.stage() * stage_bytes;
      const sm90::Barrier filled = weights_.wait_free();
      static_assert(panel_k / group_k == 32);
      const int entry = tile::lane_index();
      p_.w.scale_type == DType::f32 ? fill_table<float>(step, stage, entry) : fill_table<T>(step, stage, entry);
      sm90::arrive_as_warp(filled);
    }
  }

  AW_DEVICE int group_at(Step step, int entry) const {
    return (step.k + lesser(entry * group_k, p_.k - step.k - 1)) / group_k;
  }

  template <class Scale>
  AW_DEVICE void fill_table(Step step, int stage, int entry) const {
    const int group = group_at(step, entry);
    const int last = p_.n - 1 - first_row(step);
    const char* scale = p_.w.scale.at(0, first_row(step), group);
    const char* zero = p_.w.zero.at(0, first_row(step), group);
    Scale scales[rows];
    u32 zeros[rows];
    AW_UNROLL
    for (int row = 0; row < rows; ++row) {
      scales[row] = Memory::load<Scale>(scale);
      zeros[row] = p_.w.zero.data != nullptr ? Memory::load<u8>(zero) : 8;
      if (row < last) scale += p_.w.scale.row_pitch;
      if (row < last && p_.w.zero.data != nullptr) zero += p_.w.zero.row_pitch;
    }
    const auto offset = [&](int row) { return (counting_pair | 0x80008000U) + lesser(zeros[row], 128U) * 0x10001U; };
    AW_UNROLL
    for (int row = 0; row < rows; row += 2) {
      simt::store_shared(stage + table_at + entry * table_pitch + 8 * row,
                         Scales{{to_float(scales[row]), to_float(scales[row + 1])}, {offset(row), offset(row + 1)}});
    }
  }

  static AW_DEVICE int span_start(int warp, int span) { return (span * warps + warp) * span_k; }

  /// Each eight lanes load a whole line of one token, which takes half the requests, and then swap their halves.
  AW_DEVICE void load_tokens(Tokens& x, int warp, int k) const {
    const int lane = tile::lane_index();
    const bool odd = (lane & 4) != 0;
    Chunk raw[spans * atoms][slices];
    AW_UNROLL
    for (int i = 0; i < spans * atoms * slices; ++i) {
      const int first = k + lesser(span_start(warp, i / slices / atoms), p_.k - k - span_k);
      const char* row = p_.x.at(0, lesser(i / slices % atoms * 8 + lane / 8 * 2 + i % 2, p_.m() - 1)) + 2 * i64{first};
      raw[i / slices][i % slices] = Memory::load<Chunk>(row + 16 * (lane % 8 ^ i % 2 * 4) + i % slices / 2 * 128);
    }
    AW_UNROLL
    for (int i = 0; i < spans * atoms * slices; ++i) {
      const Chunk* pair = &raw[i / slices][i % slices & ~1];
      u32 own[4];
      AW_UNROLL
      for (int w = 0; w < 4; ++w) {
        own[w] = odd == (i % 2 == 0) ? +pair[1].word[w] : +pair[0].word[w];
        if (i % 2 == 1) own[w] = simt::shuffle_xor(own[w], 4);
      }
      // In the order of k in which the nibbles come.
      x[i / slices / atoms][i % slices][i / slices % atoms] = {
          {ptx::prmt(own[0], own[2], 0x5410), ptx::prmt(own[0], own[2], 0x7632), ptx::prmt(own[1], own[3], 0x5410),
           ptx::prmt(own[1], own[3], 0x7632)}};
    }
  }

  static AW_DEVICE tile::Operand<T> from_nibbles(u32 word, u32 offset) {
    tile::Operand<T> halves;
    AW_UNROLL
    for (int i = 0; i < 4; ++i)
      halves.word[i] = ptx::fma_pair<T>(ptx::select_bits(0x000f000fU, word >> 4 * i, counting_pair), ones, offset);
    return halves;
  }

  AW_DEVICE void add_nibbles(Sums& sums, const tile::Operand<T> (&x)[slices][atoms], int weights, int table) const {
    constexpr int together = group_k / slice;
    Chunk words{};
    AW_UNROLL
    for (int first = 0; first < slices; first += together) {
      const auto own = simt::load_shared<Scales>(table + first / together * table_pitch);
      Sums unscaled = {};
      AW_UNROLL
      for (int s = first; s < first + together; ++s) {
        if (s % 2 == 0) words = ptx::ldmatrix_x4<false>(weights + 16 * s);
        const tile::Operand<T> w[2] = {from_nibbles(words.word[s % 2 * 2], own.offset[0]),
                                       from_nibbles(words.word[s % 2 * 2 + 1], own.offset[1])};
        AW_UNROLL
        for (int atom = 0; atom < atoms; ++atom) tile::Atom::multiply(unscaled[atom], w, x[s][atom]);
      }
      AW_UNROLL
      for (int i = 0; i < 4 * atoms; ++i) sums[i / 4][i % 4] += unscaled[i / 4][i % 4] * own.scale[i / 2 % 2];
    }
  }

  AW_DEVICE void add_span(Sums& sums, const tile::Operand<T> (&x)[slices][atoms], int k) const {
    const int lane = tile::lane_index();
    const int stage = weights_.stage() * stage_bytes;
    const int weights = stage + lane % rows * row_pitch + k / 2 + lane / rows * 16;
    const int table = stage + table_at + k / group_k * table_pitch + lane / 4 * 16;
    add_nibbles(sums, x, weights, table);
  }

  static AW_DEVICE int own_sums(int base, int atom) { return base + 16 * (32 * atom + tile::lane_index()); }
  AW_DEVICE int partial(int warp) const { return partial_base + (partials_.stage() * warps + warp) * sum_bytes; }

  static AW_DEVICE void store_sums(int base, const Sums& sums) {
    AW_UNROLL
    for (int atom = 0; atom < atoms; ++atom)
      simt::store_shared(own_sums(base, atom), float4{sums[atom][0], sums[atom][1], sums[atom][2], sums[atom][3]});
  }
  static AW_DEVICE void add_sums(Sums& sums, int base) {
    AW_UNROLL
    for (int atom = 0; atom < atoms; ++atom) {
      const auto more = simt::load_shared<Chunk>(own_sums(base, atom));
      AW_UNROLL
      for (int i = 0; i < 4; ++i) sums[atom][i] += element<float>(more, i);
    }
  }

  AW_DEVICE void multiply(int warp) {
    for (int line = simt::block_index() * 32 * warps + simt::thread_index(); line < p_.m() * (panel_k / 64);
         line += a_.blocks * 32 * warps)
      sm90::prefetch_line(p_.x.at(0, line / (panel_k / 64)) + 2 * lesser(line % (panel_k / 64) * 64, p_.k - 1));
    sm90::wait_for_earlier_kernels();
    for (Step step; step.tile < tiles_;) {
      const int k = step.k;
      Tokens x;
      load_tokens(x, warp, k);
      // Its last word, so that the arrival waits for the loads.
      simt::keep_in_place(static_cast<int>(x[spans - 1][slices - 1][atoms - 1].word[0] & 0xffU), [&] {
        if (step.tile == 0 && k == 0 && tile::lane_index() == 0) tokens_landed().arrive();
      });
      AW_ROLLED
      for (; step.tile < tiles_ && step.k == k; step = after(step), weights_.advance(), partials_.advance()) {
        Sums sums = {};
        weights_.wait_filled();
        AW_UNROLL
        for (int span = 0; span < spans; ++span) {
          if (span_start(warp, span) < p_.k - k) add_span(sums, x[span], span_start(warp, span));
        }
        weights_.release(weights_.stage());
        const sm90::Barrier stored = partials_.wait_free();
        store_sums(partial(warp), sums);
        sm90::arrive_as_warp(stored);
      }
    }
  }

  AW_DEVICE void total() {
    sm90::wait_for_earlier_kernels();
    const int row = tile::lane_index() / 4 * 2;
    AW_ROLLED
    for (Step step; step.tile < tiles_; step = after(step), partials_.advance()) {
      const Affine affines[2] = {p_.epilogue.affine<Memory>(0, live_row(step, row)),
                                 p_.epilogue.affine<Memory>(0, live_row(step, row + 1))};
      const int kept = total_base + step.tile % run_tiles * sum_bytes;
      Sums sums = {};
      if (step.k > 0) add_sums(sums, kept);
      partials_.wait_filled();
      AW_UNROLL
      for (int warp = 0; warp < warps; ++warp) add_sums(sums, partial(warp));
      partials_.release(partials_.stage());
      if (!is_last_panel(step)) {
        store_sums(kept, sums);
        continue;
      }
      FloatPair pairs[2 * atoms];
      AW_UNROLL
      for (int i = 0; i < 2 * atoms; ++i) {
        const Curve& curve = p_.epilogue.curve;
        pairs[i] = {curve(affines[0](sums[i / 2][i % 2])), curve(affines[1](sums[i / 2][i % 2 + 2]))};
      }
      store_column_pair<T>(p_, a_.output, pairs, 0, first_row(step) + row);
    }
  }

  const Int4DecodeArguments& a_;
  const Problem& p_;
  int tiles_;
  sm90::Ring<stages> weights_{ring_base};
  sm90::Ring<2> partials_{ring_base + sm90::Ring<stages>::shared_bytes};
};

}  // namespace anywarp::gemm
