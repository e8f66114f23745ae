#pragma once

// What a token's gates and lengths come to within its chunk: see chunks.hpp. The chunk's 32 tokens have a thread each.

#include "kernels/gated_delta/chunks.hpp"

namespace anywarp::gated_delta {

AW_DEVICE int position() { return simt::thread_index() & (chunk_tokens - 1); }
AW_DEVICE float of_position(float value, int from) {
  return bit_cast<float>(simt::shuffle(bit_cast<u32>(value), (tile::lane_index() & -chunk_tokens) + from));
}

/// The floor keeps a vector of zeros from giving NaN.
AW_DEVICE float inverse_length(float squares) { return inverse_square_root(squares + 0x1p-100F); }

struct TokenFactors {
  float log_decay;  // γ
  float strength;   // βκ²
  float beta_kappa, decay, to_end;

  static AW_DEVICE TokenFactors of(const Problem& p, const Gates& gates, float key_squares) {
    float log_decay = gates.log_decay;
    AW_UNROLL
    for (int step = 1; step < chunk_tokens; step *= 2) {
      const float earlier = of_position(log_decay, greater(position() - step, 0));
      log_decay += position() >= step ? earlier : 0;
    }
    const float kappa = length(p, key_squares);
    return {log_decay, gates.beta * kappa * kappa, gates.beta * kappa, power_of_two(log_decay),
            power_of_two(of_position(log_decay, chunk_tokens - 1) - log_decay)};
  }

  /// The inverses are of the lengths that the scan is given.
  AW_DEVICE ColumnFactors column(const Problem& p, float key_inverse, float query_inverse, float query_squares) const {
    return {beta_kappa, strength * decay * key_inverse, decay * query_inverse, p.scale * length(p, query_squares)};
  }
  AW_DEVICE UpdateFactors update(float key_inverse, int step_slot) const {
    return {to_end * key_inverse, key_inverse, log_decay, step_slot};
  }

 private:
  static AW_DEVICE float length(const Problem& p, float squares) {
    return squares * inverse_length(squares) * p.normaliser(squares);
  }
};

}  // namespace anywarp::gated_delta
