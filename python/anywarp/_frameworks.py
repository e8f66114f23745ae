"""What is asked of an array's own framework. None is imported here unless the program already uses it."""

from collections.abc import Sequence
from typing import Any, Optional

from ._core import Error

Array = Any
"""A PyTorch tensor, or a NumPy or CuPy array."""


def is_torch(array: Array) -> bool:
    return hasattr(array, "new_empty")


def shape_of(array: Array) -> tuple[int, ...]:
    """Empty for what is no array, which the library then refuses by name."""
    return tuple(getattr(array, "shape", ()))


def empty(like: Array, shape: Optional[Sequence[int]] = None, dtype: Optional[str] = None) -> Array:
    """On the device of `like`, and in its shape and type unless others are given."""
    shape = shape_of(like) if shape is None else shape
    if is_torch(like):
        sizes = shape or ((),)  # PyTorch parses separate sizes sooner than a tuple, but needs at least one argument.
        if dtype is None:
            return like.new_empty(*sizes)
        import torch

        return like.new_empty(*sizes, dtype=getattr(torch, dtype))
    if not hasattr(like, "__array_function__"):
        raise Error(f"cannot make an output like a {type(like).__name__}; pass PyTorch, NumPy or CuPy arrays")
    import numpy

    if dtype is not None and not hasattr(numpy, dtype):
        raise Error(f"NumPy and CuPy have no {dtype}; pass the output, or use PyTorch")
    return numpy.empty_like(like, dtype, order="C", shape=shape)


def bytes_like(like: Array, count: int) -> Array:
    return empty(like, (count,), "uint8")


def stream_of(array: Array) -> int:
    if is_torch(array):
        import torch

        return torch._C._cuda_getCurrentRawStream(array.get_device())
    if not type(array).__module__.startswith("cupy"):
        raise Error(f"the current stream of a {type(array).__name__} is unknown; on a GPU, pass PyTorch or CuPy arrays")
    import cupy

    return cupy.cuda.get_current_stream(array.device.id).ptr
