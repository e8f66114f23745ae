#pragma once

#include <anywarp/causal_conv.hpp>

#include "backends/divisor.hpp"
#include "backends/sigmoid.hpp"
#include "core/arguments.hpp"
#include "kernels/sequences.hpp"

namespace anywarp::causal_conv {

/// An item is eight channels of one span of a sequence. A sequence's first span also writes its states, since it alone
/// reads the one that they may replace. `whole`: whether each eight channels of x and out are an aligned chunk.
template <class T, bool whole, int whole_batch>
struct Spans {
  static constexpr int most_taps = 4, history = most_taps - 1;
  static constexpr int batch = whole ? whole_batch : 1;  // The tokens that are loaded together.

  Sequences sequences;
  MatrixStack x, out, state;
  FloatVector weight, bias;
  i64 weight_pitch, tap_pitch;  // Elements.
  Divisor groups;
  int channels, span;
  int skipped;  // A shorter filter is the last taps of the longest.
  bool has_silu, whole_state, whole_weights;

  /// Each span reads the weights and three earlier tokens again, so spans grow once there are enough to fill a card.
  /// Long ones are few, so they come in whole waves of the items that are `resident` at once.
  static int span_of(const CausalConv& op, i64 resident) {
    const i64 batches = op.x.elements() / (i64{8} * 8) >> 16;
    if (batches < 4) return 8 * static_cast<int>(greater<i64>(batches, 1));
    const auto cost = [&](i64 own) {
      return ceil_div(ceil_div(op.x.shape(0), own) * ceil_div<i64>(op.x.shape(1), 8), resident) * (own + 8);
    };
    int best = 32;
    for (int own = 40; own <= 64; own += 8) best = cost(own) < cost(best) ? own : best;
    return best;
  }

  static Spans of(const CausalConv& op, i64 resident) {
    const auto channels = static_cast<int>(op.x.shape(1));
    const auto taps = static_cast<int>(op.weight.shape(1));
    const bool dense_weights = op.weight.strides() == Dims{most_taps, 1} && taps == most_taps &&
                               reinterpret_cast<std::uintptr_t>(op.weight.data()) % 16 == 0;
    return {Sequences::of(op),
            MatrixStack::of(op.x),
            MatrixStack::of(op.out),
            MatrixStack::of(op.state),
            {op.weight.data(), 1, op.weight.dtype()},
            FloatVector::of(op.bias),
            op.weight.stride(0),
            op.weight.stride(1),
            ceil_div(channels, 8),
            channels,
            span_of(op, resident),
            most_taps - taps,
            op.activation == ConvActivation::silu,
            whole && op.state.stride(2) == 1 && rows_aligned(op.state, 16),
            whole && dense_weights};
  }

  AW_SHARED_CODE i64 count() const {
    const int later = sequences.count > 0 && sequences.tokens > span ? ceil_div(sequences.tokens, span) : 0;
    return (i64{sequences.count} + later) * groups;
  }

  template <class Function>
  AW_SHARED_CODE void name_inputs(i64 index, Function function) const {
    if (index >= lesser<i64>(i64{sequences.count} * groups, INT32_MAX)) return;
    const int unit = static_cast<int>(index) / groups;
    const int channel = 8 * (static_cast<int>(index) - unit * groups);
    if (channel % 256 == 0) sequences.name_inputs(unit, function);
    if (unit == 0)
      function(static_cast<const char*>(weight.data) + channel * weight_pitch * (weight.dtype == DType::f32 ? 4 : 2));
  }

  template <class Memory>
  AW_SHARED_CODE void apply(i64 index) const {
    const int unit = index <= INT32_MAX ? static_cast<int>(index) / groups : static_cast<int>(index / i64{groups});
    const auto channel = static_cast<int>(8 * (index - i64{unit} * groups));
    const Span own = sequences.span<Memory>(unit, span);
    if (own.start < 0) return;
    const Sequence& sequence = own.sequence;
    const Lane<Memory> lane{*this, channel};
    if (!sequence.is_live()) return lane.blank_out(sequence);

    Chunk earlier[history] = {};
    AW_UNROLL
    for (int i = 0; i < history; ++i) {
      if (i < skipped) continue;
      if (unit >= sequences.count) {
        earlier[i] = lane.input(own.start - history + i);
      } else if (sequence.reads_slot) {
        earlier[i] = lane.load(state.at(sequence.slot, i - skipped, channel), state.column_pitch, whole_state);
      }
    }
    if (own.start < sequence.end) lane.convolve(earlier, own.start, lesser(sequence.end - own.start, span));
    if (unit < sequences.count) lane.save_states(sequence, earlier);
  }

 protected:
  template <class Memory>
  struct Lane {
    const Spans& p;
    int channel;

    AW_SHARED_CODE int live() const { return whole ? 8 : lesser(p.channels - channel, 8); }

    AW_SHARED_CODE Chunk load(const char* first, i64 pitch, bool is_chunk) const {
      if (is_chunk) return Memory::template load<Chunk>(first);
      Chunk chunk{};
      AW_UNROLL
      for (int c = 0; c < 8; ++c)
        chunk.word[c / 2] |= u32{Memory::template load<u16>(first + lesser(c, live() - 1) * pitch)} << 16 * (c % 2);
      return chunk;
    }

    AW_SHARED_CODE void store(char* first, i64 pitch, bool is_chunk, const Chunk& chunk) const {
      if (is_chunk) return Memory::store(first, chunk);
      AW_UNROLL
      for (int c = 0; c < 8; ++c) {
        if (c < live()) Memory::store(first + c * pitch, static_cast<u16>(chunk.word[c / 2] >> 16 * (c % 2)));
      }
    }

    AW_SHARED_CODE Chunk input(int token) const { return load(p.x.at(0, token) + 2 * i64{channel}, 2, whole); }
    AW_SHARED_CODE void put(int token, const Chunk& chunk) const {
      store(p.out.at(0, token) + 2 * i64{channel}, 2, whole, chunk);
    }

    AW_SHARED_CODE void put_sums(int token, float (&sums)[8]) const {
      if (p.has_silu) {
        AW_VECTORISE
        for (float& sum : sums) sum *= sigmoid(sum);
      }
      Chunk result;
      AW_UNROLL
      for (int w = 0; w < 4; ++w) result.word[w] = narrow_pair<T>(sums[2 * w], sums[2 * w + 1]);
      put(token, result);
    }

    template <class Element>
    AW_SHARED_CODE void load_whole_weights_of(float (&weights)[8][most_taps]) const {
      constexpr int per_chunk = 16 / sizeof(Element);
      AW_UNROLL
      for (int first = 0; first < 8 * most_taps; first += per_chunk) {
        const auto chunk =
            Memory::template load<Chunk>(static_cast<const Element*>(p.weight.data) + i64{channel} * most_taps + first);
        AW_UNROLL
        for (int i = 0; i < per_chunk; ++i)
          weights[(first + i) / most_taps][i % most_taps] = element<Element>(chunk, i);
      }
    }

    AW_SHARED_CODE void load_whole_weights(float (&weights)[8][most_taps]) const {
      p.weight.dtype == DType::f32 ? load_whole_weights_of<float>(weights) : load_whole_weights_of<T>(weights);
    }

    AW_SHARED_CODE void load_weights(float (&weights)[8][most_taps]) const {
      if (p.whole_weights) return load_whole_weights(weights);
      AW_UNROLL
      for (int tap = 0; tap < most_taps; ++tap) {
        u32 bits[8] = {};
        if (tap >= p.skipped) {
          p.weight.template fetch<Memory>(bits, [&](int c) {
            return (channel + lesser(c, live() - 1)) * p.weight_pitch + (tap - p.skipped) * p.tap_pitch;
          });
        }
        AW_UNROLL
        for (int c = 0; c < 8; ++c) weights[c][tap] = p.weight.template widened<T>(bits[c]);
      }
    }

    AW_SHARED_CODE void convolve(const Chunk (&earlier)[history], int start, int tokens) const {
      Chunk inputs[batch];
      AW_UNROLL
      for (int i = 0; i < batch; ++i) inputs[i] = input(start + lesser(i, tokens - 1));
      u32 biases[8] = {};
      p.bias.template fetch<Memory>(biases, [&](int c) { return i64{channel + lesser(c, live() - 1)}; });
      float weights[8][most_taps];
      load_weights(weights);
      // What the inputs so far add to each of the next outputs. A tap that is skipped must not meet a NaN.
      float partial[history][8];
      float bias[8];
      AW_UNROLL
      for (int c = 0; c < 8; ++c)
        partial[0][c] = partial[1][c] = partial[2][c] = bias[c] = p.bias.template widened<T>(biases[c]);
      const auto take = [&](const Chunk& chunk, float(&sums)[8]) {
        AW_VECTORISE
        for (int c = 0; c < 8; ++c) {
          const float value = element<T>(chunk, c);
          sums[c] = fused(weights[c][3], value, partial[0][c]);
          partial[0][c] = fused(weights[c][2], value, partial[1][c]);
          partial[1][c] = p.skipped < 2 ? fused(weights[c][1], value, partial[2][c]) : bias[c];
          partial[2][c] = p.skipped < 1 ? fused(weights[c][0], value, bias[c]) : bias[c];
        }
      };
      float sums[8];
      AW_UNROLL
      for (const Chunk& chunk : earlier) take(chunk, sums);

      AW_ROLLED
      for (int done = 0; done < tokens; done += batch) {
        AW_UNROLL
        for (int i = 0; i < batch; ++i) {
          if (done + i >= tokens) break;
          take(inputs[i], sums);
          if (done + batch < tokens) inputs[i] = input(start + lesser(done + batch + i, tokens - 1));
          put_sums(start + done + i, sums);
        }
      }
    }

    /// The state after `taken` of the sequence's tokens.
    AW_SHARED_CODE void save(const Sequence& sequence, const Chunk (&earlier)[history], int taken, int slot) const {
      Chunk rows[history];
      AW_UNROLL
      for (int i = 0; i < history; ++i) {
        rows[i] = earlier[i];
        AW_UNROLL
        for (int later = i + 1; later < history; ++later) {
          if (taken == later - i) rows[i] = earlier[later];
        }
        if (taken + i >= history && sequence.is_live()) rows[i] = input(sequence.first + taken + i - history);
      }
      AW_UNROLL
      for (int i = 0; i < history; ++i) {
        if (i >= p.skipped)
          store(p.state.at(slot, i - p.skipped, channel), p.state.column_pitch, p.whole_state, rows[i]);
      }
    }

    AW_SHARED_CODE void save_states(const Sequence& sequence, const Chunk (&earlier)[history]) const {
      if (sequence.writes_slot) save(sequence, earlier, sequence.length(), sequence.slot);
      if (!p.sequences.has_steps()) return;
      // A long prompt has few steps, so they are looked for many at a time.
      constexpr int stride = 16;
      AW_ROLLED
      for (int first = sequence.first; first < sequence.end; first += stride) {
        int highest = -1;
        AW_UNROLL
        for (int i = 0; i < stride; ++i)
          highest = greater(highest, p.sequences.step_slots.template at<Memory>(lesser(first + i, sequence.end - 1)));
        AW_ROLLED
        for (int token = first; highest >= 0 && token < lesser(first + stride, sequence.end); ++token) {
          const int slot = p.sequences.template step_slot<Memory>(token);
          if (slot >= 0) save(sequence, earlier, token + 1 - sequence.first, slot);
        }
      }
    }

    AW_SHARED_CODE void blank_out(const Sequence& sequence) const {
      const u32 pair = narrow_pair<T>(sequence.blank(), sequence.blank());
      const Chunk blank{{pair, pair, pair, pair}};
      AW_ROLLED
      for (int token = sequence.first; token < sequence.end; ++token) put(token, blank);
      if (sequence.kind == Sequence::Kind::bad) save_states(sequence, {blank, blank, blank});
    }
  };
};

/// Calls `function` with the Spans of this call's type and alignment.
template <int batch = 8, class Function>
void with_spans(const CausalConv& op, const DeviceInfo& device, Function function) {
  const i64 resident = i64{384} * device.multiprocessors;
  const bool whole = op.x.shape(1) % 8 == 0 && rows_aligned(op.x, 16) && rows_aligned(op.out, 16);
  with_half_type(op.x.dtype(), [&](auto half) {
    whole ? function(Spans<decltype(half), true, batch>::of(op, resident))
          : function(Spans<decltype(half), false, batch>::of(op, resident));
  });
}

}  // namespace anywarp::causal_conv
