#pragma once

// paged_attention's data. Pages are always shuffled, and whatever is dead holds NaN or a wild id.

#include <optional>
#include <set>

#include "tests/conformance/case.hpp"

namespace anywarp::conformance {

struct PagedSetup {
  struct Lengths {
    i64 prefix, tokens;
  };
  /// Which of 'q', 'k' or 'v', and where. `value` is what was drawn.
  struct Element {
    char tensor;
    i64 sequence, position, head, d;
    double value;
  };

  std::vector<Lengths> sequences;
  std::string layout = "split";
  DType half = DType::f16;
  i64 heads = 4, kv_heads = 2, head_size = 64, page = 16;
  i64 value_size = 0;           // 0 for the head size.
  bool values_in_keys = false;  // As in MLA.
  bool packed = false;          // Whether each cache has the strides of one half of [P, Hkv, page, 2 D].
  bool cumulative = false;      // Whether cu_seqlens stands for q_start and ctx_len.
  bool causal = true, gate = false;
  std::vector<i64> first_keys;
  i64 device_scales = 0;  // How many k_scales and v_scales hold.
  bool new_keys = true;   // Whether they come in k and v.
  bool fp8 = false, alibi = false, sinks = false, lse = true;
  DType fp8_type = DType::fp8;
  std::set<std::string> wide;           // The names of the indices that are i64.
  bool half_parameters = false;         // For the slopes and the sinks.
  bool gives_bounds = false;            // max_q_len and max_seq_len.
  std::optional<Lengths> false_bounds;  // What those are made from, in place of the true lengths.
  bool one_sign = false;                // Whether no element of v is negative.
  bool shares_first_page = false;
  i64 window = 0;
  double softcap = 0;
  std::optional<double> scale;
  i64 gap = 0;          // Rows of no sequence, before each.
  i64 rows = 0;         // Of q, if more than the sequences need.
  i64 table_width = 0;  // Likewise.
  i64 pages = 0;        // Likewise. The last ones are used.
  i64 grain = 0;        // Above 0: random strides, in multiples of this.
  std::uint64_t seed = 1;
  std::function<double(const Element&)> value;
  /// Changes the indices once the data is made: block_table, and each of the lengths.
  std::function<void(const std::string& name, const Array& indices)> spoil;
  std::string bad_index;  // How the first of those is named.
  /// The sequences that a spoiled cu_seqlens leaves without sound lengths.
  std::set<i64> unsound;

  i64 size_of(char tensor) const { return tensor == 'v' && value_size > 0 ? value_size : head_size; }
  DType index_type(const std::string& name) const { return wide.count(name) > 0 ? DType::i64 : DType::i32; }
  Problem problem() const;
  Work work() const;
};

/// The cases of the serving suite.
std::vector<Case> served_attention();

}  // namespace anywarp::conformance
