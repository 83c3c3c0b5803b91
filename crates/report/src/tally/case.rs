//! Gathers what the log shows of one late job: its own service, and who else had the card meanwhile.

use std::cmp::Reverse;

use cotenant_core::{GrantId, Header, JobId, Nanos, Policy, Ratio, Terms};

use super::blame::{Case, LaneHistory, Service, Split, Turn};
use super::tenant::Account;
use crate::Cause;

/// A `case` as the tenant itself knows it, with what the others did meanwhile. Its job has `finished` late, or else
/// is overdue or dropped.
pub(super) fn with_rivals(
    header: &Header,
    accounts: &[Option<Box<Account>>],
    lane: &LaneHistory,
    account: &Account,
    mut case: Case,
    finished: bool,
) -> Case {
    let now = case.ended;
    if account.terms.sms >= header.sms {
        case.service.estimate = case.service.worth;
    }
    let sliced = header.config.policy == Policy::Sliced;
    let may_be_held = sliced && lane.top_foreground > Some(account.terms.priority);
    if case.waited.1 == Cause::Held && !may_be_held {
        case.waited.1 = Cause::Unexplained;
    }
    // Slices granted after a finished job's last one were queued behind it.
    let last = if sliced && finished { case.service.last_grant } else { GrantId(u64::MAX) };
    // However finely a more urgent tenant's work were cut, it would go first.
    let urgency = |terms: &Terms| terms.deadline.map(|deadline| (terms.priority, Reverse(deadline)));
    let goes_first = |rival: &Account| sliced && urgency(&rival.terms) >= urgency(&account.terms);
    let neighbours = accounts.iter().flatten().filter(|other| other.lane == account.lane);
    let running = neighbours.filter_map(|other| Some(other.turn(other.flights.front()?, now)));
    for mut turn in lane.turns_after(case.first).chain(running) {
        if turn.who == account.serial || turn.first_grant > last {
            continue;
        }
        let rival = accounts
            .get(turn.tenant.index())
            .and_then(Option::as_deref)
            .filter(|rival| rival.serial == turn.who);
        if turn.cause == Cause::UncutBlock && rival.is_some_and(goes_first) {
            turn.cause = Cause::Queued;
        }
        if rival.is_none_or(|rival| is_in_way(rival, account, &turn)) {
            let is_apart = rival.is_some_and(|rival| rival.terms.process != account.terms.process);
            case.add_rival(turn, rival.map(|rival| rival.name.clone()), is_apart);
        }
    }
    for other in accounts.iter().flatten().filter(|other| other.lane != account.lane) {
        let has_worked = !other.flights.is_empty() || other.served_at > case.first;
        if has_worked && other.terms.partition.min(account.terms.partition) == 0 {
            case.beside.add((Cause::Queued, Some(other.name.clone())), Nanos(other.terms.sms.0.into()));
        }
    }
    case.extend_rivals(lane.remembers_from());
    case
}

/// What the tenant itself knows of a late job that has not yet been ended.
pub(super) fn as_seen_by(account: &Account, job: JobId, arrived: Nanos, now: Nanos) -> Case {
    let front = account.jobs.front().filter(|front| front.id == job);
    let first = if front.is_some() { arrived.max(account.served_at).min(now) } else { arrived };
    let unserved = Service { last_grant: GrantId(u64::MAX), ..Service::default() };
    let served = account.service.job == job && !account.service.worth.is_zero();
    let service = if served { account.service } else { unserved };
    let running = account.flights.front().map_or(Nanos::ZERO, |flight| now - account.turn(flight, now).from);
    let own_flight = account.flights.front().filter(|flight| flight.job == job);
    let waited = match front {
        Some(front) => (now - first.max(front.heard) - service.took - running, Cause::Held),
        None => (now - first, Cause::OwnBacklog),
    };
    let newest = account.jobs.back().map_or(arrived, |job| job.arrived);
    Case {
        job,
        arrived,
        first,
        ended: now,
        deadline: account.terms.deadline.unwrap_or(Nanos::MAX),
        gap: (newest - arrived) / (account.jobs.len() as u64).saturating_sub(1),
        service,
        own_work: Cause::OwnLength,
        under_way: own_flight.map_or(Nanos::ZERO, |flight| flight.sum.worth.min(running)),
        waited,
        absent: account.absence.1.min(now) - account.absence.0.max(first),
        rivals: Split::default(),
        processes: Split::default(),
        beside: Split::default(),
    }
}

/// Whether a `turn` of the `rival` can have delayed the `other`.
fn is_in_way(rival: &Account, other: &Account, turn: &Turn) -> bool {
    let (a, b) = (&rival.terms, &other.terms);
    let are_apart = a.partition != b.partition && a.partition.min(b.partition) > 0;
    let both_fit = rival.pieces.width.0.saturating_add(other.pieces.width.0) <= Ratio::ONE.0;
    turn.on_sms && (a.process != b.process || !are_apart && !both_fit)
        || rival.pieces.has_copies && other.pieces.has_copies
}
