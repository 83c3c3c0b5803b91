"""Measures what floors cost their neighbours, on the tests' stub driver.

It needs rustc and no card. The stub's kernels take real time and slow nothing, so this shows only the schedule.
"""

import argparse
import time
from pathlib import Path

from rig import Rig

SECOND = 1_000_000_000
SETTLING = 1.5
CAMERA = (["--period", "33ms"], ["period=33", "kernels=3", "kernel=1000"])
GREEDY = (["--period", "33ms"], ["period=33", "kernels=40", "kernel=1000"])
Tenant = tuple[list[str], list[str]]


def background(floor: int, kernel: int, priority: int = 0) -> Tenant:
    options = ["--priority", str(priority), *(["--minimum-background-progress-pct", str(floor)] if floor else [])]
    return options, ["kernels=1000000", f"kernel={kernel}"]


def cases(kernel: int) -> dict[str, dict[str, Tenant]]:
    found = {}
    for floors in [[70], [75], [80], [85], [35, 35], [38, 37], [40, 40], [45, 40]]:
        tenants = {f"floor{index}": background(floor, kernel) for index, floor in enumerate(floors)}
        found["camera " + "+".join(map(str, floors))] = {"camera": CAMERA, **tenants}
    for floors in [[20, 20], [40, 10]]:
        tenants = {f"floor{index}": background(floor, kernel) for index, floor in enumerate(floors)}
        found["greedy " + "+".join(map(str, floors))] = {"camera": GREEDY, **tenants}
    rivals = {"high": background(0, kernel, priority=5), "floor0": background(30, kernel)}
    return found | {"high 30": rivals, "camera high 30": {"camera": CAMERA, **rivals}}


def shares(launches: Path, start: int, end: int) -> dict[str, float]:
    """The percentage of the time in which its kernels ran: overall, and in the worst second."""
    step = SECOND // 100
    busy = [0] * ((end - start) // step)
    for line in launches.read_text().split("\n")[:-1]:
        began, ended = (int(word) - start for word in line.split()[1:])
        for index in range(max(began // step, 0), min(ended // step + 1, len(busy))):
            busy[index] += min(ended, (index + 1) * step) - max(began, index * step)
    worst = min(sum(busy[index : index + 100]) for index in range(len(busy) - 99))
    return {"share": round(100 * sum(busy) / step / len(busy), 1), "worst": round(100 * worst / SECOND, 1)}


def measure(rig: Rig, tenants: dict[str, Tenant], seconds: float) -> dict[str, object]:
    daemon = rig.serve("daemon", "--no-device", "--vram-budget", "1GiB")
    programs = []
    for name, (options, arguments) in tenants.items():
        (rig.folder / name).write_text("")
        found = ["env", f"LD_LIBRARY_PATH={rig.folder}", f"STUB_LAUNCHES={rig.folder / name}"]
        command = [*rig.under("daemon", name, *options), *found, str(rig.folder / "launcher"), *arguments]
        programs.append(rig.start(command).process)
    time.sleep(SETTLING)
    before, start = rig.tenants("daemon"), time.monotonic_ns()
    time.sleep(seconds)
    end, after = time.monotonic_ns(), rig.tenants("daemon")
    for process in [*programs, daemon.process]:
        process.terminate()
        process.wait()
    figures: dict[str, object] = {name: shares(rig.folder / name, start, end) for name in tenants}
    if "camera" in tenants:
        for count in ["jobs", "deadline_misses"]:
            figures[count] = after["camera"]["gate"][count] - before["camera"]["gate"][count]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for floors.jsonl")
    parser.add_argument("--kernels", type=int, nargs="+", default=[100, 500], help="the backgrounds', in us")
    parser.add_argument("--cases", nargs="+", help="only these")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "floors.jsonl") as rig:
        rig.build_stub_driver()
        for kernel in options.kernels:
            for name, tenants in cases(kernel).items():
                if name in (options.cases or [name]):
                    rig.write(name, kernel=kernel, **measure(rig, tenants, options.seconds))


if __name__ == "__main__":
    main()
