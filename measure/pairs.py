"""Measures pairs of everyday programs by default, gated, with a floor, under `--mps` and under MPS tuned by hand.

Each way of sharing has one daemon, and all programs start before anything is measured. The foregrounds come one after
another, and each meets every background while the others rest.
"""

import argparse
import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from rig import Program, Rig, card, python

PROMISES = {
    "resnet": ["--period", "33ms"],
    "camera": ["--period", "33ms"],
    "chat": ["--deadline", "400ms"],
    "control": ["--period", "10ms"],
    "segment": ["--period", "40ms"],
    "rerank": ["--deadline", "100ms"],
}
SETS = {
    "everyday": [*product(["camera", "chat", "control"], ["train", "graphed", "video", "offload"]), ("resnet", "prefill")],
    "unseen": [*product(["segment", "rerank"], ["classify", "solver", "search"])],
}
# The options of `serve`, and those of a background's `exec`.
WAYS = {
    "gated": ([], []),
    "floor": ([], ["--minimum-background-progress-pct", "20"]),
    "mps": (["--mps"], []),
}
# MPS without cotenant: backgrounds have its low priority, and so many percent of the SMs.
TUNED = {f"tuned{percent}": percent for percent in (100, 75, 50)}
# Their jobs come seldom, or are judged by their p99.
LONGER = {"resnet": 2, "chat": 1.5}
COUNTS = "jobs", "deadline_misses", "unsure_jobs"


@dataclass
class Way:
    name: str
    pairs: Sequence[tuple[str, ...]]
    programs: dict[str, Program] = field(default_factory=dict)

    def start(self, rig: Rig, out: Path, others: list["Way"]) -> None:
        tuned = {name: it for way in others if way.name in TUNED for name, it in way.programs.items()}
        if self.name in TUNED and not tuned:
            start_mps(rig)
        if self.name in WAYS:
            rig.serve(self.name, "--log", str(out / f"{self.name}.log"), *WAYS[self.name][0])
        for name in dict.fromkeys(name for pair in self.pairs for name in pair):
            before = []
            if self.name in TUNED and name in PROMISES and name in tuned:
                self.programs[name] = tuned[name]
                continue
            if self.name in TUNED:
                limits = ["CUDA_MPS_CLIENT_PRIORITY=1", f"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE={TUNED[self.name]}"]
                before = in_mps(rig) + ([] if name in PROMISES else limits)
            elif self.name in WAYS:
                before = rig.under(self.name, name, *PROMISES.get(name, WAYS[self.name][1]))
            elif self.name == "record":
                before = rig.under("none", name, "--record", str(out / f"{name}.ron"))
            self.programs[name] = rig.start(before + python("programs/everyday.py", name), {"OMP_NUM_THREADS": "2"})

    def gates(self, rig: Rig) -> dict[str, Any]:
        return {name: it["gate"] for name, it in rig.tenants(self.name).items()} if self.name in WAYS else {}


def in_mps(rig: Rig) -> list[str]:
    return ["env", *(f"CUDA_MPS_{it}_DIRECTORY={rig.folder}" for it in ("PIPE", "LOG"))]


def start_mps(rig: Rig) -> None:
    control = [*in_mps(rig), "nvidia-cuda-mps-control"]
    subprocess.run([*control, "-d"], check=True)
    rig.callback(subprocess.run, control, input=b"quit -t 1\n", check=False)


def programs_of(ways: list[Way], names: list[str]) -> list[Program]:
    """The tuned ways share their foregrounds."""
    return list(dict.fromkeys(way.programs[name] for way in ways for name in names if name in way.programs))


def hear(program: Program) -> dict[str, Any]:
    try:
        return dict(program.hear())
    except ValueError:
        return {"died": True}


def load(ways: list[Way], names: list[str]) -> None:
    """All at once, but for the copies of `train`, whose steps need 17 GB each."""
    trains = programs_of(ways, [it for it in names if it == "train"])
    others = programs_of(ways, [it for it in names if it != "train"])
    for program in others:
        program.tell({"load": True})
    for first in range(0, len(trains), 2):
        for program in trains[first : first + 2]:
            program.tell({"load": True})
        for program in trains[first : first + 2]:
            program.hear()
    for program in others:
        program.hear()


def alone(rig: Rig, ways: list[Way], name: str, seconds: float) -> None:
    for way in ways:
        if way.name == "default" and name in way.programs:
            rig.write("alone", program=name, **way.programs[name].ask({"seconds": seconds}))
        elif way.name == "record" and name in way.programs:
            way.programs[name].ask({"seconds": 2 if name == "chat" else 1.1})
            way.programs[name].close()


def share(rig: Rig, way: Way, foreground: str, background: str, seconds: float) -> None:
    before, began = way.gates(rig), time.monotonic() - rig.began
    for name in background, foreground:
        way.programs[name].tell({"seconds": seconds})
    row = hear(way.programs[foreground])
    if after := way.gates(rig):
        row["daemon"] = {count: after[foreground][count] - before[foreground][count] for count in COUNTS}
        row["gates"] = {name: after[name] for name in (foreground, background)}
    row |= hear(way.programs[background])
    rig.write("pair", way=way.name, foreground=foreground, background=background, began_s=round(began, 2), **row)


def measure(rig: Rig, ways: list[Way], options: argparse.Namespace) -> None:
    for way in ways:
        way.start(rig, options.out, ways)
    rig.write("card", **card(), cores=os.cpu_count())
    names = list(dict.fromkeys(name for way in ways for name in way.programs))
    for program in programs_of(ways, names):
        program.hear()
    rig.write("started", programs=len(programs_of(ways, names)))
    backgrounds, foregrounds = [it for it in names if it not in PROMISES], [it for it in PROMISES if it in names]
    load(ways, backgrounds)
    for name in backgrounds:
        alone(rig, ways, name, 1.7)
    for foreground in foregrounds:
        load(ways, [foreground])
        seconds = options.seconds * LONGER.get(foreground, 1)
        baseline = options.baseline_seconds * LONGER.get(foreground, 1)
        alone(rig, ways, foreground, seconds)
        for background in backgrounds:
            for way in ways:
                if way.name != "record" and (foreground, background) in way.pairs:
                    share(rig, way, foreground, background, seconds if way.name in WAYS else baseline)
        # Two processes of one eager program can differ in speed by more than two ways of sharing do.
        for way in (way for way in ways if way.name in WAYS and foreground in way.programs):
            row = way.programs[foreground].ask({"seconds": baseline})
            rig.write("undisturbed", way=way.name, program=foreground, **row)
        for program in programs_of(ways, [foreground]):
            program.close()
    for way in (way for way in ways if way.name == "record"):
        for program in way.programs.values():
            program.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant")
    parser.add_argument("out", type=Path, help="the folder for pairs.jsonl, the daemons' logs and the recordings")
    parser.add_argument(
        "ways",
        nargs="*",
        default=["default", "gated", "floor", "mps"],
        help=f"default, record, {', '.join([*WAYS, *TUNED])}; each may be followed by =FOREGROUND:BACKGROUND,...",
    )
    parser.add_argument("--set", choices=SETS, default="everyday", help="the pairs of a way that names none")
    parser.add_argument("--seconds", type=float, default=6, help="for each pair; the first does not count")
    parser.add_argument("--baseline-seconds", type=float, default=3, help="the same without cotenant")
    options, ways = parser.parse_intermixed_args(), []
    for name, _, pairs in (way.partition("=") for way in options.ways):
        if name not in ("default", "record", *WAYS, *TUNED):
            parser.error(f"no way is named {name}")
        ways.append(Way(name, [tuple(it.split(":")) for it in pairs.split(",")] if pairs else SETS[options.set]))
    with Rig(options.cotenant, options.out / "pairs.jsonl") as rig:
        measure(rig, ways, options)


if __name__ == "__main__":
    main()
