#include "backends/tile/each.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/causal_conv/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace causal_conv {

// A filter and eight tokens take about 150 registers. With four they fit 128, and a wave of 64 lanes still has as many
// bytes in flight.
inline constexpr int tile_batch = 256 / tile::lanes;

/// For a batch that looks like a step of decoding, whose time is all latency. An item loads the token that has its
/// sequence's index without waiting to learn whether that is the sequence's one token, and starts again if it is not.
template <class T>
struct DecodingSpans : Spans<T, /*whole=*/true, /*whole_batch=*/1> {
  using Base = Spans<T, true, 1>;
  using Base::history, Base::most_taps, Base::sequences, Base::groups, Base::state, Base::bias;

  template <class Function>
  AW_DEVICE void name_inputs(i64 index, Function function) const {
    Base::name_inputs(index, function);
    const int sequence = static_cast<int>(index) / groups;
    const int slot = sequence < sequences.count ? sequences.likely_slot(sequence) : -1;
    const int row = static_cast<int>(index % 8);  // Eight items share a cache line of each.
    if (slot >= 0 && row < history) function(state.at(slot, row, 8 * (static_cast<int>(index) % groups)));
  }

  template <class Memory>
  AW_DEVICE void apply(i64 index) const {
    const int sequence = static_cast<int>(index) / groups;
    if (sequence >= sequences.count || !decode<Memory>(sequence, 8 * (static_cast<int>(index) % groups)))
      Base::template apply<Memory>(index);
  }

 private:
  template <class Memory>
  AW_DEVICE bool decode(int token, int channel) const {
    const typename Base::template Lane<Memory> lane{*this, channel};
    Chunk inputs[most_taps];
    u32 biases[8] = {};
    float weights[8][most_taps];
    const int slot = sequences.template decoding_slot<Memory>(token, [&] {
      inputs[history] = lane.input(token);
      bias.template fetch<Memory>(biases, [&](int c) { return i64{channel + c}; });
      lane.load_whole_weights(weights);
    });
    if (slot < 0) return false;
    AW_UNROLL
    for (int i = 0; i < history; ++i) inputs[i] = Memory::template load<Chunk>(state.at(slot, i, channel));
    float sums[8];
    AW_UNROLL
    for (int c = 0; c < 8; ++c) {
      sums[c] = bias.template widened<T>(biases[c]);
      AW_UNROLL
      for (int tap = 0; tap < most_taps; ++tap) sums[c] = fused(weights[c][tap], element<T>(inputs[tap], c), sums[c]);
    }
    lane.put_sums(token, sums);
    AW_UNROLL
    for (int i = 0; i < history; ++i) Memory::store(state.at(slot, i, channel), inputs[i + 1]);
    return true;
  }
};

template <class T, bool whole>
void launch(const Stream& stream, const Spans<T, whole, tile_batch>& spans, const CausalConv& op) {
  if constexpr (whole) {
    const bool is_step = spans.sequences.tokens == spans.sequences.count && !spans.sequences.has_steps();
    if (is_step && spans.whole_state && spans.whole_weights && spans.count() <= INT32_MAX)
      return tile::launch_each<64, 6>(stream, DecodingSpans<T>{Spans<T, true, 1>::of(op, spans.count() + 1)});
  }
  tile::launch_each<128, 3>(stream, spans);
}

}  // namespace causal_conv

template <>
std::vector<Variant> tile_variants<CausalConv>() {
  Variant variant;
  variant.name = "tile.spans";
  variant.launch = [](const CausalConv& op, const LaunchContext& context) {
    causal_conv::with_spans<causal_conv::tile_batch>(
        op, context.device, [&](const auto& spans) { causal_conv::launch(context.stream, spans, op); });
  };
  return {variant};
}

}  // namespace anywarp
