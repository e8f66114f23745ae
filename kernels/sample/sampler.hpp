#pragma once

// Every filter keeps the logits from some threshold up, so no sort is needed: each threshold is found by a search that
// quarters its range in every round. A thread lists the few of its logits that are still in question, so most rounds do
// not read the row. There are no atomics, and every sum has a fixed order.

#include "kernels/sample/summary.hpp"

namespace anywarp::sample {

struct Add {
  template <class T>
  AW_SHARED_CODE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  template <class T>
  AW_SHARED_CODE T operator()(T a, T b) const {
    return greater(a, b);
  }
};

/// The threads that share a row are a Group. It has
/// - `size` threads, of which each `lanes` take one segment of the row, and `rank()`;
/// - `Real`, in which it sums; `combine(values, operation)`, which gives all threads the same results; and
///   `before(value)`, the sum over the lower ranks;
/// - a list for each thread, of `capacity` + 1 floats, with `put` and `get`.
template <class Group, class Memory>
class Sampler {
  using Real = typename Group::Real;
  static constexpr int batch_places = batch * Group::lanes, segments = Group::size / Group::lanes;
  static constexpr int pivots = 3;

 public:
  AW_SHARED_CODE Sampler(const Problem& p, int row, Group& group, const Summary* summaries = nullptr)
      : group_(group),
        logits_(p, row),
        summaries_(summaries),
        settings_(p.settings<Memory>(row)),
        token_(p.tokens + row * p.token_stride),
        segment_places_(ceil_div(logits_.end, segments * batch_places) * batch_places) {}

  AW_SHARED_CODE void run() {
    const bool has_top_k = settings_.top_k > 0;
    const bool has_top_p = settings_.top_p < 1;
    const Survey own = survey();
    const bool has_any = own.largest > minus_infinity();
    Real extremes[] = {own.largest, has_any ? -own.largest : minus_infinity()};
    group_.combine(extremes, Larger{});
    largest_ = static_cast<float>(extremes[0]);
    if (largest_ == minus_infinity()) {
      if (group_.rank() == 0) Memory::store(token_, 0);
      return;
    }
    Real totals[] = {has_any ? own.mass * weight_of(own.largest) : 0, has_any ? Real{1} : 0};
    group_.combine(totals, Add{});

    const float min_p_floor = logit_weighing(settings_.min_p);
    float threshold = logit_weighing(0);
    // As many tokens as there are threads reach the least of the threads' maxima.
    if (has_top_k && settings_.top_k <= totals[1]) threshold = greater(threshold, static_cast<float>(-extremes[1]));
    AW_ROLLED
    for (int by_mass = has_top_k ? 0 : 1; by_mass < (has_top_p ? 2 : 1); ++by_mass) {
      Real wanted = settings_.top_k;
      if (by_mass != 0) {
        Real mass[] = {has_top_k ? mass_from(threshold) : 0};
        if (has_top_k) group_.combine(mass, Add{});
        const Real whole = has_top_k ? mass[0] : totals[0];
        wanted = settings_.top_p * whole;
        // All the tokens that are lighter than this together are less than what top-p drops.
        const auto negligible = static_cast<float>((whole - wanted) / static_cast<Real>(logits_.end));
        threshold = greater(threshold, greater(logit_weighing(negligible), min_p_floor));
      }
      threshold = search(threshold, wanted, by_mass != 0);
    }
    draw(greater(threshold, min_p_floor));
  }

 private:
  struct Survey {
    float largest;
    Real mass;  // Relative to that.
  };

  /// 0 under `threshold`. An infinite logit takes all the weight. There is no branch, since lanes would differ.
  AW_SHARED_CODE float weight_of(float logit, float threshold = lowest_float) const {
    const float exponent = logit == largest_ ? 0 : (logit - largest_) * settings_.rate;
    return power_of_two(logit >= threshold ? exponent : minus_infinity());
  }

  AW_SHARED_CODE float logit_weighing(float weight) const { return settings_.logit_weighing(weight, largest_); }

  /// This thread's batches start at these places, `batch_places` apart.
  AW_SHARED_CODE int first_place() const {
    return group_.rank() / Group::lanes * segment_places_ + 8 * (group_.rank() % Group::lanes);
  }
  AW_SHARED_CODE int end_place() const {
    return lesser((group_.rank() / Group::lanes + 1) * segment_places_, logits_.end);
  }

  AW_SHARED_CODE Summary summary_at(int place) const {
    return Memory::template load<Summary>(summaries_ + Summaries<Group::lanes>::index_of(place));
  }

  AW_SHARED_CODE Survey survey() const {
    Survey own{minus_infinity(), 0};
    const auto absorb = [&](const Summary& summary) {
      const float largest = running_max(own.largest, summary.first);
      own = {largest, own.mass * relative_weight(own.largest, largest, settings_.rate) +
                          summary.mass * relative_weight(summary.first, largest, settings_.rate)};
    };
    const int end = end_place();
    if (summaries_ != nullptr) {
      for (int place = first_place(); place < end; place += batch_places) absorb(summary_at(place));
      return own;
    }
    for (int place = first_place(); place < end; place += batch_places) {
      float values[batch];
      logits_.load(place, 8 * Group::lanes, logits_.end, values);
      absorb(Summary::of(values, settings_));
    }
    return own;
  }

  /// Calls `function(logit)` for this thread's logits from `low` up, and maybe for others, until `is_done()`.
  template <class Function, class IsDone>
  AW_SHARED_CODE void read(float low, Function function, IsDone is_done) const {
    const int end = end_place();
    AW_ROLLED
    for (int place = first_place(); place < end && !is_done(); place += batch_places) {
      // Each lane runs on to its next batch that must be read, so that the lanes read theirs together.
      AW_ROLLED
      for (; summaries_ != nullptr && place < end; place += batch_places) {
        const Summary summary = summary_at(place);
        if (summary.third >= low) break;
        function(summary.first);
        function(summary.second);
      }
      if (place >= end) break;
      float values[batch];
      logits_.load(place, 8 * Group::lanes, logits_.end, values);
      AW_UNROLL
      for (int i = 0; i < batch; ++i) function(values[i]);
    }
  }

  /// The same for those from `low` to `high`. If it must read the row, it lists those from `list_from` up for later
  /// calls.
  template <class Function>
  AW_SHARED_CODE void visit(float low, float high, float list_from, Function function) {
    const auto has_overflowed = [&] { return listed_ > Group::capacity; };
    if (has_overflowed() || low < list_low_ || high > list_high_) {
      listed_ = 0;
      list_low_ = list_from;
      list_high_ = high;
      const auto list = [&](float logit) {
        if (logit >= list_from && logit <= high) group_.put(lesser(listed_++, +Group::capacity), logit);
      };
      read(list_from, list, has_overflowed);
    }
    if (has_overflowed()) return read(low, function, [] { return false; });
    for (int i = 0; i < listed_; ++i) function(group_.get(i));
  }

  /// Of this thread's logits.
  AW_SHARED_CODE Real mass_from(float threshold) {
    Real mass = 0;
    visit(threshold, largest_, threshold, [&](float logit) { mass += weight_of(logit, threshold); });
    return mass;
  }

  /// The highest threshold, from `least` up, at which the kept tokens' count or mass reaches `wanted`.
  AW_SHARED_CODE float search(float least, Real wanted, bool by_mass) {
    float most = largest_;
    Real above = 0;  // Of the logits above `most`.
    AW_ROLLED
    for (bool is_first = true; least < most; is_first = false) {
      float pivot[pivots];
      float next = most;
      AW_UNROLL
      for (int i = pivots - 1; i >= 0; --i) {
        const float share = static_cast<float>(i + 1) / (pivots + 1);
        const float between = least * (1 - share) + most * share;
        pivot[i] = next = between > least ? lesser(between, next) : next;
      }
      Real sums[pivots] = {};
      // The first `least` is far below the usual answer, and most logits are near it: the list leaves those out.
      visit(pivot[0], most, is_first ? pivot[0] : least, [&](float logit) {
        const float weight = weight_of(logit);
        const float amount = logit > most ? 0 : by_mass ? weight : 1;
        AW_UNROLL
        for (int i = 0; i < pivots; ++i) sums[i] += logit >= pivot[i] ? amount : 0;
      });
      group_.combine(sums, Add{});

      float too_high = -minus_infinity();
      Real dropped = 0;
      AW_UNROLL
      for (int i = pivots - 1; i >= 0; --i) {
        const bool reaches = above + sums[i] >= wanted;
        least = reaches ? greater(least, pivot[i]) : least;
        too_high = reaches ? too_high : pivot[i];
        dropped = reaches ? dropped : sums[i];
      }
      above += dropped;

      // The range shrinks to the logits that are in it, so it closes as soon as they are one or all tie.
      float own[] = {minus_infinity(), minus_infinity()};
      visit(least, lesser(most, too_high), least, [&](float logit) {
        const bool is_within = logit >= least && logit <= most && logit < too_high;
        own[0] = running_max(own[0], is_within ? logit : minus_infinity());
        own[1] = running_max(own[1], is_within ? -logit : minus_infinity());
      });
      Real extremes[] = {own[0], own[1]};
      group_.combine(extremes, Larger{});
      most = static_cast<float>(extremes[0]);
      if (most >= least) least = static_cast<float>(-extremes[1]);
    }
    return least;
  }

  /// The last thread that has any mass and starts by `target`. So there is one, however the sums were rounded.
  AW_SHARED_CODE int holder_of(Real target, Real before, Real mass) {
    Real rank[] = {static_cast<Real>(mass > 0 && before <= target ? group_.rank() : 0)};
    group_.combine(rank, Larger{});
    return static_cast<int>(rank[0]);
  }

  /// Finds the segment in which the running total passes its target, and then shares that out in runs.
  AW_SHARED_CODE void draw(float threshold) {
    const Real share = mass_from(threshold);
    Real total[] = {share};
    group_.combine(total, Add{});
    Real target = settings_.uniform * total[0];
    const int segment = holder_of(target, group_.before(share), share) / Group::lanes;
    Real skipped[] = {group_.rank() / Group::lanes < segment ? share : 0};
    group_.combine(skipped, Add{});
    target = greater<Real>(target - skipped[0], 0);

    const int run = ceil_div(segment_places_, 8 * Group::size) * 8;
    const int start = segment * segment_places_ + group_.rank() * run;
    const int end = lesser(start + run, lesser((segment + 1) * segment_places_, logits_.end));
    const auto walk = [&](auto function) __attribute__((always_inline)) {
      AW_ROLLED
      for (int place = start; place < end; place += batch) {
        float values[batch];
        logits_.load(place, 8, end, values);
        AW_UNROLL
        for (int i = 0; i < batch; ++i) function(place + i, weight_of(values[i], threshold));
      }
    };
    Real mass = 0;
    walk([&](int /*place*/, float weight) { mass += weight; });
    Real so_far = group_.before(mass);
    if (holder_of(target, so_far, mass) != group_.rank()) return;
    int chosen = logits_.first;
    walk([&](int place, float weight) {
      chosen = weight > 0 && so_far <= target ? place : chosen;
      so_far += weight;
    });
    Memory::store(token_, chosen - logits_.first);
  }

  Group& group_;
  Logits<Memory> logits_;
  const Summary* summaries_;  // The row's, if they have been made.
  Settings settings_;
  int* token_;
  int segment_places_;
  float largest_ = 0;
  // The list has all this thread's logits from `list_low_` to `list_high_`, unless they overflowed it. Its entry at
  // `capacity` takes what overflows.
  int listed_ = Group::capacity + 1;
  float list_low_ = 0, list_high_ = 0;
};

}  // namespace anywarp::sample
