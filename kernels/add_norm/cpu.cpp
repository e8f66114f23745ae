#include "backends/cpu/elements.hpp"
#include "kernels/add_norm/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

struct Terms {
  Floats first, second;
};

/// The sums of `term(x)`, in batches, so that a long row's rounding errors grow with the root of its width.
template <class Term>
AW_INLINE FloatPair total_of(Elements x, int width, Term term) {
  constexpr int batch = 64 * lanes;
  FloatPair total{};
  for (i64 start = 0; start < width; start += batch) {
    const auto count = static_cast<int>(lesser<i64>(batch, width - start));
    Floats firsts{}, seconds{};
    for_each_vector(count, [&](int i, int live) AW_INLINED {
      const Terms own = term(x.load(start + i, live));
      firsts += live == lanes ? own.first : first_lanes(own.first, live);
      seconds += live == lanes ? own.second : first_lanes(own.second, live);
    });
    total = {total.first + reduce(firsts, Sum{}), total.second + reduce(seconds, Sum{})};
  }
  return total;
}

template <DType half>
void normalise_row(const add_norm::Problem& p, add_norm::Row row) {
  const auto row_of = [&](const add_norm::FloatRows& rows) {
    return Elements(rows.data != nullptr ? rows.at(row) : nullptr, rows.wide ? DType::f32 : half);
  };
  const Elements x = row_of(p.x), residual = row_of(p.residual), weight = row_of(p.weight), bias = row_of(p.bias),
                 gate = row_of(p.gate), out = row_of(p.out);
  const int width = p.width;
  if (residual.present()) {
    for_each_vector(width,
                    [&](int i, int live) AW_INLINED { x.store(i, x.load(i, live) + residual.load(i, live), live); });
  }

  const auto total = [&](auto term) {
    return total_of(x, width, [&](Floats values) {
      Terms terms{};
      AW_VECTORISE
      for (int i = 0; i < lanes; ++i) {
        const FloatPair own = term(values[i]);
        terms.first[i] = own.first;
        terms.second[i] = own.second;
      }
      return terms;
    });
  };
  const add_norm::Moments m = p.moments(total, [](bool vote) { return vote; });
  const float offset = p.weight_offset;
  for_each_vector(width, [&](int i, int live) AW_INLINED {
    // The next row, if it follows this one: this pass leaves the memory idle.
    x.prefetch(i64{width} + i);
    if (residual.present()) residual.prefetch(i64{width} + i);
    Floats result = (x.load(i, live) * m.shrink - m.pivot - m.correction) * m.gain;
    if (weight.present()) result *= weight.load(i, live) + offset;
    if (bias.present()) result += bias.load(i, live);
    if (gate.present()) {
      const Floats own = gate.load(i, live);
      result *= own * sigmoids(own);
    }
    out.store(i, result, live);
  });
}

void normalise(const AddNorm& op) {
  const auto p = add_norm::Problem::of(op);
  with_type<DType::bf16, DType::f16>(add_norm::half_type(op), [&](auto half) {
    for_each_item(p.rows, 20 + 0.25 * p.width,
                  [&](i64 row) { normalise_row<decltype(half)::value>(p, p.row(static_cast<int>(row))); });
  });
}

}  // namespace

template <>
Variant kernel<AddNorm, isa>() {
  return plain_variant(normalise);
}

}  // namespace anywarp::cpu
AW_END_ISA
