//! What a scenario asks of the card.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_core::{
    Action, Bytes, Cut, Demand, Kernel, Nanos, Setup, Sms, SplitMode, TenantSetup, Workload, policy,
};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::waits;

/// The partitions, streams, processes and work that `spec` needs.
pub fn setup(spec: &Spec) -> Setup {
    let policy = policy::of(spec.policy);
    let ranks: Vec<_> = spec.tenants.iter().map(|it| (it.deadline.is_some(), it.priority)).collect();
    let mut stream_priorities = policy.stream_priorities(&ranks);
    if spec.mps && stream_priorities.iter().all(|&it| it == 0) {
        stream_priorities = client_priorities(spec);
    }
    let has_promises = spec.tenants.iter().any(|it| it.deadline.is_some() || it.floor.is_some());
    let (one_lane, sharing_the_rest) =
        (is_one_lane(spec), spec.tenants.iter().filter(|it| it.sms == Sms::Rest).count());
    let beside = runs_beside(spec);
    let in_one_lane = spec.tenants.iter().filter(|it| !beside(it)).count();
    let takes_turns = |tenant: &TenantSpec| {
        let lane_mates = if beside(tenant) {
            1
        } else if one_lane {
            in_one_lane
        } else if tenant.sms == Sms::Rest {
            sharing_the_rest
        } else {
            1
        };
        policy.keeps_promises() && has_promises && (lane_mates > 1 || tenant.cut == Cut::Blocks)
    };
    let tenant_setup = |((tenant, process), stream_priority): ((&TenantSpec, u32), u32)| {
        let mut work = match &tenant.llm {
            Some(llm) => llm.steps(),
            None if takes_turns(tenant) => waits::cut(spec, tenant),
            None => (*tenant.work).clone(),
        };
        if spec.mps && tenant.sms != Sms::All {
            size_to_limit(&mut work);
        }
        TenantSetup {
            name: tenant.name.clone(),
            work,
            // With nobody to take turns with, a job is launched as its program would launch it,
            // and its progress is seen kernel by kernel.
            cut: if takes_turns(tenant) && tenant.llm.is_none() { tenant.cut } else { Cut::Kernels },
            sms: tenant.sms,
            process,
            stream_priority,
            load_time: tenant.vram.load_time,
            swap_time_per_gib: swap_time(spec, Bytes::gib(1)),
        }
    };
    Setup {
        tenants: spec.tenants.iter().zip(processes(spec)).zip(stream_priorities).map(tenant_setup).collect(),
        split: if spec.mps { SplitMode::default() } else { spec.split },
        mps: spec.mps,
    }
}

/// A client of MPS sees only the SMs of its limit, so its libraries size their grids to those.
fn size_to_limit(work: &mut Workload) {
    for op in &mut work.ops {
        if let Action::Kernel(Kernel { demand: Demand::Traced { persistent, fixed_tiles, .. }, .. }) =
            &mut op.action
        {
            *persistent |= *fixed_tiles;
        }
    }
}

/// How long `bytes` take over the host link, in its slower direction.
pub(super) fn swap_time(spec: &Spec, bytes: Bytes) -> Nanos {
    let link = &spec.profile.host_link;
    Nanos((bytes.0 as f64 / link.to_card_gb_s.min(*link.to_host_gb_s)) as u64)
}

/// MPS has two priorities, each for a whole process. One with no foreground gets the lower.
fn client_priorities(spec: &Spec) -> Vec<u32> {
    let urgent: BTreeSet<_> =
        spec.tenants.iter().filter(|it| it.deadline.is_some()).map(|it| &it.process).collect();
    spec.tenants.iter().map(|it| u32::from(urgent.contains(&it.process))).collect()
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
    spec.tenants.iter().any(works_on_whole_card) || spec.is_time_sliced() || has_overlapping_limits(spec)
}

/// Tells the tenants that take no turns although others can use their SMs. As under `serve --mps`, those are the
/// backgrounds with a limit, unless there is a floor, which only turns keep.
pub(crate) fn runs_beside(spec: &Spec) -> impl Fn(&TenantSpec) -> bool + use<> {
    let is_possible = spec.mps
        && policy::of(spec.policy).keeps_promises()
        && spec.tenants.iter().all(|it| it.floor.is_none())
        && is_one_lane(spec);
    move |tenant| is_possible && tenant.deadline.is_none() && tenant.sms != Sms::All
}

pub(super) fn has_overlapping_limits(spec: &Spec) -> bool {
    spec.mps && spec.partitioning().is_ok_and(|cut| cut.overlaps())
}

/// A tenant with no arrivals only holds memory, and is in nobody's way.
pub(super) fn works_on_whole_card(tenant: &TenantSpec) -> bool {
    tenant.sms == Sms::All && !matches!(&tenant.arrivals, Arrivals::At(jobs) if jobs.is_empty())
}
