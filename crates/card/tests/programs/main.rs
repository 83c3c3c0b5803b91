//! Programs that declare nothing, through meters, a card and the scheduler, as the daemon runs them.
//!
//! `COTENANT_STEPS=1` prints the log.

mod daemon;
mod device;
mod jobs;
mod program;
mod sharing;

use daemon::Daemon;
use program::Program;

/// Milliseconds in which the meters learn their programs' launches, and in the whole run.
const WARM: usize = 1000;
const END: usize = 4000;
const FROM: u64 = WARM as u64 * device::MS;

/// A run whose log breaks no rule.
#[track_caller]
fn run(programs: impl Into<Vec<Program>>) -> Daemon {
    let mut daemon = Daemon::new(programs);
    daemon.run_until(END as u64);
    assert_eq!(daemon.violations(), []);
    daemon
}

/// The same programs with nobody held.
fn observe(programs: impl Into<Vec<Program>>) -> Daemon {
    let mut daemon = Daemon::new(programs);
    daemon.may_hold = false;
    daemon.run_until(END as u64);
    daemon
}

#[track_caller]
fn assert_within<T: PartialOrd + std::fmt::Debug>(value: T, range: std::ops::RangeInclusive<T>) {
    assert!(range.contains(&value), "{value:?} is not within {range:?}");
}
