#include "core/call.hpp"

#include "core/arguments.hpp"
#include "core/fail.hpp"

namespace anywarp {
namespace {

template <class Parameter>
const Parameter& find(const Operation& operation, const std::vector<Parameter>& known, const char* kind,
                      std::string_view name) {
  for (const Parameter& parameter : known) {
    if (name == parameter.name) return parameter;
  }
  fail("{}: unknown {} \"{}\"; it takes {}", operation.name, kind, name,
       list_names(known, [](const Parameter& parameter) { return parameter.name; }));
}

}  // namespace

const TensorParameter& Call::parameter(std::string_view name) const {
  return find(*operation_, operation_->tensors, "tensor", name);
}

void Call::set_attribute(std::string_view name, std::string_view value) {
  find(*operation_, operation_->attributes, "attribute", name).parse(operation_->name, value, op_.get());
}

void Call::add_default_outputs() {
  check_inputs_present(*operation_, op());
  for (const TensorParameter& parameter : operation_->tensors) {
    Tensor& tensor = parameter.of(op_.get());
    if (parameter.is_output() && !tensor.present()) {
      tensor = operation_->default_output(OpRef{op()}, parameter.name);
    }
  }
}

}  // namespace anywarp
