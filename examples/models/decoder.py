"""Runs a Llama or Granite MoE decoder in anywarp over a paged cache, and compares its perplexity with transformers'.

The text is prefilled in chunks. Then two continuations share its first pages, and decode in one batch.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anywarp
import torch
from checkpoint import DEVICE, Checkpoint, indices, parser_for
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

HALF = torch.bfloat16
PAGE, CHUNK, DECODED = 16, 96, 12

Product = Callable[[Tensor], Tensor]


def product(weight: Tensor, bits: int) -> Product:
    if bits == 16:
        return partial(anywarp.linear, w=weight)
    group_size = 32 if bits == 4 else 0
    quantised = anywarp.quantize_weight(weight, bits=bits, group_size=group_size)
    return lambda x: anywarp.quant_gemm(x, *quantised, group_size=group_size)


def dense(up: Tensor, down: Tensor, x: Tensor) -> Tensor:
    return anywarp.linear(anywarp.gated_linear(x, up, activation="silu"), down)


def experts(top_k: int, router: Tensor, up: Tensor, down: Tensor, x: Tensor) -> Tensor:
    logits = anywarp.linear(x, router, out=x.new_empty(len(x), len(router), dtype=torch.float32))
    return anywarp.moe(x, up, down, *anywarp.moe_route(logits, top_k=top_k))


class Decoder:
    def __init__(self, checkpoint: Checkpoint, pages: int, bits: int) -> None:
        for key, supported in {
            "hidden_act": "silu",
            "rope_scaling": None,
            "rope_type": "default",
            "attention_bias": False,
            "mlp_bias": False,
        }.items():
            checkpoint.require(key, supported)
        config, get = checkpoint.config, partial(checkpoint.get, dtype=HALF)
        self.heads = config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        self.size = config.get("head_dim") or config["hidden_size"] // self.heads
        self.norm = partial(anywarp.add_norm, kind="rms", eps=config["rms_norm_eps"])
        self.words, self.last_norm = get("model.embed_tokens.weight"), get("model.norm.weight")
        self.head = product(self.words if config.get("tie_word_embeddings") else get("lm_head.weight"), bits)
        parts = [["input_layernorm"], [f"self_attn.{own}_proj" for own in "qkv"], ["self_attn.o_proj"]]
        parts += [["post_attention_layernorm"]]
        self.feed_forward: Callable[..., Tensor] = dense
        if "num_experts_per_tok" in config:
            self.feed_forward = partial(experts, config["num_experts_per_tok"])
            parts += [[f"block_sparse_moe.{own}"] for own in ("router.layer", "input_linear", "output_linear")]
        else:
            parts += [["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]]
        # Granite's.
        self.word_scale, self.residual_scale = (config.get(f"{own}_multiplier", 1) for own in ("embedding", "residual"))
        self.attend = partial(anywarp.paged_attention, layout="nhd", scale=config.get("attention_multiplier"))
        self.temperature = config.get("logits_scaling", 1)
        layers = range(config["num_hidden_layers"])
        self.layers = [
            [get(*(f"model.layers.{index}.{name}.weight" for name in names)) for names in parts] for index in layers
        ]
        self.caches = torch.full(
            (len(layers), 2, pages, PAGE, self.kv_heads, self.size), torch.nan, dtype=HALF, device=DEVICE
        )
        rates = config.get("rope_theta", 10000.0) ** (-torch.arange(0, self.size, 2, dtype=torch.float64) / self.size)
        angles = torch.arange(pages * PAGE)[:, None] * rates
        self.cos, self.sin = (own.to(DEVICE, torch.float32) for own in (angles.cos(), angles.sin()))

    def __call__(self, tokens: Tensor, prefix: int, table: Tensor) -> Tensor:
        """Logits for [sequences, tokens], each after `prefix` tokens that its row of `table` holds."""
        sequences, count = tokens.shape
        positions = indices(range(prefix, prefix + count))
        slots = (table[:, positions // PAGE] * PAGE + positions % PAGE).flatten()
        lengths = (
            indices(range(0, sequences * count, count)),
            indices([prefix + count] * sequences),
            indices([prefix] * sequences),
        )
        positions = positions.repeat(sequences)
        x, added = self.words[tokens.flatten().to(DEVICE)].float() * self.word_scale, None
        for (first_norm, to_qkv, from_heads, second_norm, *weights), (keys, values) in zip(self.layers, self.caches):
            qkv = anywarp.linear(self.norm(x, first_norm, residual=added), to_qkv).view(len(x), -1, self.size)
            q, k, v = qkv.split([self.heads, self.kv_heads, self.kv_heads], 1)
            anywarp.rope(q, k, self.cos, self.sin, positions)
            anywarp.kv_append(k, v, slots, keys, values, layout="nhd")
            attended = self.attend(q, keys, values, table, *lengths, max_q_len=count)
            added = anywarp.linear(attended.flatten(1), from_heads) * self.residual_scale
            added = self.feed_forward(*weights, self.norm(x, second_norm, residual=added)) * self.residual_scale
        logits = self.head(self.norm(x, self.last_norm, residual=added))
        return logits.view(sequences, count, -1).float().cpu() / self.temperature


def perplexity(logits: Tensor, tokens: Tensor) -> float:
    return float(torch.nn.functional.cross_entropy(logits[:-1], tokens[1:]).exp())


def main() -> int:
    parser = parser_for(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[2] / "LICENSE", help="default: the licence")
    parser.add_argument("--tokens", type=int, default=512, help="of the text (default: %(default)s)")
    options = parser.parse_args()
    checkpoint = Checkpoint(options.model, "llama", "granitemoe")
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder)
    tokens = torch.tensor(tokenizer(options.text.read_text())["input_ids"][: max(options.tokens, 0)])
    if len(tokens) < 3 * PAGE:
        parser.error(f"there are {len(tokens)} tokens; give {3 * PAGE} at least")
    with torch.no_grad():
        exact = AutoModelForCausalLM.from_pretrained(checkpoint.folder).float()(tokens[None]).logits[0]
    print(f"perplexity over {len(tokens)} tokens: {perplexity(exact, tokens):.3f} in transformers")

    used = -(-len(tokens) // PAGE)
    pages = indices(torch.randperm(used + 2, generator=torch.Generator().manual_seed(0)))
    found = {}
    for name, bits in (("bf16 with a 4-bit head", 4), ("bf16 with an 8-bit head", 8), ("bf16", 16)):
        model = Decoder(checkpoint, len(pages), bits)
        chunks = [model(tokens[None, at : at + CHUNK], at, pages[None])[0] for at in range(0, len(tokens), CHUNK)]
        found[name] = perplexity(torch.cat(chunks), tokens)
        print(f"{found[name]:.3f} in anywarp, {name}")

    # Each continuation has the text's first two pages, and one of its own. The first goes on with the text.
    table = torch.stack([torch.cat([pages[:2], own[None]]) for own in pages[-2:]])
    chosen, agreed = [int(exact[2 * PAGE - 1].argmax())], 0
    for at in range(2 * PAGE, 2 * PAGE + DECODED):
        following, greedy = model(torch.tensor([[tokens[at]], [chosen[-1]]]), at, table)[:, 0]
        agreed += int(following.argmax() == exact[at].argmax())
        chosen.append(int(greedy.argmax()))
    print(f"decoding after a reused prefix, {agreed} of {DECODED} tokens are those that transformers predicts")
    print(f"greedily, ...{tokenizer.decode(tokens[2 * PAGE - 8 : 2 * PAGE])!r} goes on {tokenizer.decode(chosen)!r}")
    return 0 if abs(found["bf16"] / perplexity(exact, tokens) - 1) < 0.01 and agreed >= DECODED - 2 else 1


if __name__ == "__main__":
    sys.exit(main())
