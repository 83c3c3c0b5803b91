//! The launch gate: a library that `cotenant exec` preloads into a program, to hold its CUDA launches to the
//! grants that the daemon writes on a shared [`Page`]. It decides nothing about who runs.
//!
//! These sources are compiled twice. As a crate they give the daemon the page's layout, and [`LIBRARY`]. With
//! `--cfg preloaded` they are that library, which exports its hooks under the driver's names.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`, which all processes share.
#![allow(unsafe_code, reason = "it stands between a program and the driver")]
#![cfg_attr(not(preloaded), allow(dead_code, reason = "only the preloaded library reaches the hooks"))]

mod backlog;
mod calls;
mod costs;
mod driver;
mod gate;
mod graphs;
mod hooks;
mod jobs;
mod link;
mod lookup;
mod markers;
mod os;
mod page;
mod recorder;
mod skimming;
mod state;
mod turn;
mod watcher;

pub use markers::{IPC_MARKER, MANAGED_MARKER};
pub use os::now;
pub use page::{LAYOUT, NEVER, Orders, Page, Reports, Span};

/// The shared library; empty on a target that has no gate.
#[cfg(not(preloaded))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate.so"));

/// Holds the line with which a gate greets the daemon.
pub const GREETING_VARIABLE: &str = "COTENANT_GATE";
/// Names the daemon's socket.
pub const SOCKET_VARIABLE: &str = "COTENANT_SOCKET";
/// Names a folder in which each process records its launches: the card on the first line, then one event of
/// a Chrome trace a line.
pub const RECORD_VARIABLE: &str = "COTENANT_RECORD";

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
