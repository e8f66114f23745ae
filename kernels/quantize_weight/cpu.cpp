// formats.hpp's arithmetic, with a lane for each group's scale.

#include "backends/cpu/elements.hpp"
#include "kernels/quantize_weight/formats.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

using quantize_weight::least_scale;
using quantize_weight::Problem;
using quantize_weight::rounder;

constexpr int infinity_bits = quantize_weight::infinity_bits;

AW_INLINE Ints rounded(Floats values) { return Ints(values + rounder) - 0x4b400000; }

/// Two to a byte, in the low half of each lane.
AW_INLINE Ints packed_nibbles(const Ints (&nibbles)[4]) {
  const Ints bytes = in_order(saturated_bytes(nibbles)), pairs = (bytes | bytes >> 4) & 0x00ff00ff;
  return pairs | pairs >> 8;
}

/// Of a row. `finite_only` leaves out each group of NVFP4 that is not finite.
template <bool finite_only>
AW_INLINE u32 amax_of(Elements w, int k) {
  Ints largest{};
  for_each_vector(k, [&](int i, int live) AW_INLINED { largest = maximum(largest, magnitude_bits(w.load(i, live))); });
  if (!finite_only || reduce(largest, Max{}) < infinity_bits) return reduce(largest, Max{});
  largest = Ints{};
  for (int first = 0; first < k; first += 16) {
    Ints own{};
    for (int i = first; i < lesser(first + 16, k); i += lanes) own = maximum(own, magnitude_bits(w.load(i, k - i)));
    if (reduce(own, Max{}) < infinity_bits) largest = maximum(largest, own);
  }
  return reduce(largest, Max{});
}

template <DType dtype>
void quantize_row(const Problem& p, int row) {
  const Elements w(p.w.at(0, row), dtype), q(p.q.at(0, row), DType::i8);
  const int k = p.k;
  const float scale = greater(bit_cast<float>(amax_of<false>(w, k)) / 127, least_scale);
  const bool is_finite = bit_cast<u32>(magnitude(scale)) < infinity_bits;
  PlainMemory::store(p.scale.at(0, row), scale);
  for_each_vector(k, [&](int i, int live) AW_INLINED {
    w.prefetch(i64{k} + i);
    q.store_integers(i, is_finite ? rounded(w.load(i, live) / scale) : Ints{}, live);
  });
}

/// `lanes` neighbouring groups of a row.
template <class Format>
class Groups {
  static constexpr bool is_integer = std::is_same_v<Format, quantize_weight::Int4>;
  static constexpr bool is_mx = std::is_same_v<Format, quantize_weight::Mxfp4>;
  static constexpr int least_group = is_integer || is_mx ? 32 : 16;

 public:
  template <DType dtype>
  __attribute__((flatten)) static void quantize_row(const Problem& p, int row) {
    const int size = is_integer ? quantize_weight::piece_size << p.group_shift : Format::largest_group;
    const float tensor_scale = quantize_weight::tensor_scale_of<Format, PlainMemory>(p, row);
    for (i64 first = 0; first < p.k; first += lanes * size) {
      const auto count = static_cast<int>(lesser<i64>(lanes * size, p.k - first));
      const Elements w(p.w.at(0, row, static_cast<int>(first)), dtype);
      Groups own(w, count, size);
      own.find_scales(p, row, static_cast<int>(first / size), ceil_div(count, size), tensor_scale);
      own.encode(w, p.q.at(0, row) + first / 2, count, size);
    }
  }

 private:
  AW_INLINE Groups(Elements w, int count, int size) {
    Ints above[lanes], below[lanes];
    for (int group = 0; group < lanes; ++group) {
      Ints high{}, low{};
      const auto take = [&](int i, Floats values) AW_INLINED {
        store(values_ + i, values);
        high = maximum(high, is_integer ? Ints(values) : magnitude_bits(values));
        if (is_integer) low = maximum(low, Ints(values) ^ INT32_MIN);
      };
      const int end = (group + 1) * size;
      int i = group * size;
      for (; end <= count && i < end; i += least_group) {
        AW_UNROLLED
        for (int j = 0; j < least_group; j += lanes) take(i + j, w.load(i + j));
      }
      for (; i < end; i += lanes) take(i, i < count ? w.load(i, count - i) : Floats{});
      above[group] = high;
      below[group] = low;
    }
    above_ = reduce_each(above, Max{});
    if (is_integer) below_ = reduce_each(below, Max{});
  }

  AW_INLINE void find_scales(const Problem& p, int row, int group, int live, float tensor_scale) {
    const auto outputs = [&](const MatrixStack& all, DType dtype) {
      return Elements(all.at(0, row, group), dtype, all.column_pitch);
    };
    if constexpr (is_integer) {
      scales_ = maximum((Floats(above_) + Floats(below_)) / 15, splat(least_scale));
      is_finite_ = magnitude_bits(scales_) < infinity_bits;
      zeros_ = rounded(Floats(below_) / scales_) & is_finite_;
      outputs(p.scale, DType::f32).store(0, scales_, live);
      outputs(p.zero, DType::u8).store_integers(0, zeros_, live);
    } else if constexpr (is_mx) {
      is_finite_ = above_ < infinity_bits;
      const Ints exponents = maximum(above_ >> 23, Ints{} + 2) - 2;
      scales_ = Floats((254 - exponents) << 23);  // Inverted.
      outputs(p.scale, DType::u8).store_integers(0, exponents | ~is_finite_, live);
    } else {
      const Ints wanted = fp8_codes(maximum(Floats(above_) / (6 * tensor_scale), splat(0x1p-9F)));
      const Ints codes = above_ < infinity_bits ? wanted : Ints{} + 0x7f;
      char bytes[lanes];
      store_u8(bytes, codes);
      scales_ = 256 * load_small_fp8(bytes) * tensor_scale;
      is_finite_ = magnitude_bits(scales_) < infinity_bits;
      outputs(p.scale, DType::u8).store_integers(0, codes, live);
    }
  }

  AW_INLINE Ints codes_of(int first, int group) const {
    const Floats values = load(values_ + first);
    if (is_integer) return minimum(rounded(values / scales_[group]) + zeros_[group], Ints{} + 15) & is_finite_[group];
    const Floats size =
        is_mx ? Floats(magnitude_bits(values)) * scales_[group] : Floats(magnitude_bits(values)) / scales_[group];
    // As a function of the magnitude, a code is the least of three lines.
    const Floats least = minimum(minimum(size * 2 + rounder, size + (rounder + 2)),
                                 minimum(size * 0.5F + (rounder + 4), splat(rounder + 7)));
    return ((Ints(least) & 7) | (Ints(values) >> 28 & 8)) & is_finite_[group];
  }

  AW_INLINE void encode(Elements w, char* q, int count, int size) const {
    const int shift = __builtin_ctz(size);
    for (int first = 0; first < count; first += 4 * lanes) {
      Ints codes[4];
      AW_UNROLLED
      for (int j = 0; j < 4; ++j) {
        // Where two vectors must lie in one group, the compiler sees that they share its scale.
        const int i = first + j * lanes, group = (first + j * lanes / least_group * least_group) >> shift;
        if (j * lanes % 16 == 0) w.prefetch(i + 2048);
        codes[j] = codes_of(i, group);
      }
      if (first + 4 * lanes <= count) {
        store_u16(q + first / 2, packed_nibbles(codes));
      } else {
        Ints last;
        store_u16(&last, packed_nibbles(codes));
        store_bytes(q + first / 2, last, (count - first) / 2);
      }
    }
  }

  alignas(64) float values_[lanes * Format::largest_group];
  Ints above_{}, below_{};  // As in Range. fp4 has its amax in the first.
  Floats scales_{};
  Ints zeros_{}, is_finite_{};
};

struct Tier {
  Problem p;

  template <class T>
  static constexpr DType dtype = std::is_same_v<T, F16>    ? DType::f16
                                 : std::is_same_v<T, BF16> ? DType::bf16
                                                           : DType::f32;

  void over_rows(void (*step)(const Problem&, int)) const {
    for_each_item(p.rows, 20 + 0.2 * p.k, [&](i64 row) { step(p, static_cast<int>(row)); });
  }

  template <class T>
  void by_rows() const {
    over_rows(quantize_row<dtype<T>>);
  }
  template <class T, class Format>
  void by_groups() const {
    over_rows(Groups<Format>::template quantize_row<dtype<T>>);
  }
  template <class T>
  void find_tensor_scale() const {
    over_rows(keep_amax<dtype<T>>);
    u32 amax = 0;
    for (int row = 0; row < p.rows; ++row)
      amax = greater(amax, bit_cast<u32>(PlainMemory::load<float>(p.channel_scale.at(0, row))));
    for (int row = 0; row < p.rows; ++row)
      PlainMemory::store(p.channel_scale.at(0, row), quantize_weight::Nvfp4::tensor_scale(amax));
  }

  template <DType type>
  static void keep_amax(const Problem& p, int row) {
    PlainMemory::store(p.channel_scale.at(0, row), bit_cast<float>(amax_of<true>({p.w.at(0, row), type}, p.k)));
  }
};

void quantize(const QuantizeWeight& op) { quantize_weight::launch(op, Tier{Problem::of(op)}); }

}  // namespace

template <>
Variant kernel<QuantizeWeight, isa>() {
  return plain_variant(quantize);
}

}  // namespace anywarp::cpu
AW_END_ISA
