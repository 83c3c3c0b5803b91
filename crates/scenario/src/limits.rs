//! The limits on a scenario, and an estimate of the work that it asks of the simulator.

use cotenant_core::{Action, Bytes, Config, Cut, Demand, Math, Nanos, Op, Policy};

use crate::{Arrivals, Profile, Spec, TenantSpec};

/// The version of the format that is written; every earlier one is read.
pub(crate) const VERSION: u32 = 1;
pub(crate) const MAX_FILE: Bytes = Bytes::mib(16);
pub(crate) const MAX_NESTING: usize = 32;
/// Characters in the name of a tenant or a process.
pub(crate) const MAX_NAME: usize = 200;
pub(crate) const MAX_FAULTS: usize = 4096;
/// Jobs in a queue or a burst.
pub(crate) const MAX_QUEUE: u32 = 1_000_000;
pub(crate) const MAX_DURATION: Nanos = Nanos::seconds(366 * 86_400);
pub(crate) const MAX_JOBS: f64 = 2e8;
pub(crate) const MAX_LAUNCHES: f64 = 1e10;
pub(crate) const MAX_EXTRA_SLICES: f64 = 2e8;

/// No launch is quicker, on any card.
const QUICKEST_LAUNCH: Nanos = Nanos::micros(1);
/// About how many tenants' small kernels can run side by side.
const SIDE_BY_SIDE: f64 = 16.0;

/// How much one tenant gives the simulator to do, at most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Effort {
    pub jobs: f64,
    pub launches: f64,
    /// Slices beyond those of the default length. Each costs as much as a job, however few launches it has.
    pub extra_slices: f64,
}

/// The effort of each tenant. Every arrival costs, but only the launches that the card has time for.
pub(crate) fn efforts(spec: &Spec) -> Vec<Effort> {
    let demands: Vec<_> = spec.tenants.iter().map(|tenant| demand(spec, tenant)).collect();
    let busy: f64 = demands.iter().map(|&(_, busy)| busy).sum();
    let served = (SIDE_BY_SIDE * spec.duration.as_seconds() / busy).min(1.0);
    let scaled = |((effort, _), tenant): ((Effort, f64), &TenantSpec)| Effort {
        jobs: effort.jobs * if tenant.arrivals == Arrivals::Backlogged { served } else { 1.0 },
        launches: effort.launches * served,
        extra_slices: effort.extra_slices * served,
    };
    demands.into_iter().zip(&spec.tenants).map(scaled).collect()
}

/// A tenant's effort alone on the card, and the seconds for which it keeps the card busy.
fn demand(spec: &Spec, tenant: &TenantSpec) -> (Effort, f64) {
    let span = tenant.stay(spec.duration);
    let total =
        |each: &dyn Fn(&Op) -> f64| tenant.work.ops.iter().map(|op| f64::from(op.repeat) * each(op)).sum();
    let job_seconds: f64 = total(&|op| least_seconds(op, &spec.profile));
    let job_launches: f64 = total(&|_| 1.0);
    let seconds = span.as_seconds();
    let jobs = match &tenant.arrivals {
        Arrivals::Every { period, .. } => (seconds / period.as_seconds()).ceil(),
        Arrivals::Poisson { per_second } => seconds * per_second,
        Arrivals::Bursts { every, size, .. } => (seconds / every.as_seconds()).ceil() * f64::from(*size),
        Arrivals::At(times) => times.partition_point(|&(at, _)| at < span) as f64,
        Arrivals::Backlogged => seconds / job_seconds,
    };
    let done = jobs.min(seconds / job_seconds);
    let busy = done * job_seconds;
    let block_ranges =
        if tenant.cut == Cut::Blocks { busy / spec.slice.max(Config::SLICE).as_seconds() } else { 0.0 };
    let pieces = if tenant.cut == Cut::Blocks { f64::INFINITY } else { done * job_launches };
    let slices = |length: Nanos| pieces.min(busy / length.as_seconds());
    // A floor needs a slice in each of its windows.
    let slice = tenant.floor.map_or(spec.slice, |_| spec.slice.min(tenant.progress_window));
    let is_sliced = spec.policy == Policy::Sliced && tenant.cut != Cut::Never;
    let extra_slices = if is_sliced { (slices(slice) - slices(Config::SLICE)).max(0.0) } else { 0.0 };
    (Effort { jobs, launches: (done * job_launches).max(block_ranges), extra_slices }, busy)
}

fn least_seconds(op: &Op, profile: &Profile) -> f64 {
    let whole_card = |gflops_per_sm: f64| gflops_per_sm * 1e9 * f64::from(profile.sms().0);
    let fp32 = whole_card(*profile.compute.fp32_gflops_per_sm);
    let tensor = whole_card(*profile.compute.tensor_gflops_per_sm);
    let bandwidth = profile.peak_gb_s() * 1e9;
    let seconds = match &op.action {
        Action::Wave { solo, .. } => solo.as_seconds(),
        Action::Copy { bytes, .. } => bytes.0 as f64 / bandwidth,
        Action::Kernel(kernel) => match kernel.demand {
            Demand::Traced { solo, .. } => solo.as_seconds(),
            Demand::Tiles { tile, tiles, .. } => tile.0 as f64 * f64::from(tiles) / bandwidth,
            Demand::Counted { flops, math, bytes, .. } => {
                (flops / if math == Math::Tensor { tensor } else { fp32 }).max(bytes.0 as f64 / bandwidth)
            }
        },
    };
    seconds.max(op.host_gap.max(QUICKEST_LAUNCH).as_seconds())
}
