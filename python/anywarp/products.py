"""The matrix products, and what makes their operands. Each contract is in the C++ header of the same name."""

from typing import Literal, Optional

from . import _outputs
from ._frameworks import Array
from ._operation import Operation

Activation = Literal["none", "relu", "gelu", "gelu_tanh", "silu"]

_CONSTANT = "bool constant_weights"
_EPILOGUE = "str activation", "bool gated"

_linear = Operation("linear", "x w bias? out!", "str activation", _CONSTANT, outputs=_outputs.product)
_gated_linear = Operation("gated_linear", "x w out!", "str activation", _CONSTANT, outputs=_outputs.gated_product)
_quant_gemm = Operation(
    "quant_gemm",
    "x w scale zero? bias? channel_scale? perm? out!",
    "int group_size",
    _CONSTANT,
    *_EPILOGUE,
    outputs=_outputs.product,
)
_quant_gemm_topk = Operation(
    "quant_gemm_topk",
    "x w scale zero? bias? channel_scale? perm? values! indices!",
    "int group_size",
    "int top_k",
    _CONSTANT,
    outputs=_outputs.top_k,
)
_quantize_weight = Operation(
    "quantize_weight", "w q! scale! zero?!", "int bits", "int group_size", outputs=_outputs.quantised_weight
)
_quantize_fp8 = Operation("quantize_fp8", "x q! scale!", "int block_rows", outputs=_outputs.fp8_blocks)
_fp8_gemm = Operation(
    "fp8_gemm", "a a_scale b b_scale? channel_scale? bias? out!", _CONSTANT, *_EPILOGUE, outputs=_outputs.fp8_product
)
_fp8_gemm_contiguous = Operation(
    "fp8_gemm_contiguous",
    "a a_scale b b_scale? m_indices channel_scale? bias? out!",
    "int alignment",
    *_EPILOGUE,
    outputs=_outputs.fp8_product,
    skips_rows=True,
)
_fp8_gemm_masked = Operation(
    "fp8_gemm_masked",
    "a a_scale b b_scale? masked_m channel_scale? bias? out!",
    "SymInt expected_m",
    *_EPILOGUE,
    outputs=_outputs.fp8_product,
    skips_rows=True,
)
_fp8_to_fnuz = Operation("fp8_to_fnuz", "b b_scale q! scale!", outputs=_outputs.fnuz_blocks)


def linear(
    x: Array,
    w: Array,
    bias: Optional[Array] = None,
    *,
    activation: Activation = "none",
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """activation(x · wᵀ + bias)."""
    return _linear.call((x, w, bias, out), (activation, constant_weights), variant)[-1]


def gated_linear(
    x: Array,
    w: Array,
    *,
    activation: Activation = "gelu",
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """activation(x · w[:F]ᵀ) ⊙ (x · w[F:]ᵀ)."""
    return _gated_linear.call((x, w, out), (activation, constant_weights), variant)[-1]


def quant_gemm(
    x: Array,
    w: Array,
    scale: Array,
    zero: Optional[Array] = None,
    bias: Optional[Array] = None,
    *,
    channel_scale: Optional[Array] = None,
    perm: Optional[Array] = None,
    activation: Activation = "none",
    gated: bool = False,
    group_size: int = 0,
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """x · ((w - zero) · scale)ᵀ + bias."""
    return _quant_gemm.call(
        (x, w, scale, zero, bias, channel_scale, perm, out), (group_size, constant_weights, activation, gated), variant
    )[-1]


def quant_gemm_topk(
    x: Array,
    w: Array,
    scale: Array,
    zero: Optional[Array] = None,
    bias: Optional[Array] = None,
    *,
    channel_scale: Optional[Array] = None,
    perm: Optional[Array] = None,
    top_k: int = 1,
    group_size: int = 0,
    constant_weights: bool = False,
    variant: str = "",
) -> tuple[Array, Array]:
    """The values and indices of the top_k largest in each row of `quant_gemm`, largest first."""
    tensors = _quant_gemm_topk.call(
        (x, w, scale, zero, bias, channel_scale, perm, None, None), (group_size, top_k, constant_weights), variant
    )
    return tensors[-2], tensors[-1]


def quantize_weight(w: Array, *, bits: int = 8, group_size: int = 0, variant: str = "") -> tuple[Array, ...]:
    """The w and scale of `quant_gemm`, and for 4 bits its zero."""
    _, q, scale, zero = _quantize_weight.call((w, None, None, None), (bits, group_size), variant)
    return (q, scale) if zero is None else (q, scale, zero)


def quantize_fp8(x: Array, *, block_rows: int = 1, variant: str = "") -> tuple[Array, Array]:
    """fp8 values, and one scale for each block_rows x 128 of them."""
    _, q, scale = _quantize_fp8.call((x, None, None), (block_rows,), variant)
    return q, scale


def fp8_gemm(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Optional[Array] = None,
    bias: Optional[Array] = None,
    *,
    channel_scale: Optional[Array] = None,
    activation: Activation = "none",
    gated: bool = False,
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """a · bᵀ with block scales, in bf16 unless `out` says otherwise."""
    return _fp8_gemm.call(
        (a, a_scale, b, b_scale, channel_scale, bias, out), (constant_weights, activation, gated), variant
    )[-1]


def fp8_gemm_contiguous(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Optional[Array] = None,
    m_indices: Array = None,
    bias: Optional[Array] = None,
    *,
    channel_scale: Optional[Array] = None,
    activation: Activation = "none",
    gated: bool = False,
    alignment: int = 1,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """Row i by group m_indices[i]. Padding rows are zero, or untouched in a given `out`."""
    return _fp8_gemm_contiguous.call(
        (a, a_scale, b, b_scale, m_indices, channel_scale, bias, out), (alignment, activation, gated), variant
    )[-1]


def fp8_gemm_masked(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Optional[Array] = None,
    masked_m: Array = None,
    bias: Optional[Array] = None,
    *,
    channel_scale: Optional[Array] = None,
    activation: Activation = "none",
    gated: bool = False,
    expected_m: int = 0,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """The first masked_m[g] rows of each group. The others are zero, or untouched in a given `out`."""
    return _fp8_gemm_masked.call(
        (a, a_scale, b, b_scale, masked_m, channel_scale, bias, out), (expected_m, activation, gated), variant
    )[-1]


def fp8_to_fnuz(b: Array, b_scale: Array, *, variant: str = "") -> tuple[Array, Array]:
    """The same weights in cdna3's own format."""
    _, _, q, scale = _fp8_to_fnuz.call((b, b_scale, None, None), (), variant)
    return q, scale
