#include <anywarp/buffer.hpp>
#include <anywarp/stream.hpp>

#include "core/platform.hpp"
#include "tests/unit/errors.hpp"

namespace anywarp {

TEST_SUITE("unit") {
  TEST_CASE("a card that is not the platform's is refused, with what was found and expected") {
    const Build ampere{{"ampere", "an Ampere card", "sm_80 sm_86", 32, 99 * KiB}, Target::hardware};
    CHECK(mismatch(ampere, {"A10", "sm_86", 32, 72, 99 * KiB}).empty());
    CHECK(mismatch(ampere, {"V100", "sm_70", 32, 80, 96 * KiB}) ==
          "found V100 (sm_70); this build is for ampere and needs an Ampere card (sm_80 sm_86)");
    CHECK_FALSE(mismatch(ampere, {"prefix", "sm_8", 32, 80, 99 * KiB}).empty());
    CHECK(mismatch(ampere, {"wide", "sm_80", 64, 80, 99 * KiB}) ==
          "found wide with 64 lanes a warp; this build for ampere was compiled for 32");
    CHECK(mismatch(ampere, {"small", "sm_80", 32, 80, 48 * KiB}) ==
          "found small with 49152 bytes of shared memory a block; this build for ampere needs 101376");
    CHECK(mismatch({ampere.platform, Target::proxy}, {"H100", "sm_90", 32, 132, 227 * KiB}).empty());
  }

  TEST_CASE("a GPU that is not there is refused") {
    CHECK_REFUSED(Stream(Device::gpu(99)), default_device().is_gpu() ? "gpu:99" : "has no GPU");
  }

  TEST_CASE("running out of memory says how much was needed") {
    CHECK_REFUSED(Buffer(default_device(), std::size_t{1} << 50), "1125899906842624 bytes");
  }

  TEST_CASE("a copy past a buffer's end is refused") {
    Buffer buffer(default_device(), 8);
    const char bytes[8] = {};
    CHECK_REFUSED(buffer.upload(bytes, 8, 1), "8 bytes at offset 1 do not fit in its 8 bytes");
  }
}

}  // namespace anywarp
