#include "backends/cpu/vectors.hpp"
#include "kernels/fp8_to_fnuz/problem.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

void convert(const Fp8ToFnuz& op) {
  using Bytes = u8 __attribute__((vector_size(vector_bytes)));
  const auto p = fp8_to_fnuz::Problem::of(op);
  for_each_item(p.rows, 10 + 0.05 * p.k, [&](i64 index) {
    const auto group = static_cast<int>(index / p.n), row = static_cast<int>(index % p.n);
    const char* from = p.b.at(group, row);
    char* to = p.q.at(group, row);
    for (i64 first = 0; first < p.k; first += vector_bytes) {
      const auto live = static_cast<int>(lesser<i64>(p.k - first, vector_bytes));
      const auto codes = Bytes(live == vector_bytes ? load<Ints>(from + first) : load_bytes(from + first, live));
      // As `fp8_as_fnuz`.
      const auto own = Ints((codes & 0x7f) == 0x7f ? Bytes{} + 0x80 : codes == 0x80 ? Bytes{} : codes);
      live == vector_bytes ? store(to + first, own) : store_bytes(to + first, own, live);
    }
    for (int block = 0; row % 128 == 0 && block < ceil_div(p.k, 128); ++block) {
      const auto old_scale = PlainMemory::load<float>(p.b_scale.at(group, row / 128, block));
      PlainMemory::store(p.scale.at(group, row / 128, block), 2 * old_scale);
    }
  });
}

}  // namespace

template <>
Variant kernel<Fp8ToFnuz, isa>() {
  return plain_variant(convert);
}

}  // namespace anywarp::cpu
AW_END_ISA
