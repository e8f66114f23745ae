#include "kernels/attention/hopper_wgmma.hpp"

namespace anywarp::attention {

std::vector<Variant> wide_variants() { return {WgmmaVariant<2>::make(), WgmmaVariant<3>::make()}; }

}  // namespace anywarp::attention
