"""From the layouts that quantised checkpoints ship in to anywarp's, once, on PyTorch tensors.

Each function takes one layer's tensors and the checkpoint's `quantization_config`. It refuses what it cannot read.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Optional

import torch
from torch import Tensor

from ._core import Error

Config = Mapping[str, Any]


class QuantisedWeight(NamedTuple):
    """`quant_gemm(x, **weight._asdict())`. Its scales are f32, which goes with either half type."""

    w: Tensor
    scale: Tensor
    zero: Optional[Tensor]
    group_size: int


def _require(source: str, config: Config, key: str, *supported: object) -> Any:
    """The first that is supported is also what an absent key means."""
    value = config.get(key, supported[0])
    value = value.lower() if isinstance(value, str) else value
    if value not in supported:
        raise Error(f"{source}: {key} is {value!r}; anywarp reads only {' or '.join(map(repr, supported))}")
    return value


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


def from_gptq(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Optional[Tensor], config: Config
) -> QuantisedWeight:
    """qweight packs eight inputs to a word, and qzeros eight outputs. Version 1 stores each zero less one."""
    _require("GPTQ", config, "bits", 4)
    _require("GPTQ", config, "is_marlin_format", False)
    versions = {_require("GPTQ", config, key, None, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")}
    if versions >= {"gptq", "gptq_v2"}:
        raise Error("GPTQ: checkpoint_format and format name different versions")
    group_size = max(_require("GPTQ", config, "group_size", 128, 64, 32, -1), 0)
    q = _fields("GPTQ", "qweight", qweight.t())
    in_order = torch.arange(q.shape[1]) // (group_size or q.shape[1])
    if g_idx is None:
        _require("GPTQ", config, "desc_act", False)
    elif not torch.equal(g_idx.cpu().long(), in_order):
        raise Error("GPTQ: g_idx reorders the activations (desc_act), which anywarp does not support")
    zero = (_fields("GPTQ", "qzeros", qzeros) + int("gptq_v2" not in versions)) & 15
    return _weight("GPTQ", q, scales.t(), zero.t(), group_size)


def from_awq(qweight: Tensor, qzeros: Tensor, scales: Tensor, config: Config) -> QuantisedWeight:
    """Both pack eight outputs to a word, in the order 0, 2, 4, 6, 1, 3, 5, 7."""
    for key in ("bits", "w_bit"):
        _require("AWQ", config, key, 4)
    for key in ("version", "format"):
        _require("AWQ", config, key, "gemm")
    _require("AWQ", config, "zero_point", True)
    group_size = _require("AWQ", config, "q_group_size" if "q_group_size" in config else "group_size", 128, 64, 32, -1)

    def by_output(name: str, words: Tensor) -> Tensor:
        return _fields("AWQ", name, words).unflatten(1, (-1, 2, 4)).transpose(2, 3).flatten(1).t()

    return _weight("AWQ", by_output("qweight", qweight), scales.t(), by_output("qzeros", qzeros), max(group_size, 0))


def from_compressed_tensors(layer: Mapping[str, Tensor], config: Config, group: str = "group_0") -> QuantisedWeight:
    """The pack-quantized format, whose fields are signed values plus half their range.

    `layer` has weight_packed, weight_scale, weight_shape and perhaps weight_zero_point. `group` is the entry of
    config_groups that covers it.
    """
    source = "compressed-tensors"
    try:
        scheme = config["config_groups"][group]
        weights = scheme["weights"]
        packed, scale, (rows, inputs) = layer["weight_packed"], layer["weight_scale"], layer["weight_shape"].tolist()
        stored_zero = None if weights.get("symmetric", True) else layer["weight_zero_point"]
    except KeyError as missing:
        raise Error(f"{source}: {missing} is missing") from None
    _require(source, scheme if scheme.get("format") else config, "format", "pack-quantized")
    _require(source, config, "transform_config", None, {})
    for key in ("input_activations", "output_activations"):
        _require(source, scheme, key, None)
    _require(source, weights, "type", "int")
    _require(source, weights, "actorder", None, False, "weight", "static")
    if "weight_g_idx" in layer:
        raise Error(f"{source}: weight_g_idx reorders the activations, which anywarp does not support")
    bits = _require(source, weights, "num_bits", 8, 4)
    by_channel = _require(source, weights, "strategy", "group", "channel") == "channel"
    group_size = 0 if by_channel else _require(source, weights, "group_size", 128, 64, 32)
    q = _fields(source, "weight_packed", packed, bits)[:, :inputs]
    _require_shape(source, "weight_packed", packed, rows, -(-inputs * bits // 32))
    if bits == 8:
        _require(source, weights, "symmetric", True)
        return _weight(source, (q ^ 128).view(torch.int8), scale, None, group_size)
    zero = None if stored_zero is None else _fields(source, "weight_zero_point", stored_zero.t()).t()[:rows]
    return _weight(source, q, scale, zero, group_size)


def from_block_fp8(weight: Tensor, weight_scale_inv: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """The b and b_scale of `fp8_gemm`. Despite its name, weight_scale_inv multiplies."""
    _require("fp8", {"weight_block_size": list(config.get("weight_block_size") or ())}, "weight_block_size", [128, 128])
    _require("fp8", config, "activation_scheme", "dynamic")
    _require("fp8", config, "fmt", "e4m3")
    if weight.dtype != torch.float8_e4m3fn or weight_scale_inv.dtype not in (
        torch.float32,
        torch.bfloat16,
        torch.float16,
    ):
        raise Error(f"fp8: the tensors are {weight.dtype} and {weight_scale_inv.dtype}; they must be e4m3fn and floats")
    blocks = (-(-size // 128) for size in weight.shape[-2:])
    _require_shape("fp8", "weight_scale_inv", weight_scale_inv, *weight.shape[:-2], *blocks)
    return weight, weight_scale_inv.float()
