// The tile tier's decoding, on chips with cp.async and ldmatrix. Each warp takes every so many groups of keys through a
// ring of its own, so none waits for another until their results are merged, and fp8 is converted in registers. Blocks
// are persistent: see units.hpp.

#include "kernels/attention/early_units.hpp"
#include "kernels/attention/sm80_decode_mla.hpp"
#include "kernels/attention/sm80_decode_rows.hpp"
#include "kernels/attention/tile_launch.hpp"
#include "platform.hpp"

namespace anywarp::attention {
namespace {

template <class T, int head, bool fp8, int heads>
class TileDecode {
  using Group = typename DecodeWarp<T, head, fp8, heads>::Group;
  using Record = tile::SharedRecord<Unit>;
  using Queue = tile::Copies<1>;

  // An SM needs most of its shared memory in flight. The fewer bytes a group has, the more warps that takes.
  static constexpr int stages = Group::bytes > 1024 ? 3 : 4, ring_bytes = 2 * stages * Group::bytes;
  static constexpr int warps = 4 * ring_bytes < platform.shared_bytes ? 4 : 2;
  // Heads of 256 would spill with all their queries in registers.
  static constexpr int parked = head == 256 ? 5 : 0;
  using Warp = DecodeWarp<T, head, fp8, heads, parked, warps * ring_bytes>;
  static constexpr int record_base = warps * ring_bytes + 512 * parked;
  using OwnUnits = EarlyUnits<record_base + warps * Record::bytes, warps>;
  using Rest = tile::SharedRecord<OwnUnits>;
  static constexpr int rest_base = OwnUnits::end;
  using Rows = DecodeRows<head, warps, ring_bytes>;

 public:
  static constexpr int keys = group_keys, start_up = 2 * warps;
  static constexpr int threads = 32 * warps, shared_bytes = rest_base + Rest::bytes;
  static constexpr int blocks_per_multiprocessor = std::clamp<int>(platform.max_shared_bytes / shared_bytes, 1,
                                                                   heads* head == 256          ? 2
                                                                   : heads * head == 64 && fp8 ? 4
                                                                                               : 3);

  static_assert(shared_bytes <= platform.shared_bytes);

  static AW_DEVICE void run(const Arguments& a) {
    const int warp = uniform(tile::warp_index());
    // What the main loop does not need waits in shared memory.
    const Rest rest{rest_base};
    const Record record{record_base + warp * Record::bytes};
    tile::let_next_kernel_start();
    OwnUnits units(a.problem);
    AW_ROLLED
    while (true) {
      const Unit unit = units.next(a, [&](const Unit& guess) {
        Warp::prefetch(a.problem, guess, guess.first_block + warp);
        tile::wait_for_earlier_kernels();
      });
      if (uniform(unit.rows) == 0) return;
      if (simt::thread_index() == 0) rest.store(units);
      if (tile::lane_index() == 0) record.store(unit);
      Warp own;
      const bool lacks_page = attend(a.problem, unit, record, warp, own);
      store(a, record.load(), lacks_page, warp, own);
      units = rest.load();
      simt::barrier();  // The rings and the records are free again.
    }
  }

 private:
  /// Returns whether this lane met a page that the cache lacks.
  static AW_DEVICE bool attend(const Problem& p, const Unit& unit, Record record, int warp, Warp& own) {
    const int lane = tile::lane_index();
    const int end = uniform(unit.end_block);
    const auto keys_at = [&](int stage) { return warp * ring_bytes + 2 * stage * Group::bytes; };
    const auto page = [&](int group) {
      if (group >= end) return LoadedIndex{};
      const KeyBlock block = Warp::block_of(unit, group);
      return page_of<tile::GlobalMemory>(p, unit, block, block.nearest_live(lane % group_keys));
    };
    bool is_lacking = false;
    const auto fetch = [&](int group, int stage, int own_page) {
      if (group < end) {
        const KeyBlock block = Warp::block_of(unit, group);
        is_lacking |= lacks_page(p, block, own_page);
        Warp::gather(p, unit, block, own_page, keys_at(stage),
                     [](u32 key, u32 chunk) { return Group{0}.offset(key, chunk); });
      }
      Queue::commit();
    };

    const int first = unit.first_block + warp;
    LoadedIndex pages[stages + 1];
    AW_UNROLL
    for (int i = 0; i <= stages; ++i) pages[i] = page(first + i * warps);
    own.load_queries(p, unit);
    AW_ROLLED
    for (int stage = 0; stage < stages; ++stage) {
      fetch(first + stage * warps, stage, pages[0].value());
      AW_UNROLL
      for (int i = 0; i < stages; ++i) pages[i] = pages[i + 1];
    }
    own.prepare_queries(p, unit);
    if constexpr (parked > 0) {
      if (warp == 0) own.park_queries();
      simt::barrier();
    }

    AW_ROLLED
    for (int group = first, stage = 0; group < end; group += warps, stage = stage + 1 == stages ? 0 : stage + 1) {
      const KeyBlock block = Warp::block_of(unit, group);
      const int own_page = pages[0].value();
      pages[0] = page(group + (stages + 1) * warps);
      Queue::wait<stages - 1>();
      ptx::sync_warp();
      own.absorb(
          p, block, keys_at(stage), [](int key, int chunk) { return Group{0}.offset(0, chunk & ~1, key, chunk & 1); },
          [&](auto& scores) {
            const bool masked = uniform(unit.needs_mask(block, group_keys) ? 1 : 0) != 0;
            own.softmax.score(p, record, group, group_keys, masked, 0, scores);
          },
          [&](int step) {
            const Group values{keys_at(stage) + Group::bytes};
            return ptx::ldmatrix_x4<true>(values.offset(0, 2 * step, lane % 16, lane / 16));
          });
      ptx::sync_warp();
      fetch(group + stages * warps, stage, own_page);
    }
    ptx::sync_warp();
    return is_lacking;
  }

  static AW_DEVICE void store(const Arguments& a, const Unit& unit, bool lacks_page, int warp, Warp& own) {
    own.close(a.problem, unit, lacks_page);
    Rows::share(own, warp, unit.rows);
    simt::barrier();
    AW_ROLLED
    for (int row = warp; row < unit.rows; row += warps) {
      auto all = Rows::total(row, a.problem.scoring.rate);
      unit.parts > 1 ? Rows::store_part(a.schedule.partial(a.problem, unit, row), all)
                     : Rows::store_result(a.problem, unit, row, all);
    }
  }
};

/// Such rows fall short of the DRAM's speed unless one warp reads two heads' together. That also halves its softmax.
constexpr bool has_short_rows(int head, bool fp8) { return head * (fp8 ? 1 : 2) <= 128; }

template <class Own>
struct Tag {
  using Kernel = Own;
};

/// The schedule and the merge take each two KV heads for one, with twice the query heads.
Problem with_paired_heads(Problem p) {
  p.kv_heads = p.kv_heads / 2;
  p.group = 2 * p.group;
  for (HeadVectors* vectors : {&p.k, &p.v, &p.k_cache, &p.v_cache}) vectors->head_pitch *= 2;
  return p;
}

template <class Function>
void with_kernel(const Problem& p, Function function) {
  if (is_mla(p) && !p.k_cache.format.fp8)
    return with_half_type(p.half, [&](auto half) { function(Tag<MlaDecode<decltype(half)>>{}); });
  const auto with_head = [&](auto size) {
    constexpr int head = decltype(size)::value;
    if (p.head_size != head || p.value_size != head) return;
    const auto with_cache = [&](auto half, auto is_fp8) {
      constexpr bool fp8 = decltype(is_fp8)::value;
      if constexpr (has_short_rows(head, fp8)) {
        if (pairs_heads(p)) return function(Tag<TileDecode<decltype(half), head, fp8, 2>>{});
      }
      function(Tag<TileDecode<decltype(half), head, fp8, 1>>{});
    };
    if (p.k_cache.format.fp8) return with_cache(F16{}, std::true_type{});
    with_half_type(p.half, [&](auto half) { with_cache(half, std::false_type{}); });
  };
  with_head(std::integral_constant<int, 64>{});
  with_head(std::integral_constant<int, 128>{});
  with_head(std::integral_constant<int, 256>{});
}

std::size_t shared_bytes(const Problem& p) {
  std::size_t bytes = 0;
  with_kernel(p, [&](auto tag) { bytes = decltype(tag)::Kernel::shared_bytes; });
  return bytes;
}

const char* declines(const Problem& p) {
  if (p.encoder || shared_bytes(p) == 0)
    return "it takes paged attention, with keys and values of 64, 128 or 256, or MLA on a cache of halves";
  if (p.k_cache.format.fp8 && (p.k_cache.format.fnuz || p.has_new_keys))
    return "it takes an fp8 cache of e4m3fn that already holds the new tokens";
  const bool is_aligned = is_plain(p.k_cache) && is_plain(p.v_cache) && has_plain_rows(p) &&
                          (!p.has_new_keys || (is_plain(p.k) && is_plain(p.v)));
  return is_aligned ? nullptr : "it takes aligned rows, and a cache in nhd or hnd";
}

void launch(const Problem& given, const LaunchContext& context) {
  if (given.sequences == 0) return;
  const Problem p = pairs_heads(given) ? with_paired_heads(given) : given;
  with_kernel(given, [&](auto tag) {
    using Kernel = typename decltype(tag)::Kernel;
    const int resident =
        lesser<int>(Kernel::blocks_per_multiprocessor, context.device.shared_bytes / Kernel::shared_bytes);
    const Tiling tiling{tile::Atom::rows,       Kernel::keys,    resident * context.device.multiprocessors,
                        /*persistent=*/true,
                        /*merges_pairs=*/false, Kernel::start_up};
    const Arguments a{p, Schedule::of(p, tiling, context.workspace.data)};
    simt::launch<Kernel>(context.stream, a.schedule.blocks, tile::StartsEarly<Arguments>{with_held_lengths(a)});
    merge_tile_parts(context.stream, a);
  });
}

}  // namespace

bool pairs_heads(const Problem& p) {
  return has_short_rows(p.head_size, p.k_cache.format.fp8) && p.kv_heads % 2 == 0 &&
         2 * likely_rows(p) <= tile::Atom::rows;
}

Variant sm80_decode_variant() {
  Variant variant;
  variant.name = "tile.decode";
  variant.shared_bytes = TileDecode<F16, 64, true, 1>::shared_bytes;
  variant.shared_bytes_for = shared_bytes;
  variant.declines = [](const Problem& p) { return declines(p); };
  variant.suits = [](const Problem& p, const DeviceInfo& /*device*/) {
    return is_mla(p) || likely_rows(p) <= tile::Atom::rows;
  };
  variant.workspace_bytes = Schedule::workspace_bytes;
  variant.launch = [](const Problem& p, const LaunchContext& context) { launch(p, context); };
  return variant;
}

}  // namespace anywarp::attention
