// As in sampler.hpp, each filter is a threshold. Here a bisection finds it, in passes over a row that is in the L2.

#include "backends/cpu/elements.hpp"
#include "kernels/sample/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

class RowSampler {
 public:
  RowSampler(const sample::Problem& p, int row)
      : logits_(p.logits.row(row), p.dtype), count_(p.vocabulary), settings_(p.settings<PlainMemory>(row)) {
    Floats largest = splat(minus_infinity());
    for (int i = 0; i < count_; i += lanes) largest = maximum(largest, at(i));
    largest_ = reduce(largest, Max{});
  }

  int token() const {
    if (largest_ == minus_infinity()) return 0;
    const float min_p_floor = settings_.logit_weighing(settings_.min_p, largest_);
    float threshold = settings_.logit_weighing(0, largest_);
    if (settings_.top_k > 0) threshold = search<false>(threshold, settings_.top_k);
    if (settings_.top_p < 1) {
      const double whole = mass_from(threshold, 0, count_), wanted = settings_.top_p * whole;
      // All the tokens that are lighter than this together are less than what top-p drops.
      const float negligible = settings_.logit_weighing(static_cast<float>((whole - wanted) / count_), largest_);
      threshold = search<true>(greater(threshold, greater(negligible, min_p_floor)), wanted);
    }
    return draw(greater(threshold, min_p_floor));
  }

 private:
  /// Sums are floats within a block, and doubles over them.
  static constexpr int block = 32 * lanes;

  /// NaN and what is past the row become -infinity.
  AW_INLINE Floats at(int first) const {
    const Floats logits = maximum(splat(minus_infinity()), logits_.load(first, count_ - first));
    return count_ - first < lanes ? first_lanes(logits, count_ - first, minus_infinity()) : logits;
  }

  /// 0 under `threshold`. An infinite logit takes all the weight.
  AW_INLINE Floats weights_of(Floats logits, float threshold) const {
    const Floats weights = powers_of_two(logits == largest_ ? Floats{} : (logits - largest_) * settings_.rate);
    return logits >= threshold ? weights : Floats{};
  }

  double mass_from(float threshold, int first, int end) const {
    const Floats below = splat(std::nextafter(threshold, minus_infinity()));
    double mass = 0;
    for (; first < end; first += block) {
      Floats sum{};
      for (int i = first; i < lesser(first + block, end); i += lanes) {
        if (any_above(at(i), below)) sum += weights_of(at(i), threshold);
      }
      mass += reduce(sum, Sum{});
    }
    return mass;
  }

  /// The highest threshold, from `least` up, at which the kept tokens' count or mass reaches `wanted`. The range
  /// shrinks to the logits that are in it, so it closes as soon as they are one or all tie.
  template <bool by_mass>
  float search(float least, double wanted) const {
    for (float most = largest_; least < most;) {
      const float between = least / 2 + most / 2, pivot = between > least && between < most ? between : most;
      Floats counts{}, highest_dropped = splat(least), lowest_kept = splat(most);
      for (int i = 0; i < count_; i += lanes) {
        const Floats logits = at(i);
        counts += logits >= pivot ? splat(1) : Floats{};
        highest_dropped = logits < pivot ? maximum(highest_dropped, logits) : highest_dropped;
        lowest_kept = logits >= pivot ? minimum(lowest_kept, logits) : lowest_kept;
      }
      if ((by_mass ? mass_from(pivot, 0, count_) : reduce(counts, Sum{})) >= wanted) {
        least = -reduce(-lowest_kept, Max{});
      } else {
        most = reduce(highest_dropped, Max{});
      }
    }
    return least;
  }

  /// The last token that has any weight and starts by the target. So there is one, however the sums were rounded.
  int draw(float threshold) const {
    const double target = settings_.uniform * mass_from(threshold, 0, count_);
    int start = 0;
    double so_far = 0;
    double before = 0;
    for (int first = 0; first < count_ && before <= target; first += block) {
      const double mass = mass_from(threshold, first, lesser(first + block, count_));
      if (mass > 0) {
        start = first;
        so_far = before;
      }
      before += mass;
    }
    int chosen = 0;
    for (int first = start; first < lesser(start + block, count_); first += lanes) {
      const Floats weights = weights_of(at(first), threshold);
      for (int i = 0; i < lanes; so_far += weights[i++])
        chosen = weights[i] > 0 && so_far <= target ? first + i : chosen;
    }
    return chosen;
  }

  Elements logits_;
  int count_;
  sample::Settings settings_;
  float largest_ = 0;
};

void sample_rows(const Sample& op) {
  const auto p = sample::Problem::of(op);
  for_each_item(p.logits.live, 100.0 + p.vocabulary,
                [&](i64 row) { p.tokens[row * p.token_stride] = RowSampler(p, static_cast<int>(row)).token(); });
}

}  // namespace

template <>
Variant kernel<Sample, isa>() {
  return plain_variant(sample_rows);
}

}  // namespace anywarp::cpu
AW_END_ISA
