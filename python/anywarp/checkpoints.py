"""From the layouts that quantised checkpoints ship in to anywarp's, once, on PyTorch tensors.

Each function takes one layer's tensors and the checkpoint's `quantization_config`. It refuses what it cannot read.
"""

from collections.abc import Mapping
from typing import NamedTuple, Optional

import torch
from torch import Tensor

from . import Error
from . import _quantization_config as schemes
from ._quantised_weight import QuantisedWeight as QuantisedWeight
from ._quantised_weight import fuse as fuse
from ._quantization_config import Config, Zeros

_SCALE_TYPES = torch.float32, torch.bfloat16, torch.float16

Layer = Mapping[str, Tensor]


class Experts(NamedTuple):
    """Each list has one entry for each expert, and `up` has the gate's rows first."""

    up: list[QuantisedWeight]
    up_bias: Tensor
    down: list[QuantisedWeight]
    down_bias: Tensor


def _require_shape(source: str, name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise Error(f"{source}: {name} has shape {list(tensor.shape)}; the layer needs {list(shape)}")


def _tensor(source: str, layer: Layer, name: str, *types: torch.dtype, rank: Optional[int] = None) -> Tensor:
    if name not in layer:
        raise Error(f"{source}: {name!r} is missing; the layer has {', '.join(layer) or 'no tensors'}")
    tensor = layer[name]
    if types and tensor.dtype not in types:
        raise Error(f"{source}: {name} is {tensor.dtype}; it must be {' or '.join(map(str, types))}")
    if rank not in (None, tensor.dim()):
        raise Error(f"{source}: {name} has shape {list(tensor.shape)}; it must have {rank} dimensions")
    return tensor


def _refuse_tensors(source: str, layer: Layer, **steps: str) -> None:
    for name, step in steps.items():
        if name in layer:
            raise Error(f"{source}: {name} {step}, which anywarp does not support in this format")


def _narrow_type(name: str) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
        raise Error(f"this format needs torch.{name}, which PyTorch has from 2.8 on")
    return dtype


def _fields(source: str, name: str, words: Tensor, bits: int = 4) -> Tensor:
    """A matrix of 32-bit words, with each row's fields in place of its words, lowest first."""
    if words.dtype != torch.int32 or words.dim() != 2:
        raise Error(f"{source}: {name} is {words.dtype} {list(words.shape)}; it must be a matrix of torch.int32")
    octets = words.contiguous().view(torch.uint8)
    return octets if bits == 8 else torch.stack([octets & 15, octets >> 4], -1).flatten(1)


def _signed(fields: Tensor, bits: int) -> Tensor:
    """8-bit codes and zeros are stored plus 128, and anywarp's are signed."""
    return (fields ^ 128).view(torch.int8) if bits == 8 else fields


def _perm(source: str, name: str, g_idx: Tensor, inputs: int, group_size: int) -> Optional[Tensor]:
    """The order of inputs that brings each group together, unless they are in it already."""
    _require_shape(source, name, g_idx, inputs)
    groups, perm = g_idx.long().sort(stable=True)
    places = torch.arange(inputs, device=g_idx.device)
    if not torch.equal(groups, places // (group_size or inputs)):
        raise Error(
            f"{source}: {name} does not give each group {group_size or inputs} inputs, as a whole layer's does; "
            "convert the layer before splitting it"
        )
    return None if torch.equal(perm, places) else perm.int()


def _weight(
    source: str, q: Tensor, scale: Tensor, zero: Optional[Tensor], group_size: int, perm: Optional[Tensor] = None
) -> QuantisedWeight:
    """From one value a byte, [N, K], and scales and zeros for each row and group. A group of 0 is a whole row."""
    if scale.dtype not in _SCALE_TYPES:
        raise Error(f"{source}: the scale is {scale.dtype}; it must be f32, bf16 or f16")
    groups = len(q), -(-q.shape[1] // group_size) if group_size else 1
    _require_shape(source, "the scale, by row and group,", scale, *groups)
    if zero is not None:
        _require_shape(source, "the zero, by row and group,", zero, *groups)
    if perm is not None:
        perm = perm.to(q.device)
        q = q[:, perm]
    if q.dtype == torch.uint8:
        if q.shape[1] % 2:
            raise Error(f"{source}: the layer has {q.shape[1]} inputs; 4 bits need an even number")
        q = q[:, ::2] | q[:, 1::2] << 4

    def by_group(values: Tensor) -> Tensor:
        return (values if group_size else values[:, 0]).contiguous()

    zero = None if zero is None else by_group(zero)
    return QuantisedWeight(q.contiguous(), by_group(scale.float()), zero, group_size, perm=perm)


def _fp4(source: str, packed: Tensor, scale: Tensor, tensor_scale: Optional[Tensor] = None) -> QuantisedWeight:
    """MXFP4 from bytes, or with a tensor scale NVFP4."""
    group_size = 32 if tensor_scale is None else 16
    _require_shape(source, "the scale, by row and group,", scale, len(packed), -(-2 * packed.shape[1] // group_size))
    w = packed.contiguous().view(_narrow_type("float4_e2m1fn_x2"))
    if tensor_scale is None:
        return QuantisedWeight(w, scale.contiguous().view(_narrow_type("float8_e8m0fnu")), None, group_size)
    return QuantisedWeight(w, scale.contiguous(), None, group_size, tensor_scale.repeat(len(packed)))


def _tensor_scale(source: str, layer: Layer, name: str) -> Tensor:
    scale = _tensor(source, layer, name, *_SCALE_TYPES)
    if scale.numel() != 1:
        raise Error(f"{source}: {name} has {scale.numel()} values, not one; convert each layer alone, then fuse them")
    return scale.float().reshape(1)


def _require_blocks(source: str, name: str, weight: Tensor, scale: Tensor) -> None:
    _require_shape(source, name, scale, *weight.shape[:-2], *(-(-size // 128) for size in weight.shape[-2:]))


def _gptq_zeros(qzeros: Tensor, packing: Zeros, bits: int) -> Optional[Tensor]:
    """By row and group."""
    if packing is Zeros.SYMMETRIC:
        return None
    stored = _fields("GPTQ", "qzeros", qzeros, bits)
    if packing is Zeros.CLAMPED and (stored == 0).any():
        raise Error(
            "GPTQ: qzeros has a field of 0, which auto-round writes from 0.16 on for a zero of either 0 or 1; "
            "export the model in the auto_round format, or quantise it with sym"
        )
    # Packers agree on every word that has no zero of 0 below its top field.
    if packing is Zeros.LESS_ONE and (stored.unflatten(1, (-1, 32 // bits))[..., :-1] == 2**bits - 1).any():
        raise Error(
            "GPTQ: qzeros has a zero of 0 in version 1, and the config names no packer that keeps the zeros after it: "
            "GPTQModel borrows from them, but AutoGPTQ overwrites them. If GPTQModel wrote this checkpoint, add "
            '"meta": {"quantizer": ["gptqmodel"]} to the config; if not, quantise it again as gptq_v2, or with sym'
        )
    if packing is not Zeros.AS_STORED:
        stored = _fields("GPTQ", "qzeros", qzeros + (0x11111111 if bits == 4 else 0x01010101), bits)
    return _signed(stored, bits).t()


def from_gptq(
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Optional[Tensor],
    config: Config,
    *,
    name: Optional[str] = None,
) -> QuantisedWeight:
    """In 4 or 8 bits: qweight packs inputs into words, and qzeros outputs. With `sym` the zero is left out.

    With act-order the columns are sorted by group, and `perm` says which activation each meets. `name`, such as
    "model.layers.0.mlp.up_proj", is needed where the config gives some layers settings of their own.
    """
    bits, group_size, desc_act, packing = schemes.of_layer("GPTQ", config, name, schemes.gptq)
    q = _signed(_fields("GPTQ", "qweight", qweight.t(), bits), bits)
    if g_idx is None and desc_act:
        raise Error("GPTQ: desc_act is True and there is no g_idx to give the order of the activations")
    perm = None if g_idx is None else _perm("GPTQ", "g_idx", g_idx, q.shape[1], group_size)
    return _weight("GPTQ", q, scales.t(), _gptq_zeros(qzeros, packing, bits), group_size, perm)


def from_awq(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, config: Config, *, name: Optional[str] = None
) -> QuantisedWeight:
    """Both pack eight outputs to a word, in the order 0, 2, 4, 6, 1, 3, 5, 7. `name` is as in `from_gptq`."""
    group_size = schemes.of_layer("AWQ", config, name, schemes.awq)

    def by_output(tensor: str, words: Tensor) -> Tensor:
        return _fields("AWQ", tensor, words).unflatten(1, (-1, 2, 4)).transpose(2, 3).flatten(1).t()

    return _weight("AWQ", by_output("qweight", qweight), scales.t(), by_output("qzeros", qzeros), group_size)


def _from_words(source: str, layer: Layer, scheme: schemes.Compressed) -> QuantisedWeight:
    """Fields are signed values plus half their range."""
    bits = scheme.bits
    packed, scale = _tensor(source, layer, "weight_packed", torch.int32), _tensor(source, layer, "weight_scale")
    shape = _tensor(source, layer, "weight_shape")
    _require_shape(source, "weight_shape", shape, 2)
    rows, inputs = shape.tolist()
    _require_shape(source, "weight_packed", packed, rows, -(-inputs * bits // 32))
    q = _signed(_fields(source, "weight_packed", packed, bits)[:, :inputs], bits)
    zero = perm = None
    if not scheme.symmetric:
        words = _tensor(source, layer, "weight_zero_point", rank=2).t()
        zero = _signed(_fields(source, "weight_zero_point", words, bits).t()[:rows], bits)
    if scheme.reordered or "weight_g_idx" in layer:
        perm = _perm(source, "weight_g_idx", _tensor(source, layer, "weight_g_idx"), inputs, scheme.group_size)
    return _weight(source, q, scale, zero, scheme.group_size, perm)


def _from_bytes(source: str, layer: Layer, scheme: schemes.Compressed) -> QuantisedWeight:
    """int8 or fp8."""
    w = _tensor(source, layer, "weight", torch.float8_e4m3fn if scheme.is_float else torch.int8, rank=2)
    scale = _tensor(source, layer, "weight_scale", *_SCALE_TYPES)
    zero = None if scheme.symmetric else _tensor(source, layer, "weight_zero_point", torch.int8)
    if scheme.strategy == "block":
        _require_blocks(source, "weight_scale", w, scale)
        return QuantisedWeight(w.contiguous(), scale.float(), None, 128)
    if scheme.strategy == "tensor":
        scale = _tensor_scale(source, layer, "weight_scale").expand(len(w), 1)
        zero = None if zero is None else zero.reshape(1, -1).expand(len(w), -1)
    return _weight(source, w, scale, zero, scheme.group_size)


def from_compressed_tensors(layer: Layer, config: Config, group: str = "group_0") -> QuantisedWeight:
    """Packed integers of 4 or 8 bits, int8, fp8, NVFP4 or MXFP4. Scales for the activations are not used.

    `layer` has the layer's tensors by their last names: weight or weight_packed, weight_scale, and so on. `group` is
    the entry of config_groups that covers it.
    """
    source = "compressed-tensors"
    scheme = schemes.compressed_tensors(source, config, group)
    if scheme.symmetric and "weight_zero_point" in layer and layer["weight_zero_point"].float().any():
        raise Error(f"{source}: weight_zero_point is not 0, and {group!r} is symmetric; name this layer's own group")
    if scheme.format != "nvfp4-pack-quantized":
        _refuse_tensors(source, layer, weight_global_scale="divides the scales")
    if scheme.format == "pack-quantized":
        return _from_words(source, layer, scheme)
    _refuse_tensors(source, layer, weight_g_idx="reorders the activations")
    if scheme.bits == 8:
        return _from_bytes(source, layer, scheme)
    packed = _tensor(source, layer, "weight_packed", torch.uint8, rank=2)
    if scheme.format == "mxfp4-pack-quantized":
        return _fp4(source, packed, _tensor(source, layer, "weight_scale", torch.uint8))
    scale = _tensor(source, layer, "weight_scale", torch.float8_e4m3fn)
    return _fp4(source, packed, scale, 1 / _tensor_scale(source, layer, "weight_global_scale"))


def from_modelopt(layer: Layer, config: Config, *, name: Optional[str] = None) -> QuantisedWeight:
    """NVFP4: `layer` has weight, weight_scale and weight_scale_2. The scale for the activations is not used.

    `config` may also be the whole of hf_quant_config.json. A MIXED_PRECISION checkpoint needs the layer's `name`.
    """
    source = "ModelOpt"
    schemes.require_modelopt_nvfp4(source, config, name)
    _refuse_tensors(source, layer, pre_quant_scale="scales the activations", svdquant_lora_a="adds a correction")
    packed = _tensor(source, layer, "weight", torch.uint8, rank=2)
    scale = _tensor(source, layer, "weight_scale", torch.float8_e4m3fn)
    return _fp4(source, packed, scale, _tensor_scale(source, layer, "weight_scale_2"))


def from_gpt_oss(experts: Layer, config: Config) -> Experts:
    """MXFP4: `experts` has the _blocks, _scales and _bias of gate_up_proj and of down_proj.

    The checkpoint alternates the gate's rows with their partners. Here they are in two runs, and so are their biases.
    """
    source = "gpt-oss"
    schemes.require_mxfp4(source, config)

    def projection(name: str, alternates: bool) -> tuple[list[QuantisedWeight], Tensor]:
        scales = _tensor(source, experts, f"{name}_scales", torch.uint8, rank=3)
        blocks, bias = _tensor(source, experts, f"{name}_blocks", torch.uint8), _tensor(source, experts, f"{name}_bias")
        _require_shape(source, f"{name}_blocks", blocks, *scales.shape, 16)
        _require_shape(source, f"{name}_bias", bias, *scales.shape[:2])
        if alternates:
            if scales.shape[1] % 2:
                raise Error(
                    f"{source}: {name} has {scales.shape[1]} rows; gates and their partners need an even number"
                )
            blocks, scales, bias = (torch.cat([own[:, ::2], own[:, 1::2]], 1) for own in (blocks, scales, bias))
        return [_fp4(source, *own) for own in zip(blocks.flatten(2), scales)], bias.float()

    return Experts(*projection("gate_up_proj", True), *projection("down_proj", False))


def from_block_fp8(weight: Tensor, weight_scale_inv: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """The b and b_scale of `fp8_gemm`. Despite its name, weight_scale_inv multiplies. It may be e8m0."""
    scale_fmt = schemes.block_fp8_scales("fp8", config)
    if config.get("expert_dtype") == "fp4" and weight.dtype != torch.float8_e4m3fn:
        raise Error(f"fp8: expert_dtype is 'fp4', and this weight is {weight.dtype}; from_block_fp8 reads only fp8")
    scale = weight_scale_inv
    if str(scale.dtype) == "torch.float8_e8m0fnu" or (scale.dtype == torch.uint8 and scale_fmt == "ue8m0"):
        scale = scale.view(_narrow_type("float8_e8m0fnu")).float()
    if weight.dtype != torch.float8_e4m3fn or scale.dtype not in _SCALE_TYPES:
        raise Error(
            f"fp8: the tensors are {weight.dtype} and {scale.dtype}; they must be e4m3fn, and floats or, "
            "where scale_fmt is 'ue8m0', bytes"
        )
    _require_blocks("fp8", "weight_scale_inv", weight, scale)
    return weight, scale.float()
