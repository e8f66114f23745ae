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
from vector_share import vectors_per_mfma

KIB = 1024
HEAD_ROWS = 248320
HEADS_A_KV_HEAD = 8
CHUNK_TOKENS = 32
COLUMNS = ["case", "variant", "registers", "spills", "shared", "resident", "blocks", "matrix", "16-byte"]
COLUMNS += ["stores", "conflicts", "overlap", "vector", "memory", "all loads"]
# Vector instructions an MFMA. AITER's gfx942 GEMMs reach 0 for halves, 0.75 for block fp8 that needs no conversion,
# and 8 where they dequantise int4; its attention loops reach 2 to 8. The first two have a quarter to spare.
VECTOR_LIMITS = {"HalfLoop": 0.25, "gemm::cdna": 1}
CONVERTING_VECTOR_LIMIT = 8
# Under this, an MI300X waits for memory whatever the loop.
LEAST_BUSY_TOKENS = 128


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


def chunked_share(name: str, shape: dict[str, int]) -> float:
    """What a launch of the chunked delta rule needs, over the recurrence's three products of a head's size.

    The first multiplies keys and queries by a chunk's keys. The second adds two products of a chunk's size to the
    three, and in bf16 makes the update in two parts.
    """
    if "PrepareKernel" in name:
        # Its grid has a spare block for each sequence, which does nothing, but is counted as the sampled one is.
        spare = 1 + CHUNK_TOKENS / shape["t"]
        return spare * 2 * CHUNK_TOKENS * shape["key_heads"] / (3 * shape["head_size"] * shape["heads"])
    return (4 * shape["head_size"] + 2 * CHUNK_TOKENS) / (3 * shape["head_size"]) if "ScanKernel" in name else 1


def vector_cell(name: str, tokens: int, kernels: list[Kernel]) -> tuple[str, bool]:
    """Only MFMA has peers to set a limit by."""
    if not any(step.text.startswith("v_mfma") for step in kernels[0].code):
        return "-", True
    ratios = [ratio for kernel in kernels if (ratio := vectors_per_mfma(kernel.code)) is not None]
    limit = next((own for part, own in VECTOR_LIMITS.items() if part in name), CONVERTING_VECTOR_LIMIT)
    return (f"{max(ratios):.2f}", max(ratios) <= limit or tokens < LEAST_BUSY_TOKENS) if ratios else ("-", True)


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
    if count["op"] == "gated_delta":
        tokens = count["shape"]["t"]
    name = demangled(count["kernel"])
    needed_flops = count["needed_flops"] * (tokens + -tokens % atom) / tokens * chunked_share(name, count["shape"])
    matrix = count["matrix_flops"] / needed_flops if count["matrix_flops"] else 0
    cells += [(f"{matrix:.2f}" if matrix else "-", matrix <= 1.1), (f"{wide:.0%}", wide >= 0.9)]
    stores = count["wide_stored_bytes"] / max(count["stored_bytes"], 1)
    # The lanes of a quantiser have one scale each, and NVFP4's first launch stores only maxima.
    cells += [(f"{stores:.0%}", stores >= 0.9 or count["op"] == "quantize_weight")]
    cells += [(f"{count['bank_conflicts']:.0f}", count["bank_conflicts"] == 0)]
    # The delta rule's first launch has no loop: a block takes one chunk.
    covered = min(overlap(kernel.code) or 0 for kernel in kernels)
    cells += [(f"{covered:.0%}", covered >= 0.5) if needed_flops and "PrepareKernel" not in name else ("-", True)]
    cells += [vector_cell(name, tokens, kernels)]

    if count["shape"].get("n") != HEAD_ROWS:
        return [*cells, ("-", True), ("-", True)]
    # The tokens are far smaller than any of these caches, so only the weights can come from memory twice.
    memory = count["largest_tensor_sector_bytes"] / (HEAD_ROWS * count["shape"]["k"])
    loads = count["sector_bytes"] / count["needed_bytes"]
    return [*cells, (f"{memory:.2f}", memory <= 1.1), (f"{loads:.2f}", loads <= 1.1 or tokens > 16)]


def any_type(name: str) -> str:
    """Without its half type, or an attention's head size up to 256."""
    return re.sub(r"anywarp::B?F16| |(?<=>, )(64|128|256)(?=>)", "", name)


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
