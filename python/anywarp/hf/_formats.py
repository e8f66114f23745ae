"""From a layer's stored tensors to a matrix that the GEMMs take: by a converter, or by quantising it."""

import re
from collections.abc import Callable
from typing import Optional, Union

import torch
from torch import Tensor

from .. import Error, checkpoints, quantize_fp8, quantize_weight
from .._quantization_config import Config
from ..checkpoints import Layer, QuantisedWeight

Matrix = Union[Tensor, QuantisedWeight]
Converter = Callable[[Layer, Config, str], QuantisedWeight]

PLAIN_TYPES = torch.bfloat16, torch.float16, torch.float32
FORMATS = "int8", "int4", "fp8", "mxfp4", "nvfp4"


def quantised(w: Tensor, format: str, group_size: int) -> QuantisedWeight:
    if format == "fp8":
        return QuantisedWeight(*quantize_fp8(w, block_rows=128), None, 128)
    if format == "int8":
        q, scale = quantize_weight(w)
        return QuantisedWeight(q, scale, None, 0)
    if format == "int4":
        q, scale, zero = quantize_weight(w, bits=4, group_size=group_size)
        return QuantisedWeight(q, scale, zero, group_size)
    if format == "mxfp4":
        q, scale = quantize_weight(w, format="mxfp4")
        return QuantisedWeight(q, scale, None, 32)
    q, scale, channel_scale = quantize_weight(w, format="nvfp4")
    return QuantisedWeight(q, scale, None, 16, channel_scale)


def shape_of(matrix: Matrix) -> list[int]:
    """In values, of which 4-bit formats have two to an element."""
    if not isinstance(matrix, QuantisedWeight):
        return list(matrix.shape)
    *rows, columns = matrix.w.shape
    return [*rows, columns * (1 if matrix.w.dtype in (torch.int8, torch.float8_e4m3fn) else 2)]


def _matrices(layer: Layer, *names: str) -> list[Tensor]:
    for name in names:
        if name not in layer:
            raise Error(f"{name} is missing")
        if layer[name].dim() != 2:
            raise Error(f"{name} is not a matrix")
    return [layer[name] for name in names]


def _gptq(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    qweight, qzeros, scales = _matrices(layer, "qweight", "qzeros", "scales")
    return checkpoints.from_gptq(qweight, qzeros, scales, layer.get("g_idx"), config, name=name)


def _awq(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    qweight, qzeros, scales = _matrices(layer, "qweight", "qzeros", "scales")
    return checkpoints.from_awq(qweight, qzeros, scales, config, name=name)


def _auto_round(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    is_awq = "awq" in str(config.get("packing_format") or config.get("backend"))
    return (_awq if is_awq else _gptq)(layer, config, name)


def _compressed_tensors(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    """A target that names the layer goes before a pattern, and a pattern before its class."""
    groups = config.get("config_groups") or {}
    targets = {target: group for group, own in groups.items() for target in own.get("targets") or ()}
    patterns = [own for own in sorted(targets) if own.startswith("re:") and re.match(own[3:], name)]
    for target in (name, *patterns, "Linear"):
        if target in targets:
            return checkpoints.from_compressed_tensors(layer, config, targets[target])
    raise Error("none of config_groups has it among its targets")


def _modelopt(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    return checkpoints.from_modelopt(layer, config, name=name)


def _block_fp8(layer: Layer, config: Config, name: str) -> QuantisedWeight:
    weight, scale = _matrices(layer, "weight", "weight_scale_inv")
    return QuantisedWeight(*checkpoints.from_block_fp8(weight, scale, config), None, 128)


# By quant_method. gpt-oss's quantises only the experts, which are stored together.
_CONVERTERS: dict[str, Optional[Converter]] = {
    **dict.fromkeys(("gptq", "gptq_marlin"), _gptq),
    **dict.fromkeys(("awq", "awq_marlin"), _awq),
    **dict.fromkeys(("auto-round", "intel/auto-round"), _auto_round),
    **dict.fromkeys(("compressed-tensors", "compressed_tensors", "sparseml"), _compressed_tensors),
    **dict.fromkeys(("modelopt", "modelopt_fp4", "modelopt_mixed"), _modelopt),
    "fp8": _block_fp8,
    "mxfp4": None,
}


def converter_for(config: Config) -> Optional[Converter]:
    method = str(config.get("quant_method")).lower()
    if config and method not in _CONVERTERS:
        raise Error(f"quant_method is {config.get('quant_method')!r}; anywarp reads only {', '.join(_CONVERTERS)}")
    return _CONVERTERS.get(method)
