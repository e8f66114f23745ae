#pragma once

// One token's routing, by a team of lanes that keep its experts in registers. A Team has `lanes`, `lane()`,
// `reduce(value, combine)`, which gives every lane the combination of all their values of one or two words, and `best`,
// which does so for Candidates.

#include <anywarp/moe_route.hpp>

#include "backends/divisor.hpp"
#include "backends/sigmoid.hpp"
#include "backends/views.hpp"
#include "kernels/rank.hpp"

namespace anywarp::moe {

inline constexpr int most_experts = 1024;

struct Routing {
  MatrixStack logits, ids, weights;
  FloatVector bias;
  DType dtype;
  int tokens, experts, top_k, groups, top_groups;
  Divisor group_size;
  bool is_sigmoid, normalizes;
  float scale;

  static Routing of(const MoeRoute& op) {
    const auto experts = static_cast<int>(op.logits.shape(1));
    return {MatrixStack::of(op.logits),
            MatrixStack::of(op.expert_ids),
            MatrixStack::of(op.expert_weights),
            FloatVector::of(op.bias),
            op.logits.dtype(),
            static_cast<int>(op.logits.shape(0)),
            experts,
            op.top_k,
            op.groups,
            op.top_groups,
            experts / greater(op.groups, 1),
            op.score == Score::sigmoid,
            op.normalize,
            op.scale};
  }
};

/// Rank 0 is below every value's, and marks what cannot be chosen.
struct Candidate {
  u32 rank;
  int index;

  static AW_SHARED_CODE Candidate better(Candidate a, Candidate b) {
    return a.rank > b.rank || (a.rank == b.rank && a.index < b.index) ? a : b;
  }
};

/// Lane l has experts l, l + lanes and so on, `count` of them at most.
template <class Team, class Memory, int count>
class Router {
 public:
  AW_SHARED_CODE explicit Router(const Routing& routing) : r_(routing) {}

  AW_SHARED_CODE void route(int token) {
    score(token);
    if (r_.top_groups < r_.groups) keep_best_groups();
    for_own([&](int i, int /*expert*/) { places_[i] = -1; });
    AW_ROLLED
    for (int place = 0; place < r_.top_k; ++place) {
      Candidate best{};
      for_own([&](int i, int expert) { best = ranks_[i] > best.rank ? Candidate{ranks_[i], expert} : best; });
      best = Team::best(best);
      for_own([&](int i, int expert) {
        ranks_[i] = expert == best.index ? 0 : ranks_[i];
        places_[i] = expert == best.index ? place : places_[i];
      });
    }
    const float sum = r_.normalizes ? total([&](int i) { return places_[i] >= 0 ? scores_[i] : 0; }) : 1;
    for_own([&](int i, int expert) {
      if (places_[i] < 0) return;
      Memory::store(r_.ids.at(0, token, places_[i]), expert);
      Memory::store(r_.weights.at(0, token, places_[i]), scores_[i] / (sum != 0 ? sum : 1) * r_.scale);
    });
  }

 private:
  struct TopTwo {
    float first, second;

    static AW_SHARED_CODE TopTwo of(TopTwo a, TopTwo b) {
      return {greater(a.first, b.first), greater(lesser(a.first, b.first), greater(a.second, b.second))};
    }
  };

  template <class Function>
  AW_SHARED_CODE void for_own(Function function) const {
    if constexpr (Team::lanes == 1) {
      for (int expert = 0; expert < r_.experts; ++expert) function(expert, expert);
    } else {
      AW_UNROLL
      for (int i = 0; i < count; ++i) {
        if (Team::lane() + i * Team::lanes < r_.experts) function(i, Team::lane() + i * Team::lanes);
      }
    }
  }

  template <class Term>
  AW_SHARED_CODE float total(Term term) const {
    float sum = 0;
    for_own([&](int i, int /*expert*/) { sum += term(i); });
    return Team::reduce(sum, [](float a, float b) { return a + b; });
  }

  /// Its branches are outside the loads, so that those overlap.
  AW_SHARED_CODE void load(const FloatVector& all, float (&values)[count]) const {
    const auto load_as = [&](auto type) {
      using T = decltype(type);
      const auto at = [&](int expert) {
        return to_float(Memory::template load<T>(static_cast<const T*>(all.data) + expert * all.stride));
      };
      if constexpr (Team::lanes == 1) {
        for_own([&](int i, int expert) { values[i] = at(expert); });
      } else {
        AW_UNROLL
        for (int i = 0; i < count; ++i) values[i] = at(lesser(Team::lane() + i * Team::lanes, r_.experts - 1));
      }
    };
    all.dtype == DType::f32 ? load_as(float{}) : all.dtype == DType::f16 ? load_as(F16{}) : load_as(BF16{});
  }

  static AW_SHARED_CODE float without_nan(float value) { return running_max(minus_infinity(), value); }

  AW_SHARED_CODE void score(int token) {
    const bool has_bias = r_.bias.data != nullptr;
    float logits[count];
    load({r_.logits.at(0, token), 1, r_.dtype}, logits);
    for_own([&](int i, int /*expert*/) { choices_[i] = 0; });
    if (has_bias) load(r_.bias, choices_);
    float most = minus_infinity();
    for_own([&](int i, int /*expert*/) { most = greater(most, logits[i] = without_nan(logits[i])); });
    if (r_.is_sigmoid) {
      for_own([&](int i, int /*expert*/) { scores_[i] = sigmoid(logits[i]); });
    } else {
      most = greater(Team::reduce(most, [](float a, float b) { return greater(a, b); }), lowest_float);
      // Infinite logits share the whole.
      for_own([&](int i, int /*expert*/) {
        scores_[i] = logits[i] == most ? 1 : power_of_two((logits[i] - most) * log2_e);
      });
      const float inverse = reciprocal(greater(total([&](int i) { return scores_[i]; }), 1.0F));
      for_own([&](int i, int /*expert*/) { scores_[i] *= inverse; });
    }
    for_own([&](int i, int /*expert*/) {
      choices_[i] = without_nan(choices_[i] + scores_[i]);
      // Without a bias the logits have the same order, and do not round to ties.
      ranks_[i] = rank_of(has_bias ? choices_[i] : logits[i]);
    });
  }

  AW_SHARED_CODE void keep_best_groups() {
    constexpr int own_groups = Team::lanes == 1 ? 32 : 1;
    u32 group_ranks[own_groups] = {};
    AW_ROLLED
    for (int group = 0; group < r_.groups; ++group) {
      TopTwo top{minus_infinity(), minus_infinity()};
      for_own([&](int i, int expert) {
        if (expert / r_.group_size == group) top = TopTwo::of(top, {choices_[i], minus_infinity()});
      });
      top = Team::reduce(top, TopTwo::of);
      if (group % Team::lanes == Team::lane())
        group_ranks[group % own_groups] = rank_of(without_nan(top.first + (r_.group_size > 1 ? top.second : 0)));
    }
    u32 kept = 0;
    AW_ROLLED
    for (int place = 0; place < r_.top_groups; ++place) {
      Candidate best{};
      for (int i = 0; i < own_groups; ++i) {
        const int group = (Team::lane() + i) % 32;
        if ((kept >> group & 1) == 0) best = Candidate::better(best, {group_ranks[i], group});
      }
      kept |= 1U << Team::best(best).index;
    }
    for_own([&](int i, int expert) { ranks_[i] = (kept >> (expert / r_.group_size) & 1) != 0 ? ranks_[i] : 0; });
  }

  const Routing& r_;
  float scores_[count], choices_[count];
  u32 ranks_[count];
  int places_[count];
};

}  // namespace anywarp::moe
