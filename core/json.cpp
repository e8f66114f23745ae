#include "core/json.hpp"

#include <set>
#include <vector>

#include "core/fail.hpp"

namespace anywarp {
namespace {

using nlohmann::json;

/// A pass that builds nothing, so that refusing is quick.
class Screen : public json::json_sax_t {
 public:
  explicit Screen(const std::string& source) : source_(source) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fail("{} has the key \"{}\" twice", source_, name);
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const json::exception& error) override {
    fail("{} is not valid JSON: {}", source_, json_message(error));
  }

 private:
  bool enter() {
    if (keys_.size() == max_json_depth) fail("{} is nested more than {} deep", source_, max_json_depth);
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  const std::string& source_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

json parse_json(const std::string& text, const std::string& source) {
  Screen screen(source);
  json::sax_parse(text, &screen);
  return json::parse(text);
}

void read_versioned(const std::string& text, const std::string& source, const JsonFormat& format,
                    const std::function<void(const json&)>& read) {
  const json file = parse_json(text, source);
  try {
    if (!file.is_object() || file.value("format", json()) != format.name) fail("its format is not \"{}\"", format.name);
    if (file.at("version") != format.version) {
      fail("its version is {}, and this anywarp reads version {}", file.at("version").dump(), format.version);
    }
    read(file);
  } catch (const json::exception& error) {
    fail("{} is not a usable {}: {}", source, format.kind, json_message(error));
  } catch (const Error& error) {
    fail("{} is not a usable {}: {}", source, format.kind, error.what());
  }
}

const json::array_t& list_of(const json& object, const char* key) {
  if (!object.at(key).is_array()) fail("{} must be a list", key);
  return object.at(key).get_ref<const json::array_t&>();
}

std::string json_message(const json::exception& error) {
  const std::string message = error.what();
  return message.substr(message.find("] ") + 2, 200);
}

}  // namespace anywarp
