"""Full-size models with random weights, each as transformers runs it and with every layer's arithmetic in anywarp."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import anywarp
import torch
import transformers
from torch import Tensor

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"
PAGE = 16
GIB = 2**30


@dataclass
class Workload:
    name: str
    model: Any
    theirs: Callable[[Any], Tensor]
    """Takes the model, or its compiled form."""
    ours: Callable[[], Tensor]


def require_room(what: str, weight_bytes: int) -> None:
    """Making the weights takes minutes, and the host's kernel then kills the process without a word."""
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    installed = host if DEVICE == "cpu" else torch.cuda.mem_get_info()[1]
    needed = weight_bytes + GIB  # PyTorch itself and the activations take at least that.
    if needed > installed:
        raise SystemExit(
            f"out of memory on {DEVICE}: {what} needs {needed / GIB:.1f} GiB or more, "
            f"and there are {installed / GIB:.1f}; --layers makes a smaller model"
        )


def on_meta(config: Any) -> Any:
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def built(kind: Any, config: Any) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return kind.from_config(config, dtype=torch.bfloat16).eval()


def indices(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int32, device=DEVICE)


def rope_tables(theta: float, size: int, positions: int) -> tuple[Tensor, Tensor]:
    angles = torch.arange(positions)[:, None] * theta ** (-torch.arange(0, size, 2, dtype=torch.float64) / size)
    return angles.cos().to(DEVICE, torch.float32), angles.sin().to(DEVICE, torch.float32)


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


def product(*weights: Tensor, bits: int, gated: bool = False) -> Callable[..., Tensor]:
    """8 bits have one scale a row, and 4 bits groups of 32."""
    w = torch.cat(weights) if len(weights) > 1 else weights[0]
    if bits == 16:
        return partial(anywarp.gated_linear, w=w, activation="silu") if gated else partial(anywarp.linear, w=w)
    group_size = 32 if bits == 4 else 0
    quantised = anywarp.quantize_weight(w, bits=bits, group_size=group_size)
    activation: Literal["silu", "none"] = "silu" if gated else "none"
    return lambda x, out=None: anywarp.quant_gemm(
        x, *quantised, out=out, group_size=group_size, activation=activation, gated=gated
    )


class Llama:
    """One sequence over a paged cache."""

    def __init__(self, model: Any, tokens: Tensor, bits: int = 16) -> None:
        config, pages = model.config, -(-len(tokens) // PAGE)
        self.model, self.tokens, self.size = model.model, tokens, config.head_dim
        self.heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
        self.table = indices(torch.randperm(pages))[None]
        self.rope = rope_tables(config.rope_parameters["rope_theta"], self.size, len(tokens))
        self.head = product(model.lm_head.weight, bits=bits)
        self.layers = [
            (
                layer.input_layernorm.weight,
                product(*(getattr(layer.self_attn, f"{own}_proj").weight for own in "qkv"), bits=bits),
                product(layer.self_attn.o_proj.weight, bits=bits),
                layer.post_attention_layernorm.weight,
                product(layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight, bits=bits, gated=True),
                product(layer.mlp.down_proj.weight, bits=bits),
                *torch.zeros(2, pages, PAGE, self.heads[1], self.size, dtype=torch.bfloat16, device=DEVICE),
            )
            for layer in self.model.layers
        ]

    def step(self, first: int, end: int) -> Callable[[], Tensor]:
        """The call takes these tokens, and gives the last one's logits."""
        positions = indices(range(first, end))
        slots = self.table[0, positions // PAGE] * PAGE + positions % PAGE
        lengths = indices([0]), indices([end]), indices([first])

        # Every layer writes the same buffers, as in a server, which spares the host their allocation and their views.
        config = self.model.config
        widths = config.hidden_size, config.hidden_size, sum(self.heads) * self.size, config.intermediate_size
        normed, added, qkv, hidden = (self.model.norm.weight.new_empty(end - first, width) for width in widths)
        q, k, v = qkv.view(end - first, -1, self.size).split(self.heads, 1)
        attended = torch.empty_like(q, memory_format=torch.contiguous_format)
        joined = attended.flatten(1)

        def run() -> Tensor:
            x, residual = self.model.embed_tokens(self.tokens[first:end]), None
            for first_norm, to_qkv, from_heads, second_norm, up, down, keys, values in self.layers:
                to_qkv(anywarp.add_norm(x, first_norm, residual=residual, out=normed, kind="rms"), out=qkv)
                anywarp.rope_append(q, k, v, *self.rope, slots, keys, values, positions, layout="nhd")
                anywarp.paged_attention(q, keys, values, self.table, *lengths, out=attended, layout="nhd")
                anywarp.add_norm(x, second_norm, residual=from_heads(joined, out=added), out=normed, kind="rms")
                residual = down(up(normed, out=hidden), out=added)
            return self.head(anywarp.add_norm(x[-1:], self.model.norm.weight, residual=added[-1:], kind="rms"))

        return run


def llama_config(layers: int) -> Any:
    return transformers.LlamaConfig(
        vocab_size=128256,
        intermediate_size=14336,
        num_hidden_layers=layers or 32,
        num_key_value_heads=8,
        rms_norm_eps=1e-5,
        max_position_embeddings=8192,
        rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
    )


def llama(length: int, layers: int) -> list[Workload]:
    config = llama_config(layers)
    joined = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")  # Of these, we hold a copy beside transformers'.
    weights = on_meta(config).state_dict().items()
    require_room("Llama-3-8B", sum(own.nbytes * (1 + (name.split(".")[-2] in joined)) for name, own in weights))
    model = built(transformers.AutoModelForCausalLM, config)
    tokens = torch.randint(config.vocab_size, (1, length + 1), device=DEVICE)
    ours = Llama(model, tokens[0]).step
    cache = transformers.StaticCache(config, max_cache_len=(length // PAGE + 1) * PAGE)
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
