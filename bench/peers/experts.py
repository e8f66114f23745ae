"""The peers of moe: vLLM's Triton kernel, and Humming between vLLM's own sort and sum."""

import itertools
import json
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import torch
from fp8 import BLOCK, HUMMING_FORM
from humming_layer import repacked
from peer import DEVICE, Peer, Setting, Shape, normal
from torch import Tensor

E2M1 = 0, 0.5, 1, 1.5, 2, 3, 4, 6
HUMMING_FORMS = {
    "fp8": HUMMING_FORM,
    "int4": {"weight_config": {"dtype": "uint4", "group_size": 128}},
    "mxfp4": {"weight_config": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}},
}
FORMATS = {(16, 0, 1): "bf16", (8, BLOCK, 1): "fp8", (4, 128, 0): "int4", (4, 32, 1): "mxfp4"}
"""By bits, group_size and float."""


def routings(shape: Shape) -> list[Tensor]:
    """Those of tests/conformance/ops/moe_layers.cpp. A lone token has several in turn, so its experts are cold."""
    tokens, experts, top_k = shape["t"], shape["e"], shape["top_k"]
    columns = torch.arange(experts, device=DEVICE)
    if tokens == 1:
        return [(columns[None, :top_k] * (experts // top_k) + turn).int() for turn in range(experts // top_k)]
    hashes = torch.arange(tokens, device=DEVICE)[:, None] * (0 if shape["crowded"] else experts) + columns + 1
    for _ in range(2):
        hashes = (hashes ^ hashes >> 16) * 0x45D9F3B & 0xFFFFFFFF
    gumbel = -torch.log(-torch.log((hashes.double() + 0.5) / 2**32))
    return [(gumbel - shape["skew"] / 100 * torch.log1p((37 * columns % experts).double())).topk(top_k).indices.int()]


class Stack:
    """A matrix for each expert. 4-bit integers are symmetric, as quant_gemm's peers' are."""

    def __init__(self, format: str, experts: int, n: int, k: int) -> None:
        self.format, self.n, self.k = format, n, k
        if format == "bf16":
            self.codes = torch.randn(experts, n, k, dtype=torch.bfloat16, device=DEVICE).mul_(k**-0.5)
        elif format == "fp8":
            self.codes = torch.randn(experts, n, k, dtype=torch.bfloat16, device=DEVICE).to(torch.float8_e4m3fn)
            self.scales = (1 + torch.rand(experts, n // BLOCK, k // BLOCK, device=DEVICE)) * k**-0.5
        else:
            self.codes = torch.randint(256, (experts, n, k // 2), dtype=torch.uint8, device=DEVICE)
            scales = (1 + torch.rand(experts, n, k // (128 if format == "int4" else 32), device=DEVICE)) * k**-0.5 / 4
            self.scales = scales.to(torch.bfloat16 if format == "int4" else torch.float8_e8m0fnu)

    def values(self, expert: int) -> Tensor:
        codes = self.codes[expert]
        if self.format == "bf16":
            return codes.float()
        if self.format != "fp8":
            table = range(-8, 8) if self.format == "int4" else [sign * own for sign in (1, -1) for own in E2M1]
            codes = torch.tensor(table, device=DEVICE)[torch.stack([codes & 15, codes >> 4], 2).flatten(1).int()]
        scales = self.scales[expert].float()
        return (
            codes.float().view(len(scales), self.n // len(scales), scales.shape[1], -1) * scales[:, None, :, None]
        ).view(self.n, self.k)


class Layer:
    def __init__(self, shape: Shape, format: str) -> None:
        self.experts, self.top_k, hidden, width = shape["e"], shape["top_k"], shape["hidden"], shape["width"]
        self.up, self.down = Stack(format, self.experts, 2 * width, hidden), Stack(format, self.experts, hidden, width)
        self.x, self.ids = normal(shape["t"], hidden), routings(shape)
        self.weights = normal(shape["t"], self.top_k, dtype=torch.float32).softmax(-1)

    @cached_property
    def result(self) -> Tensor:
        out = torch.zeros_like(self.x, dtype=torch.float32)
        for expert in self.ids[0].unique().tolist():
            tokens, choices = (self.ids[0] == expert).nonzero(as_tuple=True)
            gate, partner = (self.x[tokens].float() @ self.up.values(expert).T).chunk(2, 1)
            own = (torch.nn.functional.silu(gate) * partner) @ self.down.values(expert).T
            out.index_add_(0, tokens, own * self.weights[tokens, choices, None])
        return out

    def setting(self, name: str, run: Callable[[Tensor, Tensor], Tensor]) -> Setting:
        """`run` takes x and the ids. The weights are an input only so that they count towards a cold cache."""
        turns = itertools.cycle(self.ids)
        tolerance = 0.07 if self.up.format == "fp8" else 0.02  # The peers round x and h to fp8.
        return Setting(
            name,
            [self.x, self.up.codes, self.down.codes],
            lambda x, *_: run(x, next(turns)),
            lambda: self.result,
            tolerance,
        )


def vllm_triton(shape: Shape, format: str) -> Iterator[Setting]:
    from vllm.model_executor.layers.fused_moe import fused_moe, override_config
    from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config

    layer, is_fp8 = Layer(shape, format), format == "fp8"
    blocks = [BLOCK, BLOCK] if is_fp8 else None
    quant = fp8_w8a8_moe_quant_config(layer.up.scales, layer.down.scales, block_shape=blocks) if is_fp8 else None

    def run(tiles: Any, x: Tensor, ids: Tensor) -> Tensor:
        with override_config(tiles):
            return fused_moe.fused_experts(x, layer.up.codes, layer.down.codes, layer.weights, ids, quant_config=quant)

    yield layer.setting("", partial(run, None))  # The tiles that it ships for this card and shape, if it has any.
    sizes = (shape[key] for key in ("t", "e", "width", "hidden", "top_k"))
    yield layer.setting(
        "untuned", partial(run, fused_moe.get_default_config(*sizes, "fp8_w8a8" if is_fp8 else None, blocks))
    )


def humming(shape: Shape, format: str) -> Iterator[Setting]:
    from humming.forward import may_process_input
    from humming.tune import get_heuristics_config
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
    from vllm.model_executor.layers.fused_moe.moe_fused_mul_sum import moe_fused_mul_sum

    layer = Layer(shape, format)
    pairs, form = shape["t"] * layer.top_k, {**HUMMING_FORMS[format], "num_experts": layer.experts}
    gemms = [
        repacked(own.n, own.k, form, own.codes.view(torch.int32).clone(), own.scales.clone())
        for own in (layer.up, layer.down)
    ]
    tunings = [get_heuristics_config(own.humming_config, shape_m=pairs, gemm_type="indexed") for own in gemms]
    swiglu = {"activation_type": "binary_split", "activation_impl": "__fdividef(a, 1.f + __expf(-a)) * b"}

    def run(pdl: bool, x: Tensor, ids: Tensor) -> Tensor:
        heights = {own["block_shape"][0] for own in tunings}
        sorts = {own: moe_align_block_size(ids, own, layer.experts, ignore_invalid_experts=True) for own in heights}
        for gemm, tuning, activation, top_k in zip(gemms, tunings, ({}, swiglu), (layer.top_k, 1)):
            rows, scales, _ = may_process_input(gemm.humming_config, x, use_pdl=pdl, **activation)
            x = gemm(
                rows,
                x.new_empty(pairs, gemm.shape_n),
                scales,
                **dict(zip(("sorted_ids", "expert_ids", "num_tokens_padded"), sorts[tuning["block_shape"][0]])),
                top_k=top_k,
                valid_shape_m=pairs,
                compute_config=json.dumps({"gemm_type": "indexed"}),
                tuning_config=json.dumps({**tuning, "use_pdl": pdl}),
            )
        return moe_fused_mul_sum(x.unflatten(0, ids.shape), layer.weights, topk_ids=ids)

    yield layer.setting("pdl", partial(run, True))
    yield layer.setting("", partial(run, False))


def peers(shape: Shape) -> Iterator[Peer]:
    format = FORMATS.get((shape["bits"], shape["group_size"], shape["float"]))
    if format in ("bf16", "fp8"):
        yield Peer("vllm_triton", partial(vllm_triton, shape, format))
    if format in HUMMING_FORMS:
        yield Peer("humming", partial(humming, shape, format))
