#pragma once

// How queries, keys and values reach shared memory. Aligned chunks are copied between `start` and `finish`, while the
// MMAs run, and anything else is gathered in `finish`. A thread copies fp8 to where its halves belong, and converts it
// there.

#include "backends/fp8_halves.hpp"
#include "backends/tile/shared_tile.hpp"
#include "kernels/attention/unit.hpp"

namespace anywarp::attention {

/// What the main loop needs to know of a block.
struct BlockNote {
  KeyRange live;
  int key_pitch, value_pitch;  // The formats' `copied_pitch`, which is all that the usual path needs of them.
  int element_bytes;           // 0 for new keys, which are halves.
  int masked;
  int along_tokens;
  float key_scale;

  AW_DEVICE bool is_cached() const { return element_bytes != 0; }
  AW_DEVICE bool is_fp8() const { return element_bytes == 1; }
};

/// The addresses of a few blocks' keys and values, so that the page table is read once for each key, and their notes.
template <int keys, int threads>
class KeyTable {
 public:
  /// How many blocks are entered at a time. Beside fast products, threads without a key would be missed.
  static constexpr int span = tile::has_async_copies && threads >= 2 * keys ? 2 : 1, places = 2 * span;
  // Padded, so that every second, fourth or eighth entry lie in different banks.
  static constexpr int list_bytes = 8 * (keys + keys / 16), notes = 2 * places * list_bytes,
                       flags = notes + 32 * places, warps = threads / tile::lanes,
                       shared_bytes = flags + 16 * ceil_div(warps, 4);

  /// Addresses are kept as distances from `origin`, a kernel's argument. A compiler would not know that a pointer from
  /// shared memory is to global memory.
  AW_DEVICE KeyTable(int base, const char* origin) : base_(base), origin_(origin) {}

  /// For the blocks from `first` to the end of its span, of `block_keys` each.
  AW_DEVICE void start(const Problem& p, const Unit& unit, int first, int block_keys) {
    for_each_own(unit, first, block_keys, [&](int pass, int /*index*/, const KeyBlock& block, int key) {
      pages_[pass] = page_of<tile::GlobalMemory>(p, unit, block, block.nearest_live(key)).low;
    });
  }

  AW_DEVICE void finish(const Problem& p, const Unit& unit, int first, int block_keys) {
    for_each_own(unit, first, block_keys, [&](int pass, int index, const KeyBlock& block, int key) {
      // An i64 is read again, since its high word would take a register through the MMAs.
      const int page = p.has_wide_table ? page_of<tile::GlobalMemory>(p, unit, block, block.nearest_live(key)).value()
                                        : +pages_[pass];
      lacks_page_ |= lacks_page(p, block, page);
      const KeyAddresses addresses = addresses_of(p, unit, block, block.nearest_live(key), page);
      simt::store_shared(offset(index, 0, key), distance(addresses.key));
      simt::store_shared(offset(index, 1, key), distance(addresses.value));
      if (key > 0) return;
      note(index).store({{block.begin - block.first, block.end - block.first},
                         p.key_format(block.cached).copied_pitch,
                         p.value_format(block.cached).copied_pitch,
                         !block.cached          ? 0
                         : p.k_cache.format.fp8 ? 1
                                                : 2,
                         unit.needs_mask(block, keys),
                         block.cached && p.values_run_along_tokens,
                         block.cached ? p.k_scale.at<tile::GlobalMemory>(unit.head) : 1});
    });
  }

  /// Whether any block had a page that the cache lacks. Once, by all threads.
  AW_DEVICE bool lacked_page() const {
    const bool in_warp = simt::any_lane(lacks_page_);
    if (tile::lane_index() == 0) simt::store_shared(base_ + flags + 4 * tile::warp_index(), in_warp ? 1 : 0);
    simt::barrier();
    int any = 0;
    AW_UNROLL
    for (int warp = 0; warp < warps; ++warp) any |= simt::load_shared<int>(base_ + flags + 4 * warp);
    return any != 0;
  }

  AW_DEVICE tile::SharedRecord<BlockNote> note(int index) const {
    return {base_ + notes + 32 * (index & (places - 1))};
  }

  /// Of block `index`.
  AW_DEVICE const char* key(int index, int key) const {
    return origin_ + simt::load_shared<i64>(offset(index, 0, key));
  }
  AW_DEVICE const char* value(int index, int key) const {
    return origin_ + simt::load_shared<i64>(offset(index, 1, key));
  }

 private:
  static constexpr int passes = ceil_div(keys, threads);

  template <class Function>
  static AW_DEVICE void for_each_own(const Unit& unit, int first, int block_keys, Function function) {
    AW_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const u32 entry = pass * threads + simt::thread_index();
      const int index = (first & -span) + (span > 1 ? static_cast<int>(entry / keys) : 0);
      if ((keys % threads == 0 || entry < span * keys) && (span == 1 || (index >= first && index < unit.end_block)))
        function(pass, index, unit.block(index, block_keys), entry % keys);
    }
  }

  AW_DEVICE int offset(int index, int list, u32 key) const {
    return base_ + ((index & (places - 1)) * 2 + list) * list_bytes + static_cast<int>(8 * (key + key / 16));
  }

  AW_DEVICE i64 distance(const char* address) const {
    return static_cast<i64>(reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(origin_));
  }

  int base_;
  const char* origin_;
  int pages_[passes] = {};
  bool lacks_page_ = false;
};

/// Copies through registers are never skipped: AMD's compiler would then wait for each as soon as it was made. Those
/// that are not wanted load a `spare` chunk, which is the workspace's first.
inline constexpr bool always_loads = !tile::has_async_copies;

/// Each thread's own chunks of a tile, once each has become the chunk of fp8 that holds its eight elements.
template <class T, int threads, class Tile>
AW_DEVICE void convert_fp8(const Tile& tile, bool is_fnuz) {
  using Share = tile::TileShare<Tile, threads>;
  // As many at a time as there are registers for: with few warps, each batch's latency counts in full.
  constexpr int whole_passes = Tile::rows % Share::row_step == 0 ? +Share::passes : 1;
  constexpr int batch = lesser(whole_passes & -whole_passes, tile::has_async_copies ? 8 : 2);
  AW_ROLLED
  for (int row = Share::first_row(); row < Tile::rows; row += batch * Share::row_step) {
    const auto offset = [&](int i) { return tile.offset(row + i * Share::row_step, Share::chunk()); };
    std::uint64_t bytes[batch];
    AW_UNROLL
    for (int i = 0; i < batch; ++i) bytes[i] = simt::load_shared<std::uint64_t>(offset(i) + Share::chunk() % 2 * 8);
    const auto convert = [&](bool fnuz) {
      AW_UNROLL
      for (int i = 0; i < batch; ++i) simt::store_shared(offset(i), halves_of_fp8<T>(bytes[i], fnuz));
    };
    is_fnuz ? convert(true) : convert(false);
  }
}

/// Rows of fp8, of which a thread takes whole chunks and makes two of each. Two asynchronous copies of one chunk would
/// be fetched each on its own, and decoding would take longer than with halves.
template <class T, class Tile, int threads>
struct Fp8Rows {
  using Share = tile::TileShare<tile::SharedTile<Tile::rows, 8 * Tile::chunks>, threads>;

  static AW_DEVICE int offset(const Tile& tile, int pass) {
    return Share::row_step % 8 == 0 ? tile.offset(pass * Share::row_step, 0, Share::first_row(), 2 * Share::chunk())
                                    : tile.offset(Share::row(pass), 2 * Share::chunk());
  }

  template <class VectorOf>
  static AW_DEVICE void start(const Tile& tile, int pitch, int pieces, VectorOf vector_of) {
    const i64 own = i64{lesser(Share::chunk(), (pieces - 1) / 2)} * pitch;
    const char* sources[Share::passes] = {};
    Share::for_each_pass([&](int pass, int row) { sources[pass] = vector_of(row) + own; });
    Share::for_each_pass([&](int pass, int /*row*/) {
      tile::Copies<threads>{}.start(0, offset(tile, pass), sources[pass], 2 * Share::chunk() < pieces);
    });
  }

  static AW_DEVICE void convert(const Tile& tile, bool is_fnuz) {
    constexpr int batch = Share::passes % 4 == 0 ? 4 : Share::passes % 2 == 0 ? 2 : 1;
    AW_ROLLED
    for (int first = 0; first < Share::passes && Share::takes_part(first); first += batch) {
      Chunk bytes[batch];
      AW_UNROLL
      for (int i = 0; i < batch; ++i) bytes[i] = simt::load_shared<Chunk>(offset(tile, first + i));
      const auto convert_all = [&](bool fnuz) {
        AW_UNROLL
        for (int i = 0; i < 2 * batch; ++i) {
          const Chunk& own = bytes[i / 2];
          const std::uint64_t eight = own.word[i % 2 * 2] | std::uint64_t{own.word[i % 2 * 2 + 1]} << 32;
          simt::store_shared(offset(tile, first + i / 2) ^ 16 * (i % 2), halves_of_fp8<T>(eight, fnuz));
        }
      };
      is_fnuz ? convert_all(true) : convert_all(false);
    }
  }
};

/// A tile with one vector in each row. `vector_of(row)` gives its address; chunks from `pieces` on become zeros.
/// `pitch` is their format's `copied_pitch`.
template <class T, class Tile, int threads>
struct VectorRows : tile::TileShare<Tile, threads> {
  using Share = tile::TileShare<Tile, threads>;

  template <class Copies, class VectorOf>
  static AW_DEVICE void start(Copies& copies, const Tile& tile, int pitch, bool is_fp8, int pieces, VectorOf vector_of,
                              const char* spare) {
    if (!always_loads && pitch == 0) return;
    if constexpr (!always_loads) {
      if (is_fp8) return Fp8Rows<T, Tile, threads>::start(tile, pitch, pieces, vector_of);
    }
    const i64 own = i64{lesser(Share::chunk(), pieces - 1) >> (is_fp8 ? 1 : 0)} * pitch;
    // Addresses first, as many as there are registers for: a read of shared memory between two asynchronous copies
    // stalls the second.
    constexpr int batch = !always_loads && Tile::chunks > 16 ? lesser(+Share::passes, 8) : +Share::passes;
    AW_UNROLL
    for (int first = 0; first < Share::passes; first += batch) {
      const char* sources[batch];
      AW_UNROLL
      for (int i = 0; i < batch; ++i) sources[i] = spare;
      if (pitch != 0) {
        AW_UNROLL
        for (int i = 0; i < batch; ++i) {
          if (Share::takes_part(first + i)) sources[i] = vector_of(Share::row(first + i)) + own;
        }
      }
      AW_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (!always_loads && !Share::takes_part(first + i)) continue;
        copies.start(first + i, Share::offset(tile, first + i), sources[i], always_loads || Share::chunk() < pieces);
      }
    }
  }

  template <class Copies, class VectorOf>
  static AW_DEVICE void finish(Copies& copies, const Tile& tile, int pitch, const VectorFormat& format, int pieces,
                               VectorOf vector_of) {
    Share::for_each_pass([&](int pass, int row) { copies.finish(pass, tile.offset(row, Share::chunk())); });
    if (pitch != 0 && format.fp8) {
      Copies::template wait<0>();
      always_loads ? convert_fp8<T, threads>(tile, format.fnuz) : Fp8Rows<T, Tile, threads>::convert(tile, format.fnuz);
    }
    if (pitch != 0 && (!always_loads || Share::chunk() < pieces)) return;
    AW_ROLLED
    for (int row = Share::first_row(); row < Tile::rows; row += Share::row_step) {
      simt::store_shared(
          tile.offset(row, Share::chunk()),
          Share::chunk() < pieces ? format.gather<T, tile::GlobalMemory>(vector_of(row), Share::chunk()) : Chunk{});
    }
  }
};

/// A tile of keys in the split layout's own order, in which one chunk of successive keys is contiguous. An asynchronous
/// copy that scatters neighbouring chunks over rows fetches each on its own, and decoding is then a quarter slower.
template <int keys, int chunks, int threads>
struct KeysByChunk {
  AW_DEVICE int offset(int key, int chunk, int own_key, int own_chunk) const {
    return simt::opaque(16 * (own_chunk * keys + own_key)) + 16 * (chunk * keys + key);
  }

  template <class KeyOf>
  AW_DEVICE void start(int pitch, int pieces, KeyOf key_of) const {
    constexpr int run = 16, chunk_step = threads / run;
    const int own_key = simt::thread_index() & (run - 1);
    const int own_chunk = simt::thread_index() / run;
    const char* sources[keys / run];
    AW_UNROLL
    for (int i = 0; i < keys / run; ++i) sources[i] = key_of(own_key + i * run);
    AW_UNROLL
    for (int first = 0; first < chunks; first += chunk_step) {
      const int chunk = first + own_chunk;
      if (chunk >= chunks) break;
      AW_UNROLL
      for (int i = 0; i < keys / run; ++i) {
        tile::Copies<threads>{}.start(0, offset(i * run, first, own_key, own_chunk),
                                      sources[i] + i64{lesser(chunk, pieces - 1)} * pitch, chunk < pieces);
      }
    }
  }
};

/// A block's values. The tile has a row for each element of the head when the cache already lies that way, or when
/// the backend cannot transpose as it loads, or must rescale each element's row; otherwise it has a row for each key.
///
/// Dead values become zeros: they may hold NaN, and 0 · NaN is NaN, so masking the scores is not enough.
template <class T, int head, int keys, int threads>
class ValueCopy {
 public:
  using ByKey = tile::SharedTile<keys, 2 * head>;
  using ByElement = tile::SharedTile<head, 2 * keys>;

 private:
  using Along = VectorRows<T, ByKey, threads>;
  using Across = tile::TileShare<ByElement, threads>;
  static constexpr bool transposes = !tile::Atom::has_matrix_loads || !std::is_same_v<tile::Unit<T>, T>;

  // To transpose, a thread takes one chunk of each of a run of keys. Neighbours take neighbouring runs, and so store
  // along a row of the tile.
  static constexpr int run = keys >= 64 && (Along::passes >= 4 || keys > 2 * threads) ? 4 : 2, runs = keys / run;
  static constexpr int run_passes = ceil_div(runs * ByKey::chunks, threads);
  static_assert(!transposes || threads % runs == 0);
  static constexpr int count = greater(Across::passes, transposes ? run* run_passes : Along::passes);

 public:
  using Copies = tile::Copies<count>;

  AW_DEVICE ValueCopy(Copies& copies, const Problem& p, const BlockNote& block, int pieces, int base)
      : copies_(copies),
        format_(p.value_format(block.is_cached())),
        live_(block.live),
        pieces_(pieces),
        base_(base),
        pitch_(block.value_pitch),
        along_tokens_(block.along_tokens != 0) {}

  AW_DEVICE bool by_element() const { return transposes || along_tokens_; }

  template <class ValueOf>
  AW_DEVICE void start(ValueOf value_of, const char* spare) {
    if constexpr (transposes) {
      const char* sources[count];
      if (along_tokens_) {
        const char* first = first_along_tokens(value_of);
        AW_UNROLL
        for (int i = 0; i < count; ++i)
          sources[i] = first + lesser(Across::row(i), 8 * pieces_ - 1) * format_.element_pitch;
      } else {
        AW_UNROLL
        for (int i = 0; i < count; ++i) {
          sources[i] = value_of(first_of_run() + i % run) +
                       (lesser(run_chunk(i / run), pieces_ - 1) >> (format_.fp8 ? 1 : 0)) * format_.chunk_pitch;
        }
      }
      AW_UNROLL
      for (int i = 0; i < count; ++i) copies_.start(i, 0, along_tokens_ || pitch_ != 0 ? sources[i] : spare, true);
    } else if (along_tokens_) {
      const char* address = first_along_tokens(value_of) + Across::first_row() * format_.element_pitch;
      Across::for_each_pass([&](int pass, int row) {
        copies_.start(pass, Across::offset(ByElement{base_}, pass), address, row < 8 * pieces_);
        address += Across::row_step * format_.element_pitch;
      });
    } else {
      Along::start(copies_, ByKey{base_}, pitch_, format_.fp8, pieces_, value_of, spare);
    }
  }

  template <class ValueOf>
  AW_DEVICE void finish(ValueOf value_of) {
    Copies::template wait<0>();
    if (along_tokens_) {
      Across::for_each_pass(
          [&](int pass, int row) { copies_.finish(pass, ByElement{base_}.offset(row, Across::chunk())); });
      if (format_.fp8) convert_fp8<T, threads>(ByElement{base_}, format_.fnuz);
      if (!all_live()) zero_dead_columns();
    } else if constexpr (!transposes) {
      Along::finish(copies_, ByKey{base_}, pitch_, format_, pieces_, value_of);
      // A dead row repeats a live one, which in fp8 cannot be infinite.
      if (!all_live() && !format_.fp8) zero_dead_rows();
    } else if (pitch_ != 0) {
      AW_UNROLL
      for (int pass = 0; pass < run_passes; ++pass) {
        store_transposed(pass, [&](int i) {
          const Chunk held = copies_.held[run * pass + i];
          if (!format_.fp8) return held;
          const bool second = run_chunk(pass) % 2 == 1;
          return halves_of_fp8<T>(
              (second ? +held.word[2] : +held.word[0]) | std::uint64_t{second ? +held.word[3] : +held.word[1]} << 32,
              format_.fnuz);
        });
      }
    } else {
      AW_ROLLED
      for (int pass = 0; pass < run_passes; ++pass) {
        store_transposed(pass, [&](int i) {
          return format_.gather<T, tile::GlobalMemory>(value_of(first_of_run() + i),
                                                       lesser(run_chunk(pass), pieces_ - 1));
        });
      }
    }
  }

 private:
  /// The table's entry is for the nearest live key, which lies in this thread's chunk if any does.
  template <class ValueOf>
  AW_DEVICE const char* first_along_tokens(ValueOf value_of) const {
    const int key = 8 * Across::chunk();
    return value_of(key) - (greater(lesser(key, live_.end - 1), live_.begin) << (format_.fp8 ? 0 : 1) & 15);
  }

  AW_DEVICE bool all_live() const { return live_.begin == 0 && live_.end == keys; }

  static AW_DEVICE int first_of_run() { return (simt::thread_index() & (runs - 1)) * run; }
  static AW_DEVICE int run_chunk(int pass) {
    return static_cast<int>(static_cast<u32>(pass * threads + simt::thread_index()) / runs);
  }

  template <class ChunkOf>
  AW_DEVICE void store_transposed(int pass, ChunkOf chunk_of) const {
    if (runs * ByKey::chunks % threads != 0 && run_chunk(pass) >= ByKey::chunks) return;
    Chunk chunks[run];
    AW_UNROLL
    for (int i = 0; i < run; ++i) chunks[i] = chunk_of(i);
    if (!all_live()) {
      AW_UNROLL
      for (int i = 0; i < 4 * run; ++i) chunks[i / 4].word[i % 4] &= live_.holds(first_of_run() + i / 4) ? ~0U : 0U;
    }
    // Rows of 32 or 64 bytes fill only some of the banks, so the lanes of the next chunks start on other rows.
    const int flip = run_chunk(pass) & (keys == 16 ? 3 : keys == 32 ? 1 : 0);
    AW_UNROLL
    for (int i = 0; i < 8; ++i) {
      const auto word = [&](int key) {
        // By a mask, since clang would make a choice an index, and put the chunks on the stack.
        const u32 own = chunks[key].word[i / 2];
        return own ^ ((own ^ chunks[key].word[i / 2 ^ 1]) & -static_cast<u32>(flip >> 1));
      };
      const auto pair = [&](int key) { return pick_halves(word(key), word(key + 1), (i ^ flip) & 1); };
      const int offset =
          ByElement{base_}.offset(8 * run_chunk(pass) + (i ^ flip), first_of_run() / 8) + first_of_run() % 8 * 2;
      if constexpr (run == 2) {
        simt::store_shared(offset, pair(0));
      } else {
        simt::store_shared(offset, pair(0) | std::uint64_t{pair(2)} << 32);
      }
    }
  }

  /// The low or the high half of each word.
  static AW_DEVICE u32 pick_halves(u32 first, u32 second, int high) {
    return high != 0 ? first >> 16 | (second & 0xffff0000U) : (first & 0xffffU) | second << 16;
  }

  AW_DEVICE void zero_dead_rows() const {
    AW_ROLLED
    for (int row = Along::first_row(); row < keys; row += Along::row_step) {
      if (!live_.holds(row)) simt::store_shared(ByKey{base_}.offset(row, Along::chunk()), Chunk{});
    }
  }

  AW_DEVICE void zero_dead_columns() const {
    AW_ROLLED
    for (int row = Across::first_row(); row < head; row += Across::row_step) {
      const KeyRange own{live_.begin - 8 * Across::chunk(), live_.end - 8 * Across::chunk()};
      simt::store_shared(ByElement{base_}.offset(row, Across::chunk()),
                         own.of(ByElement{base_}.load(row, Across::chunk())));
    }
  }

  Copies& copies_;
  VectorFormat format_;
  KeyRange live_;
  int pieces_;
  int base_;
  int pitch_;
  bool along_tokens_;
};

}  // namespace anywarp::attention
