//! Between a tenant's gates and the scheduler: readings become events, and grants become a time to launch until.
//!
//! A grant is a span on the clock. It is spent when that has passed, and is worth the part of it in which the
//! tenant was not held with nothing in flight.

use std::collections::VecDeque;

use cotenant_core::{Event, Grant, GrantId, Ground, Nanos, PieceRun, Ratio, TenantId};

use super::port::Reading;

/// What the card loses when it changes process: the driver's switch, and a sleeper's waking.
pub const HANDOVER: Nanos = Nanos::micros(200);
/// Slices while a job could come unannounced. With two in flight, a kernel of this length can always be
/// launched before the one ahead of it has ended.
pub const SLICE: Nanos = Nanos::micros(800);
/// Grants are multiples of this.
const PIECE: Nanos = Nanos::micros(50);
/// The progress that a floor plans to get from its time, and the most that it is credited with: the gate's
/// events cost a little, and so may a neighbour's heat.
pub const PLANNED: Ratio = Ratio::percent(90);
const CREDITED: Ratio = Ratio::percent(96);
/// Work in flight is taken to have ended this long after it should have, unless the gate says otherwise.
const OVERRUN: Nanos = Nanos::micros(200);
/// Between looks at a tenant whose time is over and whose work is not.
const DRAIN_POLL: Nanos = Nanos::micros(100);

/// `count` pieces, each of which holds the card for `length`.
pub fn pieces(count: u64, length: Nanos) -> PieceRun {
    let length = length.max(PIECE);
    PieceRun { worth: length * PLANNED, ..PieceRun::timed(count, length) }
}

#[derive(Clone, Copy, Debug)]
struct Flight {
    id: GrantId,
    ground: Ground,
    end: Nanos,
}

#[derive(Debug)]
pub struct Turns {
    tenant: TenantId,
    /// When the job that the scheduler knows of began.
    job: Option<Nanos>,
    /// No arrival is dated earlier than the end of the job before it.
    last_ended: Nanos,
    flights: VecDeque<Flight>,
    /// From when the first flight has had the card, and how much of that time it has lost.
    since: Nanos,
    lost: Nanos,
    pub standing: Nanos,
    /// When the last grant was made.
    granted: Nanos,
    /// What the scheduler believes that the next grant must cover.
    need: Nanos,
}

impl Turns {
    pub fn new(tenant: TenantId) -> Self {
        let zero = Nanos::ZERO;
        Self {
            tenant,
            job: None,
            last_ended: zero,
            flights: VecDeque::new(),
            since: zero,
            lost: zero,
            standing: zero,
            granted: zero,
            need: zero,
        }
    }

    pub fn job(&self) -> Option<Nanos> {
        self.job
    }

    /// For how long the scheduler takes the job to have been there.
    pub fn age(&self, now: Nanos) -> Nanos {
        self.job.map_or(Nanos::ZERO, |began| now - began.max(self.last_ended))
    }

    /// Launched work must be due to end by then.
    pub fn until(&self) -> Nanos {
        self.flights.back().map_or(Nanos::ZERO, |flight| flight.end).max(self.standing)
    }

    pub fn grant(&mut self, grant: &Grant, now: Nanos) {
        if self.flights.is_empty() {
            (self.since, self.lost) = (now + HANDOVER, Nanos::ZERO);
        }
        let start = self.flights.back().map_or(self.since, |flight| flight.end.max(now));
        self.flights.push_back(Flight { id: grant.id, ground: grant.ground, end: start + grant.span });
        (self.granted, self.need) = (now, Nanos::ZERO);
    }

    /// Counts time that the tenant has just spent held.
    pub fn lose(&mut self, starved: Nanos, now: Nanos) {
        self.lost += starved.min(now - self.since);
    }

    pub fn begin_job(&mut self, began: Nanos, now: Nanos, events: &mut Vec<Event>) {
        self.end_job(now, events);
        self.job = Some(began);
        events.push(Event::Arrived {
            tenant: self.tenant,
            at: began.clamp(self.last_ended.min(now), now),
            size: Ratio::ONE,
        });
    }

    pub fn end_job(&mut self, now: Nanos, events: &mut Vec<Event>) {
        if self.job.is_some() {
            self.spend_all(now, events);
            events.push(Event::JobEnded { tenant: self.tenant });
            self.forget_job();
        }
    }

    /// For a job that stalls: if it goes on, it arrives anew.
    pub fn rest(&mut self, now: Nanos) {
        self.last_ended = now;
    }

    /// The scheduler has dropped the job.
    pub fn forget_job(&mut self) {
        (self.job, self.need) = (None, Nanos::ZERO);
        self.flights.clear();
    }

    /// Gives back what is left of the grants, unless a floor is owed them.
    pub fn make_way(&mut self, now: Nanos, events: &mut Vec<Event>) {
        if !self.flights.iter().any(|flight| matches!(flight.ground, Ground::Floor | Ground::Slack)) {
            self.spend_all(now, events);
        }
    }

    fn spend_all(&mut self, now: Nanos, events: &mut Vec<Event>) {
        while !self.flights.is_empty() {
            self.spend(now, events);
        }
    }

    fn spend(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let Some(flight) = self.flights.pop_front() else { return };
        let worth = (now - self.since - self.lost) * CREDITED;
        events.push(Event::Finished {
            tenant: self.tenant,
            grant: flight.id,
            worth: Some(worth),
            losses: Default::default(),
        });
        (self.since, self.lost) = (now.max(self.since), Nanos::ZERO);
    }

    /// Ends the grants that are over, passes on what a held launch needs, and returns when to be called again.
    pub fn advance(&mut self, reading: &Reading, now: Nanos, events: &mut Vec<Event>) -> Nanos {
        if self.job.is_none() {
            return Nanos::MAX;
        }
        // The gate forgives itself the time that it takes to wake, so a launch fits if it did when granted.
        let is_blocked =
            |until| !reading.need.is_zero() && reading.ready.max(self.granted) + reading.need > until;
        let (was_blocked, is_drained) =
            (is_blocked(self.until()), now > reading.backlog + OVERRUN || reading.backlog.is_zero());
        if was_blocked && reading.is_starved {
            self.spend_all(now, events);
        }
        while self.flights.front().is_some_and(|flight| flight.end <= now)
            && (self.flights.len() > 1 || is_drained)
        {
            self.spend(now, events);
        }
        let is_waiting = !reading.need.is_zero() && (was_blocked || self.flights.is_empty());
        let covered = self.flights.back().map_or(now, |flight| flight.end.max(now));
        let need = if is_waiting { reading.ready.max(now) + reading.need - covered } else { Nanos::ZERO };
        // The need falls all the time while work in flight runs on.
        let excess = if reading.is_starved { PIECE } else { PIECE.max(self.need / 4) };
        if need > self.need + PIECE || need + excess < self.need {
            self.need = need;
            events.push(Event::Needs { tenant: self.tenant, span: need, sms: None });
        }
        match self.flights.front() {
            Some(flight) if flight.end <= now => now + DRAIN_POLL + (now - flight.end) / 8,
            Some(flight) => flight.end,
            None => Nanos::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::JobId;

    use super::*;

    const TENANT: TenantId = TenantId(0);
    const fn us(micros: u64) -> Nanos {
        Nanos::micros(micros)
    }

    /// A job with two grants of a millisecond, the first of which gets the card at 200 us.
    fn granted(ground: Ground) -> Turns {
        let mut turns = Turns::new(TENANT);
        turns.begin_job(us(0), us(0), &mut Vec::new());
        for id in [0, 1].map(GrantId) {
            let (job, size) = (JobId(0), Ratio::ONE);
            turns.grant(
                &Grant { id, tenant: TENANT, job, pieces: 0..1, span: us(1000), sms: None, size, ground },
                us(0),
            );
        }
        turns
    }

    fn advance(turns: &mut Turns, reading: Reading, now: u64) -> Vec<Event> {
        let mut events = Vec::new();
        turns.advance(&reading, us(now), &mut events);
        events
    }

    fn spent(grant: u64, micros: u64) -> Event {
        Event::Finished {
            tenant: TENANT,
            grant: GrantId(grant),
            worth: Some(us(micros) * CREDITED),
            losses: Default::default(),
        }
    }

    #[test]
    fn the_last_grant_lasts_until_its_work_has_ended() {
        let (mut turns, busy) = (granted(Ground::Spare), Reading { backlog: us(2500), ..Reading::default() });
        assert_eq!(turns.until(), us(2200));
        turns.lose(us(300), us(1200));
        assert_eq!(advance(&mut turns, busy, 1200), [spent(0, 700)]);
        assert_eq!(advance(&mut turns, busy, 2200), []);
        assert_eq!(advance(&mut turns, Reading::default(), 2500), [spent(1, 1300)]);
        assert_eq!(turns.until(), Nanos::ZERO);
    }

    #[test]
    fn a_long_launch_asks_for_what_is_missing_or_else_for_all_of_it() {
        let waiting = Reading { backlog: us(900), ready: us(900), need: us(5000), ..Reading::default() };
        let needs = |micros| Event::Needs { tenant: TENANT, span: us(micros), sms: None };
        let mut turns = granted(Ground::Spare);
        assert_eq!(advance(&mut turns, waiting, 400), [needs(3700)]);
        let starved = Reading { backlog: Nanos::ZERO, is_starved: true, ..waiting };
        assert_eq!(advance(&mut turns, starved, 900), [spent(0, 700), spent(1, 0), needs(5000)]);
    }

    #[test]
    fn only_a_floor_keeps_its_grants_when_a_foreground_arrives() {
        for (ground, until) in [(Ground::Spare, 0), (Ground::Pace, 0), (Ground::Floor, 2200)] {
            let mut turns = granted(ground);
            turns.make_way(us(500), &mut Vec::new());
            assert_eq!(turns.until(), us(until));
        }
    }
}
