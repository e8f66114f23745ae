"""Looks through NVIDIA builds, given as folders of build/, for instructions that ptxas is known to get wrong.

The emulator runs the source, so it cannot see these, and most kernels never meet a card in CI.
"""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from disassembly import demangled, output_of

# Both were seen with ptxas 13.0, on an H200.
FAULTS = {
    r"VIMNMX\S*\.RELU \w+, P\d": "its predicate is wrong; do not compare a value with its own clamp to [0, n]",
    r"LDGSTS.*desc\[UR\d*[13579]\]": "it is an illegal instruction; see one_use_copies.hpp",
}


def faults_in(listing: str) -> list[tuple[str, str]]:
    """Each kernel's mangled name, and what is wrong in it."""
    return [
        (code.split(maxsplit=1)[0], f"{found[0]}: {advice}")
        for code in listing.split("Function : ")[1:]
        for pattern, advice in FAULTS.items()
        if (found := re.search(pattern, code))
    ]


def faults_of(binary: Path) -> list[str]:
    listing = output_of("cuobjdump", "-sass", binary)
    return [f"{binary}: {demangled(name)}: {fault}" for name, fault in faults_in(listing)]


if __name__ == "__main__":
    binaries = [path for build in sys.argv[1:] for path in Path("build", build).glob("kernels/**/*.cu.o")]
    if not binaries:
        sys.exit(f"audit: no device code was built in {sys.argv[1:]}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = [fault for own in pool.map(faults_of, binaries) for fault in own]
    print(*faults, f"{len(faults)} known miscompilations in {len(binaries)} objects", sep="\n")
    sys.exit(1 if faults else 0)
