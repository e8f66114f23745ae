#include <anywarp/kv_append.hpp>

#include "kernels/cache_writes.hpp"
#include "kernels/cpu_head_vectors.hpp"

AW_BEGIN_ISA
namespace anywarp::cpu {
namespace {

void append_tokens(const KvAppend& op) {
  const CacheWrites p = CacheWrites::of(op);
  const DType half = op.k.dtype();
  const HeadLayout keys(p.k_cache.format, half, 8 * p.pieces), values(p.v_cache.format, half, 8 * p.value_pieces);
  for_each_item(p.tokens, 0.3 * p.heads * (keys.size + values.size), [&](i64 index) {
    const auto token = static_cast<int>(index);
    const CacheWrites::Place to = p.place_of<PlainMemory>(token);
    for (int head = 0; to.is_written && head < p.heads; ++head) {
      append(keys, p.k_cache.at(to.page, to.slot, head), p.k.at(0, token, head), half, p.k_scale.at<PlainMemory>(head));
      append(values, p.v_cache.at(to.page, to.slot, head), p.v.at(0, token, head), half,
             p.v_scale.at<PlainMemory>(head));
    }
  });
}

}  // namespace

template <>
Variant kernel<KvAppend, isa>() {
  return plain_variant(append_tokens);
}

}  // namespace anywarp::cpu
AW_END_ISA
