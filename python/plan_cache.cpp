#include "python/plan_cache.hpp"

#include <cstring>

namespace anywarp::python {
namespace {

/// Past this many, the cache starts again, so that changing shapes do not make it grow.
constexpr std::size_t most_plans = 512;

/// All but the shape and strides. Alignment is part of it, since it decides which variants decline.
std::int64_t kind_of(const Tensor& tensor) {
  if (!tensor.present()) return -1;
  const auto alignment = static_cast<int>(reinterpret_cast<std::uintptr_t>(tensor.data()) % 16);
  std::int64_t kind = static_cast<std::uint32_t>(tensor.device().index);
  for (const int field :
       {static_cast<int>(tensor.device().kind), static_cast<int>(tensor.dtype()), tensor.rank(), alignment}) {
    kind = kind * 32 + field;
  }
  return kind;
}

std::int64_t bits_of(double value) {
  std::int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

}  // namespace

std::size_t PlanCache::Hash::operator()(const Key& key) const {
  std::size_t hash = 0;
  for (const std::int64_t word : key.words) hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::size_t>(word);
  return hash;
}

detail::AnyPlan PlanCache::plan_for(const Call& call, const std::string& variant) {
  key_.variant = variant;
  std::vector<std::int64_t>& words = key_.words;
  words.clear();
  for (const TensorParameter& parameter : call.operation().tensors) {
    const Tensor& tensor = parameter.of(call.op());
    words.push_back(kind_of(tensor));
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      words.push_back(tensor.shape(axis));
      words.push_back(tensor.stride(axis));
    }
  }
  // No attribute can hold the value that stands for an absent one.
  for (const Attribute& attribute : call.operation().attributes)
    words.push_back(bits_of(attribute.value(call.op()).value_or(-1e300)));
  const auto found = plans_.find(key_);
  if (found != plans_.end()) return found->second;
  if (plans_.size() == most_plans) plans_.clear();
  return plans_.emplace(key_, call.plan({variant}).narrowed()).first->second;
}

}  // namespace anywarp::python
