"""The method of bench/timer.cpp, for PyTorch."""

import gc
import itertools
import time
from collections import deque

import torch
from peer import Setting
from torch import Tensor

BATCH_US = 2000
MAX_LAUNCHES = 2000
REST_SECONDS = 0.01
SHORT_REST_SECONDS = 0.002
"""For the layers of the long suites."""
HOPELESS = 1.5
"""A setting whose first replays are this many times slower than the best is not timed further."""
HEAD_START_CLOCKS = 2_000_000
"""About 1 ms, in which the host submits the graph. On an idle card, the first event would count that time."""
LOAD_US = 1.5e6
REST_AFTER_LOAD_SECONDS = 0.5


def cold_copies(inputs: list[Tensor], output: Tensor, cache_bytes: int) -> list[list[Tensor]]:
    """Enough for the inputs and the outputs together to cover four times the cache."""
    touched = sum({tensor.data_ptr(): tensor.nbytes for tensor in [output, *inputs]}.values())
    count = min(-(-4 * cache_bytes // touched), MAX_LAUNCHES)

    def copy(tensor: Tensor) -> Tensor:
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    return [inputs] + [[copy(tensor) for tensor in inputs] for _ in range(count - 1)]


def launch(setting: Setting, copies: list[list[Tensor]], rounds: int, live_outputs: int) -> None:
    """The latest outputs are kept alive. Otherwise the allocator would give each launch the same one."""
    deque((setting.run(*inputs) for _, inputs in itertools.product(range(rounds), copies)), maxlen=live_outputs)


class Batch:
    """A graph of launches with a cold cache. Raises if the setting's output is wrong."""

    def __init__(self, setting: Setting, rest_seconds: float) -> None:
        self.setting, self.rest_seconds = setting, rest_seconds
        expected = setting.reference()
        output = setting.run(*setting.inputs)
        error = float((output.float() - expected).norm() / expected.norm())
        if not error < setting.tolerance:
            raise ValueError(f"it is off by {error:.3g} of the reference's norm")
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        self.copies = cold_copies(setting.inputs, output, cache_bytes)
        self.live_outputs = -(-4 * cache_bytes // output.nbytes)
        self.capture(1)

    def capture(self, rounds: int) -> None:
        self.graph, self.launches = torch.cuda.CUDAGraph(), rounds * len(self.copies)
        gc.disable()  # Freeing an older graph now would spoil the capture.
        try:
            with torch.cuda.graph(self.graph):
                launch(self.setting, self.copies, rounds, self.live_outputs)
        finally:
            gc.enable()
        self.replay_us()

    def replay_us(self) -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        self.graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1e3

    def samples(self, count: int, rested: bool = True) -> list[float]:
        times = []
        for _ in range(count):
            if rested:
                time.sleep(self.rest_seconds)
                torch.cuda._sleep(HEAD_START_CLOCKS)
            times.append(self.replay_us() / self.launches)
        return sorted(times)

    def estimate_us(self, best_us: float) -> float:
        """Good enough to choose between settings. It brings the graph to its full length, unless that is hopeless."""
        rough_us = self.samples(2)[0]
        if rough_us > HOPELESS * best_us:
            return rough_us
        rounds = min(round(BATCH_US / rough_us / self.launches), MAX_LAUNCHES // len(self.copies))
        if rounds > 1:
            self.capture(rounds)
        return self.samples(3)[1]

    def times(self, sustained: bool) -> dict[str, float]:
        """As a result file names them."""
        burst = self.samples(11)
        times = {"time_us": round(burst[5], 3), "spread": round((burst[8] - burst[2]) / burst[5], 5)}
        if sustained:
            loaded = 0.0
            while loaded < LOAD_US:
                loaded += self.replay_us()
            times["sustained_us"] = round(self.samples(11, rested=False)[5], 3)
            time.sleep(REST_AFTER_LOAD_SECONDS)
        return times
