"""What the reference says of each operation besides its header: its accuracy, and what its native kernels take."""

WITHIN = "Each element is within its own rounding plus"
EXACT = "Every tier gives exactly the bits of the definition above."
ONE_SIGN = (
    "Tensor cores truncate, so a long sum of one sign may lose a further K · 2⁻²³ of the accumulator's "
    "largest magnitude."
)
ACTIVATED = (
    "An activation multiplies the bound by up to 1.13, and a gated product has each factor's bound times "
    "the other factor."
)
HALVES = f"The accumulator is f32. {WITHIN} 2⁻¹⁶ · Σ|terms|. {ACTIVATED} {ONE_SIGN}"
FP8 = (
    f"{WITHIN} 2⁻¹⁰ · Σ|terms|, against the exact product of the quantised operands. {ACTIVATED} Hopper's "
    "fp8 MMA is promoted to f32 every 128 terms, so a sum of one sign may lose a further 2⁻⁶ of itself."
)
ATTENTION = (
    "The softmax and the accumulator are f32, and the probabilities are rounded to half for their MMA. "
    f"{WITHIN} c · Σ|probability · value|, with c = 2⁻⁹ in f16 and 2⁻⁷ in bf16. {ONE_SIGN} K counts the "
    "keys."
)

ACCURACY = {
    "linear": HALVES,
    "gated_linear": HALVES,
    "quant_gemm": (
        f"{WITHIN} c · Σ|terms|, against the exact product with the dequantised weights. With one scale a row, "
        f"c is 2⁻¹⁶. With groups, blocks or fp4 it is 2⁻⁹ in f16 and 2⁻⁷ in bf16. {ACTIVATED} {ONE_SIGN}"
    ),
    "quant_gemm_topk": (
        "Each value is within the largest bound that `quant_gemm` has in its row. Two logits may change "
        "places only if they are unequal and within twice that bound."
    ),
    "quantize_weight": EXACT,
    "quantize_fp8": EXACT,
    "fp8_to_fnuz": EXACT,
    "fp8_gemm": FP8,
    "fp8_gemm_contiguous": FP8,
    "fp8_gemm_masked": FP8,
    "paged_attention": ATTENTION,
    "encoder_attention": ATTENTION,
    "kv_append": EXACT,
    "add_norm": (
        f"{WITHIN} 2⁻¹⁶ · ((|z| + mean |z|) · |weight| + |bias|), where z is the normalised row. RMS has no mean."
    ),
    "rope": f"{WITHIN} 2⁻¹⁶ of its two products' magnitudes.",
    "rope_append": (
        "The norm and the rotation are in f32, each within 2⁻¹⁶ of its terms' magnitudes, before the one rounding."
    ),
    "causal_conv": f"The sum is f32. {WITHIN} 1.13 · 2⁻¹⁶ · Σ|terms|.",
    "gated_delta": (
        "A sequence of up to 16 tokens takes the recurrence in f32, and each element is within 2⁻¹⁶ of the "
        "largest in its sequence and head. Longer ones may go in chunks, whose MMAs round to half: the "
        "relative L2 errors of out and of the state are then under 1%, and each element is within 2⁻⁵ of the "
        "largest."
    ),
    "sample": (
        "Sums are f32. Where `top_p`, `min_p` or `uniform` falls within about 2⁻²⁰ of a token's edge, it may "
        "go either way."
    ),
    "moe_route": (
        "The weights are within 2⁻¹⁶ of themselves. With a bias or groups, choices that differ by under about "
        "2⁻²² may change places."
    ),
    "moe": (
        "Each of the two GEMMs has the bound of `linear` or `quant_gemm`, and h and each expert's result add "
        "their rounding to half. With `fp8_activations`, each element of x and h may also move by 2⁻⁴ of "
        "itself and 2⁻¹⁸ of its block's largest."
    ),
}

TMA = "operands that TMA can load, whose rows start on 16 bytes"
GEMM = f"{TMA}. It is a warp-specialised wgmma kernel, with split-K within a cluster."

HOPPER = {
    **dict.fromkeys(["linear", "gated_linear", "quant_gemm_topk"], GEMM),
    **dict.fromkeys(["fp8_gemm", "fp8_gemm_contiguous", "fp8_gemm_masked"], GEMM),
    "quant_gemm": f"{GEMM} Group-scaled 4-bit weights have a decode kernel too, for up to 16 tokens.",
    "paged_attention": (
        "rows that ascend in steps of 16 bytes, with head sizes of 64 or 128 in any layout. In `nhd` and "
        "`hnd` it also takes 256, MLA, pages that are no multiple of 16, and an e4m3fn cache that holds the "
        "new tokens. GQA's query heads share one read of the cache, and long sequences use split-KV."
    ),
    "encoder_attention": "rows that ascend in steps of 16 bytes, with head sizes of 64, 128 or 256.",
    "gated_delta": (
        "bf16 with Dk = 128, a Dv that is a multiple of 64, rows that start on 16 bytes, and no `step_slots`."
    ),
    "moe_route": "every call.",
    "moe": (
        f"{TMA}. It rounds to fp8 where `fp8_activations` allows, the weights are fp8 with f32 scales in "
        "blocks, and H and F are multiples of 128."
    ),
}

OTHER_NATIVE = dict.fromkeys(
    ["fp8_gemm", "fp8_gemm_contiguous", "fp8_gemm_masked"],
    "`native` on cdna3: a K that is a multiple of 16, with rows of a and b that start on 16 bytes.",
)
