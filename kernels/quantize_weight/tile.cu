#include "backends/tile/global.hpp"
#include "backends/tile/warp.hpp"
#include "kernels/quantize_weight/formats.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace quantize_weight {

using Memory = tile::GlobalMemory;

struct TileProblem : Problem {
  int row_shift;  // From a thread to its row: a row has a power of two of whole warps.
};

/// Over each `threads` threads of a block. It takes 4 bytes of shared memory a warp.
AW_DEVICE u32 largest_over(int threads, u32 own) {
  own = tile::reduce_warp(own, tile::Max{});
  if (threads == tile::lanes) return own;
  if (tile::lane_index() == 0) simt::store_shared(4 * tile::warp_index(), own);
  simt::barrier();
  const int other = tile::warp_index() ^ (tile::lane_index() & (threads / tile::lanes - 1));
  return tile::reduce_warp(simt::load_shared<u32>(4 * other), tile::Max{});
}

/// A thread's share of a row. The row's threads hold a span of it in registers, which is all of it up to K = 16384 in
/// halves, and issue all of a span's loads before they use any.
template <class T>
struct RowShare {
  static constexpr int threads = 256, held = 128 / sizeof(Piece<T>);
  static constexpr int blocks_per_multiprocessor = tile::lanes > 32 ? 2 : 4;  // More would spill on bi-v100.

  const TileProblem& p;
  int row, rank, row_threads;
  Piece<T> pieces[held];

  AW_DEVICE explicit RowShare(const TileProblem& problem) : p(problem), row_threads(1 << p.row_shift) {
    row = simt::block_index() * (threads >> p.row_shift) + (simt::thread_index() >> p.row_shift);
    rank = simt::thread_index() & (row_threads - 1);
  }

  template <class Function>
  static AW_DEVICE void name_inputs(const TileProblem& p, Function function) {
    const RowShare own(p);
    const int piece = own.rank * held;
    if (own.row < p.rows && piece < p.pieces()) function(p.w.at(0, own.row) + piece * sizeof(Piece<T>));
  }

  AW_DEVICE int span() const { return held * row_threads; }
  AW_DEVICE int index(int first, int i) const { return first + i * row_threads + rank; }
  AW_DEVICE void load(int first) { p.load<Memory>(pieces, row, index(first, 0), row_threads); }

  /// Of the whole row, to all its threads. The last span stays loaded.
  template <class AmaxOf>
  AW_DEVICE u32 amax(AmaxOf amax_of) {
    u32 largest = 0;
    AW_ROLLED
    for (int first = 0; row < p.rows && first < p.pieces(); first += span()) {
      load(first);
      AW_UNROLL
      for (const Piece<T>& piece : pieces) largest = greater(largest, amax_of(piece.range()));
    }
    return largest_over(row_threads, largest);
  }
};

template <class T>
struct RowKernel : RowShare<T> {
  static constexpr int shared_bytes = 4 * RowShare<T>::threads / tile::lanes;

  static AW_DEVICE void run(const TileProblem& p) {
    RowShare<T> own(p);
    const Int8 format(own.amax([](Range range) { return range.amax(); }));
    if (own.row >= p.rows) return;
    if (own.rank == 0) format.store_scale<Memory>(p, own.row);
    // Earlier spans are read again, from the cache.
    AW_ROLLED
    for (int first = (p.pieces() - 1) & -own.span(); first >= 0; first -= own.span()) {
      if (first + own.span() < p.pieces()) own.load(first);
      AW_UNROLL
      for (int i = 0; i < own.held; ++i) {
        const int index = own.index(first, i);
        if (index < p.pieces()) p.store<Memory>(own.row, index, format.encode(own.pieces[i]));
      }
    }
  }
};

/// A group's pieces are in neighbouring lanes.
template <class T, class Format>
struct GroupKernel : RowShare<T> {
  static constexpr int shared_bytes = 0;

  template <int mask = 1>
  static AW_DEVICE Range over_group(Range own, int lanes) {
    if constexpr (mask < Format::largest_group / piece_size) {
      if (mask == 1 || mask < lanes) {
        own = own.with({tile::exchange_xor<mask>(own.above), tile::exchange_xor<mask>(own.below)});
        return over_group<2 * mask>(own, lanes);
      }
    }
    return own;
  }

  static AW_DEVICE void run(const TileProblem& p) {
    RowShare<T> own(p);
    if (own.row >= p.rows) return;
    const float tensor_scale = tensor_scale_of<Format, Memory>(p, own.row);
    const int lanes = 1 << p.group_shift;
    AW_ROLLED
    for (int first = 0; first < p.pieces(); first += own.span()) {
      own.load(first);
      AW_UNROLL
      for (int i = 0; i < own.held; ++i) {
        const Range range = over_group(own.pieces[i].range(), lanes);
        const int index = own.index(first, i);
        if (index >= p.pieces()) continue;
        const Format format(range, tensor_scale);
        if ((own.rank & (lanes - 1)) == 0) format.template store_scale<Memory>(p, own.row, index >> p.group_shift);
        p.store<Memory>(own.row, index, format.encode(own.pieces[i]));
      }
    }
  }
};

template <class T>
struct RowAmaxKernel : RowShare<T> {
  static constexpr int shared_bytes = RowKernel<T>::shared_bytes;

  static AW_DEVICE void run(const TileProblem& p) {
    RowShare<T> own(p);
    const u32 amax = own.amax([](Range range) { return Nvfp4::finite_amax(range); });
    if (own.row < p.rows && own.rank == 0) Memory::store(p.channel_scale.at(0, own.row), amax);
  }
};

/// One block.
struct TensorScaleKernel {
  static constexpr int threads = 1024, blocks_per_multiprocessor = 1, shared_bytes = 4 * threads / tile::lanes;

  static AW_DEVICE void run(const Problem& p) {
    u32 amax = 0;
    for (int row = simt::thread_index(); row < p.rows; row += threads)
      amax = greater(amax, Memory::load<u32>(p.channel_scale.at(0, row)));
    const float scale = Nvfp4::tensor_scale(largest_over(threads, amax));
    for (int row = simt::thread_index(); row < p.rows; row += threads) Memory::store(p.channel_scale.at(0, row), scale);
  }
};

struct TileTier {
  const Stream& stream;
  Problem p;

  /// With the fewest threads to a row that hold it.
  template <class Kernel>
  void over_rows() const {
    int shift = 0;
    while (1 << shift < tile::lanes || (Kernel::held << shift < p.pieces() && 1 << shift < Kernel::threads)) ++shift;
    simt::launch<Kernel>(stream, ceil_div(p.rows, Kernel::threads >> shift), TileProblem{p, shift});
  }

  template <class T>
  void by_rows() const {
    over_rows<RowKernel<T>>();
  }
  template <class T, class Format>
  void by_groups() const {
    over_rows<GroupKernel<T, Format>>();
  }
  /// Backwards, so that the second reading starts with what is still in the cache.
  template <class T>
  void find_tensor_scale() const {
    TileTier backwards = *this;
    backwards.p.w = {p.w.at(0, p.rows - 1), 0, -p.w.row_pitch, p.w.column_pitch};
    backwards.over_rows<RowAmaxKernel<T>>();
    simt::launch<TensorScaleKernel>(stream, 1, p);
  }
};

}  // namespace quantize_weight

template <>
std::vector<Variant> tile_variants<QuantizeWeight>() {
  using namespace quantize_weight;
  Variant variant;
  variant.name = "tile.warp_rows";
  variant.launch = [](const QuantizeWeight& op, const LaunchContext& context) {
    launch(op, TileTier{context.stream, Problem::of(op)});
  };
  return {variant};
}

}  // namespace anywarp
