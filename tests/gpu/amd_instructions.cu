// MFMA and WMMA against AMD's own tables of where each entry of its matrices lies.

#include <fstream>
#include <sstream>

#include "platform.hpp"
#include "tests/gpu/harness.hpp"

namespace anywarp::testing {

/// A lane's input is `words` of A and then as many of B.
template <class T, int registers, int words>
struct OneProduct : Block<> {
  static AW_DEVICE void run(const Memory& memory) {
    u32 a[words], b[words];
    for (int w = 0; w < words; ++w) {
      a[w] = memory.load<u32>(2 * words * simt::thread_index() + w);
      b[w] = memory.load<u32>(2 * words * simt::thread_index() + words + w);
    }
    float c[registers];
    for (float& value : c) value = 0;
#if ANYWARP_LANES == 32
    gcn::wmma<T>(c, a, b);
#else
    gcn::mfma<T>(c, a, b);
#endif
    for (int r = 0; r < registers; ++r) memory.store(simt::thread_index() * registers + r, c[r]);
  }
};

namespace {

struct Entry {
  char matrix;
  int row, col, lane, reg, element;
};

std::vector<Entry> table(const std::string& name) {
  std::ifstream file(ANYWARP_TEST_DATA "/" + name + ".csv");
  std::vector<Entry> entries;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    Entry& e = entries.emplace_back();
    char comma = 0;
    std::istringstream(line) >> e.matrix >> comma >> e.row >> comma >> e.col >> comma >> e.lane >> comma >> e.reg >>
        comma >> e.element;
  }
  return entries;
}

template <class T>
T encode(float value) {
  if constexpr (std::is_same_v<T, Fp8> && platform.has_fnuz) {
    constexpr u8 fnuz[] = {0x00, 0x40, 0x48, 0x4c, 0x50};  // 0 to 4.
    return {static_cast<u8>(value < 0 ? 0x80 | fnuz[static_cast<int>(-value)] : fnuz[static_cast<int>(value)])};
  } else {
    return narrow<T>(value);
  }
}

template <class T, int registers, int words = 2>
void check_against(const char* name) {
  constexpr int size = registers == 16 ? 32 : 16, per_word = 4 / sizeof(T), held = words * per_word * tile::lanes;
  constexpr int depth = registers == 8 ? 16 : held / size;
  const std::vector<Entry> entries = table(name);
  REQUIRE(entries.size() == 2 * held + size * size);
  const std::vector<float> a = small_integers(std::size_t{size} * depth, 1, 4);
  const std::vector<float> b = small_integers(std::size_t{size} * depth, 2, 4);
  const std::vector<float> d = product(a.data(), size, b.data(), size, depth);
  std::vector<T> in(std::size_t{2} * held);
  std::vector<float> expected(d.size());
  for (const Entry& e : entries) {
    const int place = (2 * words * e.lane + e.reg) * per_word + e.element;
    if (e.matrix == 'A') in[place] = encode<T>(a[e.row * depth + e.col]);
    if (e.matrix == 'B') in[place + words * per_word] = encode<T>(b[e.col * depth + e.row]);
    if (e.matrix == 'D') expected[e.lane * registers + e.reg] = d[e.row * size + e.col];
  }
  CHECK(run_block<OneProduct<T, registers, words>, float>(in, d.size()) == expected);
}

}  // namespace

TEST_SUITE("primitives") {
  TEST_CASE("the matrix instructions' registers are laid out as AMD's tables say") {
#if defined(ANYWARP_PRIMITIVES_gfx11)
    check_against<F16, 8, 8>("gfx1100_v_wmma_f32_16x16x16_f16");
    check_against<BF16, 8, 8>("gfx1100_v_wmma_f32_16x16x16_f16");
#elif defined(ANYWARP_PRIMITIVES_gfx12)
    check_against<F16, 8, 4>("gfx1201_v_wmma_f32_16x16x16_f16");
    check_against<BF16, 8, 4>("gfx1201_v_wmma_f32_16x16x16_f16");
    check_against<Fp8, 8, 2>("gfx1201_v_wmma_f32_16x16x16_fp8_fp8");
#else
    check_against<F16, 4>("gfx90a_v_mfma_f32_16x16x16f16");
    check_against<BF16, 4>("gfx90a_v_mfma_f32_16x16x16f16");
    check_against<F16, 16>("gfx90a_v_mfma_f32_32x32x8f16");
    check_against<BF16, 16>("gfx90a_v_mfma_f32_32x32x8f16");
#endif
#if defined(ANYWARP_PRIMITIVES_gfx942)
    check_against<Fp8, 4>("gfx942_v_mfma_f32_16x16x32_fp8_fp8");
    check_against<Fp8, 16>("gfx942_v_mfma_f32_32x32x16_fp8_fp8");
#endif
  }

#if ANYWARP_LANES == 64
  TEST_CASE("gfx90a's MFMA flushes subnormals, and gfx942's does not") {
    std::vector<F16> in(std::size_t{64} * 8, narrow<F16>(1));
    for (std::size_t i = 0; i < in.size(); i += 8) std::fill_n(&in[i], 4, F16{1});
    const float sum = platform.flushes_subnormals ? 0 : 0x1p-20F;
    CHECK(run_block<OneProduct<F16, 4, 2>, float>(in, 256) == std::vector<float>(256, sum));
  }
#endif
}

}  // namespace anywarp::testing
