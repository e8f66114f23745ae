#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/moe/tile_rows.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace moe {

/// A thread has 8 elements of a row, so half a warp has a block of one scale.
struct QuantizeKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 4, shared_bytes = 0;
  using Memory = tile::GlobalMemory;

  static AW_DEVICE void run(const Quantize& q) {
    const int item = simt::block_index() * threads + simt::thread_index();
    const int row = item / q.row_chunks, chunk = item % q.row_chunks;
    const bool is_live = row < (q.live_rows != nullptr ? Memory::load<int>(q.live_rows) : q.x.live);
    const Chunk halves = is_live ? load_ragged<2, Memory>(q.x.row(row), 16 * chunk, 16 * q.row_chunks) : Chunk{};
    float values[8];
    u32 largest = 0;
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      values[i] = q.half == DType::f16 ? element<F16>(halves, i) : element<BF16>(halves, i);
      largest = greater(largest, bit_cast<u32>(magnitude(values[i])));
    }
    const float range = greater(bit_cast<float>(tile::reduce_lanes<15>(largest, tile::Max{})), 1e-4F);
    if (!is_live) return;
    const float factor = 448 / range;
    AW_UNROLL
    for (float& value : values) value *= factor;
    const std::uint64_t codes = narrow_to_fp8_word(values) | std::uint64_t{narrow_to_fp8_word(values + 4)} << 32;
    Memory::store(q.codes.at(0, row, 8 * chunk), codes);
    if (chunk % 16 == 0) Memory::store(q.scales.at(0, row, chunk / 16), range / 448);
  }
};

template <bool quantises>
struct HopperTier : TileRows {
  static constexpr Tokens tokens = quantises ? Tokens::quantised : Tokens::copied_or_gathered;

  static const BorrowedGemms& gemms() {
    static const BorrowedGemms all(native_variants<gemm::Halves>(),
                                   quantises ? native_variants<gemm::BlockFp8>() : native_variants<gemm::Quantised>());
    return all;
  }
  static void multiply(const gemm::Operands& op, const LaunchContext& context) { gemms().launch(op, context); }
  static void quantize(const Stream& stream, const Quantize& q) {
    simt::launch<QuantizeKernel>(stream, ceil_div<i64>(i64{q.x.live} * q.row_chunks, QuantizeKernel::threads), q);
  }

  static Variant variant(const char* name) {
    Variant made;
    made.name = name;
    made.shared_bytes = gemms().shared_bytes();
    made.declines = [](const Moe& op) {
      if (quantises && !Layer::may_quantise(op))
        return "it needs fp8_activations, fp8 weights with f32 scales in blocks, and an H and an F that are multiples "
               "of 128";
      const Layer layer(op, tokens);
      const char* reason = gemms().declines(layer.product(true));
      return reason != nullptr ? reason : gemms().declines(layer.product(false));
    };
    made.suits = [](const Moe& op, const DeviceInfo& /*device*/) {
      if (quantises) return !suits_unsorted(op);
      // The narrower the weights that it spares the shell converting, the more the skinny GEMM gains.
      const int bits = bits_of(weights_of(op, true).format);
      return !suits_skinny(op, bits == 4 ? 6 : bits == 8 ? 4 : 2);
    };
    return layer_variant<HopperTier>(made);
  }
};

}  // namespace moe

template <>
std::vector<Variant> native_variants<Moe>() {
  return {moe::HopperTier<true>::variant("native.fp8"), moe::HopperTier<false>::variant("native.sorted")};
}

}  // namespace anywarp
