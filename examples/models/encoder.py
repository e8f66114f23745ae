"""Embeds sentences with a BERT encoder whose layers all run in anywarp, and compares them with transformers' in f32."""

import sys

import anywarp
import torch
from checkpoint import DEVICE, Checkpoint, indices, parser_for
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

HALF = torch.float16
SENTENCES = [
    "The ferry leaves at seven, weather permitting.",
    "No.",
    "A boat will depart early in the morning unless there is a storm.",
    "Most of a small product's time goes to reading its weights, so halving their size nearly doubles its speed, "
    "while a large one is held back by the arithmetic and gains far less.",
    "Stir the flour into the melted butter, then add the milk a little at a time.",
]


class Encoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        checkpoint.require("hidden_act", "gelu")
        checkpoint.require("position_embedding_type", "absolute")
        self.heads, self.eps = checkpoint.config["num_attention_heads"], checkpoint.config["layer_norm_eps"]

        def affine(*names: str) -> tuple[Tensor, Tensor]:
            weight, bias = (
                checkpoint.get(*(f"{name}.{part}" for name in names), dtype=HALF) for part in ("weight", "bias")
            )
            return weight, bias

        def table(name: str) -> Tensor:
            return checkpoint.get(f"embeddings.{name}_embeddings.weight", dtype=torch.float32)

        self.words, self.places = table("word"), table("position") + table("token_type")[0]
        self.first_norm = affine("embeddings.LayerNorm")
        parts = [
            "attention.output.dense",
            "attention.output.LayerNorm",
            "intermediate.dense",
            "output.dense",
            "output.LayerNorm",
        ]
        self.layers = [
            [affine(*(f"{layer}.attention.self.{own}" for own in ("query", "key", "value")))]
            + [affine(f"{layer}.{part}") for part in parts]
            for layer in (f"encoder.layer.{index}" for index in range(checkpoint.config["num_hidden_layers"]))
        ]

    def __call__(self, tokens: Tensor, lens: Tensor) -> Tensor:
        batch, length = tokens.shape
        places = self.places[:length].repeat(batch, 1)
        x = anywarp.add_norm(self.words[tokens.flatten()], *self.first_norm, residual=places, eps=self.eps)
        for to_qkv, from_heads, first_norm, to_hidden, from_hidden, second_norm in self.layers:
            qkv = anywarp.linear(x, *to_qkv).view(batch, length, 3, self.heads, -1)
            attended = anywarp.encoder_attention(qkv, lens).flatten(0, 1)
            x = anywarp.add_norm(x, *first_norm, residual=anywarp.linear(attended, *from_heads), eps=self.eps)
            hidden = anywarp.linear(x, *to_hidden, activation="gelu")
            x = anywarp.add_norm(x, *second_norm, residual=anywarp.linear(hidden, *from_hidden), eps=self.eps)
        return x.view(batch, length, -1)


def main() -> int:
    checkpoint = Checkpoint(parser_for(__doc__, "sentence-transformers/all-MiniLM-L6-v2").parse_args().model, "bert")
    batch = AutoTokenizer.from_pretrained(checkpoint.folder)(SENTENCES, padding=True, return_tensors="pt")
    live = batch["attention_mask"]
    ours = Encoder(checkpoint)(batch["input_ids"].to(DEVICE), indices(live.sum(1))).float().cpu()
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(checkpoint.folder).float()(**batch).last_hidden_state
    cosines = torch.cosine_similarity(*((states * live[..., None]).sum(1) for states in (ours, theirs)))
    for cosine, sentence in zip(cosines, SENTENCES):
        print(f"{cosine:.6f}  {sentence[:70]}")
    return 0 if cosines.min() >= 0.999 else 1


if __name__ == "__main__":
    sys.exit(main())
