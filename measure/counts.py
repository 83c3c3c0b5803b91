"""Counts what the gate adds to each launch of a tenant, alone and beside an idle one, on the tests' stub driver.

It needs rustc and valgrind, and no card.
"""

import argparse
import re
import subprocess
from pathlib import Path

from rig import Rig

KERNELS = 500
FOREGROUND = ["--deadline", "33ms"]


def launcher(rig: Rig, before: list[str], jobs: int) -> "subprocess.Popen[str]":
    """Steps of kernels of 4 us, with a wait after each. It stays until its input is closed."""
    command = [*before, str(rig.folder / "launcher"), f"jobs={jobs}", f"kernels={KERNELS}", "kernel=4"]
    found = ["env", f"LD_LIBRARY_PATH={rig.folder}"]
    return subprocess.Popen([*found, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def calls_and_wakings(rig: Rig, before: list[str], jobs: int) -> tuple[int, int]:
    """All calls of the driver, and how often the gate's thread has slept."""
    with launcher(rig, before, jobs) as program:
        assert program.stdout
        pid, calls = program.stdout.readline().split()[1], program.stdout.readline().split()[2]
        threads = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    wakings = re.search(r"cotenant-gate.*?^voluntary_ctxt_switches:\s+(\d+)", threads, re.DOTALL | re.MULTILINE)
    return int(calls), int(wakings[1]) if wakings else 0


def instructions(rig: Rig, before: list[str], jobs: int) -> int:
    """Those that the launching thread executes in the gate's library."""
    out = rig.folder / "callgrind"
    options = ["--separate-threads=yes", "--compress-strings=no", f"--callgrind-out-file={out}"]
    launcher(rig, [*before, "valgrind", "-q", "--tool=callgrind", *options], jobs).communicate()
    total, is_gate, previous = 0, False, ""
    for line in max(rig.folder.glob("callgrind-*")).read_text().splitlines():
        if line.startswith("ob="):
            is_gate = "/gate-" in line
        # The line after `calls=` is the cost of the callee.
        elif is_gate and re.match(r"[\d+*-]", line) and not previous.startswith("calls="):
            total += int(line.split()[1])
        previous = line
    for file in rig.folder.glob("callgrind*"):
        file.unlink()
    return total


def count(rig: Rig, name: str, options: list[str], jobs: int) -> None:
    """Each figure is the difference between a long run and a short one, which leaves out the start."""
    before, launches = rig.under("daemon", name, *options), jobs * KERNELS
    short, long = (calls_and_wakings(rig, before, length) for length in (jobs, 2 * jobs))
    executed = instructions(rig, before, 2 * jobs) - instructions(rig, before, jobs)
    rig.write(
        name,
        instructions=round(executed / launches),
        driver_calls=round((long[0] - short[0] - launches - jobs) / launches, 3),
        wakings=round((long[1] - short[1]) / launches, 4),
    )


def measure(rig: Rig, jobs: int) -> None:
    rig.build_stub_driver()
    rig.serve("daemon", "--no-device", "--vram-budget", "1GiB")
    count(rig, "background", [], jobs)
    count(rig, "foreground", FOREGROUND, jobs)
    with launcher(rig, rig.under("daemon", "idle"), 1) as idle:
        assert idle.stdout and idle.stdout.readline()
        count(rig, "in_company", FOREGROUND, jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for counts.jsonl")
    parser.add_argument("--jobs", type=int, default=400)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "counts.jsonl") as rig:
        measure(rig, options.jobs)


if __name__ == "__main__":
    main()
