//! The sliced policy: holds a tenant back only where that buys a floor, a deadline or a foreground's latency.
//!
//! Each decision is a [`Round`] in which the [`rules`] offer the card to tenants in order. A tenant that gets it claims
//! the part that it uses, and later ones run only if they fit beside the claims.

mod account;
mod long_pieces;
mod lookahead;
mod playback;
mod queues;
mod rivals;
mod round;
mod rules;

use self::queues::Queues;
use self::round::{Claims, Round};
use super::interface::{Policy, Rank};
use super::native;
use crate::governor::Access;
use crate::lane::{Decision, Lane};
use crate::{Ground, Nanos};

#[derive(Debug, Default)]
pub(super) struct Sliced {
    queues: Queues,
    claims: Claims,
    changed: Vec<usize>,
}

impl Policy for Sliced {
    fn decide(&mut self, lane: &mut Lane, decision: &mut Decision) -> Nanos {
        loop {
            self.queues.stop_waiting_for_no_shows(lane, decision.now);
            lane.take_changed(&mut self.changed);
            self.queues.follow(lane, &self.changed, decision.now);
            if !self.queues.has_promises {
                self.changed.append(&mut self.queues.newly_free);
                self.changed.iter().for_each(|&slot| native::launch(lane, slot, decision));
                return Nanos::MAX;
            }
            let mut round = Round::new(lane, &mut self.queues, &mut self.claims, decision);
            rules::apply(&mut round);
            let wake = round.wake;
            if wake > decision.now {
                lane.take_changed(&mut self.changed);
                self.queues.follow(lane, &self.changed, decision.now);
                return wake.min(self.queues.next_change(lane, decision.now));
            }
        }
    }

    /// The first moment at which the card could be owed to a floor or to another foreground.
    fn unheld_until(&self, lane: &Lane, slot: usize) -> Nanos {
        let (tenant, queues) = (lane.tenant(slot), &self.queues);
        if !queues.has_promises {
            return Nanos::MAX;
        }
        let holds_it = |(_, other): ((), usize)| {
            let has_floor = queues.records[other].account.is_some();
            let mut flights = lane.tenant(other).flights.iter().filter(|it| it.footprint.uses_sms());
            flights.any(|it| {
                it.ground == Ground::Floor
                    || it.ground == Ground::Slack && (has_floor || it.span <= queues.plan.near)
            })
        };
        if !tenant.is_foreground() || tenant.access != Access::Resident || lane.busy.iter().any(holds_it) {
            return Nanos::ZERO;
        }
        let rivals =
            queues.foreground.iter().filter(|&&other| other != slot).map(|&other| lane.tenant(other));
        let claims = rivals.filter(|rival| rival.access == Access::Resident).map(|rival| {
            let rank = rival.terms.priority.cmp(&tenant.terms.priority);
            match rival.current() {
                Some(_) if rank.is_ge() || tenant.current().is_some() => Nanos::ZERO,
                None if rank.is_gt() && rival.is_sudden() => Nanos::ZERO,
                _ => rival.expected().map_or(Nanos::MAX, |(at, _)| at),
            }
        });
        let owed = claims.fold(queues.needs_slack.time(), Nanos::min);
        if owed == Nanos::MAX { owed } else { owed - lane.config.handover * 2 }
    }

    /// A foreground that is launched beside a background's kernel gets in between its blocks.
    fn stream_priorities(&self, ranks: &[Rank]) -> Vec<u32> {
        ranks.iter().map(|&(is_foreground, _)| u32::from(is_foreground)).collect()
    }

    fn keeps_promises(&self) -> bool {
        true
    }
}
