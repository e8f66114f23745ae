"""Importing this registers every operation as `torch.ops.anywarp.NAME`, so that torch.compile traces the functions.

An operator takes all of its tensors, outputs included, then its attributes and the variant. None has a gradient.
"""

from typing import Any

import torch

from ._operation import Operation

_library = torch.library.Library("anywarp", "DEF")


def _register(operation: Operation) -> None:
    tensors = [
        f"Tensor{f'(a{index}!)' if '!' in name else ''}{'?' if '?' in name else ''} {name.rstrip('?!')}"
        for index, name in enumerate(operation.tensors)
    ]
    arguments = ", ".join([*tensors, *operation.attributes, "str variant"])
    _library.define(f"{operation.name}({arguments}) -> ()", tags=(torch.Tag.needs_fixed_stride_order,))

    def run(*given: Any) -> None:
        operation.run(given[: len(tensors)], given[len(tensors) : -1], given[-1])

    _library.impl(operation.name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"anywarp::{operation.name}", lambda *given: None, lib=_library)
    operation.operator = getattr(torch.ops.anywarp, operation.name).default
    operation.is_traced = torch.compiler.is_compiling


for _operation in Operation.all:
    _register(_operation)
