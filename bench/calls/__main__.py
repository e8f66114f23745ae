"""Times the host's share of a Python call whose plan is cached, beside PyTorch's own x + x."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Optional

import anywarp
import torch

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"
# The CPU computes within the call, so it is given no tokens. A GPU is given few, so that its queue never fills.
TOKENS = 0 if DEVICE == "cpu" else 1
CALLS = 200

Call = Callable[[Optional[torch.Tensor]], torch.Tensor]
"""Takes its output, or None to make one."""


def microseconds(call: Callable[[], object]) -> float:
    """The median of 101 batches, each queued on an idle card."""
    samples = []
    for _ in range(101):
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append(1e6 * (time.perf_counter() - start) / CALLS)
    return statistics.median(samples)


def zeros(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def attention(pages: int) -> Call:
    q, cache = zeros(TOKENS, 32, 128), zeros(pages, 16, 8, 128)
    table = torch.arange(pages, dtype=torch.int32, device=DEVICE)[None]
    start = zeros(1, dtype=torch.int32)
    length, prefix = start + 16 * pages, start + 16 * pages - TOKENS
    return lambda out: anywarp.paged_attention(q, cache, cache, table, start, length, prefix, layout="nhd", out=out)


def main() -> None:
    argparse.ArgumentParser(prog="bench/calls", description=__doc__).parse_args()
    x, w, weight = zeros(TOKENS, 1024), zeros(1024, 1024), zeros(1024)
    q, scale = anywarp.quantize_weight(w)
    fp8 = *anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128)
    calls: dict[str, Call] = {
        "PyTorch's x + x": lambda out: x + x if out is None else torch.add(x, x, out=out),
        "linear": lambda out: anywarp.linear(x, w, out=out),
        "quant_gemm": lambda out: anywarp.quant_gemm(x, q, scale, out=out),
        "fp8_gemm": lambda out: anywarp.fp8_gemm(*fp8, out=out),
        "add_norm": lambda out: anywarp.add_norm(x, weight, out=out),
        "paged_attention, 128 keys": attention(8),
        "paged_attention, 4096 keys": attention(256),  # Long enough to need a workspace.
    }
    print(f"{'microseconds a call':28}{'with out':>10}{'without':>10}")
    for name, call in calls.items():
        times = [microseconds(partial(call, out)) for out in (call(None), None)]
        print(f"{name:28}{times[0]:10.2f}{times[1]:10.2f}")


if __name__ == "__main__":
    main()
