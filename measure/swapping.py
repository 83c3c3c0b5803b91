"""Services that do not fit on the card together, under `exec` with no sizes: their output, and their waits."""

import argparse
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from rig import Program, Rig, card, python

SERVICES = ("language", "image", "speech")
# The first keeps its weights where no swap reaches them.
BESIDE_IMAGE = {"suspension": "pooled", "forks": "forking"}
PARTS = ["services", *BESIDE_IMAGE, "cap"]
# A little under half of what they hold alone.
BUDGET = "14GiB"
# The next request comes at once, so the default of 2 s would be most of each wait.
EAGER = ("--yield-after", "0s")
# The camera's spells, in seconds. The first of each does not count.
BESIDE_REQUESTS, ALONE = 20, 5

Requests = list[tuple[str, str]]


def service(rig: Rig, name: str, *prefix: str) -> Program:
    return rig.start([*prefix, *python("programs/services.py", name)])


def start(rig: Rig, daemon: str, names: tuple[str, ...], *options: str) -> dict[str, Program]:
    return {name: service(rig, name, *rig.under(daemon, name, *options)) for name in names}


def answer_alone(rig: Rig, programs: dict[str, Program], order: list[str]) -> Requests:
    """Each request's service and its answer. These have no gate, and the whole card."""
    for program in programs.values():
        program.hear()
    rig.write("alone", held_mib={name: it["observed_mib"] for name, it in rig.tenants("alone").items()})
    requests = [(name, programs[name].ask(seed)) for seed, name in enumerate(order)]
    for program in programs.values():
        program.finish()
    return requests


def request(rig: Rig, table: str, tenants: dict[str, Program], requests: Requests) -> Iterator[float]:
    """Yields the time before each request, so that the caller can pause."""
    waits, differing = [], []
    for seed, (name, expected) in enumerate(requests):
        yield time.monotonic()
        began = time.monotonic()
        if tenants[name].ask(seed) != expected:
            differing.append(seed)
        waits.append(time.monotonic() - began)
        if len(waits) % 50 == 0 or len(waits) == len(requests):
            figures = {"median_s": round(statistics.median(waits), 3), "worst_s": round(max(waits), 3)}
            rig.write(table, requests=len(waits), differing_from_alone=differing, **figures)
    memory = {name: it["memory"] | {"evictions": it["evictions"]} for name, it in rig.tenants(table).items()}
    rig.write(table, distinct_answers=len(set(requests)), memory=memory)


def measure_services(rig: Rig, count: int) -> Requests:
    """The camera runs beside the requests and alone by turns, since an uneven host costs it frames too."""
    rig.serve("services", "--vram-budget", BUDGET)
    camera = rig.start(rig.under("services", "camera", "--period", "33.333ms") + python("programs/everyday.py", "camera"))
    alone, tenants = start(rig, "alone", SERVICES, "--no-gate"), start(rig, "services", SERVICES, *EAGER)
    camera.hear()
    camera.ask({"load": True})
    requests = answer_alone(rig, alone, random.Random(1).choices(SERVICES, k=count))
    for tenant in tenants.values():
        tenant.hear()
    asking, is_done = request(rig, "services", tenants, requests), False
    while not is_done:
        rig.write("camera_alone", **camera.ask({"seconds": ALONE}))
        camera.tell({"seconds": BESIDE_REQUESTS})
        end = time.monotonic() + BESIDE_REQUESTS
        is_done = all(now < end for now in asking)
        rig.write("camera", idle_s=round(max(0, end - time.monotonic()), 1), **camera.hear())
    for program in (camera, *tenants.values()):
        program.finish()
    return requests


def measure_mps(rig: Rig, requests: Requests) -> None:
    rig.serve("mps", "--vram-budget", BUDGET, "--mps")
    tenants = start(rig, "mps", SERVICES, *EAGER)
    for tenant in tenants.values():
        tenant.hear()
    list(request(rig, "mps", tenants, requests))
    for tenant in tenants.values():
        tenant.finish()


def measure_pair(rig: Rig, part: str) -> None:
    names = (BESIDE_IMAGE[part], "image")
    rig.serve(part, "--vram-budget", "11GiB")
    alone, tenants = start(rig, "alone", names, "--no-gate"), start(rig, part, names, *EAGER)
    requests = answer_alone(rig, alone, [*names, *names])
    for tenant in tenants.values():
        tenant.hear()
    list(request(rig, part, tenants, requests))
    for tenant in tenants.values():
        tenant.finish()


def measure_cap(rig: Rig) -> None:
    rig.serve("cap")
    greedy = start(rig, "cap", ("greedy",), "--vram", "2GiB")["greedy"]
    seen = greedy.hear()
    greedy.hear()
    rig.write("cap", **seen, observed_mib=rig.tenants("cap")["greedy"]["observed_mib"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for swapping.jsonl")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "swapping.jsonl") as rig:
        rig.write("card", **card())
        rig.serve("alone", "--observe")
        if "services" in options.parts:
            measure_mps(rig, measure_services(rig, options.requests)[:12])
        for part in (it for it in BESIDE_IMAGE if it in options.parts):
            measure_pair(rig, part)
        if "cap" in options.parts:
            measure_cap(rig)


if __name__ == "__main__":
    main()
