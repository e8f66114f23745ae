// An operation's arguments, as places within its struct.
#pragma once

#include <anywarp/tensor.hpp>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace anywarp {

/// An operation's struct with its type erased. It converts back on the way into a callback, so callbacks are
/// written against the real type.
struct OpRef {
  const void* op;

  template <class Op>
  operator const Op&() const {
    return *static_cast<const Op*>(op);
  }
};

/// `updated`: an input that the operation also writes.
enum class Role { input, optional_input, updated, output, optional_output };

/// Whether `run` may be given fewer rows than `plan` was: a shorter first axis, or a shorter second one in a tensor
/// whose first counts groups.
enum class Rows { fixed, up_to_planned, up_to_planned_in_groups };

struct TensorParameter {
  const char* name;
  std::size_t offset;  // Within the operation's struct.
  Role role;
  Rows rows = Rows::fixed;
  bool (*updated_if)(OpRef) = nullptr;  // For a tensor that only some calls write.

  const Tensor& of(const void* op) const {
    return *reinterpret_cast<const Tensor*>(static_cast<const char*>(op) + offset);
  }
  Tensor& of(void* op) const { return *reinterpret_cast<Tensor*>(static_cast<char*>(op) + offset); }

  bool is_output() const { return role == Role::output || role == Role::optional_output; }
  bool is_written(const void* op) const {
    return is_output() || (role == Role::updated && (updated_if == nullptr || updated_if(OpRef{op})));
  }
};

struct Attribute {
  /// The field is an int, a float, a std::optional<float>, an enum based on int, or a bool.
  enum class Type { integer, real, optional_real, choice, flag };

  const char* name;
  std::size_t offset;
  Type type = Type::integer;
  std::vector<const char*> choices;  // In the enum's order.
  bool may_change = false;           // Whether `run` may be given another value than `plan` was.

  static Attribute hint(const char* name, std::size_t offset) { return {name, offset, Type::integer, {}, true}; }
  static Attribute constant_weights(std::size_t offset) {
    return {"constant_weights", offset, Type::flag, {"false", "true"}, true};
  }

  /// Every type's values are exact as doubles.
  std::optional<double> value(const void* op) const;
  std::string text(const void* op) const;

  /// These throw, in the name of `operation`, for what the field must not hold.
  void parse(const char* operation, std::string_view text, void* op) const;
  void check(const char* operation, const void* op) const;
};

}  // namespace anywarp
