"""Full-size models with random weights, each as transformers runs it and with every layer's arithmetic in anywarp."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anywarp
import torch
import transformers
from torch import Tensor

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"
PAGE = 16


@dataclass
class Workload:
    name: str
    model: Any
    theirs: Callable[[Any], Tensor]
    """Takes the model, or its compiled form."""
    ours: Callable[[], Tensor]


def built(kind: Any, config: Any) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return kind.from_config(config, dtype=torch.bfloat16).eval()


def indices(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int32, device=DEVICE)


def rope_tables(theta: float, size: int, positions: int) -> list[Tensor]:
    angles = torch.arange(positions)[:, None] * theta ** (-torch.arange(0, size, 2, dtype=torch.float64) / size)
    return [own.to(DEVICE, torch.float32) for own in (angles.cos(), angles.sin())]


def modernbert(length: int, layers: int) -> list[Workload]:
    config = transformers.ModernBertConfig(num_hidden_layers=layers or 22)
    model = built(transformers.AutoModel, config)
    tokens = torch.randint(50000, (4, length), device=DEVICE)
    lens = indices([length, length - 5, length // 2 + 3, 7])
    live = torch.arange(length, device=DEVICE) < lens[:, None]
    heads = config.num_attention_heads
    tables = {
        kind: rope_tables(own["rope_theta"], config.hidden_size // heads, length)
        for kind, own in config.rope_parameters.items()
    }

    def ours() -> Tensor:
        x = anywarp.add_norm(model.embeddings.tok_embeddings(tokens.flatten()), model.embeddings.norm.weight)
        added = None
        for layer, kind in zip(model.layers, config.layer_types):
            normed = x if added is None else anywarp.add_norm(x, layer.attn_norm.weight, residual=added)
            qkv = anywarp.linear(normed, layer.attn.Wqkv.weight).view(len(x), 3, heads, -1)
            anywarp.rope(qkv[:, 0], qkv[:, 1], *tables[kind])
            window = config.sliding_window if kind == "sliding_attention" else 0
            attended = anywarp.encoder_attention(qkv.unflatten(0, tokens.shape), lens, window=window).flatten(0, 1)
            normed = anywarp.add_norm(x, layer.mlp_norm.weight, residual=anywarp.linear(attended, layer.attn.Wo.weight))
            hidden = anywarp.gated_linear(normed, layer.mlp.Wi.weight, activation="gelu")
            added = anywarp.linear(hidden, layer.mlp.Wo.weight)
        return anywarp.add_norm(x, model.final_norm.weight, residual=added).unflatten(0, tokens.shape)[:, :7]

    return [Workload(f"ModernBERT-base, 4 x {length}", model, lambda run: run(tokens, live)[0][:, :7], ours)]


def llama(length: int, layers: int) -> list[Workload]:
    heads, kv_heads, size, theta = 32, 8, 128, 500000.0
    config = transformers.LlamaConfig(
        vocab_size=128256,
        intermediate_size=14336,
        num_hidden_layers=layers or 32,
        num_key_value_heads=kv_heads,
        rms_norm_eps=1e-5,
        max_position_embeddings=8192,
        rope_parameters={"rope_type": "default", "rope_theta": theta},
    )
    model = built(transformers.AutoModelForCausalLM, config)
    tokens = torch.randint(config.vocab_size, (1, length + 1), device=DEVICE)
    pages = length // PAGE + 1
    table = indices(torch.randperm(pages))[None]
    cos, sin = rope_tables(theta, size, length + 1)
    fused = [
        (
            torch.cat([getattr(layer.self_attn, f"{own}_proj").weight for own in "qkv"]),
            torch.cat([layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight]),
            *torch.zeros(2, pages, PAGE, kv_heads, size, dtype=torch.bfloat16, device=DEVICE),
        )
        for layer in model.model.layers
    ]

    def ours(first: int, end: int) -> Callable[[], Tensor]:
        positions = indices(range(first, end))
        slots = table[0, positions // PAGE] * PAGE + positions % PAGE
        lengths = indices([0]), indices([end]), indices([first])

        def run() -> Tensor:
            x, added = model.model.embed_tokens(tokens[0, first:end]), None
            for layer, (to_qkv, to_hidden, keys, values) in zip(model.model.layers, fused):
                normed = anywarp.add_norm(x, layer.input_layernorm.weight, residual=added, kind="rms")
                q, k, v = anywarp.linear(normed, to_qkv).view(len(x), -1, size).split([heads, kv_heads, kv_heads], 1)
                anywarp.rope(q, k, cos, sin, positions)
                anywarp.kv_append(k, v, slots, keys, values, layout="nhd")
                attended = anywarp.paged_attention(q, keys, values, table, *lengths, layout="nhd").flatten(1)
                added = anywarp.linear(attended, layer.self_attn.o_proj.weight)
                normed = anywarp.add_norm(x, layer.post_attention_layernorm.weight, residual=added, kind="rms")
                hidden = anywarp.gated_linear(normed, to_hidden, activation="silu")
                added = anywarp.linear(hidden, layer.mlp.down_proj.weight)
            assert added is not None
            last = anywarp.add_norm(x[-1:], model.model.norm.weight, residual=added[-1:], kind="rms")
            return anywarp.linear(last, model.lm_head.weight)

        return run

    cache = transformers.StaticCache(config, max_cache_len=pages * PAGE)
    model(tokens[:, :length], past_key_values=cache, logits_to_keep=1)
    counters = [layer.cumulative_length for layer in cache.layers]

    def prefill(run: Any) -> Tensor:
        return run(tokens[:, :length], use_cache=False, logits_to_keep=1).logits[0]

    def decode(run: Any) -> Tensor:
        logits = run(tokens[:, length:], past_key_values=cache).logits[0]
        torch._foreach_sub_(counters, 1)  # So that every step is the same.
        return logits

    # In this order, since our prefill fills the cache that our step reads.
    return [
        Workload(f"Llama-3-8B, prefill of {length}", model, prefill, ours(0, length)),
        Workload(f"Llama-3-8B, one token after {length}", model, decode, ours(length, length + 1)),
    ]
