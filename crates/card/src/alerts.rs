//! What stands in the way of a deadline or a floor, and no schedule can mend.

use std::collections::BTreeMap;

use cotenant_core::{Nanos, Ratio, TenantId};

use crate::space::Access;
use crate::tenant::{Mode, Tenant};

/// A foreground is crowded out if its progress is below the first, beside floors that add up to the second.
const CROWDED_PROGRESS: Ratio = Ratio::percent(25);
const CROWDING_FLOORS: Ratio = Ratio::percent(70);
const STARVED_PROGRESS: Ratio = Ratio::percent(2);

/// The kinds of alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alert {
    /// A single launch is too long for a deadline or a gap.
    TooLong,
    /// Floors leave a foreground little.
    Crowded,
    /// Floors add up to more than the card.
    BelowFloor,
}

type Tenants = BTreeMap<TenantId, Tenant>;

pub fn of(id: TenantId, tenant: &Tenant, all: &Tenants, handover: Nanos) -> Vec<(Alert, String)> {
    let scheduled = all.values().filter(|it| it.mode == Mode::Scheduled);
    let floors = Ratio(scheduled.filter_map(|it| Some(it.terms.floor?.0)).sum());
    let is_below = |least| floors >= CROWDING_FLOORS && tenant.figures.progress.is_some_and(|it| it < least);
    let sum = format!("add up to {:.0}%, and take a margin too; lower them", floors.as_f64() * 100.0);
    let crowded = (tenant.is_foreground() && is_below(CROWDED_PROGRESS))
        .then(|| (Alert::Crowded, format!("is held most of the time by floors that {sum}")));
    let below_floor = (tenant.terms.floor.is_some_and(is_below))
        .then(|| (Alert::BelowFloor, format!("gets less than its floor, since the floors {sum}")));
    let too_long = too_long(id, tenant, all, handover).map(|text| (Alert::TooLong, text));
    [too_long, crowded, below_floor].into_iter().flatten().collect()
}

/// A launch that fits no gap may still run beside the foreground, so it is called out only for harm that is seen.
fn too_long(id: TenantId, tenant: &Tenant, all: &Tenants, handover: Nanos) -> Option<String> {
    let longest = tenant.longest_launch();
    let has = format!("has a single kernel or graph of {longest}");
    if let Some(deadline) = tenant.terms.deadline.filter(|&deadline| longest > deadline) {
        return Some(format!("{has}, which is longer than its own deadline of {deadline}"));
    }
    let starves = !tenant.is_foreground() && tenant.figures.progress.is_some_and(|it| it < STARVED_PROGRESS);
    // Trials cost a few deadlines. With no floor, a kernel that fails them goes on to starve.
    let may_be_on_trial = tenant.space.narrowing.percent > 0 && tenant.terms.floor.is_none();
    let is_harmed = |other: &Tenant| {
        let outranks = !tenant.is_foreground() || other.terms.priority >= tenant.terms.priority;
        starves || outranks && other.figures.keeps_missing() && !may_be_on_trial
    };
    let others =
        all.iter().filter(|&(&other, it)| other != id && it.mode == Mode::Scheduled && is_harmed(it));
    let (room, name) = others.filter_map(|(_, it)| Some((room_left(it, handover)?, &it.terms.name))).min()?;
    let outcome = if starves { "so it starves" } else { "so deadlines are missed" };
    let other = if tenant.access() == Access::Mps { ", or leave SMs free with `exec --sms 75%`" } else { "" };
    (longest > room)
        .then(|| format!("{has}, but {name} leaves room for {room}, {outcome}; launch shorter ones{other}"))
}

/// The longest launch of another's that fits a foreground's gaps; nothing if it overloads the card by itself.
fn room_left(tenant: &Tenant, handover: Nanos) -> Option<Nanos> {
    let deadline = tenant.terms.deadline?;
    let span = tenant.period().map_or(deadline, |period| period - tenant.lead);
    Some(span - Nanos(tenant.typical.median().time) - handover).filter(|room| !room.is_zero())
}
