//! The native and priority policies: each tenant launches its whole job at once, as its program would.

use super::GrantIds;
use super::lane::Lane;
use crate::{Command, Ground, Nanos};

/// A job goes out as up to this many grants, all at once, only so that its progress can be seen.
const PARTS: u64 = 16;
const SHORTEST_PART: Nanos = Nanos::millis(2);

pub(super) fn dispatch(lane: &mut Lane, now: Nanos, ids: &mut GrantIds, out: &mut Vec<Command>) {
    let mut launchable = std::mem::take(&mut lane.launchable);
    for slot in launchable.drain(..) {
        let tenant = lane.tenant(slot);
        let part = (tenant.remaining() / PARTS).max(SHORTEST_PART);
        // A job too long for the clock to measure goes out in several rounds.
        let most = if tenant.terms.pieces.is_empty() { 1 } else { 4 * PARTS as u32 };
        while lane.tenant(slot).next_piece().is_some() && lane.tenant(slot).in_flight < most {
            out.extend(lane.grant(slot, part, Ground::Unscheduled, ids.next(), now).map(Command::Run));
        }
    }
    lane.launchable = launchable;
}
