#include <algorithm>
#include <cmath>

#include "kernels/fp8_gemm/hopper_kernel.hpp"
#include "kernels/gemm_presets.hpp"

namespace anywarp {
namespace fp8_gemm {
namespace {

using Sharing = ScaledTile::Sharing;

/// With fewer weights, a prefetch loses more in the copy engine's queue than it gains.
constexpr i64 least_prefetched_bytes = i64{24} * MiB;

/// Of whole clusters, over `runs` runs of `rows`.
i64 tiles_of(const ScaledTile& tile, i64 runs, i64 rows, i64 n) {
  return runs *
         tile_count({tile.sharing == Sharing::weights ? 2 * tile.rows : tile.rows, tile.parts * tile.width}, rows, n);
}

const char* reason_to_decline(const ScaledTile& tile, const Operands& op) {
  if (!sm90::can_map(op.a) || !sm90::can_map(op.b)) {
    return "the copy engine needs a and b not empty, with rows that ascend in steps of 16 bytes";
  }
  if (tiles_of(tile, op.batches(), op.m(), op.n()) > INT32_MAX / 8) return "it counts tiles in 28 bits";
  if (tile.parts > 1 && op.k() <= scale_block) return "its first and last blocks of K must differ";
  if (tile.sharing != Sharing::k) return nullptr;
  if (op.form == Form::contiguous) return "a split of K makes one pass a tile, and groups may need several";
  return ceil_div<i64>(op.k(), scale_block) < tile.cluster ? "K is too short to split" : nullptr;
}

/// For the weights and the output. A further tile of M finds the weights in the L2, at about half the cost.
double memory_ns(const ScaledTile& tile, const Operands& op) {
  constexpr double bytes_a_ns = 4200;  // Above an H100's, so that the products must keep up with room to spare.
  const auto passes = static_cast<double>(tiles_of(tile, 1, op.group_rows, 1));
  return static_cast<double>(op.runs() * op.n()) *
         (static_cast<double>(op.k()) * (passes + 1) / 2 + 2 * static_cast<double>(op.group_rows)) / bytes_a_ns;
}

/// Waves of tiles, each with its steps along K and what it costs to start and end; or the memory, if that is slower.
/// The last step and the last stores overlap with neither.
double estimated_ns(const ScaledTile& tile, const Operands& op, const DeviceInfo& device) {
  const i64 tiles = tiles_of(tile, op.runs(), op.group_rows, op.n());
  // A cluster lies within one of eight groups of multiprocessors, whose sizes are even but may leave two over from
  // three.
  const i64 resident = greater(device.multiprocessors - (tile.cluster > 2 ? 16 : 0), tile.cluster) / tile.cluster;
  const double waves = static_cast<double>(ceil_div(tiles * tile.parts, resident)) / tile.parts;
  // Half tiles load a third more for each product.
  const double half_wave_cost = waves == std::floor(waves) ? 0 : 0.1;
  const bool splits = tile.sharing == Sharing::k;
  const auto steps = static_cast<double>(ceil_div<i64>(op.k(), scale_block * (splits ? tile.cluster : 1)));
  const double ends_ns = (splits ? 1500 : 0) + 0.03 * tile.rows * tile.width * tile.parts;
  const double idle_consumer_cost = 2 * op.group_rows <= tile.rows ? 1.15 : 1;
  const double products_ns = (waves + half_wave_cost) * (steps * tile.step_ns + ends_ns) * idle_consumer_cost;
  return std::max(products_ns, memory_ns(tile, op)) + tile.step_ns + ends_ns;
}

bool is_quickest(const ScaledTile& tile, const Operands& op, const DeviceInfo& device) {
  return std::none_of(std::begin(presets::fp8_gemm_native), std::end(presets::fp8_gemm_native),
                      [&](const ScaledTile& other) {
                        return reason_to_decline(other, op) == nullptr &&
                               estimated_ns(other, op, device) < estimated_ns(tile, op, device);
                      });
}

std::string name_of(const ScaledTile& tile) {
  const std::string name = "native.bm_" + std::to_string(tile.rows) + ".bn_" + std::to_string(tile.parts * tile.width);
  if (tile.sharing == Sharing::k) return name + ".split_" + std::to_string(tile.cluster);
  return tile.sharing == Sharing::weights ? name + ".pair" : name;
}

bool scales_in_chunks(const Operands& op) {
  const MatrixStack scales = MatrixStack::of(op.a_scale);
  const auto start = static_cast<i64>(reinterpret_cast<std::uintptr_t>(scales.data));
  return scales.row_pitch == 4 && op.m() % 4 == 0 && (start | scales.column_pitch | scales.group_pitch) % 16 == 0;
}

/// Where the last wave would be nearly full, slightly fewer clusters make as many waves, and their tiles share more.
i64 clusters_for(const ScaledTile& tile, const Operands& op, i64 tiles, i64 resident) {
  const i64 even = ceil_div(tiles, ceil_div(tiles, resident));
  const bool evens = tile.sharing == Sharing::weights && op.form == Form::dense && 20 * even >= 19 * resident;
  return evens ? even : lesser(tiles * tile.parts, resident);
}

bool prefetches(const Operands& op) {
  if (op.form != Form::dense) return op.form == Form::masked;
  return !op.constant_weights && op.n() * op.k() >= least_prefetched_bytes;
}

/// A wave that spans all of N reads the tokens only once. Otherwise a band is as tall as the L2 keeps between waves.
int band_of(const ScaledTile& tile, const Operands& op) {
  if (tiles_of(tile, 1, 1, op.n()) <= 12) return 1;
  return op.k() <= 2048 ? 16 : 8;
}

template <int preset>
void launch(const Operands& op, const LaunchContext& context) {
  using Layout = HopperLayout<preset>;
  constexpr ScaledTile tile = Layout::config;
  const i64 tiles = tiles_of(tile, op.batches(), op.m(), op.n());
  const i64 resident = context.device.multiprocessors / tile.cluster;
  HopperArguments arguments{
      sm90::map_matrices(op.a, static_cast<int>(lesser<i64>(tile.rows, op.m()))),
      sm90::map_matrices(op.b, Layout::box_rows),
      {},
      Problem::of(op),
      static_cast<int>(tile.sharing == Sharing::k ? tiles : clusters_for(tile, op, tiles, resident)),
      band_of(tile, op),
      static_cast<int>(std::clamp<i64>(op.group_rows, 1, op.m())),
      op.out.dtype() != DType::f32 && sm90::can_map(op.out) && op.n() % 8 == 0,
      op.group_rows <= (Layout::paired ? 2 : 1) * tile.rows,
      op.constant_weights,
      scales_in_chunks(op),
      prefetches(op)};
  if (arguments.staged_stores)
    arguments.out = sm90::map_matrices(op.out, Layout::Output::box_rows, Layout::Output::row_bytes);
  sm90::launch<HopperKernel<preset>>(context.stream, arguments.clusters * tile.cluster, arguments, tile.cluster);
}

}  // namespace
}  // namespace fp8_gemm

template <>
std::vector<Variant> native_variants<fp8_gemm::Operands>() {
  using namespace fp8_gemm;
  return variants_of<std::size(presets::fp8_gemm_native)>([](auto index) {
    constexpr int preset = decltype(index)::value;
    Variant variant;
    variant.name = name_of(presets::fp8_gemm_native[preset]);
    variant.shared_bytes = HopperKernel<preset>::shared_bytes;
    variant.declines = [](const Operands& op) { return reason_to_decline(presets::fp8_gemm_native[preset], op); };
    variant.suits = [](const Operands& op, const DeviceInfo& device) {
      return is_quickest(presets::fp8_gemm_native[preset], op, device);
    };
    variant.launch = launch<preset>;
    return variant;
  });
}

}  // namespace anywarp
