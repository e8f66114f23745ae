"""vLLM 0.6's prefix prefill."""

from typing import Optional

import torch
from torch import Tensor

from .. import Error, paged_attention


def _as_fp8(cache: Tensor) -> Tensor:
    """vLLM holds an fp8 cache as bytes: e4m3fn on CUDA, and e4m3fnuz on every ROCm card."""
    if cache.dtype != torch.uint8:
        return cache
    return cache.view(torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn)


def context_attention_fwd(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    kv_cache_dtype: str,
    k_cache: Tensor,
    v_cache: Tensor,
    b_loc: Tensor,
    b_start_loc: Tensor,
    b_seq_len: Tensor,
    b_ctx_len: Tensor,
    max_input_len: int,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    alibi_slopes: Optional[Tensor] = None,
    sliding_window: Optional[int] = None,
) -> None:
    """Writes `o`. As in vLLM, an fp8 cache may be bytes, and indices may be 64-bit."""
    if kv_cache_dtype in ("fp8", "fp8_e4m3"):
        k_cache, v_cache = _as_fp8(k_cache), _as_fp8(v_cache)
    elif kv_cache_dtype != "auto":
        raise Error(
            f'context_attention_fwd: kv_cache_dtype is "{kv_cache_dtype}"; it must be one of auto, fp8, fp8_e4m3'
        )
    elif k_cache.element_size() != 1:
        k_scale = v_scale = 1.0  # vLLM applies them by the cache's type, to fp8 alone.
    paged_attention(
        q,
        k_cache,
        v_cache,
        b_loc,
        b_start_loc[: len(b_seq_len)],  # It may also hold the last sequence's end.
        b_seq_len,
        b_ctx_len,
        k=k,
        v=v,
        alibi_slopes=alibi_slopes,
        window=max(sliding_window or 0, 0),
        k_scale=float(k_scale),
        v_scale=float(v_scale),
        max_q_len=max_input_len,
        out=o,
    )
