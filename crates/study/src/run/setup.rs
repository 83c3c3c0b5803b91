//! What a scenario asks of the card.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_core::{Cut, Policy, Setup, Sms, TenantSetup};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::waits;

/// Cards from sm80 on have six stream priorities.
const HIGHEST_STREAM_PRIORITY: usize = 5;

/// The partitions, streams, processes and work that `spec` needs.
pub fn setup(spec: &Spec) -> Setup {
    let ranks: BTreeSet<_> = spec.tenants.iter().map(rank).collect();
    let (one_lane, sharing_the_rest) =
        (is_one_lane(spec), spec.tenants.iter().filter(|it| it.sms == Sms::Rest).count());
    let takes_turns = |tenant: &TenantSpec| {
        let lane_mates = if one_lane {
            spec.tenants.len()
        } else if tenant.sms == Sms::Rest {
            sharing_the_rest
        } else {
            1
        };
        spec.policy == Policy::Sliced && (lane_mates > 1 || tenant.cut == Cut::Blocks)
    };
    let tenant_setup = |(tenant, process): (&TenantSpec, u32)| {
        TenantSetup {
            name: tenant.name.clone(),
            work: if takes_turns(tenant) { waits::cut(spec, tenant) } else { (*tenant.work).clone() },
            // With nobody to take turns with, a job is launched as its program would launch it,
            // and its progress is seen kernel by kernel.
            cut: if takes_turns(tenant) { tenant.cut } else { Cut::Kernels },
            sms: tenant.sms,
            process,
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
    Setup { tenants: spec.tenants.iter().zip(processes(spec)).map(tenant_setup).collect(), split: spec.split }
}

/// Each tenant's process, numbered in the order of first mention.
pub(super) fn processes(spec: &Spec) -> Vec<u32> {
    let mut numbers = BTreeMap::new();
    let number = |tenant: &TenantSpec| {
        let next = numbers.len() as u32;
        *numbers.entry(tenant.process.clone()).or_insert(next)
    };
    spec.tenants.iter().map(number).collect()
}

/// The whole card overlaps every partition, and the driver runs one process at a time.
pub(crate) fn is_one_lane(spec: &Spec) -> bool {
    spec.tenants.iter().any(works_on_whole_card) || spec.has_several_processes()
}

/// A tenant with no arrivals only holds memory, and is in nobody's way.
pub(super) fn works_on_whole_card(tenant: &TenantSpec) -> bool {
    tenant.sms == Sms::All && !matches!(&tenant.arrivals, Arrivals::At(jobs) if jobs.is_empty())
}

fn rank(tenant: &TenantSpec) -> (bool, i32) {
    (tenant.deadline.is_some(), tenant.priority)
}
