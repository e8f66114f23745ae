#include "core/rules.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <utility>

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
/// Ends a range that is open above: the largest whole number that JSON tools with only doubles keep.
constexpr std::int64_t unbounded = (std::int64_t{1} << 53) - 1;

using Names = std::initializer_list<std::string_view>;

/// With those that this build leaves out: one file serves every build of a platform.
const Names all_operations = {
#include "all_operations.inc"
};

void require_one_of(Names known, const std::string& name, const std::string& what) {
  if (std::find(known.begin(), known.end(), name) != known.end()) return;
  fail("{} \"{:.200}\"; it must be one of {}", what, name, list_names(known, [](std::string_view own) { return own; }));
}

/// The members that the format does not know. A range among them is no note, but a condition that its author relies on.
Notes notes_of(const json& object, Names known, const std::string& owner) {
  if (!object.is_object()) fail("{} must be an object", owner);
  Notes notes;
  for (const auto& member : object.items()) {
    if (std::find(known.begin(), known.end(), member.key()) != known.end()) continue;
    const json& value = member.value();
    if (value.is_array() && value.size() == 2 && value[0].is_number_integer() && value[1].is_number_integer())
      fail("{} has the range \"{:.200}\"; it belongs in a rule's \"sizes\"", owner, member.key());
    notes.emplace(member.key(), value.dump());
  }
  return notes;
}

Rule rule_of(const json& record, const std::string& owner) {
  Notes notes = notes_of(record, {"op", "device", "variant", "sizes", "speed_up"}, owner);
  Rule rule{record.at("op"), record.at("device"), record.at("variant")};
  rule.speed_up = record.value("speed_up", 0.0);
  rule.notes = std::move(notes);
  require_one_of(all_operations, rule.op, owner + " has the op");
  if (!record.at("sizes").is_object()) fail("the sizes of {} must be an object", owner);
  for (const auto& [name, range] : members_of(record, "sizes")) {
    const std::string what = fmt::format("{} of {}", name, owner);
    if (!range.is_array() || range.size() != 2 || integer_of(range[0], what) > integer_of(range[1], what))
      fail("{} is {:.60}; it must be [least, most]", what, range.dump());
    rule.sizes.push_back({name, range[0], range[1]});
  }
  return rule;
}

/// A card's name as it is compared. Typed or pasted, it differs in case, spaces and dashes.
std::string key_of(const std::string& device) {
  std::string key;
  for (const char letter : device) {
    if (letter >= 'A' && letter <= 'Z') key += static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) key += letter;
  }
  return key;
}

bool covers(const Rule& rule, const std::string& device_key, const std::vector<std::int64_t>& by_key) {
  const auto holds = [&](const Rule::Range& range) {
    return by_key[range.key] >= range.least && by_key[range.key] <= range.most;
  };
  return std::all_of(rule.sizes.begin(), rule.sizes.end(), holds) && rule.device_key == device_key;
}

/// What a rule covers outside `hole`, which it overlaps, as disjoint rules: one below and one above for each size.
std::vector<Rule> outside(Rule rest, const std::vector<Rule::Range>& hole) {
  std::vector<Rule> pieces;
  for (const Rule::Range& cut : hole) {
    auto own = std::find_if(rest.sizes.begin(), rest.sizes.end(),
                            [&](const Rule::Range& range) { return range.name == cut.name; });
    if (own == rest.sizes.end()) own = rest.sizes.insert(own, {cut.name, 0, unbounded});
    const Rule::Range whole = *own;
    for (const auto& [least, most] : {std::pair{whole.least, cut.least - 1}, {cut.most + 1, whole.most}}) {
      *own = {cut.name, least, most};
      if (least <= most) pieces.push_back(rest);
    }
    *own = {cut.name, std::max(whole.least, cut.least), std::min(whole.most, cut.most)};
  }
  return pieces;
}

std::string text_of(const ordered_json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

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

Rules::Rules(const std::string& text, std::string source) : source_(std::move(source)) {
  read_versioned(text, source_, {format_name, format_version, "rule file"}, [&](const json& file) {
    notes_ = notes_of(file, {"format", "version", "platform", "rules"}, "it");
    const std::string platform = file.at("platform");
    if (platform != build().platform.name)
      fail("it is for {}, and this anywarp is built for {}", platform, build().platform.name);
    int number = 0;
    for (const json& record : list_of(file, "rules")) add(rule_of(record, fmt::format("rule {}", ++number)));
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
  const std::string device_key = key_of(device.name);
  std::set<std::string> others;
  for (const auto& [op, own] : by_op_) {
    for (const Rule& rule : own.rules) {
      if (rule.device_key == device_key) return;
      others.insert(rule.device);
    }
  }
  if (others.empty()) return;
  fail("{}: the rules of {} are for {}, and this device is {}; tune again here", operation.name, source_,
       list_names(others, [](const std::string& name) { return name; }), device.name);
}

std::vector<std::int64_t> Rules::keyed(std::string_view op, const OfOperation& own, const Sizes& sizes) const {
  std::vector<std::int64_t> by_key(own.size_keys.size());
  for (const auto& named : own.size_keys) {
    const auto size =
        std::find_if(sizes.begin(), sizes.end(), [&](const Size& one) { return one.name == named.first; });
    if (size == sizes.end()) {
      fail("{}: a rule of {} has the size \"{}\"; it must be one of {}", op, source_, named.first,
           list_names(sizes, [](const Size& known) { return known.name; }));
    }
    by_key[named.second] = size->value;
  }
  return by_key;
}

const Rule* Rules::find(const Operation& operation, const void* op, const DeviceInfo& device) const {
  if (!built_in_) check_usable(operation, device);
  const auto own = by_op_.find(std::string_view(operation.name));
  if (own == by_op_.end()) return nullptr;
  if (!operation.sizes) fail("{}: {} has a rule for it, but it has no tile parameters", operation.name, source_);
  const std::vector<std::int64_t> by_key = keyed(operation.name, own->second, operation.sizes(OpRef{op}));
  const std::string device_key = key_of(device.name);
  for (const Rule& rule : own->second.rules) {
    if (covers(rule, device_key, by_key)) return &rule;
  }
  return nullptr;
}

std::set<std::string> Rules::variants_for(const std::string& op, const std::string& device, const Sizes& sizes) const {
  const auto own = by_op_.find(op);
  if (own == by_op_.end()) return {};
  const std::vector<std::int64_t> by_key = keyed(op, own->second, sizes);
  std::set<std::string> variants;
  for (const Rule& rule : own->second.rules) {
    if (covers(rule, key_of(device), by_key)) variants.insert(rule.variant);
  }
  return variants;
}

void Rules::narrow(const std::string& op, const std::string& device, const Sizes& sizes,
                   const std::set<std::string>& variants) {
  const auto own = by_op_.find(op);
  if (own == by_op_.end()) return;
  const std::vector<std::int64_t> by_key = keyed(op, own->second, sizes);
  for (Rule& rule : std::exchange(own->second.rules, {})) {
    if (variants.count(rule.variant) > 0 && covers(rule, key_of(device), by_key)) {
      for (Rule& piece : outside(std::move(rule), Rule::around(sizes))) add(std::move(piece));
    } else {
      add(std::move(rule));
    }
  }
}

void Rules::add(Rule rule) {
  rule.device_key = key_of(rule.device);
  OfOperation& own = by_op_[rule.op];
  for (Rule::Range& range : rule.sizes)
    range.key = own.size_keys.try_emplace(range.name, own.size_keys.size()).first->second;
  own.rules.push_back(std::move(rule));
}

void Rules::save(const std::string& path) const {
  std::string lines;
  for (const auto& [op, own] : by_op_) {
    for (const Rule& rule : own.rules) {
      ordered_json record{
          {"op", op}, {"device", rule.device}, {"variant", rule.variant}, {"sizes", ordered_json::object()}};
      for (const Rule::Range& range : rule.sizes) record["sizes"][range.name] = {range.least, range.most};
      record["speed_up"] = std::round(1000 * rule.speed_up) / 1000;
      for (const auto& [key, value] : rule.notes) record[key] = ordered_json::parse(value);
      lines += (lines.empty() ? "\n  " : ",\n  ") + text_of(record);
    }
  }
  std::string notes;
  for (const auto& [key, value] : notes_) notes += fmt::format(" {}: {},\n", text_of(key), value);
  const std::string text =
      fmt::format("{{\n \"format\": \"{}\",\n \"version\": {},\n \"platform\": \"{}\",\n{} \"rules\": [{}]\n}}\n",
                  format_name, format_version, build().platform.name, notes, lines);
  if (text.size() > max_file_bytes)
    fail("cannot write {}: it would have {} bytes; a rule file may have {}", path, text.size(), max_file_bytes);
  write_file(path, text);
}

}  // namespace anywarp
