from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

class Route(Enum):
    direct = 0
    checked = 1
    dispatched = 2

def route_of(arrays: tuple[Any, ...], /) -> Route: ...
def default_outputs(
    name: str, inputs: list[tuple[str, str, list[int]]], attributes: dict[str, Any], /
) -> list[tuple[list[int], str] | None]: ...

class Binding:
    def __init__(
        self,
        name: str,
        tensors: Sequence[str],
        attributes: Sequence[str],
        zeroes_outputs: bool,
        flattened_rank: int,
        stream_of: Callable[[Any], int],
        bytes_like: Callable[[Any, int], Any],
        /,
    ) -> None: ...
    @staticmethod
    def is_direct(arrays: tuple[Any, ...], /) -> bool: ...
    def run_if_direct(
        self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], variant: str, /
    ) -> tuple[Any, ...] | None: ...
    def run(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], variant: str, /) -> tuple[Any, ...] | None: ...
    def run_completed(
        self, given: tuple[Any, ...], completed: tuple[Any, ...], attributes: tuple[Any, ...], variant: str, /
    ) -> None: ...
    def validate(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], /) -> None: ...
    @property
    def cached_plans(self) -> int: ...
