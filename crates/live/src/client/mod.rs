//! The daemon's clients: `status`, the supervisor of `exec`, and programs that take leases.

mod connection;
mod job;
mod self_resume;
mod session;
mod status;
mod tenant;

pub(crate) use self::connection::wait_for_any;
pub use self::job::{Job, job};
pub(crate) use self::self_resume::Residency;
pub(crate) use self::session::{AdmissionWait, Session};
pub use self::status::{status, steer};
pub(crate) use self::tenant::TENANT_VARIABLE;
pub use self::tenant::{Claim, Lease, Tenant};
