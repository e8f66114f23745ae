// The recurrence, token by token. Without matrix units, chunks would only add arithmetic.

#include "backends/cpu/elements.hpp"
#include "kernels/gated_delta/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using gated_delta::Problem;

/// One sequence's state for one head. Each vector of its rows stays in the L1 through a batch of tokens.
template <class T>
class Head {
  static constexpr int most_size = 256, batch = 16;
  static constexpr DType half = std::is_same_v<T, F16> ? DType::f16 : DType::bf16;

  struct Token {
    alignas(64) float key[most_size], query[most_size];
    float decay, beta;
  };
  struct Scratch {
    Token tokens[batch];
    alignas(64) float state[most_size * most_size];
  };
  /// Rows of a state, from some row on.
  struct Rows {
    char* data;
    i64 pitch;

    AW_INLINE float* operator[](int row) const { return reinterpret_cast<float*>(data + row * pitch); }
  };

 public:
  Head(const Problem& p, int sequence, int head)
      : p_(p), own_(p.sequences.at<PlainMemory>(sequence)), head_(head), scratch_(host::scratch<Scratch>()) {}

  void run() const {
    if (own_.kind == Sequence::Kind::padding) {
      for (int token = own_.first; token < own_.end; ++token)
        std::memset(p_.out.at(token, head_), 0, 2 * p_.value_size);
      return;
    }
    for (int i = 0; !own_.reads_slot && i < p_.key_size * p_.value_size; i += lanes)
      store(scratch_.state + i, splat(own_.blank()));
    for (int row = 0; own_.length() == 0 && own_.writes_slot && row < p_.value_size; row += lanes)
      copy(rows_of(-1, row), rows_of(own_.slot, row));
    for (i64 first = own_.first; first < own_.end; first += batch) {
      const auto count = static_cast<int>(lesser<i64>(batch, own_.end - first));
      for (int t = 0; t < count; ++t) prepare(static_cast<int>(first) + t, scratch_.tokens[t]);
      for (int row = 0; row < p_.value_size; row += lanes) {
        for (int t = 0; t < count; ++t) step(static_cast<int>(first) + t, scratch_.tokens[t], row);
      }
    }
  }

 private:
  /// The scratch memory's, for a negative slot.
  AW_INLINE Rows rows_of(int slot, int row) const {
    if (slot < 0) return {reinterpret_cast<char*>(scratch_.state + row * p_.key_size), 4 * i64{p_.key_size}};
    return {reinterpret_cast<char*>(p_.state.row(slot, head_, row)), p_.state.row_pitch};
  }

  void copy(Rows from, Rows to) const {
    for (int r = 0; r < lanes; ++r) std::memcpy(to[r], from[r], 4 * p_.key_size);
  }

  void prepare(int token, Token& own) const {
    const auto read = [&](const MatrixStack& all, float scale, float* values) {
      Elements(all.at(token, head_ / p_.group), half).read(0, p_.key_size, values);
      Floats squares{};
      for (int d = 0; d < p_.key_size; d += lanes) squares += load(values + d) * load(values + d);
      const float factor = p_.normaliser(reduce(squares, Sum{})) * scale;
      for (int d = 0; d < p_.key_size; d += lanes) store(values + d, load(values + d) * factor);
    };
    read(p_.k, 1, own.key);
    read(p_.q, p_.scale, own.query);
    const gated_delta::Gates gates = p_.gates<T>(p_.fetch_gates<PlainMemory>(token, head_));
    own.decay = power_of_two(gates.log_decay);
    own.beta = gates.beta;
  }

  void step(int token, const Token& own, int row) const {
    const Rows from = rows_of(token == own_.first && own_.reads_slot ? own_.slot : -1, row);
    const Rows to = rows_of(token + 1 == own_.end && own_.writes_slot ? own_.slot : -1, row);
    const int size = p_.key_size;
    Floats sums[lanes] = {};
    for (int d = 0; d < size; d += lanes) {
      AW_UNROLLED
      for (int r = 0; r < lanes; ++r) sums[r] += load(from[r] + d) * load(own.key + d);
    }
    const float decay = own.decay;
    const Floats updates =
        own.beta * (Elements(p_.v.at(token, head_), half).load(row) - decay * reduce_each(sums, Sum{}));
    for (int r = 0; r < lanes; ++r) {
      const float update = updates[r], *before = from[r];
      float* after = to[r];
      Floats sum{};
      for (int d = 0; d < size; d += lanes) {
        __builtin_prefetch(from[r + lanes] + d);
        const Floats state = decay * load(before + d) + update * load(own.key + d);
        store(after + d, state);
        sum += state * load(own.query + d);
      }
      sums[r] = sum;
    }
    Elements(p_.out.at(token, head_), half).store(row, reduce_each(sums, Sum{}));
    if (const int slot = p_.sequences.step_slot<PlainMemory>(token); slot >= 0) copy(to, rows_of(slot, row));
  }

  const Problem& p_;
  Sequence own_;
  int head_;
  Scratch& scratch_;
};

void recur(const GatedDelta& op) {
  const Problem p = Problem::of(op);
  const double ns =
      0.06 * p.key_size * p.value_size * (1.0 + p.sequences.tokens / greater(1.0 * p.sequences.count, 1.0));
  for_each_item(i64{p.sequences.count} * p.heads, ns, [&](i64 index) {
    const auto sequence = static_cast<int>(index / i64{p.heads}), head = static_cast<int>(index % i64{p.heads});
    op.q.dtype() == DType::f16 ? Head<F16>(p, sequence, head).run() : Head<BF16>(p, sequence, head).run();
  });
}

}  // namespace

template <>
Variant kernel<GatedDelta, isa>() {
  return plain_variant(recur);
}

}  // namespace anywarp::cpu
AW_END_ISA
