"""A decoder's two kinds of attention, on [tokens, hidden]. The kernels take views of one projection's output."""

from typing import Any, Optional

from torch import Tensor, nn

from .. import Error, causal_conv, gated_delta, paged_attention, rope, rope_append
from ._layers import Linear, Module, Norm, Projections, activation_of
from ._step import Step
from ._weights import Weights


class Attention(Module):
    def __init__(self, weights: Weights, module: nn.Module, config: Any, weight_offset: float) -> None:
        super().__init__()
        self.index, self.size, self.scale = module.layer_idx, module.head_dim, module.scaling
        self.window = getattr(module, "sliding_window", None) or 0
        self.heads = config.num_attention_heads
        self.is_gated = module.q_proj.out_features == 2 * self.heads * self.size
        self.qkv = Projections(weights, [module.q_proj, module.k_proj, module.v_proj])
        self.o_proj = Linear.of(weights, module.o_proj, weights.options.quantize)
        self.hold(sinks=weights.optional(module, "sinks"))
        self.q_norm = self.k_norm = None
        if hasattr(module, "q_norm"):
            self.q_norm = Norm(weights, module.q_norm, config.rms_norm_eps, weight_offset)
            self.k_norm = Norm(weights, module.k_norm, config.rms_norm_eps, weight_offset)

    def forward(self, x: Tensor, step: Step) -> Tensor:
        q, k, v = self.qkv(x)
        q, gate = q.unflatten(1, (self.heads, -1)), None
        if self.is_gated:
            q, gate = q.chunk(2, 2)
        k, v = (own.unflatten(1, (-1, self.size)) for own in (k, v))
        static = step.static_layer(self.index, k.shape[1], self.size)
        keys = step.keys(self.index, self.window, static)
        if static is None:
            k, v = self._update(q, k, v, step)
        else:
            norms = {}
            if self.q_norm is not None and self.k_norm is not None:
                norms = {"q_weight": self.q_norm.weight, "k_weight": self.k_norm.weight}
                norms.update(eps=self.q_norm.settings["eps"], weight_offset=self.q_norm.settings["weight_offset"])
            caches = static.keys, static.values
            rope_append(q, k, v, step.cos, step.sin, keys.slots, *caches, step.rope_rows, layout="hnd", **norms)
            k, v = caches
        out = paged_attention(
            q,
            k,
            v,
            keys.block_table,
            seq_len=keys.seq_len,
            cu_seqlens=keys.cu_seqlens,
            first_key=keys.first_key,
            sinks=self.sinks,
            gate=gate,
            out=q.new_empty(q.shape),
            layout="hnd",
            scale=self.scale,
            window=self.window,
            max_q_len=step.length,
        )
        return self.o_proj(out.flatten(1))

    def _update(self, q: Tensor, k: Tensor, v: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        """Returns the keys and values so far."""
        if self.q_norm is not None and self.k_norm is not None:
            self.q_norm(q, out=q)
            self.k_norm(k, out=k)
        rope(q, k, step.cos, step.sin)
        k, v = (own.unflatten(0, (step.batch, step.length)).transpose(1, 2) for own in (k, v))
        return (k, v) if step.cache is None else step.cache.update(k, v, self.index)


class LinearAttention(Module):
    """Qwen3.5's gated DeltaNet."""

    def __init__(self, weights: Weights, module: nn.Module, config: Any) -> None:
        super().__init__()
        if activation_of(config, "hidden_act") != "silu":
            raise Error(f"hidden_act is {config.hidden_act!r}; anywarp's linear attention runs only silu")
        if (gate := getattr(config, "output_gate_type", None)) not in (None, "silu", "swish"):
            raise Error(f"output_gate_type is {gate!r}; anywarp's linear attention runs only silu")
        self.index, self.key_heads, self.heads = module.layer_idx, module.num_k_heads, module.num_v_heads
        self.sizes = [module.key_dim, module.key_dim, module.value_dim]
        self.conv_shape = module.conv_kernel_size - 1, module.conv_dim
        self.delta_shape = self.heads, module.head_v_dim, module.head_k_dim
        # The decays and update rates are few, and their errors build up in the state.
        self.in_proj = Projections(
            weights, [module.in_proj_qkv, module.in_proj_z], [module.in_proj_a, module.in_proj_b]
        )
        self.hold(conv=weights.tensor(module.conv1d, "weight", weights.options.dtype)[:, 0])
        self.hold(a_log=weights.tensor(module, "A_log"), dt_bias=weights.tensor(module, "dt_bias"))
        self.norm = Norm(weights, module.norm, config.rms_norm_eps)
        self.out_proj = Linear.of(weights, module.out_proj, weights.options.quantize)

    def forward(self, x: Tensor, step: Step) -> Tensor:
        def out_like(own: Tensor) -> Optional[Tensor]:
            """Only padding needs the launch that zeroes an output of the library's."""
            return own.new_empty(own.shape) if step.first_token is None else None

        conv_state, state = step.states(self.index, self.conv_shape, self.delta_shape)
        with self.in_proj.overlapped(x) as (qkv, z, a, b):
            q, k, v = causal_conv(qkv, self.conv, conv_state, *step.runs(), out=out_like(qkv)).split(self.sizes, 1)
        q, k = (own.unflatten(1, (self.key_heads, -1)) for own in (q, k))
        v, z = (own.unflatten(1, (self.heads, -1)) for own in (v, z))
        out = gated_delta(q, k, v, a, b, self.a_log, self.dt_bias, state, *step.runs(), out=out_like(v))
        return self.out_proj(self.norm(out, gate=z).flatten(1))
