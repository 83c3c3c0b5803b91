//! The daemon that governs real processes, and its clients.
//!
//! Each card has a scheduler of its own, and every admission and eviction is that scheduler's governor's.
//! `registry` holds the rules about one card's tenants, leases and books, and `placement` those about which card a
//! tenant goes on. Neither does I/O. `daemon` is their host: sockets, threads and signals, over `driver` and `system`.
#![allow(clippy::disallowed_methods, reason = "real processes run on the real clock")]

mod ask;
mod books;
mod client;
mod container;
mod daemon;
mod doctor;
mod driver;
mod error;
mod exec;
mod mps;
mod placement;
mod registry;
mod sm_limit;
mod status;
mod system;
mod timing;
mod wire;

pub use ask::{Ask, Eviction};
pub use client::{Claim, Job, Lease, Tenant, job, status, steer};
pub use container::{Bundle, Cdi, CdiDevice, Hook, NvidiaSpec, PRELOAD_LIST, hook};
pub use daemon::{Daemon, EVERY_CARD, GovernedCard, Settings};
pub use doctor::{Diagnosis, diagnose};
pub use error::Error;
pub use exec::{Exec, Exit, exec};
pub use mps::keep_mps;
pub use registry::Preset;
pub use sm_limit::SmLimit;
pub use status::{CardStatus, Figures, GateStatus, LatencyStatus, MemoryStatus, Status, TenantStatus, Usage};
pub use timing::Timing;
pub use wire::Action;

/// A systemd user unit that runs the daemon, with `@COMMAND@` where its command line goes.
pub const SYSTEMD_UNIT: &str = include_str!("../cotenant.service");
