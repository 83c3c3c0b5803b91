"""Plants bugs in a copy of the meter, the card, each rule of the sliced policy and the governor, and shows that the
invariant checker catches each, in a random scenario whose tenants are programs that pass the meter and the card.

It needs a build of its own, so it is run by hand: python3 .ci/plant-bugs.py [WORD...]
With words, only the bugs whose file or description holds one are tried.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "planted"
MOST_SEEDS = 2000
# All the bugs go into one build, and PLANTED picks the one that is live.
SWITCH = """
static PLANTED: std::sync::LazyLock<Option<usize>> =
    std::sync::LazyLock::new(|| std::env::var("PLANTED").ok()?.parse().ok());
"""
METER, CARD, GOVERNOR, RULES = "meter/src/", "card/src/", "core/src/governor/", "core/src/policy/sliced/rules/"


@dataclass(frozen=True)
class Bug:
    """`right` is an expression that stands once in `file`, and `wrong` takes its place."""

    what: str
    file: str
    right: str
    wrong: str
    # A second change: its file, and the two expressions.
    also: tuple[str, str, str] | None = None
    # If not, it is looked for among tenants that list their pieces: it cannot harm programs, or does so too seldom
    # in these scenarios, where the driver interrupts a long piece and few deadlines are tight.
    among_programs: bool = True


BUGS = [
    Bug("launches do not wait for a grant", METER + "meter.rs", "kind != Kind::Copy && (request.was_held || "
        "!request.is_clear(&orders, &self.backlog, now))", "false"),
    Bug("a launch that waits asks for nothing", METER + "meter.rs", "if hold.lacks_grant { request.span() } else { 0 }", "0"),
    Bug("a job is never seen to end", METER + "meter.rs", "ended.saturating_add(linger) <= now", "false"),
    Bug("a held launch wakes late", METER + "meter.rs", "Some(hold.sleep)", "Some(hold.sleep + 20 * MILLISECOND)"),
    Bug("work may be launched past a grant's end", CARD + "tenant.rs", "self.grants.until().0",
        "(self.grants.until() + Nanos::millis(10)).0"),
    Bug("a grant is kept after its work has ended", CARD + "grants.rs", "self.flights.len() == 1 && !is_drained",
        "self.flights.len() == 1 && (!is_drained || now < end + Nanos::millis(10))",
        also=(CARD + "tenant.rs", "self.grants.give_back(&reading, now, events)", "()")),
    Bug("a pause never ends", CARD + "grants.rs", "is_paused != self.is_paused", "is_paused && !self.is_paused"),
    Bug("the scheduler is not told that a job is over", CARD + "tenant.rs",
        "events.push(Event::JobEnded { tenant: self.id, late_anyway })", "()"),
    Bug("a floor never takes the card by force", RULES + "floor.rs", "round.grant(offer, Ground::Floor, entry, plan.short)", "false"),
    Bug("a floor takes slack that it does not need", RULES + "floor.rs", "queue(round.queues).key(slot) <= Some(offer.start.min(horizon))",
        "true", also=(RULES + "floor.rs", "at <= horizon", "true")),
    Bug("a floor keeps its pace in the foreground's time", RULES + "mod.rs", "floor::in_slack(round)",
        "round.walk(|it, nth| it.behind_pace.get(nth).map(|it| it.1), |round, slot| "
        "round.offer(slot).into_iter().for_each(|it| floor::force(round, &it)))"),
    Bug("the least urgent job goes first", RULES + "deadlines.rs", "queues.pending.get(position)",
        "queues.pending.len().checked_sub(position + 1).and_then(|it| queues.pending.get(it))"),
    Bug("jobs are shed that no floor is in the way of", RULES + "deadlines.rs", "shedding::is_due(round, tenant, &offer)",
        "tenant.flights.is_empty() && !tenant.work.has_begun() && tenant.current().is_some_and(|job| job.id.0 % 16 == 15)"),
    Bug("background gets nothing where there are no gaps", RULES + "mod.rs", "trickle::in_slack(round)", "()"),
    Bug("a piece that fits no gap runs whatever it costs", RULES + "starving.rs",
        "!is_harmless(round, offer.slot, Obstacle::of(round, offer, Nanos::ZERO))", "false", among_programs=False),
    Bug("background runs beside the foreground for no reason", RULES + "beside.rs", "!is_urgent", "false",
        also=(RULES + "beside.rs", "round.queues.can_overlap && round.queues.long_pieces.is_spoiled(now)", "true")),
    Bug("background takes turns with a job that fills the card", RULES + "harm.rs",
        "tenant.work.phases.entries >= EAGER_ENTRIES && tenant.work.phases.on_sms < EAGER_ON_SMS", "true",
        also=(RULES + "eager.rs", "lost < job", "true")),
    Bug("background runs into the next period", RULES + "spare.rs", "round.foreground_needs(&offer, |_| true)",
        "round.foreground_needs(&offer, |_| true) + Nanos::millis(5)"),
    Bug("the end of every gap is left idle", RULES + "spare.rs", "round.foreground_needs(&offer, |_| true)",
        "round.foreground_needs(&offer, |_| true) - Nanos::millis(8)",
        also=(RULES + "spare.rs", "starving::past_the_gap(round, &offer, gap_end)", "()")),
    Bug("copies and host work wait for others' kernels", RULES + "mod.rs", "0..round.queues.off_sms.len()", "0..0",
        among_programs=False),
    Bug("memory counts as free as soon as it is released", GOVERNOR + "claim.rs", "self.terms.bytes.max(self.observed)",
        "if matches!(self.residency, Residency::Releasing(_)) { Bytes::ZERO } else { self.terms.bytes }"),
    Bug("equals are evicted before their turn is over", GOVERNOR + "yielding.rs", "due > now", "false"),
    Bug("a busy tenant counts as idle", GOVERNOR + "claim.rs", "self.has_work() || self.residency == Residency::Loading", "false"),
    Bug("needless victims are not spared", GOVERNOR + "eviction.rs", "freed - size(&chosen[index]) >= short", "false"),
    Bug("more than the shortfall moves", GOVERNOR + "eviction.rs", "candidate.part.min(lacking)", "candidate.part"),
    Bug("a request that cannot fit evicts what it can", GOVERNOR + "eviction.rs",
        "candidates.iter().map(|it| it.whole).sum::<Bytes>() < short", "candidates.is_empty()"),
    Bug("pinned tenants are evicted", GOVERNOR + "yielding.rs", "holder.terms.pinned", "false"),
    Bug("a victim is not left to finish its job", GOVERNOR + "admission.rs", "now + self.config.timeouts.drain", "now + Nanos(1)"),
    Bug("one tenant too many is let in", GOVERNOR + "mod.rs", "self.count() >= self.config.max_tenants as usize",
        "self.count() > self.config.max_tenants as usize"),
]  # fmt: skip


def switch(number: int, file: str, right: str, wrong: str) -> None:
    """The expression may be laid out in any way, and may be the place of other bugs too."""
    path, pattern = COPY / "crates" / file, r"\s*".join(map(re.escape, re.findall(r"\w+|\S", right)))
    if len(re.findall(pattern, (ROOT / "crates" / file).read_text())) != 1:
        sys.exit(f"{file} no longer has exactly one {right!r}; update the list of bugs")
    planted = f"(if *crate::PLANTED == Some({number}) {{ {wrong} }} else {{ {right} }})"
    path.write_text(re.sub(pattern, lambda _: planted, path.read_text()))


def build() -> Path:
    shutil.rmtree(COPY / "crates", ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", "shared", ".*"), dirs_exist_ok=True)
    for crate in {bug.file.split("/")[0] for bug in BUGS}:
        with (COPY / "crates" / crate / "src/lib.rs").open("a") as root:
            root.write(SWITCH)
    for number, bug in enumerate(BUGS):
        switch(number, bug.file, bug.right, bug.wrong)
        if bug.also:
            switch(number, *bug.also)
    command = ["cargo", "test", "--workspace", "--test", "promises", "--no-run"]
    environment = os.environ | {"CARGO_TARGET_DIR": str(COPY / "target")}
    done = subprocess.run(command, cwd=COPY, env=environment, capture_output=True, text=True, check=False)
    built = re.search(r"Executable .* \((.*)\)", done.stderr)
    return COPY / built[1] if built else sys.exit(done.stderr)


def broken_promise(tests: Path, planted: int | None, seed: int) -> str | None:
    """The first promise that the log of this seed's scenario breaks."""
    settings = {"PLANTED": str(planted), "COTENANT_SEEDS": f"{seed}..{seed + 1}", "COTENANT_SHRINK": "0"}
    command = [str(tests), "--nocapture", "random_faults"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False, timeout=120)
    # A run that one of the planted code's own assertions stops says nothing about the checker.
    found = re.search(r"^(?!Stalled)(\w+): seeds ", done.stdout, re.MULTILINE)
    return found[1] if found else None


def catch(tests: Path, number: int, bug: Bug) -> str | None:
    """The first seed that breaks a promise with the bug and none without it. Odd seeds are those of programs."""
    for seed in range(bug.among_programs, MOST_SEEDS, 2):
        if (promise := broken_promise(tests, number, seed)) and not broken_promise(tests, None, seed):
            return f"{promise} on seed {seed}"
    return None


def main(words: list[str]) -> int:
    tests = build()
    chosen = [it for it in enumerate(BUGS) if not words or any(word in it[1].file + it[1].what for word in words)]

    def is_caught(entry: tuple[int, Bug]) -> bool:
        found = catch(tests, *entry)
        print(f"{found or 'MISSED':26} {entry[1].what}", flush=True)
        return found is not None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        caught = sum(pool.map(is_caught, chosen))
    print(f"{caught} of {len(chosen)} were caught")
    return int(caught < len(chosen))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
