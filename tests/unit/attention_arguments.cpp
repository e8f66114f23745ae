#include <anywarp/encoder_attention.hpp>
#include <anywarp/paged_attention.hpp>

#include "tests/unit/errors.hpp"
#include "tests/unit/tensors.hpp"

namespace anywarp {
namespace {

using Paged = PagedAttention;
constexpr DType f16 = DType::f16;

struct AttentionTensors : Tensors {
  /// Two sequences: 20 cached tokens and 3 new ones, then 1 and 1.
  Paged paged(std::int64_t size = 64) {
    Paged op;
    op.q = make(f16, {4, 6, size});
    op.out = make(f16, {4, 6, size});
    op.k_cache = make(f16, {3, 2, size / 8, 16, 8});
    op.v_cache = make(f16, {3, 2, size, 16});
    op.block_table = indices({2, 0, 1, -9}, {2, 2});
    op.q_start = indices({0, 3});
    op.seq_len = indices({23, 2});
    op.ctx_len = indices({20, 1});
    return op;
  }
};

}  // namespace

TEST_SUITE("unit") {
  TEST_CASE_FIXTURE(AttentionTensors, "heads, head sizes and caches that do not fit are refused by name") {
    const Paged op = paged();
    CHECK_NOTHROW(validate(op));
    CHECK_REFUSED(plan(with(op, &Paged::q, make(f16, {4, 5, 64}))), "q has 5 heads and k_cache has 2");
    CHECK_REFUSED(plan(paged(584)), "q has a head size of 584; it must be a multiple of 8, from 8 to 576");
    CHECK_REFUSED(plan(paged(520)), "v_cache has a head size of 520; it must be a multiple of 8, from 8 to 512");
    CHECK_REFUSED(plan(with(op, &Paged::q, make(f16, {4, 6, 60}))), "q has a head size of 60");
    CHECK_REFUSED(plan(with(op, &Paged::layout, CacheLayout::nhd)), "it must be [P, page, Hkv, D] in the nhd layout");
    CHECK_REFUSED(plan(with(op, &Paged::v_cache, make(f16, {3, 2, 16, 64}))),
                  "needs [3, 2, 16, 16], [P, Hkv, Dv, page]");
    CHECK_REFUSED(plan(with(paged(72), &Paged::k_cache, make(DType::fp8, {3, 2, 4, 16, 16}))),
                  "needs a multiple of 16");
    CHECK_REFUSED(plan(with(op, &Paged::layout, static_cast<CacheLayout>(7))), "it must be one of split, nhd, hnd");
    CHECK_REFUSED(plan(with(op, &Paged::k, make(f16, {4, 2, 64}))), "k and v go together");
    CHECK_REFUSED(plan(with(op, &Paged::k_scale, 2.0F)), "apply to an fp8 cache");
    CHECK_REFUSED(plan(with(op, &Paged::window, -1)), "window is -1");
    CHECK_REFUSED(validate(with(op, &Paged::out, op.q)), "the output out overlaps q");
  }

  TEST_CASE_FIXTURE(AttentionTensors, "arguments that stand for others are not taken beside them") {
    const Paged op = paged();
    Paged ragged = with(op, &Paged::cu_seqlens, indices({0, 3, 4}));
    CHECK_REFUSED(plan(ragged), "cu_seqlens takes the place of q_start and ctx_len, and q_start is given too");
    ragged.q_start = ragged.ctx_len = {};
    CHECK_NOTHROW(validate(ragged));
    CHECK_REFUSED(plan(with(ragged, &Paged::cu_seqlens, Tensor())), "the input q_start is missing");
    CHECK_REFUSED(plan(with(ragged, &Paged::cu_seqlens, indices({0, 3}))), "needs [3], one for each sequence, and");
    CHECK_REFUSED(validate(with(ragged, &Paged::seq_len, indices({2, 2}))), "cu_seqlens gives it 3 new tokens");
    CHECK_REFUSED(plan(with(op, &Paged::gate, make(f16, {4, 6, 32}))), "gate has shape [4, 6, 32]");
    Paged scaled = with(op, &Paged::v_scales, make(DType::f32, {2}));
    CHECK_REFUSED(plan(scaled), "v_scales applies to an fp8 cache");
    scaled.k_cache = make(DType::fp8, {3, 2, 4, 16, 16});
    scaled.v_cache = make(DType::fp8, {3, 2, 64, 16});
    CHECK_NOTHROW(plan(scaled));
    CHECK_REFUSED(plan(with(scaled, &Paged::v_scale, 2.0F)), "v_scales takes the place of v_scale");
    CHECK_REFUSED(plan(with(scaled, &Paged::v_scales, make(DType::f32, {3}))), "needs [2], one for each head, or [1]");
  }

  TEST_CASE_FIXTURE(AttentionTensors, "validate names the first bad page or length") {
    const Paged op = paged();
    CHECK_REFUSED(validate(with(op, &Paged::block_table, indices({2, 3, 1, 1}, {2, 2}))),
                  "block_table[0, 1] is 3; the cache has 3 pages");
    const Paged first_page_gone = with(op, &Paged::block_table, indices({-1, 0, 1, 1}, {2, 2}));
    CHECK_REFUSED(validate(with(first_page_gone, &Paged::window, 6)), "block_table[0, 0] is -1");
    CHECK_NOTHROW(validate(with(first_page_gone, &Paged::window, 5)));
    CHECK_REFUSED(validate(with(op, &Paged::ctx_len, indices({20, 3}))), "ctx_len[1] is 3");
    CHECK_REFUSED(validate(with(op, &Paged::seq_len, indices({-1, 2}))), "seq_len[0] is -1");
    CHECK_REFUSED(validate(with(op, &Paged::q_start, indices({0, 4}))), "q_start[1] is 4");
    CHECK_REFUSED(validate(with(op, &Paged::q_start, indices({0, 2}))),
                  "q_start[1] is 2, which lies within the 3 rows");
    CHECK_NOTHROW(validate(with(op, &Paged::max_q_len, 2)));
    CHECK_REFUSED(validate(with(with(op, &Paged::seq_len, indices({33, 2})), &Paged::ctx_len, indices({30, 1}))),
                  "seq_len[0] is 33; block_table and the cache hold 32");
    const EncoderAttention encoder{make(f16, {2, 5, 3, 1, 8}), indices({5, 6}), make(f16, {2, 5, 8})};
    CHECK_REFUSED(validate(encoder), "lens[1] is 6; it must be from 0 to L = 5");
  }

  TEST_CASE_FIXTURE(AttentionTensors, "the workspace does not grow with the prefix") {
    const Paged op = paged();
    const Tensor long_table(nullptr, DType::i32, {2, 131072 / 16}, default_device());
    CHECK(plan(with(op, &Paged::block_table, long_table)).workspace_bytes() == plan(op).workspace_bytes());
  }

  TEST_CASE_FIXTURE(AttentionTensors, "every head size fits 48 KiB, and a tile that does not names both sizes") {
    if (!default_device().is_gpu()) return;
    for (const std::int64_t size : {64, 128, 256, 512}) CHECK_NOTHROW(plan(paged(size), {"tile", 48 * 1024}));
    const std::string chosen = plan(paged(256), {"tile", 48 * 1024}).variant();
    CHECK_REFUSED(plan(paged(256), {chosen, 16 * 1024}), "bytes of shared memory, and 16384 are allowed");
  }
}

}  // namespace anywarp
