//! What a scenario asks of the card.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_core::{Cut, Policy, Setup, TenantSetup};
use cotenant_scenario::{Spec, TenantSpec};

/// Cards from sm80 on have six stream priorities.
const HIGHEST_STREAM_PRIORITY: usize = 5;

/// The partitions, streams, processes and work that `spec` needs.
pub fn setup(spec: &Spec) -> Setup {
    let ranks: BTreeSet<_> = spec.tenants.iter().map(rank).collect();
    let mut processes = BTreeMap::new();
    let tenant_setup = |tenant: &TenantSpec| {
        let next_process = processes.len() as u32;
        TenantSetup {
            name: tenant.name.clone(),
            work: (*tenant.work).clone(),
            // Without slices a job is launched as its program would launch it.
            cut: if spec.policy == Policy::Sliced { tenant.cut } else { Cut::Kernels },
            sms: tenant.sms,
            process: *processes.entry(tenant.process.clone()).or_insert(next_process),
            stream_priority: match spec.policy {
                Policy::Sliced => u32::from(tenant.deadline.is_some()),
                Policy::Priority => {
                    // With more ranks than levels, the least urgent tenants share the lowest.
                    let crowded = ranks.len().saturating_sub(HIGHEST_STREAM_PRIORITY + 1);
                    ranks.range(..rank(tenant)).count().saturating_sub(crowded) as u32
                }
                _ => 0,
            },
            load_time: tenant.vram.load_time,
        }
    };
    Setup { tenants: spec.tenants.iter().map(tenant_setup).collect(), split: spec.split }
}

fn rank(tenant: &TenantSpec) -> (bool, i32) {
    (tenant.deadline.is_some(), tenant.priority)
}
