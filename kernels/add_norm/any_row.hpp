#pragma once

#include "kernels/add_norm/problem.hpp"

namespace anywarp::add_norm {

/// A row of any width and alignment. Each pass reads it again, from the cache.
///
/// The threads that share it are a Group: `each(function)` calls `function(rank)` in each of its `size`, and
/// `total(function)` sums the pairs that those calls return.
template <class T, class Memory>
class AnyRow {
 public:
  AW_SHARED_CODE AnyRow(const Problem& p, int row) : p_(p), row_(p.row(row)) {}

  template <class Group>
  AW_SHARED_CODE void normalise(const Group& group) const {
    const int pieces = ceil_div(p_.width, 8);
    const auto for_each_piece = [&](auto function) {
      group.each([&](int rank) {
        for (int piece = rank; piece < pieces; piece += Group::size) function(piece);
      });
    };
    if (p_.residual.data != nullptr) {
      for_each_piece([&](int i) { store(p_.x, i, sum_of(load(p_.x, i), load(p_.residual, i))); });
    }
    const Moments moments = p_.moments(
        [&](auto term) { return group.total([&](int rank) { return sum_pieces(rank, pieces, Group::size, term); }); },
        [](bool vote) { return vote; });
    for_each_piece([&](int i) {
      const auto if_given = [&](const FloatRows& rows) { return rows.data != nullptr ? load(rows, i) : Piece{}; };
      const Piece result = p_.result_of(moments, load(p_.x, i), if_given(p_.weight), if_given(p_.bias));
      store(p_.out, i, p_.gate.data != nullptr ? gated(result, load(p_.gate, i)) : result);
    });
  }

 private:
  /// In batches, so that a long row's rounding errors grow with the root of its width.
  template <class Term>
  AW_SHARED_CODE FloatPair sum_pieces(int first, int end, int step, Term term) const {
    FloatPair total{};
    while (first < end) {
      Piece firsts{};
      Piece seconds{};
      for (int count = 0; count < 64 && first < end; ++count, first += step) {
        const Piece x = load(p_.x, first);
        const int live = p_.width - 8 * first;
        AW_VECTORISE
        for (int i = 0; i < 8; ++i) {
          const FloatPair own = term(x.value[i]);
          firsts.value[i] += i < live ? own.first : 0;
          seconds.value[i] += i < live ? own.second : 0;
        }
      }
      total = {total.first + total_of(firsts), total.second + total_of(seconds)};
    }
    return total;
  }

  static AW_SHARED_CODE float total_of(const Piece& piece) {
    const float* v = piece.value;
    return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
  }

  AW_SHARED_CODE bool is_whole(int piece) const { return p_.aligned && p_.width - 8 * piece >= 8; }

  AW_SHARED_CODE Piece load(const FloatRows rows, int piece) const {
    if (is_whole(piece)) {
      const RawPiece raw = rows.load_whole<Memory>(row_, piece);
      return rows.wide ? raw.widened<T>(true) : raw.widened<T>(false);
    }
    const char* row = rows.at(row_);
    if (!rows.wide)
      return RawPiece{{load_ragged<2, Memory>(row, 16 * i64{piece}, 2 * i64{p_.width})}}.template widened<T>(false);
    return RawPiece{{load_ragged<4, Memory>(row, 32 * i64{piece}, 4 * i64{p_.width}),
                     load_ragged<4, Memory>(row, 32 * i64{piece} + 16, 4 * i64{p_.width})}}
        .template widened<T>(true);
  }

  AW_SHARED_CODE void store(const FloatRows rows, int index, const Piece& piece) const {
    if (is_whole(index)) return rows.store_whole<Memory>(row_, index, RawPiece::of<T>(piece, rows.wide));
    const OutputMatrix row{rows.at(row_), 0, rows.wide ? DType::f32 : DType::f16};
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (8 * index + i < p_.width) row.store<T, Memory>(0, 8 * index + i, piece.value[i]);
    }
  }

  const Problem& p_;
  Row row_;
};

}  // namespace anywarp::add_norm
