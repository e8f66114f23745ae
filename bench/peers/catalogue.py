"""The peers of each operation, for a benchmark case's shape."""

from collections.abc import Callable, Iterator
from functools import partial

import attention
import fp8
import layers
import torch
from timer import Peer

Shape = dict[str, int]


def int4pack(x: torch.Tensor, rows: int) -> Peer:
    """PyTorch's own 4-bit product, whose weights are (q - 8) · scale + offset, with even k in the high nibble."""
    q = torch.randint(16, (rows, x.shape[1]))
    packed = torch._convert_weight_to_int4pack((q[:, ::2] << 4 | q[:, 1::2]).to(torch.uint8), 8)
    groups = (0.01 * torch.randn(x.shape[1] // 128, rows, 2)).bfloat16()
    scale, offset = groups.float().repeat_interleave(128, 0).unbind(2)
    return Peer(
        "torch_int4pack",
        [x, packed, groups],
        lambda a, b, c: torch._weight_int4pack_mm(a, b, 128, c),
        lambda: x.float() @ ((q.T - 8) * scale + offset),
    )


def quant_gemm(shape: Shape) -> Iterator[Peer]:
    """What a user runs who does not quantise."""
    x = (0.1 * torch.randn(shape["m"], shape["k"], device="cuda")).bfloat16()
    w = (0.02 * torch.randn(shape["n"], shape["k"], device="cuda")).bfloat16()
    yield Peer("cublas_bf16", [x, w], torch.nn.functional.linear, lambda: x.float() @ w.float().T)
    if shape.get("bits") == 4:
        yield int4pack(x, shape["n"])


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
