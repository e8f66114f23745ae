"""The peers of sample: FlashInfer, and PyTorch's sort."""

from collections.abc import Callable, Iterator

import torch
from peer import Peer, Setting, Shape, indices, normal
from torch import Tensor

TOP_P = 0.95


def peers(shape: Shape) -> Iterator[Peer]:
    rows, vocabulary, top_k = shape["b"], shape["vocab"], shape["top_k"]

    def setting(name: str, run: Callable[[Tensor], Tensor]) -> Setting:
        logits = normal(rows, vocabulary, deviation=4, dtype=torch.float32)

        def reference() -> Tensor:
            """Each peer draws in a way of its own, so its seeded tokens need only be among those that are kept."""
            tokens, (values, ids) = run(logits), logits.topk(top_k or vocabulary)
            p = values.double().softmax(-1)
            if not ((ids == tokens[:, None]) & (p.cumsum(-1) - p < TOP_P + 1e-4)).any(-1).all():
                raise ValueError("it drew a token that the filters drop")
            return tokens.float()

        return Setting(name, [logits], run, reference)

    def by_torch() -> Iterator[Setting]:
        noise = normal(rows, top_k or vocabulary, dtype=torch.float32).exponential_()

        def run(logits: Tensor) -> Tensor:
            values, ids = logits.topk(top_k) if top_k else logits.sort(descending=True)
            p = values.softmax(-1)
            p = p.masked_fill(p.cumsum(-1) - p >= TOP_P, 0)
            return ids.gather(1, (p / noise).argmax(-1, keepdim=True))[:, 0]

        yield setting("", run)

    def by_flashinfer() -> Iterator[Setting]:
        from flashinfer import sampling

        seeded = {"seed": indices([1]).long(), "offset": indices([0]).long()}

        def from_probabilities(logits: Tensor) -> Tensor:
            masked = sampling.top_k_mask_logits(logits, top_k) if top_k else logits
            return sampling.top_p_sampling_from_probs(sampling.softmax(masked), TOP_P, **seeded)

        yield setting("from_probs", from_probabilities)
        if top_k:
            yield setting("", lambda logits: sampling.top_k_top_p_sampling_from_logits(logits, top_k, TOP_P, **seeded))

    yield Peer("torch_eager", by_torch, compiles=False)
    yield Peer("flashinfer", by_flashinfer)
