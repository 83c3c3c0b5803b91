//! Evictions and returns that the operator orders.

use super::{Governor, Residency};
use crate::{Command, Nanos, ReleaseCause, TenantId};

impl Governor {
    pub(super) fn order_out(&mut self, id: TenantId) {
        let Some(claim) = self.claim_in(id, |it| !matches!(it, Residency::Declared | Residency::Waiting))
        else {
            return;
        };
        if !claim.terms.movable.is_zero() || claim.terms.stays.is_zero() {
            claim.is_woken = false;
            (claim.is_ordered_out, claim.is_kept_out) = (true, claim.is_kept_out || claim.has_work());
        }
    }

    pub(super) fn wake_up(&mut self, id: TenantId, out: &mut Vec<Command>) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        (claim.is_ordered_out, claim.is_kept_out) = (false, false);
        claim.is_woken = matches!(claim.residency, Residency::Evicted | Residency::Releasing(_));
        if claim.residency == Residency::Draining(ReleaseCause::Operator) {
            self.spare(id, out);
        }
    }

    /// An order waits for a load or a release under way.
    pub(super) fn carry_out_orders(&mut self, now: Nanos, out: &mut Vec<Command>) {
        for id in self.select(|claim| claim.is_ordered_out && !claim.leaving) {
            let settled =
                |it| matches!(it, Residency::Resident | Residency::Draining(_) | Residency::Evicted);
            let drain = self.config.timeouts.drain;
            let Some(claim) = self.claim_in(id, settled) else { continue };
            claim.is_ordered_out = false;
            claim.giving = (!claim.terms.movable.is_zero()).then(|| claim.movable());
            if !claim.is_out {
                if claim.residency == Residency::Resident {
                    claim.drain_ends = now + drain;
                }
                let timeout = claim.drain_ends;
                self.enter(id, Residency::Draining(ReleaseCause::Operator), timeout);
            } else if !claim.giving.unwrap_or(claim.releasable()).is_zero() {
                self.release(id, ReleaseCause::Operator, now, out);
            }
        }
    }
}
