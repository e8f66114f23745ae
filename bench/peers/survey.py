"""Times each peer of a case at its fastest setting."""

import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Iterable, Iterator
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

    def peers(self, without: list[str]) -> list[Peer]:
        return [peer for peer in catalogue.peers_of(self.op, self.shape) if not any(s in peer.name for s in without)]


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


def fastest(peer: Peer) -> Optional[timer.Batch]:
    best, best_us = None, 0.0
    with left_out_on_error(peer.name):
        for setting in start(peer):
            with left_out_on_error(variant_name(peer.name, setting.name)):
                batch = timer.Batch(setting)
                us = batch.estimate_us()
                if best is None or us < best_us:
                    best, best_us = batch, us
    return best


def timings(case: Case, without: list[str]) -> Iterator[dict[str, Any]]:
    """As a result file holds them. The winning setting is timed anew, so that luck in the choice is not recorded."""
    for peer in case.peers(without):
        batch = fastest(peer)
        if batch is None:
            continue
        record = {"op": case.op, "case": case.name, "variant": variant_name("peer", peer.name, batch.setting.name)}
        kind = {"yardstick": True} if peer.yardstick else {}
        yield {**record, **batch.times(case.sustained), "selected": False, **kind, "shape": case.shape}


def call_once(case: Case, name: str) -> None:
    (peer,) = (peer for peer in case.peers([]) if peer.name == name)
    with contextlib.suppress(Exception):  # It will be reported when the peer is timed.
        for setting in start(peer):
            setting.run(*setting.inputs)
    torch.cuda.empty_cache()


def compile_ahead(cases: list[Case], without: list[str], jobs: int) -> None:
    """Most peers compile at their first call, for seconds, and keep the result on disk."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for call in [pool.submit(call_once, case, peer.name) for case in cases for peer in case.peers(without)]:
            call.result()
