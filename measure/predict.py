"""Predicts each row of pairs.py from the recordings beside it, and prints the errors. It needs no card."""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

FOREGROUNDS = {
    "camera": 'arrivals: Every("33.333ms"), deadline: "33ms", queue: Latest',
    "control": 'arrivals: Every("10ms"), deadline: "10ms", queue: Latest, cut: Never',
    "resnet": 'arrivals: Every("33ms"), deadline: "33ms", queue: Latest, cut: Never',
    "chat": 'arrivals: Every("450ms"), deadline: "400ms"',
    "segment": 'arrivals: Every("40ms"), deadline: "40ms", queue: Latest',
    "rerank": 'arrivals: Every("150ms"), deadline: "100ms"',
}
# What each way adds to the scenario, and to its background.
WAYS = {
    "default": ("policy: Native", ""),
    "gated": ("policy: Sliced", ""),
    "floor": ("policy: Sliced", "minimum_background_progress_pct: 20"),
    "mps": ("mps: true", ""),
    "tuned100": ("mps: true, policy: Native", ""),
    "tuned75": ("mps: true, policy: Native", "sms: Count(98)"),
    "tuned50": ("mps: true, policy: Native", "sms: Count(66)"),
}


def predict(cotenant: str, folder: Path, device: str, row: dict[str, Any]) -> tuple[float, float]:
    """The foreground's median latency, and the background's speed as a percentage of its speed alone."""
    sharing, terms = WAYS[row["way"]]
    tenants = {row["foreground"]: FOREGROUNDS[row["foreground"]], row["background"]: f"arrivals: Backlogged, {terms}"}
    lines = [f'(name: "{name}", process: "{name}", work: File("{name}.ron"), {it})' for name, it in tenants.items()]
    # The card needs a few of a foreground's jobs to choose how to share.
    duration = "15s" if row["foreground"] in ("chat", "rerank") else "3s"
    scenario = f'Scenario(device: "{device}", duration: "{duration}", {sharing}, tenants: [{", ".join(lines)}])'
    command = [cotenant, "run", "-", "--json"]
    answer = subprocess.run(command, input=scenario, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    foreground, background = json.loads(answer.stdout)["tenants"]
    return foreground["latency_ms"]["p50"], background["progress_pct"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", type=Path)
    parser.add_argument("folder", type=Path, help="where pairs.py wrote its rows, with `default` and `record`")
    options = parser.parse_args()
    rows = [json.loads(line) for line in (options.folder / "pairs.jsonl").read_text().splitlines()]
    alone = {row["program"]: row for row in rows if row["t"] == "alone"}
    errors: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for row in (row for row in rows if row["t"] == "pair" and row["way"] in WAYS):
        pair = f"{row['foreground']}:{row['background']}"
        measured = row["p50_ms"], 100 * row["steps_s"] / alone[row["background"]]["steps_s"]
        predicted = predict(str(options.cotenant.resolve()), options.folder, rows[0]["name"], row)
        print(f"{row['way']:8} {pair:16}", *(f"{ours:8.1f} for {real:6.1f}" for ours, real in zip(predicted, measured)))
        for figure, ours, real in zip(("latency", "speed"), predicted, measured):
            # A starving background's few steps are no measure, so an error counts against at least 10%.
            error = abs(ours - real) / (max(real, 10) if figure == "speed" else real)
            errors[row["way"], figure].append((100 * error, pair))
    for (way, figure), found in sorted(errors.items()):
        mean, (worst, pair) = statistics.mean(it[0] for it in found), max(found)
        print(f"{way:8} {figure:8} {len(found)} pairs: mean error {mean:.1f}%, worst {worst:.0f}% ({pair})")


if __name__ == "__main__":
    main()
