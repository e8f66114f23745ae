#include "bench/peers/eigen.hpp"

#include <Eigen/Core>

#include "bench/timer.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::bench {

std::optional<Timing> time_eigen_peer(const conformance::Case& timed) {
  const std::string_view op = timed.operation->name;
  if (op != "quant_gemm" && op != "linear") return std::nullopt;
  const std::map<std::string, std::int64_t> size(timed.shape.begin(), timed.shape.end());
  const Eigen::Index m = size.at("m");
  const Eigen::Index n = size.at("n");
  const Eigen::Index k = size.at("k");
  const auto bytes = static_cast<std::size_t>(4 * (m * k + n * k + m * n));
  if (bytes > usable_device(Device::host()).memory_bytes / 2) return std::nullopt;

  const int copies = cold_copies(Device::host(), bytes);
  const conformance::Array x = conformance::normal_array(DType::f32, {copies, m, k}, 1, 0.1);
  const conformance::Array w = conformance::normal_array(DType::f32, {copies, n, k}, 2, 0.02);
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Matrix outputs = Matrix::Zero(copies * m, n);
  const Time time = time_launches(Stream(Device::host()), copies, [&](std::size_t turn) {
    const auto copy = static_cast<Eigen::Index>(turn % copies);
    const Eigen::Map<const Matrix> weights(reinterpret_cast<const float*>(w.data()) + copy * n * k, n, k);
    const Eigen::Map<const Matrix> tokens(reinterpret_cast<const float*>(x.data()) + copy * m * k, m, k);
    Eigen::Map<Matrix> out(outputs.data() + copy * m * n, m, n);
    if (m == 1) {
      out.row(0).transpose().noalias() = weights * tokens.row(0).transpose();
    } else {
      out.noalias() = tokens * weights.transpose();
    }
  });
  return Timing{timed.operation->name, timed.name, "peer.eigen_f32", timed.shape, time.us, time.spread};
}

}  // namespace anywarp::bench
