// Prints every operation's arguments as JSON, for generate.py.

#include <cstdio>
#include <nlohmann/json.hpp>

#include "core/call.hpp"
#include "kernels/registry.hpp"

namespace anywarp {

NLOHMANN_JSON_SERIALIZE_ENUM(Role, {{Role::input, "input"},
                                    {Role::optional_input, "optional input"},
                                    {Role::updated, "updated"},
                                    {Role::output, "output"},
                                    {Role::optional_output, "optional output"}})

namespace {

using nlohmann::json;

/// For a tensor that only some calls write: the one whose presence decides.
const char* written_with(const Operation& operation, const TensorParameter& tensor) {
  for (const TensorParameter& other : operation.tensors) {
    Call call(operation);
    call.tensor(other) = Tensor(nullptr, DType::f32, {}, Device::host());
    if (tensor.updated_if != nullptr && tensor.is_written(call.op())) return other.name;
  }
  return "";
}

json default_of(const Attribute& attribute, const Call& blank) {
  std::string text = attribute.text(blank.op());
  if (attribute.type == Attribute::Type::choice) return text;
  if (!attribute.value(blank.op())) return nullptr;
  return attribute.type == Attribute::Type::real ? json(std::stod(text)) : json::parse(text);
}

json describe(const Operation& operation) {
  json tensors = json::array();
  json attributes = json::array();
  for (const TensorParameter& own : operation.tensors)
    tensors.push_back({{"name", own.name},
                       {"offset", own.offset},
                       {"role", own.role},
                       {"written_with", written_with(operation, own)}});
  for (const Attribute& own : operation.attributes)
    attributes.push_back({{"name", own.name},
                          {"offset", own.offset},
                          {"default", default_of(own, Call(operation))},
                          {"choices", own.choices},
                          {"may_change", own.may_change}});
  return {{"name", operation.name}, {"tensors", tensors}, {"attributes", attributes}};
}

}  // namespace
}  // namespace anywarp

// NOLINTNEXTLINE(bugprone-exception-escape): an abort fails the build's test, as it should.
int main() {
  for (const anywarp::Operation* operation : anywarp::operations())
    std::puts(anywarp::describe(*operation).dump().c_str());
}
