//! Programs that declare nothing, through meters, a card and the scheduler, as the daemon runs them.
//!
//! `COTENANT_STEPS=1` prints the log.

mod beside;
mod copies;
mod daemon;
mod device;
mod harm;
mod jobs;
mod program;
mod sharing;
mod swaps;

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

#[test]
fn the_log_shows_a_floor_that_meters_do_not_let_run() {
    let background = Program::background(program::kernels(200, 400)).with(|it| it.floor = Some(20));
    let mut daemon = Daemon::new([Program::periodic(33, program::kernels(60, 300)), background]);
    daemon.garble = |orders| orders.until = if orders.deadline == 0 { 0 } else { orders.until };
    daemon.run_until(END as u64);
    assert_ne!(daemon.violations(), []);
}
