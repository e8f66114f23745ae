#pragma once

#include <type_traits>

#include "backends/tile/shared_tile.hpp"

namespace anywarp::tile {

/// Whether operands are floats for FMAs, and not packed halves.
inline constexpr bool multiplies_floats = sizeof(Operand<F16>) > sizeof(Chunk);

/// When a step starts its asynchronous copies: before its MMAs, after them, or among them. The MMAs' loads from shared
/// memory queue behind any that come earlier. `interleaved` is for copies through registers into one stage: the loads
/// go among the first quarter of the MMAs, and their stores among the last.
enum class Copying { first, last, spread, interleaved };

/// The `progress` of a step that starts no copies.
struct NoCopies {
  AW_DEVICE void operator()(int /*calls*/) const {}
};

/// The `progress` that calls `start(part, parts)` among a step's MMAs, if they are `spread`.
template <int stages, Copying copying, class Start>
AW_DEVICE auto spreading(Start start) {
  return [start, done = 0](int calls) mutable {
    // With two stages, they are all in the first half: the next step waits for them.
    AW_UNROLL
    for (int part = 0; copying == Copying::spread && part < 4; ++part) {
      if (done == (2 * part + 1) * calls / (stages == 2 ? 16 : 8)) start(part, 4);
    }
    ++done;
  };
}

/// How much of K is pipelined. Asynchronous copies make zeros of whole chunks past the end, and no chunk has over 32
/// columns.
template <int depth, bool is_asynchronous>
AW_DEVICE int pipelined_k(int k, bool aligned) {
  return !aligned ? 0 : is_asynchronous && k % 32 == 0 ? k : k & -depth;
}

/// Calls `multiply(stage, progress)` once for each tile of `depth` along K, with that tile of every source in place.
/// For `Copying::spread` it must call `progress(n)` n times, evenly among its MMAs. `prepare(step)` comes at least once
/// between the step before and this one's barrier.
///
/// Whole tiles of aligned rows are pipelined, `stages - 1` ahead of the products, with one barrier a tile. A second
/// loop drains the pipeline and takes what is left: the last partial tile, or everything when `aligned` is false.
/// That keeps every condition out of the fast loop, where one would make AMD's compiler wait between the loads.
/// Streamed sources come first, for the same reason.
///
/// With buffer loads one stage is enough: the next tile waits in registers, for a second barrier. For
/// `Copying::interleaved`, `multiply` calls `progress` too, and reads no shared memory in its last quarter.
template <int depth, int stages, Copying copying = Copying::first, class Prepare, class Multiply, class... Sources>
AW_DEVICE void for_each_k_tile(int k, bool aligned, Prepare prepare, Multiply multiply, Sources&... sources) {
  using Queue = Copies<1>;
  static_assert(stages >= (has_buffer_loads ? 1 : 2) && stages <= Queue::max_stages);
  constexpr int ahead = greater(stages - 1, 1);
  constexpr bool has_queue = has_async_copies, is_asynchronous = (Sources::is_asynchronous && ...);
  // Loads into registers are in flight only until a step's end. But clang would sink FMAs past `prepare` there.
  constexpr bool prepares_first = has_queue || !has_matrix_unit;
  static_assert(is_asynchronous || copying == Copying::first || (stages == 1 && copying == Copying::interleaved));
  const int end = pipelined_k<depth, is_asynchronous>(k, aligned);
  const int whole = static_cast<int>(ceil_div<u32>(end, depth));
  const auto start = [&](int stage, int step, int part = 0, int parts = 1) {
    (sources.start(stage, step, TilePart{part, parts, is_asynchronous ? end - step * depth : depth, depth}), ...);
  };

  AW_ROLLED
  for (int step = 0; step < ahead; ++step) {
    if (step < whole) {
      start(step, step);
      if (!prepares_first) prepare(0);
      (sources.finish(step), ...);
    }
    Queue::commit();
  }
  int ready = 0;
  int filling = stages - 1;
  const auto advance = [&] {
    filling = ready;
    ready = ready + 1 == stages ? 0 : ready + 1;
  };
  int step = 0;
  AW_ROLLED
  for (; step + ahead < whole; ++step, advance()) {
    if (prepares_first) prepare(step);
    Queue::template wait<ahead - 1>();
    simt::barrier();
    const int next = step + ahead;
    if constexpr (copying == Copying::interleaved) {
      multiply(0, [&, done = 0](int calls) mutable {
        const int parts = calls / 4;
        simt::keep_in_place(step, [&] {
          if (done < parts) start(0, next, done, parts);
          if (done == calls - parts) simt::barrier();
          if (done >= calls - parts) (sources.finish(0, TilePart{done - (calls - parts), parts}), ...);
        });
        ++done;
      });
      continue;
    }
    const auto start_all = [&] {
      (sources.arrive(), ...);
      start(filling, next);
      Queue::commit();
    };
    // Left to themselves, compilers sink the loads and hoist their uses, until little is in flight. Beside
    // asynchronous copies, streamed loads stay where they are, and the fence would make the products wait for them.
    if (copying == Copying::first) has_queue && !is_asynchronous ? start_all() : simt::keep_in_place(step, start_all);
    const auto progress = spreading<stages, copying>([&](int part, int parts) { start(filling, next, part, parts); });
    if constexpr (stages == 1) {
      Copies<stages>::give_way_to([&] { multiply(ready, progress); });
    } else {
      multiply(ready, progress);
    }
    if (copying == Copying::spread) Queue::commit();
    if (copying == Copying::last) start_all();
    if (!prepares_first) prepare(step + 1);
    if (stages == 1) simt::barrier();
    if (!has_queue) simt::keep_in_place(step + 1, [&] { (sources.finish(filling), ...); });
  }

  Queue::template wait<0>();
  (sources.arrive(), ...);
  AW_ROLLED
  for (; step * depth < k; ++step, advance()) {
    prepare(step);
    if (step >= whole) {
      simt::barrier();
      (sources.fetch_ragged(step, k), ...);
    }
    simt::barrier();
    multiply(step < whole ? ready : 0, NoCopies{});
  }
}

/// The same where K falls into windows, each with one of several `multiply`s. `prepare(step)` returns the step at which
/// its window ends. Then `choose(is_second, run)` calls `run(multiply)`; `is_second` says whether that is
/// in the second loop above.
///
/// Asynchronous copies need no second loop, and a window is a loop of its own, with no branch in it.
template <int depth, int stages, Copying copying, class Prepare, class Choose, class... Sources>
AW_DEVICE void for_each_k_window(int k, bool aligned, Prepare prepare, Choose choose, Sources&... sources) {
  if constexpr (!(Sources::is_asynchronous && ...)) {
    const auto one_step = [&](int stage, auto progress) {
      choose(std::is_same<decltype(progress), NoCopies>{}, [&](auto multiply) { multiply(stage, progress); });
    };
    for_each_k_tile<depth, stages, copying>(k, aligned, prepare, one_step, sources...);
  } else {
    using Queue = Copies<1>;
    constexpr int ahead = stages - 1;
    const int end = pipelined_k<depth, true>(k, aligned);
    const int whole = static_cast<int>(ceil_div<u32>(end, depth));
    const auto start = [&](int stage, int step, int part = 0, int parts = 1) {
      (sources.start(stage, step, TilePart{part, parts, end - step * depth, depth}), ...);
    };
    AW_ROLLED
    for (int step = 0; step < ahead; ++step) {
      if (step < whole) start(step, step);
      Queue::commit();
    }
    int ready = 0;
    int filling = ahead;
    AW_ROLLED
    for (int step = 0; step * depth < k;) {
      const int stop = lesser(prepare(step), greater(whole, step + 1));
      if (step >= whole) {
        Queue::template wait<0>();
        simt::barrier();
        (sources.fetch_ragged(step, k), ...);
        ready = 0;
        filling = 1;
      }
      choose(std::false_type{}, [&](auto multiply) {
        AW_ROLLED
        do {
          Queue::template wait<ahead - 1>();
          simt::barrier();
          if (copying == Copying::first) simt::keep_in_place(step, [&] { start(filling, step + ahead); });
          multiply(ready,
                   spreading<stages, copying>([&](int part, int parts) { start(filling, step + ahead, part, parts); }));
          if (copying == Copying::last) simt::keep_in_place(step, [&] { start(filling, step + ahead); });
          Queue::commit();
          filling = ready;
          ready = ready == ahead ? 0 : ready + 1;
        } while (++step < stop);
      });
    }
    Queue::template wait<0>();
  }
}

}  // namespace anywarp::tile
