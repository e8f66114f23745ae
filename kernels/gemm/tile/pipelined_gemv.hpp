#pragma once

// The GEMV under PDL. A block has a run of *batches*, which are eight rows of weights. A unit's terms lie end to end
// along those, and are cut into *pieces* of 512 bytes. An item is a piece of a batch. Each warp takes a run of items,
// batches fastest, through a cp.async ring of its own: while the piece stays the same, so do x and most of each
// address.

#include "backends/cuda/sm80/one_use_copies.hpp"
#include "backends/divisor.hpp"
#include "backends/tile/addresses.hpp"
#include "backends/tile/early_start.hpp"
#include "backends/tile/global.hpp"
#include "kernels/gemm/tile/direct_loads.hpp"
#include "kernels/gemm/tile/gemv_route.hpp"
#include "kernels/gemm/tile/pipelined_gemv_item.hpp"

namespace anywarp::gemm::tiled {

template <class T, Format format, class Route>
class PipelinedGemv {
  static constexpr int most_items = 512;  // A block keeps each one's sums in shared memory.
  using Item = GemvItem<T, format>;
  static constexpr bool is_int4 = format == Format::int4;
  /// Nine warps divide eight experts and a shared one evenly. int4 is bound by instructions, and eight have the
  /// registers that save it a quarter of those.
  static constexpr int warps = is_int4 ? 8 : 9, stages = 2, totals = warps * stages * Item::bytes;
  static constexpr int total_bytes = Item::pairs * sizeof(FloatPair);

 public:
  static constexpr int threads = 32 * warps, blocks_per_multiprocessor = 2;
  static constexpr int shared_bytes = totals + most_items * total_bytes;

  /// Of a matrix that has a row for each row of the weights.
  struct Pitches {
    i64 batch, partner;

    /// Calls `function(i, address)` for the rows of the pair at `first`, which then moves on a batch.
    template <class Function>
    AW_DEVICE void take(const char*& first, Function function) const {
      function(0, first);
      function(1, first + partner);
      first += batch;
    }
  };

  struct Arguments {
    Route route;
    Divisor spans;  // Of one term.
    int pieces;
    Divisor batches[2];  // Of a block. The first `longer` of a unit's have one more.
    int longer;
    int run;            // A warp's items.
    int step, partner;  // In rows: from one pair to the next, and from its first row to its second.
    i64 step_pitch, partner_pitch;
    bool has_affine;
    Pitches scales, zeros;
    Problem problem;
  };

  /// For operands of any T and format.
  static bool takes(const Operands& op, i64 terms) {
    const i64 row_bytes = op.k() * bits_of(op.format) / 8;
    const bool has_format = op.format == Format::half || op.w.dtype() == DType::fp8 ||
                            (op.format == Format::int8 && !op.has_groups()) ||
                            (op.format == Format::int4 && op.group_size % GemvItem<T, Format::int4>::span_k == 0);
    // A row's scale and bias are applied to the sum of all its pieces.
    return has_format && (terms == 1 || !has_affine(op)) && op.n() % 8 == 0 && row_bytes % Item::span_bytes == 0 &&
           terms * row_bytes <= most_items * Item::row_bytes && direct_loads_decline(op) == nullptr;
  }

  static void launch(const LaunchContext& context, const Operands& op, const Route& route) {
    const Problem p = Problem::of(op);
    const auto spans = static_cast<int>(op.k() / Item::span_k), batches = static_cast<int>(op.n() / 8);
    const int pieces = ceil_div(route.terms * spans, +Item::spans);
    // Whole waves. Leaving half of each SM for the next launch is slower: a warp takes several clocks an instruction.
    const int resident = lesser<int>(blocks_per_multiprocessor, context.device.shared_bytes / shared_bytes);
    const int wave = greater(resident * context.device.multiprocessors / route.units, 1);
    const int blocks = lesser(batches, wave * ceil_div(ceil_div(batches, most_items / pieces), wave));
    const int step = op.gated ? 1 : 2, partner = op.gated ? p.epilogue.columns : 1;
    const auto pitches = [&](const MatrixStack& all) {
      return Pitches{Item::pairs * step * all.row_pitch, partner * all.row_pitch};
    };
    const Arguments a{route,
                      spans,
                      pieces,
                      {batches / blocks, batches / blocks + 1},
                      batches % blocks,
                      ceil_div(ceil_div(batches, blocks) * pieces, +warps),
                      step,
                      partner,
                      step * p.w.data.row_pitch,
                      partner * p.w.data.row_pitch,
                      has_affine(op),
                      pitches(p.w.scale),
                      pitches(p.w.zero),
                      p};
    simt::launch<PipelinedGemv>(context.stream, i64{route.units} * blocks, tile::StartsEarly<Arguments>{a});
  }

  static AW_DEVICE void run(const Arguments& a) {
    const PipelinedGemv own(a, start_unit(a.route));
    own.multiply();
    tile::wait_for_earlier_kernels();
    simt::barrier();
    own.store();
  }

 private:
  struct Span {
    int term;
    int index;   // In the term.
    int matrix;  // Negative for one that adds nothing.
  };

  struct Cursor {
    int piece, batch;

    AW_DEVICE void advance(int batches) {
      if (++batch < batches) return;
      batch = 0;
      ++piece;
    }
  };

  /// A span's scales and zeros: int4's in the first row of a lane's pair, and fp8's in the matrix's.
  struct Groups {
    const char *scales, *zeros;
  };

  /// Where a lane's copies are, along the batches of a piece.
  struct Source {
    const char* codes;
    Groups groups;
    bool is_live;
  };

  /// What a lane's dot products with a piece are multiplied by.
  struct Factors {
    Groups groups;
    float weight;
    bool is_live;
  };

  AW_DEVICE PipelinedGemv(const Arguments& a, int unit)
      : a_(a), p_(a.problem), unit_(unit), term_(a.route.term(unit, lesser(tile::lane_index(), a.route.terms - 1))) {
    const int share = simt::block_index() / a.route.units;
    first_batch_ = share * a.batches[0] + lesser(share, a.longer);
    batches_ = kept(a.batches[0] + (share < a.longer ? 1 : 0));
  }

  /// So that ptxas knows it to be the same in every lane, and does not work it out again for every item.
  static AW_DEVICE int kept(int value) { return tile::Warp::of_lane(value, 0); }

  /// Of a pair's first row, which is also its first column of results.
  AW_DEVICE int row_of(int batch, int pair) const { return ((first_batch_ + batch) * Item::pairs + pair) * a_.step; }

  AW_DEVICE Span span_of(int piece, int span) const {
    const int index = piece * Item::spans + span;
    const int term = lesser(index / a_.spans, a_.route.terms - 1), own = index - term * a_.spans;
    const int matrix = tile::Warp::of_lane(term_.matrix, term);
    return {term, own, own < a_.spans ? matrix : -1};
  }

  /// Each call has one site, since this code runs only a few times, from a cold instruction cache.
  AW_DEVICE void multiply() const {
    const int first = kept(tile::warp_index() * a_.run),
              items = kept(lesser(a_.run, batches_ * a_.pieces - tile::warp_index() * a_.run));
    const int piece = batches_ == a_.batches[0] ? first / a_.batches[0] : first / a_.batches[1];
    const int ring = simt::pinned(tile::warp_index() * stages * Item::bytes + 16 * tile::lane_index());
    Cursor ahead{piece, first - piece * batches_}, own = ahead;
    Source source{};
    Factors factors{};
    typename Item::Vector x{};
    AW_ROLLED
    for (int item = -stages; item < items; ++item) {
      const int place = ring + (item & (stages - 1)) * Item::bytes;
      if (item >= 0) {
        const bool is_new = item == 0 || own.batch == 0;
        if (is_new) factors = factors_of(own);
        u32 scales[2] = {}, zeros[2] = {};
        load_scales(factors, own.batch, scales, zeros);
        if (is_new) {
          const char* address = vector_of(own.piece);
          tile::wait_for_earlier_kernels();
          x = Item::Vector::at(address);
        }
        ptx::cp_async_wait<stages - 1>();
        ptx::sync_warp();
        const FloatPair dots = Item::multiply(place, x, has_zeros(), zeros);
        const float parts[2] = {dots.first * scale(scales[0]) * factors.weight,
                                dots.second * scale(scales[1]) * factors.weight};
        const FloatPair sums{Item::total(factors.is_live ? parts[0] : 0), Item::total(factors.is_live ? parts[1] : 0)};
        if (tile::lane_index() < Item::pairs) simt::store_shared(total(first + item, tile::lane_index()), sums);
        ptx::sync_warp();
        own.advance(batches_);
      }
      if (item + stages < items) {
        if (item == -stages || ahead.batch == 0) source = source_of(ahead);
        fetch(source, place);
        if constexpr (is_int4) prefetch_scales(source);
        ahead.advance(batches_);
      }
      ptx::cp_async_commit();
    }
  }

  static AW_DEVICE const char* matrix_of(const MatrixStack& all, const Span& span) {
    return all.data + static_cast<u32>(greater(span.matrix, 0)) * all.group_pitch;
  }

  AW_DEVICE Groups groups_of(const Span& span, int batch, int pair) const {
    const u32 k = span.index * Item::span_k, group = is_int4 ? k >> p_.w.group_shift : k / scale_block;
    const auto at = [&](const MatrixStack& all) {
      const char* column = tile::advanced(matrix_of(all, span), group, all.column_pitch);
      return is_int4 ? tile::advanced(column, row_of(batch, pair), all.row_pitch) : column;
    };
    return {at(p_.w.scale), at(p_.w.zero)};
  }

  AW_DEVICE const char* vector_of(int piece) const {
    const Span span = span_of(piece, tile::lane_index() / 4);
    const int k = span.matrix < 0 ? 0 : span.index * Item::span_k + tile::lane_index() % 4 * (Item::span_k / 4);
    return p_.x.at(0, a_.route.first_row(unit_) + span.term) + static_cast<u32>(2 * k);
  }

  AW_DEVICE Source source_of(const Cursor& at) const {
    const Span span = span_of(at.piece, tile::lane_index() / 4);
    const char* row = tile::advanced(matrix_of(p_.w.data, span), row_of(at.batch, 0), p_.w.data.row_pitch);
    return {row + static_cast<u32>(span.index * Item::span_bytes + tile::lane_index() % 4 * 16),
            groups_of(span, at.batch, tile::lane_index() % 4), span.matrix >= 0};
  }

  AW_DEVICE void fetch(Source& source, int place) const {
    const tile::OneUseCopies copies(place);
    AW_UNROLL
    for (int row = 0; row < 2 * Item::pairs; row += 2) {
      copies.start(row * Item::row_bytes, source.codes, source.is_live);
      copies.start((row + 1) * Item::row_bytes, source.codes + a_.partner_pitch, source.is_live);
      source.codes += a_.step_pitch;
    }
  }

  AW_DEVICE Factors factors_of(const Cursor& at) const {
    const Span span = span_of(at.piece, Item::own_span());
    return {groups_of(span, at.batch, Item::own_pair()),
            bit_cast<float>(simt::shuffle(bit_cast<u32>(term_.weight), span.term)), span.matrix >= 0};
  }

  AW_DEVICE bool has_scales() const { return (format == Format::fp8 || is_int4) && p_.w.scale.data != nullptr; }
  AW_DEVICE bool has_zeros() const { return is_int4 && p_.w.zero.data != nullptr; }

  /// Each row of int4 has its own. Those of fp8 serve sixteen batches, so they are seldom further than the L1.
  AW_DEVICE void prefetch_scales(Source& source) const {
    const auto prefetch = [](int /*row*/, const char* address) { tile::prefetch_line(address); };
    if (has_scales() && source.is_live) a_.scales.take(source.groups.scales, prefetch);
    if (has_zeros() && source.is_live) a_.zeros.take(source.groups.zeros, prefetch);
  }

  /// As they are stored.
  AW_DEVICE void load_scales(Factors& factors, int batch, u32 (&scales)[2], u32 (&zeros)[2]) const {
    if (has_zeros() && factors.is_live)
      a_.zeros.take(factors.groups.zeros, [&](int i, const char* own) { zeros[i] = simt::load_global<u8>(own); });
    if (!has_scales() || !factors.is_live) return;
    const auto load = [&](int i, const char* own) {
      scales[i] = p_.w.scale_type == DType::f32 ? simt::load_global<u32>(own) : simt::load_global<u16>(own);
    };
    if constexpr (is_int4) {
      a_.scales.take(factors.groups.scales, load);
    } else {
      AW_UNROLL
      for (int i = 0; i < 2; ++i) {
        const u32 row = row_of(batch, Item::own_pair()) + i * a_.partner;
        load(i, tile::advanced(factors.groups.scales, row / scale_block, p_.w.scale.row_pitch));
      }
    }
  }

  AW_DEVICE float scale(u32 stored) const {
    const float half = to_float(T{static_cast<u16>(stored)});
    return !has_scales() ? 1 : p_.w.scale_type == DType::f32 ? bit_cast<float>(stored) : half;
  }

  static AW_DEVICE int total(int item, int pair) { return totals + item * total_bytes + 8 * pair; }

  AW_DEVICE void store() const {
    AW_ROLLED
    for (int pair = simt::thread_index(); pair < batches_ * Item::pairs; pair += threads) {
      FloatPair sums{};
      AW_ROLLED
      for (int first = 0; first < a_.pieces; first += 4) {
        AW_UNROLL
        for (int piece = first; piece < first + 4; ++piece) {
          const auto more =
              piece < a_.pieces ? simt::load_shared<FloatPair>(total(piece * batches_, pair)) : FloatPair{};
          sums = {sums.first + more.first, sums.second + more.second};
        }
      }
      const int row = row_of(0, pair);
      if (a_.has_affine && term_.matrix >= 0) {
        const int matrix = simt::pinned(term_.matrix);  // Or these addresses are worked out in every call.
        const Affine first = p_.epilogue.affine<tile::GlobalMemory>(matrix, row);
        const Affine second = p_.epilogue.affine<tile::GlobalMemory>(matrix, row + a_.partner);
        sums = {sums.first * first.scale + term_.weight * first.bias,
                sums.second * second.scale + term_.weight * second.bias};
      }
      a_.route.template store<T>(p_, unit_, row, sums);
    }
  }

  const Arguments& a_;
  const Problem& p_;
  int unit_;
  GemvTerm term_;  // Lane i has term i.
  int first_batch_ = 0, batches_ = 0;
};

}  // namespace anywarp::gemm::tiled
