#pragma once

// Each consumer warpgroup takes 64 rows. It multiplies a block of K into fresh sums, since the unit's own are narrower
// than f32, and adds them in scaled. The other warpgroup's product hides little more than those additions, so all else
// is done while the warpgroup's own product runs.

#include "kernels/fp8_gemm/hopper_output.hpp"
#include "kernels/fp8_gemm/hopper_producers.hpp"

namespace anywarp::fp8_gemm {

template <int preset>
class Consumer {
  using L = HopperLayout<preset>;
  using Sums = float[L::width / 2];
  /// Whether a tile's last part is stored during the next tile's first product. Small tiles lose by it.
  static constexpr bool defers = L::paired;
  /// Whether a step waits for the next stage before it releases its own. Small tiles are held up by the memory.
  static constexpr bool waits_ahead = L::paired;

 public:
  AW_DEVICE Consumer(const HopperArguments& arguments, int warp) : arguments_(arguments), warp_(warp) { rewind(); }

  AW_DEVICE void consume() {
    const auto steps = L::own_steps(arguments_.problem);
    sm90::wait_for_earlier_kernels();
    for (;; works_.advance()) {
      works_.wait_filled();
      const auto parts = simt::shuffle(simt::load_shared<Work>(L::record(works_.stage())).parts, 0);
      if (parts == 0) break;
      if (L::parts > 1 && parts > 1) {
        multiply<L::parts>(steps.end - steps.first);
      } else {
        multiply<1>(steps.end - steps.first);
      }
      owed_ = works_.stage();
      if (!defers && (L::k_parts == 1 || L::merge().merge(last_, warp_))) store_owed(L::output_base);
    }
    if (defers && owed_ >= 0) {
      // The first part may not have left its room yet, and the ring is no longer needed.
      if (L::parts > 1) ring_.wait_free();
      store_owed(L::parts > 1 ? ring_.stage() * L::stage_bytes : L::output_base);
    }
    L::Output::finish();
  }

 private:
  struct Scales {
    float a[2];  // Of the thread's two rows.
    float b[L::grains];

    /// sums += block · scales, or just = for the step that `opens` a tile.
    template <bool opens>
    AW_DEVICE void add(Sums& sums, const Sums& block, int part) const {
      AW_UNROLL
      for (int i = 0; i < L::width / 2; ++i) {
        const float factor = a[i / 2 % 2] * b[(part * L::width + 2 * i) / L::grain];
        sums[i] = opens ? block[i] * factor : sums[i] + block[i] * factor;
      }
      sm90::pin(sums);
    }
  };

  AW_DEVICE Scales load_scales() const {
    const int base = L::scales(ring_.stage());
    const int own = base + 4 * (16 * warp_ + tile::lane_index() / 4);
    Scales scales{{simt::load_shared<float>(own), simt::load_shared<float>(own + 32)}, {}};
    AW_UNROLL
    for (int i = 0; i < L::grains; ++i) scales.b[i] = simt::load_shared<float>(base + L::b_scales_at + 4 * i);
    return scales;
  }

  AW_DEVICE void take_next_scales(bool waits = true) {
    if (waits) ring_.wait_filled();
    next_ = load_scales();
  }

  /// At the ring's first stage. The compiler then knows the addresses of those that follow.
  AW_DEVICE void rewind() {
    ring_.assume_first_stage();
    a_ = sm90::SharedOperand::at(warp_ / 4 * 64 * scale_block);
    b_ = sm90::SharedOperand::at(L::a_bytes);
  }

  AW_DEVICE void advance() {
    ring_.advance();
    const int apart = ring_.stage() == 0 ? (1 - L::stages) * L::stage_bytes : L::stage_bytes;
    a_ = a_.advanced(apart);
    b_ = b_.advanced(apart);
  }

  /// A tile of two parts has two steps at least.
  template <int parts>
  AW_DEVICE void multiply(int steps) {
    Sums first;
    step<parts, /*opens=*/true, /*closes=*/false>(first, parts > 1 || steps > 1);
    AW_ROLLED
    for (int left = steps - parts; left > 0;) {
      if (parts > 1 && ring_.stage() == 0 && left >= L::stages) {
        AW_ROLLED
        do {
          rewind();
          AW_UNROLL
          for (int stage = 0; stage < L::stages; ++stage) step<parts, false, false>(first, true);
          left -= L::stages;
        } while (left >= L::stages);
      } else {
        --left;
        step<parts, false, false>(first, parts > 1 || left > 0);
      }
    }
    if constexpr (parts > 1) step<parts, /*opens=*/false, /*closes=*/true>(first, false);
  }

  template <int parts, bool opens, bool closes>
  AW_DEVICE void step(Sums& first, bool has_next) {
    if (opens || (!waits_ahead && !has_scales_)) take_next_scales();
    Scales scales = next_;
    Sums block;
    if constexpr (parts > 1) {
      start_product(block, 0);
      finish_product(block);
      scales.template add<opens>(first, block, 0);
    }
    start_product(block, parts - 1);
    if (opens && defers && owed_ >= 0) store_owed(L::output_base);
    if (closes) PartOutput<preset>::store(arguments_, first, L::record(works_.stage()), false, warp_, L::output_base);
    if ((opens && defers) || closes) scales = load_scales();  // The stores needed their registers.
    const int stage = ring_.stage();
    advance();
    has_scales_ = has_next && (waits_ahead || ring_.is_filled());
    if (has_scales_) take_next_scales(/*waits=*/waits_ahead);
    finish_product(block);
    L::paired ? ring_.release_to_pair(stage) : ring_.release(stage);
    scales.template add<opens>(last_, block, parts - 1);
  }

  AW_DEVICE void start_product(Sums& block, int part) const {
    sm90::pin(block);
    sm90::begin_products();
    AW_UNROLL
    for (int k = 0; k < scale_block; k += 32)
      sm90::multiply_fp8(block, a_.advanced(k), b_.advanced(part * L::part_bytes + k), k > 0);
    sm90::commit_products();
  }

  static AW_DEVICE void finish_product(Sums& block) {
    sm90::wait_products<0>();
    sm90::pin(block);
  }

  AW_DEVICE void store_owed(int room) {
    PartOutput<preset>::store(arguments_, last_, L::record(owed_), true, warp_, room);
    works_.release(owed_);
  }

  const HopperArguments& arguments_;
  int warp_;
  typename L::Ring ring_{L::ring_base};
  typename L::Works works_{L::works_base};
  sm90::SharedOperand a_{}, b_{};
  Scales next_{};
  bool has_scales_ = false;
  Sums last_ = {};  // Of a tile's last part.
  int owed_ = -1;   // The record of the tile that those belong to.
};

template <int preset>
struct HopperKernel {
  using Layout = HopperLayout<preset>;
  static constexpr int consumers = Layout::warps / 4;
  using Roles =
      sm90::Roles<consumers, (consumers > 1 && Layout::width * (Layout::parts + 1) > 256), /*producer_warps=*/3>;
  static constexpr int threads = Roles::threads, blocks_per_multiprocessor = 1, shared_bytes = Layout::shared_bytes;

  static AW_DEVICE void run(const HopperArguments& arguments) {
    constexpr int warps = Layout::warps;
    const auto warp = static_cast<int>(simt::shuffle(tile::warp_index(), 0));
    if (simt::thread_index() == 0) {
      for (const sm90::TensorMap* map : {&arguments.a, &arguments.b}) sm90::prefetch_map(*map);
      if (arguments.staged_stores) sm90::prefetch_map(arguments.out);
      if (Layout::k_parts > 1) Layout::merge().init();
      typename Layout::Works(Layout::works_base).init(warps + 2);
      typename Layout::Ring(Layout::ring_base).init(Layout::paired ? 2 * warps : warps, /*producer_arrivals=*/1 + 32);
    }
    simt::barrier();
    if (Layout::config.cluster > 1) sm90::cluster_barrier();
    sm90::let_next_kernel_start();
    if (warp >= warps) {
      Roles::become_producer();
      if (warp == warps) Producers<preset>::fetch_tiles(arguments);
      if (warp == warps + 1) Producers<preset>::fetch_scales(arguments);
      if (warp == warps + 2) Producers<preset>::find_work(arguments);
    } else {
      Roles::become_consumer();
      Consumer<preset>(arguments, warp).consume();
    }
  }
};

}  // namespace anywarp::fp8_gemm
