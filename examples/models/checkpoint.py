"""What the model examples share: a checkpoint by name or from a folder, and its weights as they are stored."""

import argparse
import json
from pathlib import Path
from typing import Any

import anywarp
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"


def parser_for(description: str, model: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model, help="a name on Hugging Face, or a folder (default: %(default)s)")
    return parser


class Checkpoint:
    def __init__(self, name: str, *model_types: str) -> None:
        wanted = ["*.json", "*.txt", "model*.safetensors"]
        self.folder = Path(name) if Path(name).is_dir() else Path(snapshot_download(name, allow_patterns=wanted))
        self.config: dict[str, Any] = json.loads((self.folder / "config.json").read_text())
        self.config.update(self.config.get("rope_parameters") or {})  # Where transformers 5 saves RoPE's settings.
        self.require("model_type", *model_types)
        self.weights = {
            key: value
            for file in sorted(self.folder.glob("model*.safetensors"))
            for key, value in load_file(file).items()
        }

    def require(self, key: str, *supported: object) -> None:
        """A setting that is absent has its usual value."""
        if self.config.get(key, supported[0]) not in supported:
            choices = " or ".join(map(repr, supported))
            raise SystemExit(f"{self.folder} has {key} = {self.config[key]!r}; this example runs only {choices}")

    def get(self, *keys: str, dtype: torch.dtype) -> torch.Tensor:
        """One after another, along their rows."""
        return torch.cat([self.weights[key] for key in keys]).to(DEVICE, dtype)


def indices(values: object) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.int32, device=DEVICE)
