"""The peers of each operation, for a benchmark case's shape."""

from collections.abc import Callable, Iterator
from functools import partial

import attention
import delta
import encoder
import experts
import fp8
import layers
import quantised
import sampling
import served_attention
from peer import Peer, Shape

PEERS: dict[str, Callable[[Shape], Iterator[Peer]]] = {
    "quant_gemm": quantised.peers,
    "quantize_fp8": fp8.quantiser_peers,
    "fp8_gemm": partial(fp8.peers, "dense"),
    "fp8_gemm_contiguous": partial(fp8.peers, "contiguous"),
    "fp8_gemm_masked": partial(fp8.peers, "masked"),
    "paged_attention": lambda shape: (served_attention if "spread" in shape else attention).peers(shape),
    "encoder_attention": encoder.peers,
    "linear": layers.linear,
    "gated_linear": layers.gated_linear,
    "moe": experts.peers,
    "gated_delta": delta.peers,
    "sample": sampling.peers,
    "add_norm": layers.add_norm,
    "rope": layers.rope,
}


def peers_of(op: str, shape: Shape) -> Iterator[Peer]:
    return PEERS[op](shape) if op in PEERS else iter(())
