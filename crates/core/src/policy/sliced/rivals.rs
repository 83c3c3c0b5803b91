//! Others' grants in flight that a piece hinders or is hindered by.

use super::queues::Queues;
use crate::analysis::choices::{LEAVES_ROOM, LONGEST_AWAITED};
use crate::lane::{Flight, Footprint, Lane};
use crate::{Ground, Nanos, Ratio};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rivals {
    /// When they should have ended; zero if there are none.
    pub until: Nanos,
    /// Whether one is too long to be waited for as a rule.
    pub are_long: bool,
    /// Whether a floor has one by force, or in the slack of the foreground whose piece this is.
    pub are_forced: bool,
    pub are_awaited: bool,
    /// Whether the piece would slow one that a floor needs.
    pub keep_a_floor: bool,
    /// Whether the piece's few blocks would be packed onto the first SMs that they leave.
    pub would_pack: bool,
    /// What they take of the piece's SMs, in millionths, and what the piece takes of theirs.
    fill: u64,
    own_fill: u64,
}

impl Rivals {
    /// Those of a `piece` of the tenant in `slot`.
    #[inline]
    pub fn of(lane: &Lane, queues: &Queues, slot: usize, piece: &Footprint) -> Self {
        let (mut rivals, is_foreground) = (Self::default(), lane.tenant(slot).is_foreground());
        for other in lane.busy.iter().filter(|it| it.1 != slot).map(|(_, it)| lane.tenant(it)) {
            // A foreground does not wait for the sake of mere background.
            let outranks = is_foreground && !other.is_foreground();
            let is_rival = |it: &&Flight| {
                it.footprint.hinders(piece)
                    || piece.hinders(&it.footprint) && (!outranks || it.ground == Ground::Floor)
            };
            let Some(flight) = other.flights.iter().rfind(is_rival) else { continue };
            let (its, has_floor) = (&flight.footprint, other.terms.floor.is_some());
            let share_sms = piece.uses_sms() && its.uses_sms();
            let fill = |of: &Footprint, by| if share_sms { of.fill_seen_by(by) } else { Ratio::ONE.0 };
            rivals.until = rivals.until.max(other.busy_until).max(Nanos(1));
            rivals.fill += fill(its, piece);
            rivals.own_fill = rivals.own_fill.max(fill(piece, its));

            let is_in_way = its.process == piece.process && !its.is_narrow();
            rivals.are_long |= other.flights.iter().any(|it| it.span > queues.plan.near);
            rivals.are_forced |= flight.ground == Ground::Floor && !queues.is_overrun(flight);
            rivals.are_awaited |= flight.ground == Ground::Slack
                && has_floor
                && outranks
                && is_in_way
                && flight.span <= LONGEST_AWAITED;
            rivals.keep_a_floor |= has_floor && flight.ground != Ground::Spare && piece.hinders(its);
            rivals.would_pack |= share_sms && is_in_way && piece.width < Ratio::ONE;
        }
        rivals
    }

    /// Whether they or the piece leave room for the other.
    pub fn leave_room(&self) -> bool {
        self.fill + self.own_fill < Ratio::ONE.0 + LEAVES_ROOM.0
    }
}
