from collections.abc import Callable, Sequence
from typing import Any

platform: str
version: str

class Error(ValueError): ...

def quick_empty(like: Any, shape: Sequence[int] | None, /) -> Any: ...
def quick_product(x: Any, w: Any, /) -> Any: ...

class Binding:
    def __init__(self, name: str, tensors: Sequence[str], attributes: Sequence[str], /) -> None: ...
    def run(
        self,
        tensors: tuple[Any, ...],
        attributes: tuple[Any, ...],
        variant: str,
        stream_of: Callable[[Any], int],
        bytes_like: Callable[[Any, int], Any],
        /,
    ) -> None: ...
    def validate(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], /) -> None: ...
    @property
    def cached_plans(self) -> int: ...
