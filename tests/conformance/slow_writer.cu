#include <algorithm>

#include "isa/sm90.hpp"
#include "tests/conformance/slow_writer.hpp"

namespace anywarp::conformance {
namespace {

struct SlowWriter {
  // Few blocks, which leave the card to the next kernel.
  static constexpr int threads = 128, blocks = 4, blocks_per_multiprocessor = 1, shared_bytes = 0;
  static constexpr int most_copies = 24;

  struct Arguments {
    LateCopy copies[most_copies];
    int count;
  };

  template <class T>
  static AW_DEVICE void move(const LateCopy& copy, i64 first, i64 end) {
    constexpr i64 size = sizeof(T);
    for (i64 at = first + size * (simt::block_index() * threads + simt::thread_index()); at < end;
         at += size * blocks * threads)
      simt::store_global(copy.to + at, simt::load_global<T>(copy.from + at));
  }

  static AW_DEVICE void run(const Arguments& arguments) {
    sm90::pause(/*nanoseconds=*/100000);
    for (int i = 0; i < arguments.count; ++i) {
      const LateCopy copy = arguments.copies[i];
      const i64 first = lesser(static_cast<i64>(-reinterpret_cast<std::uintptr_t>(copy.to) % 16), copy.bytes);
      const i64 end = first + (copy.bytes - first) / 16 * 16;
      move<u8>(copy, 0, first);
      move<Chunk>(copy, first, end);
      move<u8>(copy, end, copy.bytes);
    }
  }
};

}  // namespace

void enqueue_slow_writer(const Stream& stream, const std::vector<LateCopy>& copies) {
  if (copies.size() > SlowWriter::most_copies) throw Error("the slow writer takes at most 24 tensors");
  SlowWriter::Arguments arguments{{}, static_cast<int>(copies.size())};
  std::copy(copies.begin(), copies.end(), arguments.copies);
  simt::launch<SlowWriter>(stream, SlowWriter::blocks, arguments);
}

}  // namespace anywarp::conformance
