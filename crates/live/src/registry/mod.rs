//! The rules about tenants, leases and the books, with no I/O, clock or thread.
//!
//! Clients' requests, samples of the card, the scheduler's commands and the time go into a [`Registry`]. Events
//! for the scheduler and [`Order`]s for the host come out. Who is admitted or evicted is the governor's decision.

mod accounts;
mod admission;
mod allowances;
mod commands;
mod context;
mod demand;
mod departure;
mod eviction;
mod holdings;
mod host_plan;
mod leases;
mod loading;
mod messages;
mod monitor;
mod mps;
mod neighbours;
mod notices;
mod outcomes;
mod pinning;
mod release;
mod report;
mod requests;
mod sampling;
mod share;
mod state;
mod steering;
mod swapping;
mod tenant;
mod tenants;
mod terms;
#[cfg(test)]
mod tests;

pub use self::context::{Preset, Rules};
pub use self::messages::{
    ClientId, GateReading, Listed, Order, Reading, Sample, SuspendError, Task, TenantKey,
};
pub use self::neighbours::Guest;
pub use self::sampling::HOLD;
pub use self::state::Registry;
pub use self::tenant::Tenant;
pub use self::tenants::Tenants;
