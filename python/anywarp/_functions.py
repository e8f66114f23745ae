"""The typed functions, as scripts/generate writes them from the operations in C++. Do not edit."""

from typing import Literal, Optional

from ._frameworks import Array
from ._operation import Operation

__all__ = ['quant_gemm', 'quant_gemm_topk', 'quantize_weight', 'quantize_fp8', 'fp8_gemm', 'fp8_gemm_contiguous',
    'fp8_gemm_masked', 'fp8_to_fnuz', 'paged_attention', 'encoder_attention', 'kv_append', 'linear', 'gated_linear',
    'add_norm', 'rope', 'rope_append', 'causal_conv', 'gated_delta', 'sample', 'moe_route', 'moe']

_quant_gemm = Operation('quant_gemm', 'x w scale zero? bias? channel_scale? perm? out!', 'int group_size',
    'bool constant_weights', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'perm': None,
    'activation': 'none', 'gated': False}, flattened_rank=2)
def quant_gemm(x: Array, w: Array, scale: Array, zero: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, perm: Optional[Array] = None, out: Optional[Array] = None,
        group_size: int = 0, constant_weights: bool = False, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh',
        'silu'] = 'none', gated: bool = False, variant: str = '') -> Array:
    """out = activation(x · ((w - zero) · scale · channel_scale)ᵀ + bias), for any M. Up to M = 64 the weights are read
    once. The accumulator is f32 and is converted once, after the activation; weights that are scaled by groups may be
    rounded to x's type first. K = 0 gives the activation of the bias. A plan takes any M up to the planned one.

    The type of w names the format. 4-bit values are packed two to a byte, even k in the low nibble.

    ```text
    format  w             scale                                              zero
    int8    i8  [N, K]    [N]; or [N, ⌈K/group_size⌉], of 32, 64 or 128      i8, as scale; 0 when absent
    int4    u8  [N, K/2]  the same                                           u8, as scale; 8 when absent
    fp8     fp8 [N, K]    [N]; or [⌈N/128⌉, ⌈K/128⌉]
    MXFP4   fp4 [N, K/2]  e8m0 [N, ⌈K/32⌉]
    NVFP4   fp4 [N, K/2]  fp8 [N, ⌈K/16⌉]; the tensor's own is channel_scale
    ```

    ## Arguments

    - `x`: [M, K], f16 or bf16.
    - `w`: By format.
    - `scale`: By format; f32 or x's type, except for fp4. Any strides.
    - `bias`: Optional. [N], f32 or x's type.
    - `out`: Output. [M, N], or [M, N/2] when gated; x's type or f32.
    - `zero`: Optional, by format. An int4 zero above 128 counts as 128.
    - `group_size=0`: With a two-dimensional scale. fp8 and fp4 need not be told theirs.
    - `constant_weights=False`: A promise that no earlier work which may still be running writes w, scale, zero,
      channel_scale or bias.
    - `channel_scale`: Optional. [N], f32. Any stride.
    - `perm`: Optional. [K], i32 or i64: column k of w meets x[:, perm[k]]. It takes one more launch, and up to 32 MiB
      of workspace. An entry out of range is an error on the host, and on a GPU makes the output NaN.
    - `activation='none'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `gated=False`: The first half of w's rows, activated, multiplies the second, as in `gated_linear`.

    Python returns `out`, which it makes unless it is given one. `x` may have more leading dimensions, which the outputs
    keep.

    ## Accuracy

    Each element is within its own rounding plus c · Σ|terms|, against the exact product with the dequantised weights.
    With one scale a row, c is 2⁻¹⁶. With groups, blocks or fp4 it is 2⁻⁹ in f16 and 2⁻⁷ in bf16. An activation
    multiplies the bound by up to 1.13, and a gated product has each factor's bound times the other factor. Tensor cores
    truncate, so a long sum of one sign may lose a further K · 2⁻²³ of the accumulator's largest magnitude.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster. Group-scaled 4-bit weights have a decode kernel too, for up to 16 tokens.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, w = torch.randn(4, 256).half(), torch.randn(96, 256)
    q, scale, zero = anywarp.quantize_weight(w, bits=4, group_size=128)
    out = anywarp.quant_gemm(x, q, scale, zero, group_size=128)
    exact = x.float() @ w.T
    assert (out - exact).norm() < 0.12 * exact.norm()  # What 4 bits lose.
    ```
    """
    return _quant_gemm.call((x, w, scale, zero, bias, channel_scale, perm, out), (group_size, constant_weights,
        activation, gated), variant)[7]

_quant_gemm_topk = Operation('quant_gemm_topk', 'x w scale zero? bias? channel_scale? perm? values! indices!',
    'int group_size', 'int top_k', 'bool constant_weights', outputs=2, later={'channel_scale': None, 'perm': None},
    flattened_rank=2)
def quant_gemm_topk(x: Array, w: Array, scale: Array, zero: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, perm: Optional[Array] = None, group_size: int = 0, top_k: int = 1,
        constant_weights: bool = False, variant: str = '') -> tuple[Array, Array]:
    """The `top_k` largest of each row of `quant_gemm`'s output, which is never written: largest first, NaN before all, and
    ties to the lower index. A plan takes any M up to the planned one. Its workspace is at most N + 8200 bytes a token,
    besides what `perm` takes.

    ## Arguments

    - `x`: [M, K], f16 or bf16.
    - `w`: By format, as in `quant_gemm`.
    - `scale`: By format, as in `quant_gemm`; f32 or x's type, except for fp4. Any strides.
    - `bias`: Optional. [N], f32 or x's type.
    - `zero`: Optional, by format, as in `quant_gemm`. An int4 zero above 128 counts as 128.
    - `values`: Output. [M, top_k], f32.
    - `indices`: Output. [M, top_k], i32 or i64.
    - `group_size=0`: With a two-dimensional scale. fp8 and fp4 need not be told theirs.
    - `top_k=1`: 1 to 32, and at most N.
    - `constant_weights=False`: A promise that no earlier work which may still be running writes w, scale, zero,
      channel_scale or bias.
    - `channel_scale`: Optional. [N], f32. Any stride.
    - `perm`: Optional. [K], i32 or i64: column k of w meets x[:, perm[k]]. It takes one more launch, and up to 32 MiB
      of workspace. An entry out of range is an error on the host, and on a GPU makes the output NaN.

    Python makes and returns `values`, `indices`. `x` may have more leading dimensions, which the outputs keep.

    ## Accuracy

    Each value is within the largest bound that `quant_gemm` has in its row. Two logits may change places only if they
    are unequal and within twice that bound.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x = torch.randn(2, 64).half()
    lm_head, scale = anywarp.quantize_weight(torch.randn(1000, 64))
    values, indices = anywarp.quant_gemm_topk(x, lm_head, scale, top_k=5)
    expected = (x.float() @ lm_head.float().T * scale).topk(5)
    torch.testing.assert_close(values, expected.values)
    assert indices.tolist() == expected.indices.tolist()
    ```
    """
    tensors = _quant_gemm_topk.call((x, w, scale, zero, bias, channel_scale, perm, None, None), (group_size, top_k,
        constant_weights), variant)
    return tensors[-2], tensors[-1]

_quantize_weight = Operation('quantize_weight', 'w q! scale! zero?! channel_scale?!', 'int bits', 'int group_size',
    'str format', outputs=4, later={'format': 'int', 'channel_scale': None})
def quantize_weight(w: Array, *, bits: int = 8, group_size: int = 0, format: Literal['int', 'mxfp4', 'nvfp4'] = 'int',
        variant: str = '') -> tuple[Array, ...]:
    """Makes the weights and scales of `quant_gemm`. Each step is in f32, and every rounding is to the nearest, ties to
    even. amax is the largest magnitude, and a row's last group may be partial.

    ```text
    8 bits, by rows     scale = max(amax / 127, 1e-12)
                        q = round(w / scale), which lies within ±127
    4 bits, by groups   scale = max((hi - lo) / 15, 1e-12), where the extremes lo and hi are widened to include 0
                        zero = round(-lo / scale)
                        q = clamp(round(w / scale) + zero, 0, 15)
    MXFP4, by 32        scale = 2^max(⌊log2 amax⌋ - 2, -127), as in the OCP MX specification
                        q = e2m1(w / scale)
    NVFP4, by 16        channel_scale = max(amax of the tensor / (6 · 448), 1e-12) in every row, as in NVIDIA's recipe
                        scale = e4m3(clamp(amax / (6 · channel_scale), 2^-9, 448))
                        q = e2m1(w / (scale · channel_scale))
    ```

    e2m1 saturates at ±6 and keeps the sign, so what is negative and rounds to zero is -0. A row or group of zeros gets
    the least scale. One that holds a NaN or an infinity gets codes of 0 and a scale that is not finite (NaN for fp4),
    so its row of the product is NaN. NVFP4 leaves such groups out of the tensor's amax, and no other row is affected.

    ## Arguments

    - `w`: [N, K], f16, bf16 or f32.
    - `q`: Output. [N, K], i8; or [N, K/2], u8 or fp4.
    - `scale`: Output. [N], or [N, ⌈K/group_size⌉]; f32, or e8m0 (MXFP4) or fp8 (NVFP4). Any strides.
    - `bits=8`: Of an integer: 8 or 4.
    - `zero`: Output, for 4-bit integers. As scale, u8.
    - `group_size=0`: For 4-bit integers: 32, 64 or 128. fp4 need not be told its own.
    - `format='int'`: One of `int`, `mxfp4`, `nvfp4`. By name: "int", "mxfp4" and "nvfp4".
    - `channel_scale`: Output, for NVFP4. [N], f32. Any stride.

    Python makes and returns `q`, `scale`, `zero`, `channel_scale`, as far as the call has them.

    ## Accuracy

    Every tier gives exactly the bits of the definition above.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    w = torch.randn(96, 256)
    q, scale = anywarp.quantize_weight(w)  # int8, with one scale a row.
    assert ((q * scale[:, None] - w).abs() <= 0.501 * scale[:, None]).all()
    q, scale, zero = anywarp.quantize_weight(w, bits=4, group_size=128)
    assert q.shape == (96, 128) and scale.shape == zero.shape == (96, 2)
    ```
    """
    tensors = _quantize_weight.call((w, None, None, None, None), (bits, group_size, format), variant)
    return tuple([own for own in tensors[-4:] if own is not None])

_quantize_fp8 = Operation('quantize_fp8', 'x q! scale!', 'int block_rows', outputs=2, flattened_rank=3)
def quantize_fp8(x: Array, *, block_rows: int = 1, variant: str = '') -> tuple[Array, Array]:
    """Makes the operands and scales of the fp8 GEMMs, by blocks of `block_rows` x 128; edge blocks are partial. In f32,
    with m = max(amax(block), 1e-4): q = round(x · (448 / m)), saturating, and scale = m / 448. A block that holds a NaN
    becomes NaN. A plan takes fewer rows than it was made for, or fewer groups where there are groups.

    ## Arguments

    - `x`: [R, C] or [G, R, C]; f16, bf16 or f32.
    - `q`: Output. As x, fp8.
    - `scale`: Output. [⌈R/block_rows⌉, ⌈C/128⌉], after G if x has it; f32. Any strides.
    - `block_rows=1`: 1 for tokens, 128 for weights.

    Python makes and returns `q`, `scale`. `x` may have more leading dimensions, which the outputs keep.

    ## Accuracy

    Every tier gives exactly the bits of the definition above.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x = torch.randn(4, 256)
    q, scale = anywarp.quantize_fp8(x)
    torch.testing.assert_close(q.float() * scale.repeat_interleave(128, 1), x, rtol=2**-4, atol=1e-4)
    ```
    """
    tensors = _quantize_fp8.call((x, None, None), (block_rows,), variant)
    return tensors[-2], tensors[-1]

_fp8_gemm = Operation('fp8_gemm', 'a a_scale b b_scale? channel_scale? bias? out!', 'bool constant_weights',
    'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None, 'activation': 'none',
    'gated': False}, flattened_rank=2)
def fp8_gemm(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, bias: Optional[Array] = None, *,
        channel_scale: Optional[Array] = None, out: Optional[Array] = None, constant_weights: bool = False,
        activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none', gated: bool = False,
        variant: str = '') -> Array:
    """out = a · bᵀ, with a scale for each 1 x 128 of a and 128 x 128 of b.

    Block-scaled fp8 products. With b the 128-wide blocks of K, partial ones included:

    ```text
    sum[i, j] = Σ_b a_scale[i, b] · b_scale[j / 128, b] · Σ_{k in b} a[i, k] · b[j, k]
    out[i, j] = activation(sum[i, j] · channel_scale[j] + bias[j])
    ```

    With channel_scale, b_scale is optional: that is a per-channel or, at stride 0, a per-tensor checkpoint. With
    `gated` the first half of b's rows, activated, multiplies the second, as in `gated_linear`, and out has N/2 columns.

    Scales are f32 with any strides, so a_scale may be row-major or column-major. out is f16, bf16 or f32. On cdna3, a
    and b may each be fp8_fnuz. A plan takes any M up to the planned one. Indices are read on the device, so a captured
    graph replays with new ones.

    ## Arguments

    - `a`: [M, K], fp8.
    - `a_scale`: [M, ⌈K/128⌉].
    - `b`: [N, K], fp8.
    - `b_scale`: [⌈N/128⌉, ⌈K/128⌉].
    - `out`: Output. [M, N].
    - `constant_weights=False`: A promise that no earlier work which may still be running writes b, b_scale,
      channel_scale or bias.
    - `channel_scale`: Optional. [N].
    - `bias`: Optional. [N], f32 or half.
    - `activation='none'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `gated=False`

    Python returns `out`, which it makes unless it is given one. `a` may have more leading dimensions, which the outputs
    keep.

    ## Accuracy

    Each element is within its own rounding plus 2⁻¹⁰ · Σ|terms|, against the exact product of the quantised operands.
    An activation multiplies the bound by up to 1.13, and a gated product has each factor's bound times the other
    factor. Hopper's fp8 MMA is promoted to f32 every 128 terms, so a sum of one sign may lose a further 2⁻⁶ of itself.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.
    - `native` on cdna3: a K that is a multiple of 16, with rows of a and b that start on 16 bytes.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, w = torch.randn(4, 256), torch.randn(192, 256)
    out = anywarp.fp8_gemm(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128))
    assert (out - x @ w.T).norm() < 0.05 * (x @ w.T).norm()  # What fp8 loses.
    ```
    """
    return _fp8_gemm.call((a, a_scale, b, b_scale, channel_scale, bias, out), (constant_weights, activation, gated),
        variant)[6]

_fp8_gemm_contiguous = Operation('fp8_gemm_contiguous', 'a a_scale b b_scale? m_indices channel_scale? bias? out!',
    'int alignment', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None,
    'activation': 'none', 'gated': False}, flattened_rank=2, skips_rows=True)
def fp8_gemm_contiguous(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, m_indices: Array = None,
        bias: Optional[Array] = None, *, channel_scale: Optional[Array] = None, out: Optional[Array] = None,
        alignment: int = 1, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none',
        gated: bool = False, variant: str = '') -> Array:
    """Each row has its own group's weights. A group is one unbroken run of rows, of any size, and groups come in any
    order. A row with a negative index is padding: its input is dead and its output untouched. An index of G or more is
    an error on the host, and on a GPU makes its row NaN.

    Block-scaled fp8 products. With b the 128-wide blocks of K, partial ones included:

    ```text
    sum[i, j] = Σ_b a_scale[i, b] · b_scale[j / 128, b] · Σ_{k in b} a[i, k] · b[j, k]
    out[i, j] = activation(sum[i, j] · channel_scale[j] + bias[j])
    ```

    With channel_scale, b_scale is optional: that is a per-channel or, at stride 0, a per-tensor checkpoint. With
    `gated` the first half of b's rows, activated, multiplies the second, as in `gated_linear`, and out has N/2 columns.

    Scales are f32 with any strides, so a_scale may be row-major or column-major. out is f16, bf16 or f32. On cdna3, a
    and b may each be fp8_fnuz. A plan takes any M up to the planned one. Indices are read on the device, so a captured
    graph replays with new ones.

    ## Arguments

    - `a`: [M, K], fp8.
    - `a_scale`: [M, ⌈K/128⌉].
    - `b`: [G, N, K], fp8.
    - `b_scale`: [G, ⌈N/128⌉, ⌈K/128⌉].
    - `m_indices`: [M], i32 or i64.
    - `out`: Output. [M, N].
    - `alignment=1`: A promise that each group starts at a multiple of this. Padding slows small groups.
    - `channel_scale`, `bias`: Optional. [G, N], or [N] for all groups.
    - `activation='none'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `gated=False`

    Python returns `out`, which it makes unless it is given one. Padding rows are zero, or untouched in an output that
    is given. `a` may have more leading dimensions, which the outputs keep.

    ## Accuracy

    Each element is within its own rounding plus 2⁻¹⁰ · Σ|terms|, against the exact product of the quantised operands.
    An activation multiplies the bound by up to 1.13, and a gated product has each factor's bound times the other
    factor. Hopper's fp8 MMA is promoted to f32 every 128 terms, so a sum of one sign may lose a further 2⁻⁶ of itself.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.
    - `native` on cdna3: a K that is a multiple of 16, with rows of a and b that start on 16 bytes.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, w = torch.randn(4, 256), torch.randn(2, 128, 256)
    groups = torch.tensor([1, 1, 0, -1])  # The last row is padding.
    out = anywarp.fp8_gemm_contiguous(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128), groups)
    exact = torch.cat([x[:2] @ w[1].T, x[2:3] @ w[0].T])
    assert (out[:3] - exact).norm() < 0.05 * exact.norm() and not out[3].any()
    ```
    """
    return _fp8_gemm_contiguous.call((a, a_scale, b, b_scale, m_indices, channel_scale, bias, out), (alignment,
        activation, gated), variant)[7]

_fp8_gemm_masked = Operation('fp8_gemm_masked', 'a a_scale b b_scale? masked_m channel_scale? bias? out!',
    'SymInt expected_m', 'str activation', 'bool gated', outputs=1, later={'channel_scale': None, 'bias': None,
    'activation': 'none', 'gated': False}, skips_rows=True)
def fp8_gemm_masked(a: Array, a_scale: Array, b: Array, b_scale: Optional[Array] = None, masked_m: Array = None,
        bias: Optional[Array] = None, *, channel_scale: Optional[Array] = None, out: Optional[Array] = None,
        expected_m: int = 0, activation: Literal['none', 'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none',
        gated: bool = False, variant: str = '') -> Array:
    """Group g has masked_m[g] live rows; the others are dead and untouched. A count outside 0 to M is an error on the
    host, and on a GPU makes all the group's rows NaN.

    Block-scaled fp8 products. With b the 128-wide blocks of K, partial ones included:

    ```text
    sum[i, j] = Σ_b a_scale[i, b] · b_scale[j / 128, b] · Σ_{k in b} a[i, k] · b[j, k]
    out[i, j] = activation(sum[i, j] · channel_scale[j] + bias[j])
    ```

    With channel_scale, b_scale is optional: that is a per-channel or, at stride 0, a per-tensor checkpoint. With
    `gated` the first half of b's rows, activated, multiplies the second, as in `gated_linear`, and out has N/2 columns.

    Scales are f32 with any strides, so a_scale may be row-major or column-major. out is f16, bf16 or f32. On cdna3, a
    and b may each be fp8_fnuz. A plan takes any M up to the planned one. Indices are read on the device, so a captured
    graph replays with new ones.

    ## Arguments

    - `a`: [G, M, K], fp8.
    - `a_scale`: [G, M, ⌈K/128⌉].
    - `b`: [G, N, K], fp8.
    - `b_scale`: [G, ⌈N/128⌉, ⌈K/128⌉].
    - `masked_m`: [G], i32 or i64.
    - `out`: Output. [G, M, N].
    - `expected_m=0`: The usual count of live rows, as a hint for speed alone. 0 means M.
    - `channel_scale`, `bias`: Optional. [G, N], or [N] for all groups.
    - `activation='none'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `gated=False`

    Python returns `out`, which it makes unless it is given one. Padding rows are zero, or untouched in an output that
    is given.

    ## Accuracy

    Each element is within its own rounding plus 2⁻¹⁰ · Σ|terms|, against the exact product of the quantised operands.
    An activation multiplies the bound by up to 1.13, and a gated product has each factor's bound times the other
    factor. Hopper's fp8 MMA is promoted to f32 every 128 terms, so a sum of one sign may lose a further 2⁻⁶ of itself.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.
    - `native` on cdna3: a K that is a multiple of 16, with rows of a and b that start on 16 bytes.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, w = torch.randn(2, 8, 256), torch.randn(2, 128, 256)
    live_rows = torch.tensor([8, 3])
    out = anywarp.fp8_gemm_masked(*anywarp.quantize_fp8(x), *anywarp.quantize_fp8(w, block_rows=128), live_rows)
    exact = x @ w.mT
    exact[1, 3:] = 0
    assert (out - exact).norm() < 0.05 * exact.norm()
    ```
    """
    return _fp8_gemm_masked.call((a, a_scale, b, b_scale, masked_m, channel_scale, bias, out), (expected_m, activation,
        gated), variant)[7]

_fp8_to_fnuz = Operation('fp8_to_fnuz', 'b b_scale q! scale!', outputs=2)
def fp8_to_fnuz(b: Array, b_scale: Array, *, variant: str = '') -> tuple[Array, Array]:
    """Converts block-scaled weights, once, to the e4m3fnuz that cdna3 multiplies without mending. It is exact: each byte
    keeps half its value, and each scale doubles.

    ## Arguments

    - `b`: [N, K] or [G, N, K], fp8.
    - `b_scale`: [⌈N/128⌉, ⌈K/128⌉], after G if b has it; f32. Any strides.
    - `q`: Output. As b, fp8_fnuz.
    - `scale`: Output. As b_scale.

    Python makes and returns `q`, `scale`.

    ## Accuracy

    Every tier gives exactly the bits of the definition above.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    b, b_scale = anywarp.quantize_fp8(torch.randn(128, 128), block_rows=128)
    q, scale = anywarp.fp8_to_fnuz(b, b_scale)
    assert q.dtype == torch.float8_e4m3fnuz and torch.equal(q.float() * scale, b.float() * b_scale)
    ```
    """
    tensors = _fp8_to_fnuz.call((b, b_scale, None, None), (), variant)
    return tensors[-2], tensors[-1]

_paged_attention = Operation('paged_attention',
    'q k? v? k_cache v_cache block_table q_start? seq_len ctx_len? alibi_slopes? sinks? cu_seqlens? first_key? k_scales? v_scales? gate? out! lse?!',
    'str layout', 'float? scale', 'int window', 'float softcap', 'float k_scale', 'float v_scale', 'SymInt max_q_len',
    'SymInt max_seq_len', 'bool causal', outputs=2, later={'cu_seqlens': None, 'first_key': None, 'k_scales': None,
    'v_scales': None, 'gate': None, 'causal': True}, skips_rows=True)
def paged_attention(q: Array, k_cache: Array, v_cache: Array, block_table: Array, q_start: Optional[Array] = None,
        seq_len: Array = None, ctx_len: Optional[Array] = None, *, k: Optional[Array] = None, v: Optional[Array] = None,
        alibi_slopes: Optional[Array] = None, sinks: Optional[Array] = None, cu_seqlens: Optional[Array] = None,
        first_key: Optional[Array] = None, k_scales: Optional[Array] = None, v_scales: Optional[Array] = None,
        gate: Optional[Array] = None, out: Optional[Array] = None, lse: Optional[Array] = None, layout: Literal['split',
        'nhd', 'hnd'] = 'split', scale: Optional[float] = None, window: int = 0, softcap: float = 0.0,
        k_scale: float = 1.0, v_scale: float = 1.0, max_q_len: int = 0, max_seq_len: int = 0, causal: bool = True,
        variant: str = '') -> Array:
    """Causal attention of each sequence's new tokens over its cached prefix and themselves: prefill, chunked prefill,
    verification and decode, mixed in one batch. The cache is never written.

    New token i has position p = ctx_len + i. It sees key j when j <= p and, with a window, p - j < window. The score is
    s = scale · q·k, then softcap · tanh(s / softcap), then plus slope · (j - p). A sink is one more logit in the
    denominator. A token that sees no key gives zeros. Slots and table entries that no token sees may hold anything, and
    rows of no sequence are untouched.

    The lengths are read on the device, and sequences may not share rows of q. A length or a live page id that is out of
    range is an error on the host. On a GPU the rows that depend on it become NaN, as may others of that sequence alone.
    A sequence may have 2^30 tokens. A plan takes any T and B up to the planned ones, and any hints.

    ## Arguments

    - `q`: [T, Hq, D], f16 or bf16. Hq is a multiple of Hkv, and D a multiple of 8 up to 576.
    - `k`: Optional. [T, Hkv, D]: the new tokens. Without it they are already in the cache.
    - `v`: With k. [T, Hkv, Dv].
    - `k_cache`: As `layout` says, in q's type, fp8 or fp8_fnuz.
    - `v_cache`: In k_cache's type. Its size Dv is a multiple of 8 up to 512. It may be a view of k_cache.
    - `block_table`: [B, max pages], i32 or i64. Sequences may share pages.
    - `q_start`: Unless cu_seqlens is given. [B], i32 or i64: each sequence's first row of q.
    - `seq_len`: [B], i32 or i64: its prefix and new tokens.
    - `ctx_len`: With q_start. [B], i32 or i64: its prefix.
    - `alibi_slopes`: Optional. [Hq], f32 or q's type.
    - `sinks`: Optional. [Hq], f32 or q's type.
    - `out`: Output. [T, Hq, Dv], in q's type.
    - `lse`: Optional output. [T, Hq], f32: the natural log of the softmax's denominator.
    - `layout='split'`: One of `split`, `nhd`, `hnd`. How a paged cache holds P pages of `page` tokens, each with Hkv
      heads of D elements. `split`: Keys [P, Hkv, D / x, page, x], where x elements are 16 bytes. Values [P, Hkv, D,
      page]. `nhd`: Both [P, page, Hkv, D]. `hnd`: Both [P, Hkv, page, D].
    - `scale=None`: 1 / sqrt(D) when absent.
    - `window=0`: 0 for none.
    - `softcap=0.0`: 0 for none.
    - `k_scale=1.0`: Multiplies an fp8 cache's keys.
    - `v_scale=1.0`: Multiplies its values.
    - `max_q_len=0`: A hint for speed alone: the most new tokens of a sequence; 0 for T.
    - `max_seq_len=0`: Another: the largest seq_len; 0 for all that the table holds.
    - `cu_seqlens`: In place of q_start and ctx_len. [B + 1], i32 or i64: the running total of new tokens.
    - `first_key`: Optional. [B], i32 or i64: keys before it are dead, as with left padding.
    - `k_scales`: Optional, in place of k_scale. [1] or [Hkv], f32.
    - `v_scales`: Optional, in place of v_scale.
    - `gate`: Optional. As out, which is multiplied by its sigmoid.
    - `causal=True`: Without it a token sees all seq_len keys, within |p - j| < window.

    Python returns `out`, which it makes unless it is given one. Padding rows are zero, or untouched in an output that
    is given.

    ## Accuracy

    The softmax and the accumulator are f32, and the probabilities are rounded to half for their MMA. Each element is
    within its own rounding plus c · Σ|probability · value|, with c = 2⁻⁹ in f16 and 2⁻⁷ in bf16. Tensor cores truncate,
    so a long sum of one sign may lose a further K · 2⁻²³ of the accumulator's largest magnitude. K counts the keys.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: rows that ascend in steps of 16 bytes, with head sizes of 64 or 128 in any layout. In `nhd`
      and `hnd` it also takes 256, MLA, pages that are no multiple of 16, and an e4m3fn cache that holds the new tokens.
      GQA's query heads share one read of the cache, and long sequences use split-KV.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    # One decode step with GQA: 8 query heads, 2 KV heads, and 20 keys in pages 3 and 1.
    q = torch.randn(1, 8, 64).half()
    k_cache, v_cache = torch.randn(2, 4, 16, 2, 64).half()
    table, seq_len, cu_seqlens = torch.tensor([[3, 1]]), torch.tensor([20]), torch.tensor([0, 1])
    out = anywarp.paged_attention(q, k_cache, v_cache, table, seq_len=seq_len, cu_seqlens=cu_seqlens, layout="nhd")
    k, v = (cache[table[0]].flatten(0, 1)[:20].repeat_interleave(4, 1).float() for cache in (k_cache, v_cache))
    probabilities = (torch.einsum("thd,jhd->thj", q.float(), k) / 64**0.5).softmax(-1)
    torch.testing.assert_close(out.float(), torch.einsum("thj,jhd->thd", probabilities, v), rtol=0, atol=4e-3)
    ```
    """
    return _paged_attention.call((q, k, v, k_cache, v_cache, block_table, q_start, seq_len, ctx_len, alibi_slopes,
        sinks, cu_seqlens, first_key, k_scales, v_scales, gate, out, lse), (layout, scale, window, softcap, k_scale,
        v_scale, max_q_len, max_seq_len, causal), variant)[16]

_encoder_attention = Operation('encoder_attention', 'qkv lens out!', 'float? scale', 'int window', outputs=1)
def encoder_attention(qkv: Array, lens: Array, *, out: Optional[Array] = None, scale: Optional[float] = None,
        window: int = 0, variant: str = '') -> Array:
    """Bidirectional attention over a padded batch. Token i sees key j when j < lens[b] and, with a window, |i - j| <=
    window. Rows from lens[b] on may hold anything in qkv, and are zero in out. A length outside 0 to L is an error on
    the host, and on a GPU makes all its sequence's rows NaN. A plan takes any B up to the planned one.

    ## Arguments

    - `qkv`: [B, L, 3, H, D], f16 or bf16. L is at most 2^30, and D a multiple of 8 up to 512.
    - `lens`: [B], i32 or i64.
    - `out`: Output. [B, L, H · D], in qkv's type.
    - `scale=None`: 1 / sqrt(D) when absent.
    - `window=0`: 0 for none.

    Python returns `out`, which it makes unless it is given one.

    ## Accuracy

    The softmax and the accumulator are f32, and the probabilities are rounded to half for their MMA. Each element is
    within its own rounding plus c · Σ|probability · value|, with c = 2⁻⁹ in f16 and 2⁻⁷ in bf16. Tensor cores truncate,
    so a long sum of one sign may lose a further K · 2⁻²³ of the accumulator's largest magnitude. K counts the keys.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: rows that ascend in steps of 16 bytes, with head sizes of 64, 128 or 256.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    qkv = torch.randn(2, 16, 3, 4, 64).half()
    out = anywarp.encoder_attention(qkv, torch.tensor([16, 10]))
    q, k, v = qkv[1, :10].float().permute(1, 2, 0, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
    torch.testing.assert_close(out[1, :10].float(), expected, rtol=0, atol=4e-3)
    ```
    """
    return _encoder_attention.call((qkv, lens, out), (scale, window), variant)[2]

_kv_append = Operation('kv_append', 'k v slots k_cache! v_cache! k_scales? v_scales?', 'str layout', 'float k_scale',
    'float v_scale', later={'k_scales': None, 'v_scales': None})
def kv_append(k: Array, v: Array, slots: Array, k_cache: Array, v_cache: Array, *, k_scales: Optional[Array] = None,
        v_scales: Optional[Array] = None, layout: Literal['split', 'nhd', 'hnd'] = 'split', k_scale: float = 1.0,
        v_scale: float = 1.0, variant: str = '') -> None:
    """Writes new tokens into a paged cache. For an fp8 cache it divides by the scales, and saturates. A negative slot is
    skipped. One past the cache, or one given twice, is an error on the host. On a GPU the former has nowhere to go, and
    attention over its page gives NaN; `validate` names either. A plan takes any T up to the planned one.

    ## Arguments

    - `k`: [T, Hkv, D], f16 or bf16. D is a multiple of 8 up to 576.
    - `v`: [T, Hkv, Dv], in k's type. Dv is a multiple of 8 up to 512.
    - `slots`: [T], i32 or i64: page · page size + offset.
    - `k_cache`: Updated. As `layout` says, in k's type, fp8 or fp8_fnuz.
    - `v_cache`: Updated. In k_cache's type. If it is a view of each key's first Dv elements, v is dead.
    - `layout='split'`: One of `split`, `nhd`, `hnd`. How a paged cache holds P pages of `page` tokens, each with Hkv
      heads of D elements. `split`: Keys [P, Hkv, D / x, page, x], where x elements are 16 bytes. Values [P, Hkv, D,
      page]. `nhd`: Both [P, page, Hkv, D]. `hnd`: Both [P, Hkv, page, D].
    - `k_scale=1.0`
    - `v_scale=1.0`
    - `k_scales`: Optional, in place of k_scale. [1] or [Hkv], f32.
    - `v_scales`: Optional, in place of v_scale.

    Python returns None.

    ## Accuracy

    Every tier gives exactly the bits of the definition above.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    k, v = torch.randn(2, 2, 2, 64).half()
    k_cache, v_cache = torch.zeros(2, 4, 16, 2, 64).half()
    anywarp.kv_append(k, v, torch.tensor([3 * 16 + 15, 1 * 16]), k_cache, v_cache, layout="nhd")
    assert torch.equal(k_cache[3, 15], k[0]) and torch.equal(v_cache[1, 0], v[1])
    ```
    """
    _kv_append.call((k, v, slots, k_cache, v_cache, k_scales, v_scales), (layout, k_scale, v_scale), variant)

_linear = Operation('linear', 'x w bias? out!', 'str activation', 'bool constant_weights', outputs=1, flattened_rank=2)
def linear(x: Array, w: Array, bias: Optional[Array] = None, *, out: Optional[Array] = None, activation: Literal['none',
        'relu', 'gelu', 'gelu_tanh', 'silu'] = 'none', constant_weights: bool = False, variant: str = '') -> Array:
    """out = activation(x · wᵀ + bias), in one launch. The accumulator is f32, and is converted after the activation. A
    plan takes any M up to the planned one.

    ## Arguments

    - `x`: [M, K], f16 or bf16.
    - `w`: [N, K], in x's type.
    - `bias`: Optional. [N], f32 or x's type.
    - `out`: Output. [M, N], x's type or f32.
    - `activation='none'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `constant_weights=False`: A promise that no earlier work which may still be running writes w or bias.

    Python returns `out`, which it makes unless it is given one. `x` may have more leading dimensions, which the outputs
    keep.

    ## Accuracy

    The accumulator is f32. Each element is within its own rounding plus 2⁻¹⁶ · Σ|terms|. An activation multiplies the
    bound by up to 1.13, and a gated product has each factor's bound times the other factor. Tensor cores truncate, so a
    long sum of one sign may lose a further K · 2⁻²³ of the accumulator's largest magnitude.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, w, bias = torch.randn(4, 64).half(), torch.randn(96, 64).half(), torch.randn(96)
    out = anywarp.linear(x, w, bias, activation="relu")
    torch.testing.assert_close(out, (x.float() @ w.float().T + bias).relu().half())
    ```
    """
    return _linear.call((x, w, bias, out), (activation, constant_weights), variant)[3]

_gated_linear = Operation('gated_linear', 'x w out!', 'str activation', 'bool constant_weights', outputs=1,
    flattened_rank=2)
def gated_linear(x: Array, w: Array, *, out: Optional[Array] = None, activation: Literal['none', 'relu', 'gelu',
        'gelu_tanh', 'silu'] = 'gelu', constant_weights: bool = False, variant: str = '') -> Array:
    """out = activation(x · w[:F]ᵀ) ⊙ (x · w[F:]ᵀ): GeGLU with `gelu`, and SwiGLU with `silu`. It is one launch, and never
    writes the two products. A plan takes any M up to the planned one.

    ## Arguments

    - `x`: [M, K], f16 or bf16.
    - `w`: [2F, K], in x's type.
    - `out`: Output. [M, F], x's type or f32.
    - `activation='gelu'`: One of `none`, `relu`, `gelu`, `gelu_tanh`, `silu`. `gelu` is the erf form, and `gelu_tanh`
      its approximation by tanh.
    - `constant_weights=False`: A promise that no earlier work which may still be running writes w or bias.

    Python returns `out`, which it makes unless it is given one. `x` may have more leading dimensions, which the outputs
    keep.

    ## Accuracy

    The accumulator is f32. Each element is within its own rounding plus 2⁻¹⁶ · Σ|terms|. An activation multiplies the
    bound by up to 1.13, and a gated product has each factor's bound times the other factor. Tensor cores truncate, so a
    long sum of one sign may lose a further K · 2⁻²³ of the accumulator's largest magnitude.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It is a warp-specialised wgmma
      kernel, with split-K within a cluster.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, gate, up = torch.randn(4, 64).half(), torch.randn(96, 64).half(), torch.randn(96, 64).half()
    out = anywarp.gated_linear(x, torch.cat([gate, up]), activation="silu")  # SwiGLU.
    expected = torch.nn.functional.silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)
    torch.testing.assert_close(out, expected.half(), rtol=2e-3, atol=1e-3)
    ```
    """
    return _gated_linear.call((x, w, out), (activation, constant_weights), variant)[2]

_add_norm = Operation('add_norm', 'x!residual residual? weight? bias? gate? out!', 'str kind', 'float eps',
    'float weight_offset', outputs=1, later={'gate': None, 'weight_offset': 0.0}, flattened_rank=3)
def add_norm(x: Array, weight: Optional[Array] = None, bias: Optional[Array] = None, *,
        residual: Optional[Array] = None, gate: Optional[Array] = None, out: Optional[Array] = None,
        kind: Literal['layer', 'rms'] = 'layer', eps: float = 1e-05, weight_offset: float = 0.0,
        variant: str = '') -> Array:
    """out = normalise(x + residual) · weight + bias, in one launch, accurately whatever a row's mean or size. With a
    residual, x is first overwritten by the sum, rounded to its type, and that is what is normalised. Without one, x is
    untouched, or `out` may be x itself. All halves of a call have one type. A plan takes any M up to the planned one.

    ## Arguments

    - `x`: [M, D], or [M, H, D] for a norm of each head; half or f32.
    - `residual`: Optional. In x's shape, half or x's type.
    - `weight`: Optional. [D], half or f32: ones when absent.
    - `bias`: Optional. [D], half or f32.
    - `out`: Output. In x's shape, half or f32.
    - `kind='layer'`: One of `layer`, `rms`. `layer` subtracts the row's mean, and uses its biased variance. `rms` uses
      its mean square.
    - `eps=1e-05`
    - `gate`: Optional. In x's shape, half or f32. The result is multiplied by its SiLU.
    - `weight_offset=0.0`: Added to a weight that is given, in f32.

    Python returns `out`, which it makes unless it is given one. `x` may have more leading dimensions, which the outputs
    keep.

    ## Accuracy

    Each element is within its own rounding plus 2⁻¹⁶ · ((|z| + mean |z|) · |weight| + |bias|), where z is the
    normalised row. RMS has no mean.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, residual, weight = torch.randn(4, 64).half(), torch.randn(4, 64).half(), torch.randn(64)
    total = x + residual
    out = anywarp.add_norm(x, weight, residual=residual, kind="rms")
    assert torch.equal(x, total)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(total.float(), [64], weight, 1e-5).half())
    ```
    """
    return _add_norm.call((x, residual, weight, bias, gate, out), (kind, eps, weight_offset), variant)[5]

_rope = Operation('rope', 'q! k! cos sin positions?', 'str style')
def rope(q: Array, k: Array, cos: Array, sin: Array, positions: Optional[Array] = None, *, style: Literal['half',
        'interleaved'] = 'half', variant: str = '') -> None:
    """Rotates q and k in place: a pair (a, b) becomes (a·cos - b·sin, b·cos + a·sin). Elements from R on are untouched. q
    and k may be views into one packed tensor. A position outside the table is an error on the host, and on a GPU makes
    that token's pairs NaN. A plan takes any T up to the planned one.

    ## Arguments

    - `q`: Updated. [T, Hq, D], f16 or bf16.
    - `k`: Updated. [T, Hk, D], in q's type.
    - `cos`: [P, R/2], f32 or q's type, with R <= D.
    - `sin`: As cos.
    - `positions`: Optional. [T], i32 or i64: each token's row of cos. Without it, token t uses row t mod P.
    - `style='half'`: One of `half`, `interleaved`. Which elements make pair i: i and i + R/2, or 2i and 2i + 1.

    Python returns None.

    ## Accuracy

    Each element is within its own rounding plus 2⁻¹⁶ of its two products' magnitudes.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    q, k = torch.randn(3, 8, 64).half(), torch.randn(3, 2, 64).half()
    angles = torch.arange(100)[:, None] * 10000 ** -(torch.arange(32) / 32)
    positions = torch.tensor([7, 8, 42])
    turned = torch.complex(*q.float().chunk(2, -1)) * torch.exp(1j * angles[positions, None])
    anywarp.rope(q, k, angles.cos(), angles.sin(), positions)
    torch.testing.assert_close(q, torch.cat([turned.real, turned.imag], -1).half())
    ```
    """
    _rope.call((q, k, cos, sin, positions), (style,), variant)

_rope_append = Operation('rope_append',
    'q! k v cos sin slots k_cache! v_cache! positions? q_weight? k_weight? k_scales? v_scales?', 'str style',
    'str layout', 'float k_scale', 'float v_scale', 'float eps', 'float weight_offset')
def rope_append(q: Array, k: Array, v: Array, cos: Array, sin: Array, slots: Array, k_cache: Array, v_cache: Array,
        positions: Optional[Array] = None, *, q_weight: Optional[Array] = None, k_weight: Optional[Array] = None,
        k_scales: Optional[Array] = None, v_scales: Optional[Array] = None, style: Literal['half',
        'interleaved'] = 'half', layout: Literal['split', 'nhd', 'hnd'] = 'split', k_scale: float = 1.0,
        v_scale: float = 1.0, eps: float = 1e-05, weight_offset: float = 0.0, variant: str = '') -> None:
    """What precedes attention, in one launch: an RMS norm of each head of q and k, RoPE, and the write to the cache. It
    rotates q in place, and leaves k and v as they were. Each result is rounded once.

    Positions and slots are as for `rope` and `kv_append`: a token with a negative slot has only its q rotated. A plan
    takes any T up to the planned one.

    ## Arguments

    - `q`: Updated. [T, Hq, D], f16 or bf16. D is a multiple of 8 up to 576.
    - `k`: [T, Hkv, D], in q's type.
    - `v`: [T, Hkv, Dv], in q's type. Dv is a multiple of 8 up to 512.
    - `cos`: [P, R/2], f32 or q's type, with R <= D.
    - `sin`: As cos.
    - `slots`: [T], i32 or i64: page · page size + offset.
    - `k_cache`: Updated. As `layout` says, in q's type, fp8 or fp8_fnuz.
    - `v_cache`: Updated. In k_cache's type. If it is a view of each key's first Dv elements, v is dead.
    - `positions`: Optional. [T], i32 or i64: each token's row of cos. Without it, token t uses row t mod P.
    - `q_weight`: Optional. [D], f32 or q's type. Without it q is not normalised.
    - `k_weight`: Optional. The same for k.
    - `k_scales`: Optional, in place of k_scale. [1] or [Hkv], f32.
    - `v_scales`: Optional, in place of v_scale.
    - `style='half'`: One of `half`, `interleaved`. Which elements make pair i: i and i + R/2, or 2i and 2i + 1.
    - `layout='split'`: One of `split`, `nhd`, `hnd`. How a paged cache holds P pages of `page` tokens, each with Hkv
      heads of D elements. `split`: Keys [P, Hkv, D / x, page, x], where x elements are 16 bytes. Values [P, Hkv, D,
      page]. `nhd`: Both [P, page, Hkv, D]. `hnd`: Both [P, Hkv, page, D].
    - `k_scale=1.0`: Divides an fp8 cache's keys.
    - `v_scale=1.0`: Divides its values.
    - `eps=1e-05`
    - `weight_offset=0.0`: Added to each weight, in f32.

    Python returns None.

    ## Accuracy

    The norm and the rotation are in f32, each within 2⁻¹⁶ of its terms' magnitudes, before the one rounding.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    q, k, v = torch.randn(1, 8, 64).half(), torch.randn(1, 2, 64).half(), torch.randn(1, 2, 64).half()
    k_cache, v_cache = torch.zeros(2, 4, 16, 2, 64).half()
    angles = torch.arange(100)[:, None] * 10000 ** -(torch.arange(32) / 32)
    slots, positions = torch.tensor([3 * 16 + 7]), torch.tensor([7])
    anywarp.rope_append(q, k, v, angles.cos(), angles.sin(), slots, k_cache, v_cache, positions, layout="nhd")
    turned = torch.complex(*k[0].float().chunk(2, -1)) * torch.exp(1j * angles[7])
    torch.testing.assert_close(k_cache[3, 7], torch.cat([turned.real, turned.imag], -1).half())
    assert torch.equal(v_cache[3, 7], v[0])
    ```
    """
    _rope_append.call((q, k, v, cos, sin, slots, k_cache, v_cache, positions, q_weight, k_weight, k_scales, v_scales),
        (style, layout, k_scale, v_scale, eps, weight_offset), variant)

_causal_conv = Operation('causal_conv', 'x weight state! cu_seqlens slots bias? has_state? step_slots? out!',
    'str activation', outputs=1, skips_rows=True)
def causal_conv(x: Array, weight: Array, state: Array, cu_seqlens: Array, slots: Array, bias: Optional[Array] = None, *,
        has_state: Optional[Array] = None, step_slots: Optional[Array] = None, out: Optional[Array] = None,
        activation: Literal['silu', 'none'] = 'silu', variant: str = '') -> Array:
    """out[t] = activation(Σᵢ weight[:, i] · x[t - W + 1 + i] + bias), along each sequence of a ragged batch. The inputs
    before a sequence's first token come from its slot of `state`, and its last ones are left there. The batch is
    described as for `gated_delta`. A plan takes any T and B up to the planned ones.

    ## Arguments

    - `x`: [T, C], f16 or bf16.
    - `weight`: [C, W], half or f32, with W from 2 to 4.
    - `state`: Updated. [S, W - 1, C] in x's type, oldest first, with any strides.
    - `cu_seqlens`: [B + 1], i32 or i64.
    - `slots`: [B], i32 or i64.
    - `bias`: Optional. [C], half or f32.
    - `has_state`: Optional. [B], i32 or i64.
    - `step_slots`: Optional. [T], i32 or i64.
    - `out`: Output. As x.
    - `activation='silu'`: One of `silu`, `none`.

    Python returns `out`, which it makes unless it is given one. Padding rows are zero, or untouched in an output that
    is given.

    ## Accuracy

    The sum is f32. Each element is within its own rounding plus 1.13 · 2⁻¹⁶ · Σ|terms|.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, weight, state = torch.randn(5, 32).half(), torch.randn(32, 4), torch.zeros(1, 3, 32).half()
    out = anywarp.causal_conv(x, weight, state, torch.tensor([0, 5]), torch.tensor([0]), activation="none")
    expected = torch.conv1d(x.float().T, weight[:, None], padding=3, groups=32)[:, :5].T
    torch.testing.assert_close(out, expected.half())
    assert torch.equal(state[0], x[-3:])
    ```
    """
    return _causal_conv.call((x, weight, state, cu_seqlens, slots, bias, has_state, step_slots, out), (activation,),
        variant)[8]

_gated_delta = Operation('gated_delta', 'q k v a b a_log dt_bias state! cu_seqlens slots has_state? step_slots? out!',
    'float? scale', 'bool normalize', outputs=1, skips_rows=True)
def gated_delta(q: Array, k: Array, v: Array, a: Array, b: Array, a_log: Array, dt_bias: Array, state: Array,
        cu_seqlens: Array, slots: Array, *, has_state: Optional[Array] = None, step_slots: Optional[Array] = None,
        out: Optional[Array] = None, scale: Optional[float] = None, normalize: bool = True, variant: str = '') -> Array:
    """The gated delta rule over a ragged batch, in which prefill, drafts and decoding may be mixed. Value head h uses key
    head h / (Hv / Hk). For each token of a sequence in turn, with S that head's state:

    ```text
    q ← q / √(Σq² + 1e-6), and so k, if `normalize`
    S ← S · exp(-exp(a_log) · softplus(a + dt_bias))
    S ← S + sigmoid(b) · (v - S k) kᵀ
    out = scale · S q
    ```

    Rows of no sequence are untouched. No slot may be written by one sequence and used by another. A plan takes any T
    and B up to the planned ones.

    ## Arguments

    - `q`: [T, Hk, Dk], f16 or bf16. Dk and Dv are multiples of 16 up to 256.
    - `k`: As q.
    - `v`: [T, Hv, Dv], in q's type.
    - `a`: [T, Hv], half or f32, with any strides.
    - `b`: The same.
    - `a_log`: [Hv], half or f32.
    - `dt_bias`: The same.
    - `state`: Updated. [S, Hv, Dv, Dk], f32.
    - `cu_seqlens`: [B + 1], i32 or i64: the running total of tokens. A sequence may have none.
    - `slots`: [B], i32 or i64: the slot that each sequence starts from and leaves its last state in. A negative one is
      padding, whose input is dead and whose output is zero.
    - `has_state`: Optional. [B], i32 or i64. Where it is 0 the sequence starts from zeros.
    - `step_slots`: Optional. [T], i32 or i64. Then only these are written: the state after token t goes to
      step_slots[t], unless that is negative.
    - `out`: Output. As v.
    - `scale=None`: 1 / √Dk by default.
    - `normalize=True`

    Python returns `out`, which it makes unless it is given one. Padding rows are zero, or untouched in an output that
    is given.

    ## Accuracy

    A sequence of up to 16 tokens takes the recurrence in f32, and each element is within 2⁻¹⁶ of the largest in its
    sequence and head. Longer ones may go in chunks, whose MMAs round to half: the relative L2 errors of out and of the
    state are then under 1%, and each element is within 2⁻⁵ of the largest.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: bf16 with Dk = 128, a Dv that is a multiple of 64, rows that start on 16 bytes, and no
      `step_slots`.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    # One token from a state of zeros leaves sigmoid(b) · v kᵀ in it.
    q, k, v = torch.randn(3, 1, 2, 16).half()
    a, b = torch.randn(2, 1, 2)
    a_log, dt_bias, state = torch.zeros(2), torch.zeros(2), torch.zeros(1, 2, 16, 16)
    out = anywarp.gated_delta(q, k, v, a, b, a_log, dt_bias, state, torch.tensor([0, 1]), torch.tensor([0]))
    q, k = (torch.nn.functional.normalize(own.float(), dim=-1) for own in (q, k))
    torch.testing.assert_close(state, torch.einsum("th,thv,thk->thvk", b.sigmoid(), v.float(), k))
    torch.testing.assert_close(out, (torch.einsum("thvk,thk->thv", state, q) / 16**0.5).half())
    ```
    """
    return _gated_delta.call((q, k, v, a, b, a_log, dt_bias, state, cu_seqlens, slots, has_state, step_slots, out),
        (scale, normalize), variant)[12]

_sample = Operation('sample', 'logits uniform temperature? top_k? top_p? min_p? tokens!', outputs=1)
def sample(logits: Array, uniform: Array, *, temperature: Optional[Array] = None, top_k: Optional[Array] = None,
        top_p: Optional[Array] = None, min_p: Optional[Array] = None, variant: str = '') -> Array:
    """Draws one token from each row of logits, after temperature, top-k, top-p and min-p. With p the softmax of logits /
    temperature, it keeps the `top_k` largest; of those, renormalised, the fewest largest that reach `top_p`; and of
    those, each that is at least `min_p` of the largest. A tie with a kept token is kept, and the largest always is. The
    result is the first kept token at which their running total passes `uniform` times their sum. NaN counts as
    -infinity, and a row with nothing else gives 0. A plan takes any B up to the planned one.

    ## Arguments

    - `logits`: [B, V], half or f32, with V from 1 to 2^24.
    - `uniform`: [B], f32, in [0, 1).
    - `temperature`: Optional. [B], f32. Anything not above 0 gives the lowest argmax.
    - `top_k`: Optional. [B], i32 or i64. Anything not above 0 keeps all.
    - `top_p`: Optional. [B], f32.
    - `min_p`: Optional. [B], f32.
    - `tokens`: Output. [B], i32.

    Python makes and returns `tokens`.

    ## Accuracy

    Sums are f32. Where `top_p`, `min_p` or `uniform` falls within about 2⁻²⁰ of a token's edge, it may go either way.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.

    `variant` forces a tier, or one of its variants.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    logits = torch.tensor([0.1, 0.5, 0.1, 0.3]).log().repeat(2, 1)
    # Top-k keeps tokens 1 and 3, with 5/8 and 3/8 of the mass. The caller brings the random numbers.
    tokens = anywarp.sample(logits, torch.tensor([0.6, 0.7]), top_k=torch.tensor([2, 2]))
    assert tokens.tolist() == [1, 3]
    ```
    """
    return _sample.call((logits, uniform, temperature, top_k, top_p, min_p, None), (), variant)[-1]

_moe_route = Operation('moe_route', 'logits bias? expert_ids! expert_weights!', 'int top_k', 'str score', 'int groups',
    'int top_groups', 'bool normalize', 'float scale', 'int shared_experts', outputs=2)
def moe_route(logits: Array, bias: Optional[Array] = None, *, top_k: int = 1, score: Literal['softmax',
        'sigmoid'] = 'softmax', groups: int = 0, top_groups: int = 0, normalize: bool = True, scale: float = 1.0,
        shared_experts: int = 0, variant: str = '') -> tuple[Array, Array]:
    """Chooses each token's experts and their weights from a router's logits. With s the softmax of a row or each logit's
    sigmoid, it takes the `top_k` largest of s + bias, largest first, ties to the lower index. The weights are their s.
    A NaN logit counts as -infinity, and the ids are always distinct and valid. A plan takes any T up to the planned
    one.

    ## Arguments

    - `logits`: [T, E], f32 or half, with E up to 1024.
    - `bias`: Optional. [E], f32 or half. It chooses, and does not weigh.
    - `expert_ids`: Output. [T, top_k], i32.
    - `expert_weights`: Output. [T, top_k], f32.
    - `top_k=1`: From 1 to 32.
    - `score='softmax'`: One of `softmax`, `sigmoid`.
    - `groups=0`, `top_groups=0`: The experts form up to 32 equal runs, each scored by the sum of its two largest s +
      bias. Only the best `top_groups` runs are candidates. Both are 0 for no groups.
    - `normalize=True`: Whether a token's weights are divided by their sum, where that is not 0.
    - `scale=1.0`: Multiplies the weights last.
    - `shared_experts=0`: Up to 32 further columns of `logits`, after the E, which are the gates of shared experts.
      Every token takes those too, as experts E and on, in as many further columns of the outputs. A gate's sigmoid is
      its weight.

    Python makes and returns `expert_ids`, `expert_weights`.

    ## Accuracy

    The weights are within 2⁻¹⁶ of themselves. With a bias or groups, choices that differ by under about 2⁻²² may change
    places.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: every call.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    logits = torch.randn(4, 16)
    ids, weights = anywarp.moe_route(logits, top_k=2)
    assert ids.tolist() == logits.topk(2).indices.tolist()
    torch.testing.assert_close(weights, logits.topk(2).values.softmax(-1))
    ```
    """
    tensors = _moe_route.call((logits, bias, None, None), (top_k, score, groups, top_groups, normalize, scale,
        shared_experts), variant)
    return tensors[-2], tensors[-1]

_moe = Operation('moe',
    'x up down expert_ids expert_weights up_scale? up_zero? up_channel_scale? up_bias? down_scale? down_zero? down_channel_scale? down_bias? shared? shared_gate? out!',
    'str activation', 'float limit', 'int group_size', 'int first_expert', 'bool fp8_activations', outputs=1)
def moe(x: Array, up: Array, down: Array, expert_ids: Array, expert_weights: Array, *, up_scale: Optional[Array] = None,
        up_zero: Optional[Array] = None, up_channel_scale: Optional[Array] = None, up_bias: Optional[Array] = None,
        down_scale: Optional[Array] = None, down_zero: Optional[Array] = None,
        down_channel_scale: Optional[Array] = None, down_bias: Optional[Array] = None, shared: Optional[Array] = None,
        shared_gate: Optional[Array] = None, out: Optional[Array] = None, activation: Literal['silu', 'gelu',
        'gelu_tanh', 'swiglu_oai'] = 'silu', limit: float = 7.0, group_size: int = 0, first_expert: int = 0,
        fp8_activations: bool = False, variant: str = '') -> Array:
    """A mixture-of-experts layer, from each token's experts and their weights to its result. out[t] is the sum over j of
    expert_weights[t, j] · (down_e · h + down_bias_e), in a fixed order, where e = expert_ids[t, j] - first_expert and h
    is the gated product of x[t] with up_e, as in `gated_linear`. h is rounded to half, and each expert's result may be.
    The ids are read on the device. A plan takes any T up to the planned one.

    ## Arguments

    - `x`: [T, H], f16 or bf16.
    - `up`, `down`: [E, 2F, H], with the gate's rows first, and [E, H, F]. Each has x's type or is in a format of
      `quant_gemm`.
    - `expert_ids`: [T, top_k], i32 or i64. An e outside 0 to E - 1 adds nothing, whatever its weight. An id may repeat.
    - `expert_weights`: [T, top_k], f32 or x's type.
    - `up_scale`, `up_zero`, `up_channel_scale`, `up_bias`, `down_scale`, `down_zero`, `down_channel_scale`,
      `down_bias`: Optional. As in `quant_gemm`, with a leading E. Weights in x's type take only a bias.
    - `shared`: Optional. [T, H], in x's type: a shared expert's result, which is added last.
    - `shared_gate`: Optional. [T], f32 or x's type. Its sigmoid multiplies `shared`.
    - `out`: Output. [T, H], in x's type.
    - `activation='silu'`: One of `silu`, `gelu`, `gelu_tanh`, `swiglu_oai`. `swiglu_oai` is gpt-oss's: (clamp(u,
      -limit, limit) + 1) · g · sigmoid(1.702 g), with g = min(gate, limit).
    - `limit=7.0`
    - `group_size=0`: As in `quant_gemm`, for both weights.
    - `first_expert=0`: The id of up[0], where this is one rank's slice of the experts.
    - `fp8_activations=False`: Allows x and h to be rounded as `quantize_fp8` does. Hopper does so with fp8 weights in
      blocks.

    Python returns `out`, which it makes unless it is given one.

    ## Accuracy

    Each of the two GEMMs has the bound of `linear` or `quant_gemm`, and h and each expert's result add their rounding
    to half. With `fp8_activations`, each element of x and h may also move by 2⁻⁴ of itself and 2⁻¹⁸ of its block's
    largest.

    ## Tiers

    - `generic`, `tile` on a GPU, and `native` on a CPU with AVX2, AVX-512 or NEON: every call.
    - `native` on Hopper: operands that TMA can load, whose rows start on 16 bytes. It rounds to fp8 where
      `fp8_activations` allows, the weights are fp8 with f32 scales in blocks, and H and F are multiples of 128.

    `variant` forces a tier, or one of its variants. Without it, what `native` declines goes to `tile`.

    ## Example

    With a build for a GPU, call `torch.set_default_device("cuda")` first.

    ```python
    import anywarp
    import torch

    torch.manual_seed(0)
    x, up, down = torch.randn(4, 64).half(), torch.randn(8, 2 * 32, 64).half() / 8, torch.randn(8, 64, 32).half() / 8
    ids, weights = anywarp.moe_route(torch.randn(4, 8), top_k=2)
    out = anywarp.moe(x, up, down, ids, weights)
    gate, value = torch.einsum("tjfh,th->tjf", up[ids].float(), x.float()).chunk(2, -1)
    expected = torch.einsum("tj,tjhf,tjf->th", weights, down[ids].float(), torch.nn.functional.silu(gate) * value)
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=4e-3)
    ```
    """
    return _moe.call((x, up, down, expert_ids, expert_weights, up_scale, up_zero, up_channel_scale, up_bias, down_scale,
        down_zero, down_channel_scale, down_bias, shared, shared_gate, out), (activation, limit, group_size,
        first_expert, fp8_activations), variant)[15]
