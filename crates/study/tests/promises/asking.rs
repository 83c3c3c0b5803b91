//! The governor with live programs, which ask as they allocate, and with an operator. The checker judges every step.

use std::collections::BTreeMap;

use cotenant_core::{
    Bytes, Command, Config, Event, Header, Nanos, Note, Observer, Policy, Queue, REVISION, ReleaseCause,
    Rhythm, Scheduler, SmCount, Step, TenantId, Terms, Timeouts, VramConfig, VramTerms,
};
use cotenant_report::{Checker, Results, Tally};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::seeds;

const BUDGET: Bytes = Bytes::gib(20);
/// The link moves a MiB in this time.
const PER_MIB: Nanos = Nanos::micros(40);

#[derive(Clone, Copy, Debug)]
enum Deed {
    /// Grows by so much, or frees so much.
    Allocate(Bytes),
    Free(Bytes),
    /// Is busy, or has nothing to do, for so long.
    Work(Nanos),
    Rest(Nanos),
}
use Deed::{Allocate, Free, Rest, Work};

#[derive(Clone, Debug, Default)]
struct Program {
    priority: i32,
    vram: VramTerms,
    /// What cannot move piecewise, once it has that much.
    fixed: Bytes,
    joins: Nanos,
    /// The last is done first.
    deeds: Vec<Deed>,
    holds: Bytes,
    is_resident: bool,
    is_releasing: bool,
    /// Whether its next deed waits for a load.
    is_blocked: bool,
    is_asking: bool,
    denials: u32,
    ended: Option<Nanos>,
}

impl Program {
    fn new(priority: i32, deeds: impl IntoIterator<Item = Deed>) -> Self {
        Self { priority, deeds: Vec::from_iter(deeds).into_iter().rev().collect(), ..Self::default() }
    }

    fn resize(&mut self, bytes: Bytes) {
        let movable = bytes - self.fixed;
        self.vram = VramTerms {
            patience: Nanos::MAX,
            bytes,
            movable,
            swap_time: PER_MIB * movable.as_mib(),
            ..self.vram.clone()
        };
    }
}

enum Due {
    Deed,
    Event(Event),
    /// A release ends, with the tenant holding so much.
    Freed(Bytes),
    /// Part of what is leaving is lent to the tenant that waits for it.
    Lent(Bytes, TenantId),
    Crash,
}

/// A daemon with the real scheduler, and a card that does as it is told.
struct Daemon {
    programs: Vec<Program>,
    agenda: BTreeMap<(Nanos, usize), (TenantId, Due)>,
    scheduled: usize,
    /// With this, releases sometimes fail or fall short.
    faults: Option<ChaCha8Rng>,
    steps: Vec<Step>,
}

impl Daemon {
    fn new(programs: Vec<Program>) -> Self {
        let mut daemon =
            Self { programs, agenda: BTreeMap::new(), scheduled: 0, faults: None, steps: Vec::new() };
        for (tenant, program) in (0..).map(TenantId).zip(daemon.programs.clone()) {
            let terms = Box::new(terms(tenant, &program));
            daemon.tell(program.joins, Event::Declared { tenant, terms });
            daemon.tell(program.joins, Event::Joined { tenant });
            daemon.programs[tenant.index()].is_blocked = true;
        }
        daemon
    }

    fn at(&mut self, time: Nanos, tenant: TenantId, due: Due) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), (tenant, due));
    }

    fn tell(&mut self, time: Nanos, event: Event) {
        let tenant = if let Event::Loaded { tenant } = event { tenant } else { TenantId(0) };
        self.at(time, tenant, Due::Event(event));
    }

    /// Runs until nothing more happens.
    #[track_caller]
    fn run(&mut self, seed: u64) -> Results {
        let header = header();
        let mut scheduler = Scheduler::new(header.config.clone());
        let mut observers = (Checker::new(&header), Tally::new(&header));
        let mut at = Nanos::ZERO;
        while at < Nanos::MAX {
            assert!(self.steps.len() < 100_000, "seed {seed} does not end");
            let mut step = Step { at, ..Step::default() };
            while let Some(entry) = self.agenda.first_entry().filter(|it| it.key().0 <= at) {
                let (tenant, due) = entry.remove();
                self.happen(tenant, due, &mut step);
            }
            scheduler.step(at, &step.events, &mut step.commands);
            step.commands.iter().for_each(|command| self.obey(command, at));
            observers.step(&step);
            self.steps.push(step);
            assert_eq!(
                observers.0.violations(),
                [],
                "seed {seed}: {:?}",
                &self.steps[self.steps.len().saturating_sub(2)..]
            );
            assert!(self.programs.iter().map(|it| it.holds).sum::<Bytes>() <= BUDGET, "seed {seed} at {at}");
            at = self.agenda.first_key_value().map_or(Nanos::MAX, |it| it.0.0).min(scheduler.next_wake());
        }
        let at = self.steps[self.steps.len() - 1].at;
        let results = observers.1.finish(&cotenant_core::Ending { at, ..Default::default() });
        assert!(results.vram.peak_mib <= BUDGET.as_mib(), "seed {seed}: {results}");
        results
    }

    fn happen(&mut self, tenant: TenantId, due: Due, step: &mut Step) {
        let program = &mut self.programs[tenant.index()];
        match due {
            Due::Deed | Due::Crash if program.ended.is_some() => {}
            Due::Crash => {
                (program.ended, program.is_blocked) = (Some(step.at), false);
                step.events.push(Event::Crashed { tenant });
            }
            Due::Lent(freed, to) => {
                let other = &mut self.programs[to.index()];
                if !other.is_resident && !other.is_releasing && other.ended.is_none() {
                    let lent = freed.min(other.vram.bytes - other.holds);
                    other.holds += lent;
                    step.events.push(Event::Observed { tenant: to, bytes: other.holds });
                    self.programs[tenant.index()].holds -= lent;
                }
            }
            Due::Event(event) => {
                let goes_on = matches!(event, Event::Loaded { .. }) && !program.is_asking;
                step.events.push(event);
                if goes_on && std::mem::take(&mut program.is_blocked) {
                    self.act(tenant, step);
                }
            }
            Due::Freed(bytes) => {
                (program.holds, program.is_releasing) = (bytes, false);
                step.events.extend([Event::Observed { tenant, bytes }, Event::Released { tenant }]);
            }
            Due::Deed => self.act(tenant, step),
        }
    }

    fn act(&mut self, tenant: TenantId, step: &mut Step) {
        let program = &mut self.programs[tenant.index()];
        let Some(&deed) = program.deeds.last() else {
            program.ended = Some(step.at);
            return step.events.push(Event::Left { tenant });
        };
        step.events.push(Event::Activity { tenant, busy: !matches!(deed, Rest(_)) });
        let takes = match deed {
            Allocate(more) => {
                (program.is_blocked, program.is_asking) = (true, true);
                return step.events.push(Event::Asked { tenant, bytes: program.vram.bytes + more });
            }
            Work(_) | Free(_) if !program.is_resident => return program.is_blocked = true,
            Work(time) | Rest(time) => time,
            Free(less) => {
                program.resize(program.vram.bytes - less);
                program.holds = program.vram.bytes;
                step.events.push(Event::Revised { tenant, vram: program.vram.clone() });
                step.events.push(Event::Observed { tenant, bytes: program.holds });
                Nanos::millis(1)
            }
        };
        program.deeds.pop();
        self.at(step.at + takes, tenant, Due::Deed);
    }

    fn obey(&mut self, command: &Command, now: Nanos) {
        let (tenant, soon) = (command.tenant(), now + Nanos::micros(100));
        let program = &mut self.programs[tenant.index()];
        match *command {
            Command::Load { bytes, .. } => {
                if std::mem::take(&mut program.is_asking) {
                    program.deeds.pop();
                }
                program.resize(bytes);
                (program.holds, program.is_resident) = (bytes, true);
                let vram = program.vram.clone();
                self.tell(now, Event::Revised { tenant, vram });
                self.tell(now, Event::Loaded { tenant });
            }
            Command::Note { note: Note::Denied, .. } => {
                (program.is_asking, program.is_blocked, program.denials) =
                    (false, false, program.denials + 1);
                program.deeds.pop();
                self.at(soon, tenant, Due::Deed);
            }
            Command::Release { bytes, cause, .. } => {
                let fault = self.faults.as_mut().map_or(9, |draw| draw.random_range(0..20));
                if fault == 0 && cause != ReleaseCause::Left {
                    return self.tell(soon, Event::ReleaseFailed { tenant });
                }
                let leaves = bytes.map_or(program.holds, |bytes| if fault == 1 { bytes / 2 } else { bytes });
                (program.is_resident, program.is_releasing) = (false, true);
                let keeps = program.holds - leaves;
                self.at(soon + PER_MIB * leaves.as_mib(), tenant, Due::Freed(keeps));
                if let (ReleaseCause::EvictedFor(by), Some(_)) = (cause, bytes) {
                    self.at(now + PER_MIB * leaves.as_mib() / 2, tenant, Due::Lent(leaves / 2, by));
                }
            }
            Command::Note { note: Note::Departed, .. } => program.holds = Bytes::ZERO,
            _ => {}
        }
    }

    fn releases_of(&self, tenant: u32) -> Vec<(Nanos, ReleaseCause, Option<Bytes>)> {
        let commands = self.steps.iter().flat_map(|step| step.commands.iter().map(|it| (step.at, it)));
        let release = |(at, command): (Nanos, &Command)| match *command {
            Command::Release { tenant: TenantId(id), cause, bytes }
                if id == tenant && cause != ReleaseCause::Left =>
            {
                Some((at, cause, bytes))
            }
            _ => None,
        };
        commands.filter_map(release).collect()
    }

    fn ended(&self, tenant: usize) -> f64 {
        self.programs[tenant].ended.expect("it ends").as_seconds()
    }
}

fn header() -> Header {
    let (budget, capacity, timeouts) = (BUDGET, BUDGET, Timeouts::default());
    let vram =
        VramConfig { governed: true, budget, capacity, contexts: Bytes::ZERO, max_tenants: 64, timeouts };
    let (slice, handover, turn) = (Config::SLICE, Nanos::micros(10), Config::usual_turn());
    Header {
        scheduler_revision: REVISION,
        backend: "live".into(),
        device: "none".into(),
        sms: SmCount(100),
        seed: 0,
        config: Config { policy: Policy::Sliced, slice, handover, turn, vram },
        warnings: Vec::new(),
    }
}

fn terms(tenant: TenantId, program: &Program) -> Terms {
    Terms {
        name: format!("p{}", tenant.0),
        priority: program.priority,
        deadline: None,
        floor: None,
        window: Nanos::seconds(1),
        rhythm: Rhythm::Random { gap: Nanos::seconds(1) },
        queue: Queue::default(),
        pieces: Vec::new(),
        joins: Nanos::ZERO,
        leaves: None,
        lane: 0,
        process: tenant.0,
        partition: 0,
        sms: SmCount(100),
        vram: VramTerms { patience: Nanos::MAX, ..program.vram.clone() },
    }
}

fn seconds(count: u64) -> Nanos {
    Nanos::seconds(count)
}

/// Grows by `gib` in steps of 64 MiB, with a moment's work between them.
fn growing(gib: u64) -> impl Iterator<Item = Deed> {
    (0..gib * 16).flat_map(|_| [Allocate(Bytes::mib(64)), Work(Nanos::millis(1))])
}

/// Holds 13 GiB, and works for 100 s.
fn holder(priority: i32) -> Program {
    Program::new(priority, [Allocate(Bytes::gib(13))].into_iter().chain([Work(seconds(1)); 100]))
}

fn newcomer(deeds: impl Iterator<Item = Deed>) -> Program {
    Program { joins: seconds(1), ..Program::new(0, deeds) }
}

fn ran(programs: Vec<Program>) -> Daemon {
    let mut daemon = Daemon::new(programs);
    daemon.run(0);
    daemon
}

#[test]
fn a_newcomer_that_grows_in_many_steps_waits_for_one_turn() {
    let freeing = growing(10).chain([Free(Bytes::gib(4)), Work(Nanos::millis(50))]).chain(growing(6));
    for deeds in [growing(12).collect::<Vec<_>>(), freeing.collect()] {
        let daemon = ran(vec![holder(0), newcomer(deeds.into_iter())]);
        assert!((15.0..19.0).contains(&daemon.ended(1)), "{}", daemon.ended(1));
        assert!(daemon.releases_of(0).iter().all(|it| it.2 == Some(Bytes::mib(64))));
    }
}

#[test]
fn an_allocation_waits_for_a_busy_superior_and_fails_only_if_no_room_can_be_made() {
    let outcome = |change: fn(&mut Program)| {
        let mut holder = holder(1);
        change(&mut holder);
        let daemon = ran(vec![holder, newcomer([Allocate(Bytes::gib(12))].into_iter())]);
        (daemon.programs[1].denials, daemon.ended(1) as u64)
    };
    assert_eq!(outcome(|_| {}), (0, 100));
    assert_eq!(outcome(|it| it.deeds[50] = Rest(seconds(20))), (0, 51));
    assert_eq!(outcome(|it| it.vram.pinned = true), (1, 1));
    assert_eq!(outcome(|it| it.vram.yield_after = Some(Nanos::MAX)), (1, 1));
    assert_eq!(outcome(|it| (it.fixed, it.vram.stays) = (Bytes::gib(9), Bytes::gib(9))), (1, 1));
}

#[test]
fn of_two_that_wait_for_each_others_memory_one_gets_through() {
    let mut program = Program::new(0, growing(15).chain([Work(seconds(1))]));
    program.vram.max_wait = Nanos::MAX;
    let daemon = ran(vec![program; 2]);
    assert!(daemon.programs.iter().all(|it| it.denials == 0 && it.ended < Some(seconds(5))));
}

#[test]
fn what_an_evicted_tenant_still_holds_goes_piecewise_and_then_whole() {
    let idle =
        Program { fixed: Bytes::gib(2), ..Program::new(0, [Allocate(Bytes::gib(13)), Rest(seconds(60))]) };
    let daemon = ran(vec![idle, newcomer([10, 8, 2].map(|gib| Allocate(Bytes::gib(gib))).into_iter())]);
    let amounts: Vec<_> = daemon.releases_of(0).iter().map(|it| it.2).collect();
    assert_eq!(amounts, [Some(Bytes::gib(3)), Some(Bytes::gib(8)), None]);
}

#[test]
fn the_operator_evicts_wakes_and_reprioritises() {
    let tenant = TenantId(0);
    let with = |programs: Vec<Program>, orders: Vec<(u64, Event)>| {
        let mut daemon = Daemon::new(programs);
        orders.into_iter().for_each(|(at, order)| daemon.tell(Nanos::millis(at * 1000 + 500), order));
        let results = daemon.run(0);
        (daemon, results)
    };
    let (evict, wake) = (Event::Evict { tenant }, Event::Wake { tenant });
    let (busy, results) = with(vec![holder(0)], vec![(9, evict.clone()), (59, wake.clone())]);
    assert_eq!(busy.releases_of(0), [(Nanos::millis(9_500), ReleaseCause::Operator, Some(Bytes::gib(13)))]);
    assert_eq!((busy.ended(0) as u64, results.tenants[0].longest_vram_wait_ms), (149, Some(50e3)));

    let idle = Program::new(0, [Allocate(Bytes::gib(13)), Rest(seconds(30)), Work(seconds(1))]);
    let returned = |(_, results): (Daemon, Results)| {
        results.vram.decisions.iter().find(|it| it.reason.starts_with("returns")).map(|it| it.at_s as u64)
    };
    assert_eq!(returned(with(vec![idle.clone()], vec![(9, evict.clone())])), Some(30));
    let kept_out = vec![(8, Event::KeptOut { tenant }), (9, evict.clone()), (39, wake.clone())];
    assert_eq!(returned(with(vec![idle.clone()], kept_out)), Some(39));
    assert_eq!(returned(with(vec![idle], vec![(9, evict), (19, wake)])), Some(19));

    let lowered = vec![(4, Event::Reprioritised { tenant, priority: -1 })];
    assert_eq!(with(vec![holder(1), newcomer(growing(8))], lowered).0.ended(1) as u64, 4);
}

fn random_program(draw: &mut ChaCha8Rng) -> Program {
    let largest = draw.random_range(100..6_000);
    let deeds = (0..draw.random_range(3..40)).map(|_| {
        let (bytes, time) =
            (Bytes::mib(draw.random_range(1..largest)), Nanos::millis(draw.random_range(1..9_000)));
        *[Allocate(bytes), Allocate(bytes), Free(bytes), Work(time), Work(time / 20), Rest(time)]
            .choose(draw)
            .unwrap()
    });
    let mut program = Program::new(0, deeds.collect::<Vec<_>>());
    (program.priority, program.joins) =
        (draw.random_range(0..3) / 2, Nanos::millis(draw.random_range(0..20_000)));
    program.fixed = *[Bytes::ZERO, Bytes::mib(500), Bytes::mib(500), Bytes::MAX].choose(draw).unwrap();
    program.vram = VramTerms {
        pinned: draw.random_bool(0.1),
        may_evict: draw.random_bool(0.9),
        min_residency: if draw.random_bool(0.1) { seconds(3) } else { Nanos::ZERO },
        yield_after: *[None, None, None, Some(Nanos::ZERO), Some(Nanos::MAX)].choose(draw).unwrap(),
        max_wait: *[seconds(30), seconds(30), seconds(2), Nanos::MAX].choose(draw).unwrap(),
        stays: if draw.random_bool(0.2) { program.fixed.min(Bytes::mib(500)) } else { Bytes::ZERO },
        ..VramTerms::default()
    };
    program
}

#[test]
fn random_programs_never_pass_the_budget_and_all_come_to_their_end() {
    seeds(1_000).into_par_iter().for_each(|seed| {
        let mut draw = ChaCha8Rng::seed_from_u64(seed);
        let count = draw.random_range(2..7);
        let mut daemon = Daemon::new((0..count).map(|_| random_program(&mut draw)).collect());
        for _ in 0..draw.random_range(0..4) {
            let (tenant, at) =
                (TenantId(draw.random_range(0..count)), Nanos::millis(draw.random_range(0..60_000)));
            daemon.tell(at / 2, Event::Reprioritised { tenant, priority: draw.random_range(0..2) });
            daemon.tell(at, Event::Evict { tenant });
            daemon.tell(at + Nanos::millis(draw.random_range(0..5_000)), Event::Wake { tenant });
        }
        if draw.random_bool(0.3) {
            daemon.at(Nanos::millis(draw.random_range(20_000..60_000)), TenantId(0), Due::Crash);
        }
        daemon.faults = (seed % 2 == 1).then_some(draw);
        daemon.run(seed);
        let stranded = daemon.programs.iter().position(|it| it.ended.is_none());
        assert_eq!(stranded, None, "seed {seed}: {:?}", daemon.programs);
    });
}
