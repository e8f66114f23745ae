"""The way from a typed function to the library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Optional

from ._core import Binding
from ._frameworks import bytes_like, stream_of

_validating = ContextVar("validating", default=False)


@contextmanager
def validating() -> Iterator[None]:
    """Within this, each call first reads its indices and names a bad one. It is slow, and waits for no stream."""
    token = _validating.set(True)
    try:
        yield
    finally:
        _validating.reset(token)


class Operation:
    """A tensor's name ends in ? if it is optional, and in ! if it may be written. Attributes are "type name"."""

    all: ClassVar[list["Operation"]] = []

    def __init__(self, name: str, tensors: str, *attributes: str) -> None:
        self.name, self.tensors, self.attributes = name, tensors.split(), attributes
        self.binding = Binding(name, [own.rstrip("?!") for own in self.tensors], [own.split()[1] for own in attributes])
        # anywarp.torch sets these.
        self.is_traced: Optional[Callable[[], bool]] = None
        self.operator: Any = None
        Operation.all.append(self)

    def __call__(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], variant: str) -> None:
        if self.is_traced is not None and self.is_traced():
            self.operator(*tensors, *attributes, variant)
        elif _validating.get():
            self.run(tensors, attributes, variant)
        else:
            self.binding.run(tensors, attributes, variant, stream_of, bytes_like)

    def run(self, tensors: tuple[Any, ...], attributes: tuple[Any, ...], variant: str) -> None:
        if _validating.get():
            self.binding.validate(tensors, attributes)
        self.binding.run(tensors, attributes, variant, stream_of, bytes_like)
