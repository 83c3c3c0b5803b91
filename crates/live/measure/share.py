"""Checks on a real card that programs which run each other out of memory all finish under the daemon.

Usage: share.py COTENANT FOLDER

Needs PyTorch, driver 570 or later, and an idle card with 12 GiB or more. Ballast leaves 7 GiB of the card.
Writes result.json and the daemon's log to FOLDER, and exits 1 if a check fails.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOM_MIB = 7168
RESERVATION = "3328MiB"
STEPS = {"train": 150, "classify": 150, "search": 32}
PRIORITY = {"train": 0, "classify": 1, "search": 5}

Process = subprocess.Popen[str]
Report = dict[str, Any]
started: list[Process] = []


def start(*command: str) -> Process:
    pipe = subprocess.PIPE
    started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
    return started[-1]


def running(process: Process) -> Process:
    if process.stdout is None or process.stdout.readline() != "started\n":
        raise RuntimeError(f"{process.args!r} did not start: {process.communicate()[1]}")
    return process


def finish(process: Process) -> Report:
    output, errors = process.communicate(timeout=60)
    return {
        "exit": process.returncode,
        "output": output.split()[-1] if process.returncode == 0 else None,
        "out_of_memory": "out of memory" in errors or "ALLOC_FAILED" in errors,
        "notices": [line for line in errors.splitlines() if line.startswith("cotenant: ")],
    }


def program(name: str) -> list[str]:
    return [sys.executable, str(HERE / "programs.py"), name, str(STEPS[name])]


def ballast(how: str, mib: int) -> list[str]:
    return [sys.executable, str(HERE / "ballast.py"), how, str(mib)]


def all_at_once() -> Report:
    processes = {name: start(*program(name)) for name in STEPS}
    return {name: finish(process) for name, process in processes.items()}


class Daemon:
    def __init__(self, cotenant: str, socket: str, *options: str) -> None:
        self.cotenant, self.socket = cotenant, ["--socket", socket]
        self.process = start(cotenant, "serve", *self.socket, "--min-residency", "0s", *options)
        self.wait_for(lambda states: True)

    def exec(self, name: str, priority: int, vram: str, command: list[str]) -> Process:
        terms = ["--name", name, "--priority", str(priority), "--vram", vram]
        return start(self.cotenant, "exec", *self.socket, *terms, "--", *command)

    def wait_for(self, wanted: Callable[[dict[str, str]], bool]) -> Report:
        """The first status in which the tenants' states are as wanted."""
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            command = [self.cotenant, "status", "--json", *self.socket]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            status: Report = json.loads(answer.stdout) if answer.returncode == 0 else {}
            if status and wanted({tenant["name"]: tenant["state"] for tenant in status["tenants"]}):
                return status
            time.sleep(0.02)
        raise RuntimeError(f"the daemon never got there: {answer.stdout}{answer.stderr}")


def governed(cotenant: str, socket: str, log: Path) -> Report:
    daemon = Daemon(cotenant, socket, "--log", str(log))
    processes = {name: daemon.exec(name, PRIORITY[name], RESERVATION, program(name)) for name in list(STEPS)[:2]}
    for process in processes.values():
        running(process)
    asked = time.monotonic()
    processes["search"] = daemon.exec("search", PRIORITY["search"], RESERVATION, program("search"))
    status = daemon.wait_for(lambda states: states.get("search") == "resident")
    report: Report = {"admitted_after_s": round(time.monotonic() - asked, 2), "status_then": status}
    report["programs"] = {name: finish(process) for name, process in processes.items()}
    daemon.process.terminate()
    daemon.process.wait()
    replay = subprocess.run([cotenant, "replay", str(log)], capture_output=True, text=True, check=False)
    report["replay"] = {"exit": replay.returncode, "output": replay.stdout.strip()}
    return report


def daemon_killed(cotenant: str, socket: str, restart: bool) -> Report:
    """Kills the daemon while a tenant is suspended; a new one, or else the tenant itself, must resume it."""
    daemon = Daemon(cotenant, socket)
    low = running(daemon.exec("low", 0, "4GiB", ballast("hold", 256)))
    high = running(daemon.exec("high", 1, "4GiB", ballast("hold", 256)))
    daemon.wait_for(lambda states: states["low"] == "suspended")
    daemon.process.kill()
    daemon.process.wait()
    if restart:
        daemon = Daemon(cotenant, socket)
        daemon.wait_for(lambda states: states == {"low": "suspended", "high": "resident"})
    report = {"high": finish(high), "low": finish(low)}
    daemon.process.terminate()
    daemon.process.wait()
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


def measure(cotenant: str, folder: Path, socket: str, result: Report) -> None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result["card"] = subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    result["with_room"] = all_at_once()
    running(start(*ballast("leave", ROOM_MIB)))
    result["ungoverned"] = all_at_once()
    result["governed"] = governed(cotenant, socket, folder / "log.jsonl")
    result["daemon_killed_and_restarted"] = daemon_killed(cotenant, socket, restart=True)
    result["daemon_killed_for_good"] = daemon_killed(cotenant, socket, restart=False)
    result["checks"] = judge(result)


def main() -> None:
    cotenant, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    result: Report = {"version": 1, "room_mib": ROOM_MIB}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            measure(cotenant, folder, f"{scratch}/socket", result)
    finally:
        (folder / "result.json").write_text(json.dumps(result, indent=1) + "\n")
        for process in started:
            process.terminate()
    for check, passed in result["checks"].items():
        print("ok    " if passed else "FAILED", check)
    sys.exit(0 if all(result["checks"].values()) else 1)


if __name__ == "__main__":
    main()
