"""The peers of the block-scaled fp8 GEMMs: DeepGEMM, Humming, and cuBLASLt through PyTorch."""

import importlib
import importlib.util
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from humming_layer import humming_calls
from peer import DEVICE, Peer, Setting, Shape, indices, normal
from torch import Tensor

BLOCK = 128
HUMMING_FORM = {
    "input_config": {"dtype": "float8e4m3", "group_size": BLOCK},
    "weight_config": {"dtype": "float8e4m3", "group_size": BLOCK, "group_size_n": BLOCK},
}


def column_major(scales: Tensor) -> Tensor:
    """With the rows padded to a multiple of 4, as TMA needs."""
    *groups, rows, columns = scales.shape
    return scales.new_empty(*groups, columns, -(-rows // 4) * 4).mT[..., :rows, :].copy_(scales)


def operands(shape: Shape) -> list[Tensor]:
    """a, a_scale, b and b_scale, each with a leading G."""
    groups, m, n, k = shape.get("g", 1), shape["m"], shape["n"], shape["k"]
    if k % BLOCK:
        raise ValueError(f"K must be a multiple of {BLOCK}")

    def values(rows: int) -> Tensor:
        return normal(groups, rows, k, deviation=150).clamp(-448, 448).to(torch.float8_e4m3fn)

    def scales(rows: int) -> Tensor:
        return (1 + torch.rand(groups, rows, k // BLOCK, device=DEVICE)) / 200

    return [values(m), column_major(scales(m)), values(n), scales(-(-n // BLOCK))]


def product(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    row_scales = b_scale.repeat_interleave(BLOCK, 1)[:, : b.shape[1]]
    return (a.float() * a_scale.repeat_interleave(BLOCK, 2)) @ (b.float() * row_scales.repeat_interleave(BLOCK, 2)).mT


def new_output(shape: Shape) -> Tensor:
    return torch.empty(shape.get("g", 1), shape["m"], shape["n"], dtype=torch.bfloat16, device=DEVICE)


def cublaslt(shape: Shape) -> Iterator[Setting]:
    """It has no grouped form with block scales, so it is called for each group."""
    if shape["m"] % 4:
        raise ValueError("M must be a multiple of 4")
    inputs = operands(shape)

    def run(*tensors: Tensor) -> Tensor:
        out = new_output(shape)
        for a, a_scale, b, b_scale, group_out in zip(*tensors, out):
            torch._scaled_mm(a, b.t(), a_scale, b_scale.t(), out_dtype=torch.bfloat16, out=group_out)
        return out

    yield Setting("", inputs, run, partial(product, *inputs))


def deep_gemm(form: str, shape: Shape) -> Iterator[Setting]:
    """From its own package if that is installed, as vLLM chooses; otherwise from vLLM's wheel."""
    library = importlib.import_module(
        "deep_gemm" if importlib.util.find_spec("deep_gemm") else "vllm.third_party.deep_gemm"
    )
    groups, m = shape.get("g", 1), shape["m"]
    a, a_scale, b, b_scale = inputs = operands(shape)
    reference = cache(partial(product, *inputs))
    arguments: list[Any] = []
    if form == "dense":
        function, inputs = library.fp8_gemm_nt, [tensor[0] for tensor in inputs]
    elif form == "masked":
        function, arguments = library.m_grouped_fp8_gemm_nt_masked, [indices([m] * groups), m]
    else:
        if m % BLOCK:
            raise ValueError(f"each group must have a multiple of {BLOCK} rows")
        function, arguments = library.m_grouped_fp8_gemm_nt_contiguous, [indices(range(groups)).repeat_interleave(m)]
        inputs = [a.flatten(0, 1), column_major(a_scale.flatten(0, 1)), b, b_scale]

    def run(pdl: bool, *tensors: Tensor) -> Tensor:
        out = new_output(shape)
        library.set_pdl(pdl)
        rows = out if form == "masked" else out.flatten(0, 1)
        function(tensors[:2], tensors[2:], rows, *arguments, disable_ue8m0_cast=True)
        return out

    yield Setting("pdl", inputs, partial(run, True), reference)
    yield Setting("", inputs, partial(run, False), reference)


def humming(shape: Shape) -> Iterator[Setting]:
    inputs = operands(shape)
    a, a_scale, b, b_scale = (tensor[0] for tensor in inputs)
    weights, runs = humming_calls(shape, HUMMING_FORM, b.view(torch.int32).clone(), b_scale.clone())
    reference = cache(partial(product, *inputs))
    for name, run in runs.items():
        yield Setting(name, [a_scale.clone(memory_format=torch.contiguous_format), a, *weights], run, reference)


def peers(form: str, shape: Shape) -> Iterator[Peer]:
    if "live_groups" not in shape:
        yield Peer("deep_gemm", partial(deep_gemm, form, shape))
        yield Peer("cublaslt", partial(cublaslt, shape), compiles=False)
    if form == "dense":
        yield Peer("humming", partial(humming, shape))


def quantiser_peers(shape: Shape) -> Iterator[Peer]:
    def copy() -> Iterator[Setting]:
        x = normal(shape["r"] * shape["c"] * 3 // 4)
        yield Setting("", [x], torch.clone, x.float)

    yield Peer("copy_of_equal_bytes", copy, yardstick=True)
