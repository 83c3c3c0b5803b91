//! What the scheduler relies on from any [`Gpu`](cotenant_core::Gpu).

use std::collections::BTreeSet;

use cotenant_core::{
    Action, Bytes, Command, Cut, Demand, Event, GpuError, Kernel, Math, Nanos, Note, Ratio, ReleaseCause,
    Sms, SplitMode, TenantId, TenantSetup, TileSharing,
};

use super::rig::{Checks, Rig, Seen, Stop, counted, ensure, once, ratio, tenant, waves};

pub const CHECKS: Checks = &[
    ("conformance/waiting", waiting),
    ("conformance/order", order),
    ("conformance/pieces", pieces),
    ("conformance/work", work),
    ("conformance/size", size),
    ("conformance/host-gaps", host_gaps),
    ("conformance/overtaking", overtaking),
    ("conformance/loads", loads),
    ("conformance/out-of-memory", out_of_memory),
    ("conformance/swaps", swaps),
    ("conformance/partitions", partitions),
    ("conformance/cuda-12.4", cuda_12_4),
    ("conformance/clusters", clusters),
    ("conformance/refusals", refusals),
    ("conformance/processes", processes),
];

const FIRST: TenantId = TenantId(0);
const RELEASE: Command = Command::Release { tenant: FIRST, cause: ReleaseCause::Left, bytes: None };

fn waiting(rig: &mut Rig) -> Seen {
    let mut session = rig.start(vec![waves("a", Nanos::millis(1), 20)])?;
    session.gpu.submit(&Command::Note { tenant: FIRST, note: Note::Spared })?;
    let (until, mut events) = (Nanos::millis(10), Vec::new());
    let now = session.gpu.wait(until, &mut events)?;
    ensure!(now >= until && events.is_empty(), "an idle wait until {until} ended at {now} with {events:?}");
    ensure!(session.gpu.wait(Nanos::ZERO, &mut events)? >= now, "the clock went back");
    session.grant_job(0, 5)?;
    session.finish()?;
    Ok("an idle wait lasts until its time, and a run can end with work in flight".into())
}

fn order(rig: &mut Rig) -> Seen {
    let (each, count) = (Nanos::micros(100), 400);
    let mut session = rig.start(vec![waves("a", each, count)])?;
    for pieces in [1, 7, 400] {
        let time = session.time_job(0, pieces)?;
        ensure!(
            ratio(time, each * u64::from(count)) > 0.9,
            "40 ms of work in grants of {pieces} ended after {time}"
        );
    }
    session.finish()?;
    Ok("grants end once each, in order, and not early".into())
}

fn pieces(rig: &mut Rig) -> Seen {
    let sms = rig.subject.layout().sms().0;
    let kernel = Action::Kernel(counted(10 * sms + 1, 1e10, Math::Fp32, Bytes::ZERO));
    let cut = |cut| TenantSetup { cut, ..tenant("a", [(kernel.clone(), 3)]) };
    let mut session = rig.start(vec![
        cut(Cut::Never),
        cut(Cut::Kernels),
        cut(Cut::Blocks),
        waves("b", Nanos::micros(130), 100),
    ])?;
    let counts = [0, 1, 2, 3].map(|tenant| session.pieces(tenant));
    ensure!(counts == [1, 3, 33, 100], "jobs were cut into {counts:?} pieces");
    let worth = session.job(3).worth;
    ensure!(
        (ratio(worth, Nanos::millis(13)) - 1.0).abs() < 0.02,
        "13 ms of work is said to be worth {worth}"
    );
    (0..3).try_for_each(|tenant| session.time_job(tenant, 2).map(drop))?;
    session.finish()?;
    Ok("jobs are cut nowhere, at kernels and at rows of blocks, as asked".into())
}

fn tiles(sharing: TileSharing, cluster: u32) -> Kernel {
    let demand = Demand::Tiles { sharing, tile: Bytes::kib(8), tiles: 9, reuse: 3 };
    Kernel { cluster, non_portable_cluster: cluster > 8, ..Kernel::plain(48 * cluster, 160, demand) }
}

fn work(rig: &mut Rig) -> Seen {
    let (sms, mib) = (rig.subject.layout().sms().0, Bytes::mib);
    let cached = Demand::Counted { flops: 0.0, math: Math::Fp32, bytes: mib(64), working_set: Some(mib(1)) };
    let (solo, memory_wait, pause) = (Nanos::micros(80), Ratio::ZERO, Nanos::ZERO);
    let traced = |persistent| Demand::Traced {
        solo,
        flops: 1e9,
        math: Math::Tensor,
        bytes: mib(4),
        persistent,
        fixed_tiles: false,
        tiles: 0,
        memory_wait,
        pause,
    };
    let kernels = [
        counted(300, 3e9, Math::Fp32, Bytes::ZERO),
        counted(300, 0.0, Math::Fp32, mib(100)),
        Kernel { threads: 100, ..counted(7, 1e7, Math::Fp32, Bytes(1_234_567)) },
        counted(300, 2e10, Math::Tensor, mib(30)),
        Kernel { registers: 128, shared_memory: Bytes::kib(80), ..counted(300, 1e9, Math::Fp32, mib(10)) },
        Kernel { cooperative: true, ..counted(sms, 1e9, Math::Fp32, Bytes::ZERO) },
        Kernel::plain(300, 256, cached),
        Kernel::plain(300, 128, traced(false)),
        Kernel::plain(sms, 384, traced(true)),
        tiles(TileSharing::Global, 1),
    ];
    let others = [
        Action::Wave { solo, memory: Ratio::percent(50) },
        Action::Copy { bytes: mib(1), to_host: false, traced_gb_s: None },
        Action::Copy { bytes: Bytes::kib(100), to_host: true, traced_gb_s: None },
    ];
    let actions: Vec<_> =
        kernels.into_iter().map(Action::Kernel).chain(others).map(|action| (action, 2)).collect();
    let kinds = actions.len();
    let mut session = rig.start(vec![TenantSetup { cut: Cut::Blocks, ..tenant("a", actions) }])?;
    [u64::MAX, 1, 3].into_iter().try_for_each(|pieces| session.time_job(0, pieces).map(drop))?;
    session.finish()?;
    Ok(format!("{kinds} kinds of work run whole and in slices"))
}

fn size(rig: &mut Rig) -> Seen {
    let mut session = rig.start(vec![waves("a", Nanos::millis(1), 10)])?;
    let (start, grant) = (session.sync()?, session.grant(0, 0..10, Ratio::percent(300))?);
    session.await_grants(&[grant])?;
    let time = session.now - start;
    session.finish()?;
    ensure!(time > Nanos::millis(27), "10 ms of work at three times the size took {time}");
    Ok("a job of three times the size takes at least three times as long".into())
}

fn host_gaps(rig: &mut Rig) -> Seen {
    let mut slow_host = waves("a", Nanos::micros(50), 10);
    slow_host.work.ops[0].host_gap = Nanos::millis(2);
    let mut session = rig.start(vec![slow_host])?;
    let (time, estimate) = (session.time_job(0, 3)?, session.job(0).estimate);
    session.finish()?;
    ensure!(
        time.min(estimate) >= Nanos::millis(18),
        "ten launches 2 ms apart took {time}, and were said to take {estimate}"
    );
    Ok("launches wait for the host".into())
}

fn overtaking(rig: &mut Rig) -> Seen {
    let urgent = TenantSetup { stream_priority: 1, ..waves("urgent", Nanos::micros(50), 10) };
    let mut session = rig.start(vec![waves("long", Nanos::micros(50), 4000), urgent])?;
    let (long, urgent) = (session.grant_job(0, u64::MAX)?, session.grant_job(1, u64::MAX)?);
    session.await_grants(&[urgent[0], long[0]])?;
    session.finish()?;
    Ok("an urgent grant overtakes one of 4,000 launches".into())
}

fn loads(rig: &mut Rig) -> Seen {
    let (load_time, bytes) = (Nanos::millis(20), Bytes::mib(64));
    let mut session = rig.start(vec![
        TenantSetup { load_time, ..waves("a", Nanos::millis(1), 10) },
        waves("b", load_time, 1),
    ])?;
    let (loaded, released) = (Event::Loaded { tenant: FIRST }, Event::Released { tenant: FIRST });
    let start = session.sync()?;
    ensure!(session.ask(Command::Load { tenant: FIRST, bytes })? == loaded, "64 MiB did not load");
    ensure!(session.now - start >= load_time, "a load of {load_time} ended after {}", session.now - start);

    session.grant_job(0, 5)?;
    session.gpu.submit(&RELEASE)?;
    let events = session.events(3)?;
    ensure!(events[2].1 == released, "a release did not wait for the grants in flight: {events:?}");

    session.gpu.submit(&Command::Load { tenant: FIRST, bytes })?;
    session.gpu.submit(&RELEASE)?;
    let events = session.events(2)?;
    ensure!(
        events[0].1 == loaded && events[1].1 == released,
        "a release did not wait for the load: {events:?}"
    );

    let (tenant, mut events) = (TenantId(1), Vec::new());
    session.gpu.submit(&Command::Load { tenant, bytes: Bytes::ZERO })?;
    session.gpu.wait(session.now, &mut events)?;
    ensure!(events == [Event::Loaded { tenant }], "a load of nothing was not answered at once");
    session.finish()?;
    Ok("a load takes its time, and a release waits for loads and grants".into())
}

fn out_of_memory(rig: &mut Rig) -> Seen {
    let mut session = rig.start(vec![waves("a", Nanos::millis(1), 1), waves("b", Nanos::millis(1), 1)])?;
    let (bytes, second) = (session.card.free / 5 * 3, TenantId(1));
    ensure!(
        session.ask(Command::Load { tenant: FIRST, bytes })? == Event::Loaded { tenant: FIRST },
        "{bytes} did not load"
    );
    for bytes in [bytes, Bytes::MAX] {
        let answer = session.ask(Command::Load { tenant: second, bytes })?;
        ensure!(
            answer == Event::LoadFailed { tenant: second, out_of_memory: true },
            "a further {bytes} gave {answer:?}"
        );
    }
    session.time_job(0, 1)?;
    ensure!(session.ask(RELEASE)? == Event::Released { tenant: FIRST }, "the release failed");
    let answer = session.ask(Command::Load { tenant: second, bytes })?;
    ensure!(answer == Event::Loaded { tenant: second }, "after the release, {bytes} gave {answer:?}");
    session.finish()?;
    Ok(format!("a second {bytes} fails until the first is released"))
}

fn swaps(rig: &mut Rig) -> Seen {
    let mut session = rig.start(vec![waves("a", Nanos::millis(1), 1), waves("b", Nanos::millis(1), 1)])?;
    let (fifth, second) = (Bytes::mib(session.card.free.as_mib() / 10 * 2), TenantId(1));
    let load = |tenant| Command::Load { tenant, bytes: fifth * 3 };
    ensure!(session.ask(load(FIRST))? == Event::Loaded { tenant: FIRST }, "{} did not load", fifth * 3);
    let cause = ReleaseCause::EvictedFor(second);
    session.gpu.submit(&Command::Release { tenant: FIRST, cause, bytes: Some(fifth * 2) })?;
    let events: Vec<_> = session.events(2)?.into_iter().map(|(_, event)| event).collect();
    ensure!(
        events == [Event::Observed { tenant: FIRST, bytes: fifth }, Event::Released { tenant: FIRST }],
        "a swap that should leave {fifth} gave {events:?}"
    );
    let answer = session.ask(Command::Load { tenant: second, bytes: fifth * 4 + fifth / 2 })?;
    ensure!(matches!(answer, Event::LoadFailed { .. }), "what should have stayed was free too");
    ensure!(session.ask(load(second))? == Event::Loaded { tenant: second }, "the swap made no room");
    session.ask(Command::Release { tenant: second, cause: ReleaseCause::Left, bytes: None })?;
    ensure!(session.ask(load(FIRST))? == Event::Loaded { tenant: FIRST }, "the tenant did not return");
    session.time_job(0, 1)?;
    session.finish()?;
    Ok(format!("a swap frees {} and keeps {fifth}, and the tenant returns", fifth * 2))
}

/// Runs three tenants in partitions, the second in `process`, and returns how many SMs each ran on.
fn disjoint(rig: &mut Rig, split: SplitMode, process: u32) -> Result<Vec<usize>, Stop> {
    let layout = rig.subject.layout();
    let quarter = (layout.sms().0 / 4).max(1);
    let requests = [Sms::Count(quarter.min(10)), Sms::Count(quarter), Sms::Rest];
    let too_small = |_| Stop::Skipped("this card is too small for three partitions");
    let cut = layout.partition(split, &requests).map_err(too_small)?;
    let placed = |(sms, process)| TenantSetup { sms, process, ..waves("a", Nanos::micros(200), 2) };
    let mut session =
        rig.start_split(requests.into_iter().zip([0, process, 0]).map(placed).collect(), split)?;
    (0..3).try_for_each(|tenant| session.grant_job(tenant, 1).map(drop))?;
    session.events(6)?;
    let (allotments, sm_ids) = (session.card.tenants.clone(), session.finish()?.sm_ids);
    ensure!(sm_ids.len() == 3, "SM identifiers came for {} of 3 tenants", sm_ids.len());
    for (tenant, (allotment, ids)) in allotments.iter().zip(&sm_ids).enumerate() {
        ensure!(
            cut.of(tenant).is_some_and(|due| due.sms == allotment.sms),
            "{:?} was granted {} SMs",
            requests[tenant],
            allotment.sms
        );
        ensure!(ids.len() == allotment.sms.0 as usize, "a partition of {} SMs ran on {ids:?}", allotment.sms);
    }
    let distinct = sm_ids.iter().flatten().collect::<BTreeSet<_>>().len();
    ensure!(distinct == sm_ids.iter().map(Vec::len).sum::<usize>(), "partitions overlap: {sm_ids:?}");
    Ok(sm_ids.iter().map(Vec::len).collect())
}

fn partitions(rig: &mut Rig) -> Seen {
    let (usual, fine) = (disjoint(rig, SplitMode::Coscheduled, 0)?, disjoint(rig, SplitMode::Fine, 0)?);
    Ok(format!("blocks ran on disjoint sets of {usual:?} SMs, and of {fine:?} in a fine split"))
}

fn cuda_12_4(rig: &mut Rig) -> Seen {
    if !rig.subject.act_as_cuda_12_4(true) {
        return Err(Stop::Skipped("this backend has no driver"));
    }
    let sizes = disjoint(rig, SplitMode::Coscheduled, 0);
    rig.subject.act_as_cuda_12_4(false);
    Ok(format!("without cuGreenCtxStreamCreate, blocks ran on disjoint sets of {:?} SMs", sizes?))
}

fn clusters(rig: &mut Rig) -> Seen {
    let largest = *rig.subject.layout().clusters.largest;
    if largest == 1 {
        return Err(Stop::Skipped("this card has no clusters"));
    }
    let part = rig.subject.layout().sms().0.min(16);
    let sizes: Vec<u32> = [1, 2, 3, 8, 16].into_iter().filter(|&size| size <= largest).collect();
    let sharings = [TileSharing::Global, TileSharing::Dsmem, TileSharing::Multicast];
    let job = |sms, most: u32| {
        let tiled = sizes
            .iter()
            .filter(|&&size| size <= most)
            .flat_map(|&size| sharings.map(|sharing| tiles(sharing, size)));
        let plain = Kernel { cluster: 4, ..counted(400, 1e9, Math::Fp32, Bytes::mib(8)) };
        TenantSetup { sms, cut: Cut::Blocks, ..tenant("a", tiled.chain([plain]).map(once)) }
    };
    let mut session = rig.start(vec![job(Sms::All, largest), job(Sms::Count(part), 8)])?;
    for (tenant, pieces) in [(0, u64::MAX), (0, 1), (1, 2)] {
        session.time_job(tenant, pieces)?;
    }
    session.finish()?;
    Ok(format!(
        "tiles are shared in three ways by clusters of {sizes:?}, whole, in slices and in a partition"
    ))
}

fn refusals(rig: &mut Rig) -> Seen {
    let (sms, plain) = (rig.subject.layout().sms().0, counted(64, 1e6, Math::Fp32, Bytes::ZERO));
    let too_large = 2 * rig.subject.layout().splits.fine.cluster.max(2);
    let running = |kernel| tenant("b", [once(kernel)]);
    let impossible = [
        ("more SMs than the card has", TenantSetup { sms: Sms::Count(sms + 1), ..running(plain.clone()) }),
        ("too much shared memory", running(Kernel { shared_memory: Bytes::mib(1), ..plain.clone() })),
        ("too many registers", running(Kernel { registers: 255, threads: 1024, ..plain.clone() })),
        (
            "too large a cooperative grid",
            running(Kernel { cooperative: true, blocks: 100 * sms, ..plain.clone() }),
        ),
        ("a cluster of 16 with no opt-in", running(Kernel { cluster: 16, ..plain.clone() })),
        (
            "too large a cluster for a fine split",
            TenantSetup { sms: Sms::Count(16), ..running(Kernel { cluster: too_large, ..plain.clone() }) },
        ),
    ];
    let count = impossible.len();
    for (what, second) in impossible {
        let refusal = rig.start_split(vec![running(plain.clone()), second], SplitMode::Fine).err();
        ensure!(
            matches!(refusal, Some(GpuError::Unsupported { tenant: Some(TenantId(1)), .. })),
            "{what} gave {refusal:?}"
        );
    }
    Ok(format!("{count} impossible requests are refused beforehand, each naming its tenant"))
}

fn processes(rig: &mut Rig) -> Seen {
    let partitions = match disjoint(rig, SplitMode::Coscheduled, 1) {
        Err(Stop::Skipped(_)) => String::new(),
        sizes => format!("; partitions of {:?} SMs stay disjoint across processes", sizes?),
    };
    let remote = TenantSetup { process: 1, ..waves("b", Nanos::micros(500), 20) };
    let mut session = rig.start(vec![waves("a", Nanos::micros(500), 20), remote])?;
    let tenant = TenantId(1);
    for (command, due) in [
        (Command::Load { tenant, bytes: Bytes::MAX }, Event::LoadFailed { tenant, out_of_memory: true }),
        (Command::Load { tenant, bytes: Bytes::mib(64) }, Event::Loaded { tenant }),
    ] {
        ensure!(session.ask(command)? == due, "in a second process, a load did not give {due:?}");
    }
    let time = session.time_job(1, 3)?;
    ensure!(time > Nanos::millis(9), "in a second process, 10 ms of work ended after {time}");
    let answer = session.ask(Command::Release { tenant, cause: ReleaseCause::Left, bytes: None })?;
    ensure!(answer == Event::Released { tenant }, "in a second process, a release gave {answer:?}");
    session.finish()?;
    Ok(format!("a second process loads, runs and releases{partitions}"))
}
