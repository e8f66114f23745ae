"""Keeps a compiled call's writes to views right, and in place.

torch.compile replaces a write by a write to a copy of the view's base, and inductor then drops the copy where it can.
PyTorch finds the view within the copy, and makes the copy, by offsets from the start of the storage. Inductor counts
them from the start of the graph's input, so they are wrong for an input that is itself a view. It also keeps the copy
when two written inputs share a storage, as kv[0] and kv[1] do.

So the copy here is an operator of our own, `writable`, which gives each base a storage to itself, and the views are
made when the call runs, by offsets from their bases. That is right whether or not inductor drops the copy
(`_reinplace`).
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Optional

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from ._operation import Operation

_library = torch.library.Library("anywarp", "FRAGMENT")
_TAGS = (torch.Tag.needs_exact_strides,)


def _empty_with_strides(base: Tensor) -> Tensor:
    return base.new_empty_strided(base.shape, base.stride())


_library.define("writable(Tensor base) -> Tensor", tags=_TAGS)
_library.impl("writable", lambda base: _empty_with_strides(base).copy_(base), "CompositeExplicitAutograd")
torch.library.register_fake("anywarp::writable", _empty_with_strides, lib=_library)


def _remember_source(mode: Any, operator: Any, types: Sequence[type], given: tuple[Any, ...], named: Any) -> Any:
    view = mode.__torch_dispatch__(operator, types, given, named)
    if isinstance(view, FunctionalTensor) and view.itemsize == given[0].itemsize:
        view._anywarp_source = given[0]
    return view


# These views have no `_base`. An fp8 cache is often held as bytes, and must not be copied for that.
for _operator in (torch.ops.aten.view.dtype, torch.ops.aten.detach.default):
    torch.library.register_torch_dispatch(_operator, FunctionalTensorMode, _remember_source)


def _base_of(tensor: Tensor) -> Tensor:
    """The tensor that all its aliases are views of. Failing that it is its own base, and is copied alone."""
    base = tensor
    while (source := getattr(base, "_anywarp_source", base._base)) is not None:
        base = source
    return base if base.is_base_tensor() and base.itemsize == tensor.itemsize else tensor


def _assign(base: Tensor, value: Tensor) -> None:
    base.replace_(value.from_functional())
    base.commit_update()
    base.sync()


def _describe(view: Tensor, base: Tensor) -> list[int]:
    if view is base:
        return [-1, 0]
    value = view.from_functional()  # The wrapper keeps the offset and strides that it had before any write.
    # The base's offset is 0, but inductor takes a bare symbolic offset for 0 too. It evaluates a difference rightly.
    offset = value.storage_offset() - base.from_functional().storage_offset()
    return [value.dim(), offset, *value.shape, *value.stride()]


def _view(base: Tensor, dtype: torch.dtype, description: Iterator[int]) -> Tensor:
    rank, offset = next(description), next(description)
    if rank < 0:
        return base
    numbers = [next(description) for _ in range(2 * rank)]
    typed = base if base.dtype == dtype else base.view(dtype)
    return typed.as_strided(numbers[:rank], numbers[rank:], base.storage_offset() + offset)


def register(operation: Operation, unpacked: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> None:
    """Adds the operator NAME_on_bases, and has functionalization call it in place of NAME.

    It takes None for each tensor that lies in one of `bases`. For each such tensor `views` holds its place, its base's
    index, and its rank, offset, sizes and strides, or -1 and 0 if it is the base itself; `dtypes` names its type.
    An e8m0 input is passed as bytes, with -1 for its base: inductor cannot lower a writing call that has that type.
    """
    count, name = len(operation.names), f"{operation.name}_on_bases"
    arguments = ", ".join([*(f"Tensor? {own}" for own in operation.names), *operation.attributes, "str variant"])
    _library.define(f"{name}(Tensor(a!)[] bases, SymInt[] views, str[] dtypes, {arguments}) -> ()", tags=_TAGS)

    def run(bases: Sequence[Tensor], views: Sequence[int], dtypes: Sequence[str], *given: Any) -> None:
        tensors, numbers = list(given[:count]), iter(views)
        for dtype in dtypes:
            place, base, kind = next(numbers), next(numbers), getattr(torch, dtype)
            tensors[place] = _view(bases[base], kind, numbers) if base >= 0 else tensors[place].view(kind)
        operation.run(tuple(tensors), given[count:-1], given[-1])

    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"anywarp::{name}", lambda *given: None, lib=_library)
    on_bases = getattr(torch.ops.anywarp, name).default

    def functionalize(mode: Any, _: Any, types: Sequence[type], given: tuple[Any, ...], __: Any) -> Any:
        if any(own is not FunctionalTensor for own in types):
            return NotImplemented  # A subclass unwraps itself first.
        importlib.import_module("anywarp._reinplace")
        given = unpacked(given)
        tensors: list[Optional[Tensor]] = list(given[:count])
        bases = {id(base): base for base in map(_base_of, operation.written(given[:count]))}
        with mode:
            copies = [torch.ops.anywarp.writable(base) for base in bases.values()]
        for base, copy in zip(bases.values(), copies):
            if base.is_base_tensor():
                _assign(base, copy)  # Its views then have the same offsets in every call, wherever the input lies.
        views: list[int] = []
        dtypes: list[str] = []
        for place, own in enumerate(given[:count]):
            # An input that shares a written base goes the same way, or the base would have to be kept for it.
            if own is not None and id(base := _base_of(own)) in bases:
                views += [place, list(bases).index(id(base)), *_describe(own, base)]
                tensors[place] = None
            elif own is not None and own.dtype == torch.float8_e8m0fnu:
                views += [place, -1]
                with mode:
                    tensors[place] = own.view(torch.uint8)
            else:
                continue
            dtypes.append(str(own.dtype).removeprefix("torch."))
        with mode:
            on_bases(copies, views, dtypes, *tensors, *given[count:])
        for base, copy in zip(bases.values(), copies):
            _assign(base, copy)
        return None

    torch.library.register_torch_dispatch(operation.operator, FunctionalTensorMode, functionalize, lib=_library)
