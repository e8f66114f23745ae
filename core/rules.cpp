#include "core/rules.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <set>

#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/json.hpp"

namespace anywarp {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

constexpr const char* format_name = "anywarp-rules";
constexpr int format_version = 1;
constexpr std::size_t max_file_bytes = 1 * MiB;

Rule rule_of(const json& record) {
  Rule rule{record.at("op"), record.at("device"), record.at("variant"), {}, record.value("speed_up", 0.0)};
  if (!record.at("sizes").is_object()) fail("the sizes of a rule for {} must be an object", rule.op);
  for (const auto& size : record.at("sizes").items()) {
    const json& range = size.value();
    if (!range.is_array() || range.size() != 2 || !range[0].is_number_integer() || !range[1].is_number_integer() ||
        range[0] > range[1]) {
      fail("{} of a rule for {} is {}; it must be [least, most]", size.key(), rule.op, range.dump());
    }
    rule.sizes.push_back({size.key(), range[0], range[1]});
  }
  return rule;
}

const Size* size_named(const Sizes& sizes, const std::string& name) {
  const auto found = std::find_if(sizes.begin(), sizes.end(), [&](const Size& size) { return size.name == name; });
  return found != sizes.end() ? &*found : nullptr;
}

}  // namespace

std::vector<Rule::Range> Rule::around(const Sizes& sizes) {
  std::vector<Range> ranges;
  for (const Size& size : sizes) {
    ranges.push_back({std::string(size.name),
                      size.reach == Size::Reach::exact ? size.value : std::min(size.value / 2 + 1, size.value),
                      size.reach == Size::Reach::around ? 2 * size.value : size.value});
  }
  return ranges;
}

bool Rule::covers(const Sizes& problem) const {
  return std::all_of(sizes.begin(), sizes.end(), [&](const Range& range) {
    const Size* size = size_named(problem, range.name);
    return size != nullptr && size->value >= range.least && size->value <= range.most;
  });
}

Rules::Rules(const std::string& text, std::string source) : source_(std::move(source)) {
  read_versioned(text, source_, {format_name, format_version, "rule file"}, [&](const json& file) {
    const std::string platform = file.at("platform");
    if (platform != build().platform.name)
      fail("it is for {}, and this anywarp is built for {}", platform, build().platform.name);
    for (const json& record : list_of(file, "rules")) add(rule_of(record));
  });
}

Rules Rules::load(const std::string& path) { return {read_file(path, max_file_bytes, "a rule file"), path}; }

const Rules& Rules::in_force(const PlanOptions& options) {
  static const std::string from_environment = [] {
    const char* path = std::getenv("ANYWARP_RULES");
    return path != nullptr ? path : "";
  }();
  const std::string& path = options.rules.empty() ? from_environment : options.rules;
  if (path.empty()) {
    static const Rules own = [] {
      Rules rules = *built_in_rules() != '\0' ? Rules(built_in_rules(), "the platform's tuned.json") : Rules();
      rules.built_in_ = true;
      return rules;
    }();
    return own;
  }
  static std::mutex mutex;
  static std::map<std::string, Rules> files;
  const std::lock_guard lock(mutex);
  const auto found = files.find(path);
  return found != files.end() ? found->second : files.emplace(path, load(path)).first->second;
}

void Rules::check_usable(const Operation& operation, const DeviceInfo& device) const {
  std::set<std::string> others;
  for (const auto& [op, rules] : by_op_) {
    for (const Rule& rule : rules) {
      if (rule.device == device.name) return;
      others.insert(rule.device);
    }
  }
  if (others.empty()) return;
  fail("{}: the rules of {} are for {}, and this device is {}; tune again here", operation.name, source_,
       list_names(others, [](const std::string& name) { return name; }), device.name);
}

const Rule* Rules::find(const Operation& operation, const void* op, const DeviceInfo& device) const {
  if (!built_in_) check_usable(operation, device);
  const auto own = by_op_.find(std::string_view(operation.name));
  if (own == by_op_.end() || !operation.sizes) return nullptr;
  const Sizes sizes = operation.sizes(OpRef{op});
  std::vector<const Size*> by_key(size_keys_.size());
  for (const Size& size : sizes) {
    if (const auto key = size_keys_.find(size.name); key != size_keys_.end()) by_key[key->second] = &size;
  }
  for (const Rule& rule : own->second) {
    bool covers = true;
    for (const Rule::Range& range : rule.sizes) {
      const Size* size = by_key[range.key];
      if (size == nullptr && !built_in_ && rule.device == device.name) {
        fail("{}: a rule of {} has the size \"{}\"; it must be one of {}", operation.name, source_, range.name,
             list_names(sizes, [](const Size& known) { return known.name; }));
      }
      covers = covers && size != nullptr && size->value >= range.least && size->value <= range.most;
    }
    if (covers && rule.device == device.name) return &rule;
  }
  return nullptr;
}

void Rules::add(Rule rule) {
  for (Rule::Range& range : rule.sizes) range.key = size_keys_.try_emplace(range.name, size_keys_.size()).first->second;
  by_op_[rule.op].push_back(std::move(rule));
}

void Rules::forget(const std::string& op, const std::string& device, const Sizes& sizes) {
  std::vector<Rule>& rules = by_op_[op];
  rules.erase(std::remove_if(rules.begin(), rules.end(),
                             [&](const Rule& rule) { return rule.device == device && rule.covers(sizes); }),
              rules.end());
}

std::string Rules::text() const {
  std::string lines;
  for (const auto& [op, rules] : by_op_) {
    for (const Rule& rule : rules) {
      ordered_json record{
          {"op", op}, {"device", rule.device}, {"variant", rule.variant}, {"sizes", ordered_json::object()}};
      for (const Rule::Range& range : rule.sizes) record["sizes"][range.name] = {range.least, range.most};
      record["speed_up"] = std::round(1000 * rule.speed_up) / 1000;
      lines += (lines.empty() ? "\n  " : ",\n  ") + record.dump(-1, ' ', false, json::error_handler_t::replace);
    }
  }
  return fmt::format("{{\n \"format\": \"{}\",\n \"version\": {},\n \"platform\": \"{}\",\n \"rules\": [{}]\n}}\n",
                     format_name, format_version, build().platform.name, lines);
}

}  // namespace anywarp
