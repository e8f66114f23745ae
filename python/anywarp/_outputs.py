"""Makes the outputs that a call leaves out, from its inputs and attributes.

Each must depend only on the inputs' types and shapes and on the attributes: the binding remembers what it made, and
does not ask again for a like call. Given bad inputs they make anything, so that the library can name the fault.
"""

from typing import Any

from ._frameworks import Array, empty, shape_of

Arrays = tuple[Array, ...]
Attributes = tuple[Any, ...]


def _product_shape(x: Array, w: Array, gated: bool) -> tuple[int, ...]:
    """Of x · wᵀ, where either may be a stack of matrices."""
    return shape_of(x)[:-1] + tuple(rows // 2 if gated else rows for rows in shape_of(w)[-2:-1])


def product(inputs: Arrays, attributes: Attributes) -> Arrays:
    x, w = inputs[:2]
    return (empty(x, _product_shape(x, w, len(attributes) > 2 and attributes[-1])),)


def gated_product(inputs: Arrays, _: Attributes) -> Arrays:
    x, w = inputs
    return (empty(x, _product_shape(x, w, True)),)


def fp8_product(inputs: Arrays, attributes: Attributes) -> Arrays:
    a, b = inputs[0], inputs[2]
    return (empty(a, _product_shape(a, b, attributes[-1]), "bfloat16"),)


def top_k(inputs: Arrays, attributes: Attributes) -> Arrays:
    x, count = inputs[0], attributes[1]
    shape = (*shape_of(x)[:-1], min(max(count, 0), 32))
    return empty(x, shape, "float32"), empty(x, shape, "int32")


def quantised_weight(inputs: Arrays, attributes: Attributes) -> Arrays:
    (w,), (bits, group_size) = inputs, attributes
    shape = shape_of(w)
    if bits == 4 and len(shape) == 2 and group_size > 0:
        groups = shape[0], -(-shape[1] // group_size)
        return empty(w, (shape[0], shape[1] // 2), "uint8"), empty(w, groups, "float32"), empty(w, groups, "uint8")
    return empty(w, shape, "int8"), empty(w, shape[:1], "float32")


def fp8_blocks(inputs: Arrays, attributes: Attributes) -> Arrays:
    (x,), (block_rows,) = inputs, attributes
    shape = shape_of(x)
    blocks = tuple(-(-size // block) for size, block in zip(shape[-2:], (max(block_rows, 1), 128)))
    return empty(x, shape, "float8_e4m3fn"), empty(x, shape[:-2] + blocks, "float32")


def fnuz_blocks(inputs: Arrays, _: Attributes) -> Arrays:
    b, b_scale = inputs
    return empty(b, dtype="float8_e4m3fnuz"), empty(b_scale)


def like_queries(inputs: Arrays, _: Attributes) -> Arrays:
    return (empty(inputs[0]),)


def joined_heads(inputs: Arrays, _: Attributes) -> Arrays:
    shape = shape_of(inputs[0])
    return (empty(inputs[0], (*shape[:2], shape[3] * shape[4]) if len(shape) == 5 else ()),)


def normalised(inputs: Arrays, _: Attributes) -> Arrays:
    """In the call's half type, if it has one."""
    halves = [own for own in inputs if getattr(getattr(own, "dtype", None), "itemsize", 0) == 2]
    return (empty(halves[0] if halves else inputs[0], shape_of(inputs[0])),)
