"""Runs the example scenarios under every way of sharing, and prints the table of docs/measurements/sharing.md.

Usage: sharing.py COTENANT RESULTS.jsonl [--backend cuda] [--device h100] [--scale 1.0] [--only TEXT]
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# A thousand frames of 33 ms, for the figures that have a target; the others only need to show their kind.
LONG_SECONDS = 34.0
SHORT_SECONDS = 4.0
# The smallest partition of a 132-SM card that is worth more than the 20% floor.
BACKGROUND_SMS = 32


@dataclass(frozen=True)
class Case:
    scenario: str
    sharing: str
    seconds: float
    settings: tuple[str, ...]


def ways_to_share(scenario: str, foreground: list[str], background: str, seconds: float) -> Iterator[Case]:
    partitions = (*(f"{name}.sms=Rest" for name in foreground), f"{background}.sms=Count({BACKGROUND_SMS})")
    yield Case(scenario, "sliced", seconds, ())
    yield Case(scenario, "native", SHORT_SECONDS, ("policy=Native",))
    yield Case(scenario, "priority", SHORT_SECONDS, ("policy=Priority",))
    yield Case(scenario, "partitioned", SHORT_SECONDS, partitions)


def cases() -> Iterator[Case]:
    for scenario in ("detector", "detector-poisson"):
        yield Case(scenario, "alone", LONG_SECONDS, ("policy=Native", 'vlm.arrivals=At(["1h"])'))
        yield from ways_to_share(scenario, ["detector"], "vlm", LONG_SECONDS)
    yield from ways_to_share("gate-m3-floor", ["detector", "pose", "depth"], "long-job", 2 * SHORT_SECONDS)
    yield from ways_to_share("detector-uncut", ["detector"], "vlm", SHORT_SECONDS)
    # The foreground is present and could come at any moment, so slices are at their shortest.
    for policy in ("Native", "Sliced"):
        settings = (f"policy={policy}", 'detector.arrivals=At(["1h"])')
        yield Case("detector", f"background alone, {policy.lower()}", SHORT_SECONDS, settings)


def run(case: Case, options: argparse.Namespace) -> dict[str, Any]:
    command = [options.cotenant, "run", case.scenario, "--json", "--backend", options.backend]
    command += ["--device", options.device, "--duration", f"{round(case.seconds * options.scale * 1e3)}ms"]
    command += [word for setting in case.settings for word in ("--set", setting)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    results = json.loads(done.stdout) if done.stdout else None
    return {"scenario": case.scenario, "sharing": case.sharing, "exit": done.returncode, "results": results}


def figure(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def row(record: dict[str, Any]) -> str:
    cells = [record["scenario"], record["sharing"]]
    if record["results"] is not None:
        *foreground, background = record["results"]["tenants"]
        cells += [
            str(sum(tenant["arrived"] for tenant in foreground)),
            str(sum(tenant["deadline_misses"] for tenant in foreground)),
            figure(foreground[0]["latency_ms"]["p99"], 2),
            figure(background["progress_pct"], 2),
            figure(background["min_window_progress_pct"], 1),
        ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant")
    parser.add_argument("results")
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--device", default="h100")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every duration")
    parser.add_argument("--only", action="append", help="run the ways of sharing whose name holds this")
    options = parser.parse_args()
    print("| scenario | sharing | frames | misses | detector p99, ms | background, % | its worst second, % |")
    print("| --- | --- | --: | --: | --: | --: | --: |")
    failed = False
    with open(options.results, "x", encoding="utf-8") as results:
        for case in cases():
            if any(text in case.sharing for text in options.only or [""]):
                record = run(case, options)
                failed |= record["exit"] != 0
                print(json.dumps(record), file=results, flush=True)
                print(row(record), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
