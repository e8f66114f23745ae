"""DeepGEMM's first interface: `from anywarp.compat import deep_gemm`."""

from collections.abc import Callable
from typing import Union

import torch
from torch import Tensor

from .. import Error, fp8_gemm, fp8_gemm_contiguous, fp8_gemm_masked

Scaled = tuple[Tensor, Tensor]


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def get_m_alignment_for_contiguous_layout() -> int:
    return 128


def get_col_major_tma_aligned_tensor(x: Tensor) -> Tensor:
    """The same scales, column-major with their rows padded to 16 bytes. anywarp takes either layout."""
    rows, columns = x.shape[-2:]
    per_chunk = 16 // x.element_size()
    padded = x.new_empty(*x.shape[:-2], columns, ceil_div(rows, per_chunk) * per_chunk).mT[..., :rows, :]
    return x if x.stride() == padded.stride() else padded.copy_(x)


def gemm_fp8_fp8_bf16_nt(lhs: Scaled, rhs: Scaled, out: Tensor) -> None:
    fp8_gemm(*lhs, *rhs, out=out)


def m_grouped_gemm_fp8_fp8_bf16_nt_contiguous(lhs: Scaled, rhs: Scaled, out: Tensor, m_indices: Tensor) -> None:
    fp8_gemm_contiguous(*lhs, *rhs, m_indices, alignment=get_m_alignment_for_contiguous_layout(), out=out)


def m_grouped_gemm_fp8_fp8_bf16_nt_masked(
    lhs: Scaled, rhs: Scaled, out: Tensor, masked_m: Tensor, expected_m: int
) -> None:
    fp8_gemm_masked(*lhs, *rhs, masked_m, expected_m=expected_m, out=out)


def calc_diff(x: Tensor, y: Tensor) -> Tensor:
    """Σ(x - y)² / Σ(x² + y²)."""
    x, y = x.double(), y.double()
    return (x - y).square().sum() / (x.square() + y.square()).sum()


def bench_kineto(
    fn: Callable[[], object],
    kernel_names: Union[str, tuple[str, ...]],
    num_tests: int = 30,
    suppress_kineto_output: bool = False,
    flush_l2: bool = True,
) -> Union[float, tuple[float, ...]]:
    """The GPU's seconds a call in the kernels whose names contain each text. Our fp8 GEMMs' contain "fp8_gemm".

    `suppress_kineto_output` changes nothing, since nothing is printed.
    """
    fn()
    larger_than_cache = torch.empty(
        4 * torch.cuda.get_device_properties().L2_cache_size * flush_l2, dtype=torch.uint8, device="cuda"
    )
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(num_tests):
            larger_than_cache.zero_()
            fn()
        torch.cuda.synchronize()

    def seconds(name: str) -> float:
        times = [event.device_time_total for event in profile.key_averages() if name in event.key]
        if not times:
            raise Error(f'bench_kineto: no kernel has "{name}" in its name')
        return sum(times) * 1e-6 / num_tests

    return seconds(kernel_names) if isinstance(kernel_names, str) else tuple(map(seconds, kernel_names))
