// Quantises a small layer and multiplies a token by it, on whatever device the library was built for.

#include <anywarp/buffer.hpp>
#include <anywarp/quant_gemm.hpp>
#include <anywarp/quantize_weight.hpp>
#include <iostream>

namespace {

using anywarp::Buffer;
using anywarp::DType;

void multiply() {
  const anywarp::Device device = anywarp::default_device();
  const anywarp::Stream stream(device);

  const float weights[3][2] = {{127, 0}, {-63.5F, 63.5F}, {63, -127}};
  const std::uint16_t token[2] = {0x3f80, 0x4000};  // 1 and 2, in bf16.
  float logits[3];
  Buffer w(device, sizeof weights);
  Buffer x(device, sizeof token);
  const Buffer q(device, 6);
  const Buffer scale(device, 3 * sizeof(float));
  const Buffer out(device, sizeof logits);
  w.upload(weights, sizeof weights);
  x.upload(token, sizeof token);

  anywarp::QuantizeWeight quantise;
  quantise.w = {w.data(), DType::f32, {3, 2}, device};
  quantise.q = {q.data(), DType::i8, {3, 2}, device};
  quantise.scale = {scale.data(), DType::f32, {3}, device};
  anywarp::plan(quantise).run(quantise, stream);

  anywarp::QuantGemm layer;
  layer.x = {x.data(), DType::bf16, {1, 2}, device};
  layer.w = quantise.q;
  layer.scale = quantise.scale;
  layer.out = {out.data(), DType::f32, {1, 3}, device};
  const auto plan = anywarp::plan(layer);  // Once.
  const Buffer workspace(device, plan.workspace_bytes());
  plan.run(layer, stream, {workspace.data(), workspace.bytes()});  // For every token.

  stream.synchronize();
  out.download(logits, sizeof logits);
  std::cout << plan.variant() << " gives " << logits[0] << ' ' << logits[1] << ' ' << logits[2] << '\n';
}

}  // namespace

int main() {
  try {
    multiply();
  } catch (const anywarp::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
