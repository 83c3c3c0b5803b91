//! What stands in the way of a deadline or a floor, and no schedule can mend.

use std::collections::BTreeMap;

use cotenant_core::{Nanos, Ratio, TenantId};

use super::gated::{Gated, Regime};
use super::turns::HANDOVER;
use crate::registry::Tenants;

/// Between reviews. An alert is raised at the second that finds its cause, since gates take a moment to
/// find a restarted daemon.
const REVIEW: Nanos = Nanos::millis(500);
/// A foreground is crowded out if its progress is below the first, beside floors that add up to the second.
const CROWDED_PROGRESS: Ratio = Ratio::percent(25);
const CROWDING_FLOORS: Ratio = Ratio::percent(70);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alert {
    Bypass,
    TooLong,
    Crowded,
    BelowFloor,
}

/// How long a cause has lasted.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    Suspected,
    Raised(String),
}

#[derive(Default)]
pub struct Alerts {
    stages: BTreeMap<(TenantId, Alert), Stage>,
    /// When they are next reviewed.
    review: Nanos,
    /// Those just raised, for their tenants to be told.
    pub news: Vec<(TenantId, String)>,
}

impl Alerts {
    pub fn forget(&mut self, id: TenantId) {
        self.stages.retain(|&(other, _), _| other != id);
    }

    pub fn review(&mut self, tenants: &Tenants, gated: &BTreeMap<TenantId, Gated>, now: Nanos) {
        if now < self.review {
            return;
        }
        self.review = now + REVIEW;
        let is_promised = gated.values().any(|gated| gated.timing.is_promised());
        let (earlier, card) = (std::mem::take(&mut self.stages), Causes { tenants, gated });
        for id in tenants.ids() {
            let matters = is_promised || gated.contains_key(&id);
            let causes = [
                (Alert::Bypass, card.bypass(id).filter(|_| matters)),
                (Alert::TooLong, card.too_long(id)),
                (Alert::Crowded, card.crowded(id)),
                (Alert::BelowFloor, card.below_floor(id)),
            ];
            for (alert, text) in causes.into_iter().filter_map(|(alert, text)| Some((alert, text?))) {
                let before = earlier.get(&(id, alert));
                if before == Some(&Stage::Suspected) && is_promised {
                    self.news.push((id, text.clone()));
                }
                self.stages.insert((id, alert), before.map_or(Stage::Suspected, |_| Stage::Raised(text)));
            }
        }
    }

    pub fn of(&self, id: TenantId) -> Vec<String> {
        let text = |stage: &Stage| if let Stage::Raised(text) = stage { Some(text.clone()) } else { None };
        let own = self.stages.iter().filter(|((of, _), _)| *of == id);
        own.filter_map(|(_, stage)| text(stage)).collect()
    }
}

struct Causes<'a> {
    tenants: &'a Tenants,
    gated: &'a BTreeMap<TenantId, Gated>,
}

impl Causes<'_> {
    fn bypass(&self, id: TenantId) -> Option<String> {
        let (tenant, gated) = (&self.tenants[id], self.gated.get(&id));
        let has_gate = |process| {
            gated.is_some_and(|gated| gated.ports.iter().any(|(_, port)| port.process == Some(process)))
        };
        let process = tenant.on_card.iter().find(|&&process| !has_gate(process) && process.is_alive())?;
        let why = match gated {
            Some(_) => "it is linked statically, has lost LD_PRELOAD, or does not use CUDA",
            None => "it was started without one",
        };
        tenant.is_running().then(|| {
            format!("uses the GPU without passing the gate (pid {}: {why}), so no deadline or floor holds against it", process.pid)
        })
    }

    fn crowded(&self, id: TenantId) -> Option<String> {
        let gated = self.gated.get(&id).filter(|gated| gated.is_foreground())?;
        let floors = self.floors();
        (gated.figures.progress? < CROWDED_PROGRESS && floors >= CROWDING_FLOORS).then(|| {
            let percent = floors.as_f64() * 100.0;
            format!("is held most of the time by floors that add up to {percent:.0}%, and take a margin too; lower them")
        })
    }

    fn below_floor(&self, id: TenantId) -> Option<String> {
        let (gated, floors) = (self.gated.get(&id)?, self.floors());
        (gated.figures.progress? < gated.timing.floor()? && floors >= CROWDING_FLOORS).then(|| {
            let percent = floors.as_f64() * 100.0;
            format!("gets less than its floor, since the floors add up to {percent:.0}%, and take a margin too; lower them")
        })
    }

    /// The sum of those that are being kept.
    fn floors(&self) -> Ratio {
        let present = self.gated.values().filter(|gated| gated.regime == Regime::Scheduled);
        Ratio(present.filter_map(|gated| Some(gated.timing.floor()?.0)).sum())
    }

    fn too_long(&self, id: TenantId) -> Option<String> {
        let gated = self.gated.get(&id)?;
        let longest = gated.figures.longest();
        let has = format!("has a single kernel or graph of {longest}");
        if let Some(deadline) = gated.timing.deadline().filter(|&deadline| longest > deadline) {
            return Some(format!("{has}, which is longer than its own deadline of {deadline}"));
        }
        let priority = |id: TenantId| self.tenants[id].record.priority;
        let others = self.gated.iter().filter(|&(&other, with)| {
            other != id
                && !with.ports.is_empty()
                && (!gated.is_foreground() || priority(other) >= priority(id))
        });
        let (room, &other) = others.filter_map(|(other, with)| Some((room_left(with)?, other))).min()?;
        let name = &self.tenants[other].record.name;
        let waits = self.gated[&other].timing.period.is_some() && !gated.timing.is_promised();
        let outcome = if waits { "so it starves" } else { "so deadlines will be missed" };
        (longest > room)
            .then(|| format!("{has}, but {name} leaves room for {room}, {outcome}; launch shorter ones"))
    }
}

/// The longest launch of another's that a foreground tenant can bear; nothing if it overloads the card by itself.
fn room_left(gated: &Gated) -> Option<Nanos> {
    let span = gated.timing.period.map(|period| period - gated.timing.lead()).or(gated.timing.deadline)?;
    Some(span - gated.figures.typical_job() - HANDOVER).filter(|room| !room.is_zero())
}
