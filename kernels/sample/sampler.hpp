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

  /// An infinite logit takes all the weight.
  AW_SHARED_CODE float weight_of(float logit) const {
    return logit == largest_ ? 1 : power_of_two((logit - largest_) * settings_.rate);
  }

  /// Within the range of the logits that weigh anything.
  AW_SHARED_CODE float logit_weighing(float weight) const {
    if (weight >= 1 || largest_ > -lowest_float) return largest_;
    const float exponent = weight > 0x1p-126F ? log2_e * natural_log(weight) : -126;
    return greater(largest_ + exponent / settings_.rate, lowest_float);
  }

  /// Calls `function(place)` for each of this thread's batches.
  template <class Function>
  AW_SHARED_CODE void for_each_batch(Function function) const {
    const int start = group_.rank() / Group::lanes * segment_places_;
    const int end = lesser(start + segment_places_, logits_.end);
    for (int place = start + 8 * (group_.rank() % Group::lanes); place < end; place += batch_places) function(place);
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
    if (summaries_ != nullptr) {
      for_each_batch([&](int place) { absorb(summary_at(place)); });
      return own;
    }
    for_each_batch([&](int place) {
      float values[batch];
      logits_.load(place, 8 * Group::lanes, logits_.end, values);
      absorb(Summary::of(values, settings_));
    });
    return own;
  }

  /// Calls `function(logit)` for this thread's logits from `low` up, and maybe for others, until `is_done()`.
  template <class Function, class IsDone>
  AW_SHARED_CODE void read(float low, Function function, IsDone is_done) const {
    for_each_batch([&](int place) {
      if (is_done()) return;
      if (summaries_ != nullptr) {
        if (const Summary summary = summary_at(place); summary.third < low) {
          function(summary.first);
          function(summary.second);
          return;
        }
      }
      float values[batch];
      logits_.load(place, 8 * Group::lanes, logits_.end, values);
      AW_UNROLL
      for (const float value : values) function(value);
    });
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
    visit(threshold, largest_, threshold, [&](float logit) { mass += logit >= threshold ? weight_of(logit) : 0; });
    return mass;
  }

  /// Floats in their order, with both zeros alike.
  static AW_SHARED_CODE i64 key_of(float value) {
    const i64 size = bit_cast<u32>(magnitude(value));
    return value < 0 ? -size : size;
  }
  static AW_SHARED_CODE float value_of(i64 key) {
    return bit_cast<float>(key < 0 ? static_cast<u32>(-key) | 0x80000000U : static_cast<u32>(key));
  }

  /// The highest threshold, from `floor` up, at which the kept tokens' count or mass reaches `wanted`.
  AW_SHARED_CODE float search(float floor, Real wanted, bool by_mass) {
    i64 low = key_of(floor);
    i64 high = key_of(largest_);
    Real above = 0;  // Of the logits above `high`.
    AW_ROLLED
    for (int round = 0; high - low >= logits_.spacing(); ++round) {
      const float least = value_of(low);
      const float most = value_of(high);
      float pivot[pivots];
      AW_UNROLL
      for (int i = 0; i < pivots; ++i) {
        // Even steps of value soon leave few logits. Even steps of key then end the search, whatever its range.
        const float share = static_cast<float>(i + 1) / (pivots + 1);
        const i64 key =
            round < 4 ? key_of(least * (1 - share) + most * share) : low + 1 + (high - low) * (i + 1) / (pivots + 1);
        pivot[i] = value_of(lesser(greater(key, low + 1), high));
      }
      Real sums[pivots] = {};
      // The floor is far below the usual answer, and most logits are near it: the first list leaves those out.
      visit(pivot[0], most, round == 0 ? pivot[0] : least, [&](float logit) {
        const float amount = logit > most ? 0 : by_mass ? weight_of(logit) : 1;
        AW_UNROLL
        for (int i = 0; i < pivots; ++i) sums[i] += logit >= pivot[i] ? amount : 0;
      });
      group_.combine(sums, Add{});
      const Real earlier = above;
      bool is_settled = false;
      AW_UNROLL
      for (int i = pivots - 1; i >= 0; --i) {
        if (is_settled) continue;
        is_settled = earlier + sums[i] >= wanted;
        if (is_settled) {
          low = key_of(pivot[i]);
          // Any threshold in the range will do once it holds just one logit, or the count is exact.
          const Real within = earlier + sums[i] - above;
          if (within < 1.5F * (by_mass ? weight_of(pivot[i]) : 1) || (!by_mass && earlier + sums[i] == wanted))
            high = low;
        } else {
          high = key_of(pivot[i]) - 1;
          above = earlier + sums[i];
        }
      }
    }
    return value_of(low);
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
    const auto walk = [&](auto function) {
      AW_ROLLED
      for (int place = start; place < end; place += batch) {
        float values[batch];
        logits_.load(place, 8, end, values);
        AW_UNROLL
        for (int i = 0; i < batch; ++i) function(place + i, values[i] >= threshold ? weight_of(values[i]) : 0);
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
