"""The peers of each operation, for a benchmark case's shape."""

from collections.abc import Callable, Iterator

import torch
from timer import Peer

Shape = dict[str, int]


def quant_gemm(shape: Shape) -> Iterator[Peer]:
    """What a user runs who does not quantise."""
    x = (0.1 * torch.randn(shape["m"], shape["k"], device="cuda")).bfloat16()
    w = (0.02 * torch.randn(shape["n"], shape["k"], device="cuda")).bfloat16()
    yield Peer("cublas_bf16", [x, w], torch.nn.functional.linear, lambda: x.float() @ w.float().T)


PEERS: dict[str, Callable[[Shape], Iterator[Peer]]] = {"quant_gemm": quant_gemm}


def peers_of(op: str, shape: Shape) -> Iterator[Peer]:
    torch.manual_seed(0)
    return PEERS[op](shape) if op in PEERS else iter(())
