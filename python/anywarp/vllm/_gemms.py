"""Linear layers and experts. Quantised weights are converted from the checkpoint's layout, which vLLM loads."""

from typing import Any, Optional

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase

from .. import Error, checkpoints, linear, moe, quant_gemm
from ..checkpoints import QuantisedWeight
from ._leaving import leave_for

# From vLLM's names. Its gpt-oss activation alternates the gate's rows with their partners, and is left.
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "gelu_tanh": "gelu_tanh"}


class Linear(UnquantizedLinearMethod):  # type: ignore[misc]
    """Of vLLM's class, since some models look for that before they read the weight themselves."""

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        """The weight stays as it was loaded."""

    def apply(self, layer: nn.Module, x: Tensor, bias: Optional[Tensor] = None) -> Tensor:
        return linear(x.contiguous(), layer.weight, bias)

    def embedding(self, layer: nn.Module, tokens: Tensor) -> Tensor:
        """An LM head may also be the embeddings."""
        return nn.functional.embedding(tokens, layer.weight)


class QuantisedLinear(QuantizeMethodBase):  # type: ignore[misc]
    def __init__(self, weight: QuantisedWeight) -> None:
        self.arguments = weight._asdict()

    def create_weights(self, *_: object, **__: object) -> None:
        raise Error("the plug-in cannot load a quantised layer's weights again")

    def apply(self, layer: nn.Module, x: Tensor, bias: Optional[Tensor] = None) -> Tensor:
        return quant_gemm(x.contiguous(), bias=bias, **self.arguments)


def _converted(layer: nn.Module, tensors: dict[str, Tensor]) -> QuantisedWeight:
    """This rank's part of the layer. vLLM has applied the config's overrides and refused act-order."""
    method = getattr(layer, "scheme", layer.quant_method)
    name = type(method).__name__
    if name == "CompressedTensorsWNA16":
        scheme = {key: getattr(method, key) for key in ("num_bits", "strategy", "group_size", "symmetric")}
        config = {"format": "pack-quantized", "config_groups": {"group_0": {"weights": scheme}}}
        shape = torch.tensor([layer.output_size_per_partition, layer.input_size_per_partition])
        return checkpoints.from_compressed_tensors(tensors | {"weight_shape": shape}, config)
    leave_for(**{name: name not in ("AutoGPTQLinearMethod", "AutoAWQMarlinLinearMethod")})
    packed = tensors["qweight"], tensors["qzeros"], tensors["scales"]
    own = method.quant_config
    config = {"bits": own.weight_bits, "group_size": own.group_size}
    if name == "AutoGPTQLinearMethod":
        return checkpoints.from_gptq(packed[0], packed[1], packed[2], None, config | {"sym": own.is_sym})
    return checkpoints.from_awq(packed[0], packed[1], packed[2], config | {"zero_point": own.zero_point})


def take_linear(layer: nn.Module, config: Any) -> None:
    offload = config.offload_config
    leave_for(cpu_offload_gb=offload.uva.cpu_offload_gb, offload_group_size=offload.prefetch.offload_group_size)
    leave_for(lora_config=config.lora_config)
    if type(layer.quant_method).__name__ in ("UnquantizedLinearMethod", "UnquantizedEmbeddingMethod"):
        leave_for(**{f"weights of {layer.weight.dtype}": layer.weight.dtype != config.model_config.dtype})
        layer.quant_method = Linear()
        return
    tensors = {name: own.data for name, own in layer.named_parameters(recurse=False) if name != "bias"}
    layer.quant_method = QuantisedLinear(_converted(layer, tensors))
    for name in tensors:
        delattr(layer, name)


class Experts(FusedMoEMethodBase):  # type: ignore[misc]
    """vLLM routes the tokens, and adds the shared expert."""

    def create_weights(self, *_: object, **__: object) -> None:
        raise Error("the plug-in takes only experts that vLLM has made")

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        return None

    def apply(self, layer: nn.Module, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **_: object) -> Tensor:
        activation: Any = _ACTIVATIONS[layer.activation.value]
        return moe(x, layer.w13_weight, layer.w2_weight, topk_ids, topk_weights, activation=activation)


def take_experts(layer: nn.Module, config: Any) -> None:
    own, method = layer.moe_config, type(layer.quant_method).__name__
    sizes = own.hidden_dim, own.intermediate_size_per_partition
    leave_for(
        **{
            method: method != "UnquantizedFusedMoEMethod",
            f"activation {layer.activation.value}": layer.activation.value not in _ACTIVATIONS,
            "padded experts": sizes != (own.hidden_dim_unpadded, own.intermediate_size_per_partition_unpadded),
        },
        has_bias=own.has_bias,
        swiglu_limit=layer.swiglu_limit is not None,
        apply_router_weight_on_input=layer.apply_router_weight_on_input,
        enable_expert_parallel=own.use_ep,
        data_parallel_size=own.dp_size > 1,
        lora_config=config.lora_config,
    )
    del layer.quant_method  # vLLM's is a module, whose place only another could take.
    layer.quant_method = Experts(own)
