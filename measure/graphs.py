"""Runs long graphs whole, and as a background whose gate cuts them. Exits 1 unless they are cut and agree."""

import argparse
import subprocess
import sys
from pathlib import Path

from rig import HERE, Rig, card, python

# A graph with allocation nodes cannot be cloned, so it must stay whole.
WAYS = ["plain", "update", "set", "enable", "streams", "allocate"]


def compare(rig: Rig, name: str, command: list[str]) -> bool:
    whole = rig.start(command)
    gated = rig.start(rig.under("daemon", name) + command)
    before, after = ([program.ask("run") for _ in range(3)] for program in (whole, gated))
    longest = rig.tenants("daemon")[name]["gate"]["longest_launch_ms"]
    for program in (whole, gated):
        program.finish()
    same = [it["output"] for it in before] == [it["output"] for it in after]
    whole_ms, cut_ms = (round(runs[-1]["seconds"] * 25, 2) for runs in (before, after))
    codes = [program.process.returncode for program in (whole, gated)]
    rig.write("graph", program=name, same=same, whole_ms=whole_ms, gated_ms=cut_ms, longest_ms=longest, codes=codes)
    return same and codes == [0, 0] and bool(longest < whole_ms / 2) == (name != "allocate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with Rig(arguments.cotenant, arguments.folder / "graphs.jsonl") as rig:
        rig.write("card", **card())
        program = str(rig.folder / "graphs")
        subprocess.run(["nvcc", "-arch=native", "-o", program, HERE / "programs/graphs.cu"], check=True)
        rig.serve("daemon")
        # Nothing is cut until there is a promise to keep.
        rig.start([*rig.under("daemon", "idle", "--deadline", "1s"), program, "plain"]).ask("run")
        commands = {way: [program, way] for way in WAYS}
        commands |= {way: python("programs/long_graph.py", way) for way in ("captured", "compiled")}
        failed = [name for name, command in commands.items() if not compare(rig, name, command)]
    sys.exit(f"wrong or not cut: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
