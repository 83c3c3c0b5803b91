"""Measures what `pack` costs on random fleets of mixed services, and how many cards it takes.

It needs no card. Options that it does not know are passed on to `pack`.
"""

import argparse
import json
import math
import random
import resource
import subprocess

BUDGET_GIB = 20


def fleet(count: int, seed: int) -> tuple[str, float]:
    """Half cameras, a quarter services with random requests and a quarter jobs with floors; and the cards they fill."""
    draw, tenants, time, gib = random.Random(seed), [], 0.0, 0
    for index in range(count):
        share, vram, span = draw.uniform(0.05, 0.35), draw.randint(1, 6), draw.choice([20, 33, 50, 100])
        promise, job = {
            0: (f"arrivals: Backlogged, minimum_background_progress_pct: {share * 100:.3f}", span),
            1: (f'arrivals: Poisson(per_second: {share * 100:.3f}), deadline: "300ms"', 10),
        }.get(index % 4, (f'arrivals: Every("{span}ms"), deadline: "{span}ms"', span * share))
        work = f'Timed(solo: "{job:.3f}ms", pieces: {math.ceil(job)})'
        tenants.append(f'(name: "s{index}", process: "s{index}", vram: "{vram}GiB", {promise}, work: {work})')
        time, gib = time + share, gib + vram
    head = f'device: "h100", duration: "3s", vram_budget: "{BUDGET_GIB}GiB"'
    return f"Scenario({head}, tenants: [{', '.join(tenants)}])", max(time, gib / BUDGET_GIB)


def seconds_used() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(cotenant: str, count: int, seed: int, options: list[str]) -> dict[str, float]:
    scenario, bound = fleet(count, seed)
    before = seconds_used()
    command = [cotenant, "pack", "-", "--json", *options]
    packing = json.loads(subprocess.run(command, input=scenario, text=True, capture_output=True, check=True).stdout)
    return {
        "tenants": count,
        "seed": seed,
        "bound": math.ceil(bound),
        "cards": len(packing["cards"]),
        "hold_if_slower": sum(card["holds_if_slower"] for card in packing["cards"]),
        "tenants_simulated": packing["tenants_simulated"],
        "processor_s": round(seconds_used() - before, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("--tenants", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--fleets", type=int, nargs="+", default=[0], help="their seeds")
    options, passed_on = parser.parse_known_args()
    for count in options.tenants:
        for seed in options.fleets:
            print(json.dumps(measure(options.cotenant, count, seed, passed_on)), flush=True)


if __name__ == "__main__":
    main()
