#pragma once

// The GEMV's rows of x in shared memory, as its lanes read them: step after step, with zeros past K. Four lanes share
// a row of weights, and each has whole chunks of it.

#include "backends/divisor.hpp"
#include "backends/tile/fp8_conversion.hpp"
#include "backends/tile/nibble_order.hpp"
#include "backends/tile/sums.hpp"
#include "kernels/gemm/problem.hpp"
#include "platform.hpp"

namespace anywarp::gemm::tiled {

/// It keeps a model's small activations exact in f16.
inline constexpr float f16_lift = 256;

/// Of bf16. Returns whether that was exact.
AW_DEVICE bool lift_to_f16(Chunk& values) {
  const Chunk given = values;
  bool is_exact = true;
  AW_UNROLL
  for (int i = 0; i < 8; ++i) {
    const auto value = [&](int own) { return f16_lift * element<BF16>(given, own); };
    if (i % 2 == 0) values.word[i / 2] = narrow_pair<F16>(value(i), value(i + 1));
    is_exact &= element<F16>(values, i) * (1 / f16_lift) == element<BF16>(given, i);
  }
  return is_exact;
}

template <class T, int bits>
struct GemvShape {
  static constexpr int threads = 256, warps = threads / tile::lanes, row_pairs = tile::lanes / 4;
  /// In an m16n8 MMA, lane t of a row accumulates column 2t. Where that column is zero outside the lane's own values
  /// of k, it becomes the lane's own dot product. Other chips take FMAs.
  static constexpr bool uses_mma = tile::has_quad_rows<tile::Atom> && std::is_same_v<tile::Unit<T>, T>;
  /// A step costs about a microsecond whatever its depth. Halves have no scales to hold, so their steps take
  /// twice the bytes.
  static constexpr int slabs = uses_mma && bits == 16 ? 8 : 4;
  static constexpr int blocks_per_multiprocessor = !uses_mma ? 1 : bits == 16 || !platform.overlaps_launches ? 2 : 3;
  static constexpr int chunk_k = 128 / bits, operands = chunk_k / 8, slab_k = 4 * chunk_k;
  static constexpr int depth = slabs * slab_k, step_bytes = 2 * depth;
  /// Where one instruction makes f16 of two fp8 weights, and five make bf16, the vectors are converted instead.
  static constexpr bool may_convert = uses_mma && bits == 8 && tile::converts_fp8;
};

inline constexpr int gemv_vector_bytes = 40 * KiB;

template <class T, int bits>
class GemvVectors : GemvShape<T, bits> {
  using Shape = GemvShape<T, bits>;
  using Shape::threads, Shape::warps, Shape::operands, Shape::depth, Shape::step_bytes;
  // The zeros lie in other banks than the lanes' values.
  static constexpr int zeros = gemv_vector_bytes + 64, flags = zeros + step_bytes;

 public:
  static constexpr int shared_bytes = flags + 4 * 8;

  /// By the whole block, for `items` steps of the rows from `first_row` on. Returns whether they are f16 for fp8
  /// weights. They are so only if that holds every value exactly, as it nearly always does a model's.
  static AW_DEVICE bool stage(const Problem& p, int first_row, const Divisor& steps, int items) {
    if (takes_zeros && 16 * simt::thread_index() < step_bytes)
      simt::store_shared(zeros + 16 * simt::thread_index(), Chunk{});
    bool is_f16 = Shape::may_convert && p.w.format == Format::fp8;
    AW_ROLLED
    while (true) {
      const bool differs = copy(p, first_row, steps, items * (depth / 8), is_f16);
      if constexpr (Shape::may_convert && !std::is_same_v<T, F16>) {
        const u32 flag = simt::any_lane(differs) ? 1 : 0;
        if (is_f16 && tile::lane_index() == 0) simt::store_shared(flags + 4 * tile::warp_index(), flag);
        simt::barrier();
        if (!is_f16 || !simt::any_lane(simt::load_shared<u32>(flags + 4 * (tile::lane_index() % warps)) != 0))
          return is_f16;
        is_f16 = false;
      } else {
        simt::barrier();
        return is_f16;
      }
    }
  }

  /// Of this lane's first operand for an item. Each next one is 64 bytes on.
  static AW_DEVICE int offset(int item) {
    const int lane = tile::lane_index();
    return takes_zeros && lane / 4 != lane % 4 * 2 ? zeros : item * step_bytes + 16 * (lane % 4);
  }

 private:
  /// An infinite weight would make NaN of them, so with halves each of the four lanes has the sum of all.
  static constexpr bool takes_zeros = Shape::uses_mma && bits < 16;

  static AW_DEVICE bool copy(const Problem& p, int first_row, const Divisor& steps, int chunks, bool as_f16) {
    constexpr int together = 3;
    bool differs = false;
    AW_ROLLED
    for (int first = simt::thread_index(); first < chunks; first += together * threads) {
      Chunk loaded[together] = {};
      AW_UNROLL
      for (int i = 0; i < together; ++i) {
        const u32 index = first + i * threads;
        const auto item = static_cast<int>(index / (depth / 8));
        const int k = item % steps * depth + static_cast<int>(index % (depth / 8) * 8);
        if (first + i * threads < chunks && k < p.k)
          loaded[i] = simt::load_global<Chunk>(p.x.at(0, first_row + item / steps) + 2 * static_cast<u32>(k));
      }
      AW_ROLLED
      for (u32 index = first; index < lesser<u32>(chunks, first + together * threads); index += threads) {
        Chunk own = loaded[0];
        AW_UNROLL
        for (int i = 1; i < together; ++i) loaded[i - 1] = loaded[i];
        if (Shape::may_convert && !std::is_same_v<T, F16> && as_f16) differs |= !lift_to_f16(own);
        if (bits == 4 && p.w.format == Format::int4) own = tile::in_nibble_order(own);
        const u32 place = index / (4 * operands) * (4 * operands) + index % operands * 4 + index / operands % 4;
        simt::store_shared(static_cast<int>(16 * place), own);
      }
    }
    return differs;
  }
};

}  // namespace anywarp::gemm::tiled
