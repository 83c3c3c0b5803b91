//! What the daemon and its clients need of Linux.

pub mod census;
pub mod host_memory;
pub mod process;
pub mod socket;
