#pragma once

// 4-bit weights for a few tokens, where this beats the shell by up to a half. The warps of a persistent block share out
// K and keep their part of the tokens in registers, so that nothing but weights and their scales passes through the
// ring, 16 whole rows to a stage. One more warp fetches the weights, two take turns to fetch the scales, and one totals
// the accumulators.

#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/gemm/sm90/affines.hpp"
#include "kernels/gemm/sm90/nibble_formats.hpp"
#include "kernels/gemm/sm90/pair_output.hpp"

namespace anywarp::gemm {

/// How scales or zeros reach shared memory: in words, asynchronously, or else a byte at a time.
struct ScaleCopy {
  int size_shift;
  bool in_words;

  static ScaleCopy of(const Tensor& all) {
    if (!all.present()) return {};
    const int size = size_of(all.dtype());
    return {size / 2, size == 4 || (all.stride(1) == 1 && all.shape(1) * size % 4 == 0 && rows_aligned(all, 4))};
  }
};

struct NibbleDecodeArguments {
  Problem problem;
  Divisor blocks;
  OutputHint output;
  ScaleCopy scales, zeros;
  bool constant_weights;
};

struct NibbleDecodeShape {
  static constexpr int rows = 16, warps = 8, spans = 2, span_k = 256, slice = 32;
  /// A longer K is taken a *panel* at a time, over a *run* of tiles whose totals wait in shared memory.
  static constexpr int panel_k = warps * spans * span_k, run_tiles = 4;
};

template <class T, int tokens>
class NibbleDecode : NibbleDecodeShape {
  using Memory = tile::GlobalMemory;
  static constexpr int stages = 4;
  static constexpr int atoms = tokens / 8, slices = span_k / slice, sum_bytes = 4 * rows * tokens;
  using Roles = sm90::Roles<warps / 4, /*hands_over=*/true, /*producer_warps=*/4, /*producer_registers=*/72>;
  using Sums = float[atoms][4];
  using Tokens = tile::Operand<T>[spans][slices][atoms];

  // A stage has its rows' weights, scales and zeros, as they are stored. Each is padded against bank conflicts.
  static constexpr int row_pitch = panel_k / 2 + 16, scale_pitch = panel_k / 8 + 16, zero_pitch = panel_k / 32 + 16;
  static constexpr int scales_at = rows * row_pitch, zeros_at = scales_at + rows * scale_pitch;
  static constexpr int stage_bytes = zeros_at + rows * zero_pitch;
  static constexpr int partial_base = stages * stage_bytes, total_base = partial_base + 2 * warps * sum_bytes;
  static constexpr int affine_tiles = 4 * run_tiles, affine_base = total_base + run_tiles * sum_bytes;
  static constexpr int ring_base = affine_base + affine_tiles * rows * int{sizeof(Affine)};

 public:
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1;
  static constexpr int shared_bytes = ring_base + sm90::Ring<stages + 3>::shared_bytes;

  static AW_DEVICE void run(const NibbleDecodeArguments& arguments) {
    NibbleDecode kernel(arguments);
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (simt::thread_index() == 0) {
      tokens_landed().init(warps);
      kernel.weights_.init(warps, /*producer_arrivals=*/1 + 32 + sm90::warp_arrivals);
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

  AW_DEVICE explicit NibbleDecode(const NibbleDecodeArguments& arguments)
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
  /// Tiles count the gates and their partners by turns.
  AW_DEVICE int stored_row(int row) const { return p_.epilogue.gated ? row / 2 + row % 2 * p_.epilogue.columns : row; }
  /// Rows past the last repeat it.
  AW_DEVICE int live_row(Step step, int row) const { return stored_row(lesser(first_row(step) + row, p_.n - 1)); }
  /// A lane's accumulators are for a stage's rows g and g + 8. As neighbours, they make one store.
  static AW_DEVICE int place_of(int row) { return row / 2 + row % 2 * 8; }

  AW_DEVICE void fetch_weights() {
    const int lane = tile::lane_index();
    const auto policy = sm90::CachePolicy::of(/*used_once=*/true);
    for (Step step; step.tile < tiles_; step = after(step), weights_.advance()) {
      const int bytes = lesser(p_.k - step.k, +panel_k) / 2;
      const char* row = p_.w.data.at(0, live_row(step, lane % rows)) + step.k / 2;
      const int place = weights_.stage() * stage_bytes + place_of(lane) * row_pitch;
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
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    weights_.advance(turn);
    for (Step step = turn == 0 ? Step{} : after({}); step.tile < tiles_; step = after(after(step))) {
      const int stage = weights_.stage() * stage_bytes;
      const sm90::Barrier filled = weights_.wait_free();
      copy_rows<scale_pitch>(stage + scales_at, p_.w.scale, a_.scales, step);
      if (p_.w.zero.data != nullptr) copy_rows<zero_pitch>(stage + zeros_at, p_.w.zero, a_.zeros, step);
      filled.arrive_after_copies();
      sm90::arrive_as_warp(filled);
      weights_.advance(2);
    }
  }

  template <int pitch>
  AW_DEVICE void copy_rows(int place, const MatrixStack& all, ScaleCopy copy, Step step) const {
    const int bytes = lesser(p_.k - step.k, +panel_k) >> p_.w.group_shift << copy.size_shift;
    const int last = p_.n - 1 - first_row(step);
    const i64 apart[2] = {stored_row(1) * all.row_pitch, (stored_row(2) - stored_row(1)) * all.row_pitch};
    const auto for_each_row = [&](int byte, auto function) {
      const char* from =
          all.at(0, stored_row(first_row(step)), (step.k >> p_.w.group_shift) + (byte >> copy.size_shift)) +
          (byte & ((1 << copy.size_shift) - 1));
      AW_UNROLL
      for (int row = 0; row < rows; ++row) {
        function(row, from);
        if (row < last) from += apart[row % 2];
      }
    };
    const int width = copy.in_words ? 4 : 2;
    AW_ROLLED
    for (int byte = width * tile::lane_index(); byte < bytes; byte += 32 * width) {
      const auto to = [&](int row) { return place + place_of(row) * pitch + byte; };
      if (copy.in_words) {
        for_each_row(byte, [&](int row, const char* from) { sm90::copy_word(to(row), from); });
        continue;
      }
      u8 low[rows], high[rows];
      for_each_row(byte, [&](int row, const char* from) { low[row] = Memory::load<u8>(from); });
      for_each_row(byte + 1, [&](int row, const char* from) { high[row] = Memory::load<u8>(from); });
      AW_UNROLL
      for (int row = 0; row < rows; ++row) simt::store_shared(to(row), static_cast<u16>(low[row] | high[row] << 8));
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

  template <class Span>
  AW_DEVICE void add_span(Sums& sums, const tile::Operand<T> (&x)[slices][atoms], int k) const {
    const int lane = tile::lane_index();
    const int stage = weights_.stage() * stage_bytes;
    const int weights = stage + lane % rows * row_pitch + k / 2 + lane / rows * 16;
    const int scales = stage + scales_at + lane / 4 * scale_pitch, zeros = stage + zeros_at + lane / 4 * zero_pitch;
    const StoredRows stored{{scales, scales + 8 * scale_pitch}, {zeros, zeros + 8 * zero_pitch}, k / span_k};
    // More tokens have no registers for both ways.
    if constexpr (std::is_same_v<Span, Mxfp4Span<BF16>> && tokens == 8) {
      if (SmallMxfp4Span::takes(stored)) return add_span<SmallMxfp4Span>(sums, x, k);
    }
    const Span span(p_.w, stored);
    Chunk words{};
    AW_UNROLL
    for (int first = 0; first < slices; first += Span::together) {
      Sums own = {};
      AW_UNROLL
      for (int s = first; s < first + Span::together; ++s) {
        if (s % 2 == 0) words = ptx::ldmatrix_x4<false>(weights + 16 * s);
        tile::Operand<T> w[2];
        AW_UNROLL
        for (int i = 0; i < 8; ++i) w[i / 4].word[i % 4] = span.pair(words.word[s % 2 * 2 + i / 4], i % 4, s, i / 4);
        AW_UNROLL
        for (int atom = 0; atom < atoms; ++atom) tile::Atom::multiply(own[atom], w, x[s][atom]);
      }
      AW_UNROLL
      for (int i = 0; i < 4 * atoms; ++i) {
        if constexpr (Span::scales_after) {
          sums[i / 4][i % 4] += own[i / 4][i % 4] * span.scales[i / 2 % 2][first / Span::together];
        } else {
          sums[i / 4][i % 4] += own[i / 4][i % 4];
        }
      }
    }
  }

  /// Calls `function` with a pointer to the weights' kind of span.
  template <class Function>
  AW_DEVICE void with_format(Function function) const {
    if (p_.w.group_shift == 7) return function(static_cast<Int4Span<T, 2>*>(nullptr));
    if (p_.w.group_shift == 6) return function(static_cast<Int4Span<T, 4>*>(nullptr));
    if (p_.w.format == Format::int4) return function(static_cast<Int4Span<T, 8>*>(nullptr));
    if (p_.w.format == Format::mxfp4) return function(static_cast<Mxfp4Span<T>*>(nullptr));
    function(static_cast<Nvfp4Span<T>*>(nullptr));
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
      with_format([&](auto* span) { step = multiply_run<std::remove_pointer_t<decltype(span)>>(step, x, warp); });
    }
  }

  /// Returns the first step that needs other tokens.
  template <class Span>
  AW_DEVICE Step multiply_run(Step step, const Tokens& x, int warp) {
    const int k = step.k;
    AW_ROLLED
    for (; step.tile < tiles_ && step.k == k; step = after(step), weights_.advance(), partials_.advance()) {
      Sums sums = {};
      weights_.wait_filled();
      AW_UNROLL
      for (int span = 0; span < spans; ++span) {
        if (span_start(warp, span) < p_.k - k) add_span<Span>(sums, x[span], span_start(warp, span));
      }
      weights_.release(weights_.stage());
      const sm90::Barrier stored = partials_.wait_free();
      store_sums(partial(warp), sums);
      sm90::arrive_as_warp(stored);
    }
    return step;
  }

  /// A step can be shorter than a read of the memory, so the lanes fetch those of several tiles at once.
  AW_DEVICE void fill_affines(int first_tile) const {
    constexpr int count = affine_tiles * rows / 32;
    const int lane = tile::lane_index();
    int own[count];
    AW_UNROLL
    for (int i = 0; i < count; ++i)
      own[i] = live_row({lesser(first_tile + 2 * i + lane / rows, tiles_ - 1), 0}, lane % rows);
    ChannelBatch<count> scales{p_.epilogue.channel_scale}, biases{p_.epilogue.bias};
    if (!a_.constant_weights) sm90::wait_for_earlier_kernels();
    scales.fetch(0, own);
    biases.fetch(0, own);
    __syncwarp();
    AW_UNROLL
    for (int i = 0; i < count; ++i)
      simt::store_shared(affine_base + 8 * (32 * i + lane), FloatPair{scales.at(i, 1), biases.at(i, 0)});
    __syncwarp();
  }

  AW_DEVICE void total() {
    const int row = tile::lane_index() / 4 * 2;
    float factor = 0;
    with_format([&](auto* span) { factor = 1 / std::remove_pointer_t<decltype(span)>::unit; });
    AW_ROLLED
    for (Step step; step.tile < tiles_; step = after(step), partials_.advance()) {
      if (step.tile % affine_tiles == 0 && step.k == 0) fill_affines(step.tile);
      sm90::wait_for_earlier_kernels();
      const auto two = simt::load_shared<Chunk>(affine_base + 8 * (step.tile % affine_tiles * rows + row));
      const Affine affines[2] = {{element<float>(two, 0), element<float>(two, 1)},
                                 {element<float>(two, 2), element<float>(two, 3)}};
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
        const float second = affines[1](factor * sums[i / 2][i % 2 + 2]);
        pairs[i] = {curve(affines[0](factor * sums[i / 2][i % 2])), p_.epilogue.gated ? second : curve(second)};
      }
      p_.epilogue.gated ? store_gated<T>(p_, pairs, (first_row(step) + row) / 2)
                        : store_column_pair<T>(p_, a_.output, pairs, 0, {0, 0, 0, p_.m()}, first_row(step) + row);
    }
  }

  const NibbleDecodeArguments& a_;
  const Problem& p_;
  int tiles_;
  sm90::Ring<stages> weights_{ring_base};
  sm90::Ring<2> partials_{ring_base + sm90::Ring<stages>::shared_bytes};
};

}  // namespace anywarp::gemm
