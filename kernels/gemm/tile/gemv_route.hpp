#pragma once

// What a GEMV computes. A *unit* is one row of results, which may be a weighted sum of *terms*, each with its own
// matrix and the next row of x. A Route has:
//   units, terms             how many results there are, and the terms of each: a warp's lanes at most
//   is_early                 whether the terms and the weights may be read before PDL's wait
//   is_followed_early        whether the next launch is so because this one has waited
//   name_inputs(unit)        prefetches what `term` will read
//   first_row(unit)          of x
//   term(unit, index)        a GemvTerm
//   store(problem, unit, column, sums)   for a gate and its partner, or for two neighbouring columns

#include "backends/tile/early_start.hpp"
#include "kernels/gemm/problem.hpp"

namespace anywarp::gemm::tiled {

struct GemvTerm {
  int matrix;  // Negative for one that adds nothing.
  float weight;
};

/// For asking a kernel what does not depend on its Route.
struct AnyRoute {};

/// What a block does first. Units come fastest, so that those which do share weights meet them in the L2.
template <class Route>
AW_DEVICE int start_unit(const Route& route) {
  const int unit = simt::block_index() % route.units;
  if (!route.is_followed_early) tile::let_next_kernel_start();
  if (!route.is_early) {
    if (simt::thread_index() == 0) route.name_inputs(unit);
    tile::wait_for_earlier_kernels();
  }
  if (route.is_followed_early) tile::let_next_kernel_start();
  return unit;
}

inline i64 matrix_bytes(const Operands& op) { return op.n() * op.k() * bits_of(op.format) / 8; }

inline bool has_affine(const Operands& op) {
  return (op.group_size == 0 && op.scale.present()) || op.channel_scale.present() || op.bias.present();
}

}  // namespace anywarp::gemm::tiled
