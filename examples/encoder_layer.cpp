// A whole ModernBERT-style layer: norm, qkv, RoPE, windowed attention, projection, residual norm, GeGLU, projection.
// It is planned once, captured in a graph where the device has them, and checked against the same layer in double.

#include <anywarp/add_norm.hpp>
#include <anywarp/buffer.hpp>
#include <anywarp/encoder_attention.hpp>
#include <anywarp/gated_linear.hpp>
#include <anywarp/rope.hpp>
#include <iostream>
#include <vector>

#include "encoder_layer_reference.hpp"

namespace {

using anywarp::Dims;
using anywarp::DType;
using anywarp::Tensor;
using namespace example;

/// Operations in order, with the memory that they use.
class Program {
 public:
  Tensor empty(const Dims& shape, DType dtype = DType::bf16) {
    const Tensor like(nullptr, dtype, shape, device_);
    return {buffers_.emplace_back(device_, like.elements() * size_of(dtype)).data(), dtype, shape, device_};
  }

  template <class Element>
  Tensor upload(const Matrix& values, const Dims& shape, DType dtype) {
    const Eigen::Matrix<Element, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> narrowed = values.cast<Element>();
    const Tensor tensor = empty(shape, dtype);
    buffers_.back().upload(narrowed.data(), narrowed.size() * sizeof(Element));
    return tensor;
  }

  Matrix download(const Tensor& halves) const {
    Eigen::Matrix<Eigen::bfloat16, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> values(halves.shape(0),
                                                                                           halves.shape(1));
    for (const anywarp::Buffer& buffer : buffers_) {
      if (buffer.data() == halves.data()) buffer.download(values.data(), buffer.bytes());
    }
    return values.cast<double>();
  }

  template <class Op>
  void add(const Op& op) {
    const auto plan = anywarp::plan(op);
    const anywarp::Buffer& scratch = buffers_.emplace_back(device_, plan.workspace_bytes());
    steps_.emplace_back([this, op, plan, workspace = anywarp::Workspace{scratch.data(), scratch.bytes()}] {
      plan.run(op, stream_, workspace);
    });
  }

  void run() const {
    const auto replay = stream_.capture([this] {
      for (const auto& step : steps_) step();
    });
    replay();
    stream_.synchronize();
  }

 private:
  anywarp::Device device_ = anywarp::default_device();
  anywarp::Stream stream_{device_};
  std::vector<anywarp::Buffer> buffers_;
  std::vector<std::function<void()>> steps_;
};

Tensor reshaped(const Tensor& dense, const Dims& shape) { return {dense.data(), dense.dtype(), shape, dense.device()}; }

/// The residual stream after the layer. Its last addition would be the next layer's `add_norm`.
Matrix run_layer(const Layer& layer) {
  Program program;
  const auto halves = [&](const Matrix& m) {
    return program.upload<Eigen::bfloat16>(m, {m.rows(), m.cols()}, DType::bf16);
  };
  const auto floats = [&](const Matrix& m, const Dims& shape) { return program.upload<float>(m, shape, DType::f32); };
  const Tensor x = halves(layer.x);
  const Tensor normed = program.empty({tokens, width});
  const Tensor qkv = program.empty({tokens, 3 * width});
  const Tensor by_head = reshaped(qkv, {tokens, 3 * heads, head_size});
  const Tensor attended = program.empty({tokens, width});
  const Tensor projected = program.empty({tokens, width});
  const Tensor gated = program.empty({tokens, hidden});

  program.add(anywarp::AddNorm{x, {}, floats(layer.first_norm, {width}), {}, normed});
  program.add(anywarp::Linear{normed, halves(layer.to_qkv), {}, qkv});
  program.add(anywarp::Rope{by_head.slice(1, 0, heads), by_head.slice(1, heads, 2 * heads),
                            floats(layer.angles.array().cos(), {length, head_size / 2}),
                            floats(layer.angles.array().sin(), {length, head_size / 2})});
  program.add(anywarp::EncoderAttention{reshaped(qkv, {batch, length, 3, heads, head_size}),
                                        program.upload<int>(layer.lens, {batch}, DType::i32),
                                        reshaped(attended, {batch, length, width}), std::nullopt, window});
  program.add(anywarp::Linear{attended, halves(layer.from_heads), {}, projected});
  program.add(anywarp::AddNorm{x, projected, floats(layer.second_norm, {width}), {}, normed});
  program.add(anywarp::GatedLinear{normed, halves(layer.to_hidden), gated});
  program.add(anywarp::Linear{gated, halves(layer.from_hidden), {}, projected});
  program.run();
  return program.download(x) + program.download(projected);
}

}  // namespace

int main() {
  try {
    const Layer layer;
    const Matrix expected = layer.reference();
    // Each row's error, against what the layer adds to it. Eight roundings to bf16 come to about 1.5%.
    const double error =
        ((run_layer(layer) - expected).rowwise().norm().array() / (expected - layer.x).rowwise().norm().array())
            .maxCoeff<Eigen::PropagateNaN>();
    std::cout << "the worst row is off by " << 100 * error << "% of its change\n";
    return error < 0.03 ? 0 : 1;
  } catch (const anywarp::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
