"""The way from a typed function to the library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Optional

from ._core import Binding
from ._frameworks import Array, bytes_like, stream_of

Maker = Callable[[tuple[Array, ...], tuple[Any, ...]], tuple[Array, ...]]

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
    """A tensor's name ends in ? if it is optional, and in ! if it may be written. Attributes are "type name".

    `outputs` is one of `_outputs`, for an operation that has any.
    """

    all: ClassVar[list["Operation"]] = []

    def __init__(self, name: str, tensors: str, *attributes: str, outputs: Optional[Maker] = None) -> None:
        self.name, self.tensors, self.attributes, self.outputs = name, tensors.split(), attributes, outputs
        names = [own.rstrip("?!") for own in self.tensors], [own.split()[1] for own in attributes]
        self.binding = Binding(name, *names, stream_of, bytes_like)
        self.first_output = self.binding.first_output
        # anywarp.torch sets these.
        self.is_traced: Optional[Callable[[], bool]] = None
        self.operator: Any = None
        Operation.all.append(self)

    def call(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> tuple[Array, ...]:
        """Returns the tensors, with the outputs that were left out. It is no `__call__`, which is slower to enter."""
        if self.is_traced is not None and self.is_traced():
            completed = self._complete(tensors, attributes)
            self.operator(*completed, *attributes, variant)
        elif _validating.get():
            completed = self._complete(tensors, attributes)
            self.run(completed, attributes, variant)
        else:
            done = self.binding.run(tensors, attributes, variant)
            if done is not None:
                return done
            completed = self._complete(tensors, attributes)
            self.binding.run_completed(tensors, completed, attributes, variant)
        return completed

    def run(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> None:
        """For a call that has its outputs."""
        if _validating.get():
            self.binding.validate(tensors, attributes)
        self.binding.run(tensors, attributes, variant)

    def _complete(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...]) -> tuple[Array, ...]:
        first = self.first_output
        if self.outputs is None or tensors[first] is not None:
            return tensors
        made = self.outputs(tensors[:first], attributes)
        return (*tensors[:first], *made, *tensors[first + len(made) :])
