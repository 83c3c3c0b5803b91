"""Measures the processor time of a daemon whose tenants do nothing, on the tests' stub driver.

It needs rustc and no card. The daemon has no device, since the stub's NVML costs more than a real one.
"""

import argparse
import time
from pathlib import Path

from rig import Rig

# A program that has not started CUDA, and one whose gate is connected.
PROGRAMS = {"plain": ["program"], "gated": ["launcher", "jobs=0"]}


def seconds_run(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure(rig: Rig, name: str, tenants: int, seconds: float) -> None:
    daemon = rig.serve(name, "--no-device", "--vram-budget", "1GiB").process
    program, *arguments = PROGRAMS[name]
    command = ["env", f"LD_LIBRARY_PATH={rig.folder}", str(rig.folder / program), *arguments]
    programs = [rig.start(rig.under(name, str(index), "--vram", "1MiB") + command) for index in range(tenants)]
    while sum(tenant["state"] == "resident" for tenant in rig.tenants(name).values()) < tenants:
        time.sleep(0.5)
    time.sleep(3)
    before = seconds_run(daemon.pid)
    time.sleep(seconds)
    rig.write(name, tenants=tenants, core_pct=round(100 * (seconds_run(daemon.pid) - before) / seconds, 2))
    for tenant in programs:
        tenant.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for idle.jsonl")
    parser.add_argument("--tenants", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "idle.jsonl") as rig:
        rig.build_stub_driver()
        for name in PROGRAMS:
            measure(rig, name, options.tenants, options.seconds)


if __name__ == "__main__":
    main()
