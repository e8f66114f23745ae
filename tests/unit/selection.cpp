// Choice, fallback and workspace, on an operation whose variants only record that they ran.

#include "core/operation.hpp"
#include "tests/unit/errors.hpp"

namespace anywarp {
namespace {

struct Recorder {
  Tensor in;
  Tensor out;

  static inline std::string ran;
  static inline std::size_t given_bytes = 0;

  static Variant variant(const char* name) {
    Variant made{name, default_device().kind};
    made.launch = [name](OpRef /*op*/, const LaunchContext& context) {
      ran = name;
      given_bytes = context.workspace.bytes;
    };
    return made;
  }

  static const Operation& operation() {
    static const Operation made = [] {
      Variant aligned = variant("native.aligned");
      aligned.declines = [](const Recorder& op) { return op.in.stride(0) % 4 == 0 ? nullptr : "odd rows"; };
      Variant small = variant("tile.small");
      small.suits = [](const Recorder& op, const DeviceInfo& /*device*/) { return op.in.shape(0) <= 2; };
      Variant general = variant("tile.general");
      general.workspace_bytes = [](OpRef /*op*/) { return 64; };
      general.needs_workspace = [](const Recorder& op) { return op.in.shape(0) < 8; };
      Variant roomy = variant("tile.roomy");
      roomy.shared_bytes = 999 * KiB;
      Variant untried = variant("native.untried");
      untried.opt_in = true;
      untried.declines = aligned.declines;
      return Operation{"recorder",
                       {{"in", offsetof(Recorder, in), Role::input}, {"out", offsetof(Recorder, out), Role::output}},
                       {},
                       clone_op<Recorder>,
                       [](OpRef /*op*/) {},
                       nullptr,
                       {untried, aligned, roomy, small, general}};
    }();
    return made;
  }
};

/// With null pointers for planning, or with some that nothing follows.
Recorder problem(std::int64_t rows, std::int64_t stride, bool pointers = false) {
  static float memory[64];
  return {{pointers ? memory : nullptr, DType::f32, {rows, 1}, {stride, 1}, default_device()},
          {pointers ? memory + 63 : nullptr, DType::f32, {1}, default_device()}};
}

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE("the first variant that fits, takes and suits the problem is chosen") {
    CHECK(plan(problem(4, 4)).variant() == "native.aligned");
    CHECK(plan(problem(4, 4), {"native"}).variant() == "native.aligned");
    CHECK(plan(problem(4, 4), {"native.untried"}).variant() == "native.untried");
    CHECK(plan(problem(2, 3)).variant() == "tile.small");
    CHECK(plan(problem(4, 3)).variant() == "tile.general");
    CHECK(plan(problem(4, 4), {"tile"}).variant() == "tile.general");
    CHECK(plan(problem(4, 4), {"tile.small"}).variant() == "tile.small");
  }

  TEST_CASE("a forced variant that cannot run says why") {
    CHECK_REFUSED(plan(problem(4, 3), {"native"}), "native.aligned: odd rows");
    CHECK_REFUSED(plan(problem(4, 4), {"tile.roomy"}), "it needs 1022976 bytes of shared memory, and ");
    if (default_device().is_gpu()) CHECK_REFUSED(plan(problem(4, 4), {"tile.roomy", 1024}), "and 1024 are allowed");
  }

  TEST_CASE("a narrowed plan has neither fallbacks nor their workspace") {
    const auto narrowed = [](const Recorder& op) { return detail::AnyPlan(Recorder::operation(), &op, {}).narrowed(); };
    const Recorder odd = problem(4, 3, true);
    CHECK(narrowed(problem(4, 3)).workspace_bytes() == 64);
    CHECK(narrowed(problem(4, 4)).workspace_bytes() == 0);
    CHECK_REFUSED(narrowed(problem(4, 4)).run(&odd, Stream(default_device()), {}), "no variant of this plan can take");
  }

  TEST_CASE("a workspace that only adds speed is given whole or not at all") {
    const Recorder op = problem(8, 3, true);
    alignas(16) char scratch[64] = {};
    for (const std::size_t bytes : {0, 63, 64}) {
      plan(problem(8, 3)).run(op, Stream(default_device()), {scratch, bytes});
      CHECK(Recorder::given_bytes == (bytes == 64 ? 64 : 0));
    }
  }

  TEST_CASE("run falls back, within the workspace that the plan asked for") {
    const auto planned = plan(problem(4, 4));
    REQUIRE(planned.workspace_bytes() == 64);
    const Stream stream(default_device());
    alignas(16) char scratch[80] = {};
    planned.run(problem(4, 4, true), stream, {scratch, 64});
    CHECK(Recorder::ran == "native.aligned");
    planned.run(problem(4, 3, true), stream, {scratch, 64});
    CHECK(Recorder::ran == "tile.general");
    CHECK_REFUSED(planned.run(problem(4, 4, true), stream, {scratch, 63}),
                  "the workspace has 63 bytes; this plan needs 64");
    CHECK_REFUSED(planned.run(problem(4, 4, true), stream), "the workspace has 0 bytes");
    CHECK_REFUSED(planned.run(problem(4, 4, true), stream, {scratch + 4, 64}), "not aligned to 16 bytes");
    if (default_device().is_gpu()) {
      CHECK_REFUSED(planned.run(problem(4, 4, true), Stream(Device::host()), {scratch, 64}),
                    "the stream is on the host");
    }
  }
}

}  // namespace anywarp
