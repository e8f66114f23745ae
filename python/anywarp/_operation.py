"""The way from a typed function to the library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Optional

from . import _library, _outputs
from ._frameworks import Array, fill_with_zeros

if TYPE_CHECKING:
    from ._core import Binding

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

    The last `outputs` of them are outputs. Attributes are "type name". `later` has the defaults of the arguments that
    follow `variant` in the torch operator. python/module.cpp explains the others.
    """

    all: ClassVar[list["Operation"]] = []

    def __init__(
        self,
        name: str,
        tensors: str,
        *attributes: str,
        outputs: int = 0,
        later: Optional[dict[str, Any]] = None,
        flattened_rank: int = 0,
        skips_rows: bool = False,
    ) -> None:
        self.name, self.tensors, self.attributes = name, tensors.split(), attributes
        self.later, self.flattened_rank, self.skips_rows = later or {}, flattened_rank, skips_rows
        self.names = [own.partition("!")[0].rstrip("?") for own in self.tensors]
        self.attribute_names = [own.split()[1] for own in attributes]
        self.arguments = self.names + self.attribute_names
        # For each place that may be written, the place that must be given for it to be.
        self._writes = {
            place: self.names.index(own.partition("!")[2] or self.names[place])
            for place, own in enumerate(self.tensors)
            if "!" in own
        }
        self.first_output = len(self.names) - outputs
        self._make = getattr(_outputs, name, None)
        code = getattr(self._make, "__code__", None)
        wanted = code.co_varnames[: code.co_argcount] if code else ()
        self._make_places = [self.arguments.index(own) for own in wanted if own in self.arguments]
        self.binding: Optional[Binding] = None
        # anywarp.torch sets these.
        self.is_compiling: Optional[Callable[[], bool]] = None
        self.operator: Any = None
        Operation.all.append(self)

    def call(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> tuple[Array, ...]:
        """Returns the tensors, with the outputs that were left out. It is no `__call__`, which is slower to enter."""
        if self.is_compiling is not None and self.is_compiling():
            completed = self._complete(tensors, attributes)
            self.call_operator(completed, attributes, variant)
            return completed
        # Methods are called through the type, since at a graph break PyTorch 2.12 drops a nanobind method's object.
        binding = self.binding or self._bind()
        if not _validating.get():
            done = self._run_if_direct(binding, tensors, attributes, variant)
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

    def call_operator(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> None:
        self.operator(**dict(zip(self.arguments, (*tensors, *attributes))), variant=variant)

    def written(self, tensors: tuple[Array, ...]) -> list[Array]:
        return [
            tensors[place]
            for place, needed in self._writes.items()
            if tensors[place] is not None and tensors[needed] is not None
        ]

    def _bind(self) -> "Binding":
        binding = _library.bind(self.name, self.names, self.attribute_names, self.skips_rows, self.flattened_rank)
        self._run_if_direct = type(binding).run_if_direct  # Looking it up in each call would add 2%.
        self.binding = binding
        return binding

    def _complete(self, tensors: tuple[Array, ...], attributes: tuple[Any, ...]) -> tuple[Array, ...]:
        first = self.first_output
        if first == len(tensors) or tensors[first] is not None:
            return tensors
        if self._make is None:
            made = _outputs.from_library(
                self.name, dict(zip(self.names, tensors[:first])), dict(zip(self.attribute_names, attributes))
            )
        else:
            given = tensors + attributes
            made = self._make(*[given[place] for place in self._make_places])
        if self.skips_rows:
            for output in made:
                fill_with_zeros(output)
        return (*tensors[:first], *made, *tensors[first + len(made) :])
