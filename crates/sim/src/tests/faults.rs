//! Memory, and everything that a scenario can make go wrong.

use cotenant_core::Sms::All;
use cotenant_core::{Bytes, Command, Event, Nanos, Ratio, ReleaseCause, TenantId, TenantSetup};
use cotenant_scenario::{Fault, FaultKind};

use super::rig::{Rig, assert_near, timed};

const FIRST: TenantId = TenantId(0);
const RELEASE: Command = Command::Release { tenant: FIRST, cause: ReleaseCause::Left, bytes: None };

/// Two tenants with 10 ms jobs; the fault strikes the first from 2 ms to 50 ms. The clock is at 2 ms.
fn struck_by(kind: FaultKind, chance: Ratio) -> Rig {
    let fault = Fault { from: Nanos::millis(2), until: Nanos::millis(50), tenant: Some(0), chance, kind };
    let mut rig = Rig::with_faults("rtx3070-laptop", vec![timed(All, Nanos::millis(10), 10, 0); 2], &[fault]);
    rig.run_until(Nanos::millis(2));
    rig
}

fn answer(rig: &mut Rig, command: Command) -> (f64, Event) {
    let (start, seen) = (rig.now, rig.events.len());
    rig.submit(command);
    rig.run_until(start + Nanos::seconds(1));
    let (at, event) = rig.events[seen].clone();
    ((at - start).as_millis(), event)
}

fn load(tenant: u32, bytes: Bytes) -> Command {
    Command::Load { tenant: TenantId(tenant), bytes }
}

#[test]
fn memory_is_rounded_and_runs_out() {
    let tenants = vec![
        TenantSetup { load_time: Nanos::millis(30), ..timed(All, Nanos::millis(1), 1, 0) },
        timed(All, Nanos::millis(1), 1, 0),
    ];
    let mut rig = Rig::new("h200", tenants);
    let nearly_all = rig.card.free - Bytes::mib(2);
    assert_eq!(answer(&mut rig, load(1, Bytes::ZERO)), (0.0, Event::Loaded { tenant: TenantId(1) }));
    assert_eq!(answer(&mut rig, load(0, Bytes::mib(2) + Bytes(1))), (30.0, Event::Loaded { tenant: FIRST }));
    let nearly_all = Bytes::mib(nearly_all.0 >> 21 << 1);
    assert_eq!(
        answer(&mut rig, load(1, nearly_all)).1,
        Event::LoadFailed { tenant: TenantId(1), out_of_memory: true }
    );
    assert_eq!(answer(&mut rig, RELEASE).1, Event::Released { tenant: FIRST });
    assert_eq!(answer(&mut rig, load(1, nearly_all)).1, Event::Loaded { tenant: TenantId(1) });
}

#[test]
fn a_release_waits_for_grants_in_flight() {
    let mut rig = struck_by(FaultKind::LateReleases(Nanos::millis(7)), Ratio::ONE);
    rig.launch(0);
    assert!(matches!(answer(&mut rig, RELEASE).1, Event::Finished { .. }));
    assert_eq!(rig.events[1].1, Event::Released { tenant: FIRST });
    assert_near(rig.events[1].0.as_millis(), 19.0, 1.0);
}

#[test]
fn loads_and_releases_fail_only_within_the_span() {
    let mut rig = struck_by(FaultKind::FailedAllocations, Ratio::ONE);
    assert_eq!(
        answer(&mut rig, load(0, Bytes::mib(1))).1,
        Event::LoadFailed { tenant: FIRST, out_of_memory: false }
    );
    assert_eq!(answer(&mut rig, load(0, Bytes::mib(1))).1, Event::Loaded { tenant: FIRST });
    let mut rig = struck_by(FaultKind::FailedReleases, Ratio::ONE);
    assert_eq!(answer(&mut rig, RELEASE).1, Event::ReleaseFailed { tenant: FIRST });
    assert_eq!(answer(&mut rig, RELEASE).1, Event::Released { tenant: FIRST });
}

#[test]
fn slow_kernels_strike_only_their_tenant() {
    let mut rig = struck_by(FaultKind::SlowKernels(Ratio::percent(300)), Ratio::ONE);
    assert_near(rig.latency(0), 30.0, 1.0);
    assert_near(rig.latency(1), 10.0, 1.0);
}

#[test]
fn failed_launches_keep_their_place_among_the_grants() {
    let mut rig = struck_by(FaultKind::FailedLaunches, Ratio::percent(50));
    let grants: Vec<_> = (0..100).map(|_| rig.launch(0)).collect();
    rig.run_until(Nanos::seconds(2));
    let outcome = |(_, event): &(Nanos, Event)| match *event {
        Event::Finished { grant, .. } => (grant, 0),
        Event::GrantFailed { grant, .. } => (grant, 1),
        _ => unreachable!("only grants were given"),
    };
    let (order, failed): (Vec<_>, Vec<u32>) = rig.events.iter().map(outcome).unzip();
    assert_eq!(order, grants);
    assert!((30..70).contains(&failed.iter().sum::<u32>()));
}

#[test]
fn a_stalled_host_sees_nothing_while_the_card_goes_on() {
    let stall = Fault {
        from: Nanos::millis(2),
        until: Nanos::millis(50),
        tenant: None,
        chance: Ratio::ONE,
        kind: FaultKind::HostStall,
    };
    let mut rig = Rig::with_faults("h200", vec![timed(All, Nanos::millis(10), 10, 0)], &[stall]);
    let grant = rig.launch(0);
    rig.run_until(Nanos::millis(3));
    assert_eq!((rig.now, rig.finish(grant).0), (Nanos::millis(50), Nanos::millis(50)));
}

#[test]
fn a_crash_frees_the_card_and_silences_its_grants() {
    let crash = Fault {
        from: Nanos::millis(2),
        until: Nanos::millis(2),
        tenant: Some(0),
        chance: Ratio::ONE,
        kind: FaultKind::Crash,
    };
    let tenants = vec![timed(All, Nanos::seconds(10), 1, 0), timed(All, Nanos::millis(10), 10, 0)];
    let mut rig = Rig::with_faults("h200", tenants, &[crash]);
    rig.launch(0);
    assert_near(rig.latency(1), 12.0, 1.0);
    rig.launch(0);
    assert_eq!(answer(&mut rig, RELEASE).1, Event::Released { tenant: FIRST });
    rig.run_until(Nanos::seconds(60));
    assert_eq!(
        (rig.events.len(), &rig.events[0]),
        (3, &(Nanos::millis(2), Event::Crashed { tenant: FIRST }))
    );
}

#[test]
fn an_outsider_takes_what_is_free_and_gives_it_back() {
    let mut rig = struck_by(FaultKind::Outsider(Bytes::gib(100)), Ratio::ONE);
    assert_eq!(rig.events[0].1, Event::Outsiders { bytes: rig.card.free });
    assert_eq!(
        answer(&mut rig, load(0, Bytes::mib(1))).1,
        Event::LoadFailed { tenant: FIRST, out_of_memory: true }
    );
    assert_eq!(rig.events[2], (Nanos::millis(50), Event::Outsiders { bytes: Bytes::ZERO }));
}
