"""Measures the server of programs/chat.py with 1, 4 and 16 clients: alone, and beside the detector of programs/pair.py.

Usage: tokens.py COTENANT ROWS.jsonl
"""

import sys
import time
from pathlib import Path

from rig import Program, Rig, card, python

CLIENTS = (1, 4, 16)
PERIOD, SECONDS = 0.033, 3.0
# Before the server starts, so that the gate has found the detector's phase.
WARM_FRAMES = 20


def beside(rig: Rig, sharing: str, server: Program, detector: Program, clients: int) -> None:
    detector.tell({"frames": WARM_FRAMES + int(SECONDS / PERIOD) + 3})
    time.sleep(WARM_FRAMES * PERIOD)
    figures = server.ask({"clients": clients, "seconds": SECONDS})
    frames = sorted(detector.hear()["latencies_ms"][WARM_FRAMES:-3])
    median = round(frames[len(frames) // 2], 2)
    rig.write("tokens", sharing=sharing, clients=clients, seconds=SECONDS, detector_p50_ms=median, **figures)


def measure(rig: Rig) -> None:
    chat, detect = python("programs/chat.py"), python("programs/pair.py", "foreground")
    rig.serve("gated")
    periodic = rig.under("gated", "detector", "--period", "33ms", "--deadline", "33ms")
    pairs = {
        "native": (rig.start(chat), rig.start(detect)),
        "sliced": (rig.start(rig.under("gated", "chat") + chat), rig.start(periodic + detect)),
    }
    for program in (program for pair in pairs.values() for program in pair):
        program.hear()
    rig.write("card", **card())
    server, detector = pairs["native"]
    frames = sorted(detector.ask({"frames": 15})["latencies_ms"])
    rig.write("detector", p50_ms=round(frames[7], 2))
    for clients in CLIENTS:
        server.ask({"clients": clients, "rounds": 2})
        figures = server.ask({"clients": clients, "seconds": SECONDS})
        rig.write("tokens", sharing="alone", clients=clients, seconds=SECONDS, **figures)
    for sharing, pair in pairs.items():
        for clients in CLIENTS:
            if sharing == "sliced":
                pair[0].ask({"clients": clients, "rounds": 2})
            beside(rig, sharing, *pair, clients)
    for sms in (32, 64, 96):
        server.ask({"clients": 1, "rounds": 1, "sms": sms})
        rig.write("partition", sms=sms, **server.ask({"clients": 1, "rounds": 1, "sms": sms}))


if __name__ == "__main__":
    with Rig(sys.argv[1], Path(sys.argv[2])) as opened:
        measure(opened)
