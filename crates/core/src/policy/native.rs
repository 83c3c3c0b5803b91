//! No scheduling: each tenant launches its whole job at once, as its program would.

use super::interface::Policy;
use crate::lane::{Decision, Lane};
use crate::{Ground, Nanos};

/// A job goes out in about this many grants, all at once, only so that its progress can be seen.
const PARTS: u64 = 16;
const SHORTEST_PART: Nanos = Nanos::millis(2);

#[derive(Debug, Default)]
pub(super) struct Native {
    changed: Vec<usize>,
}

impl Policy for Native {
    fn decide(&mut self, lane: &mut Lane, decision: &mut Decision) -> Nanos {
        lane.take_changed(&mut self.changed);
        self.changed.iter().for_each(|&slot| launch(lane, slot, decision));
        Nanos::MAX
    }

    fn unheld_until(&self, _: &Lane, _: usize) -> Nanos {
        Nanos::MAX
    }
}

/// Grants the job of an idle tenant.
pub(super) fn launch(lane: &mut Lane, slot: usize, decision: &mut Decision) {
    let Some(tenant) = lane.get(slot).filter(|it| it.in_flight() == 0 && it.next_piece().is_some()) else {
        return;
    };
    let part = match tenant.remaining() {
        Nanos::MAX => Nanos::MAX,
        remaining => (remaining / PARTS).max(SHORTEST_PART),
    };
    loop {
        lane.grant(slot, Ground::Unscheduled, part, decision);
        if lane.tenant(slot).remaining().is_zero() || lane.tenant(slot).next_piece().is_none() {
            return;
        }
    }
}
