//! Scenario files, device profiles and seeded arrivals.

pub mod profile;
mod spec;

pub use profile::Profile;
pub use spec::{Arrivals, Expectations, Fault, FaultKind, Spec, TenantSpec};
