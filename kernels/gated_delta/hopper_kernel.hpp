#pragma once

// The chunked form in one persistent launch. Each chunk passes through a ring of stages: a warp claims work and loads
// it by TMA, a warpgroup finds its Gram matrix, one of several warps prepares its records, and one or two warpgroups
// scan it.
//
// Preparing slows the scan beside it by a third. So where SMs would be idle, a head has a cluster whose last block is
// a *helper*: that only prepares, and sends the records to the others, which only scan.

#include "kernels/gated_delta/gate_input.hpp"
#include "kernels/gated_delta/hopper_prepare.hpp"
#include "kernels/gated_delta/hopper_scan.hpp"
#include "kernels/gated_delta/hopper_schedule.hpp"

namespace anywarp::gated_delta {

struct ChunkedArguments {
  sm90::TensorMap k, q, v;
  Problem p;
  GateInput gates[4];  // In the order of `Problem::RawGates`.
  int blocks;
  Divisor cluster;  // Its blocks: 1, or a head's and their helper.
  int* counter;     // Of the works that were claimed. It starts at 0.
};

class ChunkedKernel {
  // Two warpgroups may scan, and the third multiplies. The last warp loads, and the three before it prepare. So do
  // three of the second warpgroup, unless that scans.
  static constexpr int warps = 16, multiplying_group = 2, most_preparers = 6, stages = 6, announced = 4;
  using Stages = sm90::Ring<stages>;
  using Works = sm90::Ring<announced>;

  static constexpr int diagonals_at = stages * Stage::bytes,
                       preparers_at = diagonals_at + stages * Gram::diagonal_bytes;
  static constexpr int outputs_at = preparers_at + most_preparers * WarpPreparer::room_bytes;
  static constexpr int works_at = outputs_at + 4 * Stage::most_groups * WarpgroupScan::room_bytes;
  static constexpr int survey_at = works_at + announced * sizeof(Work);
  static constexpr int stages_ring_at = survey_at + warps * sizeof(Survey);
  static constexpr int works_ring_at = stages_ring_at + Stages::shared_bytes;
  static constexpr int steps_at = works_ring_at + Works::shared_bytes;

 public:
  static constexpr int threads = 32 * warps, blocks_per_multiprocessor = 1, shared_bytes = steps_at + 16 * stages;

  static AW_DEVICE void run(const ChunkedArguments& a) {
    if (simt::thread_index() == 0) {
      for (const sm90::TensorMap* map : {&a.k, &a.q, &a.v}) sm90::prefetch_map(*map);
    }
    sm90::let_next_kernel_start();
    sm90::wait_for_earlier_kernels();
    const Survey survey = Survey::of<warps>(a.p, survey_at);
    const ChunkedKernel block(a, survey);
    if (simt::thread_index() == 0) block.init_barriers();
    simt::barrier();
    if (a.cluster > 1) sm90::cluster_barrier();

    // ptxas serialises wgmma in a branch that it cannot prove to be uniform.
    const int warp = tile::Warp::of_lane(tile::warp_index(), 0);
    if (warp < 4 * block.groups_) {
      sm90::take_registers<168>();
      block.scan(warp);
    } else if (warp / 4 == multiplying_group) {
      sm90::give_up_registers<64>();
      block.multiply(warp % 4);
    } else {
      sm90::give_up_registers<112>();
      // Each warp scheduler has a share of the preparers.
      const int turn = warp / 4 > multiplying_group ? warp % 4 : 10 - warp;
      if (warp == warps - 1) return block.load(survey);
      if (turn < block.preparers()) block.prepare(turn);
    }
  }

 private:
  AW_DEVICE ChunkedKernel(const ChunkedArguments& a, const Survey& survey) : a_(a) {
    const bool helps = simt::block_index() % a.cluster == helper();
    groups_ = tile::Warp::of_lane(a.cluster == 1 ? survey.groups(a.p, a.blocks) : helps ? 0 : 1, 0);
  }

  AW_DEVICE int helper() const { return a_.cluster - 1; }  // Its rank.
  AW_DEVICE bool is_helper() const { return groups_ == 0; }
  AW_DEVICE bool is_helped() const { return a_.cluster > 1 && !is_helper(); }
  AW_DEVICE int preparers() const { return is_helped() ? 0 : groups_ > 1 ? most_preparers / 2 : +most_preparers; }

  static AW_DEVICE sm90::Barrier multiplied(int stage) { return {ptx::shared_address(steps_at + 16 * stage)}; }
  static AW_DEVICE sm90::Barrier prepared(int stage) { return {ptx::shared_address(steps_at + 16 * stage + 8)}; }
  static AW_DEVICE int diagonal(int stage) { return diagonals_at + stage * Gram::diagonal_bytes; }
  static AW_DEVICE int record(const Works& works) { return works_at + works.stage() * int{sizeof(Work)}; }

  /// A helper's stage is free once the other blocks have scanned theirs, so its records then have a place to go.
  AW_DEVICE void init_barriers() const {
    for (int stage = 0; stage < stages; ++stage) {
      multiplied(stage).init(4 * sm90::warp_arrivals);
      prepared(stage).init((is_helped() ? 4 : 1) * sm90::warp_arrivals);
    }
    Works(works_ring_at).init(4 * groups_ + 4 + preparers());
    Stages(stages_ring_at).init(4 * (is_helper() ? helper() : groups_));
  }

  /// By a whole warp. It returns no tokens after the last.
  static AW_DEVICE Work next(Works& works) {
    works.wait_filled();
    auto work = simt::load_shared<Work>(record(works));
    for (int* field : {&work.first, &work.end, &work.head}) *field = tile::Warp::of_lane(*field, 0);
    works.release(works.stage());
    works.advance();
    return work;
  }

  /// A cluster has one work for each block that scans, and its helper loads the first of those.
  AW_DEVICE int first_work() const {
    const int block = simt::block_index();
    return a_.cluster == 1 ? block : block / a_.cluster * helper() + (is_helper() ? 0 : block % a_.cluster);
  }
  AW_DEVICE int claim(int count) const {
    if (a_.cluster > 1) return count;
    return a_.blocks + tile::Warp::of_lane(tile::lane_index() == 0 ? sm90::take_ticket(a_.counter, count) : 0, 0);
  }

  AW_DEVICE void load(const Survey& survey) const {
    WorkList list(a_.p, survey, greater(groups_, 1) * Stage::group_rows);
    Works works(works_ring_at);
    Stages ring(stages_ring_at);
    AW_ROLLED
    for (int number = first_work(); number < list.count(); number = claim(list.count())) {
      const Work work = list.at(number);
      works.send(record(works), work);
      AW_ROLLED
      for (int line = tile::lane_index(); work.source >= 0 && line < 4 * groups_ * Stage::group_rows; line += 32)
        sm90::prefetch_line(a_.p.state.row(work.source, work.head, work.row + line / 4) + line % 4 * 32);
      AW_ROLLED
      for (int chunk = 0; chunk < work.chunks(); ++chunk, ring.advance()) {
        const sm90::Barrier filled = ring.wait_free();
        if (sm90::elect_one()) load_chunk(work, work.token(chunk), ring.stage() * Stage::bytes, filled);
        __syncwarp();
        if (chunk >= preparers()) continue;  // They fetch later gates a turn ahead.
        sm90::prefetch_line(a_.gates[0].at(work.own_token(chunk), work.head));
        sm90::prefetch_line(a_.gates[1].at(work.own_token(chunk), work.head));
      }
    }
    works.send(record(works), Work{});
    // A helper must outlive the others' last signals to its barriers.
    for (int stage = 0; is_helper() && stage < stages; ++stage, ring.advance()) ring.wait_free();
  }

  AW_DEVICE void load_chunk(const Work& work, int token, int base, sm90::Barrier filled) const {
    const auto policy = sm90::CachePolicy::of(sm90::Eviction::normal);
    const int key_head = work.head / a_.p.group;
    filled.arrive_expecting(is_helped() ? Stage::bytes - Stage::box_bytes
                                        : Stage::values_at + groups_ * Stage::box_bytes);
    AW_UNROLL
    for (int box = 0; box < 2; ++box) {
      const int half = base + box * Stage::half_bytes, values = base + Stage::values_at + box * Stage::box_bytes;
      sm90::load_box(half, {a_.k, token, 64 * box, key_head}, filled, policy);
      sm90::load_box(half + Stage::box_bytes, {a_.q, token, 64 * box, key_head}, filled, policy);
      if (box < groups_) sm90::load_box(values, {a_.v, token, work.row + 64 * box, work.head}, filled, policy);
    }
  }

  AW_DEVICE void multiply(int warp) const {
    Works works(works_ring_at);
    Stages ring(stages_ring_at);
    AW_ROLLED
    for (Work work = next(works); work.chunks() > 0; work = next(works)) {
      AW_ROLLED
      for (int chunk = 0; chunk < work.chunks(); ++chunk, ring.advance()) {
        const int base = ring.stage() * Stage::bytes;
        ring.wait_filled();
        if (work.live(chunk) < chunk_tokens) Stage::zero_dead_tokens(base, work.live(chunk));
        // wgmma sees a helper's records only after a fence.
        is_helped() ? sm90::publish_shared_writes() : Gram::multiply(base, diagonal(ring.stage()), warp);
        sm90::arrive_as_warp(is_helped() ? prepared(ring.stage()) : multiplied(ring.stage()));
      }
    }
  }

  AW_DEVICE void prepare(int turn) const {
    const int room = preparers_at + turn * WarpPreparer::room_bytes;
    Works works(works_ring_at);
    Stages ring(stages_ring_at);
    ring.advance(turn);
    int chunk = turn;
    AW_ROLLED
    for (Work work = next(works); work.chunks() > 0; chunk -= work.chunks(), work = next(works)) {
      const auto fetch_gates = [&](int own) {
        const auto gate = [&](int i) {
          return a_.gates[i].load(work.own_token(lesser(own, work.chunks() - 1)), work.head);
        };
        return Problem::RawGates{{gate(0)}, {gate(1)}, {gate(2)}, {gate(3)}};
      };
      Problem::RawGates raw = fetch_gates(chunk);
      AW_ROLLED
      for (; chunk < work.chunks(); chunk += preparers(), ring.advance(preparers())) {
        const Gates gates = position() < work.live(chunk) ? a_.p.gates<BF16>(raw) : Gates{};
        raw = fetch_gates(chunk + preparers());
        multiplied(ring.stage()).wait(ring.parity());
        WarpPreparer::run(a_.p, gates, ring.stage() * Stage::bytes, diagonal(ring.stage()), room);
        is_helper() ? send_records(ring) : sm90::arrive_as_warp(prepared(ring.stage()));
      }
    }
  }

  AW_DEVICE void send_records(const Stages& ring) const {
    const int first = ring.stage() * Stage::bytes + Stage::records_at + 16 * position();
    __syncwarp();
    AW_ROLLED
    for (int rank = 0; rank < helper(); ++rank) {
      const u32 target = sm90::address_in_block(ptx::shared_address(first), rank);
      const u32 signal = sm90::address_in_block(ring.full(ring.stage()).address, rank);
      AW_UNROLL
      for (int at = 0; at < record_pieces * Stage::piece_bytes; at += Stage::piece_bytes) {
        const auto piece = simt::load_shared<Chunk>(first + at);
        const float floats[] = {element<float>(piece, 0), element<float>(piece, 1), element<float>(piece, 2),
                                element<float>(piece, 3)};
        sm90::send_floats(target + at, floats, signal);
      }
    }
  }

  AW_DEVICE void scan(int warp) const {
    Works works(works_ring_at);
    Stages ring(stages_ring_at);
    const auto acquire = [&] {
      prepared(ring.stage()).wait(ring.parity());
      return ring.stage() * Stage::bytes;
    };
    const auto release = [&] {
      ring.release(ring.stage());
      if (is_helped() && tile::lane_index() < sm90::warp_arrivals) ring.drained().arrive_in_block(helper());
      ring.advance();
    };
    AW_ROLLED
    for (Work work = next(works); work.chunks() > 0; work = next(works))
      WarpgroupScan::run(a_.p, work, acquire, release, warp, outputs_at + warp * WarpgroupScan::room_bytes);
  }

  const ChunkedArguments& a_;
  int groups_;  // Of the warpgroups that scan.
};

}  // namespace anywarp::gated_delta
