//! When a periodic tenant's next job is expected.

use crate::{Nanos, Rhythm, Terms};

/// After so many periods without a job, none is expected until one comes.
const NO_SHOWS: u8 = 3;
/// A phase that was not given is the earliest among so many arrivals: jobs are often late, and never early.
const SIGHTINGS: usize = 6;
/// The true period is measured over so many, and may be this part of the given one away from it.
const MEASURED_PERIODS: u64 = 12;
const MOST_DRIFT: u64 = 32;

#[derive(Debug)]
pub(crate) struct Forecast {
    pub period: Nanos,
    jitter: Nanos,
    /// The earliest that the next job can come.
    next: Option<Nanos>,
    no_shows: u8,
    sightings: Option<Sightings>,
}

/// For a tenant whose arrivals are all that tells its phase.
#[derive(Debug, Default)]
struct Sightings {
    given_period: Nanos,
    /// The latest first.
    arrivals: Vec<Nanos>,
    /// How many in a row came at least half a period apart. Only such tell the period.
    regular: usize,
    /// The arrival in phase from which the period is being measured.
    anchor: Option<Nanos>,
}

impl Forecast {
    pub fn new(terms: &Terms) -> Option<Self> {
        let Rhythm::Periodic { period, jitter, first } = terms.rhythm else { return None };
        let period = period.max(Nanos(1));
        let sightings = first.is_none().then(|| Sightings { given_period: period, ..Sightings::default() });
        Some(Self { period, jitter, next: first, no_shows: 0, sightings })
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
        let nominal = match &mut self.sightings {
            Some(sightings) => sightings.add(at, &mut self.period),
            None => self.next.unwrap_or_default().clamp(at - self.jitter, at),
        };
        (self.next, self.no_shows) = (Some(nominal + self.period), 0);
    }

    /// Stops waiting for a job that is overdue at `now`.
    pub fn skip(&mut self, now: Nanos) {
        if let Some(next) = self.next.filter(|&next| next + self.patience() <= now) {
            self.no_shows += 1;
            self.next = (self.no_shows < NO_SHOWS).then(|| next + self.period);
        }
    }
}

impl Sightings {
    /// Returns the nominal time of a job that came `at`, and corrects the `period` of a clock that drifts.
    fn add(&mut self, at: Nanos, period: &mut Nanos) -> Nanos {
        match self.arrivals.first().map(|&last| at - last) {
            // A program that has rested, or has just loaded, starts in a new phase.
            Some(gap) if gap > self.given_period * (u64::from(NO_SHOWS) + 1) => {
                (self.arrivals, self.anchor, self.regular) = Default::default();
            }
            Some(gap) if gap < self.given_period / 2 => (self.anchor, self.regular) = (None, 0),
            _ => {}
        }
        self.regular += 1;
        self.arrivals.truncate(SIGHTINGS - 1);
        self.arrivals.insert(0, at);
        let periods_since = |then: Nanos| (at + *period / 2 - then).0 / period.0;
        let in_phase = |&seen: &Nanos| (seen + *period * periods_since(seen), seen);
        let (nominal, earliest) = self.arrivals.iter().map(in_phase).min().unwrap_or((at, at));
        if self.regular >= SIGHTINGS {
            let anchor = *self.anchor.get_or_insert(earliest);
            // Counting by the measured period would keep a wrong one for ever.
            let periods = (earliest + self.given_period / 2 - anchor).0 / self.given_period.0;
            if periods >= MEASURED_PERIODS {
                let (measured, drift) = ((earliest - anchor) / periods, self.given_period / MOST_DRIFT);
                let is_countable = periods < MOST_DRIFT / 2;
                if is_countable && (self.given_period - drift..=self.given_period + drift).contains(&measured)
                {
                    *period = measured;
                }
                self.anchor = Some(earliest);
            }
        }
        nominal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loading_tells_nothing_of_phase_or_period() {
        for step in [5_100, 7_300, 9_900, 12_700].map(Nanos::micros) {
            let mut period = Nanos::millis(33);
            let mut sightings = Sightings { given_period: period, ..Sightings::default() };
            (0..200).for_each(|count| _ = sightings.add(step * count, &mut period));
            for at in (100..130).map(|frame| Nanos::millis(33) * frame) {
                assert_eq!((sightings.add(at, &mut period), period), (at, Nanos::millis(33)));
            }
        }
    }

    #[test]
    fn a_camera_whose_clock_differs_from_its_given_period_is_followed() {
        // 29.97 and 30.5 frames a second, given as 33 ms. Every fifth frame is handled late.
        for period in [33_367, 32_787].map(Nanos::micros) {
            let (mut given, mut next) = (Nanos::millis(33), Nanos::ZERO);
            let mut sightings = Sightings { given_period: given, ..Sightings::default() };
            for frame in 1..300 {
                let at = period * frame;
                assert!(frame < 60 || next.0.abs_diff(at.0) < 20_000, "{next} for {at}");
                next = sightings.add(at + Nanos::millis(2) * u64::from(frame % 5 == 0), &mut given) + given;
            }
        }
    }
}
