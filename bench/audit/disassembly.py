"""Kernels as their real compiler built them."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Instruction:
    address: int
    text: str
    target: int = -1
    """Of a branch."""


@dataclass
class Kernel:
    registers: int
    spilled_bytes: int
    code: list[Instruction]


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True).stdout


def demangled(name: str) -> str:
    return output_of("c++filt", "-t", name).strip()


def nvidia_kernels(binary: Path) -> dict[str, Kernel]:
    """Those of a further architecture have its name after theirs, as a compiler's clones do."""
    found: dict[str, Kernel] = {}
    for architecture in sorted(set(re.findall(r"\.(sm_\w+)\.cubin", output_of("cuobjdump", "-lelf", binary)))):
        suffix = f".{architecture}" if found else ""
        found |= {name + suffix: kernel for name, kernel in kernels_for(architecture, binary).items()}
    return found


def kernels_for(architecture: str, binary: Path) -> dict[str, Kernel]:
    dump = ["cuobjdump", "-arch", architecture, binary]
    usage = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", output_of(*dump, "-res-usage"))
    kernels = {name: Kernel(int(registers), int(stack), []) for name, registers, stack in usage}
    for listing in output_of(*dump, "-sass").split("Function : ")[1:]:
        code = kernels[listing.split(maxsplit=1)[0]].code
        for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;", listing):
            # A predicated call is how ptxas leaves some loops.
            branch = re.search(r"(?:BRA(?:\.U)?|P\d CALL\.REL\.NOINC) .*?0x([0-9a-f]+)", text)
            code.append(Instruction(int(address, 16), text, int(branch[1], 16) if branch else -1))
    for kernel in kernels.values():
        if not any(re.search(r"\bSTL", step.text) for step in kernel.code):
            kernel.spilled_bytes = 0  # A frame that only a subroutine's convention asks for.
    return kernels


def amd_kernels(binary: Path) -> dict[str, Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "code")
        output_of("llvm-objcopy", "-O", "binary", "--only-section=.hip_fatbin", binary, code)
        bundle = code.read_bytes()
        code.write_bytes(bundle[bundle.index(b"\x7fELF") :])
        notes, listings = output_of("llvm-readelf", "--notes", code), output_of("llvm-objdump", "-d", code)
    usage = re.findall(r"\.name: +(\S+)\s+\.private_segment_fixed_size: (\d+).*?\.vgpr_count: +(\d+)", notes, re.S)
    kernels = {name: Kernel(int(registers), int(scratch), []) for name, scratch, registers in usage}
    for start, name, listing in re.findall(r"^([0-9a-f]+) <(_Z\S+)>:\n(.*?)(?:\n\n|\Z)", listings, re.S | re.M):
        for text, address, rest in re.findall(r"\t(.*?) *// ([0-9A-F]+):(.*)", listing):
            branch = re.search(r"\+0x([0-9a-f]+)>", rest)
            kernels[name].code.append(
                Instruction(int(address, 16), text, int(start, 16) + int(branch[1], 16) if branch else -1)
            )
    return kernels


def kernels_of(build: Path, amd: bool) -> dict[str, Kernel]:
    """Those that the emulator also runs, by demangled name."""
    binaries = [
        path for name in ("tile.cu", "sm80_*.cu", "tile/*.cu", "*.hip") for path in build.glob(f"kernels/**/{name}.o")
    ]
    read = amd_kernels if amd else nvidia_kernels
    return {demangled(name): kernel for binary in binaries for name, kernel in read(binary).items()}
