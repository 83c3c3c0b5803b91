//! When a lane's plan is made, and for whom.

use std::cmp::Reverse;

use super::Lane;
use crate::Nanos;
use crate::analysis::{Keeping, LanePlan, Load, tolerances};
use crate::governor::Access;
use crate::scheduler::tenant::Tenant;

/// Learned run times lead to a new plan at most this often.
const REPLAN_PAUSE: Nanos = Nanos::millis(50);
/// Every tenant is planned for this long before it joins, so that it finds only slices that suit it in flight.
const NOTICE: Nanos = Nanos::millis(16);

impl Lane {
    pub fn replan_soon(&mut self) {
        self.replan_at = self.replan_at.min(self.planned_at + REPLAN_PAUSE);
    }

    /// Makes a new plan if tenants or run times have changed.
    pub fn replan(&mut self, now: Nanos) {
        if now < self.replan_at {
            return;
        }
        (self.replan_at, self.planned_at) = (Nanos::MAX, now);
        // Floors plan for tenants that have yet to join, since a window can span their joining.
        let (mut slots, mut loads) = self.loads(|it| is_present(it) || it.access == Access::Future);
        self.plan = LanePlan::new(&loads, &self.config);
        if self.plan.overloaded || self.plan.keeping == Keeping::Beyond {
            // That would cost jobs, so those who are far from joining are left out.
            let counts_from = self.counts_from();
            self.replan_at =
                self.tenants().map(&counts_from).filter(|&from| from > now).min().unwrap_or(Nanos::MAX);
            if self.replan_at < Nanos::MAX {
                (slots, loads) = self.loads(|tenant| counts_from(tenant) <= now);
                self.plan = LanePlan::new(&loads, &self.config);
            }
        }
        self.leave_out_idle_floors(&slots, loads);
        for (index, slot) in slots.into_iter().enumerate() {
            let floor = self.plan.floors[index];
            self.update(slot, now, |tenant| {
                (tenant.floor, tenant.planned_factor) = (floor, tenant.estimator.factor());
                if let (Some(ledger), Some(plan)) = (&mut tenant.ledger, floor) {
                    ledger.follow(plan);
                }
            });
        }
        self.rank_tolerances();
    }

    /// Floors that exceed the lane never yield it, so then only those with work count.
    fn leave_out_idle_floors(&mut self, slots: &[usize], mut loads: Vec<Load>) {
        let beyond = self.plan.keeping == Keeping::Beyond;
        let mut any_idle = false;
        for (&slot, load) in slots.iter().zip(&mut loads) {
            let tenant = self.tenant_mut(slot);
            tenant.planned_busy = (beyond && load.has_floor()).then(|| tenant.has_jobs());
            if tenant.planned_busy == Some(false) {
                (*load, any_idle) = (load.without_floor(), true);
            }
        }
        if any_idle {
            self.plan = LanePlan::new(&loads, &self.config);
        }
    }

    /// From when a tenant must count in the plan: two windows before it joins, unless the floors will have left.
    fn counts_from(&self) -> impl Fn(&Tenant) -> Nanos + use<> {
        let floors = || self.tenants().filter(|it| is_present(it) && it.terms.floor.is_some());
        let stay =
            |it: &Tenant| it.terms.leaves.filter(|_| it.access != Access::Leaving).unwrap_or(Nanos::MAX);
        let until = floors().map(stay).max().unwrap_or_default();
        let notice = floors().map(|it| it.terms.window * 2).fold(NOTICE, Nanos::max);
        move |tenant| match tenant.access {
            Access::Absent | Access::Closed => Nanos::MAX,
            Access::Future => tenant.terms.joins - if tenant.terms.joins < until { notice } else { NOTICE },
            _ => Nanos::ZERO,
        }
    }

    fn rank_tolerances(&mut self) {
        let (slots, loads) = self.loads(is_present);
        let mut ranked: Vec<_> = slots.into_iter().zip(tolerances(&loads, &[])).zip(&loads).collect();
        ranked.retain(|(_, load)| load.deadline.is_some());
        let urgency = |load: &Load| (Reverse(load.priority), load.deadline);
        ranked.sort_by_key(|(_, load)| urgency(load));
        let mut above = Nanos::MAX;
        for class in ranked.chunk_by(|a, b| urgency(a.1) == urgency(b.1)) {
            let harmless = above;
            for &((slot, tolerance), load) in class {
                let tenant = self.tenant_mut(slot);
                (tenant.tolerance, tenant.harmless) = (tolerance.unwrap_or_default(), harmless);
                above = above.min(if load.periodic { tenant.tolerance } else { Nanos::MAX });
            }
        }
    }

    fn loads(&self, counts: impl Fn(&Tenant) -> bool) -> (Vec<usize>, Vec<Load>) {
        let seated = self.seats.iter().enumerate().filter_map(|(slot, seat)| Some((slot, seat.as_ref()?)));
        seated
            .filter(|(_, tenant)| counts(tenant))
            .map(|(slot, it)| (slot, Load::new(&it.terms, &it.shape, it.estimator.factor(), &self.config)))
            .unzip()
    }
}

fn is_present(tenant: &Tenant) -> bool {
    !matches!(tenant.access, Access::Future | Access::Absent | Access::Closed)
}
