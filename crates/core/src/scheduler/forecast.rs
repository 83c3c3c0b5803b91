//! When a periodic tenant's next job is expected.

use crate::{Nanos, Rhythm, Terms};

/// After so many periods without a job, none is expected until one comes.
const NO_SHOWS: u8 = 3;
/// A live process's phase is the earliest among so many arrivals: its jobs are often late, and never early.
const SIGHTINGS: usize = 6;

#[derive(Debug)]
pub(super) struct Forecast {
    period: Nanos,
    jitter: Nanos,
    /// The earliest that the next job can come.
    next: Option<Nanos>,
    no_shows: u8,
    /// The latest arrivals, where they are all that tells the phase.
    sightings: Option<Vec<Nanos>>,
}

impl Forecast {
    pub fn new(terms: &Terms) -> Option<Self> {
        let Rhythm::Periodic { period, jitter, first } = terms.rhythm else { return None };
        let sightings = (terms.pieces.is_empty() && first.is_none()).then(Vec::new);
        Some(Self { period: period.max(Nanos(1)), jitter, next: first, no_shows: 0, sightings })
    }

    pub fn next(&self) -> Option<Nanos> {
        self.next
    }

    /// How long past the expected time the card is held for a job.
    pub fn patience(&self) -> Nanos {
        self.jitter + (self.period / 8).max(Nanos::micros(100))
    }

    /// A job's nominal time is at most the jitter before it came; within that, the forecast stands.
    pub fn arrived(&mut self, at: Nanos) {
        let nominal = self.next.unwrap_or_default().clamp(at - self.jitter, at);
        self.next = Some(nominal + self.period);
        self.no_shows = 0;
        if let Some(sightings) = &mut self.sightings {
            sightings.truncate(SIGHTINGS - 1);
            sightings.insert(0, at);
            let recurs =
                |&seen: &Nanos| seen + self.period * ((at + self.period / 2 - seen).0 / self.period.0 + 1);
            self.next = sightings.iter().map(recurs).min();
        }
    }

    /// Stops waiting for a job that is overdue at `now`.
    pub fn skip(&mut self, now: Nanos) {
        if let Some(next) = self.next.filter(|&next| next + self.patience() <= now) {
            self.no_shows += 1;
            self.next = (self.no_shows < NO_SHOWS).then(|| next + self.period);
        }
    }
}
