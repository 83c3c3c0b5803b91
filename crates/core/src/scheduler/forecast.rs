//! When a periodic tenant's next job is expected.

use crate::{Nanos, Rhythm};

/// After so many periods without a job, none is expected until one comes.
const NO_SHOWS: u8 = 3;

#[derive(Debug)]
pub(super) struct Forecast {
    period: Nanos,
    jitter: Nanos,
    /// The earliest that the next job can come.
    next: Option<Nanos>,
    no_shows: u8,
}

impl Forecast {
    pub fn new(rhythm: Rhythm) -> Option<Self> {
        let Rhythm::Periodic { period, jitter, first } = rhythm else { return None };
        Some(Self { period: period.max(Nanos(1)), jitter, next: first, no_shows: 0 })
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
    }

    /// Stops waiting for a job that is overdue at `now`.
    pub fn skip(&mut self, now: Nanos) {
        if let Some(next) = self.next.filter(|&next| next + self.patience() <= now) {
            self.no_shows += 1;
            self.next = (self.no_shows < NO_SHOWS).then(|| next + self.period);
        }
    }
}
