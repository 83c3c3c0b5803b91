//! A deterministic discrete-event simulator of one GPU.
//!
//! [`Simulator`] turns grants into launches on streams. Each process has an engine that places their
//! blocks on SMs and moves them at the rates that the profile's physics gives. `docs/internals/simulator.md` describes
//! the model.

mod agenda;
mod bound;
mod chains;
mod coasting;
mod cost;
mod engine;
mod faults;
mod fetching;
mod gated;
mod grid;
mod launching;
mod losses;
mod memo;
mod physics;
mod power;
mod preparation;
mod program;
mod queues;
mod simulator;
mod stopwatch;
mod stream;
mod stretch;
mod tiles;
mod traced;
mod turns;
mod vram;
mod world;

pub use chains::run_chains;
pub use memo::Memo;
pub use simulator::Simulator;

#[cfg(test)]
mod tests;
