//! Keeping the governor and the gates up to date with each other, so that memory follows demand.

use cotenant_core::{Bytes, Event, Nanos, TenantId, VramTerms};
use cotenant_gate::{Governing, MemoryOrders};

use super::accounts::Accounts;
use super::context::{Context, Rules};
use super::holdings::SETTLING;
use super::messages::{ClientId, GateReading, Order};
use super::share::Share;
use super::tenant::Tenant;
use super::tenants::Tenants;
use super::{allowances, host_plan, steering, swapping};
use crate::ask::Eviction;
use crate::system::process::Process;

const LONGEST_RECOVERY: Nanos = Nanos::seconds(3);
/// A gate that has found the daemon reports only once the memory that it is bringing back has come.
const LONGEST_RETURN: Nanos = Nanos::seconds(20);
/// What a process leaves to the driver to allocate cannot be swapped, so it is at most this, a 64th of the budget and
/// an eighth of a reservation.
const MOST_PLAIN: Bytes = Bytes::mib(256);
const OWN_HANDLES: &str = "has made a CUDA IPC handle that opens only in its children and in other programs under \
                           `cotenant exec`; to share with any other process, start it with `exec --pinned`";

/// Takes on a process's gate, and returns what it must know before its first allocation.
pub fn connect(
    tenant: &mut Tenant,
    client: ClientId,
    process: Option<Process>,
    cx: &mut Context,
) -> MemoryOrders {
    let mut share = Share::new(process, cx.now);
    share.orders = first_orders(tenant, &cx.rules);
    let orders = share.take_orders().unwrap_or_default();
    if orders.governing != Governing::Off {
        tenant.holdings.shares.insert(client, share);
        // A call that is blocked already has left its mark on an earlier page.
        tenant.holdings.has_called |= tenant.record.frozen.is_some();
        cx.has_news = true;
    }
    orders
}

/// Says whether it is the first to show that the tenant's gates count its memory.
pub fn take_report(tenant: &mut Tenant, client: ClientId, reading: &GateReading, cx: &mut Context) -> bool {
    let is_suspended = tenant.record.frozen.is_some() || tenant.is_releasing() && tenant.is_for_suspension();
    let Some(share) = tenant.holdings.shares.get_mut(&client) else { return false };
    cx.has_news |= share.take(reading, cx.now);
    let is_first = share.uses_card() && !std::mem::replace(&mut tenant.record.demand.is_counted, true);
    let has_called = is_suspended && (tenant.holdings.has_called || reading.has_called || reading.is_busy);
    cx.has_news |= std::mem::replace(&mut tenant.holdings.has_called, has_called) != has_called;
    tenant.holdings.has_unseen_calls |= reading.has_unseen_calls;
    if reading.report.is_some_and(|it| it.has_own_handles)
        && !std::mem::replace(&mut tenant.holdings.has_own_handles, true)
    {
        tenant.announce(OWN_HANDLES, cx);
    }
    cx.unsaved |= is_first;
    is_first
}

fn first_orders(tenant: &Tenant, rules: &Rules) -> MemoryOrders {
    let cap = tenant.record.demand.cap;
    let governing = match tenant.record.eviction {
        _ if rules.observe || rules.card.is_none() => Governing::Off,
        Eviction::Swap if !rules.is_unified => Governing::Movable,
        _ => Governing::Counted,
    };
    let total = cap.unwrap_or(rules.budget).0;
    MemoryOrders {
        governing,
        card: rules.card.unwrap_or(0),
        has_siblings: rules.has_siblings,
        is_capped: cap.is_some(),
        total,
        limit: total,
        plain: MOST_PLAIN.min(rules.budget / 64).0.min(total / 8),
        spare: (rules.capacity - rules.budget).0,
        ..MemoryOrders::default()
    }
}

/// A daemon that has just started knows too little to give anything out until its tenants' gates have found it.
pub fn is_recovering(tenants: &Tenants, now: Nanos) -> bool {
    let earlier =
        || tenants.all().filter(|it| it.record.demand.is_counted && it.loaded.is_zero() && !it.leaving);
    let is_missing =
        |it: &Tenant| it.is_counted() && it.holdings.shares.is_empty() && !it.record.observed.is_zero();
    let is_returning = |it: &Tenant| {
        let is_silent = |share: &Share| {
            !share.has_reported() && share.process.is_none_or(|process| !it.stopped.contains(&process))
        };
        it.is_counted() && it.holdings.shares.values().any(is_silent)
    };
    now < SETTLING && earlier().next().is_some()
        || now < LONGEST_RECOVERY && earlier().any(is_missing)
        || now < LONGEST_RETURN && earlier().any(is_returning)
}

/// Does all that the gates' reports call for, and returns when to be called again.
pub fn tend(tenants: &mut Tenants, accounts: &Accounts, is_sampled: bool, cx: &mut Context) -> Nanos {
    let limit = accounts.limit(&cx.rules);
    let mut wake = swapping::advance(tenants, limit, cx);
    if is_recovering(tenants, cx.now) {
        wake = [SETTLING, LONGEST_RECOVERY, LONGEST_RETURN]
            .into_iter()
            .filter(|&it| it > cx.now)
            .fold(wake, Nanos::min);
    } else {
        let asked = |it: &Tenant| it.record.charge().max(it.holdings.asked.unwrap_or_default());
        let mut free = limit - tenants.all().map(asked).sum();
        for tenant in
            tenants.all_mut().filter(|it| it.is_counted() && it.is_declared() && !it.is_swapping_or_loading())
        {
            wake = wake.min(allowances::serve(tenant, &mut free, cx));
        }
        for id in tenants.ids() {
            wake = wake.min(suspect_a_call(&mut tenants[id], cx.now));
            let borrowed =
                if tenants[id].may_borrow() { swapping::borrowed(tenants, id) } else { Bytes::ZERO };
            tell_governor(&mut tenants[id], borrowed, is_sampled, cx);
            steering::renew(&mut tenants[id], cx);
        }
    }
    host_plan::share_out(tenants, cx.rules.host_budget - cx.host_elsewhere, limit);
    // What can move changes with every allocation, but matters only when somebody wants room.
    if is_sampled || tenants.all().any(|it| !it.is_running() || it.holdings.asked.is_some()) {
        tenants.all_mut().filter(|it| it.record.demand.is_counted).for_each(|it| it.revise(cx));
    }
    tell_gates(tenants, accounts, cx);
    wake
}

/// A call that nobody saw would block for as long as its process stayed suspended. So a tenant that can make one is
/// taken to have work after the longest that it may wait. Returns when that is.
fn suspect_a_call(tenant: &mut Tenant, now: Nanos) -> Nanos {
    let is_suspended = tenant.record.frozen.is_some() && !tenant.record.reserved;
    let holdings = &mut tenant.holdings;
    if !is_suspended || !holdings.has_unseen_calls || holdings.has_called {
        holdings.suspended_since = None;
        return Nanos::MAX;
    }
    let usual = VramTerms::usual_max_wait();
    let due = *holdings.suspended_since.get_or_insert(now)
        + tenant.record.demand.max_wait.unwrap_or(usual).min(usual);
    holdings.has_called = now >= due;
    if holdings.has_called { Nanos::MAX } else { due }
}

fn tell_governor(tenant: &mut Tenant, borrowed: Bytes, is_sampled: bool, cx: &mut Context) {
    if !tenant.record.demand.is_counted || !tenant.is_declared() || tenant.leaving {
        return;
    }
    if tenant.is_counted() && tenant.swap().is_none() {
        if !tenant.record.reserved {
            let is_sure = tenant.holdings.is_sure();
            let most = tenant.holdings.most(Share::bound) - borrowed;
            tenant.observe(if is_sure { most } else { most.min(tenant.record.short_of_all()) }, cx);
        } else if is_sampled {
            tenant.observe(tenant.holdings.footprint(Share::on_card), cx);
        }
    }
    let is_kept_waiting = !tenant.is_running() || tenant.waiting.is_some();
    tenant.holdings.note_wait(is_kept_waiting, cx.now);
    let busy = tenant.holdings.is_busy() || tenant.leases.are_wanted();
    if tenant.holdings.told_busy.is_none_or(|(told, _)| told != busy) {
        tenant.holdings.told_busy = Some((busy, cx.now));
        cx.events.push(Event::Activity { tenant: tenant.key.id, busy });
    }
    if tenant.holdings.shares.values().any(Share::needs_sample) {
        cx.sampling.hurry();
    }
}

fn tell_gates(tenants: &mut Tenants, accounts: &Accounts, cx: &mut Context) {
    let limit = accounts.limit(&cx.rules);
    let holders: Vec<_> = tenants.all().filter(|it| !it.record.charge().is_zero()).map(Holder::of).collect();
    let unused = |it: &Tenant| it.record.charge() - it.record.observed;
    let all_unused = tenants.all().map(unused).sum::<Bytes>();
    for tenant in tenants.all_mut().filter(|it| !it.holdings.shares.is_empty()) {
        let obtainable = || limit - holders.iter().map(|holder| holder.keeps_from(tenant)).sum();
        let most = tenant.record.demand.cap.unwrap_or_else(obtainable);
        let spare = cx.rules.capacity - accounts.outsiders - limit + (all_unused - unused(tenant));
        let footprint = tenant.holdings.footprint(Share::size);
        let part = (most - tenant.holdings.footprint(Share::bound).max(footprint))
            / tenant.holdings.shares.len() as u64;
        for (&client, share) in &mut tenant.holdings.shares {
            share.orders.limit = (most - (footprint - share.size())).0;
            (share.orders.spare, share.orders.lone_limit) =
                (spare.0, (share.bound().max(share.size()) + part).0);
            cx.orders.extend(share.take_orders().map(|orders| Order::Memory(client, orders)));
        }
    }
}

/// A tenant that holds memory, as far as others can ever have it.
struct Holder {
    id: TenantId,
    charge: Bytes,
    stays: Bytes,
    /// The highest priority that it never yields to, if it is never idle.
    outranks: Option<i32>,
}

impl Holder {
    fn of(tenant: &Tenant) -> Self {
        let (charge, terms) = (tenant.record.charge(), &tenant.told_terms);
        let is_never_idle = terms.yield_after == Some(Nanos::MAX) || tenant.has_deadline();
        let outranks = (is_never_idle && tenant.is_resident()).then_some(tenant.record.priority);
        Self { id: tenant.key.id, charge, stays: if terms.pinned { charge } else { terms.stays }, outranks }
    }

    fn keeps_from(&self, asker: &Tenant) -> Bytes {
        match () {
            () if self.id == asker.key.id => Bytes::ZERO,
            () if !asker.record.may_evict || self.outranks >= Some(asker.record.priority) => self.charge,
            () => self.stays,
        }
    }
}
