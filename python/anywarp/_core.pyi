from collections.abc import Callable, Sequence
from typing import Any

platform: str
version: str

class Error(ValueError): ...

class Binding:
    def __init__(
        self,
        name: str,
        tensors: Sequence[str],
        attributes: Sequence[str],
        stream_of: Callable[[Any], int],
        bytes_like: Callable[[Any, int], Any],
        /,
    ) -> None: ...
    def run(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], variant: str, /) -> tuple[Any, ...] | None: ...
    def run_completed(
        self, given: tuple[Any, ...], completed: tuple[Any, ...], attributes: tuple[Any, ...], variant: str, /
    ) -> None: ...
    def validate(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], /) -> None: ...
    @property
    def first_output(self) -> int: ...
    @property
    def cached_plans(self) -> int: ...
