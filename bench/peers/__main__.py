"""Times anywarp and its peers on the same GPU by the same method, and prints them side by side.

Arguments that are not listed here go to `anywarp bench`, as in: python3 bench/peers --suite full --op quant_gemm
"""

import argparse
import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import results_file
from results_file import Record

MOST_JOBS = 16
"""Each takes a few GB of the card's memory."""


def add_peers(path: Path, ours: list[Record], is_wanted: Callable[[str], bool], jobs: int) -> None:
    import survey

    cases = {(own["op"], own["case"]): survey.Case(own["op"], own["case"], own["shape"]) for own in ours}
    for own in ours:
        cases[own["op"], own["case"]].sustained |= "sustained_us" in own
    # At once, so that a run that is cut short sets no earlier run's peers beside our new times.
    for op, name in results_file.cases_with_peers(path) & cases.keys():
        results_file.replace_peers(path, op, name, [])
    if jobs > 1:
        print(f"compiling the peers in {jobs} processes", file=sys.stderr)
        survey.compile_ahead(list(cases.values()), is_wanted, jobs)
    for index, case in enumerate(cases.values(), 1):
        print(f"[{index}/{len(cases)}] timing the peers of {case.name}", file=sys.stderr)
        if timings := list(survey.timings(case, is_wanted)):
            results_file.replace_peers(path, case.op, case.name, timings)


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/peers", description=__doc__, allow_abbrev=False)
    parser.add_argument("--anywarp", type=Path, default=Path("build/hopper/anywarp"), help="the built command")
    parser.add_argument("--json", type=Path, help="write a result file with both sides")
    parser.add_argument("--without", action="append", default=[], help="leave out the peers whose names contain this")
    parser.add_argument("--only", action="append", default=[], help="time only the peer of this name")
    jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
    parser.add_argument("--jobs", type=int, default=jobs, help="processes that compile the peers before any is timed")
    options, bench_arguments = parser.parse_known_args()
    if not os.access(options.anywarp, os.X_OK):
        parser.error(f"there is no command at {options.anywarp}; run scripts/build, or give --anywarp")
    if importlib.util.find_spec("torch") is None:
        parser.error("the peers run through PyTorch, which is not installed")
    import torch

    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; on the CPU, `anywarp bench` times OpenBLAS by itself")

    def is_wanted(name: str) -> bool:
        return (not options.only or name in options.only) and not any(part in name for part in options.without)

    command = options.anywarp.resolve()
    with tempfile.TemporaryDirectory() as folder:
        path = (options.json or Path(folder, "results.json")).resolve()
        earlier = []
        if "--append" in bench_arguments:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # The command judges the file.
                earlier = results_file.own_timings(path)
        status = subprocess.run([command, "bench", "--json", path, *bench_arguments], check=False).returncode
        if status != 0:
            return status
        ours = [timing for timing in results_file.own_timings(path) if timing not in earlier]
        add_peers(path, ours, is_wanted, options.jobs)
        return subprocess.run([command, "report", path], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
