//! Each check can fail, and each excuse excuses.

use cotenant_core::Ground::{Floor, Spare};
use cotenant_core::*;

use super::Promise;
use crate::script::*;

#[track_caller]
fn breaks(script: &Script, promise: Promise, words: &str) {
    let found = script.violations();
    assert!(found.iter().any(|it| it.promise == promise && it.what.contains(words)), "{found:#?}");
}

#[track_caller]
fn holds(script: &Script) {
    assert_eq!(script.violations(), []);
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
    let ended = Event::JobEnded { tenant: TenantId(0), at: None, late_anyway: false };
    holds(script.arrive(0).event(ended.clone()).arrive(0).event(ended).complete(0, 0).complete(0, 1));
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

#[test]
fn work_is_launched_at_once_where_nothing_is_promised() {
    breaks(Script::resident([background("b")]).arrive(0), Promise::NoWaste, "no promise");
    let mut native = Script::resident([foreground("f")]);
    native.header.config.policy = Policy::Native;
    breaks(native.arrive(0), Promise::NoWaste, "no promise");
    let backlogged = Terms { rhythm: Rhythm::Backlogged, ..background("b") };
    breaks(&Script::resident([backlogged]), Promise::Liveness, "no job");
}

#[test]
fn a_ground_must_be_open_to_its_tenant() {
    breaks(
        Script::resident([background("b")]).arrive(0).grant(0, 0, 0..1, Floor),
        Promise::Bookkeeping,
        "not open",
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

/// "old" holds 6 GiB of 8, all of which can move, and "new" asks for 4 at the start.
fn swappable(priority: i32) -> Script {
    let mut old = holding("old", 1, 6);
    old.vram.movable = old.vram.bytes;
    let mut script = Script::resident([old]);
    script.join(holding("new", priority, 4));
    script
}

fn swap(gib: u64) -> Command {
    let cause = ReleaseCause::EvictedFor(TenantId(1));
    Command::Release { tenant: TenantId(0), cause, bytes: Some(Bytes::gib(gib)) }
}

#[test]
fn a_tenant_yields_when_it_is_idle_or_has_had_its_turn() {
    let busy = Event::Activity { tenant: TenantId(0), busy: true };
    holds(swappable(0).at(2_000).drain(0, 1));
    breaks(swappable(0).at(1_900).drain(0, 1), Promise::Victims, "before it was idle");
    breaks(swappable(0).event(busy.clone()).at(20_000).drain(0, 1), Promise::Victims, "before it was idle");
    breaks(swappable(0).at(2_000).at(3_100), Promise::Liveness, "still waits");
    holds(swappable(1).event(busy.clone()).at(15_000).drain(0, 1));
    breaks(swappable(1).event(busy.clone()).at(5_000).drain(0, 1), Promise::Victims, "its turn");
    breaks(swappable(1).event(busy).at(30_000).at(31_100), Promise::Liveness, "still waits");
}

#[test]
fn only_the_shortfall_moves_and_a_tenant_returns_only_with_work() {
    let tenant = TenantId(0);
    breaks(swappable(2).drain(0, 1).command(swap(3)), Promise::Victims, "more than new lacks");
    breaks(swappable(2).drain(0, 1).evict(0, 1), Promise::Victims, "more than new lacks");
    let mut out = swappable(2);
    out.drain(0, 1).command(swap(2)).at(1).event(Event::Observed { tenant, bytes: Bytes::gib(4) });
    out.event(Event::Released { tenant }).at(2).event(Event::Left { tenant: TenantId(1) });
    breaks(out.clone().load(0), Promise::Bookkeeping, "without asking");
    holds(out.event(Event::Wake { tenant }).load(0));
}

#[test]
fn growth_is_denied_only_without_room_and_the_operator_must_have_spoken() {
    let tenant = TenantId(0);
    let asking = |gib| {
        let mut script = Script::resident([holding("a", 1, 6)]);
        script.at(1).event(Event::Asked { tenant, bytes: Bytes::gib(gib) });
        script
    };
    holds(asking(9).note(0, Note::Denied));
    breaks(asking(8).note(0, Note::Denied), Promise::Refusals, "could have had");
    breaks(asking(9).command(Command::Load { tenant, bytes: Bytes::gib(9) }), Promise::Budget, "free");
    let release = Command::Release { tenant, cause: ReleaseCause::Operator, bytes: None };
    breaks(asking(0).command(release.clone()), Promise::Eviction, "no order");
    holds(asking(0).event(Event::Evict { tenant }).command(release));
}
