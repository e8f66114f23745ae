// Results to and from JSON.

#include <cmath>

#include "bench/files.hpp"
#include "bench/json.hpp"
#include "bench/results.hpp"
#include "core/fail.hpp"

namespace anywarp::bench {
namespace {

using conformance::Status;
using nlohmann::json;
using nlohmann::ordered_json;

constexpr const char* format_name = "anywarp-results";
constexpr int format_version = 1;
constexpr std::size_t max_file_bytes = 64 * MiB;

double rounded(double value) { return std::stod(fmt::format("{:.5g}", value)); }

ordered_json record_of(const BuiltVariant& built) {
  return {{"op", built.op}, {"variant", built.variant}, {"on_platform", built.on_platform}};
}

ordered_json record_of(const Check& check) {
  ordered_json record{
      {"op", check.op}, {"case", check.name}, {"variant", check.variant}, {"status", to_string(check.verdict.status)}};
  if (check.verdict.worst != 0) record["worst"] = rounded(check.verdict.worst);
  if (!check.verdict.detail.empty()) record["detail"] = check.verdict.detail;
  return record;
}

ordered_json record_of(const Timing& timing) {
  ordered_json record{{"op", timing.op},
                      {"case", timing.name},
                      {"variant", timing.variant},
                      {"time_us", rounded(timing.time_us)},
                      {"spread", rounded(timing.spread)},
                      {"selected", timing.selected},
                      {"floor_us", rounded(timing.floor_us)},
                      {"bytes", timing.work.bytes},
                      {"flops", timing.work.flops}};
  for (const auto& [key, size] : timing.shape) record["shape"][key] = size;
  for (const auto& [key, value] : timing.measures) record["measures"][key] = rounded(value);
  return record;
}

std::string text_of(const ordered_json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

/// One record a line, so that a new run makes a readable diff.
template <class Record>
std::string lines_of(const std::vector<Record>& records) {
  std::string lines;
  for (const Record& record : records) lines += (lines.empty() ? "\n  " : ",\n  ") + text_of(record_of(record));
  return "[" + lines + "]";
}

template <class Enum>
Enum named(const json& record, const char* key, std::initializer_list<Enum> known) {
  const auto name = record.at(key).get<std::string>();
  for (const Enum value : known) {
    if (name == to_string(value)) return value;
  }
  fail("{} is \"{}\"; it must be one of {}", key, name, list_names(known, [](Enum value) { return to_string(value); }));
}

/// JSON has no infinity; it is written as null.
double number_of(const json& value) { return value.is_null() ? INFINITY : value.get<double>(); }

Check check_of(const json& record) {
  return {record.at("op"),
          record.at("case"),
          record.at("variant"),
          {named(record, "status", {Status::passed, Status::failed, Status::declined, Status::skipped}),
           number_of(record.value("worst", json(0))), record.value("detail", "")}};
}

Timing timing_of(const json& record) {
  Timing timing{record.at("op"), record.at("case"), record.at("variant")};
  timing.time_us = record.at("time_us");
  if (!(timing.time_us > 0)) fail("time_us of {} is {}; it must be above 0", timing.name, timing.time_us);
  timing.spread = record.value("spread", 0.0);
  timing.selected = record.at("selected");
  timing.floor_us = record.value("floor_us", 0.0);
  timing.work = {record.value("bytes", 0.0), record.value("flops", 0.0)};
  for (const auto& [key, size] : record.value("shape", json::object_t())) timing.shape.emplace_back(key, size);
  for (const auto& [key, value] : record.value("measures", json::object_t())) {
    timing.measures.emplace_back(key, number_of(value));
  }
  return timing;
}

const json::array_t& list_of(const json& file, const char* key) {
  if (!file.at(key).is_array()) fail("{} must be a list", key);
  return file.at(key).get_ref<const json::array_t&>();
}

Results results_of(const json& file) {
  if (!file.is_object() || file.value("format", json()) != format_name) fail("its format is not \"{}\"", format_name);
  if (file.at("version") != format_version) {
    fail("its version is {}, and this anywarp reads version {}", file.at("version").dump(), format_version);
  }
  Results results{
      file.at("platform"),
      named(file, "evidence",
            {Evidence::stand_in, Evidence::compiled, Evidence::emulated, Evidence::proxy, Evidence::hardware}),
      file.at("device"), file.at("compiler"), file.at("commit")};
  const json& ceilings = file.at("ceilings");
  results.ceilings = {ceilings.value("read_gb_s", 0.0), ceilings.value("half_tflop_s", 0.0),
                      ceilings.value("fp8_tflop_s", 0.0), ceilings.value("launch_us", 0.0)};
  for (const json& record : list_of(file, "variants")) {
    results.variants.push_back({record.at("op"), record.at("variant"), record.at("on_platform")});
  }
  for (const json& record : list_of(file, "checks")) results.checks.push_back(check_of(record));
  for (const json& record : list_of(file, "timings")) results.timings.push_back(timing_of(record));
  return results;
}

}  // namespace

Results Results::load(const std::string& path) {
  const InputFile file(path);
  if (file.bytes() > max_file_bytes)
    fail("{} has {} bytes; a result file may have {}", path, file.bytes(), max_file_bytes);
  std::string text(file.bytes(), '\0');
  file.read(0, text.data(), text.size());
  const json parsed = parse_json(text, path);
  try {
    return results_of(parsed);
  } catch (const json::exception& error) {
    fail("{} is not a usable result file: {}", path, json_message(error));
  } catch (const Error& error) {
    fail("{} is not a usable result file: {}", path, error.what());
  }
}

void Results::save(const std::string& path) const {
  const ordered_json head{{"format", format_name},
                          {"version", format_version},
                          {"platform", platform},
                          {"evidence", to_string(evidence)},
                          {"device", device},
                          {"compiler", compiler},
                          {"commit", commit},
                          {"ceilings",
                           {{"read_gb_s", rounded(ceilings.read_gb_s)},
                            {"half_tflop_s", rounded(ceilings.half_tflop_s)},
                            {"fp8_tflop_s", rounded(ceilings.fp8_tflop_s)},
                            {"launch_us", rounded(ceilings.launch_us)}}}};
  std::string text = "{\n";
  for (const auto& field : head.items()) text += fmt::format(" \"{}\": {},\n", field.key(), text_of(field.value()));
  text += fmt::format(" \"variants\": {},\n \"checks\": {},\n \"timings\": {}\n}}\n", lines_of(variants),
                      lines_of(checks), lines_of(timings));
  write_file(path, text);
}

}  // namespace anywarp::bench
