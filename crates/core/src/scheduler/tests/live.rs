//! Open-ended tenants on an exact clock: a background that always has work, and a foreground whose jobs are given.

use std::collections::VecDeque;

use super::*;
use crate::Ground;

const FRONT: TenantId = TenantId(0);
const BACK: TenantId = TenantId(1);
const PERIOD: Nanos = Nanos::millis(33);
const LEAD: Nanos = Nanos::millis(1);

struct Bench {
    scheduler: Scheduler,
    now: Nanos,
    /// Grants in flight, with their ends.
    flights: VecDeque<(Grant, Nanos)>,
    unheld_until: Nanos,
    /// The part of its time that the background turns into progress.
    efficiency: Ratio,
    /// When each of its grants ended, and the grant's worth.
    progress: Vec<(Nanos, Nanos)>,
}

impl Bench {
    fn new(floor: Option<Ratio>, job: Nanos) -> Self {
        let piece = PieceRun { worth: Nanos::micros(45), ..PieceRun::timed(1, Nanos::micros(50)) };
        let live = |name| Terms { pieces: Vec::new(), ..terms(name, Bytes::ZERO) };
        let rhythm = Rhythm::Periodic { period: PERIOD, jitter: Nanos::ZERO, first: None };
        let mut scheduler = scheduler(Policy::Sliced);
        join(&mut scheduler, 0, Terms { deadline: Some(PERIOD), rhythm, ..live("front") });
        join(&mut scheduler, 1, Terms { floor, ..live("back") });
        let (now, flights, progress) = (Nanos::ZERO, VecDeque::new(), Vec::new());
        let mut bench = Self { scheduler, now, flights, unheld_until: now, efficiency: Ratio::ONE, progress };
        bench.tell(&[
            Event::Loaded { tenant: FRONT },
            Event::Loaded { tenant: BACK },
            Event::Retimed {
                tenant: FRONT,
                pieces: vec![PieceRun::timed(job.0 / 50_000, piece.estimate)],
                lead: LEAD,
            },
            Event::Arrived { tenant: BACK, at: now, size: Ratio::ONE },
        ]);
        bench
    }

    fn tell(&mut self, events: &[Event]) {
        for command in step(&mut self.scheduler, self.now, events) {
            match command {
                Command::Run(grant) => {
                    let end = self.flights.back().map_or(self.now, |&(_, end)| end) + grant.span;
                    self.flights.push_back((grant, end));
                }
                Command::Note { tenant: FRONT, note: Note::Unheld { until } } => self.unheld_until = until,
                _ => {}
            }
        }
    }

    fn run_until(&mut self, until: Nanos) {
        while self.now < until {
            let end = self.flights.front().map_or(Nanos::MAX, |&(_, end)| end);
            self.now = until.min(end).min(self.scheduler.next_wake());
            let spent = (self.now == end).then(|| self.flights.pop_front()).flatten().map(|(grant, _)| {
                let worth = grant.span * self.efficiency;
                self.progress.extend((grant.tenant == BACK).then_some((self.now, worth)));
                Event::Finished {
                    tenant: grant.tenant,
                    grant: grant.id,
                    worth: Some(worth),
                    losses: Default::default(),
                }
            });
            self.tell(spent.as_slice());
        }
    }

    /// Runs a job of 10 ms, and returns when the background last had the card before it.
    fn job_at(&mut self, at: Nanos) -> Nanos {
        self.run_until(at);
        let cleared = self.flights.back().map_or(self.progress[self.progress.len() - 1].0, |&(_, end)| end);
        self.tell(&[Event::Arrived { tenant: FRONT, at, size: Ratio::ONE }]);
        self.run_until(at + Nanos::millis(10));
        self.flights.clear();
        self.tell(&[Event::JobEnded { tenant: FRONT, at: None, late_anyway: false }]);
        cleared
    }
}

#[test]
fn the_card_is_cleared_ahead_of_a_phase_that_one_late_job_does_not_move() {
    let mut bench = Bench::new(None, Nanos::millis(10));
    let nominal = |job: u64| Nanos::millis(7) + PERIOD * job;
    bench.job_at(nominal(0));
    bench.job_at(nominal(1) + Nanos::millis(3));
    for at in [2, 3].map(nominal) {
        let idle = at - bench.job_at(at);
        assert!((LEAD..LEAD + Nanos::micros(100)).contains(&idle), "{idle}");
    }
    assert_eq!(bench.unheld_until, Nanos::MAX, "with no floor, the foreground never has to ask");
}

#[test]
fn a_long_launch_gets_a_grant_that_covers_it_and_only_in_a_gap_that_does() {
    let mut bench = Bench::new(None, Nanos::millis(10));
    bench.job_at(Nanos::millis(7));
    bench.run_until(Nanos::millis(20));
    bench.tell(&[Event::Needs { tenant: BACK, span: Nanos::millis(18), sms: None, beside: false }]);
    assert!(bench.job_at(Nanos::millis(40)) < Nanos::millis(30));
    assert!(bench.flights[0].0.span >= Nanos::millis(18));
}

#[test]
fn a_floor_is_kept_in_what_grants_turn_out_to_be_worth() {
    let window = Nanos::seconds(1);
    for percent in [90, 100] {
        let mut bench = Bench::new(Some(Ratio::percent(20)), PERIOD * 2);
        bench.efficiency = Ratio::percent(percent);
        bench.tell(&[Event::Arrived { tenant: FRONT, at: Nanos::ZERO, size: Ratio::ONE }]);
        for millis in 1..5_000 {
            bench.run_until(Nanos::millis(millis));
            let is_forced = bench.flights.iter().any(|(grant, _)| grant.ground == Ground::Floor);
            assert!(bench.unheld_until < bench.now + window && (!is_forced || bench.unheld_until.is_zero()));
        }
        for start in (0..4_000).map(Nanos::millis) {
            let within = bench.progress.iter().filter(|(end, _)| start < *end && *end <= start + window);
            let done: Nanos = within.map(|&(_, worth)| worth).sum();
            assert!(
                (Nanos::millis(200)..Nanos::millis(260)).contains(&done),
                "{done} from {start} at {percent}%"
            );
        }
    }
}
