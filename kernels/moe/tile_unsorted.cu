// The layer for few tokens, as two GEMVs with no sort. The first makes h for each pair. The second makes a token's
// result from all its pairs, so the weighted sum is its sum over K. The first writes only h, so the second loads its
// weights while that runs.

#include "kernels/gemm/tile/gemvs.hpp"
#include "kernels/moe/tile_rows.hpp"

namespace anywarp::moe {
namespace {

namespace tiled = gemm::tiled;
using Memory = tile::GlobalMemory;

/// One type serves both launches, which halves the kernels.
struct ExpertRoute {
  Divisor units;
  int terms;
  bool is_early, is_followed_early;  // The second launch is the one, and the first the other.
  Pairs pairs;
  float limit;  // Of the first. 0 unless the gate is clamped.
  // Of the second.
  FloatVector weights;
  i64 weight_row_stride;
  GlobalRows shared;
  FloatVector shared_gate;

  AW_DEVICE bool is_up() const { return is_followed_early; }

  AW_DEVICE int first_row(int unit) const { return is_up() ? unit / pairs.top_k : unit * terms; }

  AW_DEVICE tiled::GemvTerm term(int unit, int index) const {
    const int pair = is_up() ? unit : unit * terms + index;
    u32 weight[1] = {bit_cast<u32>(1.0F)};
    weights.fetch<Memory>(weight, [&](int /*only*/) { return unit * weight_row_stride + index; });
    const int expert = pairs.expert<Memory>(pair);
    return {expert, weights.dtype == DType::f16 ? weights.widened<F16>(weight[0]) : weights.widened<BF16>(weight[0])};
  }

  AW_DEVICE void name_inputs(int unit) const {
    tile::prefetch_line(static_cast<const char*>(pairs.ids.data) + pairs.index_of(unit) * (pairs.ids.wide ? 8 : 4));
  }

  template <class T>
  AW_DEVICE void store(const gemm::Problem& p, int unit, int column, FloatPair sums) const {
    char* out = p.epilogue.out.at(0, unit, column);
    if (is_up()) {
      return Memory::store(out, narrow<T>(limit > 0 ? clamped_gate(sums.first, sums.second, limit)
                                                    : p.epilogue.curve(sums.first) * sums.second));
    }
    const bool has_second = column + 1 < p.epilogue.columns;
    if (shared.data != nullptr) {
      const char* own = shared.row(unit) + 2 * i64{column};
      const T halves[2] = {Memory::load<T>(own), Memory::load<T>(own + (has_second ? 2 : 0))};
      const float gate = shared_gate.data != nullptr ? sigmoid(shared_gate.at<Memory>(unit)) : 1;
      sums = {sums.first + gate * to_float(halves[0]), sums.second + gate * to_float(halves[1])};
    }
    Memory::store(out, narrow<T>(sums.first));
    if (has_second) Memory::store(out + 2, narrow<T>(sums.second));
  }
};

/// The workspace holds h.
gemm::Operands product(const Moe& op, bool is_up, void* workspace) {
  const Tensor h(workspace, op.x.dtype(), {op.expert_ids.elements(), op.up.shape(1) / 2}, op.x.device());
  gemm::Operands own = product_of(op, is_up);
  own.x = is_up ? op.x : h;
  own.out = is_up ? h : op.out;
  own.gated = is_up;
  return own;
}

const char* declines(const Moe& op) {
  const i64 top_k = op.expert_ids.shape(1);
  if (top_k == 0 || top_k > 32 || op.up.shape(0) == 0 || op.expert_ids.elements() > 4096)
    return "it takes 1 to 32 choices a token, and 4096 in all";
  const char* reason = tiled::gemv_declines(product(op, true, nullptr));
  return reason != nullptr ? reason : tiled::gemv_declines(product(op, false, nullptr), top_k);
}

void launch(const Moe& op, const LaunchContext& context) {
  const Pairs pairs = pairs_of(op, op.expert_ids, nullptr);
  if (pairs.count == 0) return;
  ExpertRoute up{pairs.count, 1, false, true, pairs, op.activation == ExpertActivation::swiglu_oai ? op.limit : 0};
  up.weights.dtype = DType::f32;
  tiled::launch_gemv</*takes_halves=*/true, /*takes_codes=*/true>(context, product(op, true, context.workspace.data),
                                                                  up);

  ExpertRoute down{static_cast<int>(op.x.shape(0)), pairs.top_k, true, false, pairs};
  down.weights = {op.expert_weights.data(), 1, op.expert_weights.dtype()};
  down.weight_row_stride = op.expert_weights.stride(0);
  down.shared = op.shared.present() ? GlobalRows::of(op.shared) : GlobalRows{};
  down.shared_gate = FloatVector::of(op.shared_gate);
  tiled::launch_gemv</*takes_halves=*/true, /*takes_codes=*/true>(context, product(op, false, context.workspace.data),
                                                                  down);
}

}  // namespace

/// Each pair loads and dequantises its expert's weights, and the L2 answers the repeats. With cp.async, the rival is
/// the skinny GEMM.
bool suits_unsorted(const Moe& op) {
  const int experts_a_pair = !tile::has_async_copies ? 2 : size_of(op.up.dtype()) == 1 ? 8 : 4;
  return op.x.shape(0) <= 1 || experts_a_pair * op.expert_ids.elements() <= op.up.shape(0);
}

Variant unsorted_variant() {
  Variant variant;
  variant.name = "tile.unsorted";
  variant.shared_bytes = tiled::Gemv<F16, 4, ExpertRoute>::shared_bytes;
  variant.shared_bytes_for = [](const Moe& op) {
    return std::max(tiled::gemv_shared_bytes(product(op, true, nullptr)),
                    tiled::gemv_shared_bytes(product(op, false, nullptr), op.expert_ids.shape(1)));
  };
  variant.declines = [](const Moe& op) { return declines(op); };
  variant.suits = [](const Moe& op, const DeviceInfo& /*device*/) { return suits_unsorted(op); };
  variant.workspace_bytes = [](const Moe& op) {
    return static_cast<std::size_t>(lesser<i64>(op.expert_ids.elements(), 4096) * op.up.shape(1));
  };
  variant.launch = [](const Moe& op, const LaunchContext& context) { launch(op, context); };
  return variant;
}

}  // namespace anywarp::moe
