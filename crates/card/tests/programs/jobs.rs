//! What `status` says of a program's jobs, against the program's own account.

use crate::daemon::Daemon;
use crate::device::{MS, US};
use crate::program::{Op, Program, eager, kernels};
use crate::{END, WARM, assert_within, observe, run};

fn batch() -> Program {
    Program::background(kernels(200, 400))
}

/// Jobs and the median agree closely, and misses within a tenth, plus two.
#[track_caller]
fn assert_agrees(daemon: &Daemon) {
    let (own, seen) = (&daemon.programs[0], &daemon.tenant(0).figures);
    let (jobs, misses, median) = (own.done.len() as u64, own.misses(0), own.latency(0, 50));
    assert_within(seen.jobs, jobs - 2..=jobs + 2);
    assert_within(seen.misses, (misses * 9 / 10).saturating_sub(2)..=misses * 11 / 10 + 2);
    assert_within(seen.latencies().unwrap()[0].0 / US, median * 9 / 10..=median * 11 / 10);
}

#[test]
fn a_job_of_many_waits_and_pauses_is_one_job() {
    let programs: [fn() -> Program; 4] = [
        || Program::periodic(33, eager(16, 250)),
        || Program::periodic(50, eager(6, 2_500)),
        || Program::serving(400, (0..9).map(|it| 100 + it * 430), eager(160, 300)),
        || Program::serving(400, (0..9).map(|it| 100 + it * 430), eager(50, 2_500)),
    ];
    for program in programs {
        for daemon in [run([program()]), run([program(), batch()])] {
            assert_agrees(&daemon);
            assert_eq!((daemon.tenant(0).figures.misses, daemon.tenant(0).figures.unsure), (0, 0));
        }
    }
}

#[test]
fn a_job_goes_on_while_a_copy_to_pageable_memory_waits_behind_a_long_kernel() {
    let stage = [[Op::Kernel(15), Op::Host(20)].repeat(70), vec![Op::ReadBack, Op::Wait]].concat();
    let daemon = run([Program::periodic(10, stage.repeat(2)), Program::background(kernels(1, 35_000))]);
    assert_agrees(&daemon);
    assert_eq!((daemon.programs[0].misses(0), daemon.tenant(0).figures.misses), (0, 0));
    assert_within(daemon.share(1, WARM, END), 60.0..=80.0);
}

#[test]
fn a_program_that_has_fallen_behind_has_its_jobs_parted_where_it_reads_back() {
    let counts = |wait| {
        let jobs = [vec![vec![Op::Kernel(2_000), wait]; 8], vec![vec![Op::Kernel(12_000), wait]; 4]].concat();
        let daemon = run([Program::periodic(10, Vec::new()).with(|it| it.jobs = jobs), batch()]);
        let seen = &daemon.tenant(0).figures;
        // The last may not have been reported yet.
        assert_within(daemon.programs[0].done.len() as u64 - seen.startup - seen.jobs, 0..=1);
        seen.misses
    };
    assert_within(counts(Op::ReadBack).abs_diff(counts(Op::Wait)), 0..=1);
}

#[test]
fn requests_of_any_length_are_one_job_each() {
    let jobs = [20, 20, 20, 20, 20, 90, 7, 150, 40].map(|stages| eager(stages, 400)).to_vec();
    let server = Program::serving(400, (0..9).map(|it| 100 + it * 430), Vec::new()).with(|it| it.jobs = jobs);
    let daemon = run([server, batch()]);
    assert_eq!((daemon.tenant(0).figures.startup, daemon.tenant(0).figures.jobs), (1, 8));
}

#[test]
fn requests_that_queue_are_one_job_each_from_their_first_launch() {
    let request = [vec![Op::Host(2_500)], eager(80, 300)].concat();
    let due = [100, 500, 900, 1_300, 1_700, 1_701, 1_702, 1_703, 1_704, 1_705];
    let daemon = run([Program::serving(200, due, request), batch()]);
    let seen = &daemon.tenant(0).figures;
    assert_eq!((seen.startup + seen.jobs, seen.misses), (10, 0));
}

#[test]
fn a_request_that_goes_on_to_other_work_is_one_job() {
    let longer = [eager(20, 300), vec![Op::Host(2_000)], eager(24, 300)].concat();
    let jobs = [vec![eager(20, 300); 7], vec![longer; 2]].concat();
    let server = Program::serving(40, (0..9).map(|it| 100 + it * 400), Vec::new()).with(|it| it.jobs = jobs);
    let daemon = run([server]);
    assert_eq!((daemon.programs[0].misses(0), daemon.tenant(0).figures.misses), (2, 2));
}

#[test]
fn a_request_that_outlasts_its_deadline_is_a_miss() {
    let jobs = [20, 20, 20, 130, 20, 20, 130, 20, 20].map(|stages| eager(stages, 400)).to_vec();
    let server = Program::serving(100, (0..9).map(|it| 100 + it * 430), Vec::new()).with(|it| it.jobs = jobs);
    let daemon = run([server]);
    assert_eq!((daemon.programs[0].misses(0), daemon.tenant(0).figures.misses), (2, 2));
}

#[test]
fn a_long_pause_within_a_periodic_job_is_learned() {
    let job = [kernels(10, 300), vec![Op::Host(12_000)], kernels(11, 290)].concat();
    assert_agrees(&run([Program::periodic(40, job)]));
}

#[test]
fn a_period_that_passes_with_no_job_begun_is_a_miss() {
    let jobs = [vec![kernels(40, 300); 9], vec![kernels(40, 2_800)]].concat();
    let daemon = run([Program::periodic(33, Vec::new()).with(|it| it.jobs = jobs)]);
    assert!(daemon.programs[0].dropped.len() > 20);
    assert_agrees(&daemon);
    assert_within(daemon.tenant(0).figures.skipped as usize, 20..=daemon.programs[0].dropped.len() + 2);
}

#[test]
fn a_program_that_never_catches_up_misses_every_period_and_is_said_to_be_unclear() {
    let daemon = observe([Program::periodic(33, eager(16, 250)), batch()]);
    let (own, seen) = (daemon.programs[0].misses(0), &daemon.tenant(0).figures);
    assert!(own > 100 && seen.unsure > seen.jobs / 2, "{own}, {seen:?}");
    assert_within(seen.misses, own * 3 / 4..=own * 5 / 4);
}

#[test]
fn a_program_that_rests_misses_nothing() {
    let resting =
        Program::periodic(33, kernels(40, 300)).with(|it| it.due.retain(|due| due / MS % 1000 < 500));
    assert_eq!(run([resting, batch()]).tenant(0).figures.misses, 0);
}

#[test]
fn jobs_that_only_the_program_can_tell_apart_are_unsure_until_it_declares_them() {
    let job = || [kernels(10, 300), vec![Op::Host(20_000)], kernels(11, 290)].concat();
    let server = || Program::serving(400, (1..30).map(|it| it * 130), job());
    assert!(run([server()]).tenant(0).figures.unsure > 25);
    let declared = run([server().with(|it| it.declares = true)]);
    assert_agrees(&declared);
    assert_eq!(declared.tenant(0).figures.unsure, 0);
}

#[test]
fn loading_and_first_runs_are_no_misses_but_a_late_job_after_them_is() {
    let first_run = |kernel| [[Op::Kernel(kernel), Op::Host(1_000)].repeat(40), vec![Op::Wait]].concat();
    let usual = || [[Op::Kernel(20), Op::Host(10)].repeat(40), vec![Op::Wait]].concat();
    let jobs = [vec![first_run(10), first_run(20)], vec![usual(); 5], vec![first_run(20), usual()]].concat();
    let server = Program::serving(30, (0..9).map(|it| 100 + it * 400), Vec::new()).with(|it| it.jobs = jobs);
    let daemon = run([server]);
    let seen = &daemon.tenant(0).figures;
    assert_eq!((daemon.programs[0].misses(0), seen.startup, seen.jobs, seen.misses), (3, 2, 7, 1));
}

#[test]
fn what_came_before_a_first_run_was_start_up_unless_it_was_much_work() {
    let counts = |kernel| {
        let jobs = [vec![vec![Op::Kernel(kernel), Op::Wait]; 6], vec![kernels(40, 300); 3]].concat();
        let server = Program::serving(400, (0..9).map(|it| 100 + it * 400), Vec::new());
        let seen = run([server.with(|it| it.jobs = jobs)]).tenant(0).figures.clone();
        (seen.startup, seen.jobs)
    };
    assert_eq!([counts(100), counts(20_000)], [(7, 2), (1, 8)]);
}
