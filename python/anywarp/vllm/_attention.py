"""Paged attention and the gated delta rule, on vLLM's own caches and batch descriptions."""

from functools import partial
from typing import Any, Optional

import torch
from torch import Tensor, nn
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder, AttentionType

from .. import Error, causal_conv, gated_delta, kv_append, paged_attention
from ._gemms import Linear
from ._leaving import leave_for, leave_unless_exactly


class Builder(AttentionMetadataBuilder):  # type: ignore[misc]
    """The description that all backends share is already what paged_attention takes."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        return common_attn_metadata


class Impl(AttentionImpl):  # type: ignore[misc]
    """The cache is [pages, heads, page, 2 · size] with any strides, and each key is followed by its value."""

    def __init__(self, layer: nn.Module) -> None:
        self.num_heads, self.num_kv_heads, self.head_size = layer.num_heads, layer.num_kv_heads, layer.head_size
        self.scale, self.sinks = layer.impl.scale, layer.impl.sinks if layer.has_sink else None
        self.kv_cache_dtype = layer.kv_cache_dtype

    def do_kv_cache_update(self, layer: nn.Module, key: Tensor, value: Tensor, kv_cache: Tensor, slots: Tensor) -> None:
        kv_append(key[: len(slots)], value[: len(slots)], slots, *kv_cache.chunk(2, -1), layout="hnd")

    def forward(
        self,
        layer: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        batch: Any,
        output: Tensor,
        output_scale: Optional[Tensor] = None,
        output_block_scale: Optional[Tensor] = None,
    ) -> Tensor:
        if batch is None:  # vLLM is measuring its memory.
            return output.zero_()
        if batch.causal is not True:
            raise Error("the plug-in does not implement non-causal attention; unset ANYWARP_VLLM")
        k_cache, v_cache = kv_cache.chunk(2, -1)
        paged_attention(
            query,
            k_cache,
            v_cache,
            batch.block_table_tensor,
            seq_len=batch.seq_lens,
            cu_seqlens=batch.query_start_loc,
            sinks=self.sinks,
            out=output,
            layout="hnd",
            scale=self.scale,
            window=layer.sliding_window or 0,
            max_q_len=batch.max_query_len,
        )
        return output


class Backend(AttentionBackend):  # type: ignore[misc]
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"  # vLLM looks it up among its own names, and keeps this one for plug-ins.

    @staticmethod
    def get_impl_cls() -> type:
        return Impl

    @staticmethod
    def get_builder_cls() -> type:
        return Builder


def take_attention(layer: nn.Module, config: Any) -> None:
    leave_unless_exactly(layer, Attention)
    parallel = config.parallel_config
    leave_for(
        **{
            f"attn_type {layer.attn_type}": layer.attn_type != AttentionType.DECODER,
            f"kv_cache_dtype {layer.kv_cache_dtype}": layer.kv_cache_dtype != "auto",
            f"head_size {layer.head_size}": layer.head_size % 8 or layer.head_size > 512,
        },
        head_size_v=layer.head_size_v != layer.head_size,
        alibi_slopes=getattr(layer.impl, "alibi_slopes", None) is not None,
        logits_soft_cap=getattr(layer.impl, "logits_soft_cap", None),
        rswa_window=config.model_config.rswa_window,
        use_mm_prefix=layer.use_mm_prefix,
        use_non_causal=config.attention_config.use_non_causal,
        dual_chunk_attention_config=getattr(config.model_config.hf_config, "dual_chunk_attention_config", None),
        speculative_config=config.speculative_config,
        kv_transfer_config=config.kv_transfer_config,
        decode_context_parallel_size=parallel.decode_context_parallel_size > 1,
        prefill_context_parallel_size=parallel.prefill_context_parallel_size > 1,
    )
    layer.impl, layer.attn_backend = Impl(layer), Backend


def _delta_rule(layer: nn.Module, mixed_qkv: Tensor, b: Tensor, a: Tensor, core_attn_out: Tensor) -> None:
    """Prefill and decoding are one ragged batch."""
    batches = get_forward_context().attn_metadata
    if batches is None:
        return
    batch = batches[layer.prefix]
    sequences = batch.num_decodes + batch.num_prefills
    runs = batch.non_spec_query_start_loc[: sequences + 1], batch.non_spec_state_indices_tensor[:sequences].contiguous()
    has_state = None if batch.has_initial_state is None else batch.has_initial_state[:sequences].int()
    conv_state, state = layer.kv_cache
    conv_state = conv_state.mT if is_conv_state_dim_first() else conv_state
    x = causal_conv(mixed_qkv, layer.conv1d.weight[:, 0], conv_state, *runs, has_state=has_state)
    q, k, v = x.split([own // layer.tp_size for own in (layer.key_dim, layer.key_dim, layer.value_dim)], 1)
    q, k = (own.unflatten(1, (-1, layer.head_k_dim)) for own in (q, k))
    v = v.unflatten(1, (-1, layer.head_v_dim))
    gated_delta(q, k, v, a, b, layer.A_log, layer.dt_bias, state, *runs, has_state=has_state, out=core_attn_out)


def take_delta_rule(layer: nn.Module, config: Any) -> None:
    leave_unless_exactly(layer, QwenGatedDeltaNetAttention)
    conv_type, state_type = layer.get_state_dtype()
    sizes = layer.head_k_dim, layer.head_v_dim
    leave_for(
        **{
            f"mamba_ssm_cache_dtype {state_type}; set it to float32": state_type != torch.float32,
            f"mamba_cache_dtype {conv_type}": conv_type != config.model_config.dtype,
            f"heads of {sizes}": any(own % 16 or own > 256 for own in sizes),
            f"linear_conv_kernel_dim {layer.conv_kernel_size}": not 2 <= layer.conv_kernel_size <= 4,
            f"hidden_act {layer.activation}": layer.activation != "silu",
        },
        speculative_config=config.speculative_config,
        kv_transfer_config=config.kv_transfer_config,
    )
    layer.conv1d.quant_method = Linear()  # So that vLLM does not repack its weight.
    # On any device, forward_cuda is the projections around an operator that calls _forward_core.
    layer._forward_method, layer._forward_core = layer.forward_cuda, partial(_delta_rule, layer)
