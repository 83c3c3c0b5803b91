"""Runs the programs of programs.py and plain.cu with and without the gate: their output, kernels and speed."""

import argparse
import importlib.util
import os
import re
import statistics
import subprocess
from pathlib import Path

from programs import PROGRAMS
from rig import HERE, Program, Rig, card, python

ROUND = 0.05
# JAX would otherwise take most of the card, and choose its kernels by timing them.
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


def build(folder: Path) -> None:
    wheels = importlib.util.find_spec("nvidia")
    assert wheels and wheels.submodule_search_locations
    cupti = next(Path(next(iter(wheels.submodule_search_locations))).glob("*/lib/libcupti.so*"))
    link = [str(cupti), f"-Wl,-rpath,{cupti.parent}"]
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "profiler.so", HERE / "profiler.c", *link], check=True)
    nvcc = ["nvcc", "-arch=native", "-default-stream", "per-thread"]
    subprocess.run([*nvcc, "-o", folder / "plain", HERE / "plain.cu"], check=True)


def start(rig: Rig, name: str, command: list[str]) -> dict[str, Program]:
    """Nobody is promised anything under `free`, and nobody is held under `observed`: each is as if alone.
    Under `shared` they take turns."""
    profiled = ["env", f"CUDA_INJECTION64_PATH={rig.folder}/profiler.so"]
    sliced = rig.under("shared", name, "--minimum-background-progress-pct", "5") + profiled
    return {
        "plain": rig.start(command, ENVIRONMENT),
        "control": rig.start(command, ENVIRONMENT),
        "background": rig.start(rig.under("free", name) + command, ENVIRONMENT),
        "foreground": rig.start(rig.under("observed", name, "--deadline", "33ms") + command, ENVIRONMENT),
        "sliced": rig.start(sliced + command, ENVIRONMENT, rig.folder / f"{name}.errors"),
    }


def compare_speeds(rig: Rig, name: str, variants: dict[str, Program], rounds: int) -> None:
    """In short rounds by turns on one core, since cores and moments differ by more than the gate costs.
    The control is a second process with no gate: its loss is the noise that remains."""
    gated = [pid for daemon in ("free", "observed") for pid in rig.tenants(daemon)[name]["pids"]]
    for pid in [variants["plain"].process.pid, variants["control"].process.pid, *gated]:
        os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})
    speeds = [{way: program.ask(ROUND) for way, program in variants.items()} for _ in range(rounds)]
    loss = {
        f"{way}_loss_pct": round(100 * (1 - statistics.median(it[way] / it["plain"] for it in speeds)), 1)
        for way in ("control", "background", "foreground")
    }
    rig.write("speed", program=name, steps_s=round(statistics.median(it["plain"] for it in speeds)), **loss)


def measure(rig: Rig, rounds: int) -> None:
    rig.write("card", **card())
    build(rig.folder)
    rig.serve("free")
    rig.serve("observed", "--observe")
    rig.serve("shared")
    commands = {name: python("programs.py", name) for name in PROGRAMS}
    commands |= {"nvcc": [f"{rig.folder}/plain"], "empty_kernels": [f"{rig.folder}/plain", "empty"]}
    programs = {name: start(rig, name, command) for name, command in commands.items()}
    digests = {name: {it.hear() for it in variants.values()} for name, variants in programs.items()}
    tenants = rig.tenants("shared")
    for name, variants in programs.items():
        variants.pop("sliced").finish()
        seen = re.findall(r"profiler kernels (\d+)", (rig.folder / f"{name}.errors").read_text())
        counts = {figure: tenants[name]["gate"][figure] for figure in ("kernels", "launches", "held")}
        rig.write("output", program=name, same=len(digests[name]) == 1, profiler_kernels=int(seen[-1]), **counts)
    for name, variants in programs.items():
        compare_speeds(rig, name, variants, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for frameworks.jsonl")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "frameworks.jsonl") as rig:
        measure(rig, options.rounds)


if __name__ == "__main__":
    main()
