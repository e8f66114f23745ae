#pragma once

// The GEMV for every format and platform. A warp takes a tile of rows for one token, or several warps share out that
// tile's steps. Under PDL, weights that are already final load before the wait.

#include "backends/divisor.hpp"
#include "backends/tile/early_start.hpp"
#include "backends/tile/global.hpp"
#include "kernels/gemm/tile/gemv_route.hpp"
#include "kernels/gemm/tile/gemv_step.hpp"

namespace anywarp::gemm::tiled {

template <class T, int bits, class Route>
class Gemv {
  using Shape = GemvShape<T, bits>;
  using Step = GemvStep<T, bits>;
  using Vectors = GemvVectors<T, bits>;
  static constexpr int warps = Shape::warps, totals = Vectors::shared_bytes;

 public:
  static constexpr int threads = Shape::threads, blocks_per_multiprocessor = Shape::blocks_per_multiprocessor;
  static constexpr int shared_bytes = totals + warps * Shape::row_pairs * int{sizeof(FloatPair)};

  struct Arguments {
    Problem problem;
    Route route;
    Divisor steps;
    int sharers_shift;  // Of the warps that share a tile.
    int own_items;      // Of each of those. An item is a step of a term.
    bool prefetches;  // Whether there is a wait to fill, the L2 has room for all the weights, and their rows are dense.
    bool has_affine;
  };

  static void launch(const LaunchContext& context, const Operands& op, const Route& route) {
    const auto steps = static_cast<int>(ceil_div<i64>(op.k(), Shape::depth));
    const i64 tiles = ceil_div<i64>(op.n(), 2 * Shape::row_pairs);
    const auto blocks = [&](int shift) { return route.units * ceil_div<i64>(tiles, warps >> shift); };
    const auto own_items = [&](int shift) { return ceil_div(route.terms * steps, 1 << shift); };
    // Waves of blocks, which take two steps to start and end. A second wave starts only after the wait.
    const auto cost = [&](int shift) {
      const i64 resident = i64{blocks_per_multiprocessor} * context.device.multiprocessors;
      return (greater(blocks(shift), resident) + (blocks(shift) > resident ? resident / 2 : 0)) *
             (own_items(shift) + 2);
    };
    int best = 0;
    for (int shift = 1; 1 << shift <= warps; ++shift) best = cost(shift) < cost(best) ? shift : best;
    const Problem p = Problem::of(op);
    const i64 matrices = lesser(i64{route.units} * route.terms, op.matrices());
    // Lines that leave the L2 first evict each other long before it is full, and are then read twice.
    const bool fits = matrices * matrix_bytes(op) <= static_cast<i64>(context.device.cache_bytes / 4);
    const bool prefetches = route.is_early && fits && p.w.data.row_pitch == op.k() * bits / 8;
    simt::launch<Gemv>(
        context.stream, blocks(best),
        tile::StartsEarly<Arguments>{{p, route, steps, best, own_items(best), prefetches, has_affine(op)}});
  }

  static AW_DEVICE void run(const Arguments& a) {
    const int unit = start_unit(a.route);
    const GemvTerm term = a.route.term(unit, lesser(tile::lane_index(), a.route.terms - 1));
    store(a, unit, Gemv(a, term).multiply(unit));
  }

 private:
  AW_DEVICE Gemv(const Arguments& a, const GemvTerm& term) : a_(a), p_(a.problem), term_(term) {}

  static AW_DEVICE int part(const Arguments& a) { return tile::warp_index() & ((1 << a.sharers_shift) - 1); }
  static AW_DEVICE int first_column(const Arguments& a) {
    const int own_tile = (simt::block_index() / a.route.units * warps + tile::warp_index()) >> a.sharers_shift;
    return own_tile * Shape::row_pairs * (a.problem.epilogue.gated ? 1 : 2);
  }
  static AW_DEVICE int own_column(const Arguments& a) {
    return first_column(a) + tile::lane_index() / 4 * (a.problem.epilogue.gated ? 1 : 2);
  }

  /// Rows past the last repeat it.
  AW_DEVICE int own_row(int which) const {
    const int column = column_, last = p_.epilogue.columns - 1;
    return p_.epilogue.gated ? lesser(column, last) + which * (last + 1) : lesser(column + which, last);
  }

  AW_DEVICE typename Step::Place place(int matrix, int step) const {
    return {static_cast<u32>(matrix), {own_row(0), own_row(1)}, step, static_cast<u32>(simt::opaque(step)) >> 31};
  }

  /// The first warps of a tile take a term each.
  AW_DEVICE void prefetch() const {
    const int first = first_column(a_), columns = p_.epilogue.columns;
    const int rows = lesser(Shape::row_pairs * (p_.epilogue.gated ? 1 : 2), columns - first);
    AW_ROLLED
    for (int index = part(a_); index < a_.route.terms && rows > 0; index += 1 << a_.sharers_shift) {
      const int matrix = tile::Warp::of_lane(term_.matrix, index);
      if (matrix < 0 || tile::lane_index() >= (p_.epilogue.gated ? 2 : 1)) continue;
      const int row = first + tile::lane_index() * columns;
      tile::prefetch_bytes(p_.w.data.at(matrix, row), rows * static_cast<int>(p_.w.data.row_pitch));
      if (!a_.has_affine) continue;
      for (const Channels* all : {&p_.epilogue.row_scale, &p_.epilogue.channel_scale, &p_.epilogue.bias}) {
        const FloatVector own = all->of_matrix(matrix);
        if (all->present())
          tile::prefetch_line(static_cast<const char*>(own.data) +
                              row * own.stride * (own.dtype == DType::f32 ? 4 : 2));
      }
    }
  }

  /// Each call has one site, since most of this code runs once, from a cold instruction cache.
  AW_DEVICE FloatPair multiply(int unit) const {
    const int first = part(a_) * a_.own_items, items = a_.route.terms * a_.steps;
    const int end = first_column(a_) < p_.epilogue.columns ? lesser(first + a_.own_items, items) : 0;
    const typename Step::Dequantise dequantise;
    Step step;
    FloatPair sums{}, own{};
    bool is_f16 = false;
    AW_ROLLED
    for (int item = first; item < greater(end, first + 1); ++item) {
      const int index = item / a_.steps;
      const int matrix = item < end ? tile::Warp::of_lane(term_.matrix, index) : -1;
      if (matrix >= 0) step.fetch(p_, place(matrix, item - index * a_.steps));
      if (item == first) {
        if (a_.prefetches) prefetch();
        tile::wait_for_earlier_kernels();
        is_f16 = Vectors::stage(p_, a_.route.first_row(unit), a_.steps, items);
      }
      if (matrix < 0) continue;
      const FloatPair more = step.multiply(p_, Vectors::offset(item), is_f16, dequantise);
      own = {own.first + more.first, own.second + more.second};
      if (item + 1 < lesser(end, (index + 1) * a_.steps)) continue;
      if (a_.has_affine) own = finished(own, matrix, /*adds_bias=*/index * a_.steps >= first);
      const auto weight = bit_cast<float>(simt::shuffle(bit_cast<u32>(term_.weight), index));
      sums = {sums.first + weight * own.first, sums.second + weight * own.second};
      own = {};
    }
    return sums;
  }

  AW_DEVICE FloatPair finished(FloatPair sums, int matrix, bool adds_bias) const {
    // Each of two lanes loads for one row.
    const Affine own =
        p_.epilogue.affine<tile::GlobalMemory>(matrix, own_row(tile::lane_index() & 1) + (simt::opaque(matrix) >> 31));
    const auto other_scale = bit_cast<float>(tile::exchange_xor<1>(bit_cast<u32>(own.scale)));
    const bool is_odd = (tile::lane_index() & 1) != 0;
    const auto bias = [&](int which) { return adds_bias && tile::lane_index() % 4 == which ? own.bias : 0; };
    return {sums.first * (is_odd ? other_scale : own.scale) + bias(0),
            sums.second * (is_odd ? own.scale : other_scale) + bias(1)};
  }

  static AW_DEVICE void store(const Arguments& a, int unit, FloatPair sums) {
    const int lane = tile::lane_index(), sharers = 1 << a.sharers_shift;
    sums = {tile::reduce_lanes<3>(sums.first, tile::Sum{}), tile::reduce_lanes<3>(sums.second, tile::Sum{})};
    const auto total = [&](int later) {
      return totals + 8 * ((tile::warp_index() + later) * Shape::row_pairs + lane / 4);
    };
    if (sharers > 1) {
      if (lane % 4 == 0) simt::store_shared(total(0), sums);
      simt::barrier();
    }
    if (part(a) > 0 || lane % 4 > 0 || own_column(a) >= a.problem.epilogue.columns) return;
    AW_UNROLL
    for (int later = 1; later < warps; ++later) {
      const FloatPair more = later < sharers ? simt::load_shared<FloatPair>(total(later)) : FloatPair{};
      sums = {sums.first + more.first, sums.second + more.second};
    }
    a.route.template store<T>(a.problem, unit, own_column(a), sums);
  }

  const Arguments& a_;
  const Problem& p_;
  GemvTerm term_;  // Lane i has term i.
  int column_ = own_column(a_);
};

}  // namespace anywarp::gemm::tiled
