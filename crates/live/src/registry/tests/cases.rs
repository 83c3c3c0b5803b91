//! One rule at a time.

use cotenant_core::{Bytes, Nanos};
use cotenant_gate::{MemoryReport, Question};

use super::world::{CAPACITY, World};
use crate::ask::Eviction::{Never, Suspend, Terminate, Unload};
use crate::registry::holdings::Holdings;
use crate::registry::messages::{ClientId, GateReading, SuspendError};
use crate::registry::share::Share;
use crate::registry::state::Registry;
use crate::registry::{demand, eviction, swapping};
use crate::system::process::Process;
use crate::timing::Timing;
use crate::wire::{Reply, Request};

const SECOND: Nanos = Nanos::seconds(1);

/// A server that reserves 8 GiB and holds `mib`, and a request for which it has just been told to unload.
fn unloading(mib: u64, lists_processes: bool) -> (World, usize, usize) {
    let mut world = World::new(|_| {});
    world.lists_processes = lists_processes;
    let server = world.join("server", 8, 0, Unload);
    world.programs[server].held = Bytes::mib(mib);
    let high = world.join("high", 8, 1, Never);
    assert_eq!(world.count(server, &Reply::Unload), 1);
    (world, server, high)
}

#[test]
fn an_unload_is_judged_by_the_memory_whatever_it_answers() {
    for (before, after, ok, is_free) in [
        (0, 0, false, true),
        (500, 500, false, true),
        (8192, 500, false, true),
        (8192, 500, true, true),
        (8192, 8192, false, false),
        (8192, 8192, true, false),
    ] {
        for lists_processes in [true, false] {
            let (mut world, server, high) = unloading(before, lists_processes);
            world.send(server, Request::Unloaded { ok });
            world.programs[server].held = Bytes::mib(after);
            world.pass(SECOND);
            assert_eq!(world.programs[high].is_admitted, is_free, "{before} to {after} MiB, {ok}");
            assert_eq!(world.entry(server).charged_mib, if is_free { after } else { 8192 });
        }
    }
}

#[test]
fn an_unload_that_never_answers_is_judged_at_the_time_out() {
    let (mut world, _, high) = unloading(0, true);
    world.pass(SECOND * 59);
    assert!(!world.programs[high].is_admitted);
    world.pass(SECOND * 2);
    assert!(world.programs[high].is_admitted);
}

#[test]
fn with_no_card_an_unloads_answer_is_all_there_is() {
    for ok in [true, false] {
        let mut world = World::new(|rules| rules.gpu = None);
        let server = world.join("server", 8, 0, Unload);
        world.programs[server].held = Bytes::ZERO;
        let high = world.join("high", 8, 1, Never);
        world.send(server, Request::Unloaded { ok });
        world.pass(SECOND);
        assert_eq!(world.programs[high].is_admitted, ok);
    }
}

#[test]
fn a_lease_holds_off_an_eviction_until_the_drain_time_out_and_new_ones_wait() {
    let mut world = World::new(|_| {});
    let low = world.join("low", 8, 0, Suspend);
    world.send(low, Request::Lease);
    let high = world.join("high", 8, 1, Never);
    world.pass(SECOND * 29);
    assert_eq!(world.states([low, high]), ["draining", "waiting"]);
    world.pass(SECOND * 2);
    assert_eq!(world.states([low, high]), ["suspended", "resident"]);
    world.send(low, Request::Done);
    world.send(low, Request::Lease);
    assert_eq!(world.count(low, &Reply::Granted), 1);
    world.kill(high);
    assert_eq!((world.count(low, &Reply::Granted), world.programs[low].is_suspended), (2, false));
}

#[test]
fn a_suspension_that_did_nothing_needs_no_resumption_and_one_that_hung_pins() {
    let mut world = World::new(|_| {});
    let low = world.join("low", 8, 0, Suspend);
    world.faults = vec![SuspendError::NotStarted("no room on the host".into())];
    let high = world.join("high", 8, 1, Never);
    assert_eq!(world.registry.records()[0].frozen, None);
    world.faults = vec![SuspendError::TimedOut(Process { pid: 1, started: 1 }, "it hung".into())];
    world.pass(SECOND * 60);
    assert_eq!(world.states([low, high]), ["resident", "waiting"]);
    assert_eq!(world.entry(low).pinned.unwrap(), "it hung");
}

#[test]
fn only_a_resumption_that_has_ended_gives_its_room_away() {
    let hung = SuspendError::TimedOut(Process { pid: 1, started: 1 }, "it hung".into());
    for (fault, reserved_mib) in [(hung, 8192), (SuspendError::Failed("it failed".into()), 0)] {
        let mut world = World::new(|_| {});
        let (low, high) = (world.join("low", 8, 0, Suspend), world.join("high", 8, 1, Never));
        world.faults = vec![fault];
        world.kill(high);
        assert_eq!(world.entry(low).reserved_mib, reserved_mib);
        world.pass(SECOND * 2);
        assert_eq!(world.states([low]), ["resident"]);
    }
}

#[test]
fn a_tenant_that_is_partly_back_keeps_its_room_however_later_tries_end() {
    let mut world = World::new(|_| {});
    let (low, high) = (world.join("low", 8, 0, Suspend), world.join("high", 8, 1, Never));
    let no_room = SuspendError::NoRoom { free: Bytes(1), needed: Bytes(2) };
    world.faults = vec![no_room, SuspendError::Partly("one process failed".into())];
    world.kill(high);
    let other = world.join("other", 8, 0, Never);
    world.pass(SECOND * 3 / 2);
    assert_eq!((world.faults.len(), world.states([low, other])), (0, ["resuming".into(), "waiting".into()]));
    world.pass(SECOND);
    assert_eq!(world.states([low, other]), ["resident", "waiting"]);
}

#[test]
fn a_suspension_waits_a_while_for_a_process_that_a_scan_may_have_missed() {
    let mut world = World::new(|_| {});
    let low = world.join("low", 8, 0, Suspend);
    world.in_doubt = true;
    let high = world.join("high", 8, 1, Never);
    world.pass(SECOND / 4);
    assert_eq!(world.states([low, high]), ["releasing", "waiting"]);
    world.pass(SECOND / 2);
    assert_eq!(world.states([low, high]), ["suspended", "resident"]);
}

#[test]
fn a_tenant_with_no_processes_has_a_moment_to_say_that_it_leaves() {
    let mut world = World::new(|_| {});
    let container = world.join("container", 8, 0, Never);
    (world.programs[container].is_alive, world.programs[container].held) = (false, Bytes::ZERO);
    world.pass(SECOND * 2 / 5);
    assert_eq!(world.states([container]), ["resident"]);
    world.pass(SECOND);
    assert_eq!(world.states([container]), ["absent"]);
}

#[test]
fn a_nested_tenant_must_fit_beside_all_that_are_around_it() {
    let mut world = World::new(|_| {});
    let outer = world.join("outer", 4, 0, Terminate);
    let middle = world.join_inside(Some(outer), "middle", 4, 0, Terminate);
    let large = world.join_inside(Some(middle), "large", 3, 9, Suspend);
    assert!(
        matches!(&world.programs[large].replies[..], [Reply::Refused { reason }] if reason.contains("only 2 GiB"))
    );
    let other = world.join("other", 2, 5, Suspend);
    let inner = world.join_inside(Some(middle), "inner", 2, 9, Suspend);
    assert_eq!(
        world.states([outer, middle, inner, other]),
        ["resident", "resident", "resident", "suspended"]
    );
    world.pass(SECOND);
    assert_eq!(world.entry(outer).pinned, None, "others may evict it again");
}

#[test]
fn a_nested_tenant_that_returns_does_not_evict_the_one_around_it() {
    let mut world = World::new(|_| {});
    let outer = world.join("outer", 4, 0, Terminate);
    let inner = world.join_inside(Some(outer), "inner", 2, 1, Suspend);
    let fixed = world.join("fixed", 4, 0, Never);
    // While another tenant waits inside it, the outer one is no victim.
    let waiter = world.join_inside(Some(outer), "waiter", 1, 0, Suspend);
    let high = world.join("high", 2, 5, Never);
    world.kill(waiter);
    world.pass(SECOND * 10);
    assert_eq!(world.states([outer, inner, fixed, high]), ["resident", "suspended", "resident", "resident"]);
}

#[test]
fn a_new_scheduler_keeps_leases_protection_and_the_order_of_waiting() {
    let mut world = World::new(|rules| rules.min_residency = Some(SECOND * 10));
    let low = world.join("low", 8, 0, Suspend);
    world.send(low, Request::Lease);
    let (first, second) = (world.join("first", 8, 1, Never), world.join("second", 8, 1, Never));
    world.pass(SECOND * 6);
    world.change_scheduler();
    world.pass(SECOND * 3);
    assert_eq!(world.states([low, first]), ["resident", "waiting"]);
    world.pass(SECOND * 2);
    assert_eq!(world.states([low, first]), ["draining", "waiting"]);
    world.send(low, Request::Done);
    assert_eq!(world.states([low, first, second]), ["suspended", "resident", "waiting"]);
}

#[test]
fn a_crowd_is_sampled_seldom_while_idle_and_at_once_for_a_request() {
    let mut world = World::new(|_| {});
    (0..300).for_each(|index| _ = world.join(&index.to_string(), 0, 0, Never));
    world.samples = 0;
    world.pass(SECOND * 30);
    assert_eq!(world.samples, 20);
    let late = world.join("late", 1, 0, Never);
    assert!(world.programs[late].is_admitted);
}

#[test]
fn a_swap_is_held_for_a_quarter_of_the_time_out_which_is_then_that_much_later() {
    for (deadline, held, limit) in [(None, 0, 60), (Some(SECOND), 15, 75)] {
        let mut world = World::new(|_| {});
        ["victim", "other"].into_iter().for_each(|name| _ = world.join(name, 1, 0, Suspend));
        let Registry { tenants, cx, .. } = &mut world.registry;
        let (began, [victim, other]) = (cx.now, tenants.ids().try_into().unwrap());
        tenants[other].record.timing = Some(Timing { deadline, ..Timing::default() });
        // Its gate never answers.
        tenants[victim].holdings.shares.insert(ClientId(9), Share::new(None, began));
        eviction::begin(&mut tenants[victim], None, cx);
        swapping::begin(&mut tenants[victim], Bytes::mib(512), None, cx);
        assert_eq!(swapping::advance(tenants, CAPACITY, cx) - began, SECOND * limit);
        let may_hold = |seconds: &u64| {
            cx.now = began + SECOND * *seconds;
            swapping::may_hold(tenants, cx)
        };
        assert_eq!((0..limit).filter(may_hold).count(), held);
    }
}

#[test]
fn a_return_is_not_held_once_its_turn_has_begun_and_another_tenant_waits() {
    for (on_card, question, is_held) in
        [(1, Question::Room, false), (2, Question::Room, true), (1, Question::None, true)]
    {
        let mut world = World::new(|_| {});
        ["returning", "rival"].into_iter().for_each(|name| _ = world.join(name, 1, 0, Suspend));
        let Registry { tenants, cx, .. } = &mut world.registry;
        let reports = [
            MemoryReport { size: 2, on_card, ..MemoryReport::default() },
            MemoryReport { question, ..MemoryReport::default() },
        ];
        for (tenant, report) in tenants.all_mut().zip(reports) {
            let reading = GateReading { report: Some(report), ..GateReading::default() };
            tenant.holdings.shares.entry(ClientId(9)).or_default().take(&reading, cx.now);
        }
        assert_eq!(swapping::may_hold(tenants, cx), is_held);
    }
}

#[test]
fn a_new_daemon_gives_nothing_out_until_a_gate_that_has_found_it_has_reported() {
    let mut world = World::new(|_| {});
    world.join("returning", 1, 0, Suspend);
    let tenants = &mut world.registry.tenants;
    for tenant in tenants.all_mut() {
        (tenant.record.demand.is_counted, tenant.loaded) = (true, Nanos::ZERO);
        tenant.holdings.shares.insert(ClientId(9), Share::default());
    }
    assert_eq!([5, 60].map(|seconds| demand::is_recovering(tenants, SECOND * seconds)), [true, false]);
    let reading = GateReading { report: Some(MemoryReport::default()), ..GateReading::default() };
    tenants
        .all_mut()
        .flat_map(|it| it.holdings.shares.values_mut())
        .for_each(|it| _ = it.take(&reading, SECOND));
    assert!(!demand::is_recovering(tenants, SECOND * 5));
}

#[test]
fn a_process_that_dies_in_a_return_is_charged_for_all_of_it_until_a_later_sample() {
    let (mut holdings, report) =
        (Holdings::default(), MemoryReport { size: 16, on_card: 14, ..MemoryReport::default() });
    let share = holdings.shares.entry(ClientId(9)).or_default();
    share.take(&GateReading { report: Some(report), ..GateReading::default() }, Nanos::ZERO);
    share.allow(Bytes(16));
    holdings.remove(ClientId(9), SECOND * 2);
    assert_eq!(holdings.most(Share::bound), Bytes(16));
    let charges = [(14, 1), (0, 3)].map(|(held, begun)| {
        holdings.measure_ungated(Bytes(held), SECOND * begun);
        holdings.most(Share::bound).0
    });
    assert_eq!(charges, [16, 0]);
}

#[test]
fn status_counts_down_to_when_an_idle_tenant_yields() {
    let mut world = World::new(|rules| rules.min_residency = Some(SECOND * 10));
    let id = world.join("chat", 8, 0, Suspend);
    let mut yields_in = |is_busy, quiet_from: u64, now: u64| {
        let tenant = world.registry.tenants.all_mut().next().unwrap();
        (tenant.record.demand.is_counted, tenant.told_terms.yield_after) = (true, Some(SECOND * 4));
        tenant.holdings.told_busy = Some((is_busy, tenant.loaded + SECOND * quiet_from));
        world.registry.cx.now = tenant.loaded + SECOND * now;
        world.entry(id).memory.unwrap().yields_in_s
    };
    assert_eq!(yields_in(false, 1, 2), Some(8.0), "it has only just loaded");
    assert_eq!([yields_in(false, 20, 21), yields_in(false, 20, 30)], [Some(3.0), Some(0.0)]);
    assert_eq!(yields_in(true, 20, 30), None);
}
