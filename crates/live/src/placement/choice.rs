//! The card for a tenant that leaves the choice to the daemon.

use std::cmp::Reverse;

use cotenant_core::{Bytes, Ratio};

/// What a tenant with no reservation is taken to need, until it allocates: a context and a little more.
const UNRESERVED: Bytes = Bytes::mib(1024);

/// What a newcomer asks for.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Its reservation, or zero.
    pub vram: Bytes,
    pub priority: i32,
    pub may_evict: bool,
    /// The share of the card's time that its deadline or its floor takes.
    pub time: Ratio,
}

/// A tenant of a card. One that is only on its way in counts in full, so that two cannot be sent to the same room.
#[derive(Clone, Copy, Debug)]
pub struct Occupant {
    /// What it holds or wants, whichever is more.
    pub vram: Bytes,
    /// The part of that which no eviction frees.
    pub stays: Bytes,
    pub priority: i32,
    pub is_idle: bool,
    /// Whether it gives a busy equal a turn.
    pub takes_turns: bool,
    /// As in [`Need`].
    pub time: Ratio,
    pub is_foreground: bool,
}

/// One card.
#[derive(Clone, Debug)]
pub struct Room {
    pub budget: Bytes,
    /// What outsiders leave of the budget.
    pub limit: Bytes,
    /// It cannot be read, or has all the tenants that it may.
    pub is_closed: bool,
    pub occupants: Vec<Occupant>,
}

/// How a newcomer would get its memory, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Free,
    ByEviction,
    ByTurns,
    OnceOthersLeave,
    Closed,
    Never,
}

impl Room {
    pub fn fit(&self, need: &Need) -> Fit {
        let vram = if need.vram.is_zero() { UNRESERVED.min(self.budget / 4) } else { need.vram };
        let fits = |yields: &dyn Fn(&Occupant) -> bool| {
            let kept = |it: &Occupant| if need.may_evict && yields(it) { it.stays } else { it.vram };
            self.occupants.iter().map(kept).sum::<Bytes>() + vram <= self.limit
        };
        let is_victim = |it: &Occupant| it.is_idle || it.priority < need.priority;
        match () {
            () if vram > self.budget => Fit::Never,
            () if self.is_closed => Fit::Closed,
            () if fits(&|_| false) => Fit::Free,
            () if fits(&is_victim) => Fit::ByEviction,
            () if fits(&|it| is_victim(it) || it.takes_turns && it.priority == need.priority) => Fit::ByTurns,
            () => Fit::OnceOthersLeave,
        }
    }

    /// The least is the best. Starting at once matters most, then keeping every promise of time, then evicting
    /// nobody, and then getting in nobody's way.
    fn rank(&self, need: &Need) -> impl Ord + use<> {
        let total = |time: fn(&Occupant) -> Ratio| self.occupants.iter().map(|it| time(it).0).sum::<u64>();
        let (fit, promised) = (self.fit(need), total(|it| it.time));
        let is_promised = need.time > Ratio::ZERO;
        let is_overbooked = is_promised && promised + need.time.0 > Ratio::ONE.0;
        // A background with work takes all the time that it can get, but gives way to a promise.
        let load = total(|it| if it.is_foreground || it.is_idle { it.time } else { Ratio::ONE });
        let rivalry = if is_promised { promised } else { 0 };
        let free = self.limit - self.occupants.iter().map(|it| it.vram).sum();
        (fit.max(Fit::ByEviction), is_overbooked, fit, rivalry, load, Reverse(free), self.occupants.len())
    }
}

/// The best of `rooms`, or the first among equals. There is one even if the tenant fits nowhere: that card's governor
/// then tells it why it waits, or is refused.
pub fn choose<T>(need: &Need, rooms: impl IntoIterator<Item = (T, Room)>) -> Option<(T, Fit)> {
    rooms.into_iter().min_by_key(|(_, room)| room.rank(need)).map(|(card, room)| (card, room.fit(need)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(gib: u64, percent: u64) -> Need {
        Need { vram: Bytes::gib(gib), priority: 0, may_evict: true, time: Ratio::percent(percent) }
    }

    fn batch(gib: u64) -> Occupant {
        Occupant {
            vram: Bytes::gib(gib),
            stays: Bytes::ZERO,
            priority: 0,
            is_idle: false,
            takes_turns: true,
            time: Ratio::ZERO,
            is_foreground: false,
        }
    }

    fn pinned(gib: u64) -> Occupant {
        Occupant { stays: Bytes::gib(gib), ..batch(gib) }
    }

    fn camera(percent: u64) -> Occupant {
        Occupant { time: Ratio::percent(percent), is_foreground: true, takes_turns: false, ..batch(1) }
    }

    fn room(occupants: &[Occupant]) -> Room {
        Room { budget: Bytes::gib(10), limit: Bytes::gib(10), is_closed: false, occupants: occupants.into() }
    }

    fn pick(need: Need, rooms: &[Room]) -> (usize, Fit) {
        choose(&need, rooms.iter().cloned().enumerate()).unwrap()
    }

    #[test]
    fn free_room_comes_before_an_eviction_that_before_turns_and_those_before_waiting() {
        let rooms = [
            Room { budget: Bytes::gib(4), ..room(&[]) },
            Room { is_closed: true, ..room(&[]) },
            room(&[pinned(8)]),
            room(&[batch(8)]),
            room(&[Occupant { is_idle: true, ..batch(8) }]),
            room(&[batch(1), batch(1), camera(50)]),
        ];
        let fits = [Fit::Never, Fit::Closed, Fit::OnceOthersLeave, Fit::ByTurns, Fit::ByEviction, Fit::Free];
        for (last, fit) in fits.into_iter().enumerate() {
            assert_eq!(pick(need(6, 0), &rooms[..=last]), (last, fit));
        }
    }

    #[test]
    fn priority_and_outsiders_count() {
        let (busy, outsiders) = (room(&[batch(8)]), Room { limit: Bytes::gib(5), ..room(&[]) });
        assert_eq!(busy.fit(&Need { priority: 1, ..need(6, 0) }), Fit::ByEviction);
        assert_eq!(busy.fit(&Need { priority: -1, ..need(6, 0) }), Fit::OnceOthersLeave);
        assert_eq!(busy.fit(&Need { priority: 1, may_evict: false, ..need(6, 0) }), Fit::OnceOthersLeave);
        assert_eq!(outsiders.fit(&need(6, 0)), Fit::OnceOthersLeave);
    }

    #[test]
    fn a_promise_of_time_goes_where_it_can_be_kept_even_at_the_cost_of_an_eviction() {
        let rooms = [room(&[camera(80)]), room(&[Occupant { is_idle: true, ..batch(9) }])];
        assert_eq!(pick(need(4, 30), &rooms), (1, Fit::ByEviction));
        assert_eq!(pick(need(4, 20), &rooms), (0, Fit::Free));
    }

    #[test]
    fn a_promise_avoids_other_promises_and_plain_work_avoids_load() {
        let rooms = [room(&[camera(10)]), room(&[batch(1), batch(1)])];
        assert_eq!([pick(need(1, 50), &rooms).0, pick(need(1, 0), &rooms).0], [1, 0]);
    }

    #[test]
    fn one_with_no_reservation_keeps_off_a_full_card() {
        assert_eq!(pick(need(0, 0), &[room(&[pinned(10)]), room(&[batch(1), batch(1)])]), (1, Fit::Free));
    }

    #[test]
    fn tenants_that_come_together_are_spread_out() {
        let mut rooms = vec![room(&[]); 4];
        for turn in 0..8 {
            let (card, fit) = pick(need(5, 0), &rooms);
            assert_eq!((card, fit), (turn % 4, Fit::Free));
            rooms[card].occupants.push(batch(5));
        }
    }
}
