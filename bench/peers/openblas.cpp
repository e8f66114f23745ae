#include "bench/peers/openblas.hpp"

#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "backends/cpu/isa.hpp"
#include "backends/host/threads.hpp"
#include "bench/timer.hpp"
#include "tests/conformance/random.hpp"

namespace anywarp::bench {
namespace {

/// It is loaded at run time, so that the command does not need it.
void* load_openblas() {
  // An OpenBLAS that is older than the processor would fall back on its SSE3 kernels.
  cpu::for_each_isa([](cpu::Isa isa) {
    if (isa != cpu::Isa::neon)
      setenv("OPENBLAS_CORETYPE", isa == cpu::Isa::avx512 ? "SkylakeX" : "Haswell", /*overwrite=*/0);
  });
  return dlopen("libopenblas.so.0", RTLD_NOW);
}

template <class... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
  reinterpret_cast<void (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

}  // namespace

std::optional<Timing> time_openblas_peer(const conformance::Case& timed) {
  const std::string_view op = timed.operation->name;
  if (op != "quant_gemm" && op != "linear") return std::nullopt;
  static void* const library = load_openblas();
  const std::map<std::string, std::int64_t> size(timed.shape.begin(), timed.shape.end());
  const std::int64_t m = size.at("m"), n = size.at("n"), k = size.at("k");
  const auto bytes = static_cast<std::size_t>(4 * (m * k + n * k + m * n));
  if (library == nullptr || bytes > usable_device(Device::host()).memory_bytes / 2) return std::nullopt;

  const int copies = cold_copies(Device::host(), bytes);
  const conformance::Array x = conformance::normal_array(DType::f32, {copies, m, k}, 1, 0.1);
  const conformance::Array w = conformance::normal_array(DType::f32, {copies, n, k}, 2, 0.02);
  std::vector<float> outputs(copies * m * n);
  call(library, "openblas_set_num_threads", host::threads());
  const Time time = time_launches(Stream(Device::host()), copies, [&](std::size_t turn) {
    constexpr int row_major = 101, plain = 111, transposed = 112;  // CBLAS's enumerations.
    const auto copy = static_cast<std::int64_t>(turn % copies);
    const float* weights = reinterpret_cast<const float*>(w.data()) + copy * n * k;
    const float* tokens = reinterpret_cast<const float*>(x.data()) + copy * m * k;
    float* out = outputs.data() + copy * m * n;
    const int rows = static_cast<int>(m), columns = static_cast<int>(n), depth = static_cast<int>(k);
    if (m == 1)
      return call(library, "cblas_sgemv", row_major, plain, columns, depth, 1.0F, weights, depth, tokens, 1, 0.0F, out,
                  1);
    call(library, "cblas_sgemm", row_major, plain, transposed, rows, columns, depth, 1.0F, tokens, depth, weights,
         depth, 0.0F, out, columns);
  });
  // Its threads spin for up to 2^28 clocks, and would take the next case's cores.
  if (host::threads() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(150));
  return Timing{timed.operation->name, timed.name, "peer.openblas_f32", timed.shape, time.us, time.spread};
}

}  // namespace anywarp::bench
