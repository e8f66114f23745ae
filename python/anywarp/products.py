"""The matrix products, and what makes their operands. Each contract is in the C++ header of the same name."""

from typing import Literal, Optional

from ._frameworks import Array, empty, empty_product, shape_of
from ._operation import Operation

Activation = Literal["none", "relu", "gelu", "gelu_tanh", "silu"]

_CONSTANT = "bool constant_weights"

_linear = Operation("linear", "x w bias? out!", "str activation", _CONSTANT)
_gated_linear = Operation("gated_linear", "x w out!", "str activation", _CONSTANT)
_quant_gemm = Operation("quant_gemm", "x w scale zero? bias? out!", "int group_size", _CONSTANT)
_quant_gemm_topk = Operation(
    "quant_gemm_topk", "x w scale zero? bias? values! indices!", "int group_size", "int top_k", _CONSTANT
)
_quantize_weight = Operation("quantize_weight", "w q! scale! zero?!", "int bits", "int group_size")
_quantize_fp8 = Operation("quantize_fp8", "x q! scale!", "int block_rows")
_fp8_gemm = Operation("fp8_gemm", "a a_scale b b_scale out!", _CONSTANT)
_fp8_gemm_contiguous = Operation("fp8_gemm_contiguous", "a a_scale b b_scale m_indices out!", "int alignment")
_fp8_gemm_masked = Operation("fp8_gemm_masked", "a a_scale b b_scale masked_m out!", "SymInt expected_m")
_fp8_to_fnuz = Operation("fp8_to_fnuz", "b b_scale q! scale!")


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
    out = empty_product(x, w) if out is None else out
    _linear((x, w, bias, out), (activation, constant_weights), variant)
    return out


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
    if out is None:
        out = empty(x, shape_of(x)[:-1] + tuple(rows // 2 for rows in shape_of(w)[:1]))
    _gated_linear((x, w, out), (activation, constant_weights), variant)
    return out


def quant_gemm(
    x: Array,
    w: Array,
    scale: Array,
    zero: Optional[Array] = None,
    bias: Optional[Array] = None,
    *,
    group_size: int = 0,
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """x · ((w - zero) · scale)ᵀ + bias."""
    out = empty_product(x, w) if out is None else out
    _quant_gemm((x, w, scale, zero, bias, out), (group_size, constant_weights), variant)
    return out


def quant_gemm_topk(
    x: Array,
    w: Array,
    scale: Array,
    zero: Optional[Array] = None,
    bias: Optional[Array] = None,
    *,
    top_k: int = 1,
    group_size: int = 0,
    constant_weights: bool = False,
    variant: str = "",
) -> tuple[Array, Array]:
    """The values and indices of the top_k largest in each row of `quant_gemm`, largest first."""
    shape = (*shape_of(x)[:-1], min(max(top_k, 0), 32))  # The library names a bad top_k.
    values, indices = empty(x, shape, "float32"), empty(x, shape, "int32")
    _quant_gemm_topk((x, w, scale, zero, bias, values, indices), (group_size, top_k, constant_weights), variant)
    return values, indices


def quantize_weight(w: Array, *, bits: int = 8, group_size: int = 0, variant: str = "") -> tuple[Array, ...]:
    """The w and scale of `quant_gemm`, and for 4 bits its zero."""
    shape = shape_of(w)
    made: tuple[Array, ...]
    if bits == 4 and len(shape) == 2 and group_size > 0:
        groups = shape[0], -(-shape[1] // group_size)
        made = empty(w, (shape[0], shape[1] // 2), "uint8"), empty(w, groups, "float32"), empty(w, groups, "uint8")
    else:
        made = empty(w, shape, "int8"), empty(w, shape[:1], "float32")
    _quantize_weight((w, *made, None)[:4], (bits, group_size), variant)
    return made


def quantize_fp8(x: Array, *, block_rows: int = 1, variant: str = "") -> tuple[Array, Array]:
    """fp8 values, and one scale for each block_rows x 128 of them."""
    shape = shape_of(x)
    blocks = tuple(-(-size // block) for size, block in zip(shape[-2:], (max(block_rows, 1), 128)))
    q, scale = empty(x, shape, "float8_e4m3fn"), empty(x, shape[:-2] + blocks, "float32")
    _quantize_fp8((x, q, scale), (block_rows,), variant)
    return q, scale


def fp8_gemm(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    *,
    constant_weights: bool = False,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """a · bᵀ with block scales, in bf16 unless `out` says otherwise."""
    out = empty_product(a, b, "bfloat16") if out is None else out
    _fp8_gemm((a, a_scale, b, b_scale, out), (constant_weights,), variant)
    return out


def fp8_gemm_contiguous(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    m_indices: Array,
    *,
    alignment: int = 1,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """Row i by group m_indices[i]. Padding rows are not written."""
    out = empty_product(a, b, "bfloat16") if out is None else out
    _fp8_gemm_contiguous((a, a_scale, b, b_scale, m_indices, out), (alignment,), variant)
    return out


def fp8_gemm_masked(
    a: Array,
    a_scale: Array,
    b: Array,
    b_scale: Array,
    masked_m: Array,
    *,
    expected_m: int = 0,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """The first masked_m[g] rows of each group. The others are not written."""
    out = empty_product(a, b, "bfloat16") if out is None else out
    _fp8_gemm_masked((a, a_scale, b, b_scale, masked_m, out), (expected_m,), variant)
    return out


def fp8_to_fnuz(b: Array, b_scale: Array, *, variant: str = "") -> tuple[Array, Array]:
    """The same weights in cdna3's own format."""
    q, scale = empty(b, shape_of(b), "float8_e4m3fnuz"), empty(b_scale, shape_of(b_scale))
    _fp8_to_fnuz((b, b_scale, q, scale), (), variant)
    return q, scale
