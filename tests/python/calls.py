"""One small call of every operation on PyTorch tensors, each with its result in PyTorch's own arithmetic."""

import subprocess
import sys
from unittest import mock

import anywarp
import torch
from anywarp._operation import Operation
from torch.nn import functional

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def indices(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def dequantised(q, scale, block_rows):
    scales = scale.repeat_interleave(block_rows, -2).repeat_interleave(128, -1)
    return q.float() * scales[..., : q.shape[-2], : q.shape[-1]]


def causal(q, k, v):
    """[tokens, heads, size], where the queries are the last tokens."""
    mask = torch.ones(len(q), len(k), dtype=torch.bool, device=DEVICE).tril(len(k) - len(q))
    by_head = (own.float().repeat_interleave(q.shape[1] // own.shape[1], 1).transpose(0, 1) for own in (q, k, v))
    return functional.scaled_dot_product_attention(*by_head, mask).transpose(0, 1)


def swiglu(both):
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def fp4_products(x, bias):
    codes, exponents = torch.randint(16, (48, 256), device=DEVICE), torch.randint(-7, -4, (48, 8), device=DEVICE)
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=DEVICE)[codes % 8] * (1 - codes // 8 * 2)
    w = (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8).view(torch.float4_e2m1fn_x2)
    perm, channels = torch.randperm(256, device=DEVICE), torch.rand(48, device=DEVICE)
    exact = x.float()[:, perm] @ (values * (2.0**exponents).repeat_interleave(32, 1)).T * channels + bias
    more = {"bias": bias, "channel_scale": channels, "perm": perm}
    e8m0 = (exponents + 127).to(torch.uint8).view(torch.float8_e8m0fnu)
    e4m3 = (2.0**exponents).repeat_interleave(2, 1).to(torch.float8_e4m3fn)
    yield lambda: anywarp.quant_gemm(x, w, e8m0, activation="silu", gated=True, **more), swiglu(exact)
    yield lambda: anywarp.quant_gemm_topk(x, w, e4m3, top_k=3, **more)[0], exact.topk(3).values


def products():
    x, w, bias = normal(5, 256), normal(48, 256) / 16, normal(48)
    exact = x.float() @ w.float().T
    yield lambda: anywarp.linear(x, w, bias, activation="silu"), functional.silu(exact + bias)
    yield lambda: anywarp.gated_linear(x, w, constant_weights=True), functional.gelu(exact[:, :24]) * exact[:, 24:]
    yield lambda: anywarp.quant_gemm(x, *anywarp.quantize_weight(w), bias=bias), exact + bias
    yield lambda: anywarp.quant_gemm_topk(x, *anywarp.quantize_weight(w), top_k=3)[0], exact.topk(3).values
    steps = (torch.arange(48 * 256, device=DEVICE).view(48, 256) * 7 % 16 - 5).bfloat16() / 64  # Exact in 4 bits.
    yield (
        lambda: anywarp.quant_gemm(x, *anywarp.quantize_weight(steps, bits=4, group_size=32), group_size=32),
        x.float() @ steps.float().T,
    )

    logits, up, down = normal(5, 4, dtype=torch.float32), normal(4, 32, 256) / 16, normal(4, 256, 16)
    weights, ids = logits.softmax(-1).topk(2)
    yield lambda: anywarp.moe_route(logits, top_k=2, normalize=False)[1], weights
    hidden = swiglu(torch.einsum("th,tjfh->tjf", x.float(), up[ids].float()).flatten(0, 1)).view(5, 2, 16)
    yield (
        lambda: anywarp.moe(x, up, down, *anywarp.moe_route(logits, top_k=2, normalize=False)),
        torch.einsum("tj,tjf,tjhf->th", weights, hidden, down[ids].float()),
    )

    if hasattr(torch, "float4_e2m1fn_x2"):
        yield from fp4_products(x, bias)
        coarse = (steps * 64 % 5 - 2) * 3 / 128  # Exact in both fp4 formats.

        def by_fp4(name):
            made = anywarp.quantize_weight(coarse, format=name)
            return anywarp.quant_gemm(x, made[0], made[1], channel_scale=made[2] if name == "nvfp4" else None)

        yield lambda: by_fp4("mxfp4"), x.float() @ coarse.float().T
        yield lambda: by_fp4("nvfp4"), x.float() @ coarse.float().T

    def fp8(tokens, weights):
        return (*anywarp.quantize_fp8(tokens), *anywarp.quantize_fp8(weights, block_rows=128))

    a, a_scale, b, b_scale = fp8(x, w)
    exact = dequantised(a, a_scale, 1) @ dequantised(b, b_scale, 128).T
    groups, live = indices([1] * 5), indices([5])
    yield lambda: anywarp.fp8_gemm(*fp8(x, w)), exact
    yield lambda: anywarp.fp8_gemm_contiguous(*fp8(x, torch.stack([-w, w])), groups), exact
    yield lambda: anywarp.fp8_gemm_masked(*fp8(x[None], w[None]), live, expected_m=4)[0], exact
    channels = normal(48, dtype=torch.float32) / 7000
    more = {"channel_scale": channels, "bias": bias, "activation": "silu", "gated": True}
    exact = swiglu(dequantised(a, a_scale, 1) @ b.float().T * channels + bias)
    yield lambda: anywarp.fp8_gemm(a, a_scale, b, **more), exact
    yield lambda: anywarp.fp8_gemm_contiguous(a, a_scale, b.expand(2, -1, -1), m_indices=groups, **more), exact
    yield lambda: anywarp.fp8_gemm_masked(a[None], a_scale[None], b[None], None, live.long(), **more)[0], exact
    if hasattr(torch, "float8_e4m3fnuz"):
        yield lambda: anywarp.fp8_to_fnuz(b, b_scale)[1], 2 * b_scale


def layers():
    x, residual, weight = normal(6, 64, dtype=torch.float32), normal(6, 64), normal(64)
    expected = (x + residual) * ((x + residual).square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight
    yield lambda: anywarp.add_norm(x.clone(), weight, residual=residual, kind="rms"), expected

    qkv, angles = normal(7, 8, 32), normal(7, 16, dtype=torch.float32)

    def rotated():
        packed = qkv.clone()
        anywarp.rope(packed[:, :4], packed[:, 4:6], angles.cos(), angles.sin())
        return packed

    turned = torch.complex(*qkv[:, :6].float().chunk(2, -1)) * torch.exp(1j * angles[:, None])
    yield rotated, torch.cat([torch.cat([turned.real, turned.imag], -1), qkv[:, 6:]], 1)

    q, k, v = qkv.split([4, 2, 2], 1)
    slots, sequence = indices([4, 5, 6, 7, 0]), [indices([[1, 0]]), indices([0]), indices([7]), indices([5])]

    def paged():
        caches = qkv.new_zeros(2, 2, 4, 4, 8), qkv.new_zeros(2, 2, 32, 4)
        anywarp.kv_append(k[:5], v[:5], slots, *caches)
        return anywarp.paged_attention(q[5:], *caches, *sequence, k=k[5:], v=v[5:])

    yield paged, causal(q[5:], k, v)

    gate, head_weight, all_slots = normal(7, 4, 32), normal(32) / 4, indices([4, 5, 6, 7, 0, 1, 2])
    ragged = {"seq_len": sequence[2], "cu_seqlens": indices([0, 7]), "layout": "hnd"}

    def fused():
        own, caches = q.clone(), (qkv.new_zeros(2, 2, 4, 32), qkv.new_zeros(2, 2, 4, 32))
        norms = {"q_weight": head_weight, "k_weight": head_weight, "weight_offset": 1.0}
        anywarp.rope_append(own, k, v, angles.cos(), angles.sin(), all_slots, *caches, layout="hnd", **norms)
        return anywarp.paged_attention(own, *caches, sequence[0], gate=gate, **ragged)

    both = qkv[:, :6].float()
    both = both * (both.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * (1 + head_weight.float())
    both = torch.complex(*both.chunk(2, -1)) * torch.exp(1j * angles[:, None])
    yield fused, causal(*torch.cat([both.real, both.imag], -1).split([4, 2], 1), v) * gate.float().sigmoid()

    def latent():
        cache = qkv.new_zeros(2, 1, 4, 32)
        anywarp.kv_append(k[:, :1], k[:, :1, :24], all_slots, cache, cache[..., :24], layout="hnd")
        return anywarp.paged_attention(q, cache, cache[..., :24], sequence[0], **ragged)

    yield latent, causal(q, k[:, :1], k[:, :1, :24])

    padded, lens = normal(1, 9, 3, 2, 32), indices([9])
    expected = functional.scaled_dot_product_attention(*padded.float().permute(2, 0, 3, 1, 4), scale=0.5)
    yield lambda: anywarp.encoder_attention(padded, lens, scale=0.5), expected.transpose(1, 2).flatten(2)


def linear_attention():
    x, gate, taps, states = normal(5, 3, 16), normal(5, 2, 16), normal(48, 2), normal(1, 1, 48)
    batch = indices([0, 5]), indices([0])

    def normalised_in_place():
        heads = x[:, 1:].clone()
        return anywarp.add_norm(heads, gate=gate, out=heads, kind="rms")

    rms = (x[:, 1:].float().square().mean(-1, keepdim=True) + 1e-5).sqrt()
    yield normalised_in_place, x[:, 1:] / rms * functional.silu(gate.float())

    series = torch.cat([states[0], x.flatten(1)]).float()
    expected = functional.silu(series[:-1] * taps[:, 0] + series[1:] * taps[:, 1])
    yield lambda: anywarp.causal_conv(x.flatten(1), taps, states.clone(), *batch), expected

    (q, k, v), a, b, zero = x.split(1, 1), gate[:, :1, 0], gate[:, 1:, 0], x.new_zeros(1)
    pool = normal(1, 1, 16, 16, dtype=torch.float32)
    state, rows = pool[0, 0], []
    for t in range(5):
        query, key = (functional.normalize(own[t].float())[0] for own in (q, k))
        state = state * torch.sigmoid(-a[t].float())
        state = state + torch.outer(b[t].float().sigmoid() * (v[t, 0] - state @ key), key)
        rows.append(state @ query)
    yield (
        lambda: anywarp.gated_delta(q, k, v, a, b, zero, zero, pool.clone(), *batch, scale=1),
        torch.stack(rows)[:, None],
    )

    logits, uniform = normal(5, 48, dtype=torch.float32), torch.rand(5, device=DEVICE)
    top_k, kept = indices([3] * 5), logits.masked_fill(logits < logits.topk(3).values[:, -1:], -torch.inf)
    expected = (kept.softmax(-1).cumsum(-1) <= uniform[:, None]).sum(-1).float()
    yield lambda: anywarp.sample(logits, uniform, top_k=top_k), expected


def every_call():
    torch.manual_seed(0)
    return [*products(), *layers(), *linear_attention()]


def arguments_of(calls):
    """The operation, tensors with outputs, and attributes of each call of the library that these make."""
    seen, call_itself = [], Operation.call

    def record(operation, tensors, attributes, variant):
        seen.append((operation, call_itself(operation, tensors, attributes, variant), attributes))
        return seen[-1][1]

    with mock.patch.object(Operation, "call", record):
        for call in calls:
            call()
    return seen


def padded_calls():
    """Calls that skip rows, each with those rows. Their others are not zero."""
    q, cache, (start, length, prefix) = normal(40, 2, 32), normal(2, 16, 2, 32), indices([[1], [5], [3]])
    sequence = indices([[1]]), start, length, prefix
    yield lambda: anywarp.paged_attention(q, cache, cache, *sequence, layout="nhd")[2:], slice(1, None)
    a, b = anywarp.quantize_fp8(normal(2, 20, 128)), anywarp.quantize_fp8(normal(2, 64, 128), block_rows=128)
    groups, live = indices([1] * 3 + [-1] * 17), indices([20, 3])
    yield lambda: anywarp.fp8_gemm_contiguous(a[0][0], a[1][0], *b, groups), slice(3, None)
    yield lambda: anywarp.fp8_gemm_masked(*a, *b, live)[1], slice(3, None)


def output_of(program):
    """In a process of its own, which must succeed."""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def assert_near(given, expected):
    torch.testing.assert_close(given.float(), expected, atol=0.04, rtol=0.02)
