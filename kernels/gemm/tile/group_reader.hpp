#pragma once

// How the scales and zeros of grouped weights become entries of a ScaleTable.

#include "kernels/gemm/tile/group_terms.hpp"
#include "kernels/gemm/tile/scales.hpp"

namespace anywarp::gemm::tiled {

template <class T, int bits>
struct GroupReader : GroupTerms<T, bits> {
  using GroupTerms<T, bits>::has_factors, GroupTerms<T, bits>::p;
  static constexpr int most_entries = (tile::has_async_copies ? 16384 : 8192) / bits;

  const Work& work;

  template <int count, int window, class ForEach>
  AW_DEVICE void fetch(GroupRun<count, window> run, ForEach for_each) const {
    const Weights& w = p.w;
    const auto fetch_as = [&](auto element, auto own_run, auto fill) {
      const char* scales = w.scale.at(work.segment.matrix, 0) + own_run.first * w.scale.column_pitch;
      const char* zeros = w.zero.at(work.segment.matrix, 0) + run.first * w.zero.column_pitch;
      const bool has_zeros = sizeof(element) > 1 && w.zero.data != nullptr;
      const auto fetch_all = [&](auto packed) {
        for_each([&](int place, int later, auto& first, auto& second) {
          const u32 row = work.weight_row(p, place, later);
          u32 stored[count];
          for (u32& absent : stored) absent = bit_cast<u32>(1.0F);
          for (u32& absent : second) absent = bits == 4 ? 8 : 0;
          constexpr int together = std::is_same_v<decltype(own_run), decltype(run)> ? 1 : 2;
          if (sizeof(element) < 4 || w.scale.data != nullptr) {
            own_run.template load<together>(element, packed, w.scale, scales,
                                            bits == 4 ? row : row >> w.scale_row_shift, stored);
          }
          if (has_zeros) run.load(u8{}, packed, w.zero, zeros, row, second);
          AW_UNROLL
          for (int i = 0; i < count; ++i) first[i] = fill(stored[i]);
        });
      };
      own_run.is_packed(w.scale, scales, sizeof(element)) && (!has_zeros || run.is_packed(w.zero, zeros, 1))
          ? fetch_all(std::bool_constant<count == 4>{})
          : fetch_all(std::false_type{});
    };
    if (bits == 4 && w.format == Format::nvfp4) {
      const GroupRun<2 * count, 2 * window> halves{2 * run.first,
                                                   lesser<int>(2 * run.live, ceil_div(p.k, 16) - 2 * run.first)};
      fetch_as(u8{}, halves, [](u32 stored) { return stored; });
    } else if (bits == 4 && w.format == Format::mxfp4) {
      fetch_as(u8{}, run, [](u32 stored) {
        return has_factors ? bit_cast<u32>(to_float(E8m0{static_cast<u8>(stored)})) : stored;
      });
    } else if (w.scale.data != nullptr && w.scale_type != DType::f32) {
      fetch_as(u16{}, run, [](u32 stored) { return bit_cast<u32>(to_float(T{static_cast<u16>(stored)})); });
    } else {
      fetch_as(u32{}, run, [](u32 stored) { return stored; });
    }
  }
};

}  // namespace anywarp::gemm::tiled
