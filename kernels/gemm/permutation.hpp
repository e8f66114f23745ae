#pragma once

// `perm`: a launch of its own gathers x's columns into the workspace, so that every main loop reads plain rows.

#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm {

/// An item is one 16-byte chunk of the gathered rows.
struct Gather {
  GlobalRows x;
  IndexVector perm;
  Chunk* gathered;
  int k, row_chunks;

  AW_SHARED_CODE i64 count() const { return i64{x.live} * row_chunks; }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 item) const {
    const char* row = x.row(static_cast<int>(item / row_chunks));
    const int first = static_cast<int>(item % row_chunks) * 8;
    int columns[8];
    AW_UNROLL
    for (int i = 0; i < 8; ++i) columns[i] = perm.at<Memory>(lesser(first + i, k - 1));
    Chunk chunk{};
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const bool is_bad = columns[i] < 0 || columns[i] >= k;
      const u32 bits = Memory::template load<u16>(row + (is_bad ? 0 : 2 * i64{columns[i]}));
      // 0x7fff is NaN in both half types, and reaches every output.
      chunk.word[i / 2] |= (is_bad ? 0x7fffU : bits) << i % 2 * 16;
    }
    Memory::store(gathered + item, chunk);
  }
};

/// The rows are gathered and multiplied in passes, which bounds the workspace.
class GatherPasses {
 public:
  explicit GatherPasses(const Operands& op) : op_(op), row_chunks_(ceil_div<i64>(op.k(), 8)) {
    const i64 fitting = greater<i64>(most_bytes / (16 * greater<i64>(row_chunks_, 1)), 1);
    rows_ = lesser(op.m(), fitting > whole_tiles ? fitting / whole_tiles * whole_tiles : fitting);
  }

  i64 rows() const { return rows_; }
  std::size_t bytes() const { return 16 * rows_ * row_chunks_; }

  Operands product(i64 first, void* workspace) const {
    const i64 end = lesser(first + rows_, op_.m());
    Operands pass = op_;
    pass.perm = {};
    pass.x = Tensor(workspace, op_.x.dtype(), {end - first, op_.k()}, {8 * row_chunks_, 1}, op_.x.device());
    for (Tensor* output : {&pass.out, &pass.top_indices}) {
      if (output->present()) *output = output->slice(0, first, end);
    }
    return pass;
  }

  Gather gather(i64 first, void* workspace) const {
    return {GlobalRows::of(op_.x.slice(0, first, lesser(first + rows_, op_.m()))), IndexVector::of(op_.perm),
            static_cast<Chunk*>(workspace), static_cast<int>(op_.k()), static_cast<int>(row_chunks_)};
  }

 private:
  static constexpr i64 most_bytes = i64{32} * MiB, whole_tiles = 256;

  const Operands& op_;
  i64 row_chunks_;
  i64 rows_ = 0;
};

using LaunchGather = void (*)(const Stream&, const Gather&);

/// Makes variants that know nothing of `perm` take it.
inline std::vector<Variant> permuting(std::vector<Variant> variants, LaunchGather launch_gather) {
  const auto ask_of_pass = [](auto& callback) {
    if (!callback) return;
    callback = [inner = callback](const Operands& op, const auto&... more) {
      if (!op.perm.present()) return inner(OpRef{&op}, more...);
      const Operands pass = GatherPasses(op).product(0, nullptr);
      return inner(OpRef{&pass}, more...);
    };
  };
  for (Variant& variant : variants) {
    ask_of_pass(variant.shared_bytes_for);
    ask_of_pass(variant.declines);
    ask_of_pass(variant.suits);
    ask_of_pass(variant.workspace_bytes);
    variant.uses_workspace = [has_own = bool{variant.workspace_bytes}, uses = variant.uses_workspace](
                                 const Operands& op, const DeviceInfo& device) {
      return op.perm.present() || (has_own && (!uses || uses(OpRef{&op}, device)));
    };
    variant.needs_workspace = [has_own = bool{variant.workspace_bytes},
                               needs = variant.needs_workspace](const Operands& op) {
      return op.perm.present() || (has_own && (!needs || needs(OpRef{&op})));
    };
    variant.workspace_bytes = [own = variant.workspace_bytes](const Operands& op) {
      return (op.perm.present() ? GatherPasses(op).bytes() : 0) + (own ? own(OpRef{&op}) : 0);
    };
    variant.launch = [=, multiply = variant.launch](const Operands& op, const LaunchContext& context) {
      if (!op.perm.present()) return multiply(OpRef{&op}, context);
      const GatherPasses passes(op);
      const Workspace all = context.workspace;
      const Workspace rest{static_cast<char*>(all.data) + passes.bytes(), all.bytes - passes.bytes()};
      for (i64 first = 0; first < op.m(); first += passes.rows()) {
        launch_gather(context.stream, passes.gather(first, all.data));
        const Operands pass = passes.product(first, all.data);
        multiply(OpRef{&pass}, {context.stream, context.device, rest});
      }
    };
  }
  return variants;
}

}  // namespace anywarp::gemm
