"""GPT-2's transformer in NumPy, up to its final hidden states."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
HEAD_SIZE = 64


def final_hidden_states(weights: dict[str, Array], tokens: list[int]) -> Array:
    def norm(x: Array, name: str) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attend(qkv: Array) -> Array:
        q, k, v = qkv.reshape(len(tokens), 3, -1, HEAD_SIZE).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(len(tokens), dtype=bool), q @ k.transpose(0, 2, 1) / HEAD_SIZE**0.5, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        return (shares / shares.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(len(tokens), -1)

    def gelu(x: Array) -> Array:
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: len(tokens)]
    for layer in range(sum(name.endswith(".ln_1.weight") for name in weights)):
        h = f"h.{layer}"
        x = x + linear(attend(linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")), f"{h}.attn.c_proj")
        x = x + linear(gelu(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")), f"{h}.mlp.c_proj")
    return norm(x, "ln_f")
