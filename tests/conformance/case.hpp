#pragma once

// A case describes inputs and what must come out. doctest, `anywarp check` and `anywarp bench` all run the same ones.

#include <map>
#include <string>
#include <vector>

#include "core/operation.hpp"
#include "tests/conformance/array.hpp"

namespace anywarp::conformance {

/// Where a tensor's elements lie within its buffer.
struct Placement {
  i64 offset = 0;  // Elements past an address that is aligned to 256 bytes.
  Dims strides;    // Dense if there are none.

  /// Column-major matrices, with their rows padded to a multiple of four.
  static Placement by_column(const Dims& shape) {
    const i64 height = (shape[shape.rank() - 2] + 3) / 4 * 4;
    return {0, shape.rank() == 3 ? Dims{height * shape[2], 1, height} : Dims{1, height}};
  }
};

struct Operand {
  std::string name;
  DType dtype = DType::f32;
  Dims shape;
  Array values;  // An output without them starts out poisoned.
  Placement placement;

  static Operand input(std::string name, const Array& values, const Placement& placement = {}) {
    return {std::move(name), values.dtype(), values.shape(), values, placement};
  }
  static Operand output(std::string name, DType dtype, const Dims& shape, const Placement& placement = {}) {
    return {std::move(name), dtype, shape, {}, placement};
  }
};

/// An output's elements in exact arithmetic. NaN and infinities must be met as they are.
struct Expected {
  std::vector<double> value;
  /// The error allowed beyond the output's own rounding. Empty if the values must be met exactly.
  std::vector<float> slack;
  /// Where the whole reference would be too slow: the indices of the elements above, and at least the slack of each
  /// element of a row. The whole output is then held to another variant's, within both their bounds.
  std::vector<i64> sampled;
  std::function<void(i64 row, float* slack)> row_slack;
  /// Elements that may be NaN instead, since their sequence has a bad index. Empty for none.
  std::vector<bool> may_be_nan;
  /// For a contract that bounds relative L2 errors: the group that each row is in, of those that it bounds.
  std::vector<int> l2_group;
  double l2_bound = 0;
};

using Outputs = std::map<std::string, Array>;
using Expectations = std::map<std::string, Expected>;
using Measures = std::vector<std::pair<std::string, double>>;

struct Problem {
  std::vector<Operand> operands;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::function<Expectations()> reference;
  /// The figures by which this operation's users judge it, if any.
  std::function<Measures(const Outputs&, const Expectations&)> measures;
  /// If it has bad indices: words with which `validate`, and a run on the host, must name the first.
  std::string bad_index;
  /// Values that a dense input takes in turn when it is timed, so that the weights which it selects are cold.
  std::vector<Operand> turns;
};

/// What a case does to a variant beyond running it twice.
struct Drill {
  /// Each thread has its own stream and tensors, shares the plan, and must get a serial run's bits every time.
  int threads = 0;
  int runs = 0;
  /// The first run is captured in a graph, where the platform has them, and later runs replay it.
  bool captured = false;
  /// The problem again with other values, to run in the same memory. Elements whose reference did not change must
  /// keep their bits.
  std::function<Problem()> changed;
};

/// `near`, `serving` and `cliffs` have benchmark cases alone. A case that is marked `near` is the neighbour of a
/// serving one; the suite adds neighbours of the full benchmark.
enum class Suite { quick, full, near, serving, cliffs };

/// These have hundreds of large cases, so the command spends less time on each.
inline bool is_long(Suite suite) { return suite != Suite::quick && suite != Suite::full; }

using Shape = std::vector<std::pair<std::string, i64>>;

/// The least that an operation must move and compute.
struct Work {
  double bytes = 0;
  double flops = 0;
  bool fp8 = false;  // Else the products are of halves.
};

struct Case {
  std::string name;
  const Operation* operation = nullptr;
  std::function<Problem()> make;
  /// Checks of the full suite include the quick ones. The benchmark's suites are separate.
  Suite suite = Suite::quick;
  Drill drill;
  bool large = false;  // Too much for the emulator.

  // For the benchmark's cases, whose shape is not empty.
  Shape shape;
  Work work;
  bool audited = true;  // Whether `anywarp count` takes it. Those that only repeat a preset need not.

  bool timed() const { return !shape.empty(); }
};

/// All that an operation adds to the catalogue.
struct Family {
  std::vector<Case> cases;
  /// The benchmark case for a user's own shape, which has these keys. The tuner and the near suite give others too.
  std::vector<std::string> shape_keys;
  std::function<Case(const std::map<std::string, i64>&)> benchmark;
  /// What a user's shape may add. Only these may be 0.
  std::vector<std::string> optional_shape_keys;
};

/// Of a key that `Family::benchmark` may not be given.
inline i64 size_or(const std::map<std::string, i64>& sizes, const std::string& key, i64 otherwise) {
  const auto found = sizes.find(key);
  return found != sizes.end() ? found->second : otherwise;
}

}  // namespace anywarp::conformance
