"""Predicts next tokens with GPT-2's output embedding, quantised to 8 bits and multiplied by anywarp.

Exits with 1 unless every token is the one that exact arithmetic on the quantised weights picks, or ties with it
within the error bound.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from gpt2 import Array, final_hidden_states
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

SENTENCES = [
    "It is a truth universally acknowledged, that a single man in possession of a good",
    "Four score and seven years ago our fathers brought forth on this",
    "The Eiffel Tower is in the city of",
    "One, two, three, four, five,",
    "Thank you very",
]
SUM_TOLERANCE = 2.0**-16


def run(command: Path, op: str, inputs: Path, outputs: Path) -> dict[str, Array]:
    status = subprocess.run([command, "run", op, inputs, outputs], env={**os.environ, "ANYWARP_LOG": "1"}, check=False)
    if status.returncode != 0:
        sys.exit(status.returncode)
    return dict(load_file(outputs))


def model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    hf_hub_download(model, "tokenizer.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def prepare(command: Path, model: Path, scratch: Path) -> None:
    """Writes quant_gemm's inputs, and the tokenizer, to `scratch`."""
    tokenizer = Tokenizer.from_file(str(shutil.copy(model / "tokenizer.json", scratch)))
    weights = {name.removeprefix("transformer."): w for name, w in load_file(model / "model.safetensors").items()}
    save_file({"w": weights["wte.weight"]}, scratch / "embedding.safetensors")
    quantised = run(command, "quantize_weight", scratch / "embedding.safetensors", scratch / "quantised.safetensors")
    x = np.concatenate([final_hidden_states(weights, tokenizer.encode(text).ids) for text in SENTENCES])
    out = np.zeros((len(x), len(quantised["q"])), np.float32)  # Asks for f32: these logits are near -100.
    save_file(
        {"x": x.astype(np.float16), "w": quantised["q"], "scale": quantised["scale"], "out": out},
        scratch / "head.safetensors",
    )


def predict(command: Path, prepared: Path, scratch: Path) -> bool:
    tokenizer = Tokenizer.from_file(str(prepared / "tokenizer.json"))
    logits = run(command, "quant_gemm", prepared / "head.safetensors", scratch / "logits.safetensors")["out"]
    head = load_file(prepared / "head.safetensors")
    x, w = head["x"].astype(np.float64), head["w"] * head["scale"].astype(np.float64)[:, None]
    exact, bound = x @ w.T, SUM_TOLERANCE * np.abs(x) @ np.abs(w).T
    rows, picked, best = np.arange(len(x)), logits.argmax(-1), exact.argmax(-1)
    right = exact[rows, best] - exact[rows, picked] <= bound[rows, best] + bound[rows, picked]

    ends = np.cumsum([len(tokenizer.encode(text).ids) for text in SENTENCES]) - 1
    for text, end in zip(SENTENCES, ends):
        print(f"{text} [{tokenizer.decode([int(picked[end])]).strip()}]")
    worst = (np.abs(logits - exact) / bound).max()
    same = (picked == best).sum()
    print(f"{same} of {len(x)} positions pick the exact token, and {right.sum() - same} a tie with it.")
    print(f"The worst logit's error is {worst:.3f} of its bound.")
    return bool(right.all() and worst <= 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("anywarp", type=Path, help="the built command, such as build/cpu/anywarp")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument(
        "--keep", type=Path, help="keep the quantised head in this folder, or use the one that is there"
    )
    options = parser.parse_args()
    if not os.access(options.anywarp, os.X_OK):
        parser.error(f"there is no command at {options.anywarp}; run scripts/build first")
    command = options.anywarp.resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        prepared = options.keep or scratch
        try:
            if not (prepared / "head.safetensors").exists():
                prepare(command, model_folder(options.model), scratch)
                prepared.mkdir(parents=True, exist_ok=True)
                for name in ("tokenizer.json", "head.safetensors"):
                    (prepared / f"{name}.partial").write_bytes((scratch / name).read_bytes())
                    (prepared / f"{name}.partial").replace(prepared / name)
        except (OSError, KeyError, ValueError) as error:
            parser.error(f"cannot prepare a GPT-2 head from {options.model}: {error!r}")
        return 0 if predict(command, prepared, scratch) else 1


if __name__ == "__main__":
    sys.exit(main())
