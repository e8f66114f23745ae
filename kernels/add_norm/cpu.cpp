#include "backends/cpu/elements.hpp"
#include "kernels/add_norm/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

/// The sums of `term(x)`, in batches, so that a long row's rounding errors grow with the root of its width.
template <class Term>
AW_INLINE FloatPair total_of(Elements x, int width, Term term) {
  constexpr int batch = 64 * lanes;
  FloatPair total{};
  for (i64 start = 0; start < width; start += batch) {
    const auto count = static_cast<int>(lesser<i64>(batch, width - start));
    Floats firsts{}, seconds{};
    for (int i = 0; i < count; i += lanes) {
      const Floats values = x.load(start + i, count - i);
      const auto [first, second] = term(values);
      firsts += first_lanes(first, count - i);
      seconds += first_lanes(second, count - i);
    }
    total = {total.first + reduce(firsts, Sum{}), total.second + reduce(seconds, Sum{})};
  }
  return total;
}

struct Terms {
  Floats first, second;
};

void normalise_row(const add_norm::Problem& p, DType half, add_norm::Row row) {
  const auto row_of = [&](const add_norm::FloatRows& rows) {
    return Elements(rows.data != nullptr ? rows.at(row) : nullptr, rows.wide ? DType::f32 : half);
  };
  const Elements x = row_of(p.x), residual = row_of(p.residual), weight = row_of(p.weight), bias = row_of(p.bias),
                 gate = row_of(p.gate), out = row_of(p.out);
  const int width = p.width;
  for (int i = 0; residual.present() && i < width; i += lanes)
    x.store(i, x.load(i, width - i) + residual.load(i, width - i), width - i);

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
  for (int i = 0; i < width; i += lanes) {
    const int live = width - i;
    Floats result = (x.load(i, live) * m.shrink - m.pivot - m.correction) * m.gain;
    if (weight.present()) result *= weight.load(i, live) + offset;
    if (bias.present()) result += bias.load(i, live);
    if (gate.present()) {
      const Floats own = gate.load(i, live);
      result *= own * sigmoids(own);
    }
    out.store(i, result, live);
  }
}

void normalise(const AddNorm& op) {
  const auto p = add_norm::Problem::of(op);
  const DType half = add_norm::half_type(op);
  for_each_item(p.rows, 20 + 0.25 * p.width, [&](i64 row) { normalise_row(p, half, p.row(static_cast<int>(row))); });
}

}  // namespace

template <>
Variant kernel<AddNorm, isa>() {
  return plain_variant(normalise);
}

}  // namespace anywarp::cpu
AW_END_ISA
