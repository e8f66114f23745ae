"""Visits a model's layers once their weights are loaded, and before vLLM repacks them for its own kernels."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm, RMSNormGated
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbeddingBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader import base_loader

from .. import Error, platform
from .. import torch as _operators  # noqa: F401  vLLM compiles the model as one graph.
from ._attention import take_attention, take_delta_rule
from ._gemms import take_experts, take_linear
from ._rows import take_norm, take_rope

_logger = init_logger("vllm.anywarp")  # Only vLLM's own loggers have its handlers.
_process_weights = base_loader.process_weights_after_loading

# Each takes a layer and vLLM's config. To leave the layer it raises the reason, before changing anything.
_TAKERS: list[tuple[str, Any, Callable[[nn.Module, Any], None]]] = [
    ("attention", (Attention, MLAAttention), take_attention),
    ("delta rule", MambaBase, take_delta_rule),
    ("linear", (LinearBase, ParallelLMHead), take_linear),
    ("experts", RoutedExperts, take_experts),
    ("norm", (RMSNorm, GemmaRMSNorm, RMSNormGated), take_norm),
    ("RoPE", RotaryEmbeddingBase, take_rope),
]


def _is_convolution(layer: nn.Module) -> bool:
    """vLLM keeps one's weight in a linear layer that it never calls. That goes with its owner."""
    return isinstance(layer, LinearBase) and hasattr(layer, "weight") and layer.weight.dim() != 2


def _take_layers(model: nn.Module, model_config: Any, device: torch.device) -> None:
    if (device.type == "cpu") != (platform == "cpu"):
        raise Error(f"vLLM runs on {device.type}, and this build of anywarp is for {platform}")
    if model_config.dtype not in (torch.bfloat16, torch.float16):
        raise Error(f"vLLM's dtype is {model_config.dtype}; anywarp needs bfloat16 or float16")
    config = get_current_vllm_config()
    layers = [(name, own) for name, own in model.named_modules() if not _is_convolution(own)]
    outcomes = defaultdict(list)
    for kind, classes, take in _TAKERS:
        for name, layer in layers:
            if isinstance(layer, classes):
                try:
                    take(layer, config)
                    outcomes[kind, ""].append(name)
                except Error as reason:
                    outcomes[kind, str(reason)].append(name)
    for (kind, why), names in outcomes.items():
        which = f"{kind} x {len(names)}, from {names[0]}"
        _logger.info(f"anywarp left {which}: {why}" if why else f"anywarp took {which}")
    _process_weights(model, model_config, device)


def install() -> None:
    base_loader.process_weights_after_loading = _take_layers
