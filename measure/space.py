"""Measures `serve --mps`: limits on SMs, and what ending a client in mid-kernel does to its neighbour."""

import argparse
import signal
import subprocess
import sys
import time
from pathlib import Path

from rig import Program, Rig, card, python

COUNT_SMS = """
from ctypes import CDLL, byref, c_int, c_void_p
cuda, context, sms = CDLL("libcuda.so.1"), c_void_p(), c_int()
codes = cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuDeviceGetAttribute(byref(sms), 16, 0)
print(sms.value if not any(codes) else codes)
"""
SERVE = "mps", "--mps", "--vram-budget", "60GiB", "--min-residency", "0s"
LIMITED = "--sms", "75%"
# Each program, and the options of its `exec`. One with `--terminate` is evicted, and the others get SIGTERM.
VICTIMS = [
    ("video", [*LIMITED, "--terminate", "--vram", "30GiB"]),
    *[("video", LIMITED)] * 3,
    ("prefill", []),
    ("offload", []),
]


def limits(rig: Rig) -> None:
    for limit in ("100%", "75%", "96", "33"):
        command = [*rig.under("mps", "count", "--sms", limit), sys.executable, "-c", COUNT_SMS]
        sms = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
        rig.write("limit", asked=limit, sms=sms)


def end(rig: Rig, neighbour: Program, victim: Program, is_evicted: bool) -> dict[str, object]:
    victim.tell({"seconds": 30})
    neighbour.tell({"seconds": 2})
    time.sleep(0.4)
    began = time.monotonic()
    if is_evicted:
        subprocess.run([*rig.under("mps", "newcomer", "--priority", "5", "--vram", "40GiB"), "true"], check=True)
    else:
        victim.process.send_signal(signal.SIGTERM)
    code = victim.process.wait()
    return {"evicted": is_evicted, "code": code, "took_s": round(time.monotonic() - began, 2), **neighbour.hear()}


def mps_processes() -> int:
    lines = subprocess.check_output(["ps", "-eo", "stat=,comm="], text=True).splitlines()
    return sum("nvidia-cuda-mps" in line and not line.startswith("Z") for line in lines)


def measure(rig: Rig) -> None:
    rig.write("card", **card())
    daemon = rig.serve(*SERVE)
    programs = [
        rig.start(rig.under("mps", f"{name}{number}", *options) + python("programs/everyday.py", name))
        for number, (name, options) in enumerate([("control", ["--period", "10ms"]), *VICTIMS])
    ]
    limits(rig)
    for program in programs:
        program.hear()
        program.tell({"load": True})
    for program in programs:
        program.hear()
    daemon.process.kill()
    daemon.process.wait()
    daemon = rig.serve(*SERVE)
    time.sleep(1)
    rig.write("restart", clients=sum(tenant["mps"] for tenant in rig.tenants("mps").values()), of=len(programs))
    neighbour, *victims = programs
    for victim, (name, options) in zip(victims, VICTIMS):
        rig.write("ending", program=name, options=options, **end(rig, neighbour, victim, "--terminate" in options))
    neighbour.finish()
    daemon.process.terminate()
    time.sleep(3)
    rig.write("left", mps_processes=mps_processes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant")
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "space.jsonl") as rig:
        measure(rig)


if __name__ == "__main__":
    main()
