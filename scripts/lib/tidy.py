"""Runs clang-tidy on every source file, with the flags of the first configured build that has it.

Headers are read with the files that include them, so each backend's primitives get one file more. Device code is read
as the emulator builds it. What no emulator builds is read in clang's CUDA mode, or with Python's headers.
"""

import json
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The first has the most native kernels.
GPUS = sorted((path.parent.name for path in Path("platforms").glob("*/presets.hpp")), key=lambda name: name != "hopper")
PRIMITIVE_TESTS = "tests/gpu/primitives.cu"
# Before 22 it also walks the system headers, which takes four times as long.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w"]


def configure(platform: str, *kind: str) -> None:
    subprocess.run(["scripts/build", platform, *kind, "--configure"], check=True, capture_output=True)


def compiled_files(build: str) -> list[str]:
    entries = json.loads(Path("build", build, "compile_commands.json").read_text())
    return [os.path.relpath(entry["file"]) for entry in entries]


def cuda_flags(device_code: bool) -> list[str]:
    includes = [".", "core/include", "backends/cuda", "backends/cuda/sm80", "platforms/hopper"]
    flags = ["-std=c++17", *(f"-I{folder}" for folder in [*includes, *Path("kernels").glob("*/include")])]
    flags += ["-DANYWARP_OVERLAPS_LAUNCHES", '-DANYWARP_CARDS="sm_90"']  # As platforms/hopper/platform.cmake does.
    toolkit = Path("build/bi-v100-stand-in/stand-in").resolve()
    flags += [f"-isystem{toolkit}/include", f"-idirafter{toolkit}/empty"]
    return flags + (
        ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_90a"] if device_code else []
    )


def flags_of(file: str) -> list[str]:
    if file.startswith("backends/kokkos/"):  # Only a Kokkos for a GPU builds it, but the host's can read it.
        return [*cuda_flags(device_code=False), "-isystem/usr/include/trilinos", "-isystem/usr/include/kokkos"]
    if not file.startswith("python/"):
        return cuda_flags(device_code=file.endswith(".cu"))
    nanobind = next(Path(".tools/python").glob("lib/*/site-packages/nanobind/include"))
    headers = [nanobind, sysconfig.get_path("include")]
    return ["-std=c++17", "-I.", "-Icore/include", "-Icapi/include", *(f"-isystem{folder}" for folder in headers)]


def tidy(command: list[str]) -> bool:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    listing = ["git", "ls-files", "-co", "--exclude-standard", "*.cpp", "*.cu", "*.hip"]
    left = set(subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split())
    configure("bi-v100", "--stand-in")  # For its toolkit.
    configure("cpu")
    for platform in GPUS:
        configure(platform, "--emulate")
    commands = []
    for build in ["cpu", *(f"{platform}-emulated" for platform in GPUS)]:
        for file in compiled_files(build):
            if file in left or file == PRIMITIVE_TESTS:
                commands.append([*TIDY, "-p", f"build/{build}", file])
                left.discard(file)
    commands += [[*TIDY, file, "--", *flags_of(file)] for file in sorted(left)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(tidy, commands))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files pass")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
