"""Times anywarp and its peers on the same GPU by the same method, and prints them side by side.

Arguments that are not listed here go to `anywarp bench`, as in: python3 bench/peers --suite full --op quant_gemm
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def peer_timings(results: dict[str, Any], without: list[str]) -> list[dict[str, Any]]:
    import catalogue
    import timer

    cases = {(timing["op"], timing["case"]): timing["shape"] for timing in results["timings"]}
    sustained = {(timing["op"], timing["case"]) for timing in results["timings"] if "sustained_us" in timing}
    timings = []
    for index, ((op, case), shape) in enumerate(cases.items(), 1):
        print(f"[{index}/{len(cases)}] timing the peers of {case}", file=sys.stderr)
        for peer in catalogue.peers_of(op, shape):
            if any(name in peer.name for name in without):
                continue
            try:
                times = timer.check_and_time(peer, (op, case) in sustained)
            except (RuntimeError, AssertionError, ValueError) as error:  # How the peers refuse a size or a card.
                print(f"leaving out {peer.name}: {error}", file=sys.stderr)
                continue
            record = {"op": op, "case": case, "variant": f"peer.{peer.name}"}
            timings.append({**record, **times, "selected": False, "shape": shape})
    return timings


def save(results: dict[str, Any], path: Path) -> None:
    """One record a line, as anywarp writes them."""

    def text_of(value: object) -> str:
        if isinstance(value, list):
            return "[" + ",".join("\n  " + text_of(record) for record in value) + "]"
        return json.dumps(value, separators=(",", ":"))

    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(
            "{\n" + ",\n".join(f' "{key}": {text_of(value)}' for key, value in results.items()) + "\n}\n"
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/peers", description=__doc__, allow_abbrev=False)
    parser.add_argument("--anywarp", type=Path, default=Path("build/hopper/anywarp"), help="the built command")
    parser.add_argument("--json", type=Path, help="write a result file with both sides")
    parser.add_argument("--without", action="append", default=[], help="leave out the peers whose names contain this")
    options, bench_arguments = parser.parse_known_args()
    if not os.access(options.anywarp, os.X_OK):
        parser.error(f"there is no command at {options.anywarp}; run scripts/build, or give --anywarp")
    if importlib.util.find_spec("torch") is None:
        parser.error("the peers run through PyTorch, which is not installed")
    import torch

    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; on the CPU, `anywarp bench` times Eigen by itself")

    command = options.anywarp.resolve()
    with tempfile.TemporaryDirectory() as folder:
        path = (options.json or Path(folder, "results.json")).resolve()
        status = subprocess.run([command, "bench", "--json", path, *bench_arguments], check=False).returncode
        if status != 0:
            return status
        results = json.loads(path.read_text())
        ours = [timing for timing in results["timings"] if not timing["variant"].startswith("peer.")]
        results["timings"] = ours + peer_timings(results, options.without)
        save(results, path)
        return subprocess.run([command, "report", path], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
