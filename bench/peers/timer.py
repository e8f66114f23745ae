"""The method of bench/timer.cpp, for PyTorch."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

BATCH_US = 2000
MAX_LAUNCHES = 2000
REST_SECONDS = 0.01
LOAD_US = 1.5e6
REST_AFTER_LOAD_SECONDS = 0.5


@dataclass
class Peer:
    name: str
    inputs: list[torch.Tensor]
    run: Callable[..., torch.Tensor]
    """Takes the inputs, and gives the output."""
    reference: Callable[[], torch.Tensor]
    """The output in f32. A peer that does other work must not be timed."""


def compiled(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For one shape. Earlier shapes are forgotten, since past a few PyTorch falls back to eager without a word."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e3


def cold_copies(inputs: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    cold_bytes = 4 * torch.cuda.get_device_properties().L2_cache_size
    count = min(-(-cold_bytes // sum(tensor.nbytes for tensor in inputs)), MAX_LAUNCHES)

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda").copy_(tensor)

    return [inputs] + [[copy(tensor) for tensor in inputs] for _ in range(count - 1)]


def check_and_time(peer: Peer, sustained: bool) -> dict[str, float]:
    """The times, as a result file names them."""
    expected = peer.reference()
    error = float((peer.run(*peer.inputs).float() - expected).norm() / expected.norm())
    if not error < 0.01:
        raise RuntimeError(f"the peer {peer.name} is off by {error:.3g} of the reference's norm")
    del expected
    copies = cold_copies(peer.inputs)

    def capture(rounds: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _, inputs in itertools.product(range(rounds), copies):
                peer.run(*inputs)
        replay_us(graph)
        return graph

    rounds = max(1, min(round(BATCH_US / replay_us(capture(1))), MAX_LAUNCHES // len(copies)))
    graph = capture(rounds)

    def samples(rest: float) -> list[float]:
        times = []
        for _ in range(11):
            time.sleep(rest)
            times.append(replay_us(graph) / (rounds * len(copies)))
        return sorted(times)

    burst = samples(REST_SECONDS)
    times = {"time_us": round(burst[5], 3), "spread": round((burst[8] - burst[2]) / burst[5], 5)}
    if sustained:
        loaded = 0.0
        while loaded < LOAD_US:
            loaded += replay_us(graph)
        times["sustained_us"] = round(samples(0)[5], 3)
        time.sleep(REST_AFTER_LOAD_SECONDS)
    return times
