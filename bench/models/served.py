"""The prefill and the decoding steps of a model from anywarp.hf, and of transformers' own."""

import copy
import gc
import inspect
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import anywarp.hf
import torch
import transformers
from random_weights import TITLES, RandomWeights, config_of
from timeline import print_timeline
from timing import Call, captured, milliseconds, wait
from torch import Tensor
from traffic import cache_bytes, traffic_of
from workloads import DEVICE, GIB, on_meta, require_room

Record = dict[str, Any]

FORMATS: dict[str, dict[str, Any]] = {
    "fp8": {"quantize": "fp8", "quantize_lm_head": "int8", "fp8_activations": True},
    "bf16": {},
    "int4": {"quantize": "int4", "quantize_lm_head": "int8"},
}
BITS = {"bf16": 16, "fp8": 8, "int4": 4}
# Rounding to nearest, with no calibration, sets the quantised ones.
LEAST_COSINE = {"bf16": 0.98, "fp8": 0.95, "int4": 0.8}
SPARE_TOKENS = 128
"""The cache's room for all the steps that are run after the prefill."""
STEPS_A_SAMPLE = 16 if DEVICE == "cuda" else 2


def release() -> None:
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak() -> Record:
    """Since `release`, with the allocator's own slack."""
    return {"peak_bytes": torch.cuda.max_memory_reserved()} if DEVICE == "cuda" else {}


def memory_text(record: Record) -> str:
    return f", peak {record['peak_bytes'] / GIB:.1f} GiB" if "peak_bytes" in record else ""


def stock(config: Any, weights: RandomWeights) -> Any:
    model = on_meta(copy.deepcopy(config))
    model.load_state_dict(dict(weights), assign=True)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(DEVICE)
    return model


class Run:
    """One model in one format. Every token of the prompt and of the batch is random."""

    def __init__(self, model: Any, is_ours: bool, options: Namespace, keep: Callable[[Record], None]) -> None:
        self.model, self.is_ours, self.options, self.keep = model, is_ours, options, keep
        self.generator = torch.Generator(DEVICE).manual_seed(0)
        self.prompt = self.tokens(1, options.tokens)
        self.cache = transformers.StaticCache(model.config, -(-options.tokens // 16) * 16 + SPARE_TOKENS)
        self.cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def tokens(self, *shape: int) -> Tensor:
        return torch.randint(
            self.model.config.vocab_size, shape, generator=self.generator, dtype=torch.int32, device=DEVICE
        )

    def logits(self, tokens: Tensor, cache: Any) -> Tensor:
        return self.model(tokens, logits_to_keep=1, **{self.cache_name: cache}).logits[:, 0]

    def prefill(self) -> Tensor:
        """Returns the last token's logits, and leaves the prompt in the cache."""
        logits = self.logits(self.prompt, self.cache)
        require_finite(logits)
        samples = 5 if self.is_ours and DEVICE == "cuda" else 1
        ms = milliseconds(lambda: self.logits(self.prompt, self.cache), samples, warm_ups=0, before=self.cache.reset)
        record = {"phase": "prefill", "batch": 1, "time_us": round(1e3 * ms, 1), **peak()}
        rate = f"{self.options.tokens / ms * 1e3:.0f} tokens/s"
        print(f"  prefill of {self.options.tokens}: {ms:.1f} ms, {rate}{memory_text(record)}", flush=True)
        self.keep(record)
        return logits.float().cpu()

    def decode(self, batch: int, read_gb_s: float) -> None:
        """Each sequence has a copy of the prompt's cache and a token of its own, and goes on greedily from there."""
        needed = batch * cache_bytes(self.cache, self.options.tokens + SPARE_TOKENS)
        if DEVICE == "cuda" and needed + GIB > torch.cuda.mem_get_info()[0]:
            print(f"  batch {batch}: no room for its cache of {needed / GIB:.1f} GiB", flush=True)
            return
        cache, tokens = copy.deepcopy(self.cache), self.tokens(batch)
        cache.reorder_cache(torch.zeros(batch, dtype=torch.int64, device=DEVICE))
        zeros, last = torch.zeros(batch, device=DEVICE), {}

        def step() -> None:
            last["logits"] = self.logits(tokens[:, None], cache)
            # At temperature 0. Only the operator takes its output, which is the next step's input.
            torch.ops.anywarp.sample(last["logits"], zeros, zeros, None, None, None, tokens, "")

        record: Record = {"phase": "decode", "batch": batch}
        if self.is_ours:
            traffic = traffic_of(self.model, step, cache, self.options.tokens)
        else:
            print(f"  batch {batch}, without a graph: {milliseconds(step, 3, warm_ups=1):.1f} ms", flush=True)
        replay: Call = captured(step)
        ms = milliseconds(replay, samples=5, warm_ups=1, calls=STEPS_A_SAMPLE if self.is_ours else 2)
        require_finite(last["logits"])
        record |= {"time_us": round(1e3 * ms, 1), **peak()}
        text = f"  batch {batch}: {ms:.3f} ms, {batch / ms * 1e3:.0f} tokens/s{memory_text(record)}"
        if self.is_ours:
            record |= {"bytes": round(traffic.bytes), "floor_us": round(traffic.bytes / read_gb_s * 1e-3, 1)}
            text += f"; reads {traffic.bytes / 1e9:.2f} GB, {record['floor_us'] / record['time_us']:.0%} of the rate"
            text += f"; {traffic.experts:.1f} experts a layer" if traffic.experts else ""
        print(text, flush=True)
        self.keep(record)
        if self.is_ours and batch in self.options.timeline:
            print_timeline(replay)


def require_finite(logits: Tensor) -> None:
    if not logits.isfinite().all():
        raise SystemExit("the logits are not finite")


def compare(name: str, options: Namespace, read_gb_s: float, keep: Callable[[Record], None]) -> bool:
    """Returns whether ours agreed with transformers, if that ran. One model at a time is on the device."""
    config = config_of(name, options.layers, options.narrow)
    weights = RandomWeights(config)
    title = TITLES[name] + ", narrow" * options.narrow + f", {options.layers} layers" * bool(options.layers)
    count = sum(shape.numel() for shape in weights.shapes.values())
    widest = "bf16" if options.transformers else max(options.weights, key=BITS.__getitem__)
    require_room(f"{title} in {widest}", count * BITS[widest] // 8)
    ours: dict[str, Tensor] = {}
    cosines: dict[str, float] = {}

    def measure(engine: str, format: str) -> None:
        release()
        start, is_ours = time.perf_counter(), engine == "anywarp"
        model = anywarp.hf.from_state_dict(config, weights, **FORMATS[format]) if is_ours else stock(config, weights)
        wait()
        made = f"made in {time.perf_counter() - start:.1f} s{memory_text(peak())}"
        print(f"{title} in {format}, {engine}: {made}", flush=True)
        common = {"model": title, "weights": format, "engine": engine, "tokens": options.tokens}
        run = Run(model, is_ours, options, lambda record: keep(common | record))
        release()
        logits = run.prefill()
        if is_ours:
            ours[format] = logits
        else:
            cosines.update({key: float(torch.cosine_similarity(own, logits)) for key, own in ours.items()})
            print(
                "  cosine with our logits:", ", ".join(f"{key} {own:.5f}" for key, own in cosines.items()), flush=True
            )
        for batch in options.batches:
            release()
            try:
                run.decode(batch, read_gb_s)
            except torch.OutOfMemoryError:
                print(f"  batch {batch}: out of memory", flush=True)

    for format in options.weights:
        measure("anywarp", format)
    if options.transformers:
        measure("transformers", "bf16")
    return all(cosine > LEAST_COSINE[own] for own, cosine in cosines.items())
