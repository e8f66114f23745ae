"""The peers of each operation, for a benchmark case's shape."""

from collections.abc import Callable, Iterator
from functools import partial

import attention
import fp8
import layers
import torch
from timer import Peer

Shape = dict[str, int]


def quant_gemm(shape: Shape) -> Iterator[Peer]:
    """What a user runs who does not quantise."""
    x = (0.1 * torch.randn(shape["m"], shape["k"], device="cuda")).bfloat16()
    w = (0.02 * torch.randn(shape["n"], shape["k"], device="cuda")).bfloat16()
    yield Peer("cublas_bf16", [x, w], torch.nn.functional.linear, lambda: x.float() @ w.float().T)


def quantize_fp8(shape: Shape) -> Iterator[Peer]:
    """Not a quantiser, but its yardstick: a copy that moves as many bytes."""
    x = torch.randn(shape["r"] * shape["c"] * 3 // 4, device="cuda").bfloat16()
    yield Peer("copy_of_equal_bytes", [x], torch.clone, x.float)


PEERS: dict[str, Callable[[Shape], Iterator[Peer]]] = {
    "quant_gemm": quant_gemm,
    "quantize_fp8": quantize_fp8,
    "fp8_gemm": partial(fp8.peers, "dense"),
    "fp8_gemm_contiguous": partial(fp8.peers, "contiguous"),
    "fp8_gemm_masked": partial(fp8.peers, "masked"),
    "paged_attention": attention.paged,
    "encoder_attention": attention.encoder,
    "linear": layers.linear,
    "gated_linear": layers.gated_linear,
    "add_norm": layers.add_norm,
    "rope": layers.rope,
}


def peers_of(op: str, shape: Shape) -> Iterator[Peer]:
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    return PEERS[op](shape) if op in PEERS else iter(())
