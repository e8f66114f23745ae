"""A layer's weights as the GEMMs take them, and several layers joined into one."""

from typing import NamedTuple, Optional

import torch
from torch import Tensor

from . import Error


class QuantisedWeight(NamedTuple):
    """`quant_gemm(x, **weight._asdict())`. Its scales are f32, which goes with either half type, or fp4's own."""

    w: Tensor
    scale: Tensor
    zero: Optional[Tensor]
    group_size: int
    channel_scale: Optional[Tensor] = None
    perm: Optional[Tensor] = None

    def for_fp8_gemm(self) -> dict[str, Optional[Tensor]]:
        """`fp8_gemm(*quantize_fp8(x), **weight.for_fp8_gemm())`, for fp8 weights."""
        if self.w.dtype != torch.float8_e4m3fn or self.perm is not None:
            raise Error(f"fp8_gemm takes only fp8 weights with no perm, and these are {self.w.dtype}; use quant_gemm")
        if self.group_size:
            return {"b": self.w, "b_scale": self.scale, "channel_scale": self.channel_scale}
        by_row = self.scale if self.channel_scale is None else self.scale * self.channel_scale
        return {"b": self.w, "b_scale": None, "channel_scale": by_row}


def _format(weight: QuantisedWeight) -> str:
    if weight.w.dim() != 2:
        raise Error(f"fuse: w has shape {list(weight.w.shape)}; it must be one layer's matrix")
    return f"{weight.w.dtype} [N, {weight.w.shape[1]}] with {weight.scale.dtype} scales, group_size {weight.group_size}"


def _joined(parts: list[Tensor]) -> Tensor:
    """As bytes, since PyTorch cannot concatenate every narrow float."""
    if parts[0].element_size() > 1:
        return torch.cat(parts)
    return torch.cat([part.view(torch.uint8) for part in parts]).view(parts[0].dtype)


def fuse(first: QuantisedWeight, *others: QuantisedWeight) -> QuantisedWeight:
    """Layers that share their input, such as q, k and v, as one. Each keeps its own scales, so nothing is rounded.

    `fuse(gate, up)` is in the order that `gated=True` takes.
    """
    layers = first, *others
    for before, layer in zip(layers, others):
        if _format(layer) != _format(first):
            raise Error(f"fuse: the layers differ in format: {_format(first)}, and {_format(layer)}")
        if first.perm is None or layer.perm is None:
            same_order = first.perm is layer.perm
        else:
            same_order = torch.equal(first.perm, layer.perm)
        if not same_order:
            raise Error("fuse: the layers differ in perm, their order of activations; multiply by each alone")
        if first.w.dtype == torch.float8_e4m3fn and first.group_size and len(before.w) % 128:
            raise Error(f"fuse: a layer of {len(before.w)} rows ends within a 128 x 128 block; only the last may")

    def zero(layer: QuantisedWeight) -> Tensor:
        absent = 8 if layer.w.dtype == torch.uint8 else 0
        return layer.w.new_full(layer.scale.shape, absent) if layer.zero is None else layer.zero

    def channel_scale(layer: QuantisedWeight) -> Tensor:
        return (
            layer.w.new_ones(len(layer.w), dtype=torch.float32) if layer.channel_scale is None else layer.channel_scale
        )

    return first._replace(
        w=_joined([layer.w for layer in layers]),
        scale=_joined([layer.scale for layer in layers]),
        zero=None if all(own.zero is None for own in layers) else _joined([*map(zero, layers)]),
        channel_scale=(
            None if all(own.channel_scale is None for own in layers) else _joined([*map(channel_scale, layers)])
        ),
    )
