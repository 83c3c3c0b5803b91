//! Answering a tenant's gates: from its charge where that has room, and otherwise by asking the governor for more.
//!
//! While a tenant has its reservation, each of its processes may have all that it has allocated on the card, and
//! their allowances together stay within that reservation.

use cotenant_core::{Bytes, Event, Nanos};
use cotenant_gate::Question;

use super::context::Context;
use super::holdings::{Holdings, SETTLING};
use super::messages::ClientId;
use super::share::Share;
use super::tenant::Tenant;

/// The room that is made for a new context, until it can be measured.
pub const CONTEXT: Bytes = Bytes::mib(512);

/// The last of a reservation is given only after a new look at the card, since the program has loaded code meanwhile.
const LAST: Bytes = Bytes::mib(256);

/// What is asked for beyond the need, where nobody has to make way for it, so that the next allocations need not ask.
fn slack(needed: Bytes, free: Bytes) -> Bytes {
    (needed / 8).clamp(Bytes::mib(64), Bytes::mib(1024)).min(free / 2)
}

/// What a question adds to the tenant's footprint: in allocations, and for a context.
fn growth(share: &Share) -> (Bytes, Bytes) {
    let report = share.report();
    let is_for_context = report.question == Question::Context && !share.awaits_context;
    (Bytes(report.wants) - share.claim(), if is_for_context { CONTEXT } else { Bytes::ZERO })
}

/// `free` is what nobody is charged for. Returns when to be called again.
pub fn serve(tenant: &mut Tenant, free: &mut Bytes, cx: &mut Context) -> Nanos {
    let cap = tenant.record.demand.cap;
    let least = tenant.holdings.footprint(Share::claim).min(cx.rules.budget).max(cap.unwrap_or_default());
    let is_settled = cx.now >= tenant.holdings.settles;
    if tenant.record.reserved {
        let requested = tenant.record.requested.max(least);
        fit(&mut tenant.holdings, requested, is_settled && cap.is_none());
        let taken = tenant.holdings.footprint(Share::bound).min(requested);
        tenant.resize(if is_settled { least.max(taken) } else { requested }, cx);
    } else {
        tenant.resize(if is_settled { least } else { least.max(tenant.record.requested) }, cx);
        for share in tenant.holdings.shares.values_mut().filter(|it| it.is_known()) {
            // More than that was lent to it, so that it can come back.
            share.allow(share.allowance().min(share.size()));
        }
    }
    let mut wanted = None;
    while let Some(asker) = tenant.holdings.asker().filter(|_| wanted.is_none()) {
        wanted = decide(tenant, asker, cx.now);
    }
    ask(tenant, wanted.filter(|&it| it > tenant.record.requested), free, cx);
    if is_settled { Nanos::MAX } else { tenant.holdings.settles }
}

/// Gives each process room for what it has, and takes back the rest if it does not fit in `requested`. It `trims`
/// what has not been used of late.
fn fit(holdings: &mut Holdings, requested: Bytes, trims: bool) {
    let is_over = holdings.footprint(|it| it.allowance().max(it.claim())) > requested;
    for share in holdings.shares.values_mut().filter(|it| it.is_known()) {
        let kept = match () {
            () if is_over => Bytes::ZERO,
            () if trims => share.allowance().min(Bytes(share.report().recent)),
            () => share.allowance(),
        };
        share.allow(kept.max(share.claim()));
    }
}

/// Answers one question, or returns the footprint that it has to wait for.
fn decide(tenant: &mut Tenant, asker: ClientId, now: Nanos) -> Option<Bytes> {
    let (record, holdings) = (&tenant.record, &mut tenant.holdings);
    let (present, (allocation, context)) =
        (holdings.footprint(Share::claim), growth(&holdings.shares[&asker]));
    // A context is never refused for a guess at its size.
    let context = context.min(record.demand.cap.map_or(context, |cap| cap - present));
    let needed = present + allocation + context;
    let others = holdings.footprint(Share::bound) - holdings.shares[&asker].bound();
    let is_alone = holdings.shares.len() == 1;
    let share = holdings.shares.get_mut(&asker)?;
    let last = record.demand.cap.map_or(Bytes::ZERO, |cap| LAST.min(cap / 4));
    let passes = |margin| !allocation.is_zero() && record.demand.cap.is_some_and(|cap| needed + margin > cap);
    if passes(Bytes::ZERO) || passes(last) && !share.is_fresh() {
        share.refuse();
        return None;
    }
    let (wants, room) = (share.claim() + allocation, record.requested - others - context);
    let grows = needed > present;
    if !record.reserved || grows && needed > record.requested {
        return Some(needed);
    }
    if grows && (room < wants || record.requested < others + context) {
        // The room is with its other processes, which must first hear that it no longer is.
        fit(holdings, Bytes::ZERO, true);
        return Some(needed);
    }
    let room = if passes(last) { room } else { room - last };
    share.allow(if is_alone { room.max(wants) } else { wants + slack(wants, room - wants) });
    share.answer();
    share.unseen += context;
    share.awaits_context |= !context.is_zero();
    holdings.settles = now + SETTLING;
    None
}

/// Has the governor know what footprint is `wanted` beyond the present one, if any.
fn ask(tenant: &mut Tenant, wanted: Option<Bytes>, free: &mut Bytes, cx: &mut Context) {
    let (requested, asked) = (tenant.record.requested, &mut tenant.holdings.asked);
    let bytes = match (wanted, *asked) {
        (None, Some(_)) => {
            tenant.waiting = None;
            requested
        }
        (Some(needed), asked) if asked.is_none_or(|it| it < needed) => {
            *free -= needed - tenant.record.charge();
            let slack = slack(needed, *free);
            *free -= slack;
            needed + slack
        }
        _ => return,
    };
    *asked = wanted.map(|_| bytes);
    cx.events.push(Event::Asked { tenant: tenant.key.id, bytes });
}
