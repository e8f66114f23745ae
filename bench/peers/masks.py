"""Attention under a mask, on [B, H, L, D]: the reference, and PyTorch's fused kernels."""

from collections.abc import Callable

import torch
from peer import DEVICE
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Sees = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""Whether a token sees a key, from (sequence, head, token, key)."""


def dense_mask(sees: Sees, batch: int, tokens: int, keys: int) -> Tensor:
    sequence, token, key = (torch.arange(count, device=DEVICE) for count in (batch, tokens, keys))
    return sees(sequence.view(-1, 1, 1, 1), sequence, token.view(-1, 1), key)


def exact(sees: Sees, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In f32, a head at a time. A token that sees no key gives zeros."""
    unseen = ~dense_mask(sees, q.shape[0], q.shape[2], k.shape[2]).view(-1, q.shape[2], k.shape[2])
    group = q.shape[1] // k.shape[1]

    def head(index: int) -> Tensor:
        scores = q[:, index].float() @ k[:, index // group].float().mT / q.shape[3] ** 0.5
        return scores.masked_fill_(unseen, -torch.inf).softmax(-1).nan_to_num_() @ v[:, index // group].float()

    return torch.stack([head(index) for index in range(q.shape[1])], 1)


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **mask: object) -> Tensor:
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] > k.shape[1], **mask)
