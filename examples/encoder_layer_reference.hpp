#pragma once

// The example layer's sizes and weights, and its result in double.

#include <Eigen/Core>
#include <cmath>

namespace example {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

inline constexpr Eigen::Index batch = 2, length = 48, heads = 2, head_size = 64, hidden = 192;
inline constexpr Eigen::Index tokens = batch * length, width = heads * head_size;
inline constexpr int window = 16;

/// Values that bf16 holds exactly.
inline Matrix random(Eigen::Index rows, Eigen::Index columns, double most) {
  return (most * Matrix::Random(rows, columns)).cast<Eigen::bfloat16>().cast<double>();
}

inline Matrix times_transposed(const Matrix& a, const Matrix& b) { return a * b.transpose(); }

inline Matrix normalised(const Matrix& x, const Matrix& weight) {
  Matrix out = x.colwise() - x.rowwise().mean();
  for (auto row : out.rowwise()) row = row.cwiseProduct(weight) / std::sqrt(row.squaredNorm() / width + 1e-5);
  return out;
}

struct Layer {
  Matrix x = random(tokens, width, 1);
  Matrix lens{{length, 29}};
  Matrix first_norm = random(1, width, 0.5).array() + 1, second_norm = random(1, width, 0.5).array() + 1;
  Matrix to_qkv = random(3 * width, width, 0.2), from_heads = random(width, width, 0.15);
  Matrix to_hidden = random(2 * hidden, width, 0.15), from_hidden = random(width, hidden, 0.12);
  Matrix angles = Matrix::NullaryExpr(length, head_size / 2, [](Eigen::Index position, Eigen::Index pair) {
    return static_cast<double>(position) * std::pow(10000, -2.0 * static_cast<double>(pair) / head_size);
  });

  Matrix rotated(const Matrix& vectors) const {
    const Eigen::ArrayXXd a = vectors.leftCols(head_size / 2);
    const Eigen::ArrayXXd b = vectors.rightCols(head_size / 2);
    Matrix out(length, head_size);
    out << (a * angles.array().cos() - b * angles.array().sin()).matrix(),
        (b * angles.array().cos() + a * angles.array().sin()).matrix();
    return out;
  }

  Matrix attention(const Matrix& qkv) const {
    Matrix out(tokens, width);
    for (Eigen::Index index = 0; index < batch * heads; ++index) {
      const Eigen::Index b = index / heads;
      const auto part = [&](int which) -> Matrix {
        return qkv.block(b * length, which * width + index % heads * head_size, length, head_size);
      };
      Matrix weights = (times_transposed(rotated(part(0)), rotated(part(1))) / std::sqrt(head_size)).array().exp();
      for (int i = 0; i < length; ++i) {
        for (int j = 0; j < length; ++j) weights(i, j) *= std::max(i, j) < lens(b) && std::abs(i - j) <= window ? 1 : 0;
        if (i < lens(b)) weights.row(i) /= weights.row(i).sum();
      }
      out.block(b * length, index % heads * head_size, length, head_size) =
          times_transposed(weights, part(2).transpose());
    }
    return out;
  }

  Matrix reference() const {
    const Matrix stream =
        x + times_transposed(attention(times_transposed(normalised(x, first_norm), to_qkv)), from_heads);
    const Matrix both = times_transposed(normalised(stream, second_norm), to_hidden);
    const Matrix gates = both.leftCols(hidden).unaryExpr([](double g) { return g * std::erfc(-g / std::sqrt(2)) / 2; });
    return stream + times_transposed(gates.cwiseProduct(both.rightCols(hidden)), from_hidden);
  }
};

}  // namespace example
