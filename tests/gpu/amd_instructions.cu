// MFMA against AMD's own tables of where each entry of its matrices lies.

#include <fstream>
#include <sstream>

#include "tests/gpu/harness.hpp"

namespace anywarp::testing {

/// A lane's input is 8 bytes of A and then 8 of B.
template <class T, int registers>
struct OneMfma : Block<> {
  static AW_DEVICE void run(const Memory& memory) {
    const Chunk in = memory.load<Chunk>(simt::thread_index());
    float c[registers];
    for (float& value : c) value = 0;
    gcn::mfma<T>(c, {in.word[0], in.word[1]}, {in.word[2], in.word[3]});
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
  if constexpr (std::is_same_v<T, Fp8>) {
    constexpr u8 fnuz[] = {0x00, 0x40, 0x48, 0x4c, 0x50};  // 0 to 4.
    return {static_cast<u8>(value < 0 ? 0x80 | fnuz[static_cast<int>(-value)] : fnuz[static_cast<int>(value)])};
  } else {
    return narrow<T>(value);
  }
}

template <class T, int registers>
void check_against(const char* name) {
  constexpr int size = registers == 4 ? 16 : 32, per_word = 4 / sizeof(T), depth = 2 * per_word * 64 / size;
  const std::vector<Entry> entries = table(name);
  REQUIRE(entries.size() == 2 * size * depth + size * size);
  const std::vector<float> a = small_integers(std::size_t{size} * depth, 1, 4);
  const std::vector<float> b = small_integers(std::size_t{size} * depth, 2, 4);
  const std::vector<float> d = product(a.data(), size, b.data(), size, depth);
  std::vector<T> in(std::size_t{64} * 4 * per_word);
  std::vector<float> expected(d.size());
  for (const Entry& e : entries) {
    const int place = (4 * e.lane + e.reg) * per_word + e.element;
    if (e.matrix == 'A') in[place] = encode<T>(a[e.row * depth + e.col]);
    if (e.matrix == 'B') in[place + 2 * per_word] = encode<T>(b[e.col * depth + e.row]);
    if (e.matrix == 'D') expected[e.lane * registers + e.reg] = d[e.row * size + e.col];
  }
  CHECK(run_block<OneMfma<T, registers>, float>(in, d.size()) == expected);
}

}  // namespace

TEST_SUITE("primitives") {
  TEST_CASE("MFMA's registers are laid out as AMD's tables say") {
    check_against<F16, 4>("gfx90a_v_mfma_f32_16x16x16f16");
    check_against<BF16, 4>("gfx90a_v_mfma_f32_16x16x16f16");
    check_against<F16, 16>("gfx90a_v_mfma_f32_32x32x8f16");
    check_against<BF16, 16>("gfx90a_v_mfma_f32_32x32x8f16");
#if ANYWARP_GFX942
    check_against<Fp8, 4>("gfx942_v_mfma_f32_16x16x32_fp8_fp8");
    check_against<Fp8, 16>("gfx942_v_mfma_f32_32x32x16_fp8_fp8");
#endif
  }

  TEST_CASE("gfx90a's MFMA flushes subnormals, and gfx942's does not") {
    std::vector<F16> in(std::size_t{64} * 8, narrow<F16>(1));
    for (std::size_t i = 0; i < in.size(); i += 8) std::fill_n(&in[i], 4, F16{1});
    CHECK(run_block<OneMfma<F16, 4>, float>(in, 256) == std::vector<float>(256, ANYWARP_GFX942 ? 0x1p-20F : 0));
  }
}

}  // namespace anywarp::testing
