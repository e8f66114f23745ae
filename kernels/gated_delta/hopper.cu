// The scan of the chunked form on wgmma: see chunks.hpp and state_rows.hpp. One warpgroup keeps 64 rows of a state in
// its accumulators, and a producer warp brings it each chunk's vectors and records by TMA.

#include "backends/cuda/sm90/ring.hpp"
#include "kernels/gated_delta/state_rows.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace gated_delta {

struct NativeArguments {
  sm90::TensorMap k, q, v, records;
  Slab slab;
};

inline constexpr int native_depth = 128, native_rows = 64;

template <int stages>
class NativeScanKernel {
  static constexpr int depth = native_depth, rows = native_rows;
  using T = BF16;
  using Columns = WarpRows<chunk_tokens>;
  using State = WarpRows<depth>;
  static constexpr int consumer_warps = 4;
  using Ring = sm90::Ring<stages>;

  // A stage has a box of keys and one of queries for each half of their elements, a box of values, and the records
  // piece by piece.
  static constexpr int box_bytes = chunk_tokens * sm90::box_row_bytes, piece_bytes = 16 * chunk_tokens;
  static constexpr int half_bytes = 2 * box_bytes, values_at = 4 * box_bytes, records_at = 5 * box_bytes;
  static constexpr int factors_at = records_at + matrix_pieces * piece_bytes;
  static constexpr int stage_bytes = records_at + record_pieces * piece_bytes;
  // A warp transposes its outputs eight rows at a time, half the banks apart.
  static constexpr int output_pitch = piece_bytes + 64, output_base = stages * stage_bytes;
  static constexpr int ring_base = output_base + 2 * consumer_warps * output_pitch;
  static_assert(stage_bytes % 1024 == 0);

 public:
  static constexpr int threads = 32 * (consumer_warps + 1), blocks_per_multiprocessor = stages > 4 ? 1 : 2;
  static constexpr int shared_bytes = ring_base + Ring::shared_bytes;

  static AW_DEVICE void run(const NativeArguments& a) {
    const Ring ring(ring_base);
    if (simt::thread_index() == 0) {
      for (const sm90::TensorMap* map : {&a.k, &a.q, &a.v, &a.records}) sm90::prefetch_map(*map);
      ring.init(consumer_warps);
    }
    simt::barrier();
    sm90::let_next_kernel_start();
    sm90::wait_for_earlier_kernels();
    Scan own = Scan::of<tile::GlobalMemory>(a.slab, rows);
    // ptxas serialises wgmma in a branch that it cannot prove to be uniform.
    own.chunks = tile::Warp::of_lane(own.chunks, 0);
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (own.chunks == 0) return;
    warp == consumer_warps ? produce(a, own, ring) : consume(a.slab, own, ring, warp);
  }

 private:
  static AW_DEVICE void produce(const NativeArguments& a, const Scan& own, Ring ring) {
    if (!sm90::elect_one()) return;
    const auto policy = sm90::CachePolicy::of(sm90::Eviction::normal);
    const int key_head = own.head / a.slab.p.group;
    AW_ROLLED
    for (int chunk = 0; chunk < own.chunks; ++chunk, ring.advance()) {
      const sm90::Barrier filled = ring.acquire(stage_bytes);
      const int base = ring.stage() * stage_bytes;
      const int token = own.token(chunk);
      for (int box = 0; box < 2; ++box) {
        sm90::load_box(base + box * half_bytes, {a.k, token, 64 * box, key_head}, filled, policy);
        sm90::load_box(base + box * half_bytes + box_bytes, {a.q, token, 64 * box, key_head}, filled, policy);
      }
      sm90::load_box(base + values_at, {a.v, token, own.row, own.head}, filled, policy);
      sm90::load_box(base + records_at, {a.records, 0, 4 * (token - a.slab.first), own.head}, filled, policy);
    }
  }

  template <class Sums>
  static AW_DEVICE auto& flat(Sums& sums) {
    return reinterpret_cast<float(&)[Sums::registers]>(sums.atom);
  }

  /// As wgmma's A operands, with each sum passed through `function(slot, sum)`.
  template <class Half, class Sums, class Function>
  static AW_DEVICE void pack(u32 (&operands)[Sums::registers / 8][4], Sums& sums, Function function) {
    AW_UNROLL
    for (int i = 0; i < Sums::registers / 2; ++i)
      operands[i / 4][i % 4] =
          narrow_pair<Half>(function(i % 2, flat(sums)[2 * i]), function(i % 2, flat(sums)[2 * i + 1]));
    AW_UNROLL
    for (auto& operand : operands) sm90::pin(operand);
  }

  /// Starts sums = state · (the keys, and then the queries)ᵀ.
  static AW_DEVICE void multiply_vectors(WarpRows<2 * chunk_tokens>& sums, const u32 (&state)[depth / 16][4],
                                         int base) {
    const auto first = sm90::SharedOperand::at(base);
    AW_UNROLL
    for (int step = 0; step < depth / 16; ++step)
      sm90::multiply<T>(flat(sums), state[step], first.advanced(step / 4 * half_bytes + step % 4 * 32), step > 0);
    sm90::commit_products();
  }

  /// Starts sums = operand · (A⁻¹ or P)ᵀ, whose pieces start at `matrix`.
  static AW_DEVICE void multiply_matrix(Columns& sums, const u32 (&operand)[2][4], int matrix) {
    // The descriptor's distance between the two pieces of a step grows from 128 bytes to a piece's.
    const sm90::SharedOperand first{sm90::SharedOperand::unswizzled_at(matrix, 128).descriptor +
                                    (((piece_bytes - 128) >> 4) << 16)};
    AW_UNROLL
    for (int step = 0; step < 2; ++step)
      sm90::multiply<F16>(flat(sums), operand[step], first.advanced(2 * step * piece_bytes), step > 0);
    sm90::commit_products();
  }

  /// The tokens after a sequence's last belong to others, and 0 · NaN is NaN.
  static AW_DEVICE void zero_dead_tokens(int base, int live) {
    AW_ROLLED
    for (int at = 16 * simt::thread_index(); at < stage_bytes; at += 16 * sm90::warpgroup_threads) {
      if ((at < records_at ? at / sm90::box_row_bytes : at / 16) % chunk_tokens >= live)
        simt::store_shared(base + at, Chunk{});
    }
    sm90::publish_shared_writes();
    sm90::wait_at(1, sm90::warpgroup_threads);
  }

  static AW_DEVICE void consume(const Slab& slab, const Scan& own, Ring ring, int warp) {
    const int lane = tile::lane_index();
    const int row = own.row + 16 * warp;
    const auto as_it_is = [](int /*slot*/, float sum) { return sum; };
    State state;
    load_state(slab.p, state, row, [&](int index) { return own.source(slab, index); });
    WarpRows<2 * chunk_tokens> recalled;
    Columns updates;
    Columns within;
    int chunk = 0;
    AW_ROLLED
    do {
      const int base = ring.stage() * stage_bytes;
      const int live = lesser(own.live(chunk), +chunk_tokens);
      const auto factor_at = [&](int j, int v) {
        return base + factors_at + 16 * (8 * j + tile::Atom::c_col(lane, v));
      };
      const auto column = [&](int j, int v) { return simt::load_shared<ColumnFactors>(factor_at(j, v)); };
      u32 halves[depth / 16][4];
      pack<T>(halves, state, as_it_is);
      ring.wait_filled();
      if (tile::Warp::of_lane(live, 0) < chunk_tokens) zero_dead_tokens(base, live);
      sm90::begin_products();
      multiply_vectors(recalled, halves, base);

      const float decay =
          power_of_two(simt::load_shared<UpdateFactors>(base + factors_at + piece_bytes + 16 * (live - 1)).log_decay);
      for_each_sum(state, [&](int /*slot*/, int /*j*/, int /*v*/, float& sum) { sum *= decay; });
      sm90::pin(flat(state));
      const Chunk values[] = {ptx::ldmatrix_x4<true>(base + values_at + sm90::box_offset(lane, 2 * warp)),
                              ptx::ldmatrix_x4<true>(base + values_at + sm90::box_offset(lane, 2 * warp + 1))};
      FloatPair weights[Columns::col_atoms][2];  // Of the value and of what is recalled.
      AW_UNROLL
      for (int i = 0; i < 2 * Columns::col_atoms; ++i)
        weights[i / 2][i % 2] = simt::load_shared<FloatPair>(factor_at(i / 2, i % 2));
      sm90::wait_products<0>();
      sm90::pin(flat(recalled));
      Columns residuals;
      for_each_sum(residuals, [&](int slot, int j, int v, float& sum) {
        sum = weights[j][v % 2].first * element<T>(values[slot], 2 * j + v % 2) -
              weights[j][v % 2].second * recalled.atom[0][j][v];
      });
      const auto lift = Lift<F16>::of(residuals);
      u32 operand[2][4];
      pack<F16>(operand, residuals, [&](int slot, float sum) { return sum * lift.up(slot); });
      sm90::begin_products();
      multiply_matrix(updates, operand, base + records_at);

      float to_end[Columns::col_atoms][2];
      AW_UNROLL
      for (int i = 0; i < 2 * Columns::col_atoms; ++i)
        to_end[i / 2][i % 2] = simt::load_shared<float>(factor_at(i / 2, i % 2) + piece_bytes);
      sm90::wait_products<0>();
      sm90::pin(flat(updates));
      Columns weighted;
      for_each_sum(weighted, [&](int slot, int j, int v, float& sum) {
        sum = updates.atom[0][j][v] * lift.down(slot) * to_end[j][v % 2];
      });
      u32 high[2][4];
      u32 low[2][4];
      pack<F16>(operand, updates, as_it_is);
      pack<T>(high, weighted, [](int /*slot*/, float sum) { return high_part(sum); });
      pack<T>(low, weighted, [](int /*slot*/, float sum) { return sum - high_part(sum); });
      sm90::begin_products();
      multiply_matrix(within, operand, base + records_at + matrix_pieces / 2 * piece_bytes);
      AW_UNROLL
      for (int step = 0; step < 2; ++step) {
        const auto keys = sm90::SharedOperand::transposed_at(base + 16 * step * sm90::box_row_bytes, half_bytes);
        sm90::multiply_transposed<T>(flat(state), high[step], keys);
        sm90::multiply_transposed<T>(flat(state), low[step], keys);
      }
      sm90::commit_products();

      sm90::wait_products<1>();
      sm90::pin(flat(within));
      Columns results;
      for_each_sum(results, [&](int slot, int j, int v, float& sum) {
        sum = column(j, v).out * (column(j, v).queried * recalled.atom[0][Columns::col_atoms + j][v] +
                                  lift.down(slot) * within.atom[0][j][v]);
      });
      store_outputs(slab.p, own, chunk, warp, results);
      sm90::wait_products<0>();
      sm90::pin(flat(state));
      ring.release(ring.stage());
      ring.advance();
    } while (++chunk < own.chunks);
    store_state(slab.p, state, row, 0, [&](int index) { return own.target(slab, index); });
  }

  static AW_DEVICE void store_outputs(const Problem& p, const Scan& own, int chunk, int warp, const Columns& results) {
    const int lane = tile::lane_index();
    const int base = output_base + 2 * warp * output_pitch;
    AW_UNROLL
    for (int slot = 0; slot < 2; ++slot) {
      Chunk pairs;
      AW_UNROLL
      for (int j = 0; j < 4; ++j)
        pairs.word[j] = narrow_pair<T>(results.atom[0][j][2 * slot], results.atom[0][j][2 * slot + 1]);
      sm90::store_matrices<true>(base + slot * output_pitch + 16 * lane, pairs);
    }
    __syncwarp();
    char* target = p.out.at(own.token(chunk) + lane / 2, own.head) + 2 * (own.row + 16 * warp) + 16 * (lane % 2);
    AW_UNROLL
    for (int first = 0; first < chunk_tokens; first += 16) {
      const auto piece = simt::load_shared<Chunk>(base + lane % 2 * output_pitch + 16 * (first + lane / 2));
      if (first + lane / 2 < own.live(chunk)) simt::store_global(target + first * p.out.group_pitch, piece);
    }
  }
};

namespace {

Tensor by_head(const Tensor& own) {
  return {own.data(),
          own.dtype(),
          {own.shape(1), own.shape(0), own.shape(2)},
          {own.stride(1), own.stride(0), 1},
          own.device()};
}

void launch_scan(const GatedDelta& op, const Slab& slab, const LaunchContext& context) {
  const auto map = [](const Tensor& own) { return sm90::map_matrices(by_head(own), chunk_tokens); };
  const Tensor records(slab.records, DType::f32, {slab.p.heads, record_pieces, 4 * i64{slab.capacity}}, op.q.device());
  const NativeArguments arguments{map(op.k), map(op.q), map(op.v),
                                  sm90::map_matrices(records, record_pieces, 16 * chunk_tokens), slab};
  const auto blocks = static_cast<int>(slab.scan_blocks());
  // Blocks that start early crowd into the first SMs to fall free. A fifth stage leaves room for only one in each.
  blocks <= context.device.multiprocessors ? sm90::launch<NativeScanKernel<5>>(context.stream, blocks, arguments)
                                           : sm90::launch<NativeScanKernel<4>>(context.stream, blocks, arguments);
}

}  // namespace
}  // namespace gated_delta

template <>
std::vector<Variant> native_variants<GatedDelta>() {
  using namespace gated_delta;
  Variant variant = chunked_variant("native.chunked", native_rows, launch_scan);
  variant.shared_bytes = NativeScanKernel<5>::shared_bytes;
  variant.declines = [general = variant.declines](const GatedDelta& op) -> const char* {
    if (op.q.dtype() != DType::bf16 || op.step_slots.present()) return "it takes bf16, and no step_slots";
    if (op.q.shape(2) != native_depth || op.v.shape(2) % native_rows != 0)
      return "it takes keys of 128, and values of a multiple of 64";
    for (const Tensor* tensor : {&op.q, &op.k, &op.v}) {
      if (!sm90::can_map(by_head(*tensor))) return "TMA cannot address q, k or v";
    }
    return general(OpRef{&op});
  };
  return {variant};
}

}  // namespace anywarp
