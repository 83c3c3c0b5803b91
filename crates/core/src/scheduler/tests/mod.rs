//! The scheduler under events that no scenario produces: those of live processes, and nonsense.

mod live;

use super::*;
use crate::Policy;
use crate::{
    Bytes, Grant, PieceRun, Queue, Ratio, Refusal, Residency, Rhythm, SmCount, Timeouts, VramConfig,
    VramTerms,
};

fn scheduler(policy: Policy) -> Scheduler {
    let (budget, timeouts) = (Bytes::gib(8), Timeouts::default());
    let vram = VramConfig {
        governed: true,
        budget,
        capacity: budget,
        contexts: Bytes::ZERO,
        max_tenants: 3,
        timeouts,
    };
    Scheduler::new(Config {
        policy,
        slice: Config::SLICE,
        handover: Nanos::micros(10),
        turn: Config::usual_turn(),
        vram,
    })
}

fn terms(name: &str, bytes: Bytes) -> Terms {
    Terms {
        name: name.to_owned(),
        priority: 0,
        deadline: None,
        floor: None,
        window: Nanos::seconds(1),
        rhythm: Rhythm::Random { gap: Nanos::seconds(1) },
        queue: Queue::default(),
        pieces: vec![PieceRun::timed(10, Nanos::micros(100))],
        process: 0,
        partition: 0,
        joins: Nanos::ZERO,
        leaves: None,
        lane: 0,
        sms: SmCount(40),
        vram: VramTerms { bytes, ..VramTerms::default() },
    }
}

fn step(scheduler: &mut Scheduler, now: Nanos, events: &[Event]) -> Vec<Command> {
    let mut commands = Vec::new();
    scheduler.step(now, events, &mut commands);
    commands
}

fn join(scheduler: &mut Scheduler, id: u32, terms: Terms) -> Vec<Command> {
    let tenant = TenantId(id);
    step(
        scheduler,
        Nanos::ZERO,
        &[Event::Declared { tenant, terms: Box::new(terms) }, Event::Joined { tenant }],
    )
}

#[test]
fn refusals_carry_their_reason_and_the_books_stay_open() {
    let mut scheduler = scheduler(Policy::Sliced);
    let refusal = |commands: Vec<Command>| match commands[..] {
        [Command::Note { note: Note::Refused { cause }, .. }] => Some(cause),
        _ => None,
    };
    let requests = [("a", 3), ("a", 1), ("huge", u64::MAX), ("b", 4), ("c", 4), ("d", 0)];
    let answers: Vec<_> = (0..)
        .zip(requests)
        .map(|(id, (name, gib))| refusal(join(&mut scheduler, id, terms(name, Bytes::gib(gib)))))
        .collect();
    let (duplicate, large, many) = (Refusal::DuplicateName, Refusal::TooLarge, Refusal::TooManyTenants);
    assert_eq!(answers, [None, Some(duplicate), Some(large), None, None, Some(many)]);

    let books = scheduler.governor();
    assert_eq!((books.used(), books.free(), books.count()), (Bytes::gib(7), Bytes::gib(1), 3));
    assert_eq!(
        books.holding("c").map(|it| (it.residency, it.charge)),
        Some((Residency::Waiting, Bytes::ZERO))
    );
    assert_eq!(books.holding("huge"), None);
}

#[test]
fn a_tenant_is_charged_what_it_is_seen_to_use() {
    let (mut scheduler, tenant) = (scheduler(Policy::Native), TenantId(0));
    join(&mut scheduler, 0, terms("a", Bytes::gib(2)));
    step(
        &mut scheduler,
        Nanos(1),
        &[Event::Loaded { tenant }, Event::Observed { tenant, bytes: Bytes::gib(7) }],
    );
    assert!(matches!(join(&mut scheduler, 1, terms("b", Bytes::gib(2)))[..], [Command::Note { .. }]));
    let shrunk = step(&mut scheduler, Nanos(2), &[Event::Observed { tenant, bytes: Bytes::gib(1) }]);
    assert_eq!(shrunk, [Command::Load { tenant: TenantId(1), bytes: Bytes::gib(2) }]);
}

/// Logs are files, and a file can say anything.
#[test]
fn no_sequence_of_events_panics_or_spins() {
    let mut state = 1u64;
    let mut draw = move |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let amounts = [0, 1, 40_000, 900_000, 33_000_000, 4_000_000_000, u64::MAX];
    for round in 0..400 {
        let mut scheduler = scheduler(if round % 4 == 0 { Policy::Native } else { Policy::Sliced });
        let (mut now, mut grants) = (Nanos::ZERO, Vec::<Grant>::new());
        for _ in 0..300 {
            let (tenant, kind, pick) = (TenantId(draw(4) as u32), draw(27), draw(64) as usize);
            let mut amount = || amounts[draw(7) as usize];
            let event = match kind {
                0..3 => {
                    let (period, jitter, first) = (Nanos(amount()), Nanos(amount()), Some(Nanos(amount())));
                    let bounded =
                        Rhythm::Bounded { burst: amount() as u32, gap: period, largest: Ratio(amount()) };
                    let pieces =
                        PieceRun { worth: Nanos(amount()), ..PieceRun::timed(amount(), Nanos(amount())) };
                    let terms = Terms {
                        priority: amount() as i32,
                        deadline: (pick % 2 == 0).then(|| Nanos(amount())),
                        floor: (pick % 3 > 0).then(|| Ratio(amount())),
                        window: Nanos(amount()),
                        rhythm: [Rhythm::Periodic { period, jitter, first }, bounded, Rhythm::Backlogged]
                            [pick / 7 % 3],
                        pieces: vec![pieces; pick / 5 % 3],
                        ..terms(&tenant.0.to_string(), Bytes(amount()))
                    };
                    Event::Declared { tenant, terms: Box::new(terms) }
                }
                3..6 => Event::Joined { tenant },
                6..9 => Event::Loaded { tenant },
                9..12 => Event::Arrived { tenant, at: Nanos(amount()), size: Ratio(amount()) },
                12..17 if !grants.is_empty() => match grants.remove(pick % grants.len()) {
                    Grant { tenant, id, .. } if kind == 12 => Event::GrantFailed { tenant, grant: id },
                    Grant { tenant, id, .. } if kind == 13 => Event::Finished {
                        tenant,
                        grant: id,
                        worth: Some(Nanos(amount())),
                        losses: Default::default(),
                    },
                    Grant { tenant, id, .. } => {
                        Event::Finished { tenant, grant: id, worth: None, losses: Default::default() }
                    }
                },
                17 => Event::Left { tenant },
                18 => Event::Crashed { tenant },
                19 => Event::Released { tenant },
                20 => [Event::ReleaseFailed { tenant }, Event::LoadFailed { tenant, out_of_memory: true }]
                    [pick % 2]
                    .clone(),
                21 => Event::Observed { tenant, bytes: Bytes(amount()) },
                22 => Event::JobEnded { tenant, at: None, late_anyway: false },
                23 => Event::Needs { tenant, span: Nanos(amount()), sms: None, beside: false },
                24 => {
                    let pieces = vec![PieceRun::timed(amount(), Nanos(amount())); pick % 3];
                    Event::Retimed { tenant, pieces, lead: Nanos(amount()) }
                }
                _ => Event::Adopted { tenant, resident: pick % 2 == 0 },
            };
            now += Nanos(amounts[pick % 6]);
            for command in step(&mut scheduler, now, &[event]) {
                if let Command::Run(grant) = command {
                    grants.push(grant);
                }
            }
            assert!(scheduler.next_wake() > now && grants.len() < 1_000, "round {round}");
        }
    }
}
