//! The scheduler's commands may change only with [`REVISION`].
//!
//! The card here is a toy, so that no change to the simulator, the meter or a profile moves the digest.

use std::collections::BTreeMap;

use cotenant_core::*;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// A released revision's digest never changes.
const DIGEST: (u32, u64) = (3, 10467545808554747969);
const END: Nanos = Nanos::seconds(2);

#[test]
fn the_same_events_give_the_commands_of_this_revision() {
    let mut text = Vec::new();
    (0..60).for_each(|seed| Toy::new(seed).run(&mut text));
    let whole = String::from_utf8_lossy(&text);
    for word in ["unscheduled", "deadline", "spare", "pace", "slack", "floor", "shed", "draining", "unheld"] {
        assert!(whole.contains(&format!("\"{word}\"")), "the digest covers no {word}");
    }
    // FNV-1a, since the standard library's hash may change.
    let digest = text
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &it| (hash ^ u64::from(it)).wrapping_mul(0x100_0000_01b3));
    assert!(
        (REVISION, digest) == DIGEST,
        "the commands have changed: raise REVISION if {} was released, and set DIGEST to ({REVISION}, {digest})",
        DIGEST.0
    );
}

/// A card on which tenants do not slow each other, and a grant takes about its span.
struct Toy {
    random: ChaCha8Rng,
    /// What is yet to happen, in order.
    agenda: BTreeMap<Nanos, Vec<Event>>,
    /// For each tenant: its terms, and when its last grant ends.
    tenants: Vec<(Terms, Nanos)>,
    /// For each job of a tenant that lists no pieces, the time that has been granted.
    granted: BTreeMap<(TenantId, JobId), Nanos>,
}

impl Toy {
    fn new(seed: u64) -> Self {
        let (agenda, tenants, granted) = Default::default();
        let mut toy = Self { random: ChaCha8Rng::seed_from_u64(seed), agenda, tenants, granted };
        (0..2 + seed as u32 % 4).for_each(|id| toy.declare(TenantId(id), seed % 3));
        toy
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.random).unwrap()
    }

    fn at(&mut self, time: Nanos, event: Event) {
        self.agenda.entry(time).or_default().push(event);
    }

    /// All are in one process, or each is in its own, or each is a program that lists no pieces.
    fn declare(&mut self, tenant: TenantId, kind: u64) {
        let (period, is_foreground) = (Nanos::millis(self.pick(&[20, 33, 50])), tenant.0.is_multiple_of(2));
        let some = Uses::SomeSms { width: Ratio::percent(30), fill: Ratio::percent(20), threads: 256 };
        let mut run = || {
            let (count, each) = self.pick(&[(20, 200), (8, 1_000), (2, 3_000), (1, 25_000)]);
            let uses =
                self.pick(&[Uses::AllSms, Uses::AllSms, Uses::AllSms, some, Uses::Host, Uses::CopyToCard]);
            PieceRun { uses, ..PieceRun::timed(count, Nanos::micros(each) / (1 + u64::from(is_foreground))) }
        };
        let (pieces, joins) = (vec![run(), run()], Nanos::millis(self.pick(&[0, 0, 7, 600])));
        let periodic =
            Rhythm::Periodic { period, jitter: Nanos::ZERO, first: Some(joins).filter(|_| kind < 2) };
        let usual = if is_foreground { periodic } else { Rhythm::Backlogged };
        let terms = Terms {
            name: tenant.0.to_string(),
            priority: self.pick(&[0, 1, 2]),
            deadline: is_foreground.then_some(period * self.pick(&[1, 1, 3])),
            floor: self.pick(&[None, Some(10), Some(60)]).filter(|_| !is_foreground).map(Ratio::percent),
            window: Nanos::millis(self.pick(&[100, 500])),
            rhythm: self.pick(&[usual, usual, usual, Rhythm::Random { gap: period }]),
            queue: self.pick(&[Queue::default(), Queue::Fifo(2), Queue::Latest]),
            pieces,
            joins,
            leaves: None,
            lane: 0,
            process: if kind > 0 { tenant.0 } else { 0 },
            partition: 0,
            sms: SmCount(40),
            vram: VramTerms { bytes: Bytes::gib(self.pick(&[0, 1, 1, 5])), ..VramTerms::default() },
        };
        let told =
            Terms { pieces: if kind < 2 { terms.pieces.clone() } else { Vec::new() }, ..terms.clone() };
        self.at(Nanos::ZERO, Event::Declared { tenant, terms: Box::new(told) });
        self.at(joins, Event::Retimed { tenant, pieces: terms.pieces.clone(), lead: Nanos::micros(300) });
        self.at(joins, Event::Joined { tenant });
        for at in (0..END.0 / period.0)
            .map(|job| joins + period * job)
            .filter(|_| terms.rhythm != Rhythm::Backlogged)
        {
            self.at(at, Event::Arrived { tenant, at, size: Ratio::ONE });
        }
        self.tenants.push((terms, Nanos::ZERO));
    }

    fn run(mut self, text: &mut Vec<u8>) {
        let (budget, timeouts) = (Bytes::gib(8), Timeouts::default());
        let mut scheduler = Scheduler::new(Config {
            policy: self
                .pick(&[[Policy::Sliced; 8].as_slice(), &[Policy::Native, Policy::Priority]].concat()),
            slice: Config::SLICE,
            handover: Nanos::micros(self.pick(&[10, 150])),
            turn: Nanos::millis(2),
            vram: VramConfig {
                governed: true,
                budget,
                capacity: budget,
                contexts: Bytes::ZERO,
                max_tenants: 9,
                timeouts,
            },
        });
        while let now = scheduler.next_wake().min(*self.agenda.keys().next().unwrap_or(&END))
            && now < END
        {
            let mut commands = Vec::new();
            scheduler.step(now, &self.agenda.remove(&now).unwrap_or_default(), &mut commands);
            for command in commands {
                serde_json::to_writer(&mut *text, &(now, &command)).unwrap();
                match command {
                    Command::Run(grant) => self.start(&grant, now),
                    Command::Load { tenant, .. } => self.at(now + Nanos::millis(3), Event::Loaded { tenant }),
                    Command::Release { tenant, .. } => {
                        self.at(now + Nanos::millis(30), Event::Released { tenant })
                    }
                    Command::Note { .. } => {}
                }
            }
        }
    }

    fn start(&mut self, grant: &Grant, now: Nanos) {
        let (tenant, pace) = (grant.tenant, Ratio::percent(self.pick(&[97, 100, 100, 102])));
        let (terms, free) = &mut self.tenants[tenant.index()];
        let (job, had) =
            (PieceRun::joined(&terms.pieces).estimate, self.granted.entry((tenant, grant.job)).or_default());
        let (is_told, left) = (grant.pieces.is_empty(), job - *had);
        if is_told && left.is_zero() {
            return;
        }
        let took = if is_told { grant.span.min(left) } else { grant.span * pace }.max(Nanos(1));
        (*had, *free) = (*had + took, now.max(*free) + took);
        let (end, worth) = (*free, is_told.then_some(took));
        self.at(end, Event::Finished { tenant, grant: grant.id, worth, losses: Losses::default() });
        if is_told && took == left {
            self.at(end, Event::JobEnded { tenant, at: None, late_anyway: false });
        }
    }
}
