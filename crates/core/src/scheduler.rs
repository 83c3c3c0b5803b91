//! The scheduler: events and the time go in, commands and the next wake-up come out.

use crate::{Command, Config, Event, Nanos};

/// Goes up whenever the same events could give other commands, so that `replay` can tell an older log.
pub const REVISION: u32 = 1;

/// The one scheduler, with its VRAM governor.
#[derive(Debug)]
pub struct Scheduler;

impl Scheduler {
    /// A scheduler with no tenants.
    pub fn new(_config: Config) -> Self {
        Self
    }

    /// Takes in `events`, then appends to `commands` all that should be done at `now`.
    pub fn step(&mut self, _now: Nanos, _events: &[Event], _commands: &mut Vec<Command>) {}

    /// When `step` must be called even if nothing happens.
    pub fn next_wake(&self) -> Nanos {
        Nanos::MAX
    }
}
