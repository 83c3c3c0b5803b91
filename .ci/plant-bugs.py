"""Plants one bug at a time in a copy of the scheduler, and shows that the invariant checker catches each.

Each bug costs a rebuild, so this is run by hand: python3 .ci/plant-bugs.py [TEXT in a bug's description]
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "planted"
SEEDS = "400"


@dataclass(frozen=True)
class Bug:
    promise: str
    what: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("Floor", "floors are owed a fifth less", "analysis/load.rs",
        "let quota = owed(window);", "let quota = owed(window * Ratio::percent(80));"),
    Bug("Deadlines", "background runs a little into the next period", "scheduler/slicing.rs",
        "self.expected - self.start\n", "self.expected + Nanos::millis(1) - self.start\n"),
    Bug("Deadlines", "the latest deadline goes first", "scheduler/lane.rs",
        "job.arrived + deadline, Nanos::ZERO", "Nanos::seconds(99) - job.arrived - deadline, Nanos::ZERO"),
    Bug("Latency", "background goes before a waiting foreground job", "scheduler/slicing.rs",
        "if self.lane.latest_starts.due(self.start).is_some() {",
        "if let Some(choice) = self.behind_pace() { return Some(choice); }\n"
        "if self.lane.latest_starts.due(self.start).is_some() {"),
    Bug("Latency", "floors take the card long before they need it", "scheduler/ledger.rs",
        "mark.at + service.within - owed", "mark.at + service.within / 4 - owed"),
    Bug("NoWaste", "the end of every gap is left idle", "scheduler/slicing.rs",
        "self.expected - self.start\n", "self.expected - self.start - Nanos::millis(3)\n"),
    Bug("Budget", "memory counts as free as soon as it is released", "governor/claim.rs",
        "Residency::Declared | Residency::Refused => Bytes::ZERO",
        "Residency::Declared | Residency::Refused | Residency::Releasing(_) => Bytes::ZERO"),
    Bug("Victims", "equals are evicted", "governor/eviction.rs", "it.priority < priority", "it.priority <= priority"),
    Bug("Victims", "needless victims are not spared", "governor/eviction.rs",
        "if freed - victims[index].charge >= short {", "if freed == Bytes::MAX {"),
    Bug("WholePlan", "a request that cannot fit evicts what it can", "governor/eviction.rs",
        "if freed < short {", "if victims.is_empty() && freed < short {"),
    Bug("Eviction", "pinned tenants are evicted", "governor/admission.rs",
        "claim.terms.pinned || claim.leaving", "claim.leaving"),
    Bug("Eviction", "a victim loses its job in flight", "governor/admission.rs",
        "now + self.config.timeouts.drain", "now"),
    Bug("Refusals", "one tenant too many is let in", "governor/mod.rs",
        "self.count() >= self.config.max_tenants", "self.count() > self.config.max_tenants"),
]  # fmt: skip


def broken_promises() -> dict[str, int]:
    """How many random scenarios break each promise first, on the copy as it stands."""
    command = ["cargo", "test", "--release", "-p", "cotenant-study", "--test", "promises"]
    settings = {"COTENANT_SEEDS": SEEDS, "COTENANT_SHRINK": "0", "CARGO_PROFILE_RELEASE_INCREMENTAL": "true"}
    done = subprocess.run(
        [*command, "--", "--nocapture", "random_faults"],
        cwd=COPY, env=os.environ | settings, capture_output=True, text=True, check=False,
    )  # fmt: skip
    if "scenarios with faults" not in done.stdout:
        sys.exit(f"the batch did not run to its end:\n{done.stderr}")
    return {kind: int(count) for kind, count in re.findall(r"^(\w+): (\d+) seeds", done.stdout, re.MULTILINE)}


def main() -> int:
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".*"), dirs_exist_ok=True)
    if broken := broken_promises():
        sys.exit(f"with no bug planted: {broken}")
    missed = 0
    for bug in (bug for bug in BUGS if all(text in bug.what for text in sys.argv[1:])):
        path = COPY / "crates/core/src" / bug.file
        source = path.read_text()
        if source.count(bug.right) != 1:
            sys.exit(f"{bug.file} no longer has exactly one {bug.right!r}; update this list")
        path.write_text(source.replace(bug.right, bug.wrong))
        try:
            caught = broken_promises().get(bug.promise, 0)
        finally:
            path.write_text(source)
        missed += caught == 0
        print(f"{'caught' if caught else 'MISSED'}  {bug.promise:10} in {caught:3} of {SEEDS}  {bug.what}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
