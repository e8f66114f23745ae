"""From an attention mask to the run of tokens that each sequence has, which is what the kernels take."""

from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from .. import Error


def live_runs(mask: Any) -> tuple[Tensor, Tensor]:
    """Each row's first token, and the place after its last."""
    if not torch.is_tensor(mask) or mask.dim() != 2:
        given = f"has shape {list(mask.shape)}" if torch.is_tensor(mask) else f"is a {type(mask).__name__}"
        raise Error(f"attention_mask {given}; anywarp takes only a padding mask, [batch, tokens]")
    live = mask != 0
    first = (live.cumsum(1) == 0).sum(1)
    end = first + live.sum(1)
    has_gap = (live & (torch.arange(live.shape[1], device=live.device) >= end[:, None])).any(1)
    if not is_tracing() and has_gap.any():
        raise Error(
            f"attention_mask has padding between the tokens of sequence {has_gap.nonzero()[0, 0]}; anywarp takes it "
            "only before or after them. To generate, set the tokeniser's padding_side to 'left'"
        )
    # A graph cannot wait for that check. There the attention refuses a negative first key, or on a GPU gives NaN.
    return first.masked_fill(has_gap, -1), end
