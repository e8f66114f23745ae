"""The way from a typed function to the library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Optional

from . import _library
from ._frameworks import Array, fill_with_zeros

if TYPE_CHECKING:
    from ._core import Binding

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
    """A tensor is "name", then ? if it is optional, then ! if it is written, or !other if it is when `other` is given.

    Attributes are "type name". An operation that has outputs lists them last, and `outputs` is one of `_outputs`. If
    it `skips_rows`, the outputs that are made for it start as zeros.
    """

    all: ClassVar[list["Operation"]] = []

    def __init__(
        self, name: str, tensors: str, *attributes: str, outputs: Optional[Maker] = None, skips_rows: bool = False
    ) -> None:
        self.name, self.tensors, self.attributes = name, tensors.split(), attributes
        self.outputs, self.skips_rows = outputs, skips_rows
        self.names = [own.partition("!")[0].rstrip("?") for own in self.tensors]
        # For each place that may be written, the place that must be given for it to be.
        self._writes = {
            place: self.names.index(own.partition("!")[2] or self.names[place])
            for place, own in enumerate(self.tensors)
            if "!" in own
        }
        self.first_output = min(place for place, needed in self._writes.items() if place == needed)
        self.binding: Optional[Binding] = None
        # anywarp.torch sets these.
        self.is_compiling: Optional[Callable[[], bool]] = None
        self.operator: Any = None
        Operation.all.append(self)

    def call(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> tuple[Array, ...]:
        """Returns the tensors, with the outputs that were left out. It is no `__call__`, which is slower to enter."""
        if self.is_compiling is not None and self.is_compiling():
            completed = self._complete(tensors, attributes)
            self.operator(*completed, *attributes, variant=variant)
            return completed
        # Methods are called through the type, since at a graph break PyTorch 2.12 drops a nanobind method's object.
        binding = self.binding or self._bind()
        if not _validating.get():
            done = type(binding).run_if_direct(binding, tensors, attributes, variant)
            if done is not None:
                return done
        completed = self._complete(tensors, attributes)
        if not binding.is_direct(completed):
            from . import _dispatch

            _dispatch.call(self, completed, attributes, variant)
        elif _validating.get():
            self.run(completed, attributes, variant)
        else:
            type(binding).run_completed(binding, tensors, completed, attributes, variant)
        return completed

    def run(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> None:
        """For a call that has its outputs, and for which PyTorch has nothing left to do."""
        binding = self.binding or self._bind()
        if _validating.get():
            type(binding).validate(binding, tensors, attributes)
        type(binding).run(binding, tensors, attributes, variant)

    def written(self, tensors: tuple[Array, ...]) -> list[Array]:
        return [
            tensors[place]
            for place, needed in self._writes.items()
            if tensors[place] is not None and tensors[needed] is not None
        ]

    def _bind(self) -> "Binding":
        self.binding = _library.bind(
            self.name, self.names, [own.split()[1] for own in self.attributes], self.skips_rows
        )
        return self.binding

    def _complete(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...]) -> tuple[Array, ...]:
        first = self.first_output
        if self.outputs is None or tensors[first] is not None:
            return tensors
        made = self.outputs(tensors[:first], attributes)
        if self.skips_rows:
            for output in made:
                fill_with_zeros(output)
        return (*tensors[:first], *made, *tensors[first + len(made) :])
