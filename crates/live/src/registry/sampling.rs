//! When the card and the processes are looked at.

use cotenant_core::Nanos;

use super::messages::ClientId;

/// Between samples: with no tenants, with some, and while memory is changing hands.
const IDLE: Nanos = Nanos::seconds(1);
const STEADY: Nanos = Nanos::millis(200);
const BRISK: Nanos = Nanos::millis(10);
/// A sample's cost grows with the tenants, so among many the pause does too. Nothing is decided on an old sample:
/// a request, a status or a closed connection brings a new one at once.
const PER_TENANT: Nanos = Nanos::millis(5);
const LONGEST: Nanos = Nanos::seconds(5);
/// A process closes its socket a moment before it is seen to have ended.
const ENDING: Nanos = Nanos::millis(100);
/// How long a request waits for a sample, or for a namesake that is leaving.
pub const HOLD: Nanos = Nanos::seconds(2);

#[derive(Debug, Default)]
pub struct Sampling {
    due: Nanos,
    under_way: bool,
    /// Whether something waits for the next sample.
    is_wanted: bool,
    brisk_until: Nanos,
    /// When the last sample to come back was begun.
    taken: Nanos,
    /// Who waits for a sample, and since when.
    readers: Vec<(ClientId, Nanos)>,
}

impl Sampling {
    pub fn hurry(&mut self) {
        (self.due, self.is_wanted) = (Nanos::ZERO, true);
    }

    pub fn expect_an_exit(&mut self, now: Nanos) {
        self.hurry();
        self.brisk_until = now + ENDING;
    }

    pub fn next_wake(&self) -> Nanos {
        let sample = if self.under_way { Nanos::MAX } else { self.due };
        self.readers.first().map_or(sample, |&(_, asked)| sample.min(asked + HOLD))
    }

    /// If a sample is due, starts it and says whether something waits for it.
    pub fn start(&mut self, now: Nanos) -> Option<bool> {
        (!self.under_way && now >= self.due).then(|| {
            (self.under_way, self.due) = (true, Nanos::MAX);
            std::mem::take(&mut self.is_wanted)
        })
    }

    pub fn failed(&mut self, now: Nanos) {
        (self.under_way, self.due) = (false, self.due.min(now + IDLE));
    }

    pub fn finished(&mut self, begun: Nanos, now: Nanos, tenants: usize, is_moving: bool) {
        let is_brisk = tenants > 0 && (is_moving || now < self.brisk_until);
        let pause = match tenants {
            0 => IDLE,
            _ if is_brisk => BRISK,
            _ => (PER_TENANT * tenants as u64).clamp(STEADY, LONGEST),
        };
        (self.under_way, self.taken, self.due) = (false, begun, self.due.min(now + pause));
        self.is_wanted |= is_brisk;
    }

    pub fn add_reader(&mut self, client: ClientId, now: Nanos) {
        self.hurry();
        self.readers.push((client, now));
    }

    /// When the last sample to come back was begun.
    pub fn taken(&self) -> Nanos {
        self.taken
    }

    pub fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    pub fn remove_reader(&mut self, client: ClientId) {
        self.readers.retain(|&(other, _)| other != client);
    }

    /// Those for whom a sample has been taken since they asked, or who have waited long enough.
    pub fn take_readers(&mut self, now: Nanos) -> Vec<ClientId> {
        let is_served = |&mut (_, asked): &mut (ClientId, Nanos)| asked <= self.taken || now - asked >= HOLD;
        self.readers.extract_if(.., is_served).map(|(client, _)| client).collect()
    }
}
