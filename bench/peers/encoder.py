"""The peers of encoder_attention."""

from collections.abc import Iterator
from functools import cache, partial

from masks import Sees, dense_mask, exact, sdpa
from peer import DEVICE, Peer, Setting, Shape, compiled, indices, normal
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

BATCH, HEADS, HEAD_SIZE = 4, 12, 64


def problem(shape: Shape) -> tuple[list[Tensor], Sees]:
    length, window = shape["l"], shape["window"]
    lens = indices([length, length - 5, length // 2 + 3, 7]).clamp(0, length)

    def sees(sequence: Tensor, _head: Tensor, token: Tensor, key: Tensor) -> Tensor:
        live = (token < lens[sequence]) & (key < lens[sequence])
        return live & ((token - key).abs() <= window) if window else live

    return [normal(BATCH, HEADS, length, HEAD_SIZE) for _ in "qkv"], sees


def flex(shape: Shape) -> Iterator[Setting]:
    inputs, sees = problem(shape)
    reference = cache(partial(exact, sees, *inputs))
    for rows, keys in ((64, 64), (64, 128), (128, 64), (128, 128)):
        blocks = create_block_mask(sees, BATCH, None, shape["l"], shape["l"], device=DEVICE, BLOCK_SIZE=(rows, keys))
        run = partial(compiled(flex_attention), block_mask=blocks, kernel_options={"BLOCK_M": rows, "BLOCK_N": keys})
        yield Setting(f"{rows}x{keys}", inputs, run, reference)


def cudnn(shape: Shape) -> Iterator[Setting]:
    inputs, live = problem(shape)

    def sees(sequence: Tensor, head: Tensor, token: Tensor, key: Tensor) -> Tensor:
        # A padding token sees itself, since cuDNN does not define a row with no keys.
        return live(sequence, head, token, key) | (token == key)

    run = partial(sdpa, SDPBackend.CUDNN_ATTENTION, attn_mask=dense_mask(sees, BATCH, shape["l"], shape["l"]))
    yield Setting("", inputs, run, partial(exact, sees, *inputs))


def peers(shape: Shape) -> Iterator[Peer]:
    yield Peer("flex", partial(flex, shape))
    yield Peer("cudnn", partial(cudnn, shape))
