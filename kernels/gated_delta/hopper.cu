#include "kernels/gated_delta/hopper_kernel.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace gated_delta {
namespace {

Tensor by_head(const Tensor& own) {
  return {own.data(),
          own.dtype(),
          {own.shape(1), own.shape(0), own.shape(2)},
          {own.stride(1), own.stride(0), 1},
          own.device()};
}

std::size_t counter_bytes(const GatedDelta& /*op*/) { return sizeof(Chunk); }

void launch_chunked(const GatedDelta& op, const LaunchContext& context) {
  auto* counter = static_cast<int*>(context.workspace.data);
  launch_recurrent(op, context, longest_recurrent, counter);
  const auto map = [](const Tensor& own) { return sm90::map_matrices(by_head(own), chunk_tokens); };
  const i64 matrices = op.slots.shape(0) * op.v.shape(1);
  const auto parts = static_cast<int>(op.v.shape(2) / Stage::group_rows);
  if (matrices * parts == 0) return;
  const bool has_helpers = matrices * (parts + 1) <= context.device.multiprocessors &&
                           matrices <= sm90::resident_clusters(op.q.device(), parts + 1);
  const int cluster = has_helpers ? parts + 1 : 1;
  const auto blocks = static_cast<int>(has_helpers ? matrices * cluster
                                                   : lesser<i64>(matrices * parts, context.device.multiprocessors));
  const ChunkedArguments arguments{
      map(op.k),
      map(op.q),
      map(op.v),
      Problem::of(op),
      {GateInput::of(op.a), GateInput::of(op.b), GateInput::of(op.a_log), GateInput::of(op.dt_bias)},
      blocks,
      cluster,
      counter};
  sm90::launch<ChunkedKernel>(context.stream, blocks, arguments, cluster);
}

}  // namespace
}  // namespace gated_delta

template <>
std::vector<Variant> native_variants<GatedDelta>() {
  using namespace gated_delta;
  Variant variant = chunked_variant("native.chunked", counter_bytes, launch_chunked);
  variant.shared_bytes = ChunkedKernel::shared_bytes;
  variant.declines = [general = variant.declines](const GatedDelta& op) -> const char* {
    if (op.q.dtype() != DType::bf16 || op.step_slots.present()) return "it takes bf16, and no step_slots";
    if (op.q.shape(2) != Stage::depth || op.v.shape(2) % Stage::group_rows != 0)
      return "it takes keys of 128, and values of a multiple of 64";
    for (const Tensor* tensor : {&op.q, &op.k, &op.v}) {
      if (!sm90::can_map(by_head(*tensor))) return "TMA cannot address q, k or v";
    }
    return general(OpRef{&op});
  };
  return {variant};
}

}  // namespace anywarp
