"""The peers of the fused layer operations: PyTorch as it is, and compiled."""

from collections.abc import Callable, Iterator

import torch
from timer import Peer, compiled
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x,
    functional.relu,
    functional.gelu,
    lambda x: functional.gelu(x, approximate="tanh"),
    functional.silu,
]
"""In the order of anywarp::Activation."""
RELU, GELU = 1, 2


def halves(*shape: int, deviation: float = 1) -> Tensor:
    return (deviation * torch.randn(*shape)).bfloat16()


def eager_and_compiled(inputs: list[Tensor], function: Callable[..., Tensor]) -> Iterator[Peer]:
    floats = [tensor.to(torch.float32, copy=True) for tensor in inputs]
    expected = function(*floats)
    # Each gets its own inputs, since some write to them.
    yield Peer("torch_eager", [tensor.clone() for tensor in inputs], function, lambda: expected)
    yield Peer("torch_compile", inputs, compiled(function), lambda: expected)


def linear(shape: dict[str, int]) -> Iterator[Peer]:
    activation = shape["activation"]
    inputs = [halves(shape["m"], shape["k"]), halves(shape["n"], shape["k"], deviation=shape["k"] ** -0.5)]
    inputs += [halves(shape["n"])] if activation else []

    def run(*tensors: Tensor) -> Tensor:
        return ACTIVATIONS[activation](functional.linear(*tensors))

    def fused(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch._addmm_activation(bias, x, w.t(), use_gelu=activation == GELU)

    yield from eager_and_compiled(inputs, run)
    if activation in (RELU, GELU):
        yield Peer("cublaslt", inputs, fused, lambda: run(*(tensor.float() for tensor in inputs)))


def gated_linear(shape: dict[str, int]) -> Iterator[Peer]:
    def run(x: Tensor, w: Tensor) -> Tensor:
        gates, partners = functional.linear(x, w).chunk(2, -1)
        return ACTIVATIONS[shape["activation"]](gates) * partners

    w = halves(2 * shape["f"], shape["k"], deviation=shape["k"] ** -0.5)
    return eager_and_compiled([halves(shape["m"], shape["k"]), w], run)


def add_norm(shape: dict[str, int]) -> Iterator[Peer]:
    rows, width = shape["m"], shape["d"]

    def run(x: Tensor, weight: Tensor, *more: Tensor) -> Tensor:
        if shape["residual"]:
            x.add_(more[0])
        if shape["layer"]:
            return functional.layer_norm(x, (width,), weight, more[-1] if shape["bias"] else None)
        return functional.rms_norm(x, (width,), weight, 1e-5)

    more = [halves(rows, width)] * shape["residual"] + [halves(width)] * shape["bias"]
    return eager_and_compiled([halves(rows, width), halves(width), *more], run)


def rope(shape: dict[str, int]) -> Iterator[Peer]:
    """Out of place, which is how PyTorch is quickest."""
    angles = torch.randn(128, 32)[torch.arange(shape["t"]) % 128].view(-1, 1, 32)

    def run(qkv: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, b = qkv[:, :24].chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(qkv.dtype)

    return eager_and_compiled([halves(shape["t"], 36, 64), angles.cos(), angles.sin()], run)
