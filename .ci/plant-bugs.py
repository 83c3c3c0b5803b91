"""Plants a bug against each promise in a copy of the scheduler, and shows that the invariant checker catches each.

It needs a release build of its own, so it is run by hand: python3 .ci/plant-bugs.py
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
# All the bugs go into one build, and PLANTED picks the one that is live.
SWITCH = """
static PLANTED: std::sync::LazyLock<Option<usize>> =
    std::sync::LazyLock::new(|| std::env::var("PLANTED").ok()?.parse().ok());
"""


@dataclass(frozen=True)
class Bug:
    """`right` is an expression that stands once in `file`, and `wrong` takes its place."""

    promise: str
    what: str
    file: str
    right: str
    wrong: str
    # A second change, to the governor's admission, without which the first would only make it spin.
    also: tuple[str, str] | None = None


BUGS = [
    Bug("Floor", "floors are owed a fifth less", "analysis/load.rs",
        "owed(window)", "owed(window * Ratio::percent(80))"),
    Bug("Deadlines", "background runs a little into the next period", "scheduler/slicing.rs",
        "self.lane.background.first(Nanos::MAX, self.gap(), |_| true)",
        "self.lane.background.first(Nanos::MAX, self.gap() + Nanos::millis(1), |_| true)"),
    Bug("Deadlines", "the latest deadline goes first", "scheduler/lane.rs",
        "tenant.ranked_by(now)", "tenant.ranked_by(now).map(|time| Nanos::seconds(99) - time)"),
    Bug("Deadlines", "jobs are shed that no floor needs", "scheduler/slicing.rs",
        "outlook.is_over_ration(choice)", "choice.ground == Ground::Deadline && !outlook.lane.tenant(choice.slot).has_begun()"
        " && outlook.lane.latest_starts.due(Nanos::MAX).is_some() && now.0 % 16 == 0"),
    Bug("Latency", "a floor that is behind its pace takes the card", "scheduler/ledger.rs",
        "self.latest(&self.by_force, self.plan.by_force)", "self.pace - self.plan.rest"),
    Bug("Latency", "slices stay long though a job could come unannounced", "scheduler/slicing.rs",
        "self.lane.sudden > 0", "false"),
    Bug("NoWaste", "the end of every gap is left idle", "scheduler/slicing.rs",
        "self.expected - self.start", "self.expected - self.start - Nanos::millis(3)"),
    Bug("Budget", "memory counts as free as soon as it is released", "governor/claim.rs",
        "self.terms.bytes.max(self.observed)",
        "if matches!(self.residency, Residency::Releasing(_)) { Bytes::ZERO } else { self.terms.bytes }"),
    Bug("Victims", "equals are evicted", "governor/eviction.rs", "it.priority < priority", "it.priority <= priority"),
    Bug("Victims", "needless victims are not spared", "governor/eviction.rs",
        "freed - victims[index].charge >= short", "false"),
    Bug("WholePlan", "a request that cannot fit evicts what it can", "governor/eviction.rs",
        "freed < short", "victims.is_empty() && freed < short", also=("!awaited", "false")),
    Bug("Eviction", "pinned tenants are evicted", "governor/admission.rs", "claim.terms.pinned", "false"),
    Bug("Eviction", "a victim loses its job in flight", "governor/admission.rs",
        "now + self.config.timeouts.drain", "now + Nanos(1)"),
    Bug("Refusals", "one tenant too many is let in", "governor/mod.rs",
        "self.count() >= self.config.max_tenants as usize", "self.count() > self.config.max_tenants as usize"),
]  # fmt: skip


def switch(path: Path, number: int, right: str, wrong: str) -> None:
    source = path.read_text()
    if source.count(right) != 1:
        sys.exit(f"{path.name} no longer has exactly one {right!r}; update the list of bugs")
    path.write_text(source.replace(right, f"(if *crate::PLANTED == Some({number}) {{ {wrong} }} else {{ {right} }})"))


def plant() -> None:
    shutil.rmtree(COPY / "crates", ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".*"), dirs_exist_ok=True)
    core = COPY / "crates/core/src"
    (core / "lib.rs").write_text((core / "lib.rs").read_text() + SWITCH)
    for number, bug in enumerate(BUGS):
        switch(core / bug.file, number, bug.right, bug.wrong)
        if bug.also:
            switch(core / "governor/admission.rs", number, *bug.also)


def broken_promises(planted: int | None) -> dict[str, int]:
    """For each promise, how many random scenarios break it before any other."""
    command = ["cargo", "test", "--release", "--workspace", "--test", "promises", "--", "--nocapture", "random_faults"]
    settings = {"PLANTED": str(planted), "COTENANT_SEEDS": SEEDS, "COTENANT_SHRINK": "0"}
    environment = os.environ | settings | {"CARGO_TARGET_DIR": str(COPY / "target")}
    done = subprocess.run(command, cwd=COPY, env=environment, capture_output=True, text=True, check=False)
    if "scenarios with faults" not in done.stdout:
        sys.exit(f"the batch did not run to its end:\n{done.stderr}")
    return {kind: int(count) for kind, count in re.findall(r"^(\w+): (\d+) seeds", done.stdout, re.MULTILINE)}


def main() -> int:
    plant()
    if broken := broken_promises(None):
        sys.exit(f"with no bug live: {broken}")
    missed = False
    for number, bug in enumerate(BUGS):
        caught = broken_promises(number).get(bug.promise, 0)
        missed |= caught == 0
        print(f"{'caught' if caught else 'MISSED'}  {bug.promise:10} in {caught:3} of {SEEDS}  {bug.what}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
