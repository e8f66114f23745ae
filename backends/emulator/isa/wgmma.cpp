// Each warp computes its own 16 rows of a warpgroup's product.

#include <cstring>

#include "isa/matrix.hpp"
#include "isa/pending.hpp"
#include "isa/sm90.hpp"

namespace anywarp::sm90 {
namespace {

constexpr int max_width = 256, max_depth = 32;

struct WarpProduct {
  Product shape;
  float* sums[32];
  u32 registers[32][4];
};

emulator::Pending<WarpProduct>& own_products() {
  return emulator::Pending<WarpProduct>::of(emulator::cluster_thread() / 32);
}

float value_at(DType type, const u32* words, int index) {
  if (type == DType::fp8) return to_float(Fp8{static_cast<u8>(words[index / 4] >> (index % 4 * 8))});
  return type == DType::f16 ? emulator::half_at<F16>(words, index) : emulator::half_at<BF16>(words, index);
}

/// Chunk `chunk` along row `row` of an operand. Eight rows, as long as the swizzle is wide, make a group; the
/// descriptor says how far apart the groups are.
Chunk read_chunk(SharedOperand operand, int row, int chunk) {
  const auto field = [&](int bit) { return static_cast<int>(operand.descriptor >> bit & 0x3fff) << 4; };
  constexpr int widths[] = {1, 8, 4, 2};
  const int chunks = widths[operand.descriptor >> 62];
  const int address =
      field(0) + row / 8 * field(32) + chunk / chunks * field(16) + 16 * (row % 8 * chunks + chunk % chunks);
  Chunk words;
  std::memcpy(&words, emulator::ordered_memory::read(address ^ (address >> 3 & 16 * (chunks - 1)), 16), 16);
  return words;
}

struct Operands {
  float a[16][max_depth];
  float b[max_depth][max_width];

  explicit Operands(const WarpProduct& product) {
    const Product& p = product.shape;
    const int per_chunk = 16 / size_of(p.type);
    for (int lane = 0; lane < 32; ++lane) {
      if (p.registers != nullptr) {
        const int per_word = per_chunk / 4;
        for (int i = 0; i < per_chunk; ++i) {
          const int word = i / per_word;
          a[lane / 4 + word % 2 * 8][word / 2 * per_chunk + lane % 4 * per_word + i % per_word] =
              value_at(p.type, product.registers[lane], i);
        }
        continue;
      }
      const Chunk chunk = read_chunk(p.a, emulator::thread_index() / 32 % 4 * 16 + lane / 2, lane % 2);
      for (int i = 0; i < per_chunk; ++i) a[lane / 2][lane % 2 * per_chunk + i] = value_at(p.type, chunk.word, i);
    }
    for (int at = 0; at < 2 * p.width; ++at) {
      const int row = p.transposed ? at % 16 : at / 2;
      const int along = p.transposed ? at / 16 : at % 2;
      const Chunk chunk = read_chunk(p.b, row, along);
      for (int i = 0; i < per_chunk; ++i) {
        (p.transposed ? b[row][along * per_chunk + i] : b[along * per_chunk + i][row]) =
            value_at(p.type, chunk.word, i);
      }
    }
  }
};

void execute(const WarpProduct& product) {
  const Product& p = product.shape;
  const Operands operands(product);
  for (int row = 0; row < 16; ++row) {
    float c[max_width] = {};
    for (int k = 0; k < 32 / size_of(p.type); ++k) {
      for (int col = 0; col < p.width; ++col) c[col] += operands.a[row][k] * operands.b[k][col];
    }
    for (int col = 0; col < p.width; ++col) {
      float& sum = product.sums[row % 8 * 4 + col % 8 / 2][col / 8 * 4 + row / 8 * 2 + col % 2];
      sum = p.accumulates ? sum + c[col] : c[col];
    }
  }
}

void warp_start(void* const* operands) {
  WarpProduct product{*static_cast<const Product*>(operands[0])};
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<const Product*>(operands[lane]);
    product.sums[lane] = own.sums;
    if (own.registers != nullptr) std::memcpy(product.registers[lane], own.registers, 16);
  }
  // The unit may read at any time from now until the wait, so the operands must be in place at both.
  read_chunk(product.shape.b, 0, 0);
  if (product.shape.registers == nullptr) read_chunk(product.shape.a, 0, 0);
  own_products().add(product);
}

struct MatrixRow {
  Chunk pairs;
  int offset;
  bool transposed;
};

void warp_store_matrices(void* const* operands) {
  const auto lane = [&](int index) { return *static_cast<const MatrixRow*>(operands[index]); };
  for (int row = 0; row < 32; ++row) {
    Chunk chunk{};
    for (int i = 0; i < 8; ++i) {
      const int held = lane(0).transposed ? 8 * i + row % 8 : row % 8 * 8 + i;
      chunk.word[i / 2] |= (lane(held / 2).pairs.word[row / 8] >> held % 2 * 16 & 0xffffU) << i % 2 * 16;
    }
    simt::store_shared(lane(row).offset, chunk);
  }
}

}  // namespace

void start_product(const Product& product) {
  Product own = product;
  emulator::collective(warp_start, &own);
}

void commit_products() {
  emulator::collective([](void* const* /*operands*/) { own_products().commit(); }, nullptr);
}

void finish_products(int pending) {
  emulator::collective([](void* const* operands) { own_products().finish(*static_cast<int*>(operands[0]), execute); },
                       &pending);
}

void store_matrices(int offset, const Chunk& pairs, bool transposed) {
  MatrixRow own{pairs, offset, transposed};
  emulator::collective(warp_store_matrices, &own);
}

}  // namespace anywarp::sm90
