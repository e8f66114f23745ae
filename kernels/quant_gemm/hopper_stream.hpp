#pragma once

// For a few tokens. The warps of a persistent block share out K and keep their part of the tokens in registers, so that
// nothing but weights passes through the ring. A stage is 16 whole rows, which the memory reads fastest.

#include "backends/cuda/sm90/ring.hpp"
#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/quant_gemm/groups.hpp"

namespace anywarp::quant_gemm {

struct StreamArguments {
  GroupedProblem problem;
  int blocks;
  int stages;
  int row_pitch;  // In a stage.
  int knobs;
};

struct StreamShape {
  static constexpr int rows = 16, warps = 16, warp_k = 256, slice = 32;
  /// A longer K is taken a *panel* at a time, over a *run* of tiles whose totals wait in shared memory.
  static constexpr int panel_k = warps * warp_k, run_tiles = 8;
};

template <class T, int bits, int tokens>
class StreamKernel : StreamShape {
  using Memory = tile::GlobalMemory;
  static constexpr int atoms = tokens / 8, slices = warp_k / slice, outputs = rows * tokens, most_stages = 4;

  // The partial sums and the scales have two places each, so that a step needs one barrier.
  static constexpr int partial_base = 128, partial_bytes = warps * 4 * outputs;
  static constexpr int total_base = partial_base + 2 * partial_bytes, table_base = total_base + run_tiles * 4 * outputs;
  static constexpr int table_pitch = 8 * rows + 16, table_bytes = bits == 4 ? panel_k / slice * table_pitch : 0;
  static constexpr int stage_base = table_base + 2 * table_bytes;

 public:
  static constexpr int threads = 32 * warps, blocks_per_multiprocessor = 1, shared_bytes = 227 * KiB;

  static StreamArguments arguments_for(const GroupedProblem& p, const DeviceInfo& device) {
    // Padded, so that eight rows lie in different banks.
    const int pitch = lesser(p.k, +panel_k) * bits / 8 + 16;
    return {p, lesser(ceil_div(p.n(), +rows), device.multiprocessors),
            lesser((shared_bytes - stage_base) / (rows * pitch), +most_stages), pitch};
  }

  static AW_DEVICE void run(const StreamArguments& arguments) { StreamKernel(arguments).stream(); }

 private:
  /// One tile of the block's over one panel.
  struct Step {
    int tile = 0;
    int k = 0;
  };

  /// A group's scale and zero as they were loaded, so that nothing waits for them before the step ends.
  struct RawScale {
    u32 scale, zero;
  };

  /// The same for a lane's two rows, ready for use.
  struct alignas(16) Scales {
    struct alignas(8) Row {
      float scale;
      u32 offset;
    } row[2];
  };

  /// A pair of halves whose last bits count ones.
  static constexpr u32 counting = std::is_same_v<T, F16> ? 0x64006400U : 0x43004300U;

  AW_DEVICE explicit StreamKernel(const StreamArguments& arguments)
      : a_(arguments),
        p_(arguments.problem),
        warp_(tile::Warp::of_lane(tile::warp_index(), 0)),
        tiles_(ceil_div(ceil_div(p_.n(), +rows) - simt::block_index(), a_.blocks)) {}

  AW_DEVICE void stream() {
    if (simt::thread_index() < a_.stages) {
      filled(simt::thread_index()).init(1);
      sm90::publish_barriers();
    }
    sm90::let_next_kernel_start();
    Step ahead;
    for (int stage = 0; stage < a_.stages; ++stage, ahead = after(ahead)) {
      if (a_.knobs & 1) continue;
      if (warp_ == 0) for_own_row(ahead, [](const char* row, int bytes) { sm90::prefetch_bytes(row, bytes, once()); });
      prefetch_scales(ahead);
    }
    sm90::wait_for_earlier_kernels();
    __syncwarp();
    Step step;
    for (int stage = 0; warp_ == 0 && stage < a_.stages; ++stage, step = after(step)) fetch(step, stage);
    step = {};
    const RawScale first = load_scale(step, 0);
    load_tokens(0);
    store_scales(step, first, 0);
    simt::barrier();

    u32 parity = 0;
    AW_ROLLED
    for (int stage = 0, place = 0; step.tile < tiles_; place ^= 1) {
      const Step next = after(step);
      const RawScale raw = load_scale(next, 0);
      const RawScale column = load_column(step);
      if (multiplies(step.k)) {
        filled(stage).wait(parity);
        multiply(stage, place);
      }
      if (next.k != step.k && next.tile < tiles_) load_tokens(next.k);
      store_scales(next, raw, place ^ 1);
      simt::barrier();
      if (warp_ == 0) fetch(ahead, stage);
      prefetch_scales(ahead);
      if (warp_ >= warps - tokens / 2) total(step, place, column);
      step = next;
      ahead = after(ahead);
      stage = stage + 1 == a_.stages ? 0 : stage + 1;
      parity ^= stage == 0 ? 1U : 0U;
    }
  }

  static AW_DEVICE sm90::Barrier filled(int stage) { return {ptx::shared_address(8 * stage)}; }
  static AW_DEVICE sm90::CachePolicy once() { return sm90::CachePolicy::of(/*used_once=*/true); }

  AW_DEVICE Step after(Step step) const {
    if (step.tile + 1 < tiles_ && (step.tile + 1) % run_tiles != 0) return {step.tile + 1, step.k};
    if (step.tile < tiles_ && !is_last_panel(step)) return {step.tile & -run_tiles, step.k + panel_k};
    return {step.tile + 1, 0};
  }

  AW_DEVICE bool is_last_panel(Step step) const { return p_.k - step.k <= panel_k; }
  AW_DEVICE bool multiplies(int k) const { return warp_ * warp_k < p_.k - k; }
  AW_DEVICE int first_row(Step step) const { return (step.tile * a_.blocks + simt::block_index()) * rows; }
  /// Rows past the last repeat it.
  AW_DEVICE int live_row(Step step, int row) const { return lesser(first_row(step) + row, p_.n() - 1); }
  AW_DEVICE int row_bytes(Step step) const { return lesser(p_.k - step.k, +panel_k) / (8 / bits); }
  AW_DEVICE int row_offset(int stage, int row) const { return stage_base + (stage * rows + row) * a_.row_pitch; }

  template <class Function>
  AW_DEVICE void for_own_row(Step step, Function function) const {
    if (step.tile < tiles_ && tile::lane_index() < rows)
      function(p_.w.row(live_row(step, tile::lane_index())) + step.k / (8 / bits), row_bytes(step));
  }

  /// By one whole warp.
  AW_DEVICE void fetch(Step step, int stage) const {
    if (step.tile < tiles_ && tile::lane_index() == 0) filled(stage).arrive_expecting(rows * row_bytes(step));
    __syncwarp();
    for_own_row(step, [&](const char* row, int bytes) {
      sm90::load_bytes(row_offset(stage, tile::lane_index()), row, bytes, filled(stage), once());
    });
  }

  /// In the order of k in which a lane gets the weights.
  AW_DEVICE void load_tokens(int k) {
    if (!multiplies(k)) return;
    const int t = tile::lane_index() % 4;
    AW_UNROLL
    for (int atom = 0; atom < atoms; ++atom) {
      const char* own = p_.x.row(lesser(8 * atom + tile::lane_index() / 4, p_.m() - 1)) + 2 * i64{k + warp_ * warp_k};
      AW_UNROLL
      for (int s = 0; s < slices; ++s, own += 2 * slice) {
        if constexpr (bits == 4) {
          const auto x = Memory::load<Chunk>(own + 16 * t);
          x_[s][atom] = {{ptx::prmt(x.word[0], x.word[2], 0x5410), ptx::prmt(x.word[0], x.word[2], 0x7632),
                          ptx::prmt(x.word[1], x.word[3], 0x5410), ptx::prmt(x.word[1], x.word[3], 0x7632)}};
        } else {
          const auto low = Memory::load<std::uint64_t>(own + 8 * t);
          const auto high = Memory::load<std::uint64_t>(own + 32 + 8 * t);
          x_[s][atom] = {{static_cast<u32>(low), static_cast<u32>(low >> 32), static_cast<u32>(high),
                          static_cast<u32>(high >> 32)}};
        }
      }
    }
  }

  /// The table has an entry for each 128 of K, or for each group if those are smaller. A warp fills one row's.
  AW_DEVICE int entry_shift() const { return lesser(p_.group_shift, 7); }
  AW_DEVICE int group_at(Step step, int pass) const {
    return (step.k + lesser((32 * pass + tile::lane_index()) << entry_shift(), p_.k - step.k - 1)) >> p_.group_shift;
  }

  static AW_DEVICE u32 load_raw(const void* address, DType dtype) {
    return dtype == DType::f32 ? Memory::load<u32>(address) : Memory::load<u16>(address);
  }
  static AW_DEVICE float widened(u32 raw, DType dtype) {
    return dtype == DType::f32 ? bit_cast<float>(raw) : to_float(T{static_cast<u16>(raw)});
  }

  AW_DEVICE void prefetch_scales(Step step) const {
    if (bits == 8 || step.tile >= tiles_) return;
    sm90::prefetch_line(p_.scales.at(0, live_row(step, warp_), group_at(step, 0)));
    if (p_.zeros.data != nullptr) sm90::prefetch_line(p_.zeros.at(0, live_row(step, warp_), group_at(step, 0)));
  }

  AW_DEVICE RawScale load_scale(Step step, int pass) const {
    if (bits == 8 || step.tile >= tiles_) return {};
    const int row = live_row(step, warp_);
    return {load_raw(p_.scales.at(0, row, group_at(step, pass)), p_.scale.dtype),
            p_.zeros.data != nullptr ? Memory::load<u8>(p_.zeros.at(0, row, group_at(step, pass))) : 8U};
  }

  AW_DEVICE void store_scales(Step step, RawScale raw, int place) const {
    AW_ROLLED
    for (int pass = 0; pass << entry_shift() < (bits == 4 ? 128 : 0); ++pass) {
      if (pass > 0) raw = load_scale(step, pass);
      simt::store_shared(table_base + place * table_bytes + (32 * pass + tile::lane_index()) * table_pitch +
                             warp_ % 8 * 16 + warp_ / 8 * 8,
                         typename Scales::Row{widened(raw.scale, p_.scale.dtype),
                                              (counting | 0x80008000U) + lesser(raw.zero, 128U) * 0x10001U});
    }
  }

  /// The scale and the bias of the row that this thread totals.
  AW_DEVICE RawScale load_column(Step step) const {
    if (warp_ < warps - tokens / 2) return {};
    const auto load = [&](const FloatVector& from) {
      const i64 index = live_row(step, tile::lane_index() % rows) * from.stride;
      return load_raw(static_cast<const char*>(from.data) + (from.dtype == DType::f32 ? 4 : 2) * index, from.dtype);
    };
    return {bits == 8 ? load(p_.scale) : 0, p_.bias.data != nullptr ? load(p_.bias) : 0};
  }

  /// Less their zero, weights are exact as halves.
  static AW_DEVICE tile::Operand<T> from_nibbles(u32 word, u32 offset) {
    constexpr u32 ones = std::is_same_v<T, F16> ? 0x3c003c00U : 0x3f803f80U;
    tile::Operand<T> halves;
    AW_UNROLL
    for (int i = 0; i < 4; ++i)
      halves.word[i] = ptx::fma_pair<T>(ptx::select_bits(0x000f000fU, word >> 4 * i, counting), ones, offset);
    return halves;
  }

  /// `together` slices share their scales.
  template <int together>
  AW_DEVICE void add_nibbles(float (&sums)[atoms][4], int weights, int table) const {
    Chunk words{};
    AW_UNROLL
    for (int first = 0; first < slices; first += together) {
      const auto own = simt::load_shared<Scales>(table + (first * slice >> (together == 4 ? 7 : entry_shift())) * table_pitch);
      float unscaled[atoms][4] = {};
      AW_UNROLL
      for (int s = first; s < first + together; ++s) {
        if (s % 2 == 0) words = ptx::ldmatrix_x4<false>(weights + 16 * s);
        const tile::Operand<T> w[2] = {from_nibbles(words.word[s % 2 * 2], own.row[0].offset),
                                       from_nibbles(words.word[s % 2 * 2 + 1], own.row[1].offset)};
        AW_UNROLL
        for (int atom = 0; atom < atoms; ++atom) tile::Atom::multiply(unscaled[atom], w, x_[s][atom]);
      }
      AW_UNROLL
      for (int i = 0; i < 4 * atoms; ++i) sums[i / 4][i % 4] += unscaled[i / 4][i % 4] * own.row[i / 2 % 2].scale;
    }
  }

  AW_DEVICE void add_bytes(float (&sums)[atoms][4], int weights) const {
    AW_UNROLL
    for (int s = 0; s < slices; ++s) {
      const Chunk words = ptx::ldmatrix_x4<false>(weights + slice * s);
      const tile::Operand<T> w[2] = {tile::operand_from_int8<T>(words.word[0], words.word[2]),
                                     tile::operand_from_int8<T>(words.word[1], words.word[3])};
      AW_UNROLL
      for (int atom = 0; atom < atoms; ++atom) tile::Atom::multiply(sums[atom], w, x_[s][atom]);
    }
  }

  /// Of the four sums of a pair of tokens and of rows `row` and `row + 8`. Neither side has bank conflicts.
  static AW_DEVICE int partial_offset(int pair, int row) { return 128 * pair + 16 * (row ^ pair % 4 * 2); }

  AW_DEVICE void multiply(int stage, int place) const {
    const int lane = tile::lane_index();
    const int weights = row_offset(stage, lane % rows) + warp_ * warp_k * bits / 8 + lane / rows * 16;
    float sums[atoms][4] = {};
    if constexpr (bits == 8) {
      add_bytes(sums, weights);
    } else {
      const int table =
          table_base + place * table_bytes + (warp_ * warp_k >> entry_shift()) * table_pitch + lane / 4 * 16;
      entry_shift() == 7 ? add_nibbles<4>(sums, weights, table) : add_nibbles<1>(sums, weights, table);
    }
    AW_UNROLL
    for (int atom = 0; atom < atoms; ++atom) {
      simt::store_shared(
          partial_base + place * partial_bytes + warp_ * 4 * outputs + partial_offset(4 * atom + lane % 4, lane / 4),
          float4{sums[atom][0], sums[atom][1], sums[atom][2], sums[atom][3]});
    }
  }

  /// By the last warps, which a short K leaves idle. Each has a pair of tokens.
  AW_DEVICE void total(Step step, int place, RawScale column) const {
    const int pair = warps - 1 - warp_;
    if (2 * pair >= p_.m()) return;
    const int row = tile::lane_index() % rows;
    const int token = 2 * pair + tile::lane_index() / rows;
    const int own = partial_offset(pair, row % 8) + row / 8 * 8 + token % 2 * 4;
    const int kept = total_base + step.tile % run_tiles * 4 * outputs + own;
    float sum = step.k > 0 ? simt::load_shared<float>(kept) : 0;
    AW_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      if (warp * warp_k < p_.k - step.k)
        sum += simt::load_shared<float>(partial_base + place * partial_bytes + warp * 4 * outputs + own);
    }
    if (!is_last_panel(step)) return simt::store_shared(kept, sum);

    const int n = first_row(step) + row;
    const float value =
        Affine{bits == 8 ? widened(column.scale, p_.scale.dtype) : 1, widened(column.zero, p_.bias.dtype)}(sum);
    if (p_.keeps_peaks()) {
      const u32 peak = tile::reduce_lanes<rows - 1>(n < p_.n() ? rank_of(value) : 0, tile::Max{});
      if (row == 0 && token < p_.m()) Memory::store(p_.peak(token, n / rows), peak);
    } else if (n < p_.n() && token < p_.m()) {
#ifdef __CUDA_ARCH__
      if (a_.knobs & 14) {
        if ((a_.knobs & 8) && (a_.knobs & 16)) return;
        std::uint64_t policy;
        if (a_.knobs & 2) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
        else asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
        if (p_.out.dtype != DType::f32) {
        asm volatile("st.global.L2::cache_hint.b16 [%0], %1, %2;" ::"l"(static_cast<T*>(p_.out.data) + token * p_.out.stride + n), "h"(narrow<T>(value).bits), "l"(policy) : "memory");
        return;}
      }
#endif
      p_.out.store<T, Memory>(token, n, value);
    }
  }

  const StreamArguments& a_;
  const GroupedProblem& p_;
  int warp_;
  int tiles_;
  tile::Operand<T> x_[slices][atoms];
};

}  // namespace anywarp::quant_gemm
