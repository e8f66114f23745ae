"""Tells inductor when it may drop the copy that `anywarp::writable` makes. Importing inductor takes seconds."""

import operator
from collections.abc import Iterator

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops
from torch._inductor.fx_utils import get_node_storage
from torch.fx import Node


def _items(node: Node, index: int) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem and user.args[1] == index]


def _versions(node: Node) -> Iterator[Node]:
    """The node, and the later ones that may be written over it."""
    pending = [node]
    while pending:
        yield (version := pending.pop())
        for user in version.users:
            if user.target in inplaceable_ops and user.args[0] is version:
                pending.append(user)
            elif version in (bases := user.kwargs.get("_all_bases", ())):  # auto_functionalized_v2
                pending += _items(user, 1 + bases.index(version))
            elif version in (bases := user.kwargs.get("bases", ())):  # auto_functionalized
                pending += [own for results in _items(user, 1) for own in _items(results, bases.index(version))]


def _returns_no_snapshot(copy: Node) -> bool:
    """By now inductor has dropped the clone of a written input, so a returned clone would be the input itself."""
    base = copy.args[0]
    if base.op != "placeholder":
        return True
    storages = {get_node_storage(version) for version in _versions(copy)}
    outputs = copy.graph.output_node().args[0]
    returned = sum(isinstance(own, Node) and get_node_storage(own) in storages for own in outputs)
    place = copy.graph.find_nodes(op="placeholder").index(base)
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    return returned <= sum(
        own.output_type in (OutputType.is_input, OutputType.alias_of_input) and own.base_idx == place
        for own in getattr(metadata, "output_info", ())
    )


inplaceable_ops[torch.ops.anywarp.writable.default] = InplaceableOp(
    torch.ops.aten.alias.default, 0, _returns_no_snapshot
)
