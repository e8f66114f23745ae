#include "backends/tile/each.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/sample/sampler.hpp"
#include "kernels/tiers.hpp"
#include "platform.hpp"

namespace anywarp {
namespace sample {

using Batches = Summaries<tile::lanes>;

/// A block, as Sampler's Group.
template <int threads, int list_length>
class Block {
 public:
  using Real = float;
  static constexpr int size = threads, lanes = tile::lanes, capacity = list_length - 1;

 private:
  static constexpr int warps = size / lanes, place_bytes = 16 * warps, list_base = 2 * place_bytes;

 public:
  static constexpr int shared_bytes = list_base + 4 * size * list_length;

  static AW_DEVICE int rank() { return simt::thread_index(); }
  static AW_DEVICE void put(int index, float value) { simt::store_shared(entry(index), value); }
  static AW_DEVICE float get(int index) { return simt::load_shared<float>(entry(index)); }

  template <int count, class Combine>
  AW_DEVICE void combine(float (&values)[count], Combine operation) {
    Chunk own{};
    AW_UNROLL
    for (int i = 0; i < count; ++i) own.word[i] = bit_cast<u32>(tile::reduce_warp(values[i], operation));
    const Chunk other = exchange(own);
    AW_UNROLL
    for (int i = 0; i < count; ++i) values[i] = tile::reduce_lanes<warps - 1>(element<float>(other, i), operation);
  }

  AW_DEVICE float before(float value) {
    const int lane = tile::lane_index();
    float lower = 0;
    AW_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) {
      const auto other = bit_cast<float>(simt::shuffle_xor(bit_cast<u32>(value), mask));
      lower += (lane & mask) != 0 ? other : 0;
      value += other;
    }
    const float of_warp = element<float>(exchange({{bit_cast<u32>(value)}}), 0);
    return lower + tile::reduce_lanes<warps - 1>(lane % warps < tile::warp_index() ? of_warp : 0, tile::Sum{});
  }

 private:
  static AW_DEVICE int entry(int index) { return list_base + 4 * (index * size + rank()); }

  /// Lane l gets warp l's. Successive calls alternate between two places, so that each needs one barrier.
  AW_DEVICE Chunk exchange(const Chunk& own) {
    place_ ^= place_bytes;
    if (tile::lane_index() == 0) simt::store_shared(place_ + 16 * tile::warp_index(), own);
    simt::barrier();
    return simt::load_shared<Chunk>(place_ + 16 * (tile::lane_index() % warps));
  }

  int place_ = 0;
};

template <int size, int list_length>
struct RowKernel {
  using Group = Block<size, list_length>;
  static constexpr int threads = Group::size, blocks_per_multiprocessor = 512 / size,
                       shared_bytes = Group::shared_bytes;

  static AW_DEVICE void run(const Batches& batches) {
    Group group;
    Sampler<Group, tile::GlobalMemory>(batches.p, simt::block_index(), group, batches.of_row(simt::block_index()))
        .run();
  }
};

template <int threads, int list_length, bool summarises>
Variant row_variant() {
  Variant variant;
  variant.name = "tile.threads_" + std::to_string(threads);
  variant.shared_bytes = RowKernel<threads, list_length>::shared_bytes;
  if (summarises) {
    variant.workspace_bytes = [](const Sample& op) { return sizeof(Summary) * Batches::of(op, nullptr).count(); };
    variant.needs_workspace = [](const Sample& /*op*/) { return false; };
  }
  variant.launch = [](const Sample& op, const LaunchContext& context) {
    const Batches batches = Batches::of(op, summarises ? context.workspace.data : nullptr);
    if (batches.data != nullptr) tile::launch_each<128, 5>(context.stream, batches);
    simt::launch<RowKernel<threads, list_length>>(context.stream, op.logits.shape(0), batches);
  };
  return variant;
}

}  // namespace sample

template <>
std::vector<Variant> tile_variants<Sample>() {
  // The longest lists that fit every card of the platform.
  constexpr int list_length = static_cast<int>(lesser(platform.shared_bytes, 96 * KiB) / (4 * 512)) - 1;
  Variant wide = sample::row_variant<512, list_length, true>();
  // Below this a thread has a batch or two, and the rounds of a search take most of the time.
  wide.suits = [](const Sample& op, const DeviceInfo& /*device*/) { return op.logits.shape(1) > 16384; };
  return {wide, sample::row_variant<128, 63, false>()};
}

}  // namespace anywarp
