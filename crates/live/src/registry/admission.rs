//! A tenant's way in: from a client's `join` until the governor has heard of it, or it is turned away.

use cotenant_core::{Bytes, Nanos, Refusal, TenantId, VramTerms};

use super::context::{Context, Preset, Rules};
use super::messages::Order;
use super::sampling::HOLD;
use super::tenant::{Phase, Tenant};
use super::tenants::Tenants;
use super::{demand, mps};
use crate::ask::Eviction;
use crate::books::{Demand, Frozen, Record};
use crate::system::process::Process;
use crate::system::process_tree::Tree;
use crate::system::socket::Peer;
use crate::wire::{Join, Reply};

/// How many requests may be on their way to being refused, beyond the tenants that the governor allows.
const OVERFLOW: usize = 4096;
/// For a tenant whose work cannot be seen, so that two such cannot swap on every request.
const MIN_RESIDENCY: Nanos = Nanos::seconds(5);

/// The tenant that `join` makes, or that it speaks for again.
pub fn join(tenants: &mut Tenants, peer: Peer, join: &Join, cx: &mut Context) -> Result<TenantId, String> {
    join.ask.check().map_err(|error| error.to_string())?;
    let root = peer.process.ok_or(
        "the daemon cannot see this process: it has ended, or the daemon is not in its PID namespace or an outer one",
    )?;
    if let Some(id) = returning(tenants, root, join) {
        return Ok(id);
    }
    if tenants.all().count() >= (cx.rules.max_tenants as usize + OVERFLOW).min(TenantId::LIMIT as usize) {
        return Err("too many tenants are asking at once".into());
    }
    cx.sampling.hurry();
    let tree = Tree { container: join.container, ..Tree::new(root, peer.user, join.mark.clone()) };
    let record = record(tree, join, &cx.rules);
    Ok(tenants.add(record, cx.now, join.running))
}

/// A client whose daemon was killed cannot know whether it had been entered in the books.
pub fn returning(tenants: &Tenants, root: Process, join: &Join) -> Option<TenantId> {
    let is_returning = |tenant: &&Tenant| {
        let is_its_own = tenant.record.tree.root == root && tenant.record.name == join.ask.name;
        let is_spoken_for = tenant.clients.iter().any(|client| client.joined);
        is_its_own && !tenant.leaving && tenant.notice_given.is_none() && (join.running || !is_spoken_for)
    };
    tenants.all().find(is_returning).map(|tenant| tenant.key.id)
}

fn record(tree: Tree, join: &Join, rules: &Rules) -> Record {
    let ask = &join.ask;
    let Preset { priority, vram, timing, sms } = rules.presets.get(&ask.name).cloned().unwrap_or_default();
    let requested = ask.vram.unwrap_or(vram.bytes);
    let mps = mps::is_client(join, tree.user, rules);
    // The books that would say whether it was suspended are lost, so it is resumed to be sure.
    let may_be_frozen = join.running && !mps && rules.no_suspension.is_none();
    let usual = if ask.timing.is_some() { Eviction::Swap } else { Eviction::Suspend };
    let min_residency = Some(vram.min_residency).filter(|it| !it.is_zero()).or(rules.min_residency);
    let demand = Demand {
        cap: Some(requested).filter(|it| !it.is_zero()),
        yield_after: ask.yield_after.or(vram.yield_after),
        max_wait: ask.max_wait.or(Some(vram.max_wait).filter(|&it| it != VramTerms::usual_max_wait())),
        has_usual_residency: min_residency.is_none(),
        ..Demand::default()
    };
    Record {
        name: ask.name.clone(),
        tree,
        parent: None,
        supervised: join.supervisor,
        priority: ask.priority.unwrap_or(priority),
        eviction: ask.eviction.unwrap_or(if vram.pinned { Eviction::Never } else { usual }),
        may_evict: ask.may_evict.unwrap_or(vram.may_evict),
        min_residency: min_residency.unwrap_or(MIN_RESIDENCY),
        requested,
        reserved: join.running,
        observed: Bytes::ZERO,
        frozen: may_be_frozen.then(|| Frozen { stopped_before: Vec::new(), bytes: requested }),
        timing: ask.timing.map(|asked| asked.or(timing)),
        mps,
        demand,
        sms: ask.sms.or(sms).filter(|_| mps || !join.running),
        is_on_several: false,
        is_guest: false,
        awaits_waking: false,
    }
}

/// Until it is admitted, a tenant's first process counts as part of the one that started it.
pub fn find_parents(tenants: &mut Tenants) {
    for id in tenants.ids() {
        let root = tenants[id].record.tree.root;
        let has_started_it =
            |outer: &&Record| outer.supervised && outer.tree.root != root && outer.tree.contains(root);
        if !tenants[id].admitted {
            let parent = tenants.all().map(|outer| &outer.record).find(has_started_it);
            tenants[id].record.parent = parent.map(|outer| outer.tree.root);
        }
    }
}

/// Why a request could only wait for ever: the tenants that it runs inside last as long as it does.
pub fn deadlock(tenants: &Tenants, tenant: &Tenant, budget: Bytes) -> Option<String> {
    let outer = tenants.ancestors(tenant).next().filter(|_| tenant.is_new && !tenant.leaving)?;
    let taken: Bytes = tenants.ancestors(tenant).map(|outer| outer.record.charge()).sum();
    let (asked, name) = (tenant.record.requested, &outer.record.name);
    (asked <= budget && asked + taken > budget).then(|| {
        format!(
            "{asked} can never fit: it was started inside {name}, and only {} of the budget is left until it \
             ends; reserve less for one of them, or start it outside {name}",
            budget - taken
        )
    })
}

/// Whether the governor may hear of the tenant, after a sample begun at `begun`.
pub fn is_ready(tenants: &Tenants, tenant: &Tenant, begun: Nanos, now: Nanos) -> bool {
    let Phase::Asking { since } = tenant.phase else { return false };
    // The governor should not turn it away, or evict for it, on account of one that is as good as gone.
    let is_going = |other: &Tenant| match other.leaving {
        true => other.record.name == tenant.record.name,
        false => other.missing.is_some(),
    };
    let is_clear = !demand::is_recovering(tenants, now) && !tenants.all().any(is_going);
    begun >= since && (tenant.admitted || now - since >= HOLD || is_clear)
}

pub fn introduce(tenant: &mut Tenant, cx: &mut Context) {
    tenant.phase = if tenant.record.reserved { Phase::Resident } else { Phase::Absent };
    tenant.declare(tenant.terms(&cx.rules), cx);
    if tenant.admitted {
        if tenant.is_new {
            cx.say(format!("{} has begun to use this card too", tenant.record.name));
        } else {
            cx.say(format!("{} is recovered ({})", tenant.record.name, tenant.state()));
            tenant.clients.iter().for_each(|client| tenant.welcome(client.id, cx));
        }
        cx.unsaved = true;
        cx.sampling.hurry();
    } else if cx.rules.observe {
        tenant.admit(cx);
    }
}

pub fn explain(refusal: Refusal, tenant: &Tenant, rules: &Rules) -> String {
    let (asked, budget) = (tenant.record.requested, rules.budget);
    match refusal {
        Refusal::DuplicateName => "a tenant of that name is already present".into(),
        Refusal::TooManyTenants => format!("the limit of {} tenants is reached", rules.max_tenants),
        Refusal::TooLarge => format!("{asked} can never fit: it is more than the whole budget of {budget}"),
        Refusal::TimedOut => "it waited too long".into(),
    }
}

/// Under `--observe` its clients stay connected, and belong to no tenant.
pub fn refuse(tenant: &mut Tenant, why: &str, cx: &mut Context) {
    let is = if cx.rules.observe { "would be" } else { "is" };
    let reason = format!("{} {is} refused: {why}", tenant.record.name);
    cx.say(&reason);
    cx.refusals += 1;
    if cx.rules.observe {
        tenant.admit(cx);
    }
    for client in tenant.clients.drain(..).filter(|_| !cx.rules.observe) {
        cx.orders.push(Order::Dismiss(client.id, Reply::Refused { reason: reason.clone() }));
    }
    cx.unsaved |= std::mem::take(&mut tenant.admitted);
}
