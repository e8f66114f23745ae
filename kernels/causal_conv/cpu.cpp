#include <anywarp/causal_conv.hpp>

#include "backends/cpu/elements.hpp"
#include "kernels/sequences.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

/// Some channels of one sequence, through all its tokens.
class Channels {
 public:
  static constexpr int most = 512;

  Channels(const CausalConv& op, int first)
      : op_(op),
        half_(op.x.dtype()),
        first_(first),
        count_(static_cast<int>(lesser<i64>(most, op.x.shape(1) - first))),
        skipped_(most_taps - static_cast<int>(op.weight.shape(1))),
        states_(MatrixStack::of(op.state)) {
    read_weights();
  }

  void convolve(const Sequences& all, const Sequence& own) {
    for (int i = skipped_; i < history; ++i) {
      for (int c = 0; c < count_; c += lanes)
        store(earlier_[i] + c, own.reads_slot ? state(own.slot, i).load(c, count_ - c) : splat(own.blank()));
    }
    const MatrixStack x = MatrixStack::of(op_.x), out = MatrixStack::of(op_.out);
    for (int token = own.first; token < own.end; ++token) {
      const Elements results(out.at(0, token, first_), half_);
      if (own.is_live()) {
        step({x.at(0, token, first_), half_}, results, 4 * x.row_pitch);
      } else {
        for (int c = 0; c < count_; c += lanes) results.store(c, splat(own.blank()), count_ - c);
      }
      if (own.kind != Sequence::Kind::padding) save(all.step_slot<PlainMemory>(token));
    }
    if (own.writes_slot) save(own.slot);
  }

 private:
  /// A shorter filter is the last taps of the longest.
  static constexpr int most_taps = 4, history = most_taps - 1;

  Elements state(int slot, int i) const {
    return {states_.at(slot, i - skipped_, first_), half_, states_.column_pitch};
  }

  void read_weights() {
    const MatrixStack all = MatrixStack::of(op_.weight);
    const DType dtype = op_.weight.dtype();
    const Elements bias = Elements::of(FloatVector::of(op_.bias));
    const bool is_dense = skipped_ == 0 && op_.weight.strides() == Dims{most_taps, 1};
    for (int c = 0; c < count_; c += lanes) {
      Floats taps[most_taps] = {};
      if (is_dense && c + lanes <= count_) {
        for (int i = 0; i < most_taps; ++i) taps[i] = Elements(all.at(0, first_ + c), dtype).load(i * lanes);
        deinterleave(taps);
      } else {
        for (int i = skipped_; i < most_taps; ++i)
          taps[i] = Elements(all.at(0, first_ + c, i - skipped_), dtype, all.row_pitch).load(0, count_ - c);
      }
      for (int i = 0; i < most_taps; ++i) store(weights_[i] + c, taps[i]);
      store(bias_ + c, bias.present() ? bias.load(first_ + c, count_ - c) : Floats{});
    }
  }

  /// `ahead` is from these inputs to some that will soon be needed.
  void step(Elements x, Elements out, i64 ahead) {
    const int count = count_, skipped = skipped_;
    const bool has_silu = op_.activation == ConvActivation::silu;
    for (int c = 0; c < count; c += lanes) {
      __builtin_prefetch(x.at(c) + ahead);
      const Floats input = x.load(c, count - c);
      Floats sum = load(bias_ + c);
      for (int i = 0; i < history; ++i) {
        if (i < skipped) continue;
        sum += load(weights_[i] + c) * load(earlier_[i] + c);
        store(earlier_[i] + c, i + 1 < history ? load(earlier_[(i + 1) % history] + c) : input);
      }
      sum += load(weights_[history] + c) * input;
      out.store(c, has_silu ? sum * sigmoids(sum) : sum, count - c);
    }
  }

  void save(int slot) const {
    for (int i = skipped_; slot >= 0 && i < history; ++i) state(slot, i).write(0, count_, earlier_[i]);
  }

  const CausalConv& op_;
  DType half_;
  int first_, count_, skipped_;
  MatrixStack states_;
  alignas(64) float weights_[most_taps][most], bias_[most], earlier_[history][most];
};

void convolve(const CausalConv& op) {
  // Sequences go in runs, which read the weights once.
  constexpr int run = 8;
  const Sequences all = Sequences::of(op);
  const i64 blocks = ceil_div<i64>(op.x.shape(1), Channels::most), runs = ceil_div(all.count, run);
  const double ns = 0.3 * Channels::most * (4.0 * all.count + all.tokens) / static_cast<double>(greater<i64>(runs, 1));
  for_each_item(runs * blocks, ns, [&](i64 index) {
    Channels channels(op, static_cast<int>(index % blocks * Channels::most));
    for (i64 own = index / blocks * run; own < lesser<i64>((index / blocks + 1) * run, all.count); ++own)
      channels.convolve(all, all.at<PlainMemory>(static_cast<int>(own)));
  });
}

}  // namespace

template <>
Variant kernel<CausalConv, isa>() {
  return plain_variant(convolve);
}

}  // namespace anywarp::cpu
AW_END_ISA
