"""An example of each operation. scripts/generate copies them into the reference, where the tests run them."""

import anywarp
import torch


def linear() -> None:
    x, w, bias = torch.randn(4, 64).half(), torch.randn(96, 64).half(), torch.randn(96)
    out = anywarp.linear(x, w, bias, activation="relu")
    torch.testing.assert_close(out, (x.float() @ w.float().T + bias).relu().half())


def gated_linear() -> None:
    x, gate, up = torch.randn(4, 64).half(), torch.randn(96, 64).half(), torch.randn(96, 64).half()
    out = anywarp.gated_linear(x, torch.cat([gate, up]), activation="silu")  # SwiGLU.
    expected = torch.nn.functional.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)
    torch.testing.assert_close(out, expected.half(), rtol=2e-3, atol=1e-3)


def quant_gemm() -> None:
    x, w = torch.randn(4, 256).half(), torch.randn(96, 256)
    q, scale, zero = anywarp.quantize_weight(w, bits=4, group_size=128)
    out = anywarp.quant_gemm(x, q, scale, zero, group_size=128)
    exact = x.float() @ w.T
    assert (out - exact).norm() < 0.12 * exact.norm()  # What 4 bits lose.


def quant_gemm_topk() -> None:
    x = torch.randn(2, 64).half()
    lm_head, scale = anywarp.quantize_weight(torch.randn(1000, 64))
    values, indices = anywarp.quant_gemm_topk(x, lm_head, scale, top_k=5)
    expected = (x.float() @ lm_head.float().T * scale).topk(5)
    torch.testing.assert_close(values, expected.values)
    assert indices.tolist() == expected.indices.tolist()


def quantize_weight() -> None:
    w = torch.randn(96, 256)
    q, scale = anywarp.quantize_weight(w)  # int8, with one scale a row.
    assert ((q * scale[:, None] - w).abs() <= 0.501 * scale[:, None]).all()
    q, scale, zero = anywarp.quantize_weight(w, bits=4, group_size=128)
    assert q.shape == (96, 128) and scale.shape == zero.shape == (96, 2)


def quantize_fp8() -> None:
    x = torch.randn(4, 256)
    q, scale = anywarp.quantize_fp8(x)
    torch.testing.assert_close(q.float() * scale.repeat_interleave(128, 1), x, rtol=2**-4, atol=1e-4)


def fp8_gemm() -> None:
    x, w = torch.randn(4, 256), torch.randn(192, 256)
    out = anywarp.fp8_gemm(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128))
    assert (out - x @ w.T).norm() < 0.05 * (x @ w.T).norm()  # What fp8 loses.


def fp8_gemm_contiguous() -> None:
    x, w = torch.randn(4, 256), torch.randn(2, 128, 256)
    groups = torch.tensor([1, 1, 0, -1])  # The last row is padding.
    out = anywarp.fp8_gemm_contiguous(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128), groups)
    exact = torch.cat([x[:2] @ w[1].T, x[2:3] @ w[0].T])
    assert (out[:3] - exact).norm() < 0.05 * exact.norm() and not out[3].any()


def fp8_gemm_masked() -> None:
    x, w = torch.randn(2, 8, 256), torch.randn(2, 128, 256)
    live_rows = torch.tensor([8, 3])
    out = anywarp.fp8_gemm_masked(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128), live_rows)
    exact = x @ w.mT
    exact[1, 3:] = 0
    assert (out - exact).norm() < 0.05 * exact.norm()


def fp8_to_fnuz() -> None:
    b, b_scale = anywarp.quantize_fp8(torch.randn(128, 128), block_rows=128)
    q, scale = anywarp.fp8_to_fnuz(b, b_scale)
    assert q.dtype == torch.float8_e4m3fnuz and torch.equal(q.float() * scale, b.float() * b_scale)


def paged_attention() -> None:
    # One decode step with GQA: 8 query heads, 2 KV heads, and 20 keys in pages 3 and 1.
    q = torch.randn(1, 8, 64).half()
    k_cache, v_cache = torch.randn(2, 4, 16, 2, 64).half()
    table, seq_len, cu_seqlens = torch.tensor([[3, 1]]), torch.tensor([20]), torch.tensor([0, 1])
    out = anywarp.paged_attention(q, k_cache, v_cache, table, seq_len=seq_len, cu_seqlens=cu_seqlens, layout="nhd")
    k, v = (cache[table[0]].flatten(0, 1)[:20].repeat_interleave(4, 1).float() for cache in (k_cache, v_cache))
    probabilities = (torch.einsum("thd,jhd->thj", q.float(), k) / 64**0.5).softmax(-1)
    torch.testing.assert_close(out.float(), torch.einsum("thj,jhd->thd", probabilities, v), rtol=0, atol=4e-3)


def encoder_attention() -> None:
    qkv = torch.randn(2, 16, 3, 4, 64).half()
    out = anywarp.encoder_attention(qkv, torch.tensor([16, 10]))
    q, k, v = qkv[1, :10].float().permute(1, 2, 0, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
    torch.testing.assert_close(out[1, :10].float(), expected, rtol=0, atol=4e-3)


def kv_append() -> None:
    k, v = torch.randn(2, 2, 2, 64).half()
    k_cache, v_cache = torch.zeros(2, 4, 16, 2, 64).half()
    anywarp.kv_append(k, v, torch.tensor([3 * 16 + 15, 1 * 16]), k_cache, v_cache, layout="nhd")
    assert torch.equal(k_cache[3, 15], k[0]) and torch.equal(v_cache[1, 0], v[1])


def add_norm() -> None:
    x, residual, weight = torch.randn(4, 64).half(), torch.randn(4, 64).half(), torch.randn(64)
    total = x + residual
    out = anywarp.add_norm(x, weight, residual=residual, kind="rms")
    assert torch.equal(x, total)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(total.float(), [64], weight, 1e-5).half())


def rope() -> None:
    q, k = torch.randn(3, 8, 64).half(), torch.randn(3, 2, 64).half()
    angles = torch.arange(100)[:, None] * 10000 ** -(torch.arange(32) / 32)
    positions = torch.tensor([7, 8, 42])
    turned = torch.complex(*q.float().chunk(2, -1)) * torch.exp(1j * angles[positions, None])
    anywarp.rope(q, k, angles.cos(), angles.sin(), positions)
    torch.testing.assert_close(q, torch.cat([turned.real, turned.imag], -1).half())


def rope_append() -> None:
    q, k, v = torch.randn(1, 8, 64).half(), torch.randn(1, 2, 64).half(), torch.randn(1, 2, 64).half()
    k_cache, v_cache = torch.zeros(2, 4, 16, 2, 64).half()
    angles = torch.arange(100)[:, None] * 10000 ** -(torch.arange(32) / 32)
    slots, positions = torch.tensor([3 * 16 + 7]), torch.tensor([7])
    anywarp.rope_append(q, k, v, angles.cos(), angles.sin(), slots, k_cache, v_cache, positions, layout="nhd")
    turned = torch.complex(*k[0].float().chunk(2, -1)) * torch.exp(1j * angles[7])
    torch.testing.assert_close(k_cache[3, 7], torch.cat([turned.real, turned.imag], -1).half())
    assert torch.equal(v_cache[3, 7], v[0])


def causal_conv() -> None:
    x, weight, state = torch.randn(5, 32).half(), torch.randn(32, 4), torch.zeros(1, 3, 32).half()
    out = anywarp.causal_conv(x, weight, state, torch.tensor([0, 5]), torch.tensor([0]), activation="none")
    expected = torch.conv1d(x.float().T, weight[:, None], padding=3, groups=32)[:, :5].T
    torch.testing.assert_close(out, expected.half())
    assert torch.equal(state[0], x[-3:])


def gated_delta() -> None:
    # One token from a state of zeros leaves sigmoid(b) · v kᵀ in it.
    q, k, v = torch.randn(3, 1, 2, 16).half()
    a, b = torch.randn(2, 1, 2)
    a_log, dt_bias, state = torch.zeros(2), torch.zeros(2), torch.zeros(1, 2, 16, 16)
    out = anywarp.gated_delta(q, k, v, a, b, a_log, dt_bias, state, torch.tensor([0, 1]), torch.tensor([0]))
    q, k = (torch.nn.functional.normalize(own.float(), dim=-1) for own in (q, k))
    torch.testing.assert_close(state, torch.einsum("th,thv,thk->thvk", b.sigmoid(), v.float(), k))
    torch.testing.assert_close(out, (torch.einsum("thvk,thk->thv", state, q) / 16**0.5).half())


def sample() -> None:
    logits = torch.tensor([0.1, 0.5, 0.1, 0.3]).log().repeat(2, 1)
    # Top-k keeps tokens 1 and 3, with 5/8 and 3/8 of the mass. The caller brings the random numbers.
    tokens = anywarp.sample(logits, torch.tensor([0.6, 0.7]), top_k=torch.tensor([2, 2]))
    assert tokens.tolist() == [1, 3]


def moe_route() -> None:
    logits = torch.randn(4, 16)
    ids, weights = anywarp.moe_route(logits, top_k=2)
    assert ids.tolist() == logits.topk(2).indices.tolist()
    torch.testing.assert_close(weights, logits.topk(2).values.softmax(-1))


def moe() -> None:
    x, up, down = torch.randn(4, 64).half(), torch.randn(8, 2 * 32, 64).half() / 8, torch.randn(8, 64, 32).half() / 8
    ids, weights = anywarp.moe_route(torch.randn(4, 8), top_k=2)
    out = anywarp.moe(x, up, down, ids, weights)
    gate, value = torch.einsum("tjfh,th->tjf", up[ids].float(), x.float()).chunk(2, -1)
    expected = torch.einsum("tj,tjhf,tjf->th", weights, down[ids].float(), torch.nn.functional.silu(gate) * value)
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=4e-3)
