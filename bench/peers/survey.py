"""Times each peer of a case at its fastest setting."""

import contextlib
import functools
import math
import multiprocessing
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, Optional

import catalogue
import timer
import torch
from peer import Peer, Setting, Shape


@dataclass
class Case:
    op: str
    name: str
    shape: Shape
    sustained: bool = False

    def peers(self, is_wanted: Callable[[str], bool]) -> list[Peer]:
        return [peer for peer in catalogue.peers_of(self.op, self.shape) if is_wanted(peer.name)]


@functools.cache
def say_once(message: str) -> None:
    print(message, file=sys.stderr)


@contextlib.contextmanager
def left_out_on_error(name: str) -> Iterator[None]:
    """Peers refuse a size or a card with every kind of exception."""
    try:
        yield
    except ImportError as error:
        say_once(f"leaving out {name}: {error}")
    except Exception as error:
        print(f"leaving out {name}: {type(error).__name__}: {error}", file=sys.stderr)
        torch.cuda.synchronize()  # Raises if the card is lost. Going on would flatter us, with fewer peers.


def variant_name(*parts: str) -> str:
    return ".".join(filter(None, parts))


def start(peer: Peer) -> Iterable[Setting]:
    torch.manual_seed(0)
    torch.compiler.reset()  # It compiles one function only a few times.
    return peer.settings()


def fastest(peer: Peer, rest_seconds: float) -> Optional[timer.Batch]:
    best, best_us = None, math.inf
    with left_out_on_error(peer.name):
        for setting in start(peer):
            with left_out_on_error(variant_name(peer.name, setting.name)):
                batch = timer.Batch(setting, rest_seconds)
                us = batch.estimate_us(best_us)
                if us < best_us:
                    best, best_us = batch, us
    return best


def timings(case: Case, is_wanted: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    """As a result file holds them. The winning setting is timed anew, so that luck in the choice is not recorded."""
    for peer in case.peers(is_wanted):
        batch = fastest(peer, timer.SHORT_REST_SECONDS if case.shape.get("layer") else timer.REST_SECONDS)
        if batch is None:
            continue
        record = {"op": case.op, "case": case.name, "variant": variant_name("peer", peer.name, batch.setting.name)}
        kind = {"yardstick": True} if peer.yardstick else {}
        yield {**record, **batch.times(case.sustained), "selected": False, **kind, "shape": case.shape}


def call_once(case: Case, name: str) -> None:
    (peer,) = case.peers(lambda other: other == name)
    with contextlib.suppress(Exception):  # It will be reported when the peer is timed.
        for setting in start(peer):
            setting.run(*setting.inputs)
    torch.cuda.empty_cache()


def compile_ahead(cases: list[Case], is_wanted: Callable[[str], bool], jobs: int) -> None:
    """Most peers compile at their first call, for seconds, and keep the result on disk."""
    calls = [(case, peer.name) for case in cases for peer in case.peers(is_wanted) if peer.compiles]
    random.Random(0).shuffle(calls)  # Neighbours often share a kernel, and would wait for one another.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for call in [pool.submit(call_once, *arguments) for arguments in calls]:
            call.result()
