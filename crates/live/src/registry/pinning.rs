//! Which tenants cannot be evicted, and why.

use std::collections::BTreeMap;

use cotenant_core::TenantId;

use super::context::{Context, Rules};
use super::tenant::{Phase, Tenant};
use super::tenants::Tenants;
use crate::ask::Eviction;
use crate::system::process::Process;

/// Brings every tenant's reason up to date, and tells the governor of those that gain or lose one.
pub fn review(tenants: &mut Tenants, cx: &mut Context) {
    let mut in_process: BTreeMap<Process, u32> = BTreeMap::new();
    // An outer `exec` waits for an inner one, so the inner one would wait for, or end, what it depends on.
    let mut depended_on: BTreeMap<TenantId, String> = BTreeMap::new();
    for tenant in tenants.all().filter(|tenant| !tenant.leaving) {
        *in_process.entry(tenant.record.tree.root).or_default() += 1;
        if matches!(tenant.phase, Phase::Asking { .. } | Phase::Absent) {
            let why =
                |outer: &Tenant| (outer.key.id, format!("{} runs inside it, and waits", tenant.record.name));
            depended_on.extend(tenants.ancestors(tenant).filter(|outer| outer.is_running()).map(why));
        }
    }
    for tenant in tenants.all_mut() {
        let shares_process = in_process.get(&tenant.record.tree.root) > Some(&1);
        let reason = own_reason(tenant, shares_process, &cx.rules);
        let (unsuspendable, reason) = if tenant.record.swaps() { (reason, None) } else { (None, reason) };
        let reason = reason.or(depended_on.remove(&tenant.key.id));
        let before = [&tenant.pinned, &tenant.unsuspendable].map(Option::is_some);
        (tenant.pinned, tenant.unsuspendable) = (reason, unsuspendable);
        if before != [&tenant.pinned, &tenant.unsuspendable].map(Option::is_some) {
            tenant.revise(cx);
        }
    }
}

/// Why the tenant's method of eviction cannot be used.
fn own_reason(tenant: &Tenant, shares_process: bool, rules: &Rules) -> Option<String> {
    let tree = &tenant.record.tree;
    match tenant.record.eviction {
        Eviction::Never => Some("it asked to be".into()),
        Eviction::Unload => tenant.unloader().is_none().then(|| "nothing is connected to unload it".into()),
        _ if rules.user != 0 && rules.user != tree.user => Some("the daemon runs as another user".into()),
        Eviction::Terminate => None,
        _ if tenant.record.mps => {
            Some("the driver cannot suspend a client of MPS; use --unload or --terminate".into())
        }
        _ if tenant.record.is_on_several => Some(
            "it is on several cards, and a suspension would take them all; use --unload or --terminate"
                .into(),
        ),
        Eviction::Suspend | Eviction::Swap => match (&rules.no_suspension, &tenant.obstacle) {
            (Some(why), _) => Some(format!("it cannot be suspended: {why}")),
            (_, Some((process, why))) if tree.contains(*process) => Some(why.clone()),
            _ => shares_process.then(|| "it shares its process with another tenant".into()),
        },
    }
}
