// Batches of decodes alone: neighbouring KV heads that one warp takes together, and tiles of many parts.

#include <cmath>

#include "core/fail.hpp"
#include "tests/conformance/ops/attention_cases.hpp"

namespace anywarp::conformance::paged {
namespace {

Sequences uneven() { return {{600, 1}, {0, 1}, {37, 1}}; }

void use_four_heads(Setup& s) {
  deal_out(s);
  s.heads = 12;
  s.kv_heads = 4;
}

Case paired(const std::string& name, const Change& change, const Sequences& sequences = uneven()) {
  return named("paired_heads." + name, sequences, [=](Setup& s) {
    use_four_heads(s);
    change(s);
  });
}

Case with_nan(char tensor) {
  const auto spoil = [=](Setup& s) {
    s.value = [=](const Element& e) {
      return e.tensor == tensor && e.head == e.sequence && e.position == 0 && e.d == 5 ? NAN : e.value;
    };
  };
  return changing(fmt::format("nan_stays_in_its_head.{}", tensor), uneven(), use_four_heads, spoil, false);
}

}  // namespace

std::vector<Case> decode_checks() {
  const auto use_fp8 = [](Setup& s) {
    s.fp8 = true;
    s.device_scales = s.kv_heads;
  };
  const auto use_eight_heads = [](Setup& s) {
    deal_out(s);
    s.heads = s.kv_heads = 8;
  };
  Sequences many(300, {3, 1});
  many[290].prefix = 700;
  return {
      paired("with_every_score", [](Setup& s) { s.alibi = s.sinks = s.gate = true; }),
      paired("fp8_of_64", use_fp8),
      paired("fp8_of_128_packed",
             [=](Setup& s) {
               use_fp8(s);
               s.half = DType::bf16;
               s.head_size = 128;
               s.layout = "hnd";
               s.packed = true;
             }),
      paired("new_keys_and_random_strides",
             [](Setup& s) {
               s.new_keys = true;
               s.grain = 8;
               s.page = 5;
             }),
      // The second tile starts within a token's rows, in its second head.
      paired("drafts_under_a_false_hint",
             [=](Setup& s) {
               use_fp8(s);
               s.gives_bounds = true;
               s.false_bounds = {{4000, 1}};
             },
             {{300, 7}, {20, 1}}),
      with_nan('k'),
      with_nan('v'),
      named("many_parts.of_one_sequence", {{4500, 1}},
            [](Setup& s) {
              deal_out(s);
              s.heads = 3;
              s.kv_heads = 1;
              s.head_size = 256;
            }),
      named("many_parts.beside_few", {{30, 1}, {19000, 1}, {1400, 1}, {2900, 1}},
            [](Setup& s) {
              deal_out(s);
              s.heads = 3;
              s.kv_heads = 1;
            }),
      named("more_lengths_than_a_block_holds", many,
            [](Setup& s) {
              s.layout = "nhd";
              s.heads = s.kv_heads = 1;
            }),
      // With no hint, Hopper adds lone blocks to each head's clusters once the keys are this many.
      named("lone_blocks", {{8000, 1}}, use_eight_heads),
      large(named("lone_blocks.with_an_earlier_tile", {{14500, 5}},
                  [](Setup& s) {
                    deal_out(s);
                    s.heads = 32;
                    s.kv_heads = 8;
                  },
                  {1, 50})),
  };
}

}  // namespace anywarp::conformance::paged
