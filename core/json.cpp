#include "core/json.hpp"

#include <cmath>
#include <set>
#include <sstream>
#include <vector>

#include "core/fail.hpp"

namespace anywarp {
namespace {

using nlohmann::json;

/// A library message without its "[json.exception...]" tag.
std::string json_message(const json::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(message.find("] ") + 2, 200));
}

/// A pass that builds nothing, so that refusing is quick.
class Screen : public json::json_sax_t {
 public:
  explicit Screen(const std::string& source) : source_(source) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fail("{} has the key \"{:.200}\" twice", source_, name);
    if (keys_.back().size() > max_json_keys) fail("{} has an object of more than {} keys", source_, max_json_keys);
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const json::exception& error) override {
    fail("{} is not valid JSON: {}", source_, json_message(error));
  }

 private:
  bool count() {
    if (++values_ > max_json_values) fail("{} has more than {} values", source_, max_json_values);
    return true;
  }
  bool enter() {
    if (keys_.size() == max_json_depth) fail("{} is nested more than {} deep", source_, max_json_depth);
    keys_.emplace_back();
    return count();
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  const std::string& source_;
  std::vector<std::set<std::string>> keys_;
  std::size_t values_ = 0;
};

/// The library's destructor allocates a list of a value's descendants, and so aborts when memory has run out.
/// This one empties them from the leaves up.
struct Document {
  json root;

  ~Document() { empty(root); }  // NOLINT(bugprone-exception-escape): only a misused iterator throws.

  static void empty(json& value) {
    if (!value.is_structured()) return;
    for (json& child : value) empty(child);
    value.clear();
  }
};

}  // namespace

void read_json(const std::string& text, const std::string& source, const std::function<void(const json&)>& read) {
  try {
    Screen screen(source);
    json::sax_parse(text, &screen);
    Document document;
    std::istringstream(text) >> document.root;  // Unlike json::parse, this builds in place.
    read(document.root);
  } catch (const std::bad_alloc&) {
    fail("{} cannot be read: out of memory on the host", source);
  }
}

void read_versioned(const std::string& text, const std::string& source, const JsonFormat& format,
                    const std::function<void(const json&)>& read) {
  read_json(text, source, [&](const json& file) {
    try {
      if (!file.contains("format") || file.at("format") != format.name) fail("its format is not \"{}\"", format.name);
      if (file.at("version") != format.version) {
        fail("its version is {:.40}, and this anywarp reads version {}", file.at("version").dump(), format.version);
      }
      read(file);
    } catch (const json::exception& error) {
      fail("{} is not a usable {}: {}", source, format.kind, json_message(error));
    } catch (const Error& error) {
      fail("{} is not a usable {}: {}", source, format.kind, error.what());
    }
  });
}

const json::array_t& list_of(const json& object, const char* key) {
  if (!object.at(key).is_array()) fail("{} must be a list", key);
  return object.at(key).get_ref<const json::array_t&>();
}

const json::object_t& members_of(const json& object, const char* key) {
  static const json::object_t none;
  if (!object.contains(key)) return none;
  if (!object.at(key).is_object()) fail("{} must be an object", key);
  return object.at(key).get_ref<const json::object_t&>();
}

std::int64_t integer_of(const json& value, const std::string& what) {
  const auto is_whole = [](double number) { return number == std::trunc(number) && std::abs(number) < 0x1p63; };
  const bool fits = value.is_number_float()      ? is_whole(value.get<double>())
                    : value.is_number_unsigned() ? value.get<std::uint64_t>() <= INT64_MAX
                                                 : value.is_number_integer();
  if (!fits) fail("{} is {:.40}; it must be a whole number below 2^63", what, value.dump());
  return value;
}

}  // namespace anywarp
