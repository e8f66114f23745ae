#include "kernels/gemm/sm90/skinny.hpp"
#include "kernels/gemm/sm90/variants.hpp"
#include "kernels/gemm/tile/direct_loads.hpp"

namespace anywarp::gemm {
namespace {

using Kernel = SkinnyFp8;

i64 wave_of(const DeviceInfo& device) { return i64{Kernel::blocks_per_multiprocessor} * device.multiprocessors; }

/// For their lists to hold every tile. A share may start late in one, and end early in another.
i64 fewest_blocks(const Operands& op) { return ceil_div<i64>(Kernel::List::most_tiles(op), Share::most_tiles - 3); }

void launch(const Operands& op, const LaunchContext& context) {
  const i64 tiles = Kernel::List::most_tiles(op), most = greater(wave_of(context.device), fewest_blocks(op));
  const auto blocks =
      static_cast<int>(std::clamp(ceil_div<i64>(tiles * op.n(), 2 * Share::fewest_pairs), i64{1}, most));
  const Problem p = Problem::of(op);
  const bool has_affine = p.epilogue.row_scale.present() || op.channel_scale.present() || op.bias.present();
  const bool is_plain =
      !has_affine && !op.gated && op.activation == Activation::none && op.out.dtype() == DType::bf16 && op.n() % 2 == 0;
  sm90::launch<Kernel>(
      context.stream, blocks,
      Kernel::Arguments{{op, blocks}, has_affine, is_plain, static_cast<const int*>(op.x_rows.data()), p});
}

const char* declines(const Operands& op) {
  if (op.row_map == RowMap::dense) return "it takes grouped rows";
  if (op.k() % scale_block != 0) return "it needs a K that is a multiple of 128";
  if (op.out.elements() == 0 || op.indices.elements() > Kernel::List::most_entries)
    return "it takes up to 4096 indices, and an output that is not empty";
  if (Kernel::List::most_tiles(op) > (1 << 30) / (op.n() + 1)) return "it counts rows and tiles in 30 bits";
  return tiled::direct_loads_decline(op);
}

}  // namespace

Variant native_skinny_variant() {
  Variant variant;
  variant.name = "native.skinny";
  variant.shared_bytes = Kernel::shared_bytes;
  variant.declines = [](const Operands& op) { return declines(op); };
  // Groups past 16 rows read their weights again, and a second wave would pay for its lists. No block splits K, so
  // few weights are quicker in clusters.
  variant.suits = [](const Operands& op, const DeviceInfo& device) {
    return op.group_rows() <= 5 && fewest_blocks(op) <= wave_of(device) &&
           op.runs() * op.n() >= 24 * i64{device.multiprocessors};
  };
  variant.launch = [](const Operands& op, const LaunchContext& context) { launch(op, context); };
  return variant;
}

}  // namespace anywarp::gemm
