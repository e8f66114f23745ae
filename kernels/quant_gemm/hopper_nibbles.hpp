#pragma once

// 4-bit weights, for a few tokens. The warps of a persistent block share out K and keep their part of the tokens in
// registers, so that nothing but weights passes through the ring, 16 whole rows to a stage. One more warp fetches
// those, two take turns to fetch their scales, and one totals the sums.

#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/quant_gemm/hopper_int4_format.hpp"
#include "kernels/quant_gemm/hopper_output.hpp"

namespace anywarp::quant_gemm {

struct NibbleArguments {
  GroupedProblem problem;
  int blocks;
  OutputHint output;
  bool constant_weights;
};

struct NibbleShape {
  static constexpr int rows = 16, warps = 8, spans = 2, span_k = 256, slice = 32;
  /// A longer K is taken a *panel* at a time, over a *run* of tiles whose totals wait in shared memory.
  static constexpr int panel_k = warps * spans * span_k, run_tiles = 4;
};

template <class T, int tokens>
class NibbleKernel : NibbleShape {
  using Memory = tile::GlobalMemory;
  static constexpr int stages = 4;
  static constexpr int atoms = tokens / 8, slices = span_k / slice, sum_bytes = 4 * rows * tokens;
  using Roles = sm90::Roles<warps / 4, /*hands_over=*/true, /*producer_warps=*/4, /*producer_registers=*/88>;
  using Sums = float[atoms][4];
  using Tokens = tile::Operand<T>[spans][slices][atoms];

  // A stage's rows are followed by a table of their groups' scales. Both are padded against bank conflicts.
  static constexpr int row_pitch = panel_k / 2 + 16, table_pitch = 8 * rows + 16, table_at = rows * row_pitch;
  static constexpr int stage_bytes = table_at + panel_k / slice * table_pitch;
  static constexpr int partial_base = stages * stage_bytes, total_base = partial_base + 2 * warps * sum_bytes;
  static constexpr int ring_base = total_base + run_tiles * sum_bytes;

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + sm90::Ring<stages + 3>::shared_bytes;

  static AW_DEVICE void run(const NibbleArguments& arguments) {
    NibbleKernel kernel(arguments);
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
      kernel.entry_shift() == 7 ? kernel.template multiply<4>(warp) : kernel.template multiply<1>(warp);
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

  AW_DEVICE explicit NibbleKernel(const NibbleArguments& arguments)
      : a_(arguments),
        p_(arguments.problem),
        tiles_(ceil_div(ceil_div(p_.n(), +rows) - simt::block_index(), a_.blocks)) {}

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
  AW_DEVICE int live_row(Step step, int row) const { return lesser(first_row(step) + row, p_.n() - 1); }
  /// The table has an entry for each 128 of K, or for each group if those are smaller.
  AW_DEVICE int entry_shift() const { return lesser(p_.group_shift, 7); }

  AW_DEVICE void fetch_weights() {
    const int lane = tile::lane_index();
    const auto policy = sm90::CachePolicy::of(/*used_once=*/true);
    for (Step step; step.tile < tiles_; step = after(step), weights_.advance()) {
      const int bytes = lesser(p_.k - step.k, +panel_k) / 2;
      const char* row = p_.w.row(live_row(step, lane % rows)) + step.k / 2;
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
      const int group = group_at(step, tile::lane_index() / rows * (panel_k / 2 >> entry_shift()));
      sm90::prefetch_line(p_.scales.at(0, row, group));
      if (p_.zeros.data != nullptr) sm90::prefetch_line(p_.zeros.at(0, row, group));
    }
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    weights_.advance(turn);
    for (Step step = first; step.tile < tiles_; step = after(after(step)), weights_.advance(2)) {
      const int stage = weights_.stage() * stage_bytes;
      const sm90::Barrier filled = weights_.wait_free();
      AW_ROLLED
      for (int entry = tile::lane_index(); entry < panel_k >> entry_shift(); entry += 32)
        p_.scale.dtype == DType::f32 ? fill_table<float>(step, stage, entry) : fill_table<T>(step, stage, entry);
      sm90::arrive_as_warp(filled);
    }
  }

  AW_DEVICE int group_at(Step step, int entry) const {
    return (step.k + lesser(entry << entry_shift(), p_.k - step.k - 1)) >> p_.group_shift;
  }

  template <class Scale>
  AW_DEVICE void fill_table(Step step, int stage, int entry) const {
    const int group = group_at(step, entry);
    const int last = p_.n() - 1 - first_row(step);
    const char* scale = p_.scales.at(0, first_row(step), group);
    const char* zero = p_.zeros.at(0, first_row(step), group);
    Scale scales[rows];
    u32 zeros[rows];
    AW_UNROLL
    for (int row = 0; row < rows; ++row) {
      scales[row] = Memory::load<Scale>(scale);
      zeros[row] = p_.zeros.data != nullptr ? Memory::load<u8>(zero) : 8;
      if (row < last) scale += p_.scales.row_pitch;
      if (row < last && p_.zeros.data != nullptr) zero += p_.zeros.row_pitch;
    }
    const auto offset = [&](int row) { return int4_offset<T>(lesser(zeros[row], 128U) * 0x10001U); };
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
      const char* row = p_.x.row(lesser(i / slices % atoms * 8 + lane / 8 * 2 + i % 2, p_.m() - 1)) + 2 * i64{first};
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
    for (int i = 0; i < 4; ++i) halves.word[i] = int4_pair<T>(word >> 4 * i, offset);
    return halves;
  }

  /// `together` slices share their scales.
  template <int together>
  AW_DEVICE void add_nibbles(Sums& sums, const tile::Operand<T> (&x)[slices][atoms], int weights, int table) const {
    Chunk words{};
    AW_UNROLL
    for (int first = 0; first < slices; first += together) {
      const auto own =
          simt::load_shared<Scales>(table + (first * slice >> (together == 4 ? 7 : entry_shift())) * table_pitch);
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

  template <int together>
  AW_DEVICE void add_span(Sums& sums, const tile::Operand<T> (&x)[slices][atoms], int k) const {
    const int lane = tile::lane_index();
    const int stage = weights_.stage() * stage_bytes;
    const int weights = stage + lane % rows * row_pitch + k / 2 + lane / rows * 16;
    const int table = stage + table_at + (k >> entry_shift()) * table_pitch + lane / 4 * 16;
    add_nibbles<together>(sums, x, weights, table);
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

  template <int together>
  AW_DEVICE void multiply(int warp) {
    for (int line = simt::block_index() * 32 * warps + simt::thread_index(); line < p_.m() * (panel_k / 64);
         line += a_.blocks * 32 * warps)
      sm90::prefetch_line(p_.x.row(line / (panel_k / 64)) + 2 * lesser(line % (panel_k / 64) * 64, p_.k - 1));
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
          if (span_start(warp, span) < p_.k - k) add_span<together>(sums, x[span], span_start(warp, span));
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
      const float biases[2] = {p_.bias.at<Memory>(live_row(step, row)), p_.bias.at<Memory>(live_row(step, row + 1))};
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
      store_column_pair<T, tokens>(p_, a_.output, p_.keeps_peaks(), 0, first_row(step) + row, [&](int i) {
        return FloatPair{sums[i / 2][i % 2] + biases[0], sums[i / 2][i % 2 + 2] + biases[1]};
      });
    }
  }

  const NibbleArguments& a_;
  const GroupedProblem& p_;
  int tiles_;
  sm90::Ring<stages> weights_{ring_base};
  sm90::Ring<2> partials_{ring_base + sm90::Ring<stages>::shared_bytes};
};

}  // namespace anywarp::quant_gemm
