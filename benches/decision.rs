//! What one scheduling decision costs, against a kernel launch call and against the number of tenants.
//!
//! A run on an ideal card is recorded, and its events are then fed to a fresh scheduler under the clock.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::collections::{BTreeSet, VecDeque};
use std::hint::black_box;
use std::time::Instant;

use cotenant_core::{
    Bytes, Command, Config, Event, Nanos, PieceRun, Policy, Queue, Ratio, Rhythm, Scheduler, SmCount, Step,
    TenantId, Terms, Timeouts, VramConfig, VramTerms,
};

/// A launch call on an H200 with driver 580, by the host's clock.
const LAUNCH_CALL_NS: f64 = 5_000.0;
const STEPS: usize = 200_000;
const ROUNDS: usize = 15;

fn config() -> Config {
    let (budget, timeouts) = (Bytes::gib(80), Timeouts::default());
    let vram = VramConfig {
        governed: true,
        budget,
        capacity: budget,
        contexts: Bytes::ZERO,
        max_tenants: 4096,
        timeouts,
    };
    Config {
        policy: Policy::Sliced,
        slice: Config::SLICE,
        handover: Nanos::micros(10),
        turn: Config::usual_turn(),
        vram,
    }
}

/// All in one lane: half are periodic foreground that takes 40% of it, and half of the rest have floors.
fn terms(index: u64, tenants: u64) -> Terms {
    let period = Nanos::millis(2 * tenants);
    let foreground = index.is_multiple_of(2);
    let first = Some(Nanos::millis(2 * index));
    Terms {
        name: index.to_string(),
        priority: (index % 7) as i32,
        deadline: foreground.then_some(period),
        floor: (index % 4 == 1).then_some(Ratio::percent(80) * Ratio(Ratio::ONE.0 / tenants)),
        window: period * 50,
        rhythm: if foreground {
            Rhythm::Periodic { period, jitter: Nanos::ZERO, first }
        } else {
            Rhythm::Backlogged
        },
        queue: Queue::default(),
        pieces: vec![if foreground {
            PieceRun::timed(16, Nanos::micros(100))
        } else {
            PieceRun::timed(180, Nanos::micros(200 + 100 * (index % 5)))
        }],
        process: 0,
        partition: 0,
        joins: Nanos::ZERO,
        leaves: None,
        lane: 0,
        sms: SmCount(132),
        vram: VramTerms::default(),
    }
}

fn record(tenants: u32) -> Vec<Step> {
    let (mut scheduler, mut steps) = (Scheduler::new(config()), Vec::new());
    let (mut step, mut arrivals) = (Step::default(), BTreeSet::new());
    for tenant in (0..tenants).map(TenantId) {
        let terms = Box::new(terms(tenant.0.into(), tenants.into()));
        if let Rhythm::Periodic { period, first: Some(first), .. } = terms.rhythm {
            arrivals.insert((first, tenant, period));
        }
        step.events.extend([Event::Declared { tenant, terms }, Event::Joined { tenant }]);
    }
    let mut card: VecDeque<(Nanos, Event)> = VecDeque::new();
    while steps.len() < STEPS {
        scheduler.step(step.at, &step.events, &mut step.commands);
        for command in &step.commands {
            let free = card.back().map_or(step.at + config().handover, |&(at, _)| at);
            match *command {
                Command::Load { tenant, .. } => card.push_back((free, Event::Loaded { tenant })),
                Command::Run(ref grant) => {
                    let piece = terms(grant.tenant.0.into(), tenants.into()).pieces[0].estimate;
                    let finished = Event::Finished {
                        tenant: grant.tenant,
                        grant: grant.id,
                        worth: None,
                        losses: Default::default(),
                    };
                    card.push_back((free + piece * (grant.pieces.end - grant.pieces.start), finished));
                }
                _ => {}
            }
        }
        let next = card.front().map(|it| it.0).into_iter().chain(arrivals.first().map(|it| it.0));
        let at = next.fold(scheduler.next_wake(), Nanos::min);
        steps.push(std::mem::replace(&mut step, Step { at, ..Step::default() }));
        while card.front().is_some_and(|it| it.0 <= at) {
            step.events.extend(card.pop_front().map(|it| it.1));
        }
        while let Some(&(due, tenant, period)) = arrivals.first().filter(|it| it.0 <= at) {
            arrivals.pop_first();
            arrivals.insert((due + period, tenant, period));
            step.events.push(Event::Arrived { tenant, at, size: Ratio::ONE });
        }
    }
    steps
}

/// Nanoseconds for a step once every tenant has joined. Each stretch of steps counts at its quickest
/// over the rounds, which leaves out what other programs took.
fn time(steps: &[Step]) -> f64 {
    let (joining, steady) = steps.split_at(2);
    let mut best = vec![f64::MAX; steady.chunks(1_000).len()];
    for _ in 0..ROUNDS {
        let (mut scheduler, mut commands) = (Scheduler::new(config()), Vec::new());
        let mut feed = |steps: &[Step]| {
            for step in steps {
                commands.clear();
                scheduler.step(step.at, &step.events, &mut commands);
                black_box((&commands, scheduler.next_wake()));
            }
        };
        feed(joining);
        for (stretch, best) in steady.chunks(1_000).zip(&mut best) {
            let began = Instant::now();
            feed(stretch);
            *best = best.min(began.elapsed().as_nanos() as f64);
        }
    }
    best.iter().sum::<f64>() / steady.len() as f64
}

fn main() {
    println!("tenants  ns a decision  of a launch call  against 16 tenants  log n / log 16");
    let mut base = None;
    for tenants in [16, 64, 256, 1_000] {
        let cost = time(&record(tenants));
        let (share, growth) = (cost / LAUNCH_CALL_NS, cost / *base.get_or_insert(cost));
        let allowed = f64::from(tenants).log2() / 4.0;
        println!("{tenants:7}  {cost:13.0}  {share:16.3}  {growth:18.2}  {allowed:14.2}");
    }
}
