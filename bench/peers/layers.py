"""The peers of the fused layer operations: PyTorch as it is and compiled, cuBLASLt's epilogues, and vLLM's kernels."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from peer import DEVICE, Peer, Setting, Shape, compiled, normal
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Tensor]

ACTIVATIONS: list[Function] = [
    lambda x: x,
    functional.relu,
    functional.gelu,
    lambda x: functional.gelu(x, approximate="tanh"),
    functional.silu,
]
"""In the order of anywarp::Activation."""
RELU, GELU, SILU = 1, 2, 4
EPS = 1e-5

INDUCTOR_OPTIONS: dict[str, dict[str, Any]] = {
    "pdl": {"triton.enable_pdl": True},
    "pdl.tuned": {"triton.enable_pdl": True, "coordinate_descent_tuning": True},
    "": {},
}


def setting(name: str, inputs: list[Tensor], run: Function, definition: Function) -> Setting:
    """The reference gets copies of the inputs as they then are, since some operations write to them."""
    return Setting(name, inputs, run, lambda: definition(*(tensor.to(torch.float32, copy=True) for tensor in inputs)))


def peer(name: str, make_inputs: Callable[[], list[Tensor]], run: Function, definition: Function) -> Peer:
    return Peer(name, lambda: [setting("", make_inputs(), run, definition)], compiles=False)


def eager_and_compiled(make_inputs: Callable[[], list[Tensor]], function: Function) -> Iterator[Peer]:
    def settings() -> Iterator[Setting]:
        for name, options in INDUCTOR_OPTIONS.items():
            yield setting(name, make_inputs(), compiled(function, **options), function)

    yield peer("torch_eager", make_inputs, function, function)
    yield Peer("torch_compile", settings)


def linear(shape: Shape) -> Iterator[Peer]:
    m, n, k, activation = shape["m"], shape["n"], shape["k"], shape["activation"]

    def inputs() -> list[Tensor]:
        return [normal(m, k), normal(n, k, deviation=k**-0.5)] + ([normal(n)] if activation else [])

    def run(*tensors: Tensor) -> Tensor:
        return ACTIVATIONS[activation](functional.linear(*tensors))

    def fused(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch._addmm_activation(bias, x, w.t(), use_gelu=activation == GELU)

    if not activation:
        yield peer("cublas", inputs, run, run)
        return
    yield from eager_and_compiled(inputs, run)
    if activation in (RELU, GELU):
        yield peer("cublaslt", inputs, fused, run)


def vllm_swiglu(x: Tensor, w: Tensor) -> Tensor:
    importlib.import_module("vllm._custom_ops")  # Registers its kernels.
    out = x.new_empty(len(x), len(w) // 2)
    torch.ops._C.silu_and_mul(out, functional.linear(x, w))
    return out


def gated_linear(shape: Shape) -> Iterator[Peer]:
    m, f, k, activation = shape["m"], shape["f"], shape["k"], shape["activation"]

    def run(x: Tensor, w: Tensor) -> Tensor:
        gates, partners = functional.linear(x, w).chunk(2, -1)
        return ACTIVATIONS[activation](gates) * partners

    def inputs() -> list[Tensor]:
        return [normal(m, k), normal(2 * f, k, deviation=k**-0.5)]

    yield from eager_and_compiled(inputs, run)
    if activation == SILU:
        yield peer("cublas_vllm", inputs, vllm_swiglu, run)


def vllm_rms_norm(x: Tensor, weight: Tensor, *residual: Tensor) -> Tensor:
    from vllm import _custom_ops as ops

    if residual:
        ops.fused_add_rms_norm(residual[0], x, weight, EPS)  # The sum goes to x, and its norm over the residual.
        return residual[0]
    out = torch.empty_like(x)
    ops.rms_norm(out, x, weight, EPS)
    return out


def add_norm(shape: Shape) -> Iterator[Peer]:
    rows, width = shape["m"], shape["d"]
    if "h" in shape:
        yield from eager_and_compiled(
            lambda: [normal(rows, shape["h"], width), normal(width), normal(rows, shape["h"], width)],
            lambda x, weight, gate: functional.rms_norm(x, (width,), weight, EPS) * functional.silu(gate),
        )
        return

    def inputs() -> list[Tensor]:
        more = [normal(rows, width)] * shape["residual"] + [normal(width)] * shape["bias"]
        return [normal(rows, width), normal(width), *more]

    def run(x: Tensor, weight: Tensor, *more: Tensor) -> Tensor:
        if shape["residual"]:
            x.add_(more[0])
        if shape["layer"]:
            return functional.layer_norm(x, (width,), weight, more[-1] if shape["bias"] else None, EPS)
        return functional.rms_norm(x, (width,), weight, EPS)

    yield from eager_and_compiled(inputs, run)
    if not shape["layer"]:
        yield peer("vllm", inputs, vllm_rms_norm, run)


def rope(shape: Shape) -> Iterator[Peer]:
    """On q and k of a packed qkv. PyTorch is quickest out of place."""
    tokens, heads, size, table_rows = shape["t"], 12, 64, 128

    def inputs(table_type: torch.dtype) -> list[Tensor]:
        angles = normal(table_rows, size // 2, dtype=torch.float32)
        return [
            normal(tokens, 3 * heads, size)[:, : 2 * heads],
            torch.cat([angles.cos(), angles.sin()], 1).to(table_type),
        ]

    def run(qk: Tensor, table: Tensor) -> Tensor:
        cos, sin = table[torch.arange(tokens, device=DEVICE) % table_rows].unsqueeze(1).chunk(2, -1)
        a, b = qk.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(qk.dtype)

    def vllm() -> Iterator[Setting]:
        from vllm import _custom_ops as ops

        positions = torch.arange(tokens, device=DEVICE) % table_rows

        def in_place(qk: Tensor, table: Tensor) -> Tensor:
            ops.rotary_embedding(positions, qk[:, :heads], qk[:, heads:], size, table, True)
            return qk

        yield setting("", inputs(torch.bfloat16), in_place, run)

    yield from eager_and_compiled(partial(inputs, torch.float32), run)
    yield Peer("vllm", vllm)
