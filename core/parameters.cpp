#include "core/parameters.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/fail.hpp"

namespace anywarp {
namespace {

// Copied as bytes, since an enum may not be read as an int.
template <class T>
T read(const void* op, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(op) + offset, sizeof(T));
  return value;
}

template <class T>
void write(void* op, std::size_t offset, T value) {
  std::memcpy(static_cast<char*>(op) + offset, &value, sizeof(T));
}

template <class T>
T number(const char* operation, const char* name, std::string_view text, const char* kind) {
  T value{};
  const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || stop != text.data() + text.size()) {
    fail("{}: {} is \"{}\"; it must be a 32-bit {}", operation, name, text, kind);
  }
  return value;
}

[[noreturn]] void refuse_choice(const char* operation, const Attribute& attribute, std::string_view given) {
  fail("{}: unknown {} \"{}\"; it must be one of {}", operation, attribute.name, given,
       list_names(attribute.choices, [](const char* choice) { return choice; }));
}

}  // namespace

std::optional<double> Attribute::value(const void* op) const {
  if (type == Type::real) return read<float>(op, offset);
  if (type == Type::optional_real) return read<std::optional<float>>(op, offset);
  if (type == Type::flag) return read<bool>(op, offset);
  return read<int>(op, offset);
}

std::string Attribute::text(const void* op) const {
  const std::optional<double> held = value(op);
  if (!held) return "absent";
  if (type == Type::real || type == Type::optional_real) return fmt::format("{}", static_cast<float>(*held));
  const auto index = static_cast<int>(*held);
  return index >= 0 && index < static_cast<int>(choices.size()) ? choices[index] : std::to_string(index);
}

void Attribute::parse(const char* operation, std::string_view text, void* op) const {
  if (type == Type::integer) {
    write(op, offset, number<int>(operation, name, text, "integer"));
  } else if (type == Type::real) {
    write(op, offset, number<float>(operation, name, text, "float"));
  } else if (type == Type::optional_real) {
    write(op, offset, std::optional(number<float>(operation, name, text, "float")));
  } else {
    const auto found = std::find(choices.begin(), choices.end(), text);
    if (found == choices.end()) refuse_choice(operation, *this, text);
    const auto index = static_cast<int>(found - choices.begin());
    type == Type::flag ? write(op, offset, index != 0) : write(op, offset, index);
  }
}

void Attribute::check(const char* operation, const void* op) const {
  const double held = value(op).value_or(0);
  if (!std::isfinite(held)) fail("{}: {} is {}; it must be finite", operation, name, text(op));
  if (type == Type::choice && (held < 0 || held >= static_cast<double>(choices.size()))) {
    refuse_choice(operation, *this, text(op));
  }
}

}  // namespace anywarp
