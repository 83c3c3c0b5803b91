"""Runs the programs of small.py and plain.cu with and without the gate: their output, kernels and speed."""

import argparse
import importlib.util
import math
import os
import random
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

from programs.small import PROGRAMS
from rig import HERE, Program, Rig, card, python

SOURCES = HERE / "programs"
TURN = 0.01
LIBRARY = ["gcc", "-O2", "-shared", "-fPIC", "-o"]
WAYS = {"background": [], "foreground": ["--deadline", "33ms"], "in_company": ["--deadline", "33ms"]}
# JAX would otherwise take most of the card, and choose its kernels by timing them.
ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


def build_bypass(folder: Path) -> None:
    subprocess.run([*LIBRARY, folder / "bypass.so", SOURCES / "bypass.c"], check=True)
    (folder / "switch").write_bytes(b"\0")


def build(folder: Path) -> None:
    build_bypass(folder)
    wheels = importlib.util.find_spec("nvidia")
    assert wheels and wheels.submodule_search_locations
    cupti = next(Path(next(iter(wheels.submodule_search_locations))).glob("*/lib/libcupti.so*"))
    link = [str(cupti), f"-Wl,-rpath,{cupti.parent}"]
    subprocess.run([*LIBRARY, folder / "profiler.so", SOURCES / "profiler.c", *link], check=True)
    nvcc = ["nvcc", "-arch=native", "-default-stream", "per-thread"]
    subprocess.run([*nvcc, "-o", folder / "plain", SOURCES / "plain.cu"], check=True)


def start_alone(rig: Rig, name: str, command: list[str]) -> dict[str, Program]:
    """Each under a daemon of its own. The company is an idle tenant, beside which a foreground is metered in full."""
    switched = ENVIRONMENT | {"LD_PRELOAD": f"{rig.folder}/bypass.so", "GATE_BYPASS": f"{rig.folder}/switch"}
    for way in WAYS:
        rig.serve(f"{name}.{way}")
    rig.start([*rig.under(f"{name}.in_company", "idle"), f"{rig.folder}/plain", "empty"])
    return {way: rig.start(rig.under(f"{name}.{way}", name, *it) + command, switched) for way, it in WAYS.items()}


def start(rig: Rig, name: str, command: list[str]) -> dict[str, Program]:
    """Under `shared` the programs take turns."""
    profiled = ["env", f"CUDA_INJECTION64_PATH={rig.folder}/profiler.so"]
    sliced = rig.under("shared", name, "--minimum-background-progress-pct", "5") + profiled
    return start_alone(rig, name, command) | {
        "plain": rig.start(command, ENVIRONMENT),
        "sliced": rig.start(sliced + command, ENVIRONMENT, rig.folder / f"{name}.errors"),
    }


def median_loss(ratios: list[float]) -> dict[str, float]:
    """With the ranks that hold the median at 95% confidence, whatever the ratios' distribution."""
    losses = sorted(100 * (1 - ratio) for ratio in ratios)
    outside = max(0, math.floor((len(losses) - 1.96 * math.sqrt(len(losses))) / 2) - 1)
    figures = {"loss_pct": statistics.median(losses), "least_pct": losses[outside], "most_pct": losses[-1 - outside]}
    return {name: round(figure, 2) for name, figure in figures.items()}


def compare_speeds(rig: Rig, name: str, way: str, program: Program, rounds: int) -> None:
    """One process takes short turns through the gate and past it, on one core and in random order, since
    processes, cores and moments all differ by more than the gate costs."""

    def tenant() -> Any:
        return rig.tenants(f"{name}.{way}")[name]

    def speed(bypass: bool) -> float:
        with (rig.folder / "switch").open("r+b") as switch:
            switch.write(bytes([bypass]))
        return float(program.ask(TURN))

    def launches_seen(bypass: bool) -> int:
        before = tenant()["gate"]["launches"]
        speed(bypass)
        return int(tenant()["gate"]["launches"] - before)

    for pid in tenant()["pids"]:
        os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})
    is_valid = launches_seen(bypass=True) == 0 < launches_seen(bypass=False)
    order = random.Random(name + way)
    pairs = [{bypass: speed(bypass) for bypass in order.sample([False, True], 2)} for _ in range(rounds)]
    steps_s = round(statistics.median(pair[True] for pair in pairs))
    loss = median_loss([pair[False] / pair[True] for pair in pairs])
    rig.write("speed", program=name, way=way, bypass_works=is_valid, steps_s=steps_s, **loss)


def measure(rig: Rig, rounds: int) -> None:
    rig.write("card", **card())
    build(rig.folder)
    rig.serve("shared")
    commands = {name: python("programs/small.py", name) for name in PROGRAMS}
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
        for way in WAYS:
            compare_speeds(rig, name, way, variants[way], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for frameworks.jsonl")
    parser.add_argument("--rounds", type=int, default=192, help="pairs of turns")
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "frameworks.jsonl") as rig:
        measure(rig, options.rounds)


if __name__ == "__main__":
    main()
