"""The peers of paged_attention on the serving suite's ragged batches: FlashAttention-3 from vLLM, and FlashInfer.

A server makes their plans once for all layers, so those are not timed.
"""

import importlib
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from attention import FP8, FP8_TOLERANCE, MOST_TOKENS_TO_SPLIT
from peer import DEVICE, Peer, Setting, Shape, indices, normal
from torch import Tensor

TABLE_TOKENS = 131072
WORKSPACE_BYTES = 512 << 20


def lengths_of(shape: Shape) -> list[tuple[int, int]]:
    """Each sequence's new tokens and keys, as in tests/conformance/ops/attention_served.cpp."""
    count, tokens, longest = shape["b"], shape["q"], shape["longest"]
    spreads = [
        lambda _: (tokens, shape["keys"]),
        lambda i: (tokens, round(100 * (longest / 100) ** (37 * i % count / (count - 1)))),
        lambda i: (tokens, longest if i == 31 else shape["keys"]),
        lambda i: (tokens * (i + 1),) * 2,
    ]
    chunks = [(shape["chunk"], 3 * shape["chunk"])] if shape["chunk"] else []
    return [*map(spreads[shape["spread"]], range(count)), *chunks]


def running(counts: Iterable[int]) -> Tensor:
    return indices(accumulate(counts, initial=0))


class Batch:
    """`inputs` are q and the caches, of which MLA has one. Pages behind the window are all page 0."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.page, self.window = shape, shape["page"], shape["window"]
        self.tokens, self.keys = map(list, zip(*lengths_of(shape)))
        self.first_keys = [max(n - q - self.window + 1, 0) if self.window else 0 for q, n in lengths_of(shape)]
        self.pages = [-(-keys // self.page) for keys in self.keys]
        live = [pages - first // self.page for pages, first in zip(self.pages, self.first_keys)]
        self.table = torch.zeros(len(live), TABLE_TOKENS // self.page, dtype=torch.int32, device=DEVICE)
        for row, pages, own in zip(self.table, self.pages, (torch.randperm(sum(live)) + 1).split(live)):
            row[pages - len(own) : pages] = own
        self.is_mla = shape["value_size"] != shape["head_size"]
        self.cache_type = FP8 if shape["fp8"] else torch.bfloat16
        kept = (sum(live) + 1, self.page, shape["kv_heads"], shape["head_size"])
        self.inputs = [normal(sum(self.tokens), shape["heads"], shape["head_size"])]
        self.inputs += [normal(*kept, dtype=self.cache_type) for _ in range(1 if self.is_mla else 2)]
        self.sinks = normal(shape["heads"], deviation=3) if shape["sinks"] else None
        self.scale = shape["head_size"] ** -0.5
        self.seq_len, self.cu_seqlens = indices(self.keys), running(self.tokens)
        self.reference = cache(self.exact)

    def exact(self) -> Tensor:
        results = []
        for b, queries in enumerate(self.inputs[0].float().split(self.tokens)):
            first, end = self.first_keys[b], self.keys[b]
            k, v = (
                own.view(torch.uint8)[self.table[b, : self.pages[b]]].view(own.dtype).flatten(0, 1)[first:end].float()
                for own in (self.inputs[1], self.inputs[-1])
            )
            positions = torch.arange(end - len(queries), end, device=DEVICE)
            for q, own in zip(queries.unflatten(1, (k.shape[1], -1)).split(512), positions.split(512)):
                back = (own[:, None] - torch.arange(first, end, device=DEVICE))[:, None, None]
                scores = torch.einsum("qhgd,khd->qhgk", q, k) * self.scale
                scores.masked_fill_((back < 0) | (back >= (self.window or end)), -torch.inf)
                if self.sinks is not None:
                    scores = torch.cat([scores, self.sinks.view(*q.shape[1:3], 1).expand(len(q), -1, -1, -1)], -1)
                results.append(torch.einsum("qhgk,khd->qhgd", scores.softmax(-1)[..., : len(k)], v).flatten(1, 2))
        return torch.cat(results)[..., : self.shape["value_size"]]

    def setting(self, name: str, run: Any) -> Setting:
        tolerance = FP8_TOLERANCE if self.shape["fp8"] else Setting.tolerance
        return Setting(name, self.inputs, run, self.reference, tolerance)

    def page_lists(self) -> tuple[Tensor, Tensor]:
        """FlashInfer's: where each sequence's pages start, and all the pages."""
        return running(self.pages), torch.cat([row[:pages] for row, pages in zip(self.table, self.pages)])


def fa3(shape: Shape) -> Iterator[Setting]:
    library = importlib.import_module("vllm.vllm_flash_attn")
    batch, size = Batch(shape), shape["value_size"]
    window = (batch.window - 1, 0) if batch.window else (-1, -1)
    common = {"cu_seqlens_q": batch.cu_seqlens, "causal": True, "window_size": window}
    bounds = {"max_seqlen_q": max(batch.tokens), "max_seqlen_k": max(batch.keys)}
    ones = torch.ones(len(batch.keys), shape["kv_heads"], device=DEVICE) if shape["fp8"] else None
    given = {"seqused_k": batch.seq_len, "block_table": batch.table, "softmax_scale": batch.scale, "s_aux": batch.sinks}
    given |= {"q_descale": ones, "k_descale": ones, "v_descale": ones, "fa_version": 3, **bounds, **common}

    def run(q: Tensor, *caches: Tensor, **setting: Any) -> Tensor:
        if not batch.is_mla:
            return library.flash_attn_varlen_func(q.to(batch.cache_type), *caches, **given, **setting)
        rotary, latent = caches[0][..., size:], caches[0][..., :size]
        return library.flash_attn_varlen_func(q[..., size:], rotary, latent, q_v=q[..., :size], **given, **setting)

    key_size = shape["head_size"] - size if batch.is_mla else size
    sizes = (len(batch.keys), *bounds.values(), shape["heads"], shape["kv_heads"], key_size, batch.seq_len)
    for splits in (0, 32) if sum(batch.tokens) <= MOST_TOKENS_TO_SPLIT else (0,):
        plan = library.get_scheduler_metadata(
            *sizes, qkv_dtype=batch.cache_type, headdim_v=size, page_size=batch.page, num_splits=splits, **common
        )
        yield batch.setting(f"splits{splits}.planned", partial(run, num_splits=splits, scheduler_metadata=plan))


def workspace() -> Tensor:
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=DEVICE)


def flashinfer(backend: str, shape: Shape) -> Iterator[Setting]:
    """Its decoding on tensor cores is this same kernel, without the causal mask."""
    library = importlib.import_module("flashinfer")
    batch, size = Batch(shape), shape["head_size"]
    if batch.sinks is None:
        wrapper, more = library.BatchPrefillWithPagedKVCacheWrapper(workspace(), backend=backend), []
    else:
        wrapper = library.BatchAttentionWithAttentionSinkWrapper(
            workspace(), backend=backend, head_dim_qk=size, head_dim_vo=size, window_left=batch.window - 1
        )
        more = [batch.sinks.float(), batch.scale]
    wrapper.plan(
        batch.cu_seqlens,
        *batch.page_lists(),
        (batch.seq_len - 1) % batch.page + 1,
        shape["heads"],
        shape["kv_heads"],
        size,
        batch.page,
        causal=max(batch.tokens) > 1 or batch.sinks is not None,
        window_left=batch.window - 1,
        q_data_type=torch.bfloat16,
        kv_data_type=batch.cache_type,
    )
    yield batch.setting("", lambda q, k, v: wrapper.run(q, (k, v), *more))


def flashinfer_xqa(shape: Shape) -> Iterator[Setting]:
    attend = importlib.import_module("flashinfer.decode").xqa_batch_decode_with_kv_cache
    batch = Batch(shape)
    given = (workspace(), batch.table[:, : max(batch.pages)].contiguous(), batch.seq_len, max(batch.keys), batch.scale)
    sinks = batch.sinks.float() if batch.sinks is not None else None
    yield batch.setting("", lambda q, k, v: attend(q, (k, v), *given, window_left=batch.window - 1, sinks=sinks))


def flashinfer_mla(backend: str, shape: Shape) -> Iterator[Setting]:
    wrapper = importlib.import_module("flashinfer.mla").BatchMLAPagedAttentionWrapper(workspace(), backend=backend)
    batch, sizes = Batch(shape), [shape["value_size"], shape["head_size"] - shape["value_size"]]
    pages = (batch.cu_seqlens, *batch.page_lists(), batch.seq_len)
    wrapper.plan(*pages, shape["heads"], *sizes, batch.page, True, batch.scale, torch.bfloat16, torch.bfloat16)
    yield batch.setting("", lambda q, keys: wrapper.run(*q.split(sizes, -1), *keys[:, :, 0].split(sizes, -1)))


def peers(shape: Shape) -> Iterator[Peer]:
    is_mla = shape["value_size"] != shape["head_size"]
    yield Peer("fa3_paged", partial(fa3, shape), compiles=False)
    for backend in ("fa2",) if shape["fp8"] else ("fa2", "fa3"):
        yield Peer(f"flashinfer_{backend}", partial(flashinfer_mla if is_mla else flashinfer, backend, shape))
    if shape["q"] == 1 and not shape["chunk"] and shape["page"] > 1 and not is_mla:
        yield Peer("flashinfer_xqa", partial(flashinfer_xqa, shape))
