#include "tests/conformance/catalogue.hpp"

#include <algorithm>
#include <charconv>

#include "core/fail.hpp"
#include "kernels/registry.hpp"
#include "tests/conformance/neighbours.hpp"

namespace anywarp::conformance {

#define ANYWARP_OPERATION(name) Family name##_family();
#include "operations.inc"
#undef ANYWARP_OPERATION

namespace {

std::vector<Family> families(std::string_view operation) {
  if (!operation.empty()) find_operation(operation);
  std::vector<Family> found;
#define ANYWARP_OPERATION(name) \
  if (operation.empty() || operation == #name) found.push_back(name##_family());
#include "operations.inc"
#undef ANYWARP_OPERATION
  return found;
}

template <class Wanted>
std::vector<Case> cases_where(std::string_view operation, Wanted wanted) {
  std::vector<Case> cases;
  for (const Family& family : families(operation)) {
    std::copy_if(family.cases.begin(), family.cases.end(), std::back_inserter(cases), wanted);
  }
  return cases;
}

[[noreturn]] void refuse_size(std::string_view item) {
  fail("shape: \"{}\" must be a name and a size from 1 to {}, as in m=1,n=4096,k=4096", item, Tensor::max_extent);
}

bool contains(const std::vector<std::string>& keys, const std::string& key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

bool has_keys_of(const Family& family, const std::map<std::string, i64>& sizes) {
  const auto is_given = [&](const std::string& key) { return sizes.count(key) > 0; };
  const auto is_known = [&](const auto& size) {
    return contains(family.shape_keys, size.first) || contains(family.optional_shape_keys, size.first);
  };
  return std::all_of(family.shape_keys.begin(), family.shape_keys.end(), is_given) &&
         std::all_of(sizes.begin(), sizes.end(), is_known);
}

std::map<std::string, i64> parse_shape(std::string_view text) {
  std::map<std::string, i64> sizes;
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    const std::size_t equals = item.find('=');
    const char* end = item.data() + item.size();
    i64 size = -1;
    if (equals == std::string_view::npos || std::from_chars(item.data() + equals + 1, end, size).ptr != end ||
        size < 0 || size > Tensor::max_extent) {
      refuse_size(item);
    }
    if (!sizes.emplace(item.substr(0, equals), size).second) fail("shape: {} is given twice", item.substr(0, equals));
    start += item.size() + 1;
  }
  return sizes;
}

}  // namespace

std::vector<Case> cases_to_check(std::string_view operation, Suite suite) {
  if (is_long(suite)) return cases_to_time(operation, suite);
  return cases_where(operation, [&](const Case& c) {
    return suite == Suite::full ? !is_long(c.suite) : c.suite == suite && !c.timed();
  });
}

std::vector<Case> cases_to_time(std::string_view operation, Suite suite) {
  std::vector<Case> cases = cases_where(operation, [&](const Case& c) { return c.timed() && c.suite == suite; });
  if (suite != Suite::near) return cases;
  for (const Family& family : families(operation)) {
    for (Case& near : neighbours_of(family)) cases.push_back(std::move(near));
  }
  return cases;
}

Case case_of_sizes(std::string_view operation, const std::map<std::string, i64>& sizes) {
  return families(operation).front().benchmark(sizes);
}

Case case_of_shape(std::string_view operation, std::string_view shape) {
  const std::map<std::string, i64> sizes = parse_shape(shape);
  std::string accepted;
  for (const Family& family : families(operation)) {
    if (family.shape_keys.empty()) continue;
    if (has_keys_of(family, sizes)) {
      for (const std::string& key : family.shape_keys) {
        if (sizes.at(key) == 0) refuse_size(key + "=0");
      }
      return family.benchmark(sizes);
    }
    const auto itself = [](const std::string& key) { return key; };
    accepted +=
        fmt::format("; {} takes {}", family.cases.front().operation->name, list_names(family.shape_keys, itself));
    if (!family.optional_shape_keys.empty())
      accepted += fmt::format(" and optionally {}", list_names(family.optional_shape_keys, itself));
  }
  fail("shape: \"{}\" has the wrong names{}", shape, accepted);
}

}  // namespace anywarp::conformance
