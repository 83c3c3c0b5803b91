//! Taking memory back by the tenant's own method, and crediting it only once it is seen free.

use cotenant_core::{Bytes, Event, Nanos};
use nix::sys::signal::Signal;

use super::accounts::{Accounts, Claims};
use super::context::Context;
use super::departure::DOUBT;
use super::messages::{Order, SuspendError};
use super::release::{Fall, NOISE, Release, Stage};
use super::share::Share;
use super::steering;
use super::tenant::{Phase, Tenant};
use super::tenants::Tenants;
use crate::ask::Eviction;
use crate::books::Frozen;
use crate::status::Figures;
use crate::wire::Reply;

/// Between SIGTERM and SIGKILL, at most.
const GRACE: Nanos = Nanos::seconds(10);
/// How long the card's total may lag behind a release before the difference counts as an outsider's.
const LAG: Nanos = Nanos::seconds(2);

/// What a release needs to know of the rest of the card.
pub struct Surroundings<'a> {
    accounts: &'a Accounts,
    /// Whether the card's total has caught up with what has been freed.
    total_agrees: bool,
    /// What the suspensions under way will take of the host's memory.
    inbound: Bytes,
    /// Whether the tenant's gates are ready for the driver's lock.
    may_lock: bool,
}

impl<'a> Surroundings<'a> {
    pub fn new(tenants: &Tenants, accounts: &'a Accounts, may_lock: bool, cx: &Context) -> Self {
        let moving = tenants.all().filter(|other| other.busy && other.is_releasing());
        let inbound = moving.filter_map(|other| Some(other.record.frozen.as_ref()?.bytes)).sum();
        let total_agrees = accounts.lag(Claims::of(tenants, cx.rules.observe)) < NOISE;
        Self { accounts, total_agrees, inbound, may_lock }
    }

    /// What the tenant holds, or the most that it can.
    fn held_by(&self, tenant: &Tenant) -> Bytes {
        match self.accounts.figures() {
            _ if tenant.is_counted() => tenant.holdings.most(Share::on_card_at_most),
            Figures::PerProcess => tenant.record.observed,
            _ => tenant.record.requested.min(self.accounts.used() - self.accounts.outsiders),
        }
    }

    fn figure(&self, tenant: &Tenant, is_own: bool) -> Bytes {
        match (is_own, self.accounts.figures()) {
            (true, Figures::None) => tenant.holdings.footprint(Share::on_card),
            (true, _) => tenant.tree_bytes,
            (false, _) => self.accounts.used(),
        }
    }

    /// Whether there is a figure for the tenant alone: the driver's, or where it has none at all, the gates'.
    fn has_own_figure(&self, tenant: &Tenant) -> bool {
        match self.accounts.figures() {
            Figures::None => tenant.is_counted(),
            figures => figures == Figures::PerProcess,
        }
    }
}

/// Starts on a command to release the tenant's memory, for `beneficiary` if it is an eviction.
pub fn begin(tenant: &mut Tenant, beneficiary: Option<String>, cx: &mut Context) {
    // A lease still held has outlasted the drain time-out.
    tenant.leases.finish_job(cx);
    cx.sampling.hurry();
    match &mut tenant.phase {
        Phase::Releasing(release) => return release.owed += 1,
        Phase::Loading => cx.events.push(Event::Loaded { tenant: tenant.key.id }),
        _ => {}
    }
    tenant.phase = Phase::Releasing(Release::new(beneficiary, cx.now));
}

/// Takes a release as far as a sample begun at `begun` allows. One `in_doubt` may have missed an orphan.
pub fn advance(tenant: &mut Tenant, begun: Nanos, in_doubt: bool, card: &Surroundings, cx: &mut Context) {
    let Phase::Releasing(release) = &tenant.phase else { return };
    if begun < release.since || (tenant.busy && !tenant.leaving) {
        return;
    }
    let overdue = cx.now - release.began > cx.rules.timeouts.release;
    let has_unhandled = tenant.record.workers().any(|worker| !release.handled.contains(&worker));
    // What a program that left and runs on still holds is an outsider's, and will not go by itself.
    let runs_on = tenant.leaving && tenant.record.workers().next().is_some();
    let is_settled = card.total_agrees || cx.now - release.since > LAG || runs_on;
    let is_free = !tenant.admitted || (tenant.tree_bytes.is_zero() && is_settled);
    match (tenant.record.eviction, release.stage) {
        _ if tenant.leaving && !is_free => {}
        _ if tenant.leaving => {
            tenant.observe(Bytes::ZERO, cx);
            conclude(tenant, true, cx);
        }
        (method, _) if cx.rules.observe => {
            count(tenant, &format!("would be evicted ({method})"), cx);
            conclude(tenant, true, cx);
            tenant.observe(Bytes::ZERO, cx);
        }
        (_, Stage::Swapping(_)) => {}
        (Eviction::Terminate, _) => terminate(tenant, cx),
        (Eviction::Never, _) => fail(tenant, "it is pinned", cx),
        (_, Stage::Unloading { .. }) => follow_unload(tenant, overdue, card, cx),
        (_, Stage::Suspended) if has_unhandled && !overdue => suspend(tenant, card, cx),
        (_, Stage::Suspended) if in_doubt && cx.now - release.since < DOUBT => {}
        (_, Stage::Suspended) if is_free => {
            tenant.observe(Bytes::ZERO, cx);
            succeed(tenant, "is suspended", cx);
        }
        _ if overdue => fail(tenant, "its memory did not come free in time", cx),
        // With no worker, its supervisor has been told to go ahead but has yet to start anything.
        (Eviction::Suspend | Eviction::Swap, Stage::Pending) if has_unhandled && card.may_lock => {
            suspend(tenant, card, cx)
        }
        (Eviction::Unload, Stage::Pending) => unload(tenant, card, cx),
        _ => {}
    }
}

fn suspend(tenant: &mut Tenant, card: &Surroundings, cx: &mut Context) {
    if let Some(why) = tenant.pinned.clone().or(tenant.unsuspendable.clone()) {
        return fail(tenant, &why, cx);
    }
    let held = card.held_by(tenant);
    let Phase::Releasing(release) = &mut tenant.phase else { return };
    release.handled.extend(tenant.record.workers());
    release.enter(Stage::Suspending { was_frozen: tenant.record.frozen.is_some() }, cx.now);
    let stopped_before = tenant.stopped.clone();
    let frozen = tenant.record.frozen.get_or_insert(Frozen { stopped_before, bytes: Bytes::ZERO });
    frozen.bytes = frozen.bytes.max(held);
    cx.unsaved = true;
    cx.orders.push(Order::Suspend(tenant.start_task(held + card.inbound)));
}

/// A tenant that was partly suspended is resumed after the next sample.
pub fn suspended(tenant: &mut Tenant, result: Result<(), SuspendError>, cx: &mut Context) {
    tenant.busy = false;
    cx.sampling.hurry();
    let Phase::Releasing(release) = &mut tenant.phase else { return };
    let Some(error) = result.err().filter(|_| !tenant.leaving) else {
        return release.enter(Stage::Suspended, cx.now);
    };
    let is_first_try = matches!(release.stage, Stage::Suspending { was_frozen: false });
    fail(tenant, &error.to_string(), cx);
    match error {
        SuspendError::NotStarted(_) if is_first_try => tenant.record.frozen = None,
        SuspendError::Unsupported(process, why) | SuspendError::TimedOut(process, why) => {
            tenant.obstacle = Some((process, why));
        }
        _ => {}
    }
}

/// The daemon runs no commands: the tenant's own client does, with its own rights.
fn unload(tenant: &mut Tenant, card: &Surroundings, cx: &mut Context) {
    cx.orders.extend(tenant.unloader().map(|client| Order::Send(client, Reply::Unload)));
    let is_own = card.has_own_figure(tenant);
    let fall = Fall::new(is_own, card.held_by(tenant), card.figure(tenant, is_own), cx.now);
    if let Phase::Releasing(release) = &mut tenant.phase {
        release.enter(Stage::Unloading { fall, ok: None }, cx.now);
    }
}

pub fn unloaded(tenant: &mut Tenant, ok: bool, cx: &mut Context) {
    if let Phase::Releasing(release) = &mut tenant.phase
        && let Stage::Unloading { fall, ok: None } = release.stage
    {
        release.enter(Stage::Unloading { fall, ok: Some(ok) }, cx.now);
        cx.sampling.hurry();
    }
}

/// The memory decides, since a server with nothing loaded may answer an unload with an error. The answer only
/// says how long to wait, unless there is no card to look at.
fn follow_unload(tenant: &mut Tenant, overdue: bool, card: &Surroundings, cx: &mut Context) {
    let (own, total) = (card.figure(tenant, true), card.figure(tenant, false));
    let (is_connected, figures) = (tenant.unloader().is_some(), card.accounts.figures());
    let Phase::Releasing(Release { stage: Stage::Unloading { fall, ok }, since, .. }) = &mut tenant.phase
    else {
        return;
    };
    let failure = match ok {
        None if !is_connected => Some("the connection that unloads it has closed"),
        None if !overdue => return,
        Some(false) => Some("its unload failed"),
        _ => None,
    };
    let left = fall.settle(if fall.is_own { own } else { total }, tenant.record.requested, *since, cx.now);
    match left.filter(|_| figures != Figures::None || fall.is_own || *ok == Some(true)) {
        Some(left) => {
            if figures == Figures::Totals {
                tenant.observe(left, cx);
            }
            succeed(tenant, "is unloaded", cx);
        }
        None if overdue || failure.is_some() && fall.is_quiet(*since, cx.now) => {
            fail(tenant, failure.unwrap_or("its memory did not come free in time"), cx);
        }
        None => {}
    }
}

/// The tenant then leaves or crashes like any other.
fn terminate(tenant: &mut Tenant, cx: &mut Context) {
    let grace = GRACE.min(cx.rules.timeouts.release / 2);
    let Phase::Releasing(release) = &mut tenant.phase else { return };
    let (user, is_first) = (tenant.record.tree.user, release.handled.is_empty());
    if is_first {
        release.since = cx.now;
    }
    for worker in tenant.record.workers() {
        if cx.now - release.since > grace {
            cx.orders.push(Order::Signal(worker, Signal::SIGKILL, user));
        }
        if release.handled.insert(worker) {
            cx.orders.extend([Signal::SIGTERM, Signal::SIGCONT].map(|it| Order::Signal(worker, it, user)));
        }
    }
    if is_first && !release.handled.is_empty() {
        count(tenant, "is terminated", cx);
    }
}

fn succeed(tenant: &mut Tenant, fate: &str, cx: &mut Context) {
    tenant.record.fit_for_return(cx.rules.budget);
    tenant.revise(cx);
    count(tenant, fate, cx);
    conclude(tenant, true, cx);
}

/// A swap is no news to the tenant's user, and one that only goes further is none to the operator.
pub fn swapped(tenant: &mut Tenant, cx: &mut Context) {
    if tenant.record.reserved {
        cx.say(format!("{} is swapped out{}", tenant.record.name, purpose(tenant)));
        (cx.evictions, tenant.evictions, tenant.holdings.swaps) =
            (cx.evictions + 1, tenant.evictions + 1, tenant.holdings.swaps + 1);
    }
    tenant.complaint = None;
    conclude(tenant, true, cx);
}

pub fn fail(tenant: &mut Tenant, why: &str, cx: &mut Context) {
    tenant.complain(format!("cannot be evicted: {why}"), cx);
    // The governor drops an operator's order that has failed.
    if tenant.record.reserved && matches!(tenant.phase, Phase::Releasing(Release { beneficiary: None, .. })) {
        steering::lift(tenant, cx);
    }
    conclude(tenant, false, cx);
}

fn purpose(tenant: &Tenant) -> String {
    match &tenant.phase {
        Phase::Releasing(Release { beneficiary: Some(name), .. }) => format!(" to make room for {name}"),
        _ => " to make room".into(),
    }
}

fn count(tenant: &mut Tenant, fate: &str, cx: &mut Context) {
    tenant.announce(&format!("{fate}{}", purpose(tenant)), cx);
    cx.evictions += 1;
    tenant.evictions += 1;
    tenant.complaint = None;
}

pub fn conclude(tenant: &mut Tenant, is_free: bool, cx: &mut Context) {
    let (next, answer) = match tenant.key.id {
        tenant if is_free => (Phase::Absent, Event::Released { tenant }),
        id if tenant.record.reserved => (Phase::Resident, Event::ReleaseFailed { tenant: id }),
        tenant => (Phase::Absent, Event::ReleaseFailed { tenant }),
    };
    (tenant.record.reserved, tenant.draining) = (tenant.record.reserved && !is_free, None);
    cx.has_news = true;
    if let Phase::Releasing(release) = std::mem::replace(&mut tenant.phase, next) {
        cx.events.extend(std::iter::repeat_n(answer, release.owed));
    }
    cx.unsaved |= !tenant.leaving;
}
