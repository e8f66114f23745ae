"""The peers of paged_attention. Only FlashAttention-3 reads pages; the yardsticks are given the same keys unpaged."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from masks import exact, sdpa
from peer import DEVICE, Peer, Setting, Shape, compiled, indices, normal
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

MODEL = {"heads": 64, "kv_heads": 8, "head_size": 128, "page": 16, "bf16": 0, "fp8": 0}
"""Where the shape does not say."""
FP8 = torch.float8_e4m3fn
FP8_TOLERANCE = 0.06
"""With an fp8 cache, FlashAttention-3 rounds the queries and the probabilities to fp8 too."""
MOST_TOKENS_TO_SPLIT = 1024
"""More fill the card without split-KV, and their partial results would take gigabytes."""


class Problem:
    """`inputs` are q, k and v as [B, H, L, D]. Pages behind the window are left out, as they are of our cache."""

    def __init__(self, shape: Shape) -> None:
        self.tokens, self.window, self.page = shape["q"], shape["window"], shape["page"]
        self.dropped_pages = max(shape["ctx"] - self.window + 1, 0) // self.page if self.window else 0
        self.prefix = shape["ctx"] - self.dropped_pages * self.page
        self.keys = self.prefix + self.tokens
        half = torch.bfloat16 if shape["bf16"] else torch.float16
        self.inputs = [normal(shape["b"], shape["heads"], self.tokens, shape["head_size"], dtype=half)]
        kept = (shape["b"], shape["kv_heads"], self.keys, shape["head_size"])
        self.inputs += [normal(*kept, dtype=FP8 if shape["fp8"] else half) for _ in "kv"]
        prefix, reach = self.prefix, self.window or self.keys

        def sees(_sequence: Tensor, _head: Tensor, token: Tensor, key: Tensor) -> Tensor:
            return (key <= prefix + token) & (prefix + token - key < reach)

        self.sees = sees
        self.reference = cache(partial(exact, sees, *self.inputs))

    def paged(self) -> list[Tensor]:
        """q [T, H, D], the caches in shuffled pages, and the block table."""
        q, k, v = (tensor.transpose(1, 2) for tensor in self.inputs)
        batch, count = len(q), -(-self.keys // self.page)
        order = torch.randperm(batch * count, dtype=torch.int32, device=DEVICE)

        def in_pages(vectors: Tensor) -> Tensor:
            padded = torch.nn.functional.pad(vectors.view(torch.uint8), (0, 0, 0, 0, 0, -self.keys % self.page))
            return padded.reshape(batch * count, self.page, *padded.shape[2:])[order.argsort()].view(vectors.dtype)

        table = torch.nn.functional.pad(order.view(batch, count), (self.dropped_pages, 0))
        return [q.flatten(0, 1).contiguous(), in_pages(k), in_pages(v), table]


def fa3_functions() -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Its attention and its scheduler: from its own package if that is installed, and otherwise from vLLM's wheel."""
    if importlib.util.find_spec("flash_attn_interface"):
        library = importlib.import_module("flash_attn_interface")
        return library.flash_attn_with_kvcache, library.get_scheduler_metadata
    library = importlib.import_module("vllm.vllm_flash_attn")

    def attend(q: Tensor, k: Tensor, v: Tensor, page_table: Tensor, cache_seqlens: Tensor, **more: Any) -> Tensor:
        paging = {
            "block_table": page_table,
            "seqused_k": cache_seqlens,
            "max_seqlen_k": page_table.shape[1] * k.shape[1],
        }
        return library.flash_attn_varlen_func(q, k, v, fa_version=3, **paging, **more)

    return attend, library.get_scheduler_metadata


def fa3(shape: Shape) -> Iterator[Setting]:
    """It always uses PDL between its own kernels, and always packs grouped queries on small pages.

    A server makes its schedule once for all layers, so with `planned` that is not timed.
    """
    attend, schedule = fa3_functions()
    problem = Problem(shape)
    inputs = problem.paged()
    batch, tokens, cache_type = shape["b"], shape["q"], inputs[1].dtype
    sizes = (batch, tokens, inputs[3].shape[1] * shape["page"], shape["heads"], shape["kv_heads"], shape["head_size"])
    common = {
        "cache_seqlens": indices([shape["ctx"] + tokens] * batch),
        "cu_seqlens_q": indices(range(0, (batch + 1) * tokens, tokens)),
        "causal": True,
        "window_size": (shape["window"] - 1, 0) if shape["window"] else (-1, -1),
    }

    def run(q: Tensor, k: Tensor, v: Tensor, table: Tensor, **setting: Any) -> Tensor:
        out = attend(q.to(cache_type), k, v, page_table=table, max_seqlen_q=tokens, **common, **setting)
        return out.unflatten(0, (batch, tokens)).transpose(1, 2)

    tolerance = FP8_TOLERANCE if shape["fp8"] else Setting.tolerance
    for splits in (0, 1, 2, 4, 8, 16, 32) if batch * tokens <= MOST_TOKENS_TO_SPLIT else (0, 1):
        plan = schedule(*sizes, qkv_dtype=cache_type, page_size=shape["page"], num_splits=splits, **common)
        for suffix, metadata in ((".planned", plan), ("", None)):
            call = partial(run, num_splits=splits, scheduler_metadata=metadata)
            yield Setting(f"splits{splits}{suffix}", inputs, call, problem.reference, tolerance)


def flex(shape: Shape) -> Iterator[Setting]:
    problem = Problem(shape)
    blocks = create_block_mask(problem.sees, None, None, problem.tokens, problem.keys, device=DEVICE)
    run = partial(compiled(flex_attention), block_mask=blocks, enable_gqa=True)
    yield Setting("", problem.inputs, run, problem.reference)


def fused(backend: SDPBackend, shape: Shape) -> Iterator[Setting]:
    problem = Problem(shape)
    if problem.tokens == 1 or problem.prefix == 0:
        run = partial(sdpa, backend, is_causal=problem.tokens > 1)
    else:
        run = partial(sdpa, backend, attn_mask=causal_lower_right(problem.tokens, problem.keys))
    yield Setting("", problem.inputs, run, problem.reference)


def peers(given: Shape) -> Iterator[Peer]:
    shape = {**MODEL, **given}
    if shape["split"]:
        return  # None reads that layout. Its twin in nhd has the peers.
    yield Peer("fa3_paged", partial(fa3, shape))
    if shape["fp8"]:
        return
    yield Peer("flex_unpaged", partial(flex, shape), yardstick=True)
    if shape["window"]:
        return
    yield Peer("flash_unpaged", partial(fused, SDPBackend.FLASH_ATTENTION, shape), yardstick=True)
    if shape["q"] == 1 or shape["ctx"] == 0:  # Over a prefix, cuDNN would turn the mask into a dense one.
        yield Peer("cudnn_unpaged", partial(fused, SDPBackend.CUDNN_ATTENTION, shape), yardstick=True)
