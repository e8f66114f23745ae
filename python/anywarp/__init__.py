"""Transformer inference kernels on PyTorch, NumPy and CuPy arrays, in place and on their current stream.

`variant` forces a variant or a tier. Bad arguments raise `Error`; nothing is copied or converted to fit.
"""

from ._build import platform
from ._build import version as __version__
from ._error import Error
from ._operation import validating
from .layers import add_norm, encoder_attention, kv_append, paged_attention, rope
from .products import (
    fp8_gemm,
    fp8_gemm_contiguous,
    fp8_gemm_masked,
    fp8_to_fnuz,
    gated_linear,
    linear,
    quant_gemm,
    quant_gemm_topk,
    quantize_fp8,
    quantize_weight,
)

__all__ = [
    "Error",
    "__version__",
    "add_norm",
    "encoder_attention",
    "fp8_gemm",
    "fp8_gemm_contiguous",
    "fp8_gemm_masked",
    "fp8_to_fnuz",
    "gated_linear",
    "kv_append",
    "linear",
    "paged_attention",
    "platform",
    "quant_gemm",
    "quant_gemm_topk",
    "quantize_fp8",
    "quantize_weight",
    "rope",
    "validating",
]
