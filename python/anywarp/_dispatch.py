"""The calls on PyTorch tensors that cannot go straight to the library. python/dispatch.cpp tells which they are."""

import importlib
from typing import Any

import torch

from . import _autograd
from ._core import Route, route_of
from ._error import Error
from ._frameworks import Array
from ._operation import Operation


def refuse_negated(operation: Operation, tensors: tuple[Array, ...]) -> None:
    for name, own in zip(operation.names, tensors):
        if isinstance(own, torch.Tensor) and own.is_neg():
            raise Error(
                f"{operation.name}: {name} is a negated view, whose memory is not its value; call resolve_neg()"
            )


def call(operation: Operation, tensors: tuple[Array, ...], attributes: tuple[Any, ...], variant: str) -> None:
    for name, own in zip(operation.names, tensors):
        if isinstance(own, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(own):
            raise Error(f"{operation.name}: {name} is within a torch.func transform, which anywarp does not support")
    if route_of(tensors) == Route.dispatched:
        importlib.import_module("anywarp.torch")
        operation.call_operator(tensors, attributes, variant)
    else:
        refuse_negated(operation, tensors)
        _autograd.record(operation, tensors)
        operation.run(tensors, attributes, variant)
