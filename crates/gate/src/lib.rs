//! The launch gate: a library that `cotenant exec` preloads into a program, to hold its CUDA launches to the
//! grants that the daemon writes on a shared [`Page`], and its memory to the allowance there. The rules about time
//! are those of [`cotenant_meter`], and those about memory are the daemon's.
//!
//! These sources are compiled twice. As a crate they give the daemon the page's layout, and [`LIBRARY`]. With
//! `--cfg preloaded` they are that library, which exports its hooks under the driver's names.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`, which all processes share.
#![allow(unsafe_code, reason = "it stands between a program and the driver")]
#![cfg_attr(not(preloaded), allow(dead_code, reason = "only the preloaded library reaches the hooks"))]

mod abi;
mod calls;
mod cards;
pub mod container;
mod cutting;
mod dlsym;
mod driver;
mod environment;
mod events;
mod family;
mod gate;
mod graph_times;
mod graphs;
mod hooks;
mod host_clock;
mod instance;
mod launch;
mod link;
mod loader;
mod markers;
mod memory;
mod memory_hooks;
mod memory_page;
mod narrowing;
mod os;
mod page;
mod parts;
mod recorder;
mod relay;
mod slots;
mod state;
mod sums;
mod watcher;

pub use environment::{GREETING_VARIABLE, RECORD_VARIABLE, SOCKET_VARIABLE};
pub use markers::{CARDS_MARKER, IPC_MARKER, MANAGED_MARKER};
pub use memory_page::{
    Governing, HOST_BLOCK, LARGEST_PIECE, MemoryOrders, MemoryPage, MemoryReport, Question,
};
pub use os::now;
pub use page::{LAYOUT, OrdersHalf, Page, ReportsHalf};
pub use relay::NOTES_EVERY_CALL;

/// The shared library; empty on a target that has no gate.
#[cfg(not(preloaded))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate.so"));
