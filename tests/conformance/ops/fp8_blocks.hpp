#pragma once

#include <Eigen/Core>

#include "tests/conformance/product.hpp"

namespace anywarp::conformance {

inline i64 blocks_of(i64 extent, i64 block = 128) { return (extent + block - 1) / block; }

struct Fp8Blocks {
  Array q;
  Array scale;
};

/// The reference of quantize_fp8, for a tensor of this shape whose rows `source` gives, group after group.
inline Fp8Blocks quantize_blocks(const RowSource& source, const Dims& shape, i64 block_rows) {
  const i64 rows = shape[shape.rank() - 2];
  const i64 columns = shape[shape.rank() - 1];
  Dims scale_shape = shape;
  const i64 down = scale_shape[shape.rank() - 2] = blocks_of(rows, block_rows);
  const i64 across = scale_shape[shape.rank() - 1] = blocks_of(columns);
  Fp8Blocks made{Array(DType::fp8, shape), Array(DType::f32, scale_shape)};
  parallel_ranges(across > 0 ? made.scale.elements() / across : 0, 128 / block_rows, [&](i64 begin, i64 end) {
    Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> band;
    for (i64 index = begin; index < end; ++index) {
      const i64 first_row = index / down * rows + index % down * block_rows;
      band.resize(std::min(block_rows, rows - index % down * block_rows), columns);
      for (i64 row = 0; row < band.rows(); ++row) source.read(first_row + row, band.row(row).data());
      for (i64 column = 0; column < across; ++column) {
        auto block = band.middleCols(128 * column, std::min<i64>(128, columns - 128 * column));
        const float range = std::max(static_cast<float>(block.abs().maxCoeff<Eigen::PropagateNaN>()), 1e-4F);
        block = (block.cast<float>() * (448 / range)).cast<double>();
        made.scale.set(index * across + column, range / 448);
      }
      made.q.write(first_row * columns, band.size(), band.data());
    }
  });
  return made;
}

/// Every element, to be met exactly.
inline Expected exactly(const Array& values) {
  Expected expected;
  expected.value.resize(values.elements());
  parallel_ranges(values.elements(), 1 << 16,
                  [&](i64 begin, i64 end) { values.read(begin, end - begin, &expected.value[begin]); });
  return expected;
}

}  // namespace anywarp::conformance
