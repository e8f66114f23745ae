"""Humming, which is a peer of quant_gemm, fp8_gemm and moe."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Optional

import torch
from peer import DEVICE, Shape
from torch import Tensor


def repacked(n: int, k: int, form: dict[str, Any], words: Tensor, scales: Tensor) -> Any:
    from humming.layer import HummingLayer

    with torch.device(DEVICE):
        layer = HummingLayer(shape_n=n, shape_k=k, torch_dtype=torch.bfloat16, **form)
    layer.load_from_tensors({"weight": words, "weight_scale": scales})
    layer.transform()
    return layer


def humming_calls(
    shape: Shape, form: dict[str, Any], words: Tensor, scales: Tensor
) -> tuple[list[Tensor], dict[str, Callable[..., Tensor]]]:
    """The repacked weights, and by each setting's name a function of x's scale, x and those weights."""
    from humming.forward import humming_forward
    from humming.tune import get_heuristics_config

    packed = repacked(shape["n"], shape["k"], form, words, scales)
    known = ("weight", "weight_scale", "weight_scale_2", "zero_point")
    names = [name for name in known if getattr(packed, name, None) is not None]

    def run(tuning: str, x_scale: Optional[Tensor], x: Tensor, *weights: Tensor) -> Tensor:
        out = x.new_empty(shape["m"], shape["n"], dtype=torch.bfloat16)
        named = dict(zip(names, weights), input_scale=x_scale, outputs=out)
        return humming_forward(packed.humming_config, x, locks=packed.locks, tuning_config=tuning, **named)

    tuning = get_heuristics_config(packed.humming_config, shape_m=shape["m"])
    runs: dict[str, Callable[..., Tensor]] = {
        name: partial(run, json.dumps({**tuning, "use_pdl": pdl})) for name, pdl in (("pdl", True), ("", False))
    }
    return [getattr(packed, name).data for name in names], runs
