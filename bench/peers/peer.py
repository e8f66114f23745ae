"""What a peer is, and what the descriptions of the peers share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

DEVICE = "cuda"

Shape = dict[str, int]


@dataclass
class Setting:
    """One way to call a peer."""

    name: str
    """Empty for its default."""
    inputs: list[Tensor]
    run: Callable[..., Tensor]
    """Takes the inputs, and gives a new output or one of them. An output that it reused would stay in the cache."""
    reference: Callable[[], Tensor]
    """The output in f32. A peer that does other work must not be timed."""
    tolerance: float = 0.01
    """Of the reference's norm."""


@dataclass
class Peer:
    name: str
    settings: Callable[[], Iterable[Setting]]
    """Imports the library and makes the tensors. It raises if the library is missing or refuses the shape."""
    yardstick: bool = False
    """Whether it is given other inputs than ours."""
    compiles: bool = True
    """Whether its first call may compile a kernel."""


def normal(*shape: int, deviation: float = 1, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return (deviation * torch.randn(*shape, device=DEVICE)).to(dtype)


def indices(values: Iterable[int]) -> Tensor:
    return torch.tensor(list(values), dtype=torch.int32, device=DEVICE)


def compiled(function: Callable[..., Tensor], **options: Any) -> Callable[..., Tensor]:
    """With `fullgraph`, PyTorch raises where it would fall back to eager.

    Launch sizes are tuned afresh, since those that were cached may have been tuned on a busy card.
    """
    options = {"autotune_local_cache": False, "compile_threads": 1, **options}
    return torch.compile(function, dynamic=False, fullgraph=True, options=options)
