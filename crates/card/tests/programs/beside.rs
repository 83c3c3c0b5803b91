//! Under MPS: who runs beside the foreground, and who takes turns.

use cotenant_card::{Access, Mode};
use cotenant_core::Ratio;
use cotenant_meter::Route;

use crate::daemon::Daemon;
use crate::device::MS;
use crate::program::{Op, Program, kernels};
use crate::{END, FROM, WARM, assert_within, run};

/// A job of 16 ms, with kernels for 6 ms of it.
fn camera() -> Program {
    let stage = [[Op::Kernel(40), Op::Host(95)].repeat(8), vec![Op::Wait]].concat();
    Program::periodic(33, stage.repeat(20))
}

/// A job of 12 ms, with kernels all through it.
fn dense() -> Program {
    Program::periodic(33, kernels(40, 300))
}

fn batch(access: Access) -> Program {
    Program::background(kernels(200, 400)).with(|it| it.access = access)
}

fn under_mps(foreground: Program, background: Program, drag: u64, millis: usize) -> Daemon {
    let mut daemon = Daemon::new([foreground.with(|it| it.access = Access::Mps), background]);
    daemon.drag = Some(drag);
    daemon.run_until(millis as u64);
    assert_eq!(daemon.violations(), []);
    daemon
}

#[test]
fn background_runs_beside_a_foreground_that_waits_for_its_host() {
    let daemon = under_mps(camera(), batch(Access::Mps), 3, END);
    assert_eq!((daemon.tenant(1).mode, daemon.programs[0].misses(0)), (Mode::Beside, 0));
    assert_within(daemon.share(1, WARM, END), 68.0..=75.0);
    assert_within(run([camera(), batch(Access::Direct)]).share(1, WARM, END), 40.0..=52.0);
}

#[test]
fn background_that_would_stall_a_job_leaves_it_in_time() {
    let daemon = under_mps(camera(), batch(Access::Mps), 50, END);
    assert_eq!((daemon.tenant(1).mode, daemon.programs[0].misses(0)), (Mode::Beside, 0));
    assert_within(daemon.programs[0].latency(FROM, 100), 26_000..=30_000);
}

/// Two jobs in every twenty take 41 ms, because the host is slow.
fn camera_on_a_busy_host() -> Program {
    let slow = [[Op::Kernel(40), Op::Host(250)].repeat(8), vec![Op::Wait]].concat().repeat(20);
    camera().with(|it| it.jobs = [vec![it.jobs[0].clone(); 18], vec![slow; 2]].concat())
}

#[test]
fn misses_that_the_host_causes_cost_the_background_little() {
    for background in [batch(Access::Mps), batch(Access::Limited), video(true)] {
        let daemon = under_mps(camera_on_a_busy_host(), background, 2, 2 * END);
        assert_within(daemon.programs[0].misses(FROM), 20..=36);
        assert_within(daemon.share(1, WARM, 2 * END), 65.0..=90.0);
    }
}

#[test]
fn a_foreground_that_polls_is_not_taken_to_have_a_slow_host() {
    let polling = dense().with(|it| *it.jobs[0].last_mut().unwrap() = Op::Poll);
    let daemon = under_mps(polling, batch(Access::Limited), 3, 30_000);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    assert_within(daemon.programs[0].misses(0), 4..=12);
}

#[test]
fn an_overlap_that_one_background_has_earned_is_not_given_to_the_next() {
    let copies = Program::background(vec![Op::Copy(10_000), Op::Kernel(5), Op::Wait]);
    let late_comer = batch(Access::Mps).with(|it| it.due = vec![2_000 * MS; 99]);
    let programs = [camera(), copies, late_comer].map(|it| it.with(|it| it.access = Access::Mps));
    let mut daemon = Daemon::new(programs);
    daemon.drag = Some(50);
    daemon.run_until(END as u64);
    assert_eq!((daemon.tenant(2).mode, daemon.programs[0].misses(0)), (Mode::Beside, 0));
}

#[test]
fn a_background_that_rests_does_not_keep_the_overlap_of_a_slow_spell() {
    let slow = [[Op::Kernel(40), Op::Host(165)].repeat(8), vec![Op::Wait]].concat().repeat(20);
    let foreground = camera().with(|it| it.jobs = [vec![slow; 20], vec![it.jobs[0].clone(); 200]].concat());
    let resting = Program::background(kernels(20, 100)).with(|it| it.due = vec![0; 5]);
    let coarse = Program::background(kernels(20, 3_000));
    let mut daemon =
        Daemon::new([foreground, resting, coarse].map(|it| it.with(|it| it.access = Access::Mps)));
    daemon.drag = Some(2);
    daemon.run_until(END as u64);
    assert_eq!((daemon.tenant(2).mode, daemon.programs[0].misses(FROM)), (Mode::Beside, 0));
}

#[test]
fn short_gaps_are_not_worth_turns_unless_the_jobs_have_no_time_to_spare() {
    for (launches, deadline, mode) in
        [(20, 10, Mode::Beside), (60, 10, Mode::Scheduled), (60, 30, Mode::Scheduled)]
    {
        let foreground =
            Program::periodic(10, kernels(launches, 100)).with(|it| it.deadline = Some(deadline * MS));
        let daemon = under_mps(foreground, batch(Access::Mps), 50, END);
        assert_eq!((daemon.tenant(1).mode, daemon.programs[0].misses(0)), (mode, 0));
    }
}

#[test]
fn a_foreground_that_fills_the_card_is_never_tried() {
    let daemon = under_mps(dense(), batch(Access::Mps), 2, END);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    assert_within(daemon.programs[0].latency(FROM / 4, 100), 12_000..=12_300);
    assert_within(daemon.share(1, WARM, END), 56.0..=64.0);
}

#[test]
fn loading_is_no_sign_that_a_foreground_leaves_room() {
    let loading = vec![vec![Op::Kernel(5), Op::Host(900), Op::Kernel(5)]; 20];
    let foreground = dense().with(|it| it.jobs = [loading, vec![kernels(40, 300); 200]].concat());
    let daemon = under_mps(foreground, batch(Access::Mps), 2, END);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    assert_within(daemon.programs[0].latency(FROM, 100), 12_000..=12_300);
}

#[test]
fn a_kernel_that_outlasts_the_overlap_waits_unless_it_leaves_sms_free() {
    let long = |access| Program::background(kernels(1, 35_000)).with(|it| it.access = access);
    let held = under_mps(camera(), long(Access::Mps), 2, END);
    assert_eq!(held.tenant(1).mode, Mode::Scheduled);
    assert!(held.alerts(1).contains("--sms"), "{}", held.alerts(1));
    let limited = under_mps(camera(), long(Access::Limited), 2, END);
    assert_eq!((limited.tenant(1).mode, limited.programs[0].misses(0)), (Mode::Beside, 0));
    assert_within(limited.share(1, WARM, END), 75.0..=85.0);
}

fn video(passes: bool) -> Program {
    Program::background(kernels(1, 35_000)).with(|it| (it.access, it.passes) = (Access::Mps, Some(passes)))
}

/// How many of the background's launches were trials, and how many narrowed.
fn routes(daemon: &Daemon) -> (usize, usize) {
    let count = |is_it: fn(&&Route) -> bool| daemon.programs[1].routes.iter().filter(is_it).count();
    (count(|it| matches!(it, Route::Trial(..))), count(|it| matches!(it, Route::Narrowed(_))))
}

#[test]
fn a_long_kernel_is_narrowed_as_far_as_the_foreground_needs_after_one_trial() {
    let control = Program::periodic(10, kernels(20, 100));
    for (foreground, percent) in [(camera(), 75), (control, 75), (dense(), 50)] {
        let daemon = under_mps(foreground, video(true), 2, END);
        assert_eq!(daemon.tenant(1).narrowed_to(), Some(Ratio::percent(percent)));
        assert_eq!((routes(&daemon).0, daemon.programs[0].misses(FROM)), (1, 0));
        assert_within(daemon.share(1, WARM, END), 60.0..=85.0);
    }
}

#[test]
fn a_limit_is_advised_only_once_narrowing_has_failed() {
    for (passes, floor) in [(true, None), (false, None), (false, Some(20))] {
        let late = [kernels(20, 100), vec![Op::Host(9_000)]].concat();
        let jobs = [vec![kernels(20, 100); 9], vec![late; 5], vec![kernels(20, 100); 999]].concat();
        let foreground = Program::periodic(10, Vec::new()).with(|it| (it.jobs, it.declares) = (jobs, true));
        let (mut daemon, mut alerts) =
            (under_mps(foreground, video(passes).with(|it| it.floor = floor), 2, 0), String::new());
        for millis in (0..3_000).step_by(10) {
            daemon.run_until(millis);
            alerts += &daemon.alerts(1);
        }
        assert_eq!(alerts.contains("--sms"), !passes);
    }
}

#[test]
fn several_long_kernels_are_narrowed_once_each_has_passed() {
    let layers =
        video(true).with(|it| it.jobs = vec![vec![Op::Kernel(20_000), Op::Kernel(35_000), Op::Wait]]);
    let daemon = under_mps(Program::periodic(10, kernels(20, 100)), layers, 2, END);
    assert_eq!((routes(&daemon).0, daemon.programs[0].misses(2 * FROM)), (2, 0));
    assert_within(daemon.share(1, 2 * WARM, END), 75.0..=85.0);
}

#[test]
fn a_background_that_must_take_turns_has_no_trial() {
    let daemon = under_mps(camera(), video(true).with(|it| it.floor = Some(85)), 2, END);
    assert_eq!((daemon.tenant(1).mode, routes(&daemon)), (Mode::Scheduled, (0, 0)));
}

#[test]
fn a_kernel_that_fails_its_trials_is_never_narrowed() {
    let daemon = under_mps(camera(), video(false), 2, END);
    assert_eq!((daemon.tenant(1).mode, routes(&daemon)), (Mode::Scheduled, (2, 0)));
}

#[test]
fn a_kernel_that_fits_the_gaps_of_a_dense_foreground_stays_whole() {
    let daemon = under_mps(dense(), video(true).with(|it| it.jobs = vec![kernels(4, 6_000)]), 2, END);
    assert_eq!((daemon.tenant(1).mode, routes(&daemon)), (Mode::Scheduled, (0, 0)));
}

#[test]
fn narrowing_that_costs_deadlines_gives_way() {
    let daemon = under_mps(dense(), video(true), 3, 30_000);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    // It is tried again ever more rarely, and a kernel that has begun cannot be stopped: on a quarter of the SMs it spans
    // up to eight jobs. Timing it again after a long wait costs two more.
    assert_within(daemon.programs[0].misses(10_000 * MS), 2..=10);
}

#[test]
fn background_that_delays_no_job_is_not_held_through_a_long_one() {
    let stage = [[Op::Kernel(10), Op::Host(90)].repeat(100), vec![Op::Wait]].concat();
    let chat = Program::serving(400, (1..20).map(|it| it * 500), stage.repeat(25));
    let daemon = under_mps(chat, batch(Access::Mps), 2, END);
    assert_eq!((daemon.tenant(1).mode, daemon.programs[0].misses(0)), (Mode::Beside, 0));
    assert_within(daemon.share(1, 3_000, END), 90.0..=100.0);
}

#[test]
fn a_limited_background_takes_turns_only_if_the_foreground_misses() {
    let harmless = under_mps(dense(), batch(Access::Limited), 2, END);
    assert_eq!((harmless.tenant(1).mode, harmless.programs[0].misses(0)), (Mode::Beside, 0));
    // It is tried again ever more rarely.
    let harmful = under_mps(dense(), batch(Access::Limited), 3, 30_000);
    assert_eq!(harmful.tenant(1).mode, Mode::Scheduled);
    assert_within(harmful.programs[0].misses(0), 4..=9);
}

#[test]
fn a_background_is_forgiven_when_the_foreground_that_it_harmed_has_left() {
    let idle = Program::serving(400, [60_000], kernels(1, 100));
    let [dense, idle] = [dense(), idle].map(|it| it.with(|it| it.access = Access::Mps));
    let mut daemon = Daemon::new([dense, batch(Access::Limited), idle]);
    daemon.drag = Some(3);
    daemon.run_until(END as u64);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    daemon.leave(0);
    daemon.run_for(200 * MS);
    assert_eq!(daemon.tenant(1).mode, Mode::Beside);
}

#[test]
fn a_floor_that_is_safe_needs_no_turns() {
    for access in [Access::Mps, Access::Limited] {
        let daemon = under_mps(camera(), batch(access).with(|it| it.floor = Some(20)), 3, END);
        assert_eq!((daemon.tenant(1).mode, daemon.programs[0].misses(0)), (Mode::Beside, 0));
        assert_within(daemon.worst_window(1, 0), 65.0..=80.0);
    }
}

#[test]
fn a_floor_gets_turns_before_any_window_falls_short() {
    // From then on it wants the whole card and is never late, and background beside it has half its speed.
    let greedy = Program::serving(60_000, [1500; 200], kernels(200, 500));
    let daemon = under_mps(greedy, batch(Access::Limited).with(|it| it.floor = Some(60)), 2, END);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
    assert_within(daemon.worst_window(1, 0), 60.0..=90.0);
}

#[test]
fn nobody_runs_beside_a_floors_turns() {
    let floored = batch(Access::Direct).with(|it| it.floor = Some(20));
    let daemon = run([camera().with(|it| it.access = Access::Mps), batch(Access::Limited), floored]);
    assert_eq!(daemon.tenant(1).mode, Mode::Scheduled);
}

#[test]
fn nobody_runs_beside_a_foreground_outside_mps() {
    assert_eq!(run([camera(), batch(Access::Limited)]).tenant(1).mode, Mode::Scheduled);
}

#[test]
fn mps_is_advised_only_where_a_foreground_leaves_room() {
    let advice = run([camera(), batch(Access::Direct)]).card.case_for_mps().unwrap();
    assert!(advice.starts_with("p0 leaves the card idle for ") && !advice.contains("--sms"), "{advice}");
    assert_eq!(run([dense(), batch(Access::Direct)]).card.case_for_mps(), None);
}
