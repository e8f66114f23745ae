"""Joins the emulator's counts with the disassembly of real builds, given as folders of build/. See scripts/audit."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from disassembly import Kernel, demangled, kernels_of, output_of
from main_loop import overlap

KIB = 1024
HEAD_ROWS = 248320
HEADS_A_KV_HEAD = 8
COLUMNS = ["case", "variant", "registers", "spills", "shared", "resident", "blocks", "matrix", "16-byte"]
COLUMNS += ["conflicts", "overlap", "memory", "all loads"]


@dataclass
class Chip:
    """The `audit` of a platform's card.json. Where a stand-in compiles it, its limits are the stand-in's."""

    shared_kib: int
    """Of an SM."""
    lanes: int
    simd_registers: int
    """For each lane of one of an SM's four SIMDs."""
    simd_warps: int
    atom_tokens: int
    """The narrow side of its matrix instruction."""
    atom_rows: int
    """The other side of an atom, along which attention lays its queries."""

    def resident_blocks(self, registers: int, threads: int, shared_bytes: int) -> int:
        warps = 4 * min(self.simd_registers // (-(-registers // 8) * 8), self.simd_warps)
        return min(warps * self.lanes // threads, self.shared_kib * KIB // max(shared_bytes, 1))


def judged(count: dict[str, Any], kernels: list[Kernel], chip: Chip) -> list[tuple[str, bool]]:
    """A row's cells, each with whether it is within its limit. `kernels` are the preset's, one for each type."""
    registers = max(kernel.registers for kernel in kernels)
    spills = max(kernel.spilled_bytes for kernel in kernels)
    wide = count["wide_loaded_bytes"] / count["loaded_bytes"]
    cells = [(count["case"], True), (count["variant"], True), (str(registers), True), (str(spills), spills == 0)]
    cells += [(str(count["shared_bytes"]), True)]
    cells += [(str(chip.resident_blocks(registers, count["threads"], count["shared_bytes"])), True)]
    cells += [(str(count["blocks"]), count["blocks"] >= 0.8 * count["multiprocessors"])]

    tokens, atom = count["shape"].get("m", 1), chip.atom_tokens
    if "q" in count["shape"]:
        tokens, atom = HEADS_A_KV_HEAD * count["shape"]["q"], chip.atom_rows
    needed_flops = count["needed_flops"] * (tokens + -tokens % atom) / tokens
    matrix = count["matrix_flops"] / needed_flops if count["matrix_flops"] else 0
    cells += [(f"{matrix:.2f}" if matrix else "-", matrix <= 1.1), (f"{wide:.0%}", wide >= 0.9)]
    cells += [(f"{count['bank_conflicts']:.0f}", count["bank_conflicts"] == 0)]
    covered = min(overlap(kernel.code) or 0 for kernel in kernels)
    cells += [(f"{covered:.0%}", covered >= 0.5) if needed_flops else ("-", True)]

    if count["shape"].get("n") != HEAD_ROWS:
        return [*cells, ("-", True), ("-", True)]
    # The tokens are far smaller than any of these caches, so only the weights can come from memory twice.
    memory = count["largest_tensor_sector_bytes"] / (HEAD_ROWS * count["shape"]["k"])
    loads = count["sector_bytes"] / count["needed_bytes"]
    return [*cells, (f"{memory:.2f}", memory <= 1.1), (f"{loads:.2f}", loads <= 1.1 or tokens > 16)]


def any_type(name: str) -> str:
    """Without its half type, or an attention's head size up to 128."""
    return re.sub(r"anywarp::B?F16| |(?<=>, )(64|128)(?=>)", "", name)


def rows_of(build: str) -> list[list[tuple[str, bool]]]:
    platform = build.removesuffix("-stand-in")
    chip = Chip(**json.loads(Path("platforms", platform, "card.json").read_text())["audit"])
    counts = [json.loads(line) for line in output_of(f"build/{platform}-emulated/anywarp", "count").splitlines()]
    built = kernels_of(
        Path("build", build), amd="BACKEND hip" in Path("platforms", platform, "platform.cmake").read_text()
    )
    rows = [[(column, True) for column in COLUMNS]]
    for count in counts:
        name = any_type(demangled(count["kernel"]))
        rows.append(judged(count, [kernel for own, kernel in built.items() if name in any_type(own)], chip))
    return rows


def passes(build: str, rows: list[list[tuple[str, bool]]]) -> bool:
    """Prints the table."""
    texts = [[text if within else f"!{text}" for text, within in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts)]
    print(f"\n{build}: counts, not timings; ! is past its limit")
    for row in texts:
        print(
            "  ".join(
                text.ljust(width) if i < 2 else text.rjust(width) for i, (text, width) in enumerate(zip(row, widths))
            )
        )
    return all(within for row in rows for _, within in row)


if __name__ == "__main__":
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            verdicts = list(map(passes, sys.argv[1:], pool.map(rows_of, sys.argv[1:])))
        sys.exit(0 if all(verdicts) else 1)
    except FileNotFoundError as missing:
        sys.exit(f"audit: {missing.filename} is needed; it comes with the CUDA toolkit, ROCm or LLVM")
