"""Times whole models in anywarp, beside transformers or llama.cpp, and checks that ours agree with transformers."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from workloads import DEVICE, llama, modernbert


def milliseconds(call: Callable[[], object]) -> float:
    """The median of 11, each from an idle card until it is idle again."""
    samples = []
    for _ in range(4 + 11):
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        time.sleep(0.02)
        start = time.perf_counter()
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        samples.append(1e3 * (time.perf_counter() - start))
    return statistics.median(samples[4:])


def captured(call: Callable[[], object]) -> Callable[[], object]:
    if DEVICE == "cpu":
        return call
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/models", description=__doc__)
    parser.add_argument("model", choices=["modernbert", "llama", "smollm2"])
    parser.add_argument("--tokens", type=int, default=1024, help="of each sequence (default: %(default)s)")
    parser.add_argument("--layers", type=int, default=0, help="fewer than the model has, for a trial")
    options = parser.parse_args()
    if not 16 <= options.tokens <= 8000 or options.layers < 0:
        parser.error("--tokens must be from 16 to 8000, and --layers may not be negative")
    torch.set_grad_enabled(False)
    if options.model == "smollm2":
        import llama_cpp_peer

        return 0 if llama_cpp_peer.compare(options.tokens, options.layers) else 1
    agreed = True
    for work in (llama if options.model == "llama" else modernbert)(options.tokens, options.layers):
        cosine = float(torch.cosine_similarity(work.ours().float(), work.theirs(work.model).float(), -1).min())
        agreed = agreed and cosine > 0.98
        # This mode replays CUDA graphs too.
        compiled = torch.compile(work.model, mode="reduce-overhead", dynamic=False)
        calls: dict[str, Callable[[], object]] = {
            "transformers": partial(work.theirs, work.model),
            "compiled": partial(work.theirs, compiled),
            "anywarp": work.ours,
            "anywarp in a graph": captured(work.ours),
        }
        times = ", ".join(f"{name} {milliseconds(call):.3f}" for name, call in calls.items())
        print(f"{work.name}: {times} ms; least cosine {cosine:.5f}", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
