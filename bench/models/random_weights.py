"""The served models' shapes, and checkpoints of them that are never stored."""

import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor
from workloads import DEVICE, llama_config, on_meta

TITLES = {"qwen3.6-35b": "Qwen3.6-35B-A3B", "llama-3-8b": "Llama-3-8B"}
NARROW = {"vocab_size": 1024, "hidden_size": 256}


def config_of(name: str, layers: int, narrow: bool) -> Any:
    if name == "llama-3-8b":
        config = llama_config(layers)
        config.update(NARROW | {"intermediate_size": 512} if narrow else {})
        return config
    # The class's other defaults are this model's.
    sizes = NARROW | {"num_experts": 32, "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128}
    return transformers.Qwen3_5MoeTextConfig(num_hidden_layers=layers or 40, **sizes if narrow else {})


class RandomWeights(Mapping[str, Tensor]):
    """Each tensor is made on the device when it is looked up, and is the same each time.

    Projections keep their input's variance, and all that the layers add to the residual stream is about the size of an
    embedding. So the activations stay finite, and different tokens stay different enough to choose different experts.
    """

    def __init__(self, config: Any) -> None:
        self.shapes = {name: own.shape for name, own in on_meta(config).state_dict().items()}
        self.residual_scale = (2 * config.num_hidden_layers) ** -0.5
        self.norms_are_offset = config.model_type.startswith("qwen3_5")

    def __getitem__(self, name: str) -> Tensor:
        made = torch.empty(self.shapes[name], dtype=torch.bfloat16, device=DEVICE)
        generator = torch.Generator(DEVICE).manual_seed(zlib.crc32(name.encode()))
        if name.endswith("norm.weight"):
            return made.fill_(0 if self.norms_are_offset and "linear_attn" not in name else 1)
        if name.endswith(("A_log", "dt_bias")):
            return made.uniform_(-3, 0, generator=generator)
        deviation = 1.0 if "embed_tokens" in name else made.shape[-1] ** -0.5
        if re.search(r"\.(o|out|down)_proj", name):
            deviation *= self.residual_scale
        return made.normal_(0, deviation, generator=generator)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes  # Mapping's own would make the tensor.

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)
