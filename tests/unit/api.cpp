// The public API, as a program sees it.

#include <anywarp/buffer.hpp>
#include <anywarp/quant_gemm.hpp>
#include <vector>

#include "tests/unit/errors.hpp"

namespace anywarp {
namespace {

template <class T>
Buffer holding(const std::vector<T>& values) {
  Buffer buffer(default_device(), values.size() * sizeof(T));
  buffer.upload(values.data(), buffer.bytes());
  return buffer;
}

/// Ones times twos, halved: every output is K.
struct Layer {
  static constexpr int m = 4, n = 24, k = 64;
  static constexpr std::uint16_t bf16_one = 0x3f80;

  Device device = default_device();
  Stream stream{device};
  Buffer x = holding(std::vector<std::uint16_t>(m * k + 1, bf16_one));
  Buffer w = holding(std::vector<std::int8_t>(std::size_t{n} * k, 2));
  Buffer scale = holding(std::vector<float>(n, 0.5F));
  Buffer out = holding(std::vector<float>(std::size_t{m} * n, -1));
  QuantGemm op{{x.data(), DType::bf16, {m, k}, device},
               {w.data(), DType::i8, {n, k}, device},
               {scale.data(), DType::f32, {n}, device},
               {},
               {out.data(), DType::f32, {m, n}, device}};
  Plan<QuantGemm> planned = plan(op);
  Buffer scratch{device, planned.workspace_bytes()};

  void run() const { planned.run(op, stream, {scratch.data(), scratch.bytes()}); }

  void check_rows_written(int rows) const {
    stream.synchronize();
    std::vector<float> values(std::size_t{m} * n);
    out.download(values.data(), out.bytes());
    std::vector<float> expected(values.size(), -1);
    std::fill_n(expected.begin(), rows * n, k);
    CHECK(values == expected);
  }
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(Layer, "a plan takes fewer rows, and leaves the others alone") {
    op.x = op.x.slice(0, 0, 3);
    op.out = op.out.slice(0, 0, 3);
    run();
    check_rows_written(3);
  }

  TEST_CASE_FIXTURE(Layer, "a plan takes a pointer that is less aligned than the planned one") {
    op.x = {static_cast<char*>(x.data()) + 2, DType::bf16, {m, k}, device};
    run();
    check_rows_written(m);
  }

  TEST_CASE_FIXTURE(Layer, "the tile tier splits a long K, and runs without the workspace for that too") {
    if (!device.is_gpu()) return;
    constexpr int depth = 32 * 1024;
    x = holding(std::vector<std::uint16_t>(depth, bf16_one));
    w = holding(std::vector<std::int8_t>(depth, 2));
    scale = holding(std::vector<float>(n, 0.5F * k / depth));
    op.x = {x.data(), DType::bf16, {m, depth}, {0, 1}, device};
    op.w = {w.data(), DType::i8, {n, depth}, {0, 1}, device};
    op.scale = {scale.data(), DType::f32, {n}, device};
    CHECK(detail::AnyPlan(QuantGemm::operation(), &op, {"tile"}).narrowed().workspace_bytes() > 0);
    plan(op, {"tile"}).run(op, stream);
    check_rows_written(m);
  }

  TEST_CASE_FIXTURE(Layer, "a plan needs no pointers") {
    QuantGemm shapes = op;
    shapes.x = {nullptr, DType::bf16, {m, k}, device};
    planned = plan(shapes);
    run();
    check_rows_written(m);
    op = shapes;
    CHECK_REFUSED(run(), "quant_gemm: x has a null pointer");
  }

  TEST_CASE_FIXTURE(Layer, "a plan refuses more rows") {
    QuantGemm fewer = op;
    fewer.x = op.x.slice(0, 0, 2);
    fewer.out = op.out.slice(0, 0, 2);
    planned = plan(fewer);
    CHECK_REFUSED(run(), "x is bf16 [4, 64], but was planned as bf16 [2, 64], or fewer rows");
  }

  TEST_CASE_FIXTURE(Layer, "a wrong argument is named, with what it should be") {
    const auto with = [&](Tensor QuantGemm::*field, const Tensor& tensor) {
      QuantGemm changed = op;
      changed.*field = tensor;
      return changed;
    };
    CHECK_REFUSED(plan(with(&QuantGemm::w, {})), "the input w is missing");
    CHECK_REFUSED(plan(with(&QuantGemm::out, {})), "the output out is missing");
    CHECK_REFUSED(plan(with(&QuantGemm::w, op.w.slice(1, 0, 63))),
                  "w has shape [24, 63]; x of shape [4, 64] needs [24, 64]");
    CHECK_REFUSED(plan(with(&QuantGemm::scale, op.scale.slice(0, 0, 5))),
                  "scale has shape [5]; w of shape [24, 64] needs [24]");
    CHECK_REFUSED(plan(with(&QuantGemm::x, {x.data(), DType::f32, {m, k}, device})),
                  "x has type f32; it must be one of f16, bf16");
    CHECK_REFUSED(plan(with(&QuantGemm::out, {out.data(), DType::f16, {m, n}, device})), "out has type f16");
    CHECK_REFUSED(plan(with(&QuantGemm::x, {x.data(), DType::bf16, {k}, device})), "it must be [M, K]");
    CHECK_REFUSED(plan(with(&QuantGemm::x, {x.data(), DType::bf16, {m, k}, {1, m}, device})),
                  "its last stride must be 1");
    CHECK_REFUSED(plan(with(&QuantGemm::out, {out.data(), DType::f32, {m, n}, {0, 1}, device})), "must not overlap");
    CHECK_REFUSED(plan(with(&QuantGemm::w, {w.data(), DType::i8, {n, k}, Device::gpu(7)})),
                  "all tensors must be on one device");
    CHECK_REFUSED(validate(with(&QuantGemm::out, {w.data(), DType::f32, {m, n}, device})), "the output out overlaps w");
    CHECK_REFUSED(validate(with(&QuantGemm::x, {static_cast<char*>(x.data()) + 1, DType::bf16, {m, k}, device})),
                  "x is not aligned to its 2-byte elements");
    CHECK_REFUSED(plan(op, {"fastest"}), "unknown variant \"fastest\"; this build has ");
  }

  TEST_CASE_FIXTURE(Layer, "host memory passed off as a GPU's is refused" * doctest::skip(!default_device().is_gpu())) {
    const std::vector<float> on_host(n);
    op.scale = {on_host.data(), DType::f32, {n}, device};
    CHECK_REFUSED(validate(op), "scale is declared to be on gpu:0, but its pointer is not");
  }

  TEST_CASE("a tensor that could not exist is refused") {
    const Device host = Device::host();
    CHECK_REFUSED(Tensor(nullptr, DType::f32, {-1}, host), "dimension outside 0 to");
    CHECK_REFUSED(Tensor(nullptr, DType::f32, {1 << 30, 1 << 30, 1 << 30}, host), "more than 2^56 elements");
    CHECK_REFUSED(Tensor(nullptr, DType::f32, {2, 2}, {1}, host), "needs 2 strides");
    CHECK_REFUSED(Dims({1, 1, 1, 1, 1, 1, 1}), "the most is 6");
  }
}

}  // namespace anywarp
