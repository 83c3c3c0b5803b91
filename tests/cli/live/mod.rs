//! The daemon and its clients, with real processes and a stub driver.
#![allow(clippy::disallowed_methods, reason = "real processes run on the real clock")]

mod bug_reports;
mod cards;
mod clients;
mod containers;
mod doctor;
mod eviction;
mod exec;
mod gate;
mod guides;
mod leases;
mod logs;
mod mps;
mod random;
mod random_swaps;
mod restarts;
mod rig;
mod serve;
mod suspension;
mod swapping;
