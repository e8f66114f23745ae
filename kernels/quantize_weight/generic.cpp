#include "backends/kokkos/space.hpp"
#include "kernels/quantize_weight/formats.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_weight {

/// One thread a row, whose vector lanes share it.
template <class Step>
struct GenericKernel {
  static constexpr int vector_length = generic::lanes, scratch_bytes = 0;
  static constexpr int team_size = generic::on_gpu ? 256 / vector_length : 1;

  Problem p;
  int rows;

  KOKKOS_INLINE_FUNCTION void operator()(const generic::Team& team) const {
    const int row = team.league_rank() * team_size + team.team_rank();
    if (row < rows) Step::run(p, team, row);
  }
};

template <class Function>
AW_SHARED_CODE u32 largest_of(const generic::Team& team, int count, Function function) {
  u32 largest = 0;
  Kokkos::parallel_reduce(
      Kokkos::ThreadVectorRange(team, count), [&](int i, u32& own) { own = greater(own, function(i)); },
      Kokkos::Max<u32>(largest));
  return largest;
}

/// Each piece is read twice, for its range and then from the cache for its codes.
template <class T>
AW_SHARED_CODE Piece<T> piece_of(const Problem& p, int row, int index) {
  Piece<T> pieces[1];
  p.load<PlainMemory>(pieces, row, index);
  return pieces[0];
}

template <class T>
struct RowStep {
  static AW_SHARED_CODE void run(const Problem& p, const generic::Team& team, int row) {
    const Int8 format(largest_of(team, p.pieces(), [&](int i) { return piece_of<T>(p, row, i).range().amax(); }));
    Kokkos::single(Kokkos::PerThread(team), [&] { format.store_scale<PlainMemory>(p, row); });
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(team, p.pieces()),
                         [&](int i) { p.store<PlainMemory>(row, i, format.encode(piece_of<T>(p, row, i))); });
  }
};

template <class T, class Format>
struct GroupStep {
  static AW_SHARED_CODE void run(const Problem& p, const generic::Team& team, int row) {
    const float tensor_scale = tensor_scale_of<Format, PlainMemory>(p, row);
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(team, ceil_div(p.pieces(), 1 << p.group_shift)), [&](int group) {
      const int first = group << p.group_shift;
      const int end = lesser((group + 1) << p.group_shift, p.pieces());
      Range range;
      for (int i = first; i < end; ++i) range = range.with(piece_of<T>(p, row, i).range());
      const Format format(range, tensor_scale);
      format.template store_scale<PlainMemory>(p, row, group);
      for (int i = first; i < end; ++i) p.store<PlainMemory>(row, i, format.encode(piece_of<T>(p, row, i)));
    });
  }
};

template <class T>
struct RowAmaxStep {
  static AW_SHARED_CODE void run(const Problem& p, const generic::Team& team, int row) {
    const u32 amax =
        largest_of(team, p.pieces(), [&](int i) { return Nvfp4::finite_amax(piece_of<T>(p, row, i).range()); });
    Kokkos::single(Kokkos::PerThread(team),
                   [&] { PlainMemory::store(p.channel_scale.at(0, row), bit_cast<float>(amax)); });
  }
};

/// By one thread.
struct TensorScaleStep {
  static AW_SHARED_CODE void run(const Problem& p, const generic::Team& team, int /*row*/) {
    const auto at = [&](int row) { return p.channel_scale.at(0, row); };
    const float scale = Nvfp4::tensor_scale(
        largest_of(team, p.rows, [&](int row) { return bit_cast<u32>(PlainMemory::load<float>(at(row))); }));
    Kokkos::parallel_for(Kokkos::ThreadVectorRange(team, p.rows), [&](int row) { PlainMemory::store(at(row), scale); });
  }
};

struct GenericTier {
  const Stream& stream;
  Problem p;

  template <class Step>
  void over(int rows) const {
    generic::launch(stream, ceil_div(rows, +GenericKernel<Step>::team_size), GenericKernel<Step>{p, rows});
  }

  template <class T>
  void by_rows() const {
    over<RowStep<T>>(p.rows);
  }
  template <class T, class Format>
  void by_groups() const {
    over<GroupStep<T, Format>>(p.rows);
  }
  template <class T>
  void find_tensor_scale() const {
    over<RowAmaxStep<T>>(p.rows);
    over<TensorScaleStep>(1);
  }
};

}  // namespace quantize_weight

template <>
std::vector<Variant> generic_variants<QuantizeWeight>() {
  using namespace quantize_weight;
  Variant variant = generic::make_variant<QuantizeWeight>("generic.thread_rows");
  variant.launch = [](const QuantizeWeight& op, const LaunchContext& context) {
    launch(op, GenericTier{context.stream, Problem::of(op)});
  };
  return {variant};
}

}  // namespace anywarp
