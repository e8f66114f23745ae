"""What is asked of an array's own framework. None is imported here unless the program already uses it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Optional

from ._error import Error

Array = Any
"""A PyTorch tensor, or a NumPy or CuPy array."""


def is_torch(array: Array) -> bool:
    return hasattr(type(array), "new_empty")


def torch_version() -> tuple[int, ...]:
    import torch

    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def _is_cupy(array: Array) -> bool:
    return any(own.__module__.partition(".")[0] == "cupy" for own in type(array).__mro__)


def _on_device_of(array: Array) -> AbstractContextManager[Any]:
    """CuPy works on its current device, wherever the array is."""
    return array.device if _is_cupy(array) else nullcontext()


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

        if not hasattr(torch, dtype):
            raise Error(f"PyTorch {torch.__version__} has no {dtype}; this operation needs a later one")
        if dtype == "float8_e8m0fnu":  # Inductor can write that type only through a view of bytes.
            return like.new_empty(*sizes, dtype=torch.uint8).view(torch.float8_e8m0fnu)
        return like.new_empty(*sizes, dtype=getattr(torch, dtype))
    if not hasattr(like, "__array_function__"):
        raise Error(f"cannot make an output like a {type(like).__name__}; pass PyTorch, NumPy or CuPy arrays")
    import numpy

    if dtype is not None and not hasattr(numpy, dtype):
        raise Error(f"NumPy and CuPy have no {dtype}; pass the output, or use PyTorch")
    with _on_device_of(like):
        return numpy.empty_like(like, dtype, order="C", shape=shape)


def fill_with_zeros(array: Array) -> None:
    """On its framework's current stream."""
    if is_torch(array):
        array.zero_()
    else:
        with _on_device_of(array):
            array.fill(0)


def bytes_like(like: Array, count: int) -> Array:
    return empty(like, (count,), "uint8")


def stream_of(array: Array) -> int:
    if is_torch(array):
        import torch

        return torch._C._cuda_getCurrentRawStream(array.get_device())
    if not _is_cupy(array):
        raise Error(f"the current stream of a {type(array).__name__} is unknown; on a GPU, pass PyTorch or CuPy arrays")
    import cupy

    return cupy.cuda.get_current_stream(array.device.id).ptr


def export_beside(array: Array, first: Array) -> Any:
    """A CuPy array's DLPack capsule, for a call that runs on the stream of `first`, another framework's array."""
    stream = stream_of(first) if getattr(first, "is_cuda", False) else 0
    return array.__dlpack__(stream=stream or None)
