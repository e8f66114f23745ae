"""The typed functions, as scripts/generate writes them from the operations in C++. Do not edit."""

from typing import Literal, Optional

from ._frameworks import Array
from ._operation import Operation

__all__ = ['quant_gemm', 'quant_gemm_topk', 'quantize_weight', 'quantize_fp8', 'fp8_gemm', 'fp8_gemm_contiguous',
    'fp8_gemm_masked', 'fp8_to_fnuz', 'paged_attention', 'encoder_attention', 'kv_append', 'linear', 'gated_linear',
    'add_norm', 'rope', 'rope_append', 'causal_conv', 'gated_delta', 'sample', 'moe_route', 'moe']

_quant_gemm = Operation('quant_gemm', 'x w scale zero? bias? channel_scale? perm? out!', 'int group_size',
    'bool constant_weights', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'perm': None,
    'activation': 'none', 'gated': False}, flattened_rank=2)
def quant_gemm(x: Array, w: Array, scale: Array, zero: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, perm: Optional[Array] = None, out: Optional[Array] = None,
        group_size: int = 0, constant_weights: bool = False, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh',
        'silu'] = 'none', gated: bool = False, variant: str = '') -> Array:
    """out = activation(x · ((w - zero) · scale · channel_scale)ᵀ + bias), for any M."""
    return _quant_gemm.call((x, w, scale, zero, bias, channel_scale, perm, out), (group_size, constant_weights,
        activation, gated), variant)[7]

_quant_gemm_topk = Operation('quant_gemm_topk', 'x w scale zero? bias? channel_scale? perm? values! indices!',
    'int group_size', 'int top_k', 'bool constant_weights', outputs=2, later={'channel_scale': None, 'perm': None},
    flattened_rank=2)
def quant_gemm_topk(x: Array, w: Array, scale: Array, zero: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, perm: Optional[Array] = None, group_size: int = 0, top_k: int = 1,
        constant_weights: bool = False, variant: str = '') -> tuple[Array, Array]:
    """The `top_k` largest of each row of QuantGemm's output, which is never written: largest first, NaN before all, and
    ties to the lower index."""
    tensors = _quant_gemm_topk.call((x, w, scale, zero, bias, channel_scale, perm, None, None), (group_size, top_k,
        constant_weights), variant)
    return tensors[-2], tensors[-1]

_quantize_weight = Operation('quantize_weight', 'w q! scale! zero?! channel_scale?!', 'int bits', 'int group_size',
    'str format', outputs=4, later={'format': 'int', 'channel_scale': None})
def quantize_weight(w: Array, *, bits: int = 8, group_size: int = 0, format: Literal['int', 'mxfp4', 'nvfp4'] = 'int',
        variant: str = '') -> tuple[Array, ...]:
    """Makes the weights and scales of QuantGemm."""
    tensors = _quantize_weight.call((w, None, None, None, None), (bits, group_size, format), variant)
    return tuple([own for own in tensors[-4:] if own is not None])

_quantize_fp8 = Operation('quantize_fp8', 'x q! scale!', 'int block_rows', outputs=2, flattened_rank=3)
def quantize_fp8(x: Array, *, block_rows: int = 1, variant: str = '') -> tuple[Array, Array]:
    """Makes the operands and scales of the fp8 GEMMs, by blocks of `block_rows` x 128; edge blocks are partial."""
    tensors = _quantize_fp8.call((x, None, None), (block_rows,), variant)
    return tensors[-2], tensors[-1]

_fp8_gemm = Operation('fp8_gemm', 'a a_scale b b_scale? channel_scale? bias? out!', 'bool constant_weights',
    'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None, 'activation': 'none',
    'gated': False}, flattened_rank=2)
def fp8_gemm(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, out: Optional[Array] = None, constant_weights: bool = False,
        activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none', gated: bool = False,
        variant: str = '') -> Array:
    """out = a · bᵀ, with a scale for each 1 x 128 of a and 128 x 128 of b."""
    return _fp8_gemm.call((a, a_scale, b, b_scale, channel_scale, bias, out), (constant_weights, activation, gated),
        variant)[6]

_fp8_gemm_contiguous = Operation('fp8_gemm_contiguous', 'a a_scale b b_scale? m_indices channel_scale? bias? out!',
    'int alignment', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None,
    'activation': 'none', 'gated': False}, flattened_rank=2, skips_rows=True)
def fp8_gemm_contiguous(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, m_indices: Array = None,
        bias: Optional[Array] = None, *, channel_scale: Optional[Array] = None, out: Optional[Array] = None,
        alignment: int = 1, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none',
        gated: bool = False, variant: str = '') -> Array:
    """Each row has its own group's weights. Padding rows are zero, or untouched in an output that is given."""
    return _fp8_gemm_contiguous.call((a, a_scale, b, b_scale, m_indices, channel_scale, bias, out), (alignment,
        activation, gated), variant)[7]

_fp8_gemm_masked = Operation('fp8_gemm_masked', 'a a_scale b b_scale? masked_m channel_scale? bias? out!',
    'SymInt expected_m', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None,
    'activation': 'none', 'gated': False}, skips_rows=True)
def fp8_gemm_masked(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, masked_m: Array = None,
        bias: Optional[Array] = None, *, channel_scale: Optional[Array] = None, out: Optional[Array] = None,
        expected_m: int = 0, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none',
        gated: bool = False, variant: str = '') -> Array:
    """Group g has masked_m[g] live rows; the others are dead and untouched. Padding rows are zero, or untouched in an
    output that is given."""
    return _fp8_gemm_masked.call((a, a_scale, b, b_scale, masked_m, channel_scale, bias, out), (expected_m, activation,
        gated), variant)[7]

_fp8_to_fnuz = Operation('fp8_to_fnuz', 'b b_scale q! scale!', outputs=2)
def fp8_to_fnuz(b: Array, b_scale: Array, *, variant: str = '') -> tuple[Array, Array]:
    """Converts block-scaled weights, once, to the e4m3fnuz that cdna3 multiplies without mending."""
    tensors = _fp8_to_fnuz.call((b, b_scale, None, None), (), variant)
    return tensors[-2], tensors[-1]

_paged_attention = Operation('paged_attention',
    'q k? v? k_cache v_cache block_table q_start? seq_len ctx_len? alibi_slopes? sinks? cu_seqlens? first_key? k_scales? v_scales? gate? out! lse?!',
    'str layout', 'float? scale', 'int window', 'float softcap', 'float k_scale', 'float v_scale', 'SymInt max_q_len',
    'SymInt max_seq_len', 'bool causal', outputs=2, later={'cu_seqlens': None, 'first_key': None, 'k_scales': None,
    'v_scales': None, 'gate': None, 'causal': True}, skips_rows=True)
def paged_attention(q: Array, k_cache: Array, v_cache: Array, block_table: Array, q_start: Optional[Array] = None,
        seq_len: Array = None, ctx_len: Optional[Array] = None, *, k: Optional[Array] = None, v: Optional[Array] = None,
        alibi_slopes: Optional[Array] = None, sinks: Optional[Array] = None, cu_seqlens: Optional[Array] = None,
        first_key: Optional[Array] = None, k_scales: Optional[Array] = None, v_scales: Optional[Array] = None,
        gate: Optional[Array] = None, out: Optional[Array] = None, lse: Optional[Array] = None, layout: Literal['split',
        'nhd', 'hnd'] = 'split', scale: Optional[float] = None, window: int = 0, softcap: float = 0.0,
        k_scale: float = 1.0, v_scale: float = 1.0, max_q_len: int = 0, max_seq_len: int = 0, causal: bool = True,
        variant: str = '') -> Array:
    """Causal attention of each sequence's new tokens over its cached prefix and themselves: prefill, chunked prefill,
    verification and decode, mixed in one batch. Padding rows are zero, or untouched in an output that is given."""
    return _paged_attention.call((q, k, v, k_cache, v_cache, block_table, q_start, seq_len, ctx_len, alibi_slopes,
        sinks, cu_seqlens, first_key, k_scales, v_scales, gate, out, lse), (layout, scale, window, softcap, k_scale,
        v_scale, max_q_len, max_seq_len, causal), variant)[16]

_encoder_attention = Operation('encoder_attention', 'qkv lens out!', 'float? scale', 'int window', outputs=1)
def encoder_attention(qkv: Array, lens: Array, *, out: Optional[Array] = None, scale: Optional[float] = None,
        window: int = 0, variant: str = '') -> Array:
    """Bidirectional attention over a padded batch."""
    return _encoder_attention.call((qkv, lens, out), (scale, window), variant)[2]

_kv_append = Operation('kv_append', 'k v slots k_cache! v_cache! k_scales? v_scales?', 'str layout', 'float k_scale',
    'float v_scale', later={'k_scales': None, 'v_scales': None})
def kv_append(k: Array, v: Array, slots: Array, k_cache: Array, v_cache: Array, *, k_scales: Optional[Array] = None,
        v_scales: Optional[Array] = None, layout: Literal['split', 'nhd', 'hnd'] = 'split', k_scale: float = 1.0,
        v_scale: float = 1.0, variant: str = '') -> None:
    """Writes new tokens into a paged cache."""
    _kv_append.call((k, v, slots, k_cache, v_cache, k_scales, v_scales), (layout, k_scale, v_scale), variant)

_linear = Operation('linear', 'x w bias? out!', 'str activation', 'bool constant_weights', outputs=1, flattened_rank=2)
def linear(x: Array, w: Array, bias: Optional[Array] = None, *, out: Optional[Array] = None, activation: Literal['none',
        'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none', constant_weights: bool = False, variant: str = '') -> Array:
    """out = activation(x · wᵀ + bias), in one launch."""
    return _linear.call((x, w, bias, out), (activation, constant_weights), variant)[3]

_gated_linear = Operation('gated_linear', 'x w out!', 'str activation', 'bool constant_weights', outputs=1,
    flattened_rank=2)
def gated_linear(x: Array, w: Array, *, out: Optional[Array] = None, activation: Literal['none', 'relu', 'gelu',
        'gelu_tanh', 'silu'] = 'gelu', constant_weights: bool = False, variant: str = '') -> Array:
    """out = activation(x · w[:F]ᵀ) ⊙ (x · w[F:]ᵀ): GeGLU with `gelu`, and SwiGLU with `silu`."""
    return _gated_linear.call((x, w, out), (activation, constant_weights), variant)[2]

_add_norm = Operation('add_norm', 'x!residual residual? weight? bias? gate? out!', 'str kind', 'float eps',
    'float weight_offset', outputs=1, later={'gate': None, 'weight_offset': 0.0}, flattened_rank=3)
def add_norm(x: Array, weight: Optional[Array] = None, bias: Optional[Array] = None, *,
        residual: Optional[Array] = None, gate: Optional[Array] = None, out: Optional[Array] = None,
        kind: Literal['layer', 'rms'] = 'layer', eps: float = 1e-05, weight_offset: float = 0.0,
        variant: str = '') -> Array:
    """out = normalise(x + residual) · weight + bias, in one launch, accurately whatever a row's mean or size."""
    return _add_norm.call((x, residual, weight, bias, gate, out), (kind, eps, weight_offset), variant)[5]

_rope = Operation('rope', 'q! k! cos sin positions?', 'str style')
def rope(q: Array, k: Array, cos: Array, sin: Array, positions: Optional[Array] = None, *, style: Literal['half',
        'interleaved'] = 'half', variant: str = '') -> None:
    """Rotates q and k in place: a pair (a, b) becomes (a·cos - b·sin, b·cos + a·sin)."""
    _rope.call((q, k, cos, sin, positions), (style,), variant)

_rope_append = Operation('rope_append',
    'q! k v cos sin slots k_cache! v_cache! positions? q_weight? k_weight? k_scales? v_scales?', 'str style',
    'str layout', 'float k_scale', 'float v_scale', 'float eps', 'float weight_offset')
def rope_append(q: Array, k: Array, v: Array, cos: Array, sin: Array, slots: Array, k_cache: Array, v_cache: Array,
        positions: Optional[Array] = None, *, q_weight: Optional[Array] = None, k_weight: Optional[Array] = None,
        k_scales: Optional[Array] = None, v_scales: Optional[Array] = None, style: Literal['half',
        'interleaved'] = 'half', layout: Literal['split', 'nhd', 'hnd'] = 'split', k_scale: float = 1.0,
        v_scale: float = 1.0, eps: float = 1e-05, weight_offset: float = 0.0, variant: str = '') -> None:
    """What precedes attention, in one launch: an RMS norm of each head of q and k, RoPE, and the write to the cache."""
    _rope_append.call((q, k, v, cos, sin, slots, k_cache, v_cache, positions, q_weight, k_weight, k_scales, v_scales),
        (style, layout, k_scale, v_scale, eps, weight_offset), variant)

_causal_conv = Operation('causal_conv', 'x weight state! cu_seqlens slots bias? has_state? step_slots? out!',
    'str activation', outputs=1, skips_rows=True)
def causal_conv(x: Array, weight: Array, state: Array, cu_seqlens: Array, slots: Array, bias: Optional[Array] = None, *,
        has_state: Optional[Array] = None, step_slots: Optional[Array] = None, out: Optional[Array] = None,
        activation: Literal['silu', 'none'] = 'silu', variant: str = '') -> Array:
    """out[t] = activation(Σᵢ weight[:, i] · x[t - W + 1 + i] + bias), along each sequence of a ragged batch. Padding
    rows are zero, or untouched in an output that is given."""
    return _causal_conv.call((x, weight, state, cu_seqlens, slots, bias, has_state, step_slots, out), (activation,),
        variant)[8]

_gated_delta = Operation('gated_delta', 'q k v a b a_log dt_bias state! cu_seqlens slots has_state? step_slots? out!',
    'float? scale', 'bool normalize', outputs=1, skips_rows=True)
def gated_delta(q: Array, k: Array, v: Array, a: Array, b: Array, a_log: Array, dt_bias: Array, state: Array,
        cu_seqlens: Array, slots: Array, *, has_state: Optional[Array] = None, step_slots: Optional[Array] = None,
        out: Optional[Array] = None, scale: Optional[float] = None, normalize: bool = True, variant: str = '') -> Array:
    """The gated delta rule over a ragged batch, in which prefill, drafts and decoding may be mixed. Padding rows are
    zero, or untouched in an output that is given."""
    return _gated_delta.call((q, k, v, a, b, a_log, dt_bias, state, cu_seqlens, slots, has_state, step_slots, out),
        (scale, normalize), variant)[12]

_sample = Operation('sample', 'logits uniform temperature? top_k? top_p? min_p? tokens!', outputs=1)
def sample(logits: Array, uniform: Array, *, temperature: Optional[Array] = None, top_k: Optional[Array] = None,
        top_p: Optional[Array] = None, min_p: Optional[Array] = None, variant: str = '') -> Array:
    """Draws one token from each row of logits, after temperature, top-k, top-p and min-p."""
    return _sample.call((logits, uniform, temperature, top_k, top_p, min_p, None), (), variant)[-1]

_moe_route = Operation('moe_route', 'logits bias? expert_ids! expert_weights!', 'int top_k', 'str score', 'int groups',
    'int top_groups', 'bool normalize', 'float scale', outputs=2)
def moe_route(logits: Array, bias: Optional[Array] = None, *, top_k: int = 1, score: Literal['softmax',
        'sigmoid'] = 'softmax', groups: int = 0, top_groups: int = 0, normalize: bool = True, scale: float = 1.0,
        variant: str = '') -> tuple[Array, Array]:
    """Chooses each token's experts and their weights from a router's logits."""
    tensors = _moe_route.call((logits, bias, None, None), (top_k, score, groups, top_groups, normalize, scale), variant)
    return tensors[-2], tensors[-1]

_moe = Operation('moe',
    'x up down expert_ids expert_weights up_scale? up_zero? up_channel_scale? up_bias? down_scale? down_zero? down_channel_scale? down_bias? shared? shared_gate? out!',
    'str activation', 'float limit', 'int group_size', 'int first_expert', 'bool fp8_activations', outputs=1)
def moe(x: Array, up: Array, down: Array, expert_ids: Array, expert_weights: Array, *, up_scale: Optional[Array] = None,
        up_zero: Optional[Array] = None, up_channel_scale: Optional[Array] = None, up_bias: Optional[Array] = None,
        down_scale: Optional[Array] = None, down_zero: Optional[Array] = None,
        down_channel_scale: Optional[Array] = None, down_bias: Optional[Array] = None, shared: Optional[Array] = None,
        shared_gate: Optional[Array] = None, out: Optional[Array] = None, activation: Literal['silu', 'gelu',
        'gelu_tanh', 'swiglu_oai'] = 'silu', limit: float = 7.0, group_size: int = 0, first_expert: int = 0,
        fp8_activations: bool = False, variant: str = '') -> Array:
    """A mixture-of-experts layer, from each token's experts and their weights to its result."""
    return _moe.call((x, up, down, expert_ids, expert_weights, up_scale, up_zero, up_channel_scale, up_bias, down_scale,
        down_zero, down_channel_scale, down_bias, shared, shared_gate, out), (activation, limit, group_size,
        first_expert, fp8_activations), variant)[15]
