"""The peers of the block-scaled fp8 GEMMs: cuBLASLt through PyTorch, and DeepGEMM when it is installed."""

import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch
from timer import Peer

BLOCK = 128


def operands(groups: int, m: int, n: int, k: int) -> list[torch.Tensor]:
    """a, a_scale (column-major), b and b_scale, each with a leading G."""

    def values(rows: int) -> torch.Tensor:
        return (150 * torch.randn(groups, rows, k, device="cuda")).clamp(-448, 448).to(torch.float8_e4m3fn)

    def scales(*shape: int) -> torch.Tensor:
        return (1 + torch.rand(groups, *shape, device="cuda")) / 200

    return [values(m), scales(k // BLOCK, m).transpose(1, 2), values(n), scales(-(-n // BLOCK), k // BLOCK)]


def product(a: torch.Tensor, a_scale: torch.Tensor, b: torch.Tensor, b_scale: torch.Tensor) -> torch.Tensor:
    row_scales = b_scale.repeat_interleave(BLOCK, 1)[:, : b.shape[1]]
    return (a.float() * a_scale.repeat_interleave(BLOCK, 2)) @ (b.float() * row_scales.repeat_interleave(BLOCK, 2)).mT


def deep_gemm_function(*names: str) -> Any:
    """Its functions were renamed between releases."""
    if importlib.util.find_spec("deep_gemm") is None:
        return None
    module = importlib.import_module("deep_gemm")
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def peers(form: str, shape: dict[str, int]) -> Iterator[Peer]:
    groups, m, n, k = shape.get("g", 1), shape["m"], shape["n"], shape["k"]
    if m % 4 or n % 16 or k % (4 * BLOCK) or "live_groups" in shape:
        return  # Neither takes every size.
    inputs = operands(groups, m, n, k)
    out = torch.empty(groups, m, n, dtype=torch.bfloat16, device="cuda")

    def cublaslt(*tensors: torch.Tensor) -> torch.Tensor:
        # It has no grouped form with block scales.
        for a, a_scale, b, b_scale, group_out in zip(*tensors, out):
            torch._scaled_mm(a, b.t(), a_scale, b_scale.t(), out_dtype=torch.bfloat16, out=group_out)
        return out

    def reference() -> torch.Tensor:
        return product(*inputs)

    yield Peer("cublaslt", inputs, cublaslt, reference)

    if form == "dense":
        function = deep_gemm_function("fp8_gemm_nt", "gemm_fp8_fp8_bf16_nt")
    else:
        function = deep_gemm_function(f"m_grouped_fp8_gemm_nt_{form}", f"m_grouped_gemm_fp8_fp8_bf16_nt_{form}")
    if function is None or (form == "contiguous" and m % BLOCK):
        return
    a, a_scale, b, b_scale = inputs
    arguments: list[Any] = [out, torch.full((groups,), m, dtype=torch.int32, device="cuda"), m]
    if form != "masked":
        a, a_scale = a.flatten(0, 1), a_scale.flatten(0, 1).t().contiguous().t()
        arguments = [out.flatten(0, 1), torch.arange(groups, dtype=torch.int32, device="cuda").repeat_interleave(m)]
    if form == "dense":
        b, b_scale, arguments = b[0], b_scale[0], arguments[:1]

    def deep_gemm(*tensors: torch.Tensor) -> torch.Tensor:
        function(tensors[:2], tensors[2:], *arguments)
        return out

    out.zero_()
    yield Peer("deep_gemm", [a, a_scale, b, b_scale], deep_gemm, reference)
