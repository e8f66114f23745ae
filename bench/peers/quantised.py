"""The peers of quant_gemm. Their weights are symmetric, so with 4 bits they have no zero points to read, as we do."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import torch
from humming_layer import humming_calls
from peer import DEVICE, Peer, Setting, Shape, normal
from torch import Tensor

MOST_INT4PACK_TOKENS = 64
"""It reads the weights again for every 16 tokens, and only costs time beyond."""


def group_size(shape: Shape) -> int:
    return shape.get("group_size", 128 if shape.get("bits") == 4 else 0)


class Layer:
    """Integer weights. `codes` are offset by half their range, and a `group` of 0 means one scale for each row."""

    def __init__(self, shape: Shape) -> None:
        self.m, self.n, self.k, self.bits = shape["m"], shape["n"], shape["k"], shape.get("bits", 8)
        self.group = group_size(shape)
        self.x = normal(self.m, self.k, deviation=0.1)
        self.codes = torch.randint(2**self.bits, (self.n, self.k), dtype=torch.uint8, device=DEVICE)
        groups = self.k // self.group if self.group else 1
        self.scales = ((1 + torch.rand(self.n, groups, device=DEVICE)) / 20 / 2**self.bits).bfloat16()

    @cached_property
    def product(self) -> Tensor:
        weights = self.codes.float().sub_(2 ** (self.bits - 1))
        weights.view(*self.scales.shape, -1).mul_(self.scales.unsqueeze(2))
        return self.x.float() @ weights.T

    def words(self) -> Tensor:
        """[N, K · bits / 32], the lowest k in the lowest bits."""
        return (self.codes[:, ::2] | self.codes[:, 1::2] << 4 if self.bits == 4 else self.codes).view(torch.int32)

    def vllm_type(self) -> Any:
        from vllm.scalar_type import scalar_types

        return scalar_types.uint4b8 if self.bits == 4 else scalar_types.uint8b128

    def setting(self, name: str, weights: list[Tensor], run: Any) -> Setting:
        return Setting(name, [self.x, *weights], run, lambda: self.product)


def marlin(shape: Shape) -> Iterator[Setting]:
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.quantization.utils import marlin_utils

    layer = Layer(shape)
    m, n, k, kind = layer.m, layer.n, layer.k, layer.vllm_type()
    weights = [
        ops.gptq_marlin_repack(layer.words().T.contiguous(), k, n, layer.bits),
        marlin_utils.marlin_permute_scales(layer.scales.T.contiguous(), k, n, layer.group or -1),
    ]
    locks = marlin_utils.marlin_make_workspace_new(layer.x.device, marlin_utils.MARLIN_MAX_BLOCKS_PER_SM)

    def run(x: Tensor, w: Tensor, scales: Tensor, **reduction: bool) -> Tensor:
        return ops.marlin_gemm(x, None, w, None, scales, None, None, locks, kind, m, n, k, **reduction)

    yield layer.setting("", weights, partial(run, use_fp32_reduce=True))
    yield layer.setting("half_reduce", weights, run)
    yield layer.setting("atomic_add", weights, partial(run, use_atomic_add=True))


def machete(shape: Shape) -> Iterator[Setting]:
    from vllm import _custom_ops as ops

    layer = Layer(shape)
    kind, half = layer.vllm_type(), layer.x.dtype
    weights = [ops.machete_prepack_B(layer.words().T, half, kind, half), layer.scales.T.contiguous()]

    def run(schedule: str, x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
        return ops.machete_mm(x, w, kind, b_group_scales=scales, b_group_size=layer.group or -1, schedule=schedule)

    for schedule in ops.machete_supported_schedules(half, kind, half):
        yield layer.setting("_".join(schedule.split("_")[:2]), weights, partial(run, schedule))


def humming(shape: Shape) -> Iterator[Setting]:
    layer = Layer(shape)
    form = {"weight_config": {"dtype": f"uint{layer.bits}", "group_size": layer.group}}
    weights, runs = humming_calls(shape, form, layer.words(), layer.scales)
    for name, run in runs.items():
        yield layer.setting(name, weights, partial(run, None))


def int4pack(shape: Shape) -> Iterator[Setting]:
    """It holds even k in the high nibble, and an offset beside each scale."""
    layer = Layer(shape)
    packed = torch._convert_weight_to_int4pack(layer.codes[:, ::2] << 4 | layer.codes[:, 1::2], 8)
    groups = torch.stack([layer.scales.T, torch.zeros_like(layer.scales.T)], 2).contiguous()
    yield layer.setting("", [packed, groups], lambda x, w, scales: torch._weight_int4pack_mm(x, w, layer.group, scales))


def cublas_bf16(shape: Shape) -> Iterator[Setting]:
    """What a user runs who does not quantise."""
    x, w = normal(shape["m"], shape["k"], deviation=0.1), normal(shape["n"], shape["k"], deviation=0.02)
    yield Setting("", [x, w], torch.nn.functional.linear, lambda: x.float() @ w.float().T)


def peers(shape: Shape) -> Iterator[Peer]:
    if not shape.get("float"):
        yield Peer("marlin", partial(marlin, shape), compiles=False)
        if group_size(shape) != 32:  # Its groups are whole tiles of K.
            yield Peer("machete", partial(machete, shape), compiles=False)
        yield Peer("humming", partial(humming, shape))
        if shape.get("bits") == 4 and shape["m"] <= MOST_INT4PACK_TOKENS:
            yield Peer("torch_int4pack", partial(int4pack, shape), compiles=False)
    if not shape.get("layer"):  # Each layer is a bf16 case too.
        yield Peer("cublas_bf16", partial(cublas_bf16, shape), yardstick=True, compiles=False)
