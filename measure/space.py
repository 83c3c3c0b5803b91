"""Measures `serve --mps`: limits on SMs, how pairs of programs share the card, and what ending a client does."""

import argparse
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rig import Program, Rig, card, python

PROMISES = {
    "camera": ["--period", "33ms"],
    "control": ["--period", "10ms"],
    "chat": ["--deadline", "400ms"],
    "foreground": ["--period", "33ms"],
}
# The first pair's programs load as they start, which would disturb any measurement before theirs.
PAIRS = ["foreground:background", "camera:train", "camera:graphed", "camera:video:75%", "control:train", "chat:train"]
TERMS = {"off": [], "floor": ["--minimum-background-progress-pct", "20"]}
COUNT_SMS = """
from ctypes import CDLL, byref, c_int, c_void_p
cuda, context, sms = CDLL("libcuda.so.1"), c_void_p(), c_int()
codes = cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuDeviceGetAttribute(byref(sms), 16, 0)
print(sms.value if not any(codes) else codes)
"""


def is_everyday(name: str) -> bool:
    return name not in ("foreground", "background")


def start(rig: Rig, daemon: str, name: str, *options: str) -> Program:
    script = "programs/everyday.py" if is_everyday(name) else "programs/pair.py"
    return rig.start(rig.under(daemon, name, *options) + python(script, name), {"OMP_NUM_THREADS": "2"})


def load(program: Program, name: str) -> None:
    if is_everyday(name):
        program.tell({"load": True})
    program.hear()


def begin(program: Program, name: str, seconds: float) -> None:
    program.tell({"frames": int(seconds * 30)} if name == "foreground" else {"seconds": seconds})


def figures(program: Program) -> dict[str, Any]:
    """The first second does not count."""
    answer = program.hear()
    if "latencies_ms" not in answer:
        return {name: value for name, value in answer.items() if name != "layer_ends"}
    latencies = sorted(answer["latencies_ms"][30:])
    p50, p99 = (round(latencies[len(latencies) * percent // 100], 2) for percent in (50, 99))
    return {"jobs": len(latencies), "missed": sum(it > 33 for it in latencies), "p50_ms": p50, "p99_ms": p99}


def limits(rig: Rig) -> None:
    daemon = rig.serve("limits", "--mps")
    for limit in ("100%", "75%", "96", "33"):
        command = [*rig.under("limits", "count", "--sms", limit), sys.executable, "-c", COUNT_SMS]
        rig.write(
            "limit",
            asked=limit,
            sms=subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip(),
        )
    daemon.process.terminate()


def share(rig: Rig, pair: str, daemon: str, programs: tuple[Program, Program], seconds: float) -> None:
    names, (foreground, background) = pair.split(":"), programs
    load(background, names[1])
    begin(background, names[1], 1.7)
    alone = figures(background)
    load(foreground, names[0])
    begin(foreground, names[0], 2)
    alone |= figures(foreground)
    begin(background, names[1], seconds)
    begin(foreground, names[0], seconds)
    time.sleep(seconds - 0.5)
    status = rig.status(daemon)
    rig.write("pair", pair=pair, **figures(foreground), **figures(background), alone=alone, status=status)


def end_in_mid_kernel(rig: Rig, pair: str, daemon: str, programs: tuple[Program, Program], serve: Program) -> None:
    """The daemon is killed and restarted, and then the background gets SIGTERM, while the foreground works on."""
    names, (foreground, background) = pair.split(":"), programs
    begin(background, names[1], 30)
    begin(foreground, names[0], 5)
    serve.process.kill()
    serve.process.wait()
    serve = rig.serve(daemon, "--mps")
    time.sleep(1.2)
    tenants, began = {name: it["mps"] for name, it in rig.tenants(daemon).items()}, time.monotonic()
    background.process.send_signal(signal.SIGTERM)
    code, took = background.process.wait(), time.monotonic() - began
    logs = [line for log in (rig.folder / f"{daemon}.mps/log").iterdir() for line in log.read_text().splitlines()]
    said = [line for line in logs if "terminat" in line.lower()]
    try:
        outcome = figures(foreground)
    except ValueError:
        outcome = {"foreground_died": True}
    rig.write("ending", pair=pair, recovered=tenants, code=code, took_s=round(took, 2), mps=said, **outcome)
    serve.process.terminate()


def mps_processes() -> int:
    lines = subprocess.check_output(["ps", "-eo", "stat=,comm="], text=True).splitlines()
    return sum("nvidia-cuda-mps" in line and not line.startswith("Z") for line in lines)


def measure(rig: Rig, options: argparse.Namespace) -> None:
    rig.write("card", **card())
    limits(rig)
    started = []
    for number, pair in enumerate(options.pairs):
        (foreground, background, *words), daemon = pair.split(":"), f"d{number}"
        serve = rig.serve(daemon, "--log", str(rig.folder / f"{daemon}.log"), *([] if "off" in words else ["--mps"]))
        terms = [option for word in words for option in TERMS.get(word, ["--sms", word])]
        programs = start(rig, daemon, foreground, *PROMISES[foreground]), start(rig, daemon, background, *terms)
        started.append((pair, daemon, programs, serve))
    for pair, daemon, programs, serve in started:
        share(rig, pair, daemon, programs, options.seconds)
        if pair.endswith(":video:75%"):
            end_in_mid_kernel(rig, pair, daemon, programs, serve)
        for program in programs:
            program.finish()
        serve.process.terminate()
        serve.process.wait()
        report = subprocess.run(
            [rig.cotenant, "report", rig.folder / f"{daemon}.log"], capture_output=True, text=True, check=False
        )
        rig.write("log", pair=pair, code=report.returncode, complaint=report.stderr[:600])
    time.sleep(3)
    rig.write("left", mps_processes=mps_processes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "pairs", nargs="*", default=PAIRS, help="FOREGROUND:BACKGROUND, then :LIMIT, :floor, or :off for no MPS"
    )
    parser.add_argument("--seconds", type=float, default=6)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "space.jsonl") as rig:
        measure(rig, options)


if __name__ == "__main__":
    main()
