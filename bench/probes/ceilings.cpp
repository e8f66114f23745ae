#include <algorithm>
#include <numeric>

#include "bench/probes/probes.hpp"
#include "bench/timer.hpp"

namespace anywarp::bench {

Ceilings measure_ceilings(Device device) {
  const Stream stream(device);
  const Buffer sink(device, 4);
  // The processor reads as much as a benchmark's tensors rotate over, so its cache helps neither more than the other.
  Buffer data(device, std::max<std::size_t>(cold_bytes(device) / (4 * MiB) * 4, device.is_gpu() ? 768 : 128) * MiB);
  // Untouched pages of the host would all be the one page of zeros.
  std::vector<std::uint32_t> pattern(MiB / 4);
  std::iota(pattern.begin(), pattern.end(), 1);
  for (std::size_t offset = 0; offset < data.bytes(); offset += MiB) data.upload(pattern.data(), MiB, offset);

  const auto us_of = [&](auto launch) { return time_launches(stream, 1, [&](std::size_t /*turn*/) { launch(); }).us; };
  Ceilings ceilings;
  // Prefetching helps on some chips, and costs others several percent.
  for (const bool prefetches : {false, true}) {
    const double us = us_of([&] { probes::read(stream, data.data(), data.bytes(), prefetches, sink.data()); });
    ceilings.read_gb_s = std::max(ceilings.read_gb_s, static_cast<double>(data.bytes()) / us * 1e-3);
  }
  for (const bool fp8 : {false, true}) {
    double flops = 0;
    const double us = us_of([&] { flops = probes::multiply(stream, fp8, sink.data()); });
    (fp8 ? ceilings.fp8_tflop_s : ceilings.half_tflop_s) = flops / us * 1e-6;
  }
  ceilings.launch_us = us_of([&] { probes::nothing(stream); });
  return ceilings;
}

}  // namespace anywarp::bench
