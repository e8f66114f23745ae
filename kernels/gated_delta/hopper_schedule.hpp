#pragma once

// Which rows of which sequences the blocks of Hopper's chunked kernel take, from lengths that they read on the device.

#include "kernels/gated_delta/hopper_stage.hpp"

namespace anywarp::gated_delta {

/// The sequences that are chunked, and their chunks.
struct alignas(16) Survey {
  int sequences, longest, total;

  /// By the whole block, with a place for each warp at `room`.
  template <int warps>
  static AW_DEVICE Survey of(const Problem& p, int room) {
    Survey own{};
    AW_ROLLED
    for (int index = simt::thread_index(); index < p.sequences.count; index += 32 * warps) {
      const int chunks = chunks_of(p.sequences.at<tile::GlobalMemory>(index));
      own = {own.sequences + lesser(chunks, 1), greater(own.longest, chunks), lesser(own.total + chunks, most_total)};
    }
    own = own.over_warp();
    if (tile::lane_index() == 0) simt::store_shared(room + 16 * tile::warp_index(), own);
    simt::barrier();
    return (tile::lane_index() < warps ? simt::load_shared<Survey>(room + 16 * tile::lane_index()) : Survey{})
        .over_warp();
  }

  static AW_DEVICE int chunks_of(const Sequence& own) {
    return is_chunked(own) ? ceil_div(own.length(), +chunk_tokens) : 0;
  }

  /// A block's consumer warpgroups. Two share a chunk's preparation and fill each other's waits, but take a third
  /// longer through a sequence. The results have the same bits.
  AW_DEVICE int groups(const Problem& p, int blocks) const {
    if (p.value_size % (2 * Stage::group_rows) != 0 || sequences == 0) return 1;
    const float mean = static_cast<float>(total) * reciprocal(static_cast<float>(sequences));
    const auto chunks_in_turn = [&](int rows) {
      const int waves = ceil_div(sequences * p.heads * (p.value_size / rows), blocks);
      return greater(static_cast<float>(longest), static_cast<float>(waves) * mean);
    };
    return 1.35F * chunks_in_turn(2 * Stage::group_rows) < chunks_in_turn(Stage::group_rows) ? 2 : 1;
  }

 private:
  static constexpr int most_total = INT32_MAX / 512;  // Of a thread.

  AW_DEVICE Survey over_warp() const {
    return {sm90::total_of_warp(sequences), static_cast<int>(sm90::greatest_of_warp(longest)),
            sm90::total_of_warp(total)};
  }
};

/// By a whole warp. Sequences that are longer than the mean go first, so that short ones fill the gaps at the end.
class WorkList {
 public:
  AW_DEVICE WorkList(const Problem& p, const Survey& survey, int rows)
      : p_(p),
        rows_(rows),
        parts_(p.value_size / rows),
        count_(survey.sequences * p.heads * parts_),
        mean_(survey.total / greater(survey.sequences, 1)) {}

  AW_DEVICE int count() const { return count_; }

  /// `number` is below `count`, and no less than at the last call.
  AW_DEVICE Work at(int number) {
    const int matrix = number / parts_, wanted = matrix / p_.heads;
    AW_ROLLED
    while (wanted >= before_ + __popc(taken_)) read_on();
    const int lane = tile::lane_index();
    const u32 earlier = __ballot_sync(~0U, before_ + __popc(taken_ << (31 - lane)) <= wanted);
    const auto of_owner = [&](int value) { return tile::Warp::of_lane(value, __popc(earlier)); };
    return {of_owner(own_.first),
            of_owner(own_.end),
            of_owner(own_.reads_slot ? own_.slot : -1),
            of_owner(own_.writes_slot ? own_.slot : -1),
            matrix % p_.heads,
            (number - matrix * parts_) * rows_};
  }

 private:
  /// Backwards, since servers put their prompts last in a batch.
  AW_DEVICE void read_on() {
    if (left_ <= 0) {
      left_ = p_.sequences.count;
      takes_longer_ = !takes_longer_;
    }
    const int index = left_ - 1 - tile::lane_index();
    own_ = p_.sequences.at<tile::GlobalMemory>(greater(index, 0));
    const int chunks = index >= 0 ? Survey::chunks_of(own_) : 0;
    before_ += __popc(taken_);
    taken_ = __ballot_sync(~0U, chunks > 0 && (chunks > mean_) == takes_longer_);
    left_ -= 32;
  }

  const Problem& p_;
  int rows_, parts_, count_, mean_;
  int left_ = 0;
  bool takes_longer_ = false;
  Sequence own_{};
  u32 taken_ = 0;   // A bit for each lane whose sequence is next in the list,
  int before_ = 0;  // after so many.
};

}  // namespace anywarp::gated_delta
