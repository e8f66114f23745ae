"""Norms and RoPE. Like vLLM's own kernels, they write the residual, the queries and the keys in place."""

from functools import partial
from typing import Any, Optional, Union

from torch import Tensor, nn
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm, RMSNormGated
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.model_executor.layers.rotary_embedding.mrope import MRotaryEmbedding, apply_interleaved_rope

from .. import add_norm, rope
from ._leaving import leave_for, leave_unless_exactly


def _norm(
    layer: nn.Module, offset: float, x: Tensor, residual: Optional[Tensor] = None
) -> Union[Tensor, tuple[Tensor, Tensor]]:
    settings: dict[str, Any] = {"kind": "rms", "eps": layer.variance_epsilon, "weight_offset": offset}
    if residual is None:
        return add_norm(x, layer.weight, out=x.new_empty(x.shape), **settings)
    return add_norm(residual, layer.weight, residual=x, out=x.new_empty(x.shape), **settings), residual


def _gated_norm(layer: nn.Module, x: Tensor, z: Optional[Tensor] = None) -> Tensor:
    return add_norm(x, layer.weight, gate=z, kind="rms", eps=layer.eps)


def take_norm(layer: nn.Module, config: Any) -> None:
    leave_unless_exactly(layer, RMSNorm, GemmaRMSNorm, RMSNormGated)
    if isinstance(layer, RMSNormGated):
        leave_for(
            **{
                f"activation {layer.activation}": layer.activation not in ("silu", "swish"),
                "a gate before the norm": not layer.norm_before_gate,
            },
            group_size=layer.group_size,
        )
        layer._forward_method = partial(_gated_norm, layer)
    else:
        leave_for(var_hidden_size=getattr(layer, "variance_size_override", None))
        layer._forward_method = partial(_norm, layer, float(isinstance(layer, GemmaRMSNorm)))


def _rope(
    layer: nn.Module, positions: Tensor, query: Tensor, key: Optional[Tensor] = None
) -> tuple[Tensor, Optional[Tensor]]:
    if isinstance(layer, MRotaryEmbedding) and positions.dim() == 2:
        # Each token has three positions, so it gets a row of its own.
        parts = layer.cos_sin_cache[positions].chunk(2, -1)
        cos, sin = (apply_interleaved_rope(own, layer.mrope_section) for own in parts)
        tokens, rows = positions.shape[1], None
    else:
        cos, sin = layer.cos_sin_cache.chunk(2, -1)
        tokens, rows = positions.numel(), positions.flatten()
    q, k = (None if own is None else own.view(tokens, -1, layer.head_size) for own in (query, key))
    rope(q, k, cos, sin, rows, style="half" if layer.is_neox_style else "interleaved")
    return query, key


def take_rope(layer: nn.Module, config: Any) -> None:
    # Scaled kinds that change only the table are the same operation.
    if (
        type(layer).forward_native is not RotaryEmbedding.forward_native
        or type(layer).forward is not RotaryEmbedding.forward
    ):
        leave_unless_exactly(layer, MRotaryEmbedding)
        leave_for(**{"mrope_section without mrope_interleaved": not layer.mrope_interleaved})
    layer._forward_method = partial(_rope, layer)
