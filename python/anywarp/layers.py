"""Attention, norms and RoPE. Each contract is in the C++ header of the same name."""

from typing import Literal, Optional

from . import _outputs
from ._frameworks import Array
from ._operation import Operation

Layout = Literal["split", "nhd", "hnd"]

_paged_attention = Operation(
    "paged_attention",
    "q k? v? k_cache v_cache block_table q_start seq_len ctx_len alibi_slopes? sinks? out! lse?!",
    *("str layout", "float? scale", "int window", "float softcap", "float k_scale", "float v_scale"),
    *("SymInt max_q_len", "SymInt max_seq_len"),
    outputs=_outputs.like_queries,
    skips_rows=True,
)
_kv_append = Operation("kv_append", "k v slots k_cache! v_cache!", "str layout", "float k_scale", "float v_scale")
_encoder_attention = Operation(
    "encoder_attention", "qkv lens out!", "float? scale", "int window", outputs=_outputs.joined_heads
)
_add_norm = Operation(
    "add_norm", "x!residual residual? weight bias? out!", "str kind", "float eps", outputs=_outputs.normalised
)
_rope = Operation("rope", "q! k! cos sin positions?", "str style")


def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    q_start: Array,
    seq_len: Array,
    ctx_len: Array,
    *,
    k: Optional[Array] = None,
    v: Optional[Array] = None,
    alibi_slopes: Optional[Array] = None,
    sinks: Optional[Array] = None,
    layout: Layout = "split",
    scale: Optional[float] = None,
    window: int = 0,
    softcap: float = 0.0,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    max_q_len: int = 0,
    max_seq_len: int = 0,
    out: Optional[Array] = None,
    lse: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """Causal attention over a paged prefix. Rows of no sequence are zero, or untouched in a given `out` or `lse`."""
    return _paged_attention.call(
        (q, k, v, k_cache, v_cache, block_table, q_start, seq_len, ctx_len, alibi_slopes, sinks, out, lse),
        (layout, scale, window, softcap, k_scale, v_scale, max_q_len, max_seq_len),
        variant,
    )[-2]


def kv_append(
    k: Array,
    v: Array,
    slots: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    layout: Layout = "split",
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    variant: str = "",
) -> None:
    """Writes new tokens into the caches."""
    _kv_append.call((k, v, slots, k_cache, v_cache), (layout, k_scale, v_scale), variant)


def encoder_attention(
    qkv: Array,
    lens: Array,
    *,
    scale: Optional[float] = None,
    window: int = 0,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """Bidirectional attention over a padded batch: [B, L, 3, H, D] to [B, L, H · D]."""
    return _encoder_attention.call((qkv, lens, out), (scale, window), variant)[-1]


def add_norm(
    x: Array,
    weight: Array,
    bias: Optional[Array] = None,
    *,
    residual: Optional[Array] = None,
    kind: Literal["layer", "rms"] = "layer",
    eps: float = 1e-5,
    out: Optional[Array] = None,
    variant: str = "",
) -> Array:
    """Adds `residual` into x, if there is one, and returns x normalised: in the call's half type, if it has one."""
    return _add_norm.call((x, residual, weight, bias, out), (kind, eps), variant)[-1]


def rope(
    q: Array,
    k: Array,
    cos: Array,
    sin: Array,
    positions: Optional[Array] = None,
    *,
    style: Literal["half", "interleaved"] = "half",
    variant: str = "",
) -> None:
    """Rotates q and k in place."""
    _rope.call((q, k, cos, sin, positions), (style,), variant)
