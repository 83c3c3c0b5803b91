//! Each check can fail, and each excuse excuses.

use cotenant_core::Ground::{Deadline, Floor, Slack, Spare};
use cotenant_core::*;

use super::{Checker, Promise};
use crate::script::*;

fn violations(script: &Script) -> Vec<super::Violation> {
    let mut checker = Checker::new(&script.header);
    let ending = script.play(&mut checker);
    checker.finish(&ending)
}

#[track_caller]
fn breaks(script: &Script, promise: Promise, words: &str) {
    let found = violations(script);
    assert!(found.iter().any(|it| it.promise == promise && it.what.contains(words)), "{found:#?}");
}

#[track_caller]
fn holds(script: &Script) {
    assert_eq!(violations(script), []);
}

fn with_floor(name: &str, percent: u64) -> Terms {
    Terms { floor: Some(Ratio::percent(percent)), ..background(name) }
}

#[test]
fn jobs_end_once_and_only_when_done() {
    let mut running = Script::resident([background("a")]);
    running.arrive(0).grant(0, 0, 0..10, Spare);
    holds(running.clone().at(10).finish(0).complete(0, 0));
    breaks(running.clone().at(10).finish(0).complete(0, 0).complete(0, 0), Promise::Bookkeeping, "had ended");
    breaks(running.clone().at(5).complete(0, 0), Promise::Bookkeeping, "unfinished");
    breaks(running.clone().at(10).finish(0), Promise::Bookkeeping, "never ended");
    breaks(running.clone().at(5).drop_job(0, 0, DropCause::Failed), Promise::Bookkeeping, "not so");
    breaks(running.clone().at(5).at(4), Promise::Bookkeeping, "back in time");
}

#[test]
fn a_live_process_may_end_two_jobs_in_one_step() {
    let mut script = Script::resident([Terms { pieces: Vec::new(), ..foreground("a") }]);
    let ended = Event::JobEnded { tenant: TenantId(0) };
    holds(script.arrive(0).event(ended.clone()).arrive(0).event(ended).complete(0, 0).complete(0, 1));
}

#[test]
fn a_job_is_not_shed_for_a_floor_with_time_to_spare() {
    let shed = |percent| {
        let mut script = Script::resident([periodic("front", 9), with_floor("back", percent)]);
        script.at(0).arrive(1).grant(1, 0, 0..8, Spare).at(8).finish(1).grant(1, 0, 8..9, Spare);
        script.at(9).finish(1).arrive(0).drop_job(0, 0, DropCause::Shed).grant(1, 0, 9..10, Spare);
        script
    };
    breaks(&shed(5), Promise::Deadlines, "time to spare");
    holds(&shed(90));
}

#[test]
fn pieces_are_granted_once_in_order_to_residents() {
    let mut begun = Script::resident([background("a")]);
    begun.arrive(0).grant(0, 0, 0..2, Spare);
    holds(begun.clone().grant(0, 0, 2..4, Spare));
    for pieces in [1..4, 3..4, 2..11, 2..2] {
        breaks(begun.clone().grant(0, 0, pieces, Spare), Promise::Bookkeeping, "out of order");
    }
    breaks(
        Script::new().join(background("a")).load(0).arrive(0).grant(0, 0, 0..1, Spare),
        Promise::Bookkeeping,
        "Loading",
    );
}

#[test]
fn queues_keep_their_bounds() {
    let mut full = Script::resident([background("a")]);
    full.arrive(0).grant(0, 0, 0..10, Spare).at(1).arrive(0);
    breaks(full.clone().drop_job(0, 1, DropCause::QueueFull), Promise::Bookkeeping, "not so");
    full.arrive(0).arrive(0);
    breaks(&full, Promise::Bookkeeping, "3 jobs in a queue of 2");
    holds(full.drop_job(0, 3, DropCause::QueueFull));
}

/// A tenant with a floor of 20% gets 1 ms, and then another holds the card until 150 ms.
fn starved(floor: u64, hog_span: u64) -> Script {
    let hog = Terms { pieces: vec![PieceRun::timed(1, ms(hog_span))], ..foreground("hog") };
    let mut script = Script::resident([with_floor("a", floor), hog]);
    script.arrive(0).grant(0, 0, 0..1, Spare).at(1).finish(0).arrive(1).grant(1, 0, 0..1, Deadline);
    script.at(150).finish(1).complete(1, 0).grant(0, 0, 1..2, Spare);
    script
}

#[test]
fn the_floor_is_excused_only_by_overruns_or_by_not_fitting() {
    breaks(&starved(20, 149), Promise::Floor, "of the 20 ms");
    breaks(&starved(20, 140), Promise::Floor, "of the 20 ms");
    holds(&starved(20, 50));
    holds(&starved(99, 149));
}

#[test]
fn background_ends_before_a_periodic_arrival() {
    let mut script = Script::resident([periodic("camera", 5), background("b")]);
    script.arrive(1).grant(1, 0, 0..3, Spare);
    holds(script.clone().grant(1, 0, 3..5, Spare));
    breaks(script.clone().grant(1, 0, 3..6, Spare), Promise::Deadlines, "1 ms into the next period");
    breaks(script.grant(1, 0, 3..6, Floor), Promise::Deadlines, "not open to it");
}

#[test]
fn slack_is_no_more_than_the_job_can_afford() {
    let run = |pieces: u64| {
        let mut script = Script::resident([periodic("camera", 2), with_floor("b", 1)]);
        script.at(1).arrive(1).grant(1, 0, 0..pieces, Slack).at(2).arrive(0).grant(0, 0, 0..10, Deadline);
        script.at(1 + pieces).finish(1).at(11 + pieces).finish(0).complete(0, 0).grant(
            1,
            0,
            pieces..10,
            Spare,
        );
        script
    };
    holds(&run(6));
    breaks(&run(9), Promise::Deadlines, "missed by 3 ms");
}

#[test]
fn the_most_urgent_goes_first() {
    let mut both = Script::resident([foreground("low"), Terms { priority: 1, ..foreground("high") }]);
    both.arrive(0).arrive(1);
    holds(both.clone().grant(1, 0, 0..1, Deadline));
    breaks(both.clone().grant(0, 0, 0..1, Deadline), Promise::Deadlines, "more urgent");
    breaks(&both, Promise::Liveness, "idle card");
    let mut tied =
        Script::resident([foreground("late"), Terms { deadline: Some(ms(12)), ..foreground("soon") }]);
    breaks(tied.arrive(0).arrive(1).grant(0, 0, 0..1, Deadline), Promise::Deadlines, "more urgent");
    let mut behind = Script::resident([background("low"), Terms { priority: 1, ..background("high") }]);
    breaks(behind.arrive(0).arrive(1).grant(0, 0, 0..1, Spare), Promise::Deadlines, "higher priority");
}

#[test]
fn foreground_waits_only_for_short_slices() {
    let mut script = Script::resident([foreground("f"), background("b")]);
    script.arrive(1);
    holds(script.clone().grant(1, 0, 0..1, Spare).grant(1, 0, 1..2, Spare));
    breaks(script.clone().grant(1, 0, 0..5, Spare), Promise::Latency, "unannounced");
    breaks(script.clone().arrive(0).grant(1, 0, 0..1, Spare), Promise::Latency, "waited");
    breaks(
        script.grant(1, 0, 0..1, Spare).grant(1, 0, 1..2, Spare).grant(1, 0, 2..3, Spare),
        Promise::Latency,
        "in flight",
    );
}

#[test]
fn slack_is_not_spent_far_above_the_floor() {
    let ahead = Terms {
        pieces: vec![PieceRun::timed(400, Nanos::millis(1))],
        window: Nanos::seconds(1),
        ..with_floor("b", 5)
    };
    let camera = Terms { rhythm: Rhythm::Random { gap: Nanos::seconds(1) }, ..periodic("camera", 0) };
    let mut script = Script::resident([ahead, camera]);
    script.arrive(0);
    for piece in 0..200 {
        script.grant(0, 0, piece..piece + 1, Spare).at(piece + 1).finish(0);
    }
    holds(script.clone().grant(0, 0, 200..201, Spare));
    breaks(script.grant(0, 0, 200..201, Floor), Promise::Latency, "far above");
}

#[test]
fn the_card_idles_only_when_nothing_fits() {
    breaks(Script::resident([periodic("camera", 5), background("b")]).arrive(1), Promise::NoWaste, "idle");
    holds(Script::resident([periodic("camera", 1), background("b")]).arrive(1));
    let mut native = Script::resident([background("b")]);
    native.header.config.policy = Policy::Native;
    breaks(native.arrive(0), Promise::Liveness, "should have launched");
    breaks(
        &Script::resident([Terms { rhythm: Rhythm::Backlogged, ..background("b") }]),
        Promise::Liveness,
        "no job",
    );
}

/// 7 GiB of 8 are held, and tenant 3 asks for `gib`.
fn contended(priority: i32, gib: u64) -> Script {
    let mut script = Script::resident([holding("low", 1, 2), holding("mid", 2, 2), holding("high", 5, 3)]);
    script.at(1).join(holding("new", priority, gib));
    script
}

#[test]
fn memory_counts_until_it_is_seen_free() {
    holds(contended(0, 1).load(3));
    breaks(contended(0, 1).event(Event::Outsiders { bytes: Bytes::mib(1) }).load(3), Promise::Budget, "free");
    let mut evicting = contended(3, 3);
    evicting.drain(0, 3).evict(0, 3);
    breaks(evicting.clone().load(3), Promise::Budget, "3 GiB with 1 GiB free");
    holds(evicting.at(2).event(Event::Released { tenant: TenantId(0) }).load(3));
}

#[test]
fn victims_are_the_lowest_and_fewest() {
    holds(contended(3, 5).drain(0, 3).drain(1, 3));
    breaks(contended(1, 3).drain(0, 3), Promise::Victims, "no higher");
    breaks(contended(3, 3).drain(1, 3), Promise::Victims, "lower priorities would have done");
    breaks(contended(3, 3).drain(0, 3).drain(1, 3), Promise::Victims, "does not need");
    breaks(contended(3, 6).drain(0, 3).drain(1, 3), Promise::WholePlan, "still cannot fit");
    breaks(contended(3, 3).evict(0, 3), Promise::WholePlan, "no plan");
}

#[test]
fn evictions_are_orderly_and_waits_end() {
    let mut pinned = holding("pinned", 0, 8);
    pinned.vram.pinned = true;
    breaks(Script::resident([pinned]).join(holding("new", 1, 1)).drain(0, 1), Promise::Eviction, "pinned");
    let mut busy = contended(3, 3);
    busy.arrive(0).grant(0, 0, 0..10, Spare).drain(0, 3);
    breaks(busy.clone().evict(0, 3), Promise::Eviction, "before its job");
    breaks(busy.clone().arrive(0).grant(0, 1, 0..1, Spare), Promise::Eviction, "while draining");
    breaks(busy.at(31_000), Promise::Eviction, "Draining");
    breaks(contended(0, 2).at(601_000), Promise::Eviction, "Waiting");
    breaks(contended(0, 1).load(3).at(61_000), Promise::Eviction, "Loading");
    breaks(contended(3, 3).drain(0, 3).evict(0, 3).at(61_000), Promise::Eviction, "Releasing");
    breaks(contended(0, 1).at(2_000), Promise::Liveness, "still waits");
    breaks(contended(3, 3).at(2_000), Promise::Liveness, "still waits");
    holds(contended(0, 2).at(2_000));
}

#[test]
fn refusals_are_given_when_due_and_only_then() {
    let refused = |cause| Note::Refused { cause };
    breaks(
        Script::resident([background("a")]).join(background("a")).load(1),
        Promise::Refusals,
        "DuplicateName",
    );
    breaks(contended(0, 0).join(background("fifth")), Promise::Refusals, "TooManyTenants");
    breaks(&contended(0, 9), Promise::Refusals, "TooLarge");
    holds(contended(0, 9).note(3, refused(Refusal::TooLarge)));
    breaks(contended(0, 8).note(3, refused(Refusal::TooLarge)), Promise::Refusals, "not so");
    breaks(contended(0, 8).note(3, refused(Refusal::TimedOut)), Promise::Refusals, "not so");
}
