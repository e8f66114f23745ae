#include "backends/tile/each.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/rope_append/problem.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace rope_append {

struct ChunkArguments : Problem {
  int log2_lanes;  // Of those that share a vector.
};

/// A lane has two chunks of a vector: eight pairs, or 16 elements that are not rotated.
template <class T>
struct ChunkKernel {
  static constexpr int threads = 256, blocks_per_multiprocessor = 3, shared_bytes = 0;
  using Memory = tile::GlobalMemory;

  static AW_DEVICE void run(const ChunkArguments& a) {
    const i64 index = (i64{simt::block_index()} * threads + simt::thread_index()) >> a.log2_lanes;
    const int lane = simt::thread_index() & ((1 << a.log2_lanes) - 1);
    const Problem::Vector own = a.vector(static_cast<int>(lesser(index, a.count() - 1)));
    const bool is_live = index < a.count() && 2 * lane < own.pieces;
    const bool rotates = own.kind != Problem::Kind::value && 8 * lane < a.pairs;
    // The chunks that are not rotated lie as the pairs of `half` do, so that neighbouring lanes load neighbouring ones.
    const int first_plain = own.kind != Problem::Kind::value ? a.pairs / 8 : 0;
    const int first = !rotates ? first_plain + lane : a.interleaved ? 2 * lane : lane;
    const int pieces[2] = {first, first + (!rotates ? own.pieces / 2 - first_plain : a.interleaved ? 1 : a.pairs / 8)};

    Chunk halves[2] = {};
    AW_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (is_live) halves[i] = Memory::load<Chunk>(own.data() + 16 * pieces[i]);
    }
    const int row = a.row_of<Memory>(own.token);
    const Problem::Target target = a.target_of<Memory>(own);
    float values[2][8];
    float squares = 0;
    AW_UNROLL
    for (int i = 0; i < 16; ++i) {
      values[i / 8][i % 8] = element<T>(halves[i / 8], i % 8);
      squares += values[i / 8][i % 8] * values[i / 8][i % 8];
    }
    if (a.q_weight.data != nullptr || a.k_weight.data != nullptr) squares = total(squares, a.log2_lanes);
    const FloatVector weight = a.weight_of(own.kind);
    if (!is_live || (own.kind == Problem::Kind::query && !rotates && weight.data == nullptr)) return;

    if (weight.data != nullptr) {
      const float factor = a.normaliser(squares);
      AW_UNROLL
      for (int i = 0; i < 2; ++i) {
        float weights[8];
        load_eight(weight.data, weight.dtype, pieces[i], weights);
        AW_UNROLL
        for (int e = 0; e < 8; ++e) values[i][e] *= factor * (weights[e] + a.weight_offset);
      }
    }
    if (rotates) rotate(a, row, lane, values);
    AW_UNROLL
    for (int i = 0; i < 2; ++i) target.store<T, Memory>(pieces[i], values[i]);
  }

 private:
  static AW_DEVICE float total(float own, int log2_lanes) {
    AW_ROLLED
    for (int bit = 0; bit < log2_lanes; ++bit)
      own += bit_cast<float>(simt::shuffle(bit_cast<u32>(own), tile::lane_index() ^ 1 << bit));
    return own;
  }

  static AW_DEVICE void load_eight(const void* vector, DType dtype, int piece, float (&values)[8]) {
    const Chunk* chunks = static_cast<const Chunk*>(vector) + (dtype == DType::f32 ? 2 * piece : piece);
    const Chunk first = Memory::load<Chunk>(chunks);
    const Chunk second = dtype == DType::f32 ? Memory::load<Chunk>(chunks + 1) : Chunk{};
    AW_UNROLL
    for (int i = 0; i < 8; ++i)
      values[i] = dtype == DType::f32 ? element<float>(i < 4 ? first : second, i % 4) : element<T>(first, i);
  }

  static AW_DEVICE void rotate(const Problem& p, int row, int lane, float (&values)[2][8]) {
    float cos[8];
    float sin[8];
    load_eight(p.cos.row(greater(row, 0)), p.table, lane, cos);
    load_eight(p.sin.row(greater(row, 0)), p.table, lane, sin);
    const auto turn_pair = [&](int pair, float& a, float& b) {
      const FloatPair turned = turn(a, b, row >= 0 ? cos[pair] : not_a_number(), sin[pair]);
      a = turned.first;
      b = turned.second;
    };
    if (p.interleaved) {
      AW_UNROLL
      for (int i = 0; i < 8; ++i) turn_pair(i, values[i / 4][i % 4 * 2], values[i / 4][i % 4 * 2 + 1]);
    } else {
      AW_UNROLL
      for (int i = 0; i < 8; ++i) turn_pair(i, values[0][i], values[1][i]);
    }
  }
};

Variant chunks_variant() {
  Variant variant;
  variant.name = "tile.chunks";
  variant.declines = [](const RopeAppend& op) -> const char* {
    if ((op.q.shape(2) | op.v.shape(2) | 2 * op.cos.shape(1)) % 16 != 0 || op.q.shape(2) > 16 * tile::lanes)
      return "it takes head sizes and rotated parts that are multiples of 16, and that one warp can hold";
    for (const Tensor* tensor : {&op.q, &op.k, &op.v, &op.cos, &op.sin, &op.q_weight, &op.k_weight}) {
      if (tensor->present() && !rows_aligned(*tensor, 16)) return "it takes rows that are aligned to 16 bytes";
    }
    return nullptr;
  };
  variant.launch = [](const RopeAppend& op, const LaunchContext& context) {
    ChunkArguments a{Problem::of(op), 0};
    while (2 << a.log2_lanes < greater(a.pieces, a.value_pieces)) ++a.log2_lanes;
    if (a.count() == 0) return;
    with_half_type(op.q.dtype(), [&](auto half) {
      using Kernel = ChunkKernel<decltype(half)>;
      simt::launch<Kernel>(context.stream, ceil_div<i64>(a.count() << a.log2_lanes, Kernel::threads), a);
    });
  };
  return variant;
}

}  // namespace rope_append

template <>
std::vector<Variant> tile_variants<RopeAppend>() {
  Variant any;
  any.name = "tile.vectors";
  any.launch = [](const RopeAppend& op, const LaunchContext& context) {
    with_half_type(op.q.dtype(), [&](auto half) {
      tile::launch_each(context.stream, rope_append::Vectors<decltype(half)>{rope_append::Problem::of(op)});
    });
  };
  return {rope_append::chunks_variant(), any};
}

}  // namespace anywarp
