"""Compiles the kernels to the PTX that the crate embeds, or checks the committed PTX.

Needs no card and no toolkit, only the two wheels in requirements.txt:

    python3 build.py            # rewrites ptx/
    python3 build.py --check    # fails unless ptx/ matches the sources and assembles without spills
"""

import argparse
import ctypes
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NVRTC_VERSION = (12, 4)

# Each source's PTX target, and the cards that it must assemble for.
EVERY_CARD = ("compute_80", ("sm_86", "sm_90"))
WITH_CLUSTERS = ("compute_90", ("sm_90",))
TARGETS: dict[str, tuple[str, tuple[str, ...]]] = {
    "dsmem_tiles": WITH_CLUSTERS,
    "multicast_tiles": WITH_CLUSTERS,
    "heavy": ("compute_90a", ("sm_90a",)),
}


def wheel_file(package: str, name: str) -> Path:
    """Finds a file of one of NVIDIA's wheels."""
    spec = importlib.util.find_spec("nvidia")
    for root in (spec.submodule_search_locations or []) if spec else []:
        if (path := Path(root, package, name)).exists():
            return path
    sys.exit(f"{name} was not found: pip install -r {HERE / 'requirements.txt'}")


def load_nvrtc() -> ctypes.CDLL:
    """Loads the one NVRTC release whose output is committed."""
    ctypes.CDLL(str(wheel_file("cuda_nvrtc", "lib/libnvrtc-builtins.so.12.4")))
    nvrtc = ctypes.CDLL(str(wheel_file("cuda_nvrtc", "lib/libnvrtc.so.12")))
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) != NVRTC_VERSION:
        sys.exit(f"NVRTC is {major.value}.{minor.value}: see requirements.txt")
    return nvrtc


def program_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    """Reads a program's "PTX" or "ProgramLog"."""
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_source(nvrtc: ctypes.CDLL, source: Path, target: str) -> str:
    """Returns a source file's PTX."""
    program = ctypes.c_void_p()
    name = source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    flags = [f"--gpu-architecture={target}", "--std=c++17", f"--include-path={HERE}"]
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), options)
    if (log := program_text(nvrtc, program, "ProgramLog").strip()) or failed:
        sys.exit(f"{source.name} does not compile cleanly:\n{log}")
    return program_text(nvrtc, program, "PTX").rstrip() + "\n"


def assembly_problem(ptx: Path, card: str) -> str | None:
    """Says why the PTX does not assemble cleanly for a card. A spill would add uncounted traffic."""
    with tempfile.TemporaryDirectory() as folder:
        ptxas = wheel_file("cuda_nvcc", "bin/ptxas")
        command = [str(ptxas), "-v", f"-arch={card}", str(ptx), "-o", f"{folder}/out"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode or re.search(r"warning(?! : Advisory)|\b[1-9]\d* bytes spill", done.stderr):
        return f"{ptx.name} does not assemble cleanly for {card}:\n{done.stderr}"
    return None


def main() -> None:
    """Writes or checks every PTX file."""
    parser = argparse.ArgumentParser(description="Compiles the kernels to PTX.")
    parser.add_argument("--check", action="store_true", help="write nothing; fail on any difference")
    check = parser.parse_args().check
    nvrtc = load_nvrtc()
    problems = [
        f"{ptx.name} has no source"
        for ptx in sorted(HERE.glob("ptx/*.ptx"))
        if not (HERE / f"{ptx.stem}.cu").exists()
    ]
    for source in sorted(HERE.glob("*.cu")):
        target, cards = TARGETS.get(source.stem, EVERY_CARD)
        text = compile_source(nvrtc, source, target)
        ptx = HERE / "ptx" / f"{source.stem}.ptx"
        if not check:
            ptx.write_text(text)
        elif not ptx.exists() or ptx.read_text() != text:
            problems.append(f"{ptx.name} does not match {source.name}: run {Path(__file__).name}")
            continue
        problems += filter(None, (assembly_problem(ptx, card) for card in cards))
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
