"""Services that do not fit on the card together, under `exec` with no sizes: their output, and their waits."""

import argparse
import random
import statistics
import threading
import time
from pathlib import Path

from rig import Program, Rig, card, python

SERVICES = ("language", "image", "speech")
# The next request comes at once, so the default of 2 s would be most of each wait.
EAGER = ("--yield-after", "0s")


def service(rig: Rig, name: str, *prefix: str) -> Program:
    return rig.start([*prefix, *python("programs/services.py", name)])


def request(rig: Rig, table: str, tenants: dict[str, Program], alone: dict[str, Program], count: int) -> None:
    """No two requests in a row go to one service, so each needs a swap."""
    answers: list[tuple[str, int, str]] = []
    order, waits = random.Random(table), []
    for seed in range(count):
        name = order.choice([it for it in tenants if not answers or it != answers[-1][0]])
        began = time.monotonic()
        answers.append((name, seed, tenants[name].ask(seed)))
        waits.append(time.monotonic() - began)
    figures = {"median_s": round(statistics.median(waits), 3), "worst_s": round(max(waits), 3)}
    status = rig.status(table)
    memory = {it["name"]: it["memory"] | {"evictions": it["evictions"]} for it in status["tenants"]}
    rig.write(table, requests=count, budget_mib=status["budget_mib"], **figures, memory=memory)
    differing = [[name, seed] for name, seed, digest in answers if alone[name].ask(seed) != digest]
    rig.write(table, requests=count, differing_from_alone=differing, distinct=len({digest for *_, digest in answers}))


def share(rig: Rig, table: str, alone: dict[str, Program], budget: int, count: int, *options: str) -> None:
    """The camera runs throughout the requests."""
    daemon = rig.serve(table, "--vram-budget", f"{budget}MiB", "--log", str(rig.rows.with_name(f"{table}.log")), *options)
    camera = rig.start(rig.under(table, "camera", "--period", "33.333ms") + python("programs/everyday.py", "camera"))
    tenants = {name: service(rig, name, *rig.under(table, name, *EAGER)) for name in SERVICES}
    camera.ask({"load": True})
    for tenant in tenants.values():
        tenant.hear()
    rig.write(table, camera_alone=camera.ask({"seconds": 3}))
    requests = threading.Thread(target=request, args=(rig, table, tenants, alone, count))
    requests.start()
    spells = []
    while requests.is_alive():
        spells.append(camera.ask({"seconds": 6}))
    frames, missed = (sum(spell[figure] for spell in spells) for figure in ("jobs", "missed"))
    rig.write(table, frames=frames, missed=missed, p99_ms=[spell["p99_ms"] for spell in spells])
    for program in (camera, *tenants.values()):
        program.finish()
    daemon.process.terminate()


def suspend(rig: Rig, alone: dict[str, Program]) -> None:
    """One of the two keeps its weights where no swap reaches them."""
    rig.serve("suspension", "--vram-budget", "11GiB")
    tenants = {name: service(rig, name, *rig.under("suspension", name, *EAGER)) for name in ("pooled", "image")}
    for tenant in tenants.values():
        tenant.hear()
    request(rig, "suspension", tenants, alone, 6)


def measure(rig: Rig, requests: int, parts: list[str]) -> None:
    rig.write("card", **card())
    rig.serve("watching", "--observe")
    alone = {name: service(rig, name, *rig.under("watching", name, "--no-gate")) for name in (*SERVICES, "pooled")}
    rig.serve("cap")
    greedy = service(rig, "greedy", *rig.under("cap", "greedy", "--vram", "2GiB"))
    rig.write("cap", **greedy.hear(), observed_mib=(greedy.hear(), rig.tenants("cap")["greedy"]["observed_mib"])[1])
    for program in alone.values():
        program.hear()
    status = rig.status("watching")
    held = {it["name"]: it["observed_mib"] for it in status["tenants"]}
    rig.write("alone", held_mib=held, figures=status["figures"])
    # With no figures for each process, their weights alone are 26 GiB.
    budget = sum(held[name] or (26 << 10) // 3 for name in SERVICES) // 2
    if "services" in parts:
        share(rig, "services", alone, budget, requests)
    if "suspension" in parts:
        suspend(rig, alone)
    if "mps" in parts:
        share(rig, "mps", alone, budget, requests // 8, "--mps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for swapping.jsonl")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--parts", nargs="+", default=["services", "suspension", "mps"])
    options = parser.parse_args()
    with Rig(options.cotenant, options.out / "swapping.jsonl") as rig:
        measure(rig, options.requests, options.parts)


if __name__ == "__main__":
    main()
