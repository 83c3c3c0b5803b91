//! No starving and no waste: how long background was held while it could have run at no cost to anybody.

use cotenant_core::{Nanos, Ratio};

use super::scene::{Period, Scene};
use crate::invariants::tenant::{Activity, Tenant};
use crate::invariants::violation::{Violations, require};

/// Background may be held this long, and for so many turns of every background, before it is starved.
const PATIENCE: Nanos = Nanos::millis(800);
const TURNS: u64 = 20;
const TRICKLE: u64 = 10;
/// The part of a period for which the card may be idle beside work that would have fitted.
const IDLE_PART: u64 = 20;

#[derive(Debug, Default)]
pub(super) struct Account {
    /// How long it has been held since it last ran, while its piece would have cost no promise.
    starved: Nanos,
    /// How long the SMs have now been free for it, and the part of such stretches that it could have used.
    idle: Nanos,
    wasted: Nanos,
}

impl Account {
    pub(super) fn enter(
        &mut self,
        tenant: &Tenant,
        activity: Activity,
        scene: &Scene,
        period: &Period,
        violations: &mut Violations,
    ) {
        // Copies wait for each other, which the SMs do not show.
        if activity != Activity::Held || tenant.table.has_copies && scene.copiers > 1 {
            return [self.starved, self.idle] = [Nanos::ZERO; 2];
        }
        let piece = tenant.lengths.piece + tenant.lengths.piece / 8 + scene.handover * 4;
        let spares_floors =
            scene.floors < Ratio::percent(50) && (piece + scene.floor_pieces) * 8 < scene.window;
        let next =
            tenant.jobs.front().filter(|_| tenant.is_listed()).map(|job| tenant.table.host_time(job.granted));
        if next > Some(scene.slice * 2) {
            self.wasted += scene.length();
        } else if (scene.on_sms == 0 || scene.all_fit) && spares_floors && !scene.foreground_failed {
            let needed = piece + scene.uncertainty + scene.slice;
            self.wasted += (self.idle + scene.length() - needed).min(scene.length());
            self.idle += scene.length();
        } else {
            self.idle = Nanos::ZERO;
        }

        let is_harmless =
            scene.blocking(piece) + scene.jobs * 2 < scene.slack && period.cautious_until <= scene.time.start;
        if !is_harmless || !spares_floors {
            self.starved = Nanos::ZERO;
        } else if !(scene.foreground_works && scene.passes_delays_on) {
            // Periodic or queued jobs that fill the card could never make up for a delay, so only their gaps count.
            // Where backgrounds share only a trickle, each of their turns takes that much longer.
            self.starved += scene.length()
                / if scene.foreground_works && period.spare_ran > scene.time.start - self.starved {
                    TRICKLE
                } else {
                    1
                };
        }
        if self.starved > PATIENCE + scene.background_turns * TURNS + period.lost {
            let starved = std::mem::take(&mut self.starved);
            require!(
                violations,
                NoStarving,
                tenant,
                false,
                "was held for over {starved}, though every job had time to spare for it"
            );
        }
    }

    pub(super) fn judge_waste(&mut self, tenant: &Tenant, period: &Period, violations: &mut Violations) {
        let (wasted, length) = (std::mem::take(&mut self.wasted), period.length);
        let is_little = wasted <= length / IDLE_PART + period.lost;
        require!(
            violations,
            NoWaste,
            tenant,
            is_little,
            "was held for {wasted} of {length} while the card had room for it"
        );
    }
}
