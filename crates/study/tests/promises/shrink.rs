//! Makes a failing scenario as small as it can be while it still fails.

use cotenant_core::{Bytes, Config, Cut, Nanos, Queue, Ratio, Sms, Timeouts, VramTerms};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

/// Takes simplifications that keep `fails` true until none is left.
pub fn shrink(mut spec: Spec, fails: impl Fn(&Spec) -> bool) -> Spec {
    while let Some(simpler) =
        simplifications(&spec).into_iter().find(|simpler| *simpler != spec && fails(simpler))
    {
        spec = simpler;
    }
    spec
}

fn simplifications(spec: &Spec) -> Vec<Spec> {
    let changed = |change: &dyn Fn(&mut Spec)| {
        let mut spec = spec.clone();
        change(&mut spec);
        spec
    };
    let tenants = 0..spec.tenants.len();
    let fewer_tenants =
        tenants.clone().filter(|_| spec.tenants.len() > 1).map(|at| changed(&|it| remove_tenant(it, at)));
    let fewer_faults = (0..spec.faults.len()).map(|at| changed(&|it| _ = it.faults.remove(at)));
    let plainer = OF_THE_RUN.iter().map(|change| changed(change));
    let plainer_tenants =
        tenants.flat_map(|at| OF_A_TENANT.map(|change| changed(&|it| change(&mut it.tenants[at]))));
    fewer_tenants.chain(fewer_faults).chain(plainer).chain(plainer_tenants).collect()
}

fn remove_tenant(spec: &mut Spec, position: usize) {
    spec.tenants.remove(position);
    spec.faults.retain(|fault| fault.tenant != Some(position));
    for tenant in spec.faults.iter_mut().filter_map(|fault| fault.tenant.as_mut()) {
        *tenant -= usize::from(*tenant > position);
    }
}

const OF_THE_RUN: [fn(&mut Spec); 7] = [
    |spec| spec.mps &= spec.tenants.iter().any(|it| it.sms != Sms::All),
    |spec| {
        let starts = spec.tenants.iter().map(|it| it.joins).chain(spec.faults.iter().map(|it| it.from));
        let shortest = starts.max().unwrap_or_default() + Nanos::millis(1);
        spec.duration = Nanos::millis(spec.duration.0 / 1_500_000).max(shortest).min(spec.duration);
    },
    |spec| spec.slice = Config::SLICE,
    |spec| spec.timeouts = Timeouts::default(),
    |spec| spec.max_tenants = Spec::MAX_TENANTS,
    |spec| spec.tenants.iter_mut().for_each(|tenant| tenant.sms = Sms::All),
    |spec| spec.tenants.iter_mut().for_each(|tenant| tenant.process = None),
];

const OF_A_TENANT: [fn(&mut TenantSpec); 11] = [
    |tenant| tenant.vram = VramTerms::default(),
    |tenant| tenant.vram = VramTerms { bytes: tenant.vram.bytes, ..VramTerms::default() },
    |tenant| tenant.vram.bytes = Bytes::ZERO,
    |tenant| tenant.joins = Nanos::ZERO,
    |tenant| tenant.leaves = None,
    |tenant| tenant.floor = None,
    |tenant| tenant.priority = 0,
    |tenant| tenant.queue = Queue::default(),
    |tenant| tenant.cut = Cut::default(),
    |tenant| tenant.estimate_factor = Ratio::ONE,
    |tenant| {
        if let Arrivals::Every { jitter, .. } = &mut tenant.arrivals {
            *jitter = Nanos::ZERO;
        }
    },
];
