"""What the tests of each package's checkpoints share."""

import json
import tempfile
import unittest
from pathlib import Path

import anywarp
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig, LlamaForCausalLM

DEVICE = "cpu" if anywarp.platform == "cpu" else "cuda"
QKV = [f"model.layers.0.self_attn.{own}_proj" for own in "qkv"]
GATE, UP, DOWN = (f"model.layers.0.mlp.{own}_proj" for own in ("gate", "up", "down"))


def tiny_llama():
    """Each layer's weights have a size of their own, and each row's too."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = LlamaForCausalLM(
        LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=32, architectures=["LlamaForCausalLM"])
    )
    for place, name in enumerate([*QKV, GATE, UP, DOWN]):
        weight = model.get_submodule(name).weight.data
        weight *= 1.7**place * (0.5 + torch.rand(len(weight), 1))
    return model.bfloat16().eval()


def on_device(arguments):
    return {key: own.to(DEVICE) if torch.is_tensor(own) else own for key, own in arguments.items()}


class CheckpointTest(unittest.TestCase):
    def new_folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def stored(self, tensors):
        file = self.new_folder() / "model.safetensors"
        save_file({key: own.contiguous() for key, own in tensors.items()}, file)
        return load_file(file)

    def read(self, folder):
        """A function from a layer's name to its tensors, and the quantization_config."""
        tensors = load_file(folder / "model.safetensors")

        def layer(name):
            return {key.removeprefix(f"{name}."): own for key, own in tensors.items() if key.startswith(f"{name}.")}

        return layer, json.loads((folder / "config.json").read_text())["quantization_config"]

    def assert_holds(self, weight, dequantised, rounding=0.0):
        """Every weight, by multiplying the identity. `rounding` is the relative error of the package's own result."""
        rows, inputs = dequantised.shape
        identity = torch.eye(inputs, device=DEVICE).bfloat16()
        out = torch.empty(inputs, rows, device=DEVICE)
        # A GPU may round group-scaled weights to x's type.
        rtol = rounding + (2**-22 if DEVICE == "cpu" else 2**-8)
        anywarp.quant_gemm(identity, **on_device(weight._asdict()), out=out)
        torch.testing.assert_close(out.T.cpu(), dequantised.float(), rtol=rtol, atol=0)
        if weight.w.dtype == torch.float8_e4m3fn:
            anywarp.fp8_gemm(*anywarp.quantize_fp8(identity), **on_device(weight.for_fp8_gemm()), out=out.zero_())
            torch.testing.assert_close(out.T.cpu(), dequantised.float(), rtol=rtol + 2**-22, atol=0)
