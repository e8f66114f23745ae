#include "tests/conformance/guarded_tensor.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "tests/conformance/emulation.hpp"

namespace anywarp::conformance {
namespace {

constexpr i64 band_bytes = 4096;
constexpr std::size_t poison_bytes = 8 * MiB;

}  // namespace

GuardedTensor::GuardedTensor(const Operand& operand, Device device) {
  const Tensor dense(nullptr, operand.dtype, operand.shape, device);
  const Dims strides = operand.placement.strides.rank() > 0 ? operand.placement.strides : dense.strides();
  dense_ = strides == dense.strides() || dense.elements() == 0;

  const i64 size = size_of(operand.dtype);
  i64 below = 0;
  i64 span = dense.elements() > 0 ? size : 0;
  for (int axis = 0; axis < dense.rank() && span > 0; ++axis) {
    const i64 reach = (dense.shape(axis) - 1) * strides[axis] * size;
    below += std::max<i64>(-reach, 0);
    span += std::abs(reach);
  }
  const i64 first = band_bytes + operand.placement.offset * size;
  first_ = first;
  span_ = span;
  origin_ = first + below;
  buffer_ = Buffer(device, first + span + band_bytes);
  char* base = static_cast<char*>(buffer_.data());
  tensor_ = Tensor(base + origin_, operand.dtype, operand.shape, strides, device);
  if (device.is_gpu()) emulation::allow_only(base + first, span);
  fill(operand.values, nan_poison);
}

template <class Function>
void GuardedTensor::for_each_run(Function function) const {
  const int last = tensor_.rank() - 1;
  const i64 size = size_of(tensor_.dtype());
  const i64 run = tensor_.stride(last) == 1 ? tensor_.shape(last) : 1;
  for (i64 first = 0; first < tensor_.elements(); first += run) {
    i64 offset = 0;
    i64 rest = first;
    for (int axis = last; axis >= 0; rest /= tensor_.shape(axis--))
      offset += rest % tensor_.shape(axis) * tensor_.stride(axis);
    function(first * size, origin_ + offset * size, run * size);
  }
}

std::vector<unsigned char> GuardedTensor::download() const {
  std::vector<unsigned char> image(buffer_.bytes());
  buffer_.download(image.data(), image.size());
  return image;
}

void GuardedTensor::fill(const Array& values, unsigned char poison) {
  poison_ = poison;
  if (dense_ && values.present()) {  // Spares large weights a second copy on the host.
    const std::vector<unsigned char> band(origin_, poison);
    buffer_.upload(band.data(), origin_);
    buffer_.upload(values.data(), values.bytes(), origin_);
    buffer_.upload(band.data(), band_bytes, origin_ + values.bytes());
    return;
  }
  // Poison alone goes in pieces, which spares a large output its page faults on the host.
  std::vector<unsigned char> image(values.present() ? buffer_.bytes() : std::min(buffer_.bytes(), poison_bytes),
                                   poison);
  if (values.present()) {
    for_each_run([&](i64 from, i64 to, i64 bytes) { std::memcpy(&image[to], values.data() + from, bytes); });
  }
  for (std::size_t offset = 0; offset < buffer_.bytes(); offset += image.size())
    buffer_.upload(image.data(), std::min(image.size(), buffer_.bytes() - offset), offset);
}

LateCopy GuardedTensor::withhold() {
  const std::vector<unsigned char> image = download();
  if (withheld_.bytes() == 0) withheld_ = Buffer(tensor_.device(), image.size());
  withheld_.upload(image.data(), image.size());
  buffer_.upload(std::vector<unsigned char>(span_, nan_poison).data(), span_, first_);
  return {static_cast<char*>(buffer_.data()) + first_, static_cast<char*>(withheld_.data()) + first_, span_};
}

Array GuardedTensor::read() const {
  Array values(tensor_.dtype(), tensor_.shape());
  if (dense_) {
    buffer_.download(values.data(), values.bytes(), origin_);
  } else {
    const std::vector<unsigned char> image = download();
    for_each_run([&](i64 to, i64 from, i64 bytes) { std::memcpy(values.data() + to, &image[from], bytes); });
  }
  return values;
}

std::string GuardedTensor::broken_guard() const {
  std::vector<unsigned char> guards;
  i64 left_out = 0;
  if (dense_) {
    left_out = tensor_.elements() * size_of(tensor_.dtype());
    guards.resize(origin_ + band_bytes);
    buffer_.download(guards.data(), origin_);
    buffer_.download(&guards[origin_], band_bytes, origin_ + left_out);
  } else {
    guards = download();
    for_each_run([&](i64 /*element*/, i64 at, i64 bytes) { std::memset(&guards[at], poison_, bytes); });
  }
  const auto broken = std::find_if(guards.begin(), guards.end(), [&](unsigned char byte) { return byte != poison_; });
  if (broken == guards.end()) return {};
  const i64 offset = broken - guards.begin() - origin_;
  return fmt::format("a write outside it, {} bytes from its first element", offset < 0 ? offset : offset + left_out);
}

}  // namespace anywarp::conformance
