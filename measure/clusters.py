"""Measures the ways of sharing tiles on a card, and prints the tables behind docs/measurements/clusters.md.

    python3 clusters.py measure results.json    # needs a card with clusters
    python3 clusters.py tables results.json     # needs none; the simulator's figures are made afresh

Every case is one of the scenarios/tiles-*.ron files, with its sharing, its cluster size and its
neighbour changed.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SCENARIOS = Path(__file__).resolve().parents[1] / "scenarios"
PATTERNS = ("matmul", "attention", "sparse", "large")
SHARINGS = ("Global", "Dsmem", "Multicast")
SIZES = (1, 2, 4, 8, 16)
COMPANIES = ("alone", "beside", "urgent")
URGENT_PERIOD_MS = 4.1
# Small blocks that end at different times, so that room for a cluster comes free bit by bit.
BACKGROUND = 'Kernels([(blocks: 8448, threads: 256, flops: 1.2e10, bytes: "512MiB")])'

# By case and tenant: a time in milliseconds on the card, and in the simulator.
Figures = dict[tuple[str, str], tuple[float, float]]


def case_name(pattern: str, sharing: str, size: int, company: str) -> str:
    """Names a case, and its file."""
    return f"{pattern}-{sharing.lower()}-{size}-{company}.ron"


def case_text(pattern: str, sharing: str, size: int, company: str) -> str:
    """Returns a case's scenario."""
    text = re.sub(r"//.*\n", "", (SCENARIOS / f"tiles-{pattern}.ron").read_text())
    text = re.sub(r"sharing: \w+", f"sharing: {sharing}", text)
    text = re.sub(r"\bcluster: \d+", f"cluster: {size}", text)
    if company == "alone":
        text = re.sub(r'\(\s*name: "neighbour".*?\n        \),', "", text, flags=re.DOTALL)
    if company == "urgent":
        text = text.replace('Every("2ms")', "Backlogged").replace("priority: 1", "priority: -1")
        text = text.replace("Backlogged", f'Every("{URGENT_PERIOD_MS}ms")', 1)
        text = re.sub(r"blocks: (\d+)", lambda found: f"blocks: {int(found[1]) // 4}", text)
        text = re.sub(r"Timed\(.*\)", BACKGROUND, text)
    return text


def validate(cotenant: str, arguments: list[str], folder: str | None = None) -> str:
    """Runs `cotenant validate`, which exits 1 if the simulator is merely off."""
    command = [cotenant, "validate", "--json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=folder, check=False)
    if done.returncode not in (0, 1):
        sys.exit(done.returncode)
    return done.stdout


def measure(cotenant: str, results: Path, device: Path | None) -> None:
    """Runs every case once on the card."""
    with tempfile.TemporaryDirectory() as folder:
        cases = list(itertools.product(PATTERNS, SHARINGS, SIZES, COMPANIES))
        for case in cases:
            Path(folder, case_name(*case)).write_text(case_text(*case))
        names = [case_name(*case) for case in cases]
        options = ["--repeats=1", f"--output={results.resolve()}"]
        if device:
            Path(folder, "card.ron").write_text(device.read_text())
            options.append("--device=card.ron")
        validate(cotenant, [*options, *names], folder)


def read_figures(cotenant: str, results: Path, options: list[str]) -> Figures:
    """Sets the simulator beside saved results."""
    solos = {
        (case["name"], reading["tenant"]): reading["solo_ms"]
        for case in json.loads(results.read_text())["cases"]
        for run in case.get("runs", [])
        for reading in run
    }
    figures: Figures = {}
    for figure in json.loads(validate(cotenant, [*options, "--saved", str(results)]))["cards"][0]["figures"]:
        key, card, simulator = (figure["case"], figure["tenant"]), figure["measured"], figure["simulated"]
        if figure["metric"] == "progress_pct" and key[0].endswith("urgent.ron"):
            # What the background loses to each urgent launch.
            card, simulator = (URGENT_PERIOD_MS * (1 - pct / 100) for pct in (card, simulator))
        elif figure["metric"] == "progress_pct":
            # A backlogged tenant's time for each job is its time alone over its progress.
            simulated_solo = solos[key] * (1 + figure["solo_error_pct"] / 100)
            card, simulator = 100 * solos[key] / card, 100 * simulated_solo / simulator
        figures[key] = (card, simulator)
    return figures


def print_table(title: str, sharings: tuple[str, ...], cell: Callable[[str, str, int, int], str]) -> None:
    """Prints a table whose cells give the card's figure, and the simulator's in brackets."""
    print(f"\n{title}\n\n| pattern | sharing | " + " | ".join(map(str, SIZES)) + " |")
    print("| --- | --- |" + " ---: |" * len(SIZES))
    for pattern, sharing in itertools.product(PATTERNS, sharings):
        cells = (f"{cell(pattern, sharing, size, 0)} ({cell(pattern, sharing, size, 1)})" for size in SIZES)
        print(f"| {pattern} | {sharing} | " + " | ".join(cells) + " |")


def print_tables(figures: Figures) -> None:
    """Prints every table."""

    def milliseconds(company: str, tenant: str) -> Callable[[str, str, int, int], str]:
        def cell(pattern: str, sharing: str, size: int, side: int) -> str:
            found = figures.get((case_name(pattern, sharing, size, company), tenant))
            return f"{found[side]:.2f}" if found else "-"

        return cell

    print_table("A job alone, ms:", SHARINGS, milliseconds("alone", "tiles"))
    print_table("A job beside the neighbour, ms:", SHARINGS, milliseconds("beside", "tiles"))
    print_table("The neighbour's latency, ms:", SHARINGS, milliseconds("beside", "neighbour"))
    print_table("An urgent launch over a background, ms:", SHARINGS, milliseconds("urgent", "tiles"))
    print_table("What that background loses to it, ms:", SHARINGS, milliseconds("urgent", "neighbour"))


def main() -> None:
    """Measures, or prints."""
    parser = argparse.ArgumentParser(description="Measures the ways of sharing tiles.")
    parser.add_argument("action", choices=["measure", "tables"])
    parser.add_argument("results", type=Path, help="where the card's results are saved")
    parser.add_argument("--cotenant", default="cotenant", help="the program")
    parser.add_argument("--device", type=Path, help="a profile file; for tables, or a built-in name")
    args = parser.parse_args()
    cotenant = str(Path(args.cotenant).resolve()) if "/" in args.cotenant else args.cotenant
    if args.action == "measure":
        measure(cotenant, args.results, args.device)
    else:
        options = [f"--device={args.device}"] if args.device else []
        print_tables(read_figures(cotenant, args.results, options))


if __name__ == "__main__":
    main()
