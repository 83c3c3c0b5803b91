//! Deadlines and floors, judged by when kernels ran and by the programs' own accounts.

use cotenant_card::{Arrivals, Card, Mode, Presence};
use cotenant_core::{Command, Event, Grant, GrantId, Ground, JobId, Nanos, Ratio, TenantId};
use cotenant_meter::Report;

use crate::daemon::Daemon;
use crate::device::MS;
use crate::program::{Op, Program, eager, kernels};
use crate::{END, FROM, WARM, assert_within, observe, run};

fn camera() -> Program {
    Program::periodic(33, kernels(40, 300))
}

fn batch() -> Program {
    Program::background(kernels(200, 400))
}

fn floor(percent: u64) -> Program {
    batch().with(|it| it.floor = Some(percent))
}

fn greedy() -> Program {
    Program::background(kernels(60, 500)).with(|it| it.deadline = Some(30 * MS))
}

#[test]
fn background_fills_the_gaps_and_clears_the_card_for_each_job() {
    let daemon = run([camera(), batch()]);
    assert_within(daemon.programs[0].latency(FROM, 100), 12_000..=12_300);
    assert_within(daemon.share(1, WARM, END), 56.0..=64.0);
    assert_eq!(daemon.programs[0].held, 0, "its jobs do not wait for the daemon");
}

#[test]
fn the_pauses_between_warm_up_steps_are_forgotten() {
    let step = || kernels(1, 2_000);
    let warm_up = [step(), vec![Op::Host(1_600)]].concat().repeat(4);
    let control =
        Program::periodic(10, Vec::new()).with(|it| it.jobs = [vec![warm_up], vec![step(); 500]].concat());
    assert_within(run([control, batch()]).share(1, WARM, END), 68.0..=80.0);
}

#[test]
fn a_period_that_drifts_is_followed() {
    let drifting = camera().with(|it| it.due.iter_mut().for_each(|due| *due = *due / 33_000 * 33_367));
    let daemon = run([drifting, batch()]);
    assert_within(daemon.programs[0].latency(FROM, 100), 12_000..=12_300);
    assert_within(daemon.share(1, WARM, END), 56.0..=65.0);
}

#[test]
fn a_period_is_found_again_after_its_phase_has_jumped() {
    for jump in [8, 11, 14] {
        let due = |it: u64| it * 33_333_333 - if it > 14 { jump * MS } else { 0 };
        let daemon = run([camera().with(|it| it.due = (1..200).map(due).collect()), batch()]);
        assert_within(daemon.share(1, 2 * WARM, END), 56.0..=65.0);
    }
}

#[test]
fn a_job_with_no_period_waits_only_for_the_work_in_flight() {
    let daemon = run([Program::serving(50, (1..50).map(|it| it * 77), kernels(40, 300)), batch()]);
    assert_within(daemon.programs[0].latency(FROM, 100), 12_000..=14_500);
    assert_within(daemon.share(1, WARM, END), 78.0..=85.0);
}

#[test]
fn a_job_that_comes_early_takes_back_the_time_that_was_thought_free() {
    let early = Program::periodic(100, kernels(40, 300)).with(|it| it.due[30] -= 50 * MS);
    let daemon = run([early, batch()]);
    assert_within(daemon.programs[0].done[30].1, 12 * MS..=14 * MS + MS / 2);
}

#[test]
fn a_grant_in_which_nothing_fits_is_given_back_at_once() {
    given_back(Nanos::millis(4), Nanos::millis(9));
    given_back(Nanos::micros(10), Nanos::micros(30));
}

fn given_back(span: Nanos, need: Nanos) {
    let (id, now, mut card, mut events) = (TenantId(0), Nanos::millis(1), Card::default(), Vec::new());
    card.add(id, batch().terms(0), Nanos::ZERO, Arrivals::Scripted, now);
    let (size, ground) = (Ratio::ONE, Ground::Spare);
    let grant =
        Grant { id: GrantId(0), tenant: id, job: JobId(0), pieces: 0..0, span, sms: None, size, ground };
    card.command(&Command::Run(grant), now);
    let waiting = Report { job: Some(MS), need: need.0, ready: MS, starved: Some(MS), ..Report::default() };
    card.report(id, 0, waiting, std::iter::empty());
    card.tend(now, &mut events);
    assert!(
        matches!(events[..], [.., Event::Finished { .. }, Event::Needs { span, .. }] if span == need),
        "{events:?}"
    );
}

#[test]
fn a_floor_holds_against_a_foreground_that_wants_the_whole_card() {
    for percent in [10, 30, 60] {
        let (daemon, asked) = (run([greedy(), floor(percent)]), percent as f64);
        assert_within(daemon.worst_window(1, 0), asked..=100.0);
        assert_within(daemon.share(1, WARM, END), asked..=asked * 1.15 + 1.0);
        assert_within(daemon.share(0, WARM, END) + daemon.share(1, WARM, END), 88.0..=100.0);
    }
}

#[test]
fn a_floor_that_the_gaps_can_keep_costs_no_deadline() {
    for (percent, kernel) in [(20, 30), (70, 500), (50, 5_000)] {
        let background = Program::background(kernels(1000, kernel)).with(|it| it.floor = Some(percent));
        let daemon = run([Program::periodic(50, kernels(2, 1000)), background]);
        assert_eq!(daemon.programs[0].misses(0), 0, "{percent}%");
        assert_within(daemon.worst_window(1, 0), percent as f64..=100.0);
    }
}

#[test]
fn floors_that_take_the_whole_card_share_it_and_are_called_out() {
    let daemon = run([camera(), floor(45), floor(42)]);
    assert_within(daemon.worst_window(1, WARM), 45.0..=55.0);
    assert_within(daemon.worst_window(2, WARM), 42.0..=52.0);
    assert!(daemon.alerts(0).contains("held most of the time by floors that add up to 87%"));
}

#[test]
fn a_floor_that_cannot_be_kept_is_called_out() {
    let mut daemon = Daemon::new([floor(70).with(|it| it.priority = 1), floor(70)]);
    daemon.run_until(3000);
    assert_eq!(daemon.alerts(0), "");
    assert!(daemon.alerts(1).contains("gets less than its floor, since the floors add up to 140%"));
}

#[test]
fn the_higher_foreground_goes_first() {
    let daemon = run([camera().with(|it| it.priority = 1), batch().with(|it| it.deadline = Some(1000 * MS))]);
    assert_within(daemon.programs[0].latency(FROM, 100), 12_000..=14_000);
    assert_within(daemon.share(1, WARM, END), 54.0..=64.0);
}

#[test]
fn a_long_kernel_runs_beside_a_foreground_that_can_bear_it() {
    for (period, wait) in [(10, vec![Op::Wait]), (16, vec![Op::ReadBack, Op::Wait]), (12, vec![Op::Poll])] {
        let job = || [vec![Op::Kernel(2_200)], wait.clone()].concat();
        let pair = || [Program::periodic(period, job()), Program::background(kernels(1, 35_000))];
        let (ours, default) = (run(pair()), observe(pair()));
        assert_eq!(ours.programs[0].misses(FROM), 0);
        assert_within(ours.share(1, WARM, END) / default.share(1, WARM, END), 0.95..=1.1);
        assert_eq!(ours.alerts(1), "");
    }
}

#[test]
fn a_long_kernel_is_not_held_for_a_job_that_is_only_seen_late_to_be_over() {
    // After a wait that the meter sees, the time until the next job passes for a pause within one.
    let (unseen, seen) = (vec![Op::Kernel(2_200), Op::Poll], kernels(1, 2_200));
    let uneven = Program::periodic(10, seen.clone()).with(|it| it.jobs.extend(vec![unseen; 40]));
    // This one ends too near its deadline for a pause to follow in time.
    let varied = Program::periodic(20, seen).with(|it| {
        it.jobs.push(vec![Op::Kernel(1_100), Op::Kernel(1_100), Op::Wait]);
        it.deadline = Some(8 * MS);
    });
    for foreground in [uneven, varied] {
        let daemon = run([foreground, Program::background(kernels(1, 35_000))]);
        assert_eq!((daemon.programs[0].misses(0), daemon.tenant(0).figures.misses), (0, 0));
        assert_within(daemon.share(1, WARM, END), 65.0..=90.0);
    }
}

/// A long kernel beside a foreground that can bear it, but for one job that goes on to do this.
fn beside_one_late_job(extra: Vec<Op>, others: Vec<Program>) -> Daemon {
    let usual = kernels(1, 2_200);
    let jobs = [vec![usual.clone(); 150], vec![[usual.clone(), extra].concat()], vec![usual; 999]].concat();
    let foreground = Program::periodic(10, Vec::new()).with(|it| (it.jobs, it.declares) = (jobs, true));
    let mut daemon = Daemon::new(Vec::from_iter(
        [foreground, Program::background(kernels(1, 35_000))].into_iter().chain(others),
    ));
    daemon.run_until(2_000);
    assert_within(daemon.programs[0].misses(FROM), 1..=3);
    daemon
}

#[test]
fn a_long_kernel_is_held_after_a_miss_unless_the_host_caused_that() {
    for (extra, share) in [(kernels(3, 2_200), 0.0..=1.0), (vec![Op::Host(9_000)], 65.0..=80.0)] {
        let mut daemon = beside_one_late_job(extra, Vec::new());
        daemon.run_until(3_000);
        assert_within(daemon.share(1, 2_000, 3_000), share);
    }
}

#[test]
fn a_long_kernel_is_not_held_for_the_miss_of_a_foreground_that_has_left() {
    let next = Program::periodic(10, kernels(1, 2_200)).with(|it| it.due.retain(|&due| due > 2_100 * MS));
    let mut daemon = beside_one_late_job(kernels(3, 2_200), vec![next]);
    daemon.leave(0);
    daemon.run_until(3_500);
    assert_within(daemon.share(1, 2_500, 3_500), 65.0..=80.0);
}

#[test]
fn a_miss_is_not_held_against_other_backgrounds_while_the_one_beside_it_rests() {
    let next = Program::background(kernels(1, 35_000)).with(|it| it.due = vec![2_100 * MS; 100]);
    let mut daemon = beside_one_late_job(kernels(3, 2_200), vec![next]);
    daemon.programs[1].stops = Some(daemon.now);
    daemon.run_until(3_500);
    assert_within(daemon.share(2, 2_500, 3_500), 65.0..=80.0);
}

#[test]
fn a_long_kernel_that_the_foreground_cannot_bear_is_held_and_called_out() {
    let mut daemon =
        Daemon::new([Program::periodic(33, eager(16, 250)), Program::background(kernels(1, 35_000))]);
    daemon.run_until(20_000);
    assert_within(daemon.programs[0].misses(FROM), 0..=6);
    let alert = daemon.alerts(1);
    assert!(alert.contains("has a single kernel or graph of") && alert.contains("starves"), "{alert}");
}

#[test]
fn a_long_kernel_leaves_an_eager_job_a_millisecond_for_its_host() {
    for micros in (15..=30).map(|it| it * 1_000) {
        let daemon = run([Program::periodic(33, eager(16, 250)), Program::background(kernels(1, micros))]);
        assert_within(daemon.programs[0].latency(FROM, 100), 0..=32_000);
    }
}

#[test]
fn a_long_graph_fills_the_gaps_in_parts() {
    let graphed = || Program::background(vec![Op::Graph(371, 130), Op::Wait]);
    for (foreground, least) in
        [(Program::periodic(33, eager(16, 250)), 40.0), (Program::periodic(10, kernels(1, 2_200)), 60.0)]
    {
        let daemon = run([foreground, graphed()]);
        assert_within(daemon.programs[0].latency(FROM, 100), 0..=daemon.programs[0].latency(FROM, 1) + 400);
        assert_within(daemon.share(1, WARM, END), least..=78.0);
        assert_within(daemon.tenant(1).longest_launch().0, 0..=MS);
        assert_eq!(daemon.programs[0].misses(FROM), 0);
    }
}

#[test]
fn an_eager_foreground_runs_as_if_alone() {
    let foreground = || Program::periodic(33, eager(16, 250));
    let (alone, daemon) = (run([foreground()]).programs[0].latency(FROM, 50), run([foreground(), batch()]));
    assert!(observe([foreground(), batch()]).programs[0].misses(FROM) > 50, "the driver alone does not do");
    assert_within(daemon.programs[0].latency(FROM, 100), alone..=alone + 400);
    assert_within(daemon.share(1, WARM, END), 40.0..=52.0);
}

/// A job of 24 ms: a backbone that takes 17 ms to launch and 3.5 to run, and then stages with a wait after each.
fn detector(backbone: Vec<Op>) -> Program {
    let stage = [[Op::Kernel(15), Op::Host(20)].repeat(12), vec![Op::Wait]].concat();
    Program::periodic(33, [stage.clone(), backbone, vec![Op::Wait], stage.repeat(22)].concat())
}

fn backbone(launches: usize) -> Vec<Op> {
    [Op::Kernel(7), Op::Host(30)].repeat(launches)
}

#[test]
fn background_runs_while_a_foregrounds_host_sets_the_pace() {
    let alone = run([detector(backbone(480))]).programs[0].latency(FROM, 50);
    let graphed = Program::background(vec![Op::Graph(371, 130), Op::Wait]);
    for background in [batch(), graphed, floor(40)] {
        let daemon = run([detector(backbone(480)), background]);
        assert_within(daemon.programs[0].latency(FROM, 100), alone..=alone + 500);
        assert_within(daemon.share(1, WARM, END), 50.0..=70.0);
    }
}

#[test]
fn the_turns_that_background_loses_in_a_stretch_are_not_its_waste() {
    let daemon = run([detector([Op::Kernel(10), Op::Host(25)].repeat(480)), batch()]);
    assert_within(daemon.share(1, WARM, END), 45.0..=65.0);
}

#[test]
fn a_stretch_that_ends_early_costs_its_job_a_turn_or_two() {
    let lengths = [480, 480, 480, 480, 480, 480, 200];
    let uneven = || {
        detector(Vec::new())
            .with(|it| it.jobs = lengths.map(|it| detector(backbone(it)).jobs.concat()).to_vec())
    };
    let (alone, daemon) = (run([uneven()]), run([uneven(), batch()]));
    let delays = std::iter::zip(&alone.programs[0].done, &daemon.programs[0].done)
        .map(|(alone, ours)| ours.1 - alone.1);
    assert_within(delays.skip(30).max().unwrap(), MS..=4 * MS);
}

#[test]
fn a_stretch_with_waits_that_no_hook_sees_is_seldom_shared() {
    let polling = || detector([backbone(20), vec![Op::Poll]].concat().repeat(24));
    let (alone, daemon) = (run([polling()]).programs[0].latency(FROM, 50), run([polling(), batch()]));
    assert_within(daemon.programs[0].latency(FROM, 95), alone..=alone + 400);
    assert_eq!(daemon.programs[0].misses(0), 0);
}

#[test]
fn a_stretch_is_not_shared_at_the_cost_of_a_floor_or_another_foreground() {
    let daemon = run([detector(backbone(480)), floor(75)]);
    assert_within(daemon.worst_window(1, 0), 75.0..=100.0);
    let urgent = Program::serving(20, (1..50).map(|it| it * 77), kernels(10, 300)).with(|it| it.priority = 1);
    assert_within(run([urgent, detector(backbone(480))]).programs[0].latency(FROM, 100), 3_000..=4_000);
}

/// A dozen tokens, each of many kernels that are slower to launch than to run, and of three waits.
fn chat(deadline: u64) -> Program {
    let stage = |count| [[Op::Kernel(6), Op::Host(35)].repeat(count), vec![Op::Wait]].concat();
    let token = [stage(330), stage(5), stage(5)].concat();
    Program::serving(deadline, (0..9).map(|it| 100 + it * 450), [kernels(40, 300), token.repeat(12)].concat())
}

#[test]
fn background_takes_turns_with_an_eager_request_that_has_time_to_spare() {
    let graphed = || Program::background(vec![Op::Graph(371, 130), Op::Wait]);
    for background in [batch, graphed, || Program::background(kernels(1, 35_000)), || floor(20)] {
        let (ours, default) = (run([chat(400), background()]), observe([chat(400), background()]));
        assert_eq!(ours.programs[0].misses(0), 0);
        assert_within(ours.share(1, WARM, END) / default.share(1, WARM, END), 0.9..=1.05);
    }
}

#[test]
fn an_eager_request_that_the_drivers_turns_would_make_late_is_on_time() {
    assert!(observe([chat(215), batch()]).programs[0].misses(FROM) > 4);
    assert_eq!(run([chat(215), batch()]).programs[0].misses(0), 0);
}

#[test]
fn background_runs_in_a_foregrounds_long_pause() {
    let job = [kernels(10, 300), vec![Op::Host(12_000)], kernels(11, 290)].concat();
    let daemon = run([Program::periodic(40, job), batch()]);
    assert_within(daemon.programs[0].latency(FROM, 100), 18_000..=19_500);
    assert_within(daemon.share(1, WARM, END), 70.0..=85.0);
}

#[test]
fn a_wait_that_no_hook_sees_is_not_taken_for_a_pause_that_may_follow_the_job() {
    let job = [Op::Graph(1, 8_000), Op::Poll, Op::Host(50)].repeat(2);
    let daemon = run([Program::periodic(50, job), Program::background(kernels(7, 6_000))]);
    assert_within(daemon.share(1, WARM, END), 47.0..=68.0);
}

#[test]
fn background_runs_while_a_foreground_copies() {
    let daemon = run([Program::periodic(33, [vec![Op::Copy(12_000)], kernels(10, 300)].concat()), batch()]);
    assert_within(daemon.programs[0].latency(FROM, 100), 15_000..=15_600);
    assert_within(daemon.share(1, WARM, END), 76.0..=91.0);
}

#[test]
fn a_background_that_mostly_copies_is_hardly_held() {
    let offload =
        || Program::background([[Op::Copy(10_000), Op::Kernel(800)].repeat(4), vec![Op::Wait]].concat());
    let busy = || Program::serving(400, (0..9).map(|it| 100 + it * 450), eager(160, 300));
    let periodic = |stages| Program::periodic(33, eager(stages, 250));
    for foreground in [&busy as &dyn Fn() -> Program, &|| chat(400), &|| periodic(16), &|| periodic(24)] {
        let (ours, default) = (run([foreground(), offload()]), observe([foreground(), offload()]));
        assert_eq!(ours.programs[0].misses(FROM), 0);
        assert_within(ours.share(1, WARM, END) / default.share(1, WARM, END), 0.8..=1.05);
    }
}

#[test]
fn a_tenant_that_stops_in_mid_job_holds_nobody() {
    let mut daemon = Daemon::new([greedy().with(|it| it.stops = Some(1010 * MS)), batch()]);
    daemon.run_until(2000);
    assert_within(daemon.share(1, 200, 1000), 0.0..=12.0);
    assert_within(daemon.share(1, 1300, 2000), 95.0..=100.0);
}

#[test]
fn a_stopped_background_gives_up_its_turn() {
    let mut daemon =
        Daemon::new([floor(10).with(|it| (it.priority, it.stops) = (5, Some(1010 * MS))), batch()]);
    daemon.run_until(2000);
    assert_within(daemon.share(1, 200, 1000), 0.0..=15.0);
    assert_within(daemon.share(1, 1300, 2000), 95.0..=100.0);
}

#[test]
fn nobody_is_held_without_a_promise_and_company() {
    for (programs, mode) in [(vec![batch(), batch()], Mode::Counted), (vec![camera()], Mode::Alone)] {
        let daemon = run(programs);
        assert_eq!((daemon.tenant(0).mode, daemon.programs[0].held), (mode, 0));
    }
}

#[test]
fn gates_stay_shut_through_a_suspension_which_is_part_of_no_window() {
    let mut daemon = Daemon::new([camera(), floor(20)]);
    daemon.run_until(1500);
    daemon.presence[1] = Presence::Suspended;
    daemon.run_until(3000);
    assert_eq!((daemon.share(1, 1600, 3000), daemon.tenant(1).figures.progress), (0.0, None));
    assert!(daemon.tenant(1).allows_lock());
    daemon.presence[1] = Presence::Running;
    daemon.run_until(4500);
    assert_within(daemon.tenant(1).figures.least_progress.unwrap().as_f64(), 0.5..=0.65);
    assert_eq!(daemon.programs[0].misses(0), 0);
}
