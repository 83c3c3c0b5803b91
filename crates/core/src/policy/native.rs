//! No scheduling: each tenant launches its whole job at once, as its program would.

use super::interface::Policy;
use crate::analysis::choices::{IN_FLIGHT, SLICES_PER_WINDOW};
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

/// Grants a tenant's job. Progress counts as grants end, so a long job goes out in small parts, a window ahead.
pub(super) fn launch(lane: &mut Lane, slot: usize, decision: &mut Decision) {
    let Some(tenant) = lane
        .get(slot)
        .filter(|it| it.in_flight() < PARTS as usize && it.work.is_listed() || it.in_flight() == 0)
    else {
        return;
    };
    let longest = (tenant.terms.window / SLICES_PER_WINDOW).max(SHORTEST_PART);
    let part = (tenant.remaining() / PARTS).clamp(SHORTEST_PART, longest);
    let part = if tenant.in_flight() == 0 { part } else { longest };
    let mut queued: Nanos = tenant.flights.iter().map(|it| it.span).sum();
    while lane.tenant(slot).next_piece().is_some()
        && (queued / SLICES_PER_WINDOW < longest || lane.tenant(slot).in_flight() < IN_FLIGHT)
    {
        queued += lane.grant(slot, Ground::Unscheduled, part, decision);
        if lane.tenant(slot).remaining().is_zero() {
            return;
        }
    }
}
