// Ties the emulator to the chip: each instruction runs on fixed registers, and the digest of what it gives must be
// the same on a card and in the emulator. The digests are an H100's.

#include "tests/gpu/harness.hpp"

namespace anywarp::testing {

enum class Instruction {
  permute,
  shuffle,
  fma_pair,
  cvt_pair,
  mma_m8n8k4,
  mma_m16n8k8,
  mma_m16n8k16,
  mma_m16n8k32,
  ldmatrix,
  cp_async
};

/// A lane has two chunks of inputs and two of outputs.
template <Instruction instruction, class T>
struct OneInstruction : Block<> {
  static AW_DEVICE void run(const Memory& memory) {
    const int lane = simt::thread_index();
    const Chunk first = memory.load<Chunk>(2 * lane);
    const Chunk second = memory.load<Chunk>(2 * lane + 1);
    Chunk out[2] = {};
    apply(memory, lane, first, second, out);
    memory.store(2 * lane, out[0]);
    memory.store(2 * lane + 1, out[1]);
  }

  static AW_DEVICE void apply(const Memory& memory, int lane, const Chunk& x, const Chunk& y, Chunk (&out)[2]) {
    if constexpr (instruction == Instruction::permute) {
      out[0].word[0] = ptx::prmt(x.word[0], x.word[1], static_cast<u32>(lane) * 0x9e37U & 0x7777U);
    } else if constexpr (instruction == Instruction::shuffle) {
      out[0] = {
          {simt::shuffle(x.word[0], lane * 7 % 32), simt::shuffle_xor(x.word[1], 2), simt::shuffle_xor(x.word[2], 17)}};
    } else if constexpr (instruction == Instruction::fma_pair) {
      out[0].word[0] = ptx::fma_pair<T>(x.word[0], x.word[1], x.word[2]);
    } else if constexpr (instruction == Instruction::cvt_pair) {
      out[0].word[0] = narrow_pair<T>(element<T>(x, 0) * 1.001F, element<T>(x, 1) * 37.1F);
    } else if constexpr (instruction == Instruction::mma_m8n8k4) {
      float c[8];
      for (int i = 0; i < 8; ++i) c[i] = element<T>(y, i);
      ptx::mma_m8n8k4(c, {x.word[0], x.word[1]}, {x.word[2], x.word[3]});
      for (int i = 0; i < 8; ++i) out[i / 4].word[i % 4] = bit_cast<u32>(c[i] + 0.5F);
    } else if constexpr (instruction == Instruction::mma_m16n8k16 || instruction == Instruction::mma_m16n8k8) {
      float c[4];
      for (int i = 0; i < 4; ++i) c[i] = element<T>(y, 4 + i);
      if constexpr (instruction == Instruction::mma_m16n8k16) {
        ptx::mma_m16n8k16<T>(c, x.word, {y.word[0], y.word[1]});
      } else {  // Two make one of those.
        ptx::mma_m16n8k8(c, {x.word[0], x.word[1]}, y.word[0]);
        ptx::mma_m16n8k8(c, {x.word[2], x.word[3]}, y.word[1]);
      }
      for (int i = 0; i < 4; ++i) out[0].word[i] = bit_cast<u32>(c[i] + 0.5F);
    } else if constexpr (instruction == Instruction::mma_m16n8k32) {
      float c[4] = {};
      ptx::mma_m16n8k32<T>(c, x.word, {y.word[0], y.word[1]});
      for (int i = 0; i < 4; ++i) out[0].word[i] = bit_cast<u32>(c[i] + 0.5F);
    } else if constexpr (instruction == Instruction::ldmatrix) {
      simt::store_shared(16 * lane, x);
      simt::barrier();
      out[0] = ptx::ldmatrix_x4<std::is_same_v<T, BF16>>(16 * (lane * 5 % 32));
    } else {
      simt::store_shared(16 * lane, y);
      ptx::cp_async(16 * lane, memory.in + 32 * lane, lane % 3 != 0);
      ptx::cp_async_commit();
      ptx::cp_async_wait<sizeof(T) - 2>();
      simt::barrier();
      out[0] = simt::load_shared<Chunk>(16 * (31 - lane));
    }
  }
};

namespace {

template <Instruction instruction, class T = F16>
u32 digest() {
  const std::vector<T> in = narrowed<T>(small_integers(std::size_t{32} * 32 / sizeof(T), 5, sizeof(T) == 1 ? 8 : 60));
  u32 hash = 2166136261U;  // FNV-1a.
  for (const u8 byte : run_block<OneInstruction<instruction, T>, u8>(in, std::size_t{32} * 32))
    hash = (hash ^ byte) * 16777619U;
  return hash;
}

}  // namespace

TEST_CASE("NVIDIA's instructions give what an H100 gives" * doctest::test_suite("primitives")) {
  CHECK(digest<Instruction::permute>() == 83120041U);
  CHECK(digest<Instruction::shuffle>() == 1908844184U);
  CHECK(digest<Instruction::fma_pair>() == 437757817U);
  CHECK(digest<Instruction::mma_m8n8k4>() == 1600682667U);
#if !defined(ANYWARP_PRIMITIVES_sm70)
  CHECK(digest<Instruction::mma_m16n8k8>() == 4001024273U);
  CHECK(digest<Instruction::ldmatrix, F16>() == 2646832183U);
  CHECK(digest<Instruction::ldmatrix, BF16>() == 2953834555U);  // Transposed.
#endif
#if defined(ANYWARP_PRIMITIVES_sm80)
  CHECK(digest<Instruction::fma_pair, BF16>() == 3332764908U);
  CHECK(digest<Instruction::cvt_pair, F16>() == 4266389877U);
  CHECK(digest<Instruction::cvt_pair, BF16>() == 2951003730U);
  CHECK(digest<Instruction::mma_m16n8k16, F16>() == 4001024273U);
  CHECK(digest<Instruction::mma_m16n8k16, BF16>() == 4001024273U);
  CHECK(digest<Instruction::cp_async>() == 1595280678U);
#endif
// Hopper's and Blackwell's builds have it on every card, and Ampere's only in fp8_gemm.
#if defined(ANYWARP_PRIMITIVES_sm80) && (defined(ANYWARP_OVERLAPS_LAUNCHES) || !defined(__CUDACC__))
  CHECK(digest<Instruction::mma_m16n8k32, Fp8>() == 3987947425U);
#endif
}

}  // namespace anywarp::testing
