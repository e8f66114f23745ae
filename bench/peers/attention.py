"""The peers of attention. Only FlashAttention-3 reads pages; the others are given the same keys unpaged."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
from timer import Peer, compiled
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

HEADS, KV_HEADS, HEAD_SIZE, PAGE = 64, 8, 128, 16
ENCODER_HEADS, ENCODER_HEAD_SIZE = 12, 64

Sees = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Whether a token sees a key, from (sequence, head, token, key)."""


def dense_mask(sees: Sees, batch: int, tokens: int, keys: int) -> Tensor:
    sequences = torch.arange(batch).view(-1, 1, 1, 1)
    return sees(sequences, sequences, torch.arange(tokens).view(-1, 1), torch.arange(keys))


def exact(sees: Sees, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In f32, on [B, H, L, D], a head at a time."""
    mask = dense_mask(sees, q.shape[0], q.shape[2], k.shape[2]).view(-1, q.shape[2], k.shape[2])
    group = q.shape[1] // k.shape[1]

    def head(index: int) -> Tensor:
        scores = q[:, index].float() @ k[:, index // group].float().mT / q.shape[3] ** 0.5
        return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v[:, index // group].float()

    return torch.stack([head(index) for index in range(q.shape[1])], 1)


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **mask: object) -> Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] > k.shape[1], **mask)


def flash_attention_3(inputs: list[Tensor], window: int, reference: Callable[[], Tensor]) -> Iterator[Peer]:
    if importlib.util.find_spec("flash_attn_interface") is None:
        return
    attend = importlib.import_module("flash_attn_interface").flash_attn_with_kvcache
    q, k, v = (tensor.transpose(1, 2).contiguous() for tensor in inputs)
    batch, length = k.shape[:2]
    table = torch.randperm(batch * -(-length // PAGE), dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32)

    def in_pages(vectors: Tensor) -> Tensor:
        pages = torch.nn.functional.pad(vectors, (0, 0, 0, 0, 0, -length % PAGE)).view(-1, PAGE, KV_HEADS, HEAD_SIZE)
        return pages[table.flatten().argsort()]

    def run(*tensors: Tensor) -> Tensor:
        reach = (window - 1, 0) if window else (-1, -1)
        return attend(*tensors, cache_seqlens=lengths, page_table=table, causal=True, window_size=reach).transpose(1, 2)

    yield Peer("fa3_paged", [q, in_pages(k), in_pages(v)], run, reference)


def paged(shape: dict[str, int]) -> Iterator[Peer]:
    batch, prefix, tokens, window = shape["b"], shape["ctx"], shape["q"], shape["window"]
    if shape["split"]:
        return  # None reads that layout. Its twin in nhd has the peers.
    keys = prefix + tokens
    inputs = [torch.randn(batch, HEADS, tokens, HEAD_SIZE).half()]
    inputs += [torch.randn(batch, KV_HEADS, keys, HEAD_SIZE).half() for _ in "kv"]
    reach = window or keys

    def sees(_sequence: Tensor, _head: Tensor, token: Tensor, key: Tensor) -> Tensor:
        return (key <= prefix + token) & (prefix + token - key < reach)

    reference = partial(exact, sees, *inputs)
    yield from flash_attention_3(inputs, window, reference)
    blocks = create_block_mask(sees, None, None, tokens, keys, device=inputs[0].device)
    yield Peer("flex_unpaged", inputs, partial(compiled(flex_attention), block_mask=blocks, enable_gqa=True), reference)
    if window:
        return
    # One token sees every key. Over a prefix, cuDNN would turn the mask into a dense one.
    if tokens == 1 or prefix == 0:
        for name, backend in (("cudnn", SDPBackend.CUDNN_ATTENTION), ("flash", SDPBackend.FLASH_ATTENTION)):
            yield Peer(f"{name}_unpaged", inputs, partial(sdpa, backend, is_causal=tokens > 1), reference)
    else:
        flash = partial(sdpa, SDPBackend.FLASH_ATTENTION, attn_mask=causal_lower_right(tokens, keys))
        yield Peer("flash_unpaged", inputs, flash, reference)


def encoder(shape: dict[str, int]) -> Iterator[Peer]:
    length, reach = shape["l"], shape["window"] or shape["l"]
    lens = torch.tensor([length, length - 5, length // 2 + 3, 7]).clamp(0, length)
    inputs = [torch.randn(len(lens), ENCODER_HEADS, length, ENCODER_HEAD_SIZE).bfloat16() for _ in "qkv"]

    def sees(sequence: Tensor, _head: Tensor, token: Tensor, key: Tensor) -> Tensor:
        # A padding token sees itself, since peers differ on a row with no keys.
        live = (token < lens[sequence]) & (key < lens[sequence])
        return live & ((token - key).abs() <= reach) | (token == key)

    reference = partial(exact, sees, *inputs)
    blocks = create_block_mask(sees, len(lens), None, length, length, device=lens.device, BLOCK_SIZE=64)
    options = {"BLOCK_M": 64, "BLOCK_N": 64}
    yield Peer("flex", inputs, partial(compiled(flex_attention), block_mask=blocks, kernel_options=options), reference)
    mask = dense_mask(sees, len(lens), length, length)
    yield Peer("cudnn", inputs, partial(sdpa, SDPBackend.CUDNN_ATTENTION, attn_mask=mask), reference)
