"""ModernBERT: transformers' own model, with anywarp's linear layers and norms, and its attention through their hook."""

from typing import Any, Optional

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from .. import Error, paged_attention
from ._layers import Linear, Mlp, Norm, activation_of, embedding
from ._padding import live_runs
from ._weights import Weights

_IMPLEMENTATION = "anywarp_encoder"


def _mask(batch_size: int, q_length: int, attention_mask: Optional[Tensor], device: Any, **_: Any) -> dict[str, Tensor]:
    """paged_attention's indices, since encoder_attention takes no left padding. Each sequence is one page."""
    rows = torch.arange(batch_size, device=device)
    zeros = torch.zeros_like(rows)
    first, end = (zeros, zeros + q_length) if attention_mask is None else live_runs(attention_mask)
    if attention_mask is not None and attention_mask.shape != (batch_size, q_length):
        raise Error(f"attention_mask has shape {list(attention_mask.shape)}; the input needs {[batch_size, q_length]}")
    return {
        "block_table": rows[:, None],
        "q_start": rows * q_length,
        "ctx_len": zeros,
        "seq_len": end,
        "first_key": first,
    }


def _attend(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    scaling: float,
    sliding_window: Optional[int],
    **others: Any,
) -> tuple[Tensor, None]:
    if not isinstance(mask, dict):
        raise Error("anywarp takes only a padding mask as attention_mask, [batch, tokens]")
    if others.get("output_attentions"):
        raise Error("anywarp's models do not implement output_attentions")
    batch, _, length, _ = q.shape
    q = q.transpose(1, 2).flatten(0, 1)
    out = paged_attention(
        q, k, v, **mask, layout="hnd", scale=scaling, window=sliding_window or 0, max_q_len=length, causal=False
    )
    return out.unflatten(0, (batch, length)), None


AttentionInterface.register(_IMPLEMENTATION, _attend)
AttentionMaskInterface.register(_IMPLEMENTATION, _mask)


class _ToHalf(nn.Module):  # type: ignore[misc]
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)


def load_encoder(model: nn.Module, weights: Weights) -> None:
    config, backbone, options = model.config, model.base_model, weights.options
    config._attn_implementation = _IMPLEMENTATION
    backbone.embeddings.tok_embeddings = embedding(weights, backbone.embeddings.tok_embeddings)
    backbone.rotary_emb = type(backbone.rotary_emb)(config).to(options.device)
    for layer in backbone.layers:
        layer.attn.Wqkv = Linear.of(weights, layer.attn.Wqkv, options.quantize)
        layer.attn.Wo = Linear.of(weights, layer.attn.Wo, options.quantize)
        layer.mlp = Mlp(weights, [layer.mlp.Wi], layer.mlp.Wo, activation_of(config, "hidden_activation"))
    if hasattr(model, "decoder"):
        tied = backbone.embeddings.tok_embeddings.weight if config.tie_word_embeddings else None
        model.decoder = Linear.lm_head(weights, model.decoder, tied)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.LayerNorm):
            model.set_submodule(name, Norm(weights, module, module.eps))
        elif isinstance(module, nn.Linear):
            model.set_submodule(name, Linear.of(weights, module, None))
    # This norm starts the residual stream, which is f32. The first layer has no norm of its own to convert it.
    backbone.embeddings.norm.dtype = torch.float32
    backbone.layers[0].attn_norm = _ToHalf(options.dtype)
