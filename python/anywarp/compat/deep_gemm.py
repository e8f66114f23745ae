"""DeepGEMM's fp8 GEMMs, under its current names and its first ones: `from anywarp.compat import deep_gemm`.

Scales are f32, for each 1 x 128 of a and 128 x 128 of b, as DeepGEMM takes them on Hopper.
"""

from collections.abc import Callable
from typing import Optional, Union

import torch
from torch import Tensor

from .. import Error, fp8_gemm, fp8_gemm_contiguous, fp8_gemm_masked

Scaled = tuple[Tensor, Tensor]
Recipe = Optional[tuple[int, ...]]

# The values at which DeepGEMM's other options ask for nothing more than the product.
_PLAIN = {
    "c": None,
    "alpha": None,
    "epilogue": None,
    "recipe": (1, 128, 128),
    "recipe_a": (1, 128),
    "recipe_b": (128, 128),
    "use_psum_layout": False,
    "psum_layout": None,
    "enable_overlap": False,
    "signal": None,
}
# These steer its compiler, apply only on Blackwell, or apply only with an option that is refused.
_WITHOUT_EFFECT = (
    "compiled_dims",
    "disable_ue8m0_cast",
    "expected_m_for_psum_layout",
    "ensure_zero_padding",
    "max_block_n",
)


def _require_plain(function: str, **options: object) -> None:
    for name, value in options.items():
        if name in _WITHOUT_EFFECT:
            continue
        if name not in _PLAIN:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
        if value is not None and (tuple(value) if isinstance(value, list) else value) != _PLAIN[name]:
            raise Error(f"{function}: anywarp supports only {name}={_PLAIN[name]}")


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def get_mk_alignment_for_contiguous_layout() -> int:
    return 128


def get_theoretical_mk_alignment_for_contiguous_layout(
    expected_m: Optional[int] = None, num_groups: Optional[int] = None
) -> int:
    return get_mk_alignment_for_contiguous_layout()


def set_mk_alignment_for_contiguous_layout(value: int) -> None:
    """vLLM sets it around each call, to what the function above returns."""
    if value != get_mk_alignment_for_contiguous_layout():
        raise Error(f"set_mk_alignment_for_contiguous_layout: anywarp supports only 128, not {value}")


def get_tma_aligned_size(x: int, element_size: int) -> int:
    return ceil_div(x * element_size, 16) * 16 // element_size


def get_mn_major_tma_aligned_tensor(x: Tensor) -> Tensor:
    """The same scales, column-major with their rows padded to 16 bytes. anywarp takes either layout."""
    rows, columns = x.shape[-2:]
    padded = x.new_empty(*x.shape[:-2], columns, get_tma_aligned_size(rows, x.element_size())).mT[..., :rows, :]
    return x if x.stride() == padded.stride() else padded.copy_(x)


def transform_sf_into_required_layout(
    sf: Tensor,
    mn: int,
    k: int,
    recipe: tuple[int, ...],
    num_groups: Optional[int] = None,
    is_sfa: Optional[bool] = None,
    **options: object,
) -> Tensor:
    """Checks the scales of a or b. `recipe` is this operand's block, or the rows of a's, of b's, and their columns."""
    function = "transform_sf_into_required_layout"
    _require_plain(function, **options)
    block = tuple(recipe) if len(recipe) == 2 else (recipe[0 if is_sfa else 1], recipe[2])
    if block not in ((1, 128), (128, 128)):
        raise Error(f"{function}: recipe is {recipe}; anywarp supports only blocks of 1 x 128 and 128 x 128")
    shape = [*([] if num_groups is None else [num_groups]), ceil_div(mn, block[0]), ceil_div(k, 128)]
    if sf.dtype != torch.float32 or list(sf.shape) != shape:
        raise Error(f"{function}: sf is {sf.dtype} {list(sf.shape)}; it must be torch.float32 {shape}")
    return get_mn_major_tma_aligned_tensor(sf) if block[0] == 1 else sf


def fp8_gemm_nt(
    a: Scaled, b: Scaled, d: Tensor, c: Optional[Tensor] = None, recipe: Recipe = None, **options: object
) -> None:
    _require_plain("fp8_gemm_nt", c=c, recipe=recipe, **options)
    gemm_fp8_fp8_bf16_nt(a, b, d)


def m_grouped_fp8_gemm_nt_contiguous(
    a: Scaled, b: Scaled, d: Tensor, grouped_layout: Tensor, recipe: Recipe = None, **options: object
) -> None:
    """`grouped_layout` is each row's group, or negative for padding."""
    _require_plain("m_grouped_fp8_gemm_nt_contiguous", recipe=recipe, **options)
    m_grouped_gemm_fp8_fp8_bf16_nt_contiguous(a, b, d, grouped_layout)


def m_grouped_fp8_gemm_nt_masked(
    a: Scaled, b: Scaled, d: Tensor, masked_m: Tensor, expected_m: int, recipe: Recipe = None, **options: object
) -> None:
    _require_plain("m_grouped_fp8_gemm_nt_masked", recipe=recipe, **options)
    m_grouped_gemm_fp8_fp8_bf16_nt_masked(a, b, d, masked_m, expected_m)


fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked  # As vLLM and SGLang spell it.
get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout
get_col_major_tma_aligned_tensor = get_mn_major_tma_aligned_tensor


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
