use cotenant_core::Ground::{Deadline, Floor, Slack, Spare};
use cotenant_core::*;

use crate::script::*;
use crate::{Cause, Results, VramAction};

fn causes(results: &Results, tenant: usize) -> Vec<(Cause, Option<&str>, f64)> {
    let delays = &results.tenants[tenant].explanation.as_ref().unwrap().causes;
    delays.iter().map(|it| (it.cause, it.behind.as_deref(), it.ms)).collect()
}

#[test]
fn progress_and_blocks_count_finished_pieces() {
    let mut script = Script::resident([background("a")]);
    script.arrive(0).grant(0, 0, 0..4, Spare).grant(0, 0, 4..10, Spare).at(4).finish(0).at(8);
    let results = script.results();
    assert_eq!((results.blocks, results.tenants[0].progress_pct), (28, Some(50.0)));
    assert_eq!((results.tenants[0].latency_ms.p50, results.tenants[0].min_window_progress_pct), (None, None));
}

#[test]
fn a_miss_is_a_deadline_that_passed_within_the_run() {
    let mut script = Script::resident([foreground("a")]);
    script.arrive(0).grant(0, 0, 0..10, Deadline).at(15).finish(0).complete(0, 0);
    script.at(20).arrive(0).arrive(0).drop_job(0, 2, DropCause::QueueFull);
    let misses = |end| script.clone().at(end).results().tenants[0].deadline_misses;
    assert_eq!([misses(34), misses(35)], [0, 2]);
}

fn ended_at(mut script: Script, ended: Option<Nanos>) -> Results {
    for event in script.steps.iter_mut().flat_map(|step| &mut step.events) {
        if let Event::JobEnded { at, .. } = event {
            *at = ended;
        }
    }
    script.results()
}

#[test]
fn the_time_until_a_job_was_seen_to_be_over_is_not_its_own_length() {
    let mut script = Script::resident([foreground("a"), background("b")]);
    script.arrive(1).grant(1, 0, 0..9, Spare).arrive(0).at(9).finish(1);
    script.grant(0, 0, 0..10, Deadline).at(19).finish(0).complete(0, 0);
    assert_eq!(causes(&ended_at(script.unlisted(), Some(ms(16))), 0), [(Cause::Queued, Some("b"), 9.0)]);
}

#[test]
fn a_job_is_judged_by_when_it_ended_and_not_by_when_that_was_found_out() {
    let judge = |ended| {
        let mut script = Script::resident([foreground("a")]);
        script.arrive(0).grant(0, 0, 0..10, Deadline).at(10).finish(0).at(19).complete(0, 0);
        let results = ended_at(script.unlisted(), ended).tenants.remove(0);
        (results.deadline_misses, results.latency_ms.max.unwrap())
    };
    let ends = [Some(ms(12)), Some(ms(16)), Some(ms(99)), None];
    assert_eq!(ends.map(judge), [(0, 12.0), (1, 16.0), (1, 19.0), (1, 19.0)]);
}

#[test]
fn windows_leave_out_the_time_evicted() {
    let floored = Terms { floor: Some(Ratio::percent(2)), ..holding("a", 0, 8) };
    let mut script = Script::resident([floored]);
    script.arrive(0).grant(0, 0, 0..2, Spare).at(50).finish(0).at(120).join(holding("b", 1, 1));
    script.drain(0, 1).evict(0, 1).at(121).event(Event::Released { tenant: TenantId(0) }).load(1).at(900);
    let results = script.results();
    let victim = &results.tenants[0];
    assert_eq!(
        (victim.min_window_progress_pct, victim.floor_held, victim.evictions),
        (Some(2.0), Some(true), 1)
    );
    assert_eq!(results.vram.peak_mib, 8192);
    let eviction = results.vram.decisions.iter().find(|it| it.action == VramAction::Evicted).unwrap();
    assert_eq!(eviction.reason, "is evicted, freeing 8 GiB for b (priority 1)");
}

#[test]
fn one_request_is_refused_once() {
    let no_room = Note::Waiting { cause: WaitCause::NoRoom { short: Bytes::gib(1) } };
    let mut script = Script::new();
    script.join(holding("a", 0, 1)).note(0, no_room.clone()).note(0, no_room);
    assert_eq!(script.results().verdict().to_string(), "NOT OK: a found no room in VRAM.");
    script.note(0, Note::Refused { cause: Refusal::TimedOut });
    assert_eq!(script.results().tenants[0].refusals, 1);
    assert_eq!(script.results().verdict().to_string(), "NOT OK: a was refused memory.");
}

#[test]
fn a_load_that_ran_out_of_memory_never_counted() {
    let mut script = Script::new();
    script.header.config.vram.governed = false;
    script
        .join(holding("a", 0, 9))
        .load(0)
        .at(1)
        .event(Event::LoadFailed { tenant: TenantId(0), out_of_memory: true });
    let vram = script.results().vram;
    assert_eq!((vram.peak_mib, vram.out_of_memory), (0, 1));
}

#[test]
fn a_daemon_reuses_identifiers_and_forgets_the_oldest_tenants() {
    let (mut script, tenant) = (Script::new(), TenantId(0));
    for number in 0..5000 {
        script
            .at(number)
            .event(Event::Declared { tenant, terms: Box::new(holding(&format!("t{number}"), 0, 1)) });
        script.command(Command::Load { tenant, bytes: Bytes::gib(1) }).note(0, Note::Departed);
    }
    let results = script.results();
    assert_eq!((results.tenants.len(), results.tenants_omitted, results.vram.peak_mib), (4096, 904, 1024));
    assert_eq!((results.vram.decisions.len(), results.vram.decisions_omitted), (200, 4800));
    assert_eq!(results.tenants[4095].name, "t4999");
}

/// A job of 10 ms arrives 1 ms into a block of 20 ms.
fn blocked(ground: Ground, losses: Losses, ends: u64) -> Script {
    let floor = (ground == Floor).then_some(Ratio::percent(5));
    let block = Terms { pieces: vec![PieceRun::timed(1, ms(20))], floor, process: 1, ..background("big") };
    let mut script = Script::resident([foreground("a"), block]);
    script.arrive(1).grant(1, 0, 0..1, ground).at(1).arrive(0).at(20).finish(1).complete(1, 0);
    script.grant(0, 0, 0..10, Deadline).at(ends).finish_with(0, losses).complete(0, 0);
    script
}

#[test]
fn a_delay_is_split_whole_among_its_causes() {
    let results =
        blocked(Spare, Losses { bandwidth: ms(3), power: ms(2), processes: ms(4), ..Losses::default() }, 40)
            .results();
    let expected = [
        (Cause::UncutBlock, Some("big"), 19.0),
        (Cause::ProcessSwitch, Some("big"), 4.0),
        (Cause::Bandwidth, None, 3.0),
        (Cause::Power, None, 2.0),
        (Cause::Unexplained, None, 1.0),
    ];
    assert_eq!(causes(&results, 0), expected);
    assert!(
        results
            .to_string()
            .contains("a: the largest cause of delay is work of big that could not be cut (66%)")
    );
}

#[test]
fn the_result_says_when_a_floor_won() {
    let results = blocked(Floor, Losses::default(), 30).results();
    assert_eq!(causes(&results, 0), [(Cause::Floor, Some("big"), 19.0)]);
    assert!(results.notes[0].starts_with("The floor won over 1 deadline of a"), "{:?}", results.notes);
}

#[test]
fn a_backlog_is_blamed_on_what_built_it() {
    let mut script = blocked(Spare, Losses::default(), 30);
    let arrival = Event::Arrived { tenant: TenantId(0), at: ms(20), size: Ratio::ONE };
    script.steps.iter_mut().find(|step| step.at == ms(20)).unwrap().events.push(arrival);
    script
        .grant(0, 1, 0..10, Deadline)
        .at(40)
        .finish(0)
        .note(0, Note::Completed { job: JobId(1), arrived: ms(20) });
    assert_eq!(causes(&script.results(), 0), [(Cause::UncutBlock, Some("big"), 29.0)]);
}

#[test]
fn reloads_partitions_and_long_jobs_are_named() {
    let pieces = vec![PieceRun { estimate: ms(40), ..PieceRun::timed(1, ms(18)) }];
    let mut script = Script::new();
    script.join(Terms { pieces, sms: SmCount(10), ..foreground("a") }).load(0).arrive(0);
    script
        .at(7)
        .event(Event::Loaded { tenant: TenantId(0) })
        .grant(0, 0, 0..1, Deadline)
        .at(47)
        .finish(0)
        .complete(0, 0);
    let expected =
        [(Cause::Partition, None, 22.0), (Cause::Reload, None, 7.0), (Cause::OwnLength, None, 3.0)];
    assert_eq!(causes(&script.results(), 0), expected);
}

#[test]
fn a_job_dropped_after_a_wait_is_explained_too() {
    let mut script = Script::new();
    script.join(foreground("a")).load(0).arrive(0).at(30).arrive(0).drop_job(0, 0, DropCause::Replaced);
    assert_eq!(causes(&script.results(), 0), [(Cause::Reload, None, 30.0)]);
}

#[test]
fn an_idle_wait_is_a_hold_only_below_a_higher_priority() {
    for (priority, cause) in [(1, Cause::Held), (0, Cause::Unexplained)] {
        let mut script = Script::resident([foreground("a"), Terms { priority, ..periodic("camera", 5) }]);
        script.arrive(0).at(8).grant(0, 0, 0..10, Deadline).at(18).finish(0).complete(0, 0);
        assert_eq!(causes(&script.results(), 0), [(cause, None, 8.0)]);
    }
}

#[test]
fn starvation_is_noted_and_names_stay_harmless() {
    let results =
        Script::resident([periodic("camera", 0), background("\x1b[2J")]).arrive(1).at(500).results();
    let text = results.to_string();
    assert!(
        text.contains("\\u{1b}[2J was starved for 500 ms to keep deadlines") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn a_wait_through_more_turns_than_are_remembered_is_explained_whole() {
    let rival = |name| Terms {
        pieces: vec![PieceRun::timed(100_000, ms(1))],
        floor: Some(Ratio::percent(5)),
        ..background(name)
    };
    let mut script = Script::resident([foreground("a"), rival("b"), rival("c")]);
    script.arrive(0).arrive(1).arrive(2);
    for turn in 0..20_000 {
        let (tenant, piece) = (1 + turn % 2, (turn / 2).into());
        script.grant(tenant, 0, piece..piece + 1, Floor).at(u64::from(turn) + 1).finish(tenant);
    }
    let results = script.results();
    let floors: Vec<_> = causes(&results, 0).into_iter().filter(|it| it.0 == Cause::Floor).collect();
    assert_eq!(floors.len(), 2);
    assert!(floors.iter().all(|it| (it.2 - 10_000.0).abs() < 1.0), "{floors:?}");
}

#[test]
fn a_job_that_is_too_long_is_blamed_on_its_length_even_if_the_run_ends_first() {
    let mut script =
        Script::resident([Terms { pieces: vec![PieceRun::timed(1, ms(100))], ..foreground("a") }]);
    script.arrive(0).grant(0, 0, 0..1, Deadline).at(60);
    // Its deadline is 15 ms.
    assert_eq!(causes(&script.results(), 0), [(Cause::OwnLength, None, 45.0)]);
}

#[test]
fn a_tenant_with_work_that_completes_nothing_is_not_ok() {
    // Ten seconds, in which a job of so many milliseconds comes and gets one in every so many.
    let verdict = |length: u64, arrives: u64, every: u64| {
        let mut script =
            Script::resident([Terms { pieces: vec![PieceRun::timed(length, ms(1))], ..background("a") }]);
        script.at(arrives).arrive(0);
        for piece in 0..(10_000 - arrives) / every {
            script.grant(0, 0, piece..piece + 1, Spare).at(arrives + (piece + 1) * every).finish(0);
        }
        script.at(10_000).results().verdict().to_string()
    };
    for (length, arrives, every) in [(10, 0, 20_000), (2_000, 0, 10), (60_000, 0, 500), (10, 8_000, 20_000)] {
        assert_eq!(verdict(length, arrives, every), "NOT OK: a completed nothing.");
    }
    for (length, arrives, every) in [(60_000, 0, 10), (10, 9_500, 20_000)] {
        assert!(verdict(length, arrives, every).starts_with("OK"));
    }
    assert!(Script::resident([background("a")]).arrive(0).at(1).results().verdict().ok);
}

#[test]
fn a_kernel_longer_than_the_run_is_progress_and_a_long_stall_is_not() {
    let mut long =
        Script::resident([Terms { pieces: vec![PieceRun::timed(1, ms(60_000))], ..background("a") }]);
    long.arrive(0).grant(0, 0, 0..1, Spare).at(10_000);
    assert!(long.results().verdict().ok && long.unlisted().results().verdict().ok);
    let mut stalls = Script::resident([background("a")]);
    stalls.arrive(0).grant(0, 0, 0..10, Spare).at(10).finish(0).complete(0, 0).arrive(0);
    assert!(stalls.clone().at(1_500).results().verdict().ok);
    assert_eq!(stalls.at(3_000).unlisted().results().verdict().to_string(), "NOT OK: a was starved.");
}

#[test]
fn a_tenant_without_its_memory_is_not_told_to_get_a_floor() {
    let mut script = Script::resident([holding("a", 0, 8)]);
    script.arrive(0).at(300).join(holding("b", 1, 1)).drain(0, 1).evict(0, 1).at(5_000);
    assert_eq!(script.results().notes, ["a was starved for 4.7 s, with no room for it in VRAM."]);
}

#[test]
fn background_without_a_floor_is_not_said_to_run_for_one() {
    assert_eq!(
        causes(&blocked(Slack, Losses::default(), 30).results(), 0),
        [(Cause::UncutBlock, Some("big"), 19.0)]
    );
    let unlisted = blocked(Slack, Losses::default(), 30).unlisted().results();
    assert_eq!(causes(&unlisted, 0), [(Cause::Queued, Some("big"), 19.0)]);
    assert_eq!(unlisted.tenants[0].progress_pct, Some(33.3333));
}

#[test]
fn a_full_queue_is_blamed_on_what_holds_it_up_and_not_on_work_beside_it() {
    let host = Terms {
        pieces: vec![PieceRun { uses: Uses::Host, ..PieceRun::timed(10, ms(1)) }],
        ..background("host")
    };
    let mut script = Script::resident([foreground("a"), background("b"), host]);
    script.arrive(1).grant(1, 0, 0..10, Spare).arrive(2).grant(2, 0, 0..10, Spare).arrive(0).arrive(0);
    script.at(5).arrive(0).drop_job(0, 2, DropCause::QueueFull);
    assert_eq!(causes(&script.results(), 0), [(Cause::Queued, Some("b"), 15.0)]);
}
