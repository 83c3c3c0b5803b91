//! A background's large copies beside a foreground's small ones, in the same direction.

use crate::daemon::Daemon;
use crate::program::{Op, Program};
use crate::{FROM, assert_within};

const END: u64 = 12_000;

/// A job that reads back so many results, and whose host works for so many microseconds on each.
fn reader(reads: usize, host: u64) -> Program {
    Program::periodic(33, [Op::Kernel(100), Op::SmallCopy, Op::Wait, Op::Host(host)].repeat(reads))
}

fn spill() -> Program {
    Program::background([vec![Op::Copy(350); 32], vec![Op::Wait]].concat())
}

/// The daemon, and the background's speed as a percentage of its speed alone.
fn run(foreground: Program, background: Program) -> (Daemon, u64) {
    let mut daemon = Daemon::new([foreground, background]);
    daemon.shares_link = true;
    daemon.run_until(END);
    let speed = daemon.programs[1].done.len() as u64 * 32 * 35 / END;
    (daemon, speed)
}

#[test]
fn copies_that_make_jobs_late_keep_to_the_gaps() {
    let (daemon, speed) = run(reader(40, 250), spill());
    assert!(daemon.tenant(1).has_copies_held());
    // They are let go once in this time, to see whether they still do harm.
    assert_within(daemon.programs[0].misses(FROM), 1..=6);
    assert_within(speed, 45..=60);
    let (floored, _) = run(reader(40, 250), spill().with(|it| it.floor = Some(90)));
    assert_within(floored.programs[0].misses(FROM), 300..=340);
}

#[test]
fn copies_are_let_go_when_the_foreground_rests() {
    let (mut daemon, _) = run(reader(40, 250).with(|it| it.due.truncate(90)), spill());
    assert!(daemon.tenant(1).has_copies_held());
    daemon.run_until(END + 2_000);
    assert!(!daemon.tenant(1).has_copies_held());
}

#[test]
fn copies_that_only_delay_jobs_are_not_held() {
    let (daemon, speed) = run(reader(20, 250), spill());
    assert_eq!(daemon.programs[0].misses(0), 0);
    assert_within(speed, 90..=100);
}

#[test]
fn copies_are_not_held_for_jobs_that_are_late_anyway() {
    let (daemon, speed) = run(reader(40, 800), spill());
    assert_within(daemon.programs[0].misses(FROM), 300..=340);
    assert_within(daemon.tenant(0).figures.misses, 300..=400);
    assert_within(speed, 75..=100);
}

#[test]
fn copies_are_not_held_for_a_host_that_is_slow_now_and_then() {
    let jobs = [vec![reader(20, 250).jobs.remove(0); 9], reader(20, 1_800).jobs].concat();
    let (daemon, speed) = run(reader(20, 250).with(|it| it.jobs = jobs), spill());
    assert_within(daemon.programs[0].misses(FROM), 30..=90);
    assert_within(speed, 90..=100);
}
