//! Scenario files, device profiles and seeded arrivals.

mod arrivals;
pub mod profile;
pub mod quantity;
mod spec;

pub use arrivals::{arrivals, stream};
pub use profile::Profile;
pub use spec::{Arrivals, Expectations, Fault, FaultKind, RequestLog, Spec, TenantSpec};
