"""The peers of gated_delta: FLA, FlashInfer, and vLLM's copy of FLA's kernel for decoding.

In prefill they are spared the gates and the norms of q and k, which are computed beforehand.
"""

import itertools
from collections.abc import Callable, Iterator

import torch
from peer import DEVICE, Peer, Setting, Shape, indices, normal
from torch import Tensor
from torch.nn import functional

TOLERANCE = 0.015


class Problem:
    """q, k, v, a and b have a leading 1, as FLA takes a ragged batch."""

    def __init__(self, shape: Shape, lengths: list[int]) -> None:
        tokens, heads, size = sum(lengths), shape["heads"], shape["head_size"]
        self.lengths, self.starts = lengths, torch.tensor([0, *itertools.accumulate(lengths)])
        self.q, self.k = (
            functional.normalize(normal(1, tokens, shape["key_heads"], size).float(), dim=-1).bfloat16() for _ in "qk"
        )
        self.v, self.a, self.b = normal(1, tokens, heads, size), normal(1, tokens, heads), normal(1, tokens, heads)
        self.a_log, self.dt_bias = normal(heads, dtype=torch.float32) - 3, normal(heads, dtype=torch.float32)
        self.log_decay = -self.a_log.exp() * functional.softplus(self.a + self.dt_bias)
        self.beta = self.b.float().sigmoid()
        self.state = normal(len(lengths), heads, size, size, deviation=0.1, dtype=torch.float32)

    def reference(self, state: Tensor) -> Tensor:
        """Token by token, with the sequences side by side."""
        state, out = state.clone(), torch.empty_like(self.v[0], dtype=torch.float32)
        q, k = (own[0].float().repeat_interleave(self.v.shape[2] // own.shape[2], 1) for own in (self.q, self.k))
        starts = self.starts.to(DEVICE)
        for step in range(max(self.lengths)):
            live = indices(i for i, length in enumerate(self.lengths) if step < length).long()
            t = starts[live] + step
            own = state[live] * self.log_decay[0, t, :, None, None].exp()
            update = self.beta[0, t, :, None] * (self.v[0, t] - (own * k[t, :, None]).sum(-1))
            state[live] = own = own + update[..., None] * k[t, :, None]
            out[t] = (own * q[t, :, None]).sum(-1) * q.shape[-1] ** -0.5
        return out

    def setting(self, name: str, inputs: list[Tensor], run: Callable[..., Tensor], skipped: int = 0) -> Setting:
        """The last input is the state, whose first `skipped` slots are no sequence's."""
        shape = self.v.shape[1:]
        return Setting(
            name, inputs, lambda *own: run(*own).view(shape), lambda: self.reference(inputs[-1][skipped:]), TOLERANCE
        )


def fla_prefill(p: Problem) -> Iterator[Setting]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule as rule

    options = {"cu_seqlens": p.starts.to(DEVICE), "cu_seqlens_cpu": p.starts, "state_v_first": True}

    def run(*own: Tensor) -> Tensor:
        return rule(*own[:5], initial_state=own[5], output_final_state=True, **options)[0]

    yield p.setting("", [p.q, p.k, p.v, p.log_decay, p.beta, p.state], run)


def flashinfer_prefill(p: Problem) -> Iterator[Setting]:
    from flashinfer.gdn_prefill import chunk_gated_delta_rule as rule

    options = {"cu_seqlens": p.starts.to(DEVICE), "max_seqlen": max(p.lengths), "backend": "flashinfer"}
    for name, use_cp in (("", "auto"), ("no_cp", False)):

        def run(*own: Tensor, use_cp: object = use_cp) -> Tensor:
            return rule(*own[:5], initial_state=own[5], output_final_state=True, use_cp=use_cp, **options)[0]

        yield p.setting(name, [p.q[0], p.k[0], p.v[0], p.log_decay[0].exp(), p.beta[0], p.state], run)


def by_sequence(p: Problem) -> list[Tensor]:
    return [*(own[0, :, None] for own in (p.q, p.k, p.v, p.a, p.b)), p.state]


def fla_decode(p: Problem) -> Iterator[Setting]:
    from fla.ops.gated_delta_rule import fused_recurrent_gated_delta_rule as rule

    fused = {f"use_{part}_in_kernel": True for part in ("qk_l2norm", "gate", "beta_sigmoid")}
    options = {"A_log": p.a_log, "dt_bias": p.dt_bias, "state_v_first": True, **fused}

    def run(q: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor) -> Tensor:
        return rule(q, k, v, g=a, beta=b, initial_state=state, output_final_state=True, **options)[0]

    yield p.setting("", by_sequence(p), run)


def flashinfer_decode(p: Problem) -> Iterator[Setting]:
    from flashinfer.gdn_decode import gated_delta_rule_decode_pretranspose as rule

    def run(q: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor) -> Tensor:
        return rule(q, k, v, state, p.a_log, a, p.dt_bias, b, output=torch.empty_like(v), backend="flashinfer")[0]

    yield p.setting("", by_sequence(p), run)


def vllm_decode(p: Problem) -> Iterator[Setting]:
    from vllm.third_party.flash_linear_attention.ops import fused_recurrent

    slots, scale = indices(range(1, len(p.lengths) + 1)), p.q.shape[-1] ** -0.5  # Its slot 0 is padding.

    def run(qkv: Tensor, a: Tensor, b: Tensor, state: Tensor) -> Tensor:
        out = torch.empty_like(p.v[0, :, None])
        rule = fused_recurrent.fused_recurrent_gated_delta_rule_packed_decode
        return rule(qkv, a, b, p.a_log, p.dt_bias, scale, state, out, slots, True)[0]

    qkv = torch.cat([own[0].flatten(1) for own in (p.q, p.k, p.v)], 1)
    yield p.setting("", [qkv, p.a[0], p.b[0], torch.cat([p.state[:1], p.state])], run, skipped=1)


def peers(shape: Shape) -> Iterator[Peer]:
    if shape["drafts"]:
        return
    lengths = [shape["t"] + shape["growth"] * i for i in range(shape["b"])]

    def peer(name: str, settings: Callable[[Problem], Iterator[Setting]]) -> Peer:
        return Peer(name, lambda: settings(Problem(shape, lengths)))

    if max(lengths) > 1:
        yield from (peer("fla", fla_prefill), peer("flashinfer", flashinfer_prefill))
    else:
        yield from (peer("fla", fla_decode), peer("flashinfer", flashinfer_decode), peer("vllm", vllm_decode))
