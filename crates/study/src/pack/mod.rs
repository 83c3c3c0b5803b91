//! A scenario's tenants on as few of its cards as keep their promises.
//!
//! Sums of time and memory propose who could share a card, and only a simulation accepts it.

mod answer;
mod demand;
mod emptying;
mod filling;
mod judge;
mod limit;
mod search;
mod summary;

use cotenant_core::GpuError;
use cotenant_scenario::Spec;

pub use answer::Packing;
use demand::Fleet;
pub use judge::Brief;
use judge::Judge;

/// How many steps of progress [`pack`] reports for each tenant.
pub const STEPS_PER_TENANT: u64 = search::STEPS + 1;

/// Packs the tenants of `spec`, on the current thread pool. `advance` is told of each further number of steps done.
pub fn pack(spec: &Spec, brief: Brief, advance: &(dyn Fn(u64) + Sync)) -> Result<Packing, GpuError> {
    let fleet = Fleet::of(spec)?;
    let judge = Judge::new(&fleet, brief, advance);
    let placement = search::place(&judge);
    Ok(Packing::new(&judge, placement))
}
