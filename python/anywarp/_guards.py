"""Keeps a compiled graph from writing where its inputs were in an earlier call.

When a written input interleaves with another, as kv[:, 0] does with kv[:, 1], PyTorch gives the graph their common
base, and compiles their offsets into it. It neither guards those offsets nor puts them in its cache's key, so a call
with the next layer's views of one pool would write the first layer's. Here both are added.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.fx import GraphModule


def guard_offsets(written: Sequence[Tensor]) -> None:
    """Of fake tensors. It does nothing unless Dynamo is tracing."""
    if torch._guards.TracingContext.try_get() is None:
        return
    from torch._dynamo.symbolic_convert import tls

    if (translator := getattr(tls, "current_tx", None)) is not None:
        for tensor in written:
            # Only when the graph is whole are all of its inputs known.
            translator.output.add_graph_finalizer(partial(_guard_inputs_in, tensor.untyped_storage()))


def _guard_inputs_in(storage: torch.UntypedStorage, module: GraphModule) -> None:
    from torch._C._dynamo.guards import compute_overlapping_tensors
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import TensorProperty, TensorPropertySource

    inputs = [
        (node.meta["grapharg"].source, fake)
        for node in module.graph.find_nodes(op="placeholder")
        if isinstance(fake := node.meta.get("example_value"), Tensor)
        and fake.layout == torch.strided
        and fake.untyped_storage() is storage
    ]
    if len(inputs) < 2:
        return
    with inputs[0][1].fake_mode.shape_env.suppress_guards():
        if not compute_overlapping_tensors([fake for _, fake in inputs]):
            return
    for source, fake in inputs:
        if isinstance(fake.storage_offset(), int):  # A symbolic one is read at each call.
            offset = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))
    # The graph's text is in the key, and this line of it does nothing else.
    with module.graph.inserting_before(module.graph.output_node()):
        module.graph.call_function(len, (str([fake.storage_offset() for _, fake in inputs]),))
    module.recompile()
