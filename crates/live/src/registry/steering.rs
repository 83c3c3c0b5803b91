//! The operator's orders about one tenant.

use cotenant_core::Event;

use super::context::Context;
use super::tenant::Tenant;
use crate::system::socket::Peer;
use crate::wire::Action;

/// Returns what to tell the operator, or why it cannot be done.
pub fn steer(tenant: &mut Tenant, peer: Peer, action: Action, cx: &mut Context) -> Result<String, String> {
    let (id, name) = (tenant.key.id, tenant.record.name.clone());
    if ![0, cx.rules.user, tenant.record.tree.user].contains(&peer.user) {
        return Err(format!("{name} belongs to another user"));
    }
    let (event, news) = match action {
        Action::Priority(priority) => {
            (tenant.record.priority, cx.unsaved) = (priority, true);
            (Event::Reprioritised { tenant: id, priority }, format!("has priority {priority}"))
        }
        _ if tenant.is_new => return Err(format!("{name} has yet to be admitted")),
        Action::Wake => {
            lift(tenant, cx);
            (
                Event::Wake { tenant: id },
                if tenant.is_running() { "is on the card" } else { "returns as soon as there is room" }
                    .into(),
            )
        }
        Action::Evict => order_out(tenant, cx)?,
    };
    cx.events.push(event);
    cx.say(format!("{name} {news}, by the operator's order"));
    Ok(format!("{name} {news}"))
}

/// Carries out an earlier daemon's order to evict, if that was cut short or the tenant has come back by itself.
pub fn renew(tenant: &mut Tenant, cx: &mut Context) {
    if !tenant.has_earlier_order || !tenant.is_declared() || tenant.is_counted() && !tenant.holdings.is_sure()
    {
        return;
    }
    tenant.has_earlier_order = false;
    let is_on_card = tenant.record.reserved || tenant.is_counted() && !tenant.holdings.movable().is_zero();
    if tenant.record.awaits_waking && is_on_card && !tenant.leaving {
        let event = order_out(tenant, cx).map(|(event, _)| event).unwrap_or_else(|_| {
            lift(tenant, cx);
            Event::Wake { tenant: tenant.key.id }
        });
        cx.events.push(event);
    }
}

/// The tenant no longer waits to be woken.
pub fn lift(tenant: &mut Tenant, cx: &mut Context) {
    (tenant.is_kept_out, tenant.record.awaits_waking, cx.unsaved) = (false, false, true);
}

fn order_out(tenant: &mut Tenant, cx: &mut Context) -> Result<(Event, String), String> {
    tenant.revise(cx);
    let (id, name) = (tenant.key.id, &tenant.record.name);
    if let Some(why) = tenant.why_it_stays() {
        return Err(format!("{name} is pinned: {why}"));
    }
    if let Some(why) = tenant.unsuspendable.as_ref().filter(|_| tenant.told_terms.movable.is_zero()) {
        return Err(format!("{name} has no memory to swap, and cannot be suspended: {why}"));
    }
    let until_woken = tenant.record.awaits_waking || tenant.idle_since().is_none();
    (tenant.is_kept_out, tenant.record.awaits_waking, cx.unsaved) = (until_woken, until_woken, true);
    // Its gates open, so that the job in flight can end.
    tenant.draining = tenant.draining.or(tenant.is_resident().then_some(id));
    let until = if until_woken { "it is woken" } else { "it has work" };
    Ok((Event::Evict { tenant: id }, format!("is evicted until {until}")))
}
