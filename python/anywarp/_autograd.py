"""Tells autograd what a call writes. No operation has a gradient, so a backward pass that reaches one raises."""

from collections.abc import Callable, Iterable
from typing import Any, Optional

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._error import Error
from ._frameworks import Array, torch_version
from ._operation import Operation

Refusal = Callable[[Tensor, str], Tensor]


def version_bumper() -> Callable[[Iterable[Tensor]], None]:
    def one_by_one(tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    return torch._C._increment_version if torch_version() >= (2, 8) else one_by_one


def refuse_gradient(gradient: Tensor, name: str) -> Tensor:
    raise Error(f"{name} has no gradient; detach its inputs, or call it under torch.no_grad()")


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """Makes `written` depend on `sources`."""

    @staticmethod
    def forward(context: Any, written: Tensor, name: str, refuse: Refusal, *sources: Tensor) -> Tensor:
        context.mark_dirty(written)
        context.name, context.refuse = name, refuse
        context.inputs = [(own.shape, own.dtype) for own in (written, *sources)]
        return written

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Optional[Tensor], ...]:
        refused = context.refuse(gradient, context.name)
        first, *others = (refused.to(dtype).expand(shape) for shape, dtype in context.inputs)
        return first, None, None, *others


def _source(tensor: Tensor) -> Tensor:
    """The tensor, or its base if it is one of the views from a `split` that was written: those have no history."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return tensor._base
    return tensor


def record(operation: Operation, arrays: tuple[Array, ...], refuse: Refusal = refuse_gradient) -> None:
    """Comes before the call, so that nothing is written where autograd forbids it."""
    tensors = [own for own in arrays if isinstance(own, Tensor)]
    if any(unpack_dual(own).tangent is not None for own in tensors):
        raise Error(f"{operation.name} has no gradient, so it cannot take a dual tensor of forward-mode AD")
    sources = [_source(own) for own in tensors if own.requires_grad] if torch.is_grad_enabled() else []
    if not sources:
        return
    for own in operation.written(arrays):
        if isinstance(own, Tensor) and own.is_floating_point():
            # Autograd would not let the views from a `split` be written, but it lets their base be.
            base = own if own._base is None else own._base
            if base.is_leaf and base.requires_grad:
                raise Error(f"{operation.name} would write a leaf that requires grad; call it under torch.no_grad()")
            _WithoutGradient.apply(base, operation.name, refuse, *(_source(s) for s in sources if s is not base))
