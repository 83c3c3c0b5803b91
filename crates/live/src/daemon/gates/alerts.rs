//! Raises an alert once its cause has lasted, and knows the one cause that the card cannot see.

use std::collections::BTreeMap;

use cotenant_card::{Alert, Card};
use cotenant_core::{Nanos, TenantId};

use super::connection::Connection;
use crate::registry::{Tenant, Tenants};

/// Before each review. An alert is raised at the second that finds its cause, since gates take up to 0.8 s to
/// find a restarted daemon.
const REVIEW: Nanos = Nanos::millis(500);

#[derive(Default)]
pub struct Alerts {
    /// The causes found at the last review, each with its text once it is raised. That of no kind is a bypass.
    found: BTreeMap<(TenantId, Option<Alert>), Option<String>>,
    /// When they are next reviewed.
    review: Nanos,
    /// Those just raised, for their tenants to be told.
    pub news: Vec<(TenantId, String)>,
}

impl Alerts {
    pub fn forget(&mut self, id: TenantId) {
        self.found.retain(|&(other, _), _| other != id);
    }

    pub fn review(&mut self, tenants: &Tenants, card: &Card, gates: &[Connection], now: Nanos) {
        if now < self.review.max(REVIEW) {
            return;
        }
        self.review = now + REVIEW;
        let is_promised =
            tenants.ids().into_iter().any(|id| card.tenant(id).is_some_and(|it| it.is_promised()));
        let earlier = std::mem::take(&mut self.found);
        for id in tenants.ids() {
            let bypass = bypass(&tenants[id], gates).filter(|_| is_promised || tenants[id].is_gated());
            let causes = card.alerts(id).map(|(alert, text)| (Some(alert), text));
            for (alert, text) in bypass.map(|text| (None, text)).into_iter().chain(causes) {
                let before = earlier.get(&(id, alert));
                if before == Some(&None) && is_promised {
                    self.news.push((id, text.clone()));
                }
                self.found.insert((id, alert), before.map(|_| text));
            }
        }
    }

    pub fn of(&self, id: TenantId) -> Vec<String> {
        self.found.iter().filter(|((of, _), _)| *of == id).filter_map(|(_, text)| text.clone()).collect()
    }
}

fn bypass(tenant: &Tenant, gates: &[Connection]) -> Option<String> {
    let has_gate = |process| gates.iter().any(|it| it.tenant == tenant.key.id && it.process == Some(process));
    let process = tenant.on_card.iter().find(|&&process| !has_gate(process) && process.is_alive())?;
    let why = match tenant.is_gated() {
        true => "it is linked statically, has lost LD_PRELOAD, or does not use CUDA",
        false => "it was started without one",
    };
    tenant.is_running().then(|| {
        format!(
            "uses the GPU without passing the gate (pid {}: {why}), so no deadline or floor holds against it",
            process.pid
        )
    })
}
