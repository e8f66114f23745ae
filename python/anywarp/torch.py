"""Importing this registers every operation as `torch.ops.anywarp.NAME`, so that torch.compile traces the functions.

An operator takes all of its tensors, outputs included, then its attributes and the variant. Arguments that were
added since its release follow those, with defaults. None has a gradient.
"""

from operator import itemgetter
from typing import Any

import torch

from ._frameworks import torch_version

if torch_version() < (2, 8):
    raise ImportError(
        f"anywarp.torch needs PyTorch 2.8 or later, and this is {torch.__version__}; with it, anywarp's functions run "
        "eagerly, and not under a tracer or a dispatch mode"
    )

from . import _autograd, _dispatch, _functionalize, _guards
from ._error import Error
from ._library import default_outputs
from ._operation import Operation

_library = torch.library.Library("anywarp", "DEF")

# torch.compile traces the backward pass with the forward one, so raising must wait until this runs.
_library.define("refuse_gradient(Tensor gradient, str name) -> Tensor")
_library.impl("refuse_gradient", _autograd.refuse_gradient, "CompositeExplicitAutograd")
torch.library.register_fake("anywarp::refuse_gradient", lambda gradient, _: gradient.new_empty(()), lib=_library)


torch.compiler.assume_constant_result(default_outputs)


def _register(operation: Operation) -> None:
    tensors = [
        f"Tensor{f'(a{place}!)' if '!' in own else ''}{'?' if '?' in own else ''} {operation.names[place]}"
        for place, own in enumerate(operation.tensors)
    ]
    count, later = len(tensors), operation.later
    declared = dict(zip([*operation.arguments, "variant"], [*tensors, *operation.attributes, "str variant"]))
    order = [*(own for own in declared if own not in later), *later]
    arguments = ", ".join(declared[own] + (f"={later[own]!r}" if own in later else "") for own in order)
    _library.define(f"{operation.name}({arguments}) -> ()", tags=(torch.Tag.needs_fixed_stride_order,))
    operator = getattr(torch.ops.anywarp, operation.name).default

    reorder, defaults = itemgetter(*map(order.index, declared)), tuple(map(later.get, order))

    def unpacked(given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The tensors, the attributes and the variant. The dispatcher drops trailing defaults."""
        return reorder(given + defaults[len(given) :])

    def run(*given: Any) -> None:
        given = unpacked(given)
        operation.run(given[:count], given[count:-1], given[-1])

    def run_fake(*given: Any) -> None:
        given = unpacked(given)
        devices = sorted({str(own.device) for own in given[:count] if own is not None})
        if len(devices) > 1:
            raise Error(f"{operation.name}: it has tensors on {' and '.join(devices)}; all must be on one device")
        _guards.guard_offsets(operation.written(given[:count]))

    def run_with_autograd(keys: Any, *given: Any) -> None:
        arrays = unpacked(given)[:count]
        _autograd.record(operation, arrays, torch.ops.anywarp.refuse_gradient)
        torch.autograd.graph.increment_version(operation.written(arrays))  # A traced call never gets to `run`.
        with torch._C._AutoDispatchBelowAutograd():
            operator.redispatch(keys & torch._C._after_autograd_keyset, *given)

    _library.impl(operation.name, run, "CompositeExplicitAutograd")
    _library.impl(operation.name, run_with_autograd, "Autograd", with_keyset=True)
    _library.impl(operation.name, lambda *given: _dispatch.refuse_negated(operation, unpacked(given)), "Negative")
    torch.library.register_fake(operator, run_fake, lib=_library)
    operation.operator = operator
    _functionalize.register(operation, unpacked)
    operation.is_compiling = torch.compiler.is_dynamo_compiling


for _operation in Operation.all:
    _register(_operation)
