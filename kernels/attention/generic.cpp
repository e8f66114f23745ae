#include "backends/kokkos/loads.hpp"
#include "kernels/attention/merge.hpp"
#include "kernels/tiers.hpp"

namespace anywarp {
namespace attention {

using generic::on_gpu;
using generic::Pack;
using generic::pack_width;
using generic::Team;

/// One team a unit. Both products take 64 x 64 floats from scratch memory, so the head is covered in
/// slices.
template <class T>
struct GenericKernel {
  static constexpr int side = 64, slices = 4, slice_pieces = side / 8;
  // A patch is the sums that stay in registers through a product. A GPU thread has one; the CPU's takes all in turn.
  static constexpr int patch_rows = 4, patch_packs = 4, patch_columns = patch_packs * pack_width;
  using Patch = Pack[patch_rows][patch_packs];
  static constexpr int patches_across = side / patch_columns, patches = side / patch_rows * patches_across;
  static constexpr int team_size = on_gpu ? patches : 1, vector_length = 1, own_patches = patches / team_size;

  struct alignas(64) Scratch {
    float left[side][side + (on_gpu ? 4 : 0)];  // Queries, then weights. Padded, since a thread reads along each row.
    float right[side][side];                    // Keys by element, then values by key.
    KeyAddresses keys[side];                    // Null in a page that the cache lacks.
    const char* queries[side];
    SoftmaxState seen[side];
    float kept[side];  // What each row's sums are multiplied by before the next block's are added.
  };
  static constexpr int scratch_bytes = generic::TeamShared<Scratch>::scratch_bytes;

  Arguments a;

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    const Problem& p = a.problem;
    const Unit unit = only_unit<PlainMemory, OneLane>(a, team.league_rank());
    if (unit.sequence.is_bad()) mark_bad_lengths<PlainMemory>(p, unit.sequence, unit.head, team.team_rank(), team_size);
    if (unit.rows == 0) return;
    generic::TeamShared<Scratch> shared;
    Scratch& scratch = shared.of(team);
    for (int column = 0; column < p.value_size; column += slices * side) attend(team, scratch, unit, column);
  }

 private:
  /// For as many columns of the output as the accumulator holds, from `column` on.
  KOKKOS_INLINE_FUNCTION void attend(const Team& team, Scratch& scratch, const Unit& unit, int column) const {
    const Problem& p = a.problem;
    share(team, side, [&](int row) {
      scratch.queries[row] = row < unit.live_rows ? unit.query(p, row) : nullptr;
      scratch.seen[row] = {lowest_float, 0};
    });
    Patch output[slices][own_patches] = {};
    for (int index = unit.first_block; index < unit.end_block; ++index) {
      const KeyBlock block = unit.block(index, side);
      share(team, side, [&](int key) {
        const int position = block.nearest_live(key);
        const int page = page_of<PlainMemory>(p, unit, block, position).value();
        scratch.keys[key] = lacks_page(p, block, page) ? KeyAddresses{} : addresses_of(p, unit, block, position, page);
      });
      multiply_keys(team, scratch, unit, block);
      share(team, unit.live_rows, [&](int row) { weigh(scratch, unit, block, row); });
      add_values(team, scratch, unit, block, column, output);
    }
    for_each_slice(column, [&](int slice) {
      for_each_patch(team, unit.rows, [&](int own, int first_row, int first_column) {
        store(scratch, unit, output[slice][own], first_row, column + slice * side + first_column);
      });
    });
  }

  /// Calls `function` for each index below `count`, and waits for the team.
  template <class Function>
  static KOKKOS_INLINE_FUNCTION void share(const Team& team, int count, Function function) {
    for (int index = team.team_rank(); index < count; index += team_size) function(index);
    team.team_barrier();
  }

  template <class Function>
  static KOKKOS_INLINE_FUNCTION void for_each_patch(const Team& team, int rows, Function function) {
    for (int own = 0; own < own_patches; ++own) {
      const int patch = own * team_size + team.team_rank();
      const int first_row = patch / patches_across * patch_rows;
      if (first_row < rows) function(own, first_row, patch % patches_across * patch_columns);
    }
    team.team_barrier();
  }

  template <class Function>
  static KOKKOS_INLINE_FUNCTION void for_each_pack(Function function) {
    AW_UNROLL_EVERYWHERE
    for (int i = 0; i < patch_rows * patch_packs; ++i) function(i / patch_packs, i % patch_packs);
  }

  template <class Function>
  KOKKOS_INLINE_FUNCTION void for_each_slice(int column, Function function) const {
    AW_UNROLL
    for (int slice = 0; slice < slices; ++slice) {
      if (column + slice * side < a.problem.value_size) function(slice);
    }
  }

  /// Calls `function(i, element)` for a piece of a vector. No vector, or a piece past its end, gives zeros.
  template <class Function>
  static KOKKOS_INLINE_FUNCTION void read(const VectorFormat& format, const char* vector, int piece, int pieces,
                                          Function function) {
    const bool live = vector != nullptr && piece < pieces;
    const Chunk halves = live ? format.load<T, PlainMemory>(vector, piece) : Chunk{};
    AW_VECTORISE
    for (int i = 0; i < 8; ++i) function(i, element<T>(halves, i));
  }

  static KOKKOS_INLINE_FUNCTION void multiply(const Scratch& scratch, int row, int column, Patch& sums) {
    // A copy that nothing can alias, so that it stays in registers.
    Patch held;
    for_each_pack([&](int i, int j) { held[i][j] = sums[i][j]; });
    for (int k = 0; k < side; ++k) {
      for_each_pack([&](int i, int j) {
        held[i][j] += scratch.left[row + i][k] * PlainMemory::load<Pack>(&scratch.right[k][column + j * pack_width]);
      });
    }
    for_each_pack([&](int i, int j) { sums[i][j] = held[i][j]; });
  }

  /// Leaves the products in `left`.
  KOKKOS_INLINE_FUNCTION void multiply_keys(const Team& team, Scratch& scratch, const Unit& unit,
                                            const KeyBlock& block) const {
    const Problem& p = a.problem;
    const VectorFormat format = p.key_format(block.cached);
    Patch products[own_patches] = {};
    for (int first = 0; first < p.pieces(); first += slice_pieces) {
      share(team, side * slice_pieces, [&](int index) {
        const int key = index % side;
        const char* vector = scratch.keys[key].key;
        read(format, vector, first + index / side, p.pieces(), [&](int i, float value) {
          scratch.right[index / side * 8 + i][key] = vector != nullptr ? value : not_a_number();
        });
        const int row = index / slice_pieces;
        if (row >= unit.live_rows + patch_rows - 1) return;
        read(p.q.format, scratch.queries[row], first + index % slice_pieces, p.pieces(),
             [&](int i, float value) { scratch.left[row][index % slice_pieces * 8 + i] = value; });
      });
      for_each_patch(team, unit.live_rows,
                     [&](int own, int row, int column) { multiply(scratch, row, column, products[own]); });
    }
    const float scale = block.cached ? p.k_scale.at<PlainMemory>(unit.head) : 1;
    for_each_patch(team, unit.live_rows, [&](int own, int row, int column) {
      for_each_pack([&](int i, int j) {
        products[own][i][j] *= scale;
        PlainMemory::store(&scratch.left[row + i][column + j * pack_width], products[own][i][j]);
      });
    });
  }

  /// Turns a row's products into its weights.
  KOKKOS_INLINE_FUNCTION void weigh(Scratch& scratch, const Unit& unit, const KeyBlock& block, int row) const {
    const Scoring scoring = a.problem.scoring;
    float* scores = scratch.left[row];
    const int position = unit.position(a.problem, row);
    if (!scoring.plain) {
      const float slope = scoring.slopes.at<PlainMemory>(unit.query_head(a.problem, row));
      for (int key = 0; key < side; ++key) {
        const float score = scores[key] * scoring.scale;
        scores[key] = (scoring.softcap > 0 ? scoring.capped(score) : score) +
                      slope * static_cast<float>(block.first + key - position);
      }
    }
    const KeyRange visible = visible_keys(a.problem, block, position);
    // Several running values side by side, which a CPU keeps in one register.
    constexpr int width = on_gpu ? 4 : 16;
    SoftmaxState seen = scratch.seen[row];
    float maxima[width];
    for (float& row_max : maxima) row_max = seen.row_max;
    for (int first = 0; first < side; first += width) {
      AW_VECTORISE
      for (int i = 0; i < width; ++i) {
        scores[first + i] = visible.holds(first + i) ? scores[first + i] : minus_infinity();
        maxima[i] = running_max(maxima[i], scores[first + i]);
      }
    }
    for (const float row_max : maxima) seen.row_max = running_max(seen.row_max, row_max);
    const float rate = scoring.rate;
    float sums[width] = {};
    for (int first = 0; first < side; first += width) {
      AW_VECTORISE
      for (int i = 0; i < width; ++i) {
        scores[first + i] = power_of_two((scores[first + i] - seen.row_max) * rate);
        sums[i] += scores[first + i];
      }
    }
    scratch.kept[row] = power_of_two((scratch.seen[row].row_max - seen.row_max) * rate);
    seen.sum *= scratch.kept[row];
    for (const float sum : sums) seen.sum += sum;
    scratch.seen[row] = seen;
  }

  KOKKOS_INLINE_FUNCTION void add_values(const Team& team, Scratch& scratch, const Unit& unit, const KeyBlock& block,
                                         int first_column, Patch (&output)[slices][own_patches]) const {
    const Problem& p = a.problem;
    const VectorFormat format = p.value_format(block.cached);
    const float scale = block.cached ? p.v_scale.at<PlainMemory>(unit.head) : 1;
    for_each_slice(first_column, [&](int slice) {
      share(team, side * slice_pieces, [&](int index) {
        const int key = index / slice_pieces;
        read(format, block.is_live(key) ? scratch.keys[key].value : nullptr,
             first_column / 8 + slice * slice_pieces + index % slice_pieces, p.value_pieces(),
             [&](int i, float value) { scratch.right[key][index % slice_pieces * 8 + i] = value * scale; });
      });
      for_each_patch(team, unit.live_rows, [&](int own, int row, int column) {
        for_each_pack(
            [&](int i, int j) { output[slice][own][i][j] *= scratch.kept[lesser(row + i, unit.live_rows - 1)]; });
        multiply(scratch, row, column, output[slice][own]);
      });
    });
  }

  KOKKOS_INLINE_FUNCTION void store(const Scratch& scratch, const Unit& unit, Patch& sums, int first_row,
                                    int first_column) const {
    AW_UNROLL
    for (int i = 0; i < patch_rows; ++i) {
      const int row = first_row + i;
      if (row >= unit.rows) continue;
      const RowTarget target = close_row<PlainMemory>(a, unit, row, scratch.seen[row], first_column == 0);
      const char* gate = is_gated(a.problem, unit) ? gate_of(a.problem, unit, row) : nullptr;
      AW_UNROLL
      for (int j = 0; j < patch_columns; ++j) {
        const int column = first_column + j;
        if (column >= a.problem.value_size) continue;
        const float passed = gate != nullptr ? sigmoid(to_float(PlainMemory::load<T>(gate + 2 * column))) : 1;
        target.store<T, PlainMemory>(column, generic::float_at(sums[i], j) * passed);
      }
    }
  }
};

struct GenericMerge {
  static constexpr int team_size = on_gpu ? Merge::block_items : 1, vector_length = 1, scratch_bytes = 0;

  Merge merge;

  KOKKOS_INLINE_FUNCTION void operator()(const Team& team) const {
    merge.run<PlainMemory, OneLane>(team.league_rank(), team.team_rank(), team_size);
  }
};

}  // namespace attention

template <>
std::vector<Variant> generic_variants<attention::Problem>() {
  using namespace attention;
  Variant variant = generic::make_variant<Problem>("generic.bm_64.bn_64");
  variant.workspace_bytes = Schedule::workspace_bytes;
  variant.launch = [](const Problem& p, const LaunchContext& context) {
    if (p.sequences == 0) return;
    constexpr int side = GenericKernel<F16>::side;
    // On the host it is a constant, so that the bits do not depend on the threads.
    const int resident = on_gpu ? 2 * context.device.multiprocessors : 32;
    const Arguments a{p, Schedule::of(p, {side, side, resident}, context.workspace.data)};
    with_half_type(p.half, [&](auto half) {
      generic::launch(context.stream, a.schedule.blocks, GenericKernel<decltype(half)>{a});
    });
    if (!a.schedule.needs_merge()) return;
    const Merge merge(a, OneLane::lanes);
    generic::launch(context.stream, merge.blocks(), GenericMerge{merge});
  };
  return {variant};
}

}  // namespace anywarp
