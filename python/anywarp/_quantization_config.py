"""What a checkpoint's `quantization_config` says of one layer, or why anywarp cannot compute that layer.

The keys are those of AutoGPTQ, GPTQModel, optimum, transformers, auto-round, AutoAWQ, compressed-tensors and ModelOpt.
Those not named here record how the weights were found, or which layers have them, and leave a layer's arithmetic alone.
"""

import re
import reprlib
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Optional, TypeVar

import torch

from . import Error

Config = Mapping[str, Any]
Scheme = TypeVar("Scheme")

_AUTO_ROUND = "auto-round", "intel/auto-round"

# Each of these keys adds a step to the layer when it is set.
_EXTRA_STEPS = {
    "rotation": "rotate the activations",
    "rotation_config": "rotate the activations",
    "hadamard_config": "rotate the activations",
    "spinquant_config": "rotate the activations",
    "transform_config": "transform the activations",
    "adapter": "add a low-rank correction",
}


class Zeros(Enum):
    """How a GPTQ packer wrote qzeros. Version 1 stores each zero less one, and its packers differ on a zero of 0."""

    SYMMETRIC = auto()  # They are half the range.
    AS_STORED = auto()
    BORROWED = auto()  # 1 in each field was subtracted from the whole word, so a 0 borrows from the next.
    CLAMPED = auto()  # A 0 was stored as a 1 is.
    LESS_ONE = auto()  # By an unnamed packer, or as AutoGPTQ does, whose -1 sets all the higher bits of its word.


class Gptq(NamedTuple):
    bits: int
    group_size: int
    desc_act: bool
    zeros: Zeros


class Compressed(NamedTuple):
    format: str
    is_float: bool
    bits: int
    strategy: str
    group_size: int
    symmetric: bool
    reordered: bool


# The types and widths that each of compressed-tensors' formats is read with.
_COMPRESSED_FORMATS = {
    "pack-quantized": (("int",), (8, 4)),
    "int-quantized": (("int",), (8,)),
    "float-quantized": (("float",), (8,)),
    "naive-quantized": (("int", "float"), (8,)),
    "nvfp4-pack-quantized": (("float",), (4,)),
    "mxfp4-pack-quantized": (("float",), (4,)),
}


def _require(source: str, config: Config, key: str, *supported: object) -> Any:
    """The first that is supported is also what an absent or null key means."""
    value = config.get(key)
    if value is None:
        return supported[0]
    value = value.lower() if isinstance(value, str) else value
    if value not in supported:
        raise Error(f"{source}: {key} is {config[key]!r}; anywarp reads only {' or '.join(map(repr, supported))}")
    return value


def _section(source: str, config: Config, key: str) -> Config:
    section = config.get(key) or {}
    if not isinstance(section, Mapping):
        raise Error(f"{source}: {key} is {section!r}; it must be a mapping")
    return section


def _require_method(source: str, config: Config, *methods: str) -> str:
    for key, step in _EXTRA_STEPS.items():
        if config.get(key):
            raise Error(f"{source}: {key} is {reprlib.repr(config[key])}, and anywarp cannot {step}")
    _require(source, config, "method", *methods)
    return _require(source, config, "quant_method", *methods)


def _bits(source: str, config: Config, *supported: int) -> int:
    """Its synonyms must agree."""
    for key in ("bits", "w_bit", "wbits"):
        if config.get(key) is not None:
            supported = (_require(source, config, key, *supported),)
    return supported[0]


def _integer_group_size(source: str, config: Config) -> int:
    """What GPTQ and AWQ share, since GPTQModel and auto-round write both. A group of 0 is a whole row."""
    _require(source, config, "pack_dtype", "int32", "torch.int32", torch.int32)
    _require(source, config, "is_marlin_format", False)
    _require(source, config, "act_bits", 16, 32)
    _require(source, config, "super_bits", None)
    data_type = config.get("data_type") or "int"
    if not re.fullmatch(r"(opt_)?(rtn_)?int(_a?sym(_gptq|_neuqi)?)?", str(data_type)):
        raise Error(f"{source}: data_type is {data_type!r}; anywarp reads only integers with integer zeros")
    key = "group_size" if config.get("q_group_size") is None else "q_group_size"
    return max(_require(source, config, key, 128, 64, 32, -1), 0)


def _auto_round_layout(config: Config) -> str:
    return str(config.get("packing_format") or config.get("backend") or "auto_round")


def _gptq_zeros(config: Config, method: str) -> Zeros:
    formats = {_require("GPTQ", config, key, None, "gptq", "gptq_v2") for key in ("checkpoint_format", "format")}
    if formats >= {"gptq", "gptq_v2"}:
        raise Error("GPTQ: checkpoint_format and format name different versions")
    meta = _section("GPTQ", config, "meta")
    # For layers that calibration missed, GPTQModel's fallbacks other than rtn choose their own zeros, despite sym.
    fallbacks = (own.get(key) for own in (config, meta) for key in ("fallback", "failsafe"))
    strategies = {own.get("strategy") for own in fallbacks if isinstance(own, Mapping)}
    if _require("GPTQ", config, "sym", False, True) and strategies <= {None, "rtn"}:
        return Zeros.SYMMETRIC
    if "gptq_v2" in formats:
        return Zeros.AS_STORED
    if "gptqmodel" in str(meta.get("quantizer")).lower():  # One "name:version", or a list of them.
        return Zeros.BORROWED
    auto_round = tuple(map(int, re.findall(r"\d+", str(config.get("autoround_version")))[:2]))
    if method in _AUTO_ROUND:
        layout = _auto_round_layout(config)
        if layout in ("auto_round", "auto_round:gptqmodel") and auto_round >= (0, 6):
            return Zeros.AS_STORED
        if not re.search(r"gptq\b", layout):
            raise Error(
                f"GPTQ: the config does not tell whether auto-round's {layout!r} stores each zero less one; "
                "export the model in the auto_gptq format"
            )
    if auto_round >= (0, 16):
        return Zeros.CLAMPED
    return Zeros.BORROWED if auto_round >= (0, 13) else Zeros.LESS_ONE


def gptq(source: str, config: Config) -> Gptq:
    method = _require_method(source, config, "gptq", "gptq_marlin", *_AUTO_ROUND)
    if method in _AUTO_ROUND and "awq" in _auto_round_layout(config):
        raise Error(f"{source}: auto-round packed this model as {_auto_round_layout(config)!r}; use from_awq")
    desc_act = _require(source, config, "desc_act", False, True)
    return Gptq(_bits(source, config, 4, 8), _integer_group_size(source, config), desc_act, _gptq_zeros(config, method))


def awq(source: str, config: Config) -> int:
    """The group size. `sym` says nothing here: transformers writes its default of true beside real zeros."""
    method = _require_method(source, config, "awq", "awq_marlin", *_AUTO_ROUND)
    if method in _AUTO_ROUND and "awq" not in _auto_round_layout(config):
        raise Error(f"{source}: auto-round packed this model as {_auto_round_layout(config)!r}; use from_gptq")
    for key in ("version", "format", "checkpoint_format"):
        _require(source, config, key, "gemm")
    if config.get("backend") == "llm-awq":
        raise Error(f"{source}: backend is 'llm-awq', which has a layout of its own; anywarp reads only AutoAWQ's")
    _require(source, config, "zero_point", True)
    _bits(source, config, 4)
    return _integer_group_size(source, config)


def of_layer(source: str, config: Config, name: Optional[str], read: Callable[[str, Config], Scheme]) -> Scheme:
    """Applies the overrides in GPTQModel's `dynamic` and auto-round's `extra_config`, of which the first match holds.

    Without a name, they must all leave the scheme as it is. Those for layers that are not quantised do not count.
    """
    dynamic, extra = _section(source, config, "dynamic"), _section(source, config, "extra_config")
    overrides = [
        ("dynamic", key.removeprefix("+:"), re.match, _section(source, dynamic, key))
        for key in dynamic
        if not key.startswith("-:")
    ]
    # A layer's own name goes before the patterns that also match it.
    overrides += [
        ("extra_config", key, re.search, _section(source, extra, key))
        for key in sorted(extra, key=lambda key: key != name)
    ]
    for key, pattern, matches, override in overrides:
        if override.get("bits") in (16, 32):
            continue
        if name is not None:
            try:
                if matches(pattern, name):
                    return read(source, {**config, **override})
            except re.error as error:
                raise Error(f"{source}: {key} has the pattern {pattern!r}, which cannot be read: {error}") from None
            continue
        scheme = read(source, config)
        try:
            same = read(source, {**config, **override}) == scheme
        except Error:
            same = False
        if not same:
            raise Error(f"{source}: {key} gives {pattern!r} settings of its own, {override}; pass this layer's name")
    return read(source, config)


def _compressed_groups(source: str, weights: Config, layout: str, is_float: bool) -> tuple[str, int]:
    """The strategy, and the size of its groups or 0."""
    if layout == "nvfp4-pack-quantized":
        return _require(source, weights, "strategy", "tensor_group"), _require(source, weights, "group_size", 16)
    if layout == "mxfp4-pack-quantized":
        return _require(source, weights, "strategy", "group"), _require(source, weights, "group_size", 32)
    unpacked = "tensor", "channel", "block" if is_float else "group"
    strategy = _require(
        source, weights, "strategy", *(("group", "channel") if layout == "pack-quantized" else unpacked)
    )
    return strategy, max(_require(source, weights, "group_size", 128, 64, 32, -1), 0) if strategy == "group" else 0


def compressed_tensors(source: str, config: Config, group: str) -> Compressed:
    _require_method(source, config, "compressed-tensors", "compressed_tensors", "sparseml")
    scheme = _section(source, _section(source, config, "config_groups"), group)
    weights = _section(source, scheme, "weights")
    if not weights:
        raise Error(f"{source}: config_groups has no {group!r} with weights")
    layout = _require(source, scheme if scheme.get("format") else config, "format", *_COMPRESSED_FORMATS)
    is_packed = layout == "pack-quantized"
    _require(f"{source}: sparsity_config", _section(source, config, "sparsity_config"), "format", "dense")
    _require(source, scheme, "output_activations", None)
    if is_packed:
        _require(source, scheme, "input_activations", None)
    types, widths = _COMPRESSED_FORMATS[layout]
    is_float = _require(source, weights, "type", *types) == "float"
    bits = _require(source, weights, "num_bits", *widths)
    _require(source, weights, "dynamic", False)
    strategy, group_size = _compressed_groups(source, weights, layout, is_float)
    _require(
        source, weights, "block_structure", *(([128, 128], (128, 128), "128x128") if strategy == "block" else (None,))
    )
    reordering = (True, "group", "dynamic") if is_packed else ()
    actorder = _require(source, weights, "actorder", None, False, "weight", "static", *reordering)
    symmetric = _require(source, weights, "symmetric", *((True,) if is_float else (True, False)))
    return Compressed(layout, is_float, bits, strategy, group_size, symmetric, actorder in reordering)


def require_modelopt_nvfp4(source: str, config: Config, name: Optional[str]) -> None:
    _require_method(source, config, "modelopt", "modelopt_fp4", "modelopt_mixed")
    scheme = _section(source, config, "quantization") or config
    if scheme.get("quant_algo") == "MIXED_PRECISION":
        if name is None:
            raise Error(f"{source}: quant_algo is 'MIXED_PRECISION'; pass this layer's name")
        scheme = _section(source, _section(source, scheme, "quantized_layers"), name)
    if scheme.get("quant_algo") is None:
        raise Error(f"{source}: the config gives {name or 'the layer'} no quant_algo")
    _require(source, scheme, "quant_algo", "nvfp4", "w4a16_nvfp4")
    _require(source, scheme, "group_size", 16)
    for key in ("has_zero_point", "pre_quant_scale"):
        _require(source, scheme, key, False)


def require_mxfp4(source: str, config: Config) -> None:
    _require_method(source, config, "mxfp4")


def block_fp8_scales(source: str, config: Config) -> str:
    """Its scale_fmt."""
    _require_method(source, config, "fp8")
    block = {"weight_block_size": list(config.get("weight_block_size") or ())}
    _require(source, block, "weight_block_size", [128, 128])
    _require(source, config, "activation_scheme", "dynamic")
    for key in ("fmt", "format"):
        _require(source, config, key, "e4m3", "float8_e4m3fn")
    # GPTQModel's tensors have the same names and shapes, but its weight_scale_inv divides.
    _require(source, config, "weight_scale_semantics", None)
    return str(_require(source, config, "scale_fmt", "float", "ue8m0"))
