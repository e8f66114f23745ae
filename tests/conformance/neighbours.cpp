#include "tests/conformance/neighbours.hpp"

#include <set>

namespace anywarp::conformance {
namespace {

/// 0 for a key that names a choice rather than a size.
i64 step_of(const std::string& key, i64 size) {
  if (key == "k") return size % 512 == 0 ? 512 : 128;
  if (key == "n" || key == "f" || key == "c" || key == "d") return 16;
  if (key == "m") return size >= 64 ? 4 : 1;
  return key == "b" || key == "ctx" || key == "q" || key == "l" || key == "t" || key == "r" ? 1 : 0;
}

}  // namespace

std::vector<Case> neighbours_of(const Family& family) {
  std::vector<Case> neighbours;
  std::set<std::string> names;
  for (const Case& own : family.cases) names.insert(own.name);
  Dice dice(1);
  for (const Case& own : family.cases) {
    if (!family.benchmark || !own.timed() || own.suite != Suite::full) continue;
    std::map<std::string, i64> sizes(own.shape.begin(), own.shape.end());
    for (auto& [key, size] : sizes) {
      const i64 step = step_of(key, size);
      if (step == 0 || size <= step) continue;
      const i64 reach = size * 3 / 10 / step;
      size = (size / step + dice.between(-reach, reach)) * step;
    }
    Case near = family.benchmark(sizes);
    if (names.insert(near.name).second) neighbours.push_back(std::move(near));
  }
  return neighbours;
}

i64 moved(Dice& dice, i64 size, i64 step) {
  const i64 reach = size * 3 / 10 / step;
  if (reach == 0) return size;
  const i64 change = dice.between(1, reach) * step;
  return dice.flip() ? size + change : size - change;
}

Case as_near(Case timed) {
  timed.suite = Suite::near;
  timed.shape.emplace_back("near", 1);
  return timed;
}

}  // namespace anywarp::conformance
