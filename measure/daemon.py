"""Checks on a real card that programs which run each other out of memory all finish under the daemon.

Usage: daemon.py COTENANT FOLDER

Needs PyTorch, driver 575 or later, and an idle card with 12 GiB or more. Ballast leaves 7 GiB of the card.
Writes daemon.json and the daemon's log to FOLDER, and exits 1 if a check fails.
"""

import json
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from rig import Program, Rig, card, python

ROOM_MIB = 7168
RESERVATION = "3328MiB"
STEPS = {"train": 150, "classify": 150, "search": 32}
PRIORITY = {"train": 0, "classify": 1, "search": 5}

Report = dict[str, Any]


def start(rig: Rig, command: list[str]) -> Program:
    return rig.start(command, errors=rig.folder / uuid.uuid4().hex)


def errors_of(program: Program) -> str:
    return program.errors.read_text() if program.errors else ""


def running(program: Program) -> Program:
    if program.process.stdout is None or program.process.stdout.readline() != "started\n":
        raise RuntimeError(f"{program.process.args!r} did not start: {errors_of(program)}")
    return program


def finish(program: Program) -> Report:
    output, _ = program.process.communicate(timeout=60)
    code, errors = program.process.returncode, errors_of(program)
    return {
        "exit": code,
        "output": output.split()[-1] if code == 0 else None,
        "out_of_memory": "out of memory" in errors or "ALLOC_FAILED" in errors,
        "notices": [line for line in errors.splitlines() if line.startswith("cotenant: ")],
    }


def hungry(name: str) -> list[str]:
    return python("programs/hungry.py", name, STEPS[name])


def all_at_once(rig: Rig) -> Report:
    programs = {name: start(rig, hungry(name)) for name in STEPS}
    return {name: finish(program) for name, program in programs.items()}


def serve(rig: Rig, *options: str) -> "subprocess.Popen[str]":
    return rig.serve("daemon", "--min-residency", "0s", *options).process


def tenant(rig: Rig, name: str, priority: int, vram: str, command: list[str]) -> Program:
    return start(rig, rig.under("daemon", name, "--suspend", "--priority", str(priority), "--vram", vram) + command)


def wait_for(rig: Rig, **states: str) -> Any:
    """The first status in which those tenants have those states."""
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        status = rig.status("daemon")
        if states.items() <= {it["name"]: it["state"] for it in status["tenants"]}.items():
            return status
        time.sleep(0.02)
    raise RuntimeError(f"the daemon never got there: {status}")


def governed(rig: Rig, log: Path) -> Report:
    daemon = serve(rig, "--log", str(log))
    programs = {name: tenant(rig, name, PRIORITY[name], RESERVATION, hungry(name)) for name in list(STEPS)[:2]}
    for program in programs.values():
        running(program)
    asked = time.monotonic()
    programs["search"] = tenant(rig, "search", PRIORITY["search"], RESERVATION, hungry("search"))
    status = wait_for(rig, search="resident")
    report: Report = {"admitted_after_s": round(time.monotonic() - asked, 2), "status_then": status}
    report["programs"] = {name: finish(program) for name, program in programs.items()}
    daemon.terminate()
    daemon.wait()
    replay = subprocess.run([rig.cotenant, "replay", str(log)], capture_output=True, text=True, check=False)
    report["replay"] = {"exit": replay.returncode, "output": replay.stdout.strip()}
    return report


def daemon_killed(rig: Rig, restart: bool) -> Report:
    """Kills the daemon while a tenant is suspended; a new one, or else the tenant itself, must resume it."""
    daemon = serve(rig)
    low = running(tenant(rig, "low", 0, "4GiB", python("ballast.py", "hold", 256)))
    high = running(tenant(rig, "high", 1, "4GiB", python("ballast.py", "hold", 256)))
    wait_for(rig, low="suspended")
    daemon.kill()
    daemon.wait()
    if restart:
        daemon = serve(rig)
        wait_for(rig, low="suspended", high="resident")
    report = {"high": finish(high), "low": finish(low)}
    daemon.terminate()
    daemon.wait()
    return report


def judge(result: Report) -> dict[str, bool]:
    shared, reference = result["governed"]["programs"], result["with_room"]
    notices = " ".join(shared["train"]["notices"])
    kills = [result["daemon_killed_and_restarted"], result["daemon_killed_for_good"]]
    return {
        "they run out of memory on their own": any(run["out_of_memory"] for run in result["ungoverned"].values()),
        "all finish under the daemon": all(run["exit"] == 0 for run in shared.values()),
        "with the output that they give with room to spare": all(
            shared[name]["output"] == reference[name]["output"] is not None for name in STEPS
        ),
        "one is suspended and resumed": "is suspended" in notices and "is resumed" in notices,
        "the log replays": result["governed"]["replay"]["exit"] == 0,
        "tenants outlive the daemon": all(run["output"] == "intact" for kill in kills for run in kill.values()),
    }


def measure(rig: Rig, folder: Path, result: Report) -> None:
    result["card"] = ", ".join(card().values())
    result["with_room"] = all_at_once(rig)
    running(start(rig, python("ballast.py", "leave", ROOM_MIB)))
    result["ungoverned"] = all_at_once(rig)
    result["governed"] = governed(rig, folder / "daemon-log.jsonl")
    result["daemon_killed_and_restarted"] = daemon_killed(rig, restart=True)
    result["daemon_killed_for_good"] = daemon_killed(rig, restart=False)
    result["checks"] = judge(result)


def main() -> None:
    cotenant, folder = sys.argv[1], Path(sys.argv[2])
    result: Report = {"version": 1, "room_mib": ROOM_MIB}
    with Rig(cotenant, folder / "daemon.json") as rig:
        try:
            measure(rig, folder, result)
        finally:
            rig.rows.write_text(json.dumps(result, indent=1) + "\n")
    for check, passed in result["checks"].items():
        print("ok    " if passed else "FAILED", check)
    sys.exit(0 if all(result["checks"].values()) else 1)


if __name__ == "__main__":
    main()
