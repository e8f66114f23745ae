#include <anywarp/kv_append.hpp>
#include <unordered_map>

#include "kernels/built_variants.hpp"
#include "kernels/paged_cache.hpp"

namespace anywarp {
namespace {

constexpr const char* name = "kv_append";

void check(const KvAppend& op) {
  const Argument k(name, "k", op.k);
  k.has_type({DType::f16, DType::bf16}).has_rank(3, "[T, Hkv, D]").has_contiguous_rows();
  check_head_size(name, "k", op.k.shape(2));
  const PagedCache cache(op);
  cache.check(name, "k", op.k);
  k.has_shape({op.k.shape(0), cache.heads(), op.k.shape(2)}, Argument(name, "k_cache", op.k_cache), "the same heads");
  Argument(name, "v", op.v)
      .has_type({op.k.dtype()})
      .has_shape(op.k.shape(), k, "one value for each key")
      .has_contiguous_rows();
  Argument(name, "slots", op.slots)
      .has_type({DType::i32, DType::i64})
      .has_shape({op.k.shape(0)}, k, "one slot for each token")
      .has_contiguous_rows();
  // The kernels saturate an i64 to 32 bits, which must leave it out of range.
  if (const i64 room = i64{cache.pages()} * cache.page_size(); op.slots.dtype() == DType::i64 && room > INT32_MAX)
    fail("{}: the cache has {} slots; with i64 slots it may have {} at most", name, room, INT32_MAX);
  if (op.k_scale == 0 || op.v_scale == 0) fail("{}: k_scale or v_scale is 0; values are divided by them", name);
}

void check_indices(const KvAppend& op) {
  const PagedCache cache(op);
  const std::vector<std::int64_t> slots = read_indices(op.slots);
  std::unordered_map<std::int64_t, std::size_t> writers;
  for (std::size_t token = 0; token < slots.size(); ++token) {
    if (slots[token] < 0) continue;
    if (slots[token] / cache.page_size() >= cache.pages()) {
      fail("{}: slots[{}] is {}; the cache has {} pages of {}, and a negative slot is skipped", name, token,
           slots[token], cache.pages(), cache.page_size());
    }
    if (!writers.emplace(slots[token], token).second) {
      fail("{}: slots[{}] is {}, as slots[{}] is; two tokens cannot share a slot", name, token, slots[token],
           writers[slots[token]]);
    }
  }
}

}  // namespace

const Operation& kv_append_operation() {
  using Op = KvAppend;
  static const Operation operation{
      name,
      {{"k", offsetof(Op, k), Role::input, Rows::up_to_planned},
       {"v", offsetof(Op, v), Role::input, Rows::up_to_planned},
       {"slots", offsetof(Op, slots), Role::input, Rows::up_to_planned},
       {"k_cache", offsetof(Op, k_cache), Role::updated},
       {"v_cache", offsetof(Op, v_cache), Role::updated}},
      {layout_attribute(offsetof(Op, layout)),
       {"k_scale", offsetof(Op, k_scale), Attribute::Type::real},
       {"v_scale", offsetof(Op, v_scale), Attribute::Type::real}},
      clone_op<Op>,
      check,
      /*default_output=*/nullptr,
      built_variants<Op>(),
      check_indices,
  };
  return operation;
}

const Operation& KvAppend::operation() { return kv_append_operation(); }

}  // namespace anywarp
