#include "backends/kokkos/each.hpp"
#include "kernels/gated_delta/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace gated_delta {

/// An item is some rows of one sequence's state for one head, which it takes through the tokens one by one.
template <class T>
struct StateRows {
  static constexpr int rows = generic::on_gpu ? 1 : 16;  // On the host, the lanes of a vector.
  using Memory = PlainMemory;
  using State = float[256][rows];

  Problem p;

  KOKKOS_INLINE_FUNCTION i64 count() const { return i64{p.sequences.count} * p.heads * (p.value_size / rows); }

  template <class /*Memory*/>
  KOKKOS_INLINE_FUNCTION void apply(i64 index) const {
    const int parts = p.value_size / rows;
    const int row = static_cast<int>(index % parts) * rows;
    const auto head = static_cast<int>(index / parts % i64{p.heads});
    const Sequence own = p.sequences.at<Memory>(static_cast<int>(index / parts / i64{p.heads}));
    State state;
    for (int r = 0; r < rows; ++r) {
      for (int d = 0; d < p.key_size; ++d)
        state[d][r] = own.reads_slot ? p.state.row(own.slot, head, row + r)[d] : own.blank();
    }
    const auto save = [&](int slot) {
      for (int r = 0; r < rows; ++r) {
        for (int d = 0; d < p.key_size; ++d) p.state.row(slot, head, row + r)[d] = state[d][r];
      }
    };
    for (int token = own.first; token < own.end; ++token) {
      float results[rows] = {};
      if (own.kind != Sequence::Kind::padding) {
        step(state, token, head, row, results);
        if (const int slot = p.sequences.step_slot<Memory>(token); slot >= 0) save(slot);
      }
      for (int r = 0; r < rows; ++r) reinterpret_cast<T*>(p.out.at(token, head))[row + r] = narrow<T>(results[r]);
    }
    if (own.writes_slot) save(own.slot);
  }

  KOKKOS_INLINE_FUNCTION float normaliser(const T* vector) const {
    float squares = 0;
    for (int d = 0; d < p.key_size; ++d) squares += to_float(vector[d]) * to_float(vector[d]);
    return p.normaliser(squares);
  }

  KOKKOS_INLINE_FUNCTION void step(State& state, int token, int head, int row, float (&results)[rows]) const {
    const auto* q = reinterpret_cast<const T*>(p.q.at(token, head / p.group));
    const auto* k = reinterpret_cast<const T*>(p.k.at(token, head / p.group));
    const auto* v = reinterpret_cast<const T*>(p.v.at(token, head)) + row;
    const Gates gates = p.gates<T>(p.fetch_gates<Memory>(token, head));
    const float decay = power_of_two(gates.log_decay);
    const float q_factor = normaliser(q) * p.scale;
    const float k_factor = normaliser(k);
    float updates[rows] = {};
    for (int d = 0; d < p.key_size; ++d) {
      const float key = to_float(k[d]) * k_factor;
      AW_VECTORISE
      for (int r = 0; r < rows; ++r) updates[r] += state[d][r] * key;
    }
    for (int r = 0; r < rows; ++r) updates[r] = gates.beta * (to_float(v[r]) - decay * updates[r]);
    for (int d = 0; d < p.key_size; ++d) {
      const float key = to_float(k[d]) * k_factor;
      const float query = to_float(q[d]) * q_factor;
      AW_VECTORISE
      for (int r = 0; r < rows; ++r) {
        state[d][r] = decay * state[d][r] + updates[r] * key;
        results[r] += state[d][r] * query;
      }
    }
  }
};

}  // namespace gated_delta

template <>
std::vector<Variant> generic_variants<GatedDelta>() {
  Variant variant = generic::make_variant<GatedDelta>("generic.recurrent");
  variant.launch = [](const GatedDelta& op, const LaunchContext& context) {
    with_half_type(op.q.dtype(), [&](auto half) {
      generic::launch_each(context.stream, gated_delta::StateRows<decltype(half)>{gated_delta::Problem::of(op)});
    });
  };
  return {variant};
}

}  // namespace anywarp
