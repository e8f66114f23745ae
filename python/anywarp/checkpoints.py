"""From the layouts that quantised checkpoints ship in to anywarp's, once, on PyTorch tensors.

Each function takes one layer's tensors and the checkpoint's `quantization_config`. It refuses what it cannot read.
"""

from collections.abc import Mapping
from typing import NamedTuple, Optional

import torch
from torch import Tensor

from . import Error
from . import _quantization_config as schemes
from ._quantization_config import Config, Zeros

_SCALE_TYPES = torch.float32, torch.bfloat16, torch.float16


class QuantisedWeight(NamedTuple):
    """`quant_gemm(x, **weight._asdict())`. Its scales are f32, which goes with either half type."""

    w: Tensor
    scale: Tensor
    zero: Optional[Tensor]
    group_size: int


def _require_shape(source: str, name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise Error(f"{source}: {name} has shape {list(tensor.shape)}; the layer needs {list(shape)}")


def _fields(source: str, name: str, words: Tensor, bits: int = 4) -> Tensor:
    """A matrix of 32-bit words, with each row's fields in place of its words, lowest first."""
    if words.dtype != torch.int32 or words.dim() != 2:
        raise Error(f"{source}: {name} is {words.dtype} {list(words.shape)}; it must be a matrix of torch.int32")
    octets = words.contiguous().view(torch.uint8)
    return octets if bits == 8 else torch.stack([octets & 15, octets >> 4], -1).flatten(1)


def _weight(source: str, q: Tensor, scale: Tensor, zero: Optional[Tensor], group_size: int) -> QuantisedWeight:
    """From one value a byte, [N, K], and scales and zeros for each row and group. A group of 0 is a whole row."""
    if scale.dtype not in _SCALE_TYPES:
        raise Error(f"{source}: the scale is {scale.dtype}; it must be f32, bf16 or f16")
    groups = len(q), -(-q.shape[1] // group_size) if group_size else 1
    _require_shape(source, "the scale, by row and group,", scale, *groups)
    if zero is not None:
        _require_shape(source, "the zero, by row and group,", zero, *groups)
    if q.dtype == torch.uint8:
        if q.shape[1] % 2:
            raise Error(f"{source}: the layer has {q.shape[1]} inputs; 4 bits need an even number")
        q = q[:, ::2] | q[:, 1::2] << 4

    def by_group(values: Tensor) -> Tensor:
        return (values if group_size else values[:, 0]).contiguous()

    return QuantisedWeight(
        q.contiguous(), by_group(scale.float()), None if zero is None else by_group(zero), group_size
    )


def _gptq_zeros(qzeros: Tensor, packing: Zeros) -> Optional[Tensor]:
    """By row and group."""
    if packing is Zeros.SYMMETRIC:
        return None
    stored = _fields("GPTQ", "qzeros", qzeros)
    if packing is Zeros.AS_STORED:
        return stored.t()
    if packing is Zeros.CLAMPED and (stored == 0).any():
        raise Error(
            "GPTQ: qzeros has a field of 0, which auto-round writes from 0.16 on for a zero of either 0 or 1; "
            "export the model in the auto_round format, or quantise it with sym"
        )
    # Packers agree on every word that has no zero of 0 below its top field.
    if packing is Zeros.LESS_ONE and (stored.unflatten(1, (-1, 8))[..., :7] == 15).any():
        raise Error(
            "GPTQ: qzeros has a zero of 0 in version 1, and the config names no packer that keeps the zeros after it: "
            "GPTQModel borrows from them, but AutoGPTQ overwrites them. If GPTQModel wrote this checkpoint, add "
            '"meta": {"quantizer": ["gptqmodel"]} to the config; if not, quantise it again as gptq_v2, or with sym'
        )
    return _fields("GPTQ", "qzeros", qzeros + 0x11111111).t()


def from_gptq(
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Optional[Tensor],
    config: Config,
    *,
    name: Optional[str] = None,
) -> QuantisedWeight:
    """qweight packs eight inputs to a word, and qzeros eight outputs. With `sym` the zero is 8, and is left out.

    `name`, such as "model.layers.0.mlp.up_proj", is needed where the config gives some layers settings of their own.
    """
    group_size, desc_act, packing = schemes.of_layer("GPTQ", config, name, schemes.gptq)
    q = _fields("GPTQ", "qweight", qweight.t())
    in_order = torch.arange(q.shape[1], device="cpu") // (group_size or q.shape[1])
    if g_idx is None and desc_act:
        raise Error("GPTQ: desc_act is True and there is no g_idx to show that the activations keep their order")
    if g_idx is not None and not torch.equal(g_idx.cpu().long(), in_order):
        raise Error("GPTQ: g_idx reorders the activations (desc_act), which anywarp does not support")
    return _weight("GPTQ", q, scales.t(), _gptq_zeros(qzeros, packing), group_size)


def from_awq(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, config: Config, *, name: Optional[str] = None
) -> QuantisedWeight:
    """Both pack eight outputs to a word, in the order 0, 2, 4, 6, 1, 3, 5, 7. `name` is as in `from_gptq`."""
    group_size = schemes.of_layer("AWQ", config, name, schemes.awq)

    def by_output(tensor: str, words: Tensor) -> Tensor:
        return _fields("AWQ", tensor, words).unflatten(1, (-1, 2, 4)).transpose(2, 3).flatten(1).t()

    return _weight("AWQ", by_output("qweight", qweight), scales.t(), by_output("qzeros", qzeros), group_size)


def from_compressed_tensors(layer: Mapping[str, Tensor], config: Config, group: str = "group_0") -> QuantisedWeight:
    """The pack-quantized format, whose fields are signed values plus half their range.

    `layer` has weight_packed, weight_scale, weight_shape and perhaps weight_zero_point. `group` is the entry of
    config_groups that covers it.
    """
    source = "compressed-tensors"
    bits, group_size, symmetric = schemes.pack_quantized(source, config, group)
    try:
        packed, scale, (rows, inputs) = layer["weight_packed"], layer["weight_scale"], layer["weight_shape"].tolist()
        stored_zero = None if symmetric else layer["weight_zero_point"]
    except KeyError as missing:
        raise Error(f"{source}: {missing} is missing") from None
    for key, step in (("weight_g_idx", "reorders the activations"), ("weight_global_scale", "divides the scales")):
        if key in layer:
            raise Error(f"{source}: {key} {step}, which anywarp does not support")
    q = _fields(source, "weight_packed", packed, bits)[:, :inputs]
    _require_shape(source, "weight_packed", packed, rows, -(-inputs * bits // 32))
    if bits == 8:
        return _weight(source, (q ^ 128).view(torch.int8), scale, None, group_size)
    zero = None if stored_zero is None else _fields(source, "weight_zero_point", stored_zero.t()).t()[:rows]
    return _weight(source, q, scale, zero, group_size)


def from_block_fp8(weight: Tensor, weight_scale_inv: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """The b and b_scale of `fp8_gemm`. Despite its name, weight_scale_inv multiplies."""
    schemes.require_block_fp8("fp8", config)
    if weight.dtype != torch.float8_e4m3fn or weight_scale_inv.dtype not in _SCALE_TYPES:
        raise Error(f"fp8: the tensors are {weight.dtype} and {weight_scale_inv.dtype}; they must be e4m3fn and floats")
    blocks = (-(-size // 128) for size in weight.shape[-2:])
    _require_shape("fp8", "weight_scale_inv", weight_scale_inv, *weight.shape[:-2], *blocks)
    return weight, weight_scale_inv.float()
