#include <cstring>

#include "core/fail.hpp"
#include "isa/pending.hpp"
#include "isa/sm90.hpp"

namespace anywarp::sm90 {
namespace {

struct Transfer {
  MapShape shape;
  int row, col, group, offset, stack;

  static Transfer of(const Box& box, int offset, int stack = 0) {
    Transfer transfer{{}, box.row, box.col, box.group, offset, stack};
    std::memcpy(&transfer.shape, &box.map, sizeof(MapShape));
    const int alignment = transfer.shape.swizzled ? 8 * transfer.shape.box_bytes : 128;
    if (offset % alignment != 0 || box.col * transfer.shape.element_bytes % 16 != 0) {
      emulator::fault(fmt::format("misaligned box: column {} at shared byte {}", box.col, offset));
    }
    return transfer;
  }

  /// Calls `function(shared offset, global address, bytes inside the matrix)` for each chunk of the box.
  template <class Function>
  void for_each_chunk(Function function) const {
    const auto row_bytes = static_cast<i64>(shape.extents[0]) * shape.element_bytes;
    for (int at = 0; at < shape.box_rows * shape.box_bytes; at += 16) {
      const std::uint64_t own_row = row + at / shape.box_bytes;
      const i64 byte = i64{col} * shape.element_bytes + at % shape.box_bytes;
      const bool inside = own_row < shape.extents[1] && static_cast<std::uint64_t>(group) < shape.extents[2] &&
                          static_cast<std::uint64_t>(stack) < shape.extents[3] && byte < row_bytes;
      const int swizzled = (offset + at) ^ ((offset + at) >> 3 & (shape.swizzled ? shape.box_bytes - 16 : 0));
      function(swizzled,
               inside ? static_cast<char*>(shape.data) + stack * shape.pitches[2] + group * shape.pitches[1] +
                            own_row * shape.pitches[0] + byte
                      : nullptr,
               inside ? static_cast<int>(lesser<i64>(row_bytes - byte, 16)) : 0);
    }
  }
};

void load_into(int rank, int offset, const Box& box, Barrier filled, int stack = 0) {
  Transfer::of(box, offset, stack).for_each_chunk([&](int place, const char* address, int bytes) {
    unsigned char chunk[16] = {};
    if (bytes == 16) emulator::load_global(address, chunk, 16);
    for (int i = 0; bytes < 16 && i < bytes; ++i) emulator::load_global(address + i, chunk + i, 1);
    Barrier{address_in_block(filled.address, rank)}.deliver(address_in_block(place, rank), chunk, 16);
  });
}

emulator::Pending<Transfer>& own_stores() { return emulator::Pending<Transfer>::of(emulator::cluster_thread()); }

}  // namespace

TensorMap encode_map(const MapShape& shape) {
  if (shape.box_rows < 1 || shape.box_rows > 256)
    fail("emulator: a box has {} rows; it may have 1 to 256", shape.box_rows);
  TensorMap map{};
  std::memcpy(&map, &shape, sizeof shape);
  return map;
}

void load_box(int offset, const Box& box, Barrier filled, CachePolicy /*policy*/) {
  load_into(rank_in_cluster(), offset, box, filled);
}

void load_box(int offset, const Box& box, int stack, Barrier filled, CachePolicy /*policy*/) {
  load_into(rank_in_cluster(), offset, box, filled, stack);
}

void load_box_for_pair(int offset, const Box& box, Barrier filled, CachePolicy /*policy*/) {
  for (const int rank : {0, 1}) load_into(rank, offset, box, filled);
}

void load_bytes(int offset, const void* address, int bytes, Barrier filled, CachePolicy /*policy*/) {
  if ((offset | bytes) % 16 != 0) emulator::fault(fmt::format("misaligned copy: {} bytes to {}", bytes, offset));
  for (int at = 0; at < bytes; at += 16) {
    unsigned char chunk[16];
    emulator::load_global(static_cast<const char*>(address) + at, chunk, 16);
    filled.deliver(ptx::shared_address(offset + at), chunk, 16);
  }
}

void store_box(const Box& box, int offset) { own_stores().add(Transfer::of(box, offset)); }
void commit_stores() { own_stores().commit(); }

void finish_stores(int pending) {
  own_stores().finish(pending, [](const Transfer& transfer) {
    transfer.for_each_chunk([](int place, char* address, int bytes) {
      if (bytes > 0) emulator::store_global(address, emulator::ordered_memory::read(place, 16), 16);
    });
  });
}

}  // namespace anywarp::sm90
