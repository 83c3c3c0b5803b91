//! What a live foreground process may launch without asking, so that its jobs never wait for the scheduler.

use super::lane::Lane;
use super::tenant::Tenant;
use crate::governor::Access;
use crate::{Command, Ground, Nanos, Note};

/// Tells each open-ended foreground tenant whose standing has changed.
pub(super) fn review(lane: &mut Lane, out: &mut Vec<Command>) {
    for index in 0..lane.standings.len() {
        let tenant = lane.tenant(lane.standings[index].0);
        let (id, until) = (tenant.id, standing(lane, tenant));
        if std::mem::replace(&mut lane.standings[index].1, until) != until {
            out.push(Command::Note { tenant: id, note: Note::Unheld { until } });
        }
    }
}

/// The first moment at which the card could be owed to a floor, or to a foreground that is no less urgent.
fn standing(lane: &Lane, tenant: &Tenant) -> Nanos {
    let is_forced = lane.flights.iter().any(|flight| matches!(flight.ground, Ground::Floor | Ground::Slack));
    if is_forced || tenant.access != Access::Resident {
        return Nanos::ZERO;
    }
    let rivals = lane.tenants().filter(|other| {
        other.is_foreground()
            && other.id != tenant.id
            && other.access == Access::Resident
            && other.terms.priority >= tenant.terms.priority
    });
    let claims = rivals.map(|rival| match rival.current() {
        Some(_) => Nanos::ZERO,
        None if rival.terms.priority == tenant.terms.priority => Nanos::MAX,
        None => rival.needs_card().map_or(Nanos::ZERO, |(at, _)| at),
    });
    let owed = claims.fold(lane.latest_starts.time(), Nanos::min);
    if owed == Nanos::MAX { owed } else { owed - lane.config.handover * 2 }
}
