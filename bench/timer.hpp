#pragma once

// The timing method of docs/performance.md.

#include <anywarp/buffer.hpp>
#include <functional>

#include "core/call.hpp"
#include "tests/conformance/case.hpp"

namespace anywarp::bench {

struct Time {
  double us = 0;
  double spread = 0;  // Between the quartiles, as a share of the median.
};

/// Of batches of launches.
struct Repeats {
  int warm_ups = 0;  // Beyond those that size the batch.
  int samples = 11;
  /// Before each sample. It keeps the card under its power limit, so that the order of the cases does not matter.
  int rest_ms = 10;
  /// Above 0: the batch runs for this long first, and the card gets no rest between samples.
  double load_seconds = 0;
};

/// How much must pass through the cache for next to none of it to stay there.
std::size_t cold_bytes(Device device);

/// How many copies of tensors of this size it takes for each to have left the cache before its next turn.
int cold_copies(Device device, std::size_t bytes);

/// The time of one `launch(turn)` on `stream`, with `turn` counting up. A graph holds a multiple of `copies` turns.
Time time_launches(const Stream& stream, int copies, const std::function<void(std::size_t turn)>& launch,
                   Repeats repeats = {});

/// A call with its inputs and outputs copied until they are cold. Only the workspace is shared.
class ColdCall {
 public:
  ColdCall(const Call& call, Stream stream);

  /// Gives the inputs that these name each of their values in turn.
  void take_turns(const std::vector<conformance::Operand>& turns);
  Time time(const std::string& variant, Repeats repeats = {}) const;
  const std::vector<Call>& copies() const { return calls_; }

 private:
  void rotate(const TensorParameter& parameter, std::size_t copies);

  Stream stream_;
  int input_copies_ = 1;
  std::vector<Buffer> buffers_;
  std::vector<Call> calls_;
};

}  // namespace anywarp::bench
