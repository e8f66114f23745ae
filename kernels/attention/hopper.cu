#include "kernels/attention/hopper_wgmma.hpp"
#include "kernels/attention/merge.hpp"

namespace anywarp {
namespace attention {

struct HopperMergeKernel {
  static constexpr int threads = Merge::block_items, blocks_per_multiprocessor = 6, shared_bytes = 0;

  static AW_DEVICE void run(const Merge& merge) {
    sm90::follows_only_the_last_kernel();
    sm90::let_next_kernel_start();
    merge.run<tile::GlobalMemory, tile::Warp>(simt::block_index(), simt::thread_index(), threads,
                                              [] { sm90::wait_for_earlier_kernels(); });
  }
};

void launch_merge(const Stream& stream, const Arguments& a) {
  const Merge merge(a, tile::lanes);
  sm90::launch<HopperMergeKernel>(stream, static_cast<int>(merge.blocks()), merge);
}

}  // namespace attention

template <>
std::vector<Variant> native_variants<attention::Problem>() {
  using namespace attention;
  std::vector<Variant> variants = encoder_variants();
  variants.insert(variants.end(), {decode_variant(), WgmmaVariant<0>::make(), WgmmaVariant<1>::make()});
  for (const Variant& wide : wide_variants()) variants.push_back(wide);
  return variants;
}

}  // namespace anywarp
