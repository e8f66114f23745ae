#include <algorithm>

#include "kernels/gated_delta/prepare.hpp"
#include "kernels/gated_delta/recurrent.hpp"
#include "kernels/gated_delta/scan.hpp"
#include "kernels/tiers.hpp"
#include "platform.hpp"

namespace anywarp {
namespace gated_delta {
namespace {

/// A state of 256 columns leaves too few registers or too little shared memory, except with asynchronous copies. FMAs
/// gain nothing from chunks.
constexpr int deepest_chunked = !tile::has_matrix_unit ? 0 : tile::has_async_copies ? 256 : 128;

/// Calls `function(half, depth)` with the call's type and its padded key size, if that is built.
template <int deepest, class Function>
void with_kernel_shape(const GatedDelta& op, Function function) {
  with_half_type(op.q.dtype(), [&]([[maybe_unused]] auto half) {
    if constexpr (deepest >= 256) {
      if (op.q.shape(2) > 128) return function(half, std::integral_constant<int, 256>{});
    }
    if constexpr (deepest >= 128) function(half, std::integral_constant<int, 128>{});
  });
}

/// If there are so few tokens, a long sequence needs many empty ones beside it. The recurrence is right for that too.
bool may_have_long_sequences(const GatedDelta& op) {
  return op.slots.shape(0) > 0 && op.q.shape(0) - op.slots.shape(0) >= longest_recurrent;
}

/// The workspace: records, converted vectors, and two carried states if there are several slabs.
struct Layout {
  int slab_tokens, capacity;
  i64 record_bytes, vector_bytes, state_bytes;

  explicit Layout(const GatedDelta& op) {
    const bool converts = op.q.dtype() == DType::f16 ? needs_unit_vectors<F16> : needs_unit_vectors<BF16>;
    const i64 token_records = op.v.shape(1) * 16 * record_pieces;
    const i64 token_vectors = converts ? 2 * op.q.shape(1) * op.q.shape(2) : 0;
    const i64 fitting = static_cast<i64>(192 * MiB) / std::max<i64>(token_records + 2 * token_vectors, 1);
    slab_tokens = static_cast<int>(std::clamp<i64>(fitting, chunk_tokens, 16384) / chunk_tokens * chunk_tokens);
    capacity = static_cast<int>(std::min<i64>(ceil_div<i64>(op.q.shape(0), 8) * 8, slab_tokens + chunk_tokens));
    record_bytes = capacity * token_records;
    vector_bytes = capacity * token_vectors;
    state_bytes = op.q.shape(0) > slab_tokens ? 4 * op.v.shape(1) * op.v.shape(2) * op.q.shape(2) : 0;
  }

  std::size_t bytes() const { return record_bytes + 2 * (vector_bytes + state_bytes); }

  Slab slab(const GatedDelta& op, void* workspace, int index) const {
    const Problem p = Problem::of(op);
    const int key_heads = p.heads / p.group;
    char* records = static_cast<char*>(workspace);
    const auto vectors = [&](int which) {
      return MatrixStack{records + record_bytes + which * vector_bytes, 2 * i64{key_heads} * p.key_size,
                         2 * i64{p.key_size}, 2};
    };
    const auto carried = [&](int turn) {
      return States{records + record_bytes + 2 * vector_bytes + turn % 2 * state_bytes, 0,
                    4 * i64{p.value_size} * p.key_size, 4 * i64{p.key_size}};
    };
    const int first = index * slab_tokens;
    return {p,
            first,
            std::min(first + slab_tokens, p.sequences.tokens),
            capacity,
            records,
            carried(index),
            carried(index + 1),
            vectors(0),
            vectors(1),
            key_heads,
            ceil_div(p.value_size, scan_rows)};
  }
};

void launch_prepare(const GatedDelta& op, const Slab& slab, const Stream& stream) {
  const i64 units = i64{slab.p.sequences.count} + ceil_div(slab.end - slab.first, +chunk_tokens);
  with_kernel_shape<deepest_chunked>(op, [&](auto half, auto depth) {
    simt::launch<PrepareKernel<decltype(half), decltype(depth)::value>>(stream, units * slab.key_heads, slab);
  });
}

/// Under PDL, blocks crowd into the first SMs to fall free. With over half of an SM's shared memory they cannot.
template <class Kernel>
struct Alone : Kernel {
  static constexpr int blocks_per_multiprocessor = 1,
                       shared_bytes = greater<int>(Kernel::shared_bytes, platform.shared_bytes / 2 + KiB);
};

template <class T, int depth>
using SparseScanKernel =
    std::conditional_t<platform.overlaps_launches && depth == 128, Alone<ScanKernel<T, depth>>, ScanKernel<T, depth>>;

void launch_scan(const GatedDelta& op, const Slab& slab, const LaunchContext& context) {
  with_kernel_shape<deepest_chunked>(op, [&](auto half, auto depth) {
    using T = decltype(half);
    const i64 blocks = slab.scan_blocks();
    blocks <= context.device.multiprocessors
        ? simt::launch<SparseScanKernel<T, decltype(depth)::value>>(context.stream, blocks, slab)
        : simt::launch<ScanKernel<T, decltype(depth)::value>>(context.stream, blocks, slab);
  });
}

[[maybe_unused]] std::size_t slab_bytes(const GatedDelta& op) { return Layout(op).bytes(); }

[[maybe_unused]] void launch_slabs(const GatedDelta& op, const LaunchContext& context) {
  const Layout layout(op);
  for (int index = 0; index < ceil_div<i64>(op.q.shape(0), layout.slab_tokens); ++index) {
    const Slab slab = layout.slab(op, context.workspace.data, index);
    launch_prepare(op, slab, context.stream);
    launch_scan(op, slab, context);
  }
  launch_recurrent(op, context, longest_recurrent);
}

}  // namespace

void launch_recurrent(const GatedDelta& op, const LaunchContext& context, int longest, int* cleared) {
  const Problem p = Problem::of(op);
  const bool is_step = p.sequences.tokens == p.sequences.count && !p.sequences.has_steps();
  const bool is_aligned = p.aligned_state && rows_aligned(op.q, 8) && rows_aligned(op.k, 8);
  const bool has_chunks = rows_aligned(op.q, 16) && rows_aligned(op.k, 16) && rows_aligned(op.v, 16);
  with_kernel_shape<256>(op, [&](auto half, auto depth) {
    using Kernel = RecurrentKernel<decltype(half), decltype(depth)::value>;
    using Step = RecurrentKernel<decltype(half), 128, /*is_small_step=*/true>;
    const auto blocks = [&](int rows) { return i64{p.sequences.count} * p.heads * ceil_div(p.value_size, rows); };
    const int resident = Step::blocks_per_multiprocessor * context.device.multiprocessors;
    const bool is_usual_step = is_step && is_aligned && p.key_size == 128;
    const bool is_small_step = is_usual_step && blocks(Step::rows) <= 2 * resident;
    const int early_blocks = is_small_step ? 2 * resident : is_usual_step ? resident : 0;
    // A whole wave's lead costs an H100 up to 14%.
    const int lead = resident / 2;
    const auto launch = [&](auto kernel) {
      using Own = decltype(kernel);
      const RecurrentArguments arguments{
          p,
          ceil_div(p.value_size, +Own::rows),
          longest,
          early_blocks,
          is_usual_step ? static_cast<int>(blocks(Own::rows)) - lead : 0,
          lead,
          has_chunks,
          {GateInput::of(op.a), GateInput::of(op.b), GateInput::of(op.a_log), GateInput::of(op.dt_bias)},
          cleared};
      if (blocks(Own::rows) > 0) simt::launch<Own>(context.stream, blocks(Own::rows), arguments);
    };
    is_small_step ? launch(Step{}) : launch(Kernel{});
  });
}

Variant chunked_variant(const char* name, std::size_t (*workspace_bytes)(const GatedDelta&),
                        void (*launch)(const GatedDelta&, const LaunchContext&)) {
  Variant variant;
  variant.name = name;
  variant.declines = [](const GatedDelta& op) -> const char* {
    if (op.q.shape(2) > deepest_chunked) return "its keys are longer than its registers hold";
    for (const Tensor* tensor : {&op.q, &op.k, &op.v, &op.out, &op.state}) {
      if (!rows_aligned(*tensor, 16)) return "it needs rows that start on 16 bytes";
    }
    return nullptr;
  };
  variant.workspace_bytes = [workspace_bytes](const GatedDelta& op) {
    return op.q.shape(0) > longest_recurrent ? workspace_bytes(op) : 0;
  };
  variant.uses_workspace = [](const GatedDelta& op, const DeviceInfo& /*device*/) {
    return may_have_long_sequences(op);
  };
  variant.needs_workspace = may_have_long_sequences;
  variant.launch = [launch](const GatedDelta& op, const LaunchContext& context) {
    may_have_long_sequences(op) && context.workspace.data != nullptr ? launch(op, context)
                                                                     : launch_recurrent(op, context, INT32_MAX);
  };
  return variant;
}

}  // namespace gated_delta

template <>
std::vector<Variant> tile_variants<GatedDelta>() {
  using namespace gated_delta;
  Variant recurrent;
  recurrent.name = "tile.recurrent";
  recurrent.shared_bytes = RecurrentKernel<F16, 128>::shared_bytes;
  recurrent.launch = [](const GatedDelta& op, const LaunchContext& context) {
    launch_recurrent(op, context, INT32_MAX);
  };
  if (deepest_chunked == 0) return {recurrent};

  Variant chunked = chunked_variant("tile.chunked", slab_bytes, launch_slabs);
  chunked.shared_bytes_for = [](const GatedDelta& op) {
    std::size_t bytes = 0;
    with_kernel_shape<deepest_chunked>(op, [&](auto half, auto depth) {
      bytes = SparseScanKernel<decltype(half), decltype(depth)::value>::shared_bytes;
    });
    return bytes;
  };
  return {chunked, recurrent};
}

}  // namespace anywarp
