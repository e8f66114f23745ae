#pragma once

// The layer's launches and its workspace, in any tier: sort, two GEMMs over ragged rows, and the weighted sum.

#include <anywarp/moe.hpp>

#include "kernels/gemm/weight_arguments.hpp"
#include "kernels/moe/rows.hpp"

namespace anywarp::moe {

/// Of any arguments: the checks come after it.
inline gemm::Operands weights_of(const Moe& op, bool is_up) {
  gemm::Operands own;
  own.w = is_up ? op.up : op.down;
  own.scale = is_up ? op.up_scale : op.down_scale;
  own.zero = is_up ? op.up_zero : op.down_zero;
  own.channel_scale = is_up ? op.up_channel_scale : op.down_channel_scale;
  own.bias = is_up ? op.up_bias : op.down_bias;
  if (size_of(own.w.dtype()) == 1) gemm::set_quantised_format(own, op.group_size);
  return own;
}

/// The same of checked arguments, with all but x and out. A `swiglu_oai` gate is left to the caller.
inline gemm::Operands product_of(const Moe& op, bool is_up) {
  gemm::Operands own = weights_of(op, is_up);
  own.gated = is_up && op.activation != ExpertActivation::swiglu_oai;
  if (own.gated) {
    own.activation = op.activation == ExpertActivation::silu   ? Activation::silu
                     : op.activation == ExpertActivation::gelu ? Activation::gelu
                                                               : Activation::gelu_tanh;
  }
  if (const Tensor& zero = own.zero; zero.rank() == 2)
    own.zero = Tensor(zero.data(), zero.dtype(), {zero.shape(0), zero.shape(1), 1}, {zero.stride(0), zero.stride(1), 0},
                      zero.device());
  return own;
}

/// Of some of the layer's tokens.
inline Pairs pairs_of(const Moe& op, const Tensor& ids, int* places) {
  const auto size = [](i64 value) { return static_cast<int>(value); };
  return {IndexVector::of(ids), ids.stride(0), size(ids.shape(1)), size(ids.elements()), op.first_expert,
          size(op.up.shape(0)), places};
}

/// How the first GEMM gets its rows: from a copy in the experts' order, from x itself, from whichever of those is
/// quicker, from x in nibble order, or from x rounded to fp8. The last two hold for h too.
enum class Tokens { copied, gathered, copied_or_gathered, reordered, quantised };

/// The tokens go in passes, which bounds the workspace.
class Layer {
 public:
  explicit Layer(const Moe& op, Tokens tokens = Tokens::copied)
      : op_(op),
        experts_(op.up.shape(0)),
        top_k_(op.expert_ids.shape(1)),
        hidden_(op.x.shape(1)),
        width_(op.up.shape(1) / 2),
        is_clamped_(op.activation == ExpertActivation::swiglu_oai),
        gathers_(tokens == Tokens::copied_or_gathered ? size_of(op.up.dtype()) == 2 || suits_gathering(op)
                                                      : tokens != Tokens::copied),
        reorders_(tokens == Tokens::reordered),
        quantises_(tokens == Tokens::quantised) {
    const i64 row_bytes = 8 + 2 * padded(hidden_) + ((is_clamped_ ? 10 : 2) + (quantises_ ? 2 : 0)) * padded(width_);
    pass_tokens_ = lesser(op.x.shape(0), greater<i64>(most_bytes / (greater<i64>(top_k_, 1) * row_bytes), 1));
    const i64 rows = pass_tokens_ * top_k_;
    places_at_ = 4 * padded(experts_ + 2);
    tokens_at_ = places_at_ + 4 * padded(rows);
    sorted_at_ = tokens_at_ + 4 * padded(rows);
    h_at_ = sorted_at_ + 2 * rows * padded(hidden_);
    h_codes_at_ = h_at_ + 2 * rows * padded(width_);
    product_at_ = h_codes_at_ + (quantises_ ? 2 * rows * padded(width_) : 0);
    bytes_ = product_at_ + (is_clamped_ ? 8 * rows * padded(width_) : 0);
  }

  static bool may_quantise(const Moe& op) {
    const auto is_block_fp8 = [](const Tensor& w, const Tensor& scale) {
      return w.dtype() == DType::fp8 && scale.rank() == 3 && scale.dtype() == DType::f32 &&
             w.shape(2) % gemm::scale_block == 0;
    };
    return op.fp8_activations && is_block_fp8(op.up, op.up_scale) && is_block_fp8(op.down, op.down_scale);
  }

  /// A smaller T never needs more.
  std::size_t workspace_bytes() const { return bytes_; }

  /// One of a whole pass's two GEMMs.
  gemm::Operands product(bool is_up) const { return product(is_up, op_.x.slice(0, 0, pass_tokens_), nullptr); }

  /// A Tier has `sort(stream, Sort, Gather)`, `each(stream, items)` and `multiply(operands, context)`. If its `tokens`
  /// are quantised, it has `quantize(stream, Quantize)`; and if gathered or reordered, `prepare(context, x, up)`. Those
  /// contexts have what is left of the workspace.
  template <class Tier>
  void launch(const LaunchContext& context) const {
    char* workspace = static_cast<char*>(context.workspace.data);
    const LaunchContext products{
        context.stream, context.device, {workspace + bytes_, context.workspace.bytes - bytes_}};
    const auto size = [](i64 value) { return static_cast<int>(value); };
    auto* offsets = reinterpret_cast<int*>(workspace);
    auto* sorted = reinterpret_cast<Chunk*>(workspace + sorted_at_);
    const int row_chunks = size(padded(hidden_) / 8);
    for (i64 first = 0; first < op_.x.shape(0); first += pass_tokens_) {
      const i64 tokens = lesser(pass_tokens_, op_.x.shape(0) - first);
      const auto own = [&](const Tensor& all) { return all.present() ? all.slice(0, first, first + tokens) : all; };
      const Tensor x = own(op_.x);
      const Pairs pairs = pairs_of(op_, own(op_.expert_ids), reinterpret_cast<int*>(workspace + places_at_));
      if (pairs.count > 0 && experts_ > 0) {
        const gemm::Operands up = product(true, x, workspace), down = product(false, x, workspace);
        const Tensor h = halves(h_at_, pairs.count, width_, workspace);
        const auto quantize = [&]([[maybe_unused]] const Tensor& rows, [[maybe_unused]] const int* live,
                                  [[maybe_unused]] const gemm::Operands& to) {
          if constexpr (Tier::tokens == Tokens::quantised) {
            Tier::quantize(context.stream, Quantize{GlobalRows::of(rows), live, size(rows.shape(1) / 8), rows.dtype(),
                                                    MatrixStack::of(to.x), MatrixStack::of(to.x_scale)});
          }
        };
        Tier::sort(context.stream, Sort{pairs, offsets, reinterpret_cast<int*>(workspace + tokens_at_)},
                   Gather{pairs, GlobalRows::of(x), size(hidden_), gathers_ ? 0 : row_chunks, sorted});
        if constexpr (Tier::tokens == Tokens::gathered || Tier::tokens == Tokens::reordered)
          Tier::prepare(products, x, up);
        quantize(x, nullptr, up);
        if (width_ > 0) Tier::multiply(up, products);
        if (is_clamped_) {
          Tier::each(context.stream, ClampedGate{MatrixStack::of(up.out), MatrixStack::of(h), offsets + experts_,
                                                 pairs.count, size(width_), op_.x.dtype(), op_.limit});
        }
        quantize(h, offsets + experts_, down);
        Tier::multiply(down, products);
      }
      with_half_type(op_.x.dtype(), [&](auto half) {
        const Tensor weights = own(op_.expert_weights);
        Tier::each(context.stream,
                   Combine<decltype(half)>{pairs,
                                           {weights.data(), 1, weights.dtype()},
                                           weights.stride(0),
                                           sorted,
                                           op_.shared.present() ? GlobalRows::of(own(op_.shared)) : GlobalRows{},
                                           FloatVector::of(own(op_.shared_gate)),
                                           MatrixStack::of(own(op_.out)),
                                           size(tokens),
                                           size(hidden_),
                                           row_chunks});
      });
    }
  }

 private:
  static constexpr i64 most_bytes = i64{1536} * MiB;

  /// Beside weights that are dequantised, gathering slows the first GEMM by up to a fifth, and rules out its large
  /// tiles. A copy costs more than that only where a row meets few weights: at a width of 256 it loses by more the more
  /// rows there are, and at 512 the two are level from 128 rows an expert.
  static bool suits_gathering(const Moe& op) {
    const i64 most_width = op.expert_ids.elements() <= 128 * op.up.shape(0) ? 512 : 384;
    return op.up.shape(1) / 2 <= most_width && op.x.shape(1) % 8 == 0 && rows_aligned(op.x, 16);
  }

  static i64 padded(i64 elements) { return ceil_div<i64>(elements, 8) * 8; }

  Tensor view(i64 at, DType dtype, const Dims& shape, const Dims& strides, char* workspace) const {
    return {workspace != nullptr ? workspace + at : nullptr, dtype, shape, strides, op_.x.device()};
  }
  Tensor halves(i64 at, i64 rows, i64 columns, char* workspace) const {
    return view(at, op_.x.dtype(), {rows, columns}, {padded(columns), 1}, workspace);
  }

  /// The experts' results take the place of their tokens.
  gemm::Operands product(bool is_up, const Tensor& x, char* workspace) const {
    const i64 rows = x.shape(0) * top_k_;
    const Tensor sorted = halves(sorted_at_, rows, hidden_, workspace), h = halves(h_at_, rows, width_, workspace);
    gemm::Operands own = product_of(op_, is_up);
    own.row_map = gemm::RowMap::ragged;
    own.indices = Tensor(workspace, DType::i32, {experts_ + 2}, op_.x.device());
    own.expected_rows = ceil_div(rows, greater<i64>(experts_, 1));
    own.x = !is_up ? h : reorders_ ? halves(sorted_at_, x.shape(0), hidden_, workspace) : gathers_ ? x : sorted;
    if (is_up && gathers_) own.x_rows = view(tokens_at_, DType::i32, {rows}, {1}, workspace);
    if (quantises_) {
      // The codes take half of the room that halves would, and their scales follow: h's column by column.
      const i64 at = is_up ? sorted_at_ : h_codes_at_, m = own.x.shape(0), k = own.k(), blocks = k / gemm::scale_block;
      own.format = gemm::Format::block_fp8;
      own.x = view(at, DType::fp8, {m, k}, {k, 1}, workspace);
      own.x_scale = view(at + m * k, DType::f32, {m, blocks}, is_up ? Dims{blocks, 1} : Dims{1, m}, workspace);
    }
    own.out = is_up ? h : sorted;
    if (is_up && is_clamped_)
      own.out = view(product_at_, DType::f32, {rows, 2 * width_}, {2 * padded(width_), 1}, workspace);
    return own;
  }

  const Moe& op_;
  i64 experts_, top_k_, hidden_, width_;
  bool is_clamped_, gathers_, reorders_, quantises_;
  i64 pass_tokens_ = 0, places_at_ = 0, tokens_at_ = 0, sorted_at_ = 0, h_at_ = 0, h_codes_at_ = 0, product_at_ = 0,
      bytes_ = 0;
};

template <class Tier>
Variant layer_variant(Variant variant) {
  variant.workspace_bytes = [](const Moe& op) { return Layer(op, Tier::tokens).workspace_bytes(); };
  variant.launch = [](const Moe& op, const LaunchContext& context) { Layer(op, Tier::tokens).launch<Tier>(context); };
  return variant;
}

/// For a tier whose dense GEMMs take ragged rows too.
class BorrowedGemms {
 public:
  BorrowedGemms(std::vector<Variant> halves, std::vector<Variant> quantised)
      : halves_(std::move(halves)), quantised_(std::move(quantised)) {}

  std::size_t shared_bytes() const { return halves_.front().shared_bytes; }

  /// Null unless every variant declines.
  const char* declines(const gemm::Operands& op) const {
    const char* reason = nullptr;
    for (const Variant& variant : family(op)) {
      reason = variant.declines ? variant.declines(OpRef{&op}) : nullptr;
      if (reason == nullptr) break;
    }
    return reason;
  }

  void launch(const gemm::Operands& op, const LaunchContext& context) const {
    const Variant* chosen = nullptr;
    for (const Variant& variant : family(op)) {
      if (variant.declines && variant.declines(OpRef{&op}) != nullptr) continue;
      chosen = &variant;
      if (!variant.suits || variant.suits(OpRef{&op}, context.device)) break;
    }
    if (chosen != nullptr) chosen->launch(OpRef{&op}, context);
  }

 private:
  const std::vector<Variant>& family(const gemm::Operands& op) const {
    return op.format == gemm::Format::half ? halves_ : quantised_;
  }

  std::vector<Variant> halves_, quantised_;
};

}  // namespace anywarp::moe
