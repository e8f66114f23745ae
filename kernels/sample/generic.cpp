#include "backends/kokkos/space.hpp"
#include "kernels/sample/sampler.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace sample {

/// A team, as Sampler's Group. A thread adds up a large part of the row, so it sums in double.
struct TeamGroup {
  using Real = double;
  static constexpr int size = generic::on_gpu ? 128 : 1, lanes = size, capacity = 8192 / size - 1;

  struct Shared {
    float lists[capacity + 1][size];
    Real values[size];
  };

  const generic::Team& team;
  Shared& shared;

  KOKKOS_INLINE_FUNCTION int rank() const { return team.team_rank(); }
  KOKKOS_INLINE_FUNCTION void put(int index, float value) const { shared.lists[index][rank()] = value; }
  KOKKOS_INLINE_FUNCTION float get(int index) const { return shared.lists[index][rank()]; }

  template <int count, class Combine>
  KOKKOS_INLINE_FUNCTION void combine(Real (&values)[count], Combine operation) const {
    for (Real& value : values) {
      publish(value);
      value = shared.values[0];
      for (int other = 1; other < size; ++other) value = operation(value, shared.values[other]);
    }
  }

  KOKKOS_INLINE_FUNCTION Real before(Real value) const {
    publish(value);
    Real sum = 0;
    for (int other = 0; other < size; ++other) sum += other < rank() ? shared.values[other] : 0;
    return sum;
  }

  KOKKOS_INLINE_FUNCTION void publish(Real value) const {
    team.team_barrier();
    shared.values[rank()] = value;
    team.team_barrier();
  }
};

struct GenericKernel {
  using Shared = generic::TeamShared<TeamGroup::Shared>;
  static constexpr int team_size = TeamGroup::size, vector_length = 1, scratch_bytes = Shared::scratch_bytes;

  Problem p;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    Shared shared;
    TeamGroup group{team, shared.of(team)};
    Sampler<TeamGroup, PlainMemory>(p, team.league_rank(), group).run();
  }
};

}  // namespace sample

template <>
std::vector<Variant> generic_variants<Sample>() {
  Variant variant = generic::make_variant<Sample>("generic.team_rows");
  variant.launch = [](const Sample& op, const LaunchContext& context) {
    generic::launch(context.stream, op.logits.shape(0), sample::GenericKernel{sample::Problem::of(op)});
  };
  return {variant};
}

}  // namespace anywarp
