#include "bench/timer.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

#include "bench/probes/probes.hpp"
#include "core/runtime.hpp"

namespace anywarp::bench {
namespace {

constexpr double batch_seconds = 2e-3;
constexpr int max_launches = 2000;
constexpr std::chrono::milliseconds rest_after_load{500};

double seconds_of(const Stream& stream, const std::function<void()>& work) {
  if (stream.device().is_gpu()) return runtime::time_seconds(stream.native(), work);
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// From the first element to past the last. Benchmarks have no negative strides.
std::size_t span_bytes(const Tensor& tensor) {
  if (tensor.elements() == 0) return 0;
  std::int64_t last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) last += (tensor.shape(axis) - 1) * tensor.stride(axis);
  return (last + 1) * size_of(tensor.dtype());
}

}  // namespace

std::size_t cold_bytes(Device device) {
  const std::size_t cache_bytes = usable_device(device).cache_bytes;
  // A processor's L3 resists scans: read over and over, four times its size comes a fifth faster than from memory.
  return device.is_gpu() ? 4 * cache_bytes
                         : std::max(4 * cache_bytes, std::min<std::size_t>(16 * cache_bytes, 1024 * MiB));
}

int cold_copies(Device device, std::size_t bytes) {
  const std::size_t copies = (cold_bytes(device) - 1) / std::max<std::size_t>(bytes, 1) + 1;
  return static_cast<int>(std::min<std::size_t>(copies, max_launches));
}

Time time_launches(const Stream& stream, int copies, const std::function<void(std::size_t)>& launch, Repeats repeats) {
  const bool graphs = stream.device().is_gpu() && build().platform.has_graphs;
  std::size_t next = 0;
  const auto batch_of = [&](int launches) {
    const std::function<void()> batch = [&, launches] {
      for (int i = 0; i < launches; ++i) launch(next++);
    };
    std::function<void()> replay = stream.capture(batch);
    replay();
    stream.synchronize();
    return replay;
  };

  // A graph replays the same copies every time, so it must hold whole rounds of them.
  const int round = graphs ? copies : 1;
  const double rounds = std::round(batch_seconds / std::max(seconds_of(stream, batch_of(round)), 1e-6));
  const int launches = round * std::clamp(static_cast<int>(rounds), 1, std::max(max_launches / round, 1));
  const std::function<void()> batch = batch_of(launches);

  // About 1 ms of empty kernels, behind which the host submits the batch. On an idle card, the first event would
  // count the time that the host takes to do so, and that differs between hosts and between C++ and Python.
  std::function<void()> head_start = [] {};
  if (graphs && repeats.load_seconds == 0) {
    head_start = stream.capture([&] {
      for (int i = 0; i < max_launches; ++i) probes::nothing(stream);
    });
    head_start();
    stream.synchronize();
  }

  for (int i = 0; i < repeats.warm_ups; ++i) seconds_of(stream, batch);
  for (double loaded = 0; loaded < repeats.load_seconds;) loaded += std::max(seconds_of(stream, batch), 1e-6);
  std::vector<double> samples(repeats.samples);
  for (double& sample : samples) {
    if (stream.device().is_gpu() && repeats.load_seconds == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(repeats.rest_ms));
    head_start();
    sample = seconds_of(stream, batch) / launches * 1e6;
  }
  if (repeats.load_seconds > 0) std::this_thread::sleep_for(rest_after_load);
  std::sort(samples.begin(), samples.end());
  const std::size_t last = samples.size() - 1;
  const double median = (samples[last / 2] + samples[last - last / 2]) / 2;
  return {median, (samples[last - last / 4] - samples[last / 4]) / median};
}

ColdCall::ColdCall(const Call& call, Stream stream) : stream_(std::move(stream)) {
  const Device device = stream_.device();
  std::vector<const TensorParameter*> present;
  // Each with the tensor whose rows it is the start of, as MLA's values are of its keys.
  std::vector<std::pair<const TensorParameter*, const TensorParameter*>> views;
  std::size_t all_bytes = 0;
  std::size_t output_bytes = 0;
  for (const TensorParameter& parameter : call.operation().tensors) {
    const Tensor& tensor = parameter.of(call.op());
    if (tensor.elements() == 0) continue;
    if (!present.empty() && present.back()->of(call.op()).data() == tensor.data() &&
        present.back()->of(call.op()).strides() == tensor.strides()) {
      views.emplace_back(&parameter, present.back());
      continue;
    }
    present.push_back(&parameter);
    // Of the elements and not the span: the gaps of a strided view never enter the cache.
    const std::size_t bytes = tensor.elements() * size_of(tensor.dtype());
    all_bytes += bytes;
    output_bytes += parameter.is_output() ? bytes : 0;
  }
  input_copies_ = cold_copies(device, all_bytes);
  // Inputs do not push out what a kernel asks the cache to keep, so the outputs must cover it by themselves.
  const int rounds = output_bytes > 0 ? (cold_copies(device, output_bytes) - 1) / input_copies_ + 1 : 1;
  calls_ = std::vector<Call>(static_cast<std::size_t>(rounds) * input_copies_, call);
  for (const TensorParameter* parameter : present)
    rotate(*parameter, parameter->is_output() ? calls_.size() : input_copies_);
  for (Call& own : calls_) {
    for (const auto& [view, whole] : views) {
      Tensor& tensor = own.tensor(*view);
      tensor = Tensor(own.tensor(*whole).data(), tensor.dtype(), tensor.shape(), tensor.strides(), device);
    }
  }
}

void ColdCall::rotate(const TensorParameter& parameter, std::size_t copies) {
  const Device device = stream_.device();
  const Tensor original = calls_.front().tensor(parameter);
  const std::size_t bytes = span_bytes(original);
  const std::size_t pitch = (bytes + 511) / 512 * 512;
  Buffer& buffer = buffers_.emplace_back(device, pitch * (copies - 1));
  for (std::size_t copy = 1; copy < copies; ++copy) {
    char* data = static_cast<char*>(buffer.data()) + pitch * (copy - 1);
    if (device.is_gpu()) {
      runtime::copy(data, original.data(), bytes);
    } else {
      std::memcpy(data, original.data(), bytes);
    }
    for (std::size_t turn = copy; turn < calls_.size(); turn += copies)
      calls_[turn].tensor(parameter) = Tensor(data, original.dtype(), original.shape(), original.strides(), device);
  }
}

void ColdCall::take_turns(const std::vector<conformance::Operand>& turns) {
  if (turns.empty()) return;
  const std::size_t own_calls = calls_.size();
  while (calls_.size() % turns.size() != 0 || calls_.size() % input_copies_ != 0)
    calls_.push_back(calls_[calls_.size() - own_calls]);
  for (std::size_t turn = 0; turn < turns.size(); ++turn) {
    const conformance::Array& values = turns[turn].values;
    Buffer& buffer = buffers_.emplace_back(stream_.device(), values.bytes());
    buffer.upload(values.data(), values.bytes());
    for (std::size_t call = turn; call < calls_.size(); call += turns.size())
      calls_[call].tensor(turns[turn].name) = Tensor(buffer.data(), values.dtype(), values.shape(), stream_.device());
  }
  input_copies_ = std::lcm(input_copies_, static_cast<int>(turns.size()));
}

Time ColdCall::time(const std::string& variant, Repeats repeats) const {
  const detail::AnyPlan plan = calls_.front().plan({variant});
  const Buffer workspace(stream_.device(), plan.workspace_bytes());
  return time_launches(
      stream_, input_copies_,
      [&](std::size_t turn) {
        plan.run(calls_[turn % calls_.size()].op(), stream_, {workspace.data(), workspace.bytes()});
      },
      repeats);
}

}  // namespace anywarp::bench
