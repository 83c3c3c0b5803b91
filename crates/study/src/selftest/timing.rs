//! What a backend's own machinery may cost. These need a card and a host that nothing else is using.

use cotenant_core::{
    Action, Bytes, Command, Event, Math, Nanos, Ratio, ReleaseCause, Sms, TenantId, TenantSetup,
};

use super::rig::{Checks, Rig, Seen, counted, ensure, once, ratio, tenant, waves};

pub const CHECKS: Checks = &[
    ("timing/solo", solo),
    ("timing/estimates", estimates),
    ("timing/slicing", slicing),
    ("timing/release", release),
];

/// The error of each time against its due, and the largest, in percent.
fn errors(pairs: &[(Nanos, Nanos)]) -> (String, f64) {
    let errors: Vec<f64> = pairs.iter().map(|&(time, due)| 100.0 * (ratio(time, due) - 1.0)).collect();
    let listed: Vec<String> = errors.iter().map(|error| format!("{error:+.2}%")).collect();
    (listed.join(", "), errors.iter().fold(0.0, |worst, error| error.abs().max(worst)))
}

fn solo(rig: &mut Rig) -> Seen {
    let jobs = [(130, 100, 0), (20_000, 1, 0), (30, 400, 0), (500, 24, 50), (500, 24, 100)];
    let timed = |(each, count, memory)| {
        tenant("a", [(Action::Wave { solo: Nanos::micros(each), memory: Ratio::percent(memory) }, count)])
    };
    let (mut session, mut pairs) = (rig.start(jobs.map(timed).into())?, Vec::new());
    for (tenant, (each, count, _)) in (0..).zip(jobs) {
        pairs.push((session.median_job(tenant, u64::MAX)?, Nanos::micros(each) * u64::from(count)));
    }
    session.finish()?;
    let (listed, worst) = errors(&pairs);
    let seen = format!(
        "jobs of 130 us, 20 ms and 30 us pieces, and 50% and 100% bound by bandwidth, miss their times by {listed}"
    );
    // As for the backend's own warning. A host that is busy launching widens the gaps of the shortest pieces by up to 1.3%.
    ensure!(worst < 2.0, "{seen}");
    Ok(seen)
}

fn estimates(rig: &mut Rig) -> Seen {
    let layout = rig.subject.layout();
    let (sms, flops) = (layout.sms().0, 1e7 * *layout.compute.fp32_gflops_per_sm * f64::from(layout.sms().0));
    let tenants = vec![
        tenant("arithmetic", [once(counted(160, flops, Math::Fp32, Bytes::ZERO))]),
        tenant("traffic", [(Action::Kernel(counted(8192, 0.0, Math::Fp32, Bytes::gib(1))), 4)]),
        TenantSetup { sms: Sms::Count(sms / 4), ..waves("partitioned", Nanos::micros(130), 20) },
        tenant(
            "copies",
            [false, true]
                .map(|to_host| (Action::Copy { bytes: Bytes::mib(40), to_host, traced_gb_s: None }, 1)),
        ),
    ];
    let (mut session, mut pairs) = (rig.start(tenants)?, Vec::new());
    for tenant in 0..4 {
        pairs.push((session.job(tenant).estimate, session.median_job(tenant, u64::MAX)?));
    }
    session.finish()?;
    let (listed, worst) = errors(&pairs);
    let seen =
        format!("the estimates for arithmetic, traffic, a partition and host copies are off by {listed}");
    ensure!(worst < 10.0, "{seen}");
    Ok(seen)
}

fn slicing(rig: &mut Rig) -> Seen {
    let mut session = rig.start(vec![waves("a", Nanos::micros(500), 60)])?;
    let (whole, sliced) = (session.median_job(0, u64::MAX)?, session.median_job(0, 1)?);
    session.finish()?;
    let seen = format!("grants of 0.5 ms, queued ahead, cost {:.2}%", 100.0 * (ratio(sliced, whole) - 1.0));
    ensure!(ratio(sliced, whole) <= 1.01, "{seen}");
    Ok(seen)
}

/// The driver's usual call to free memory waits for every running kernel.
fn release(rig: &mut Rig) -> Seen {
    let quick = TenantSetup {
        sms: Sms::Count((rig.subject.layout().sms().0 / 2).min(8)),
        ..tenant("quick", [once(counted(1, 1e5, Math::Fp32, Bytes::ZERO))])
    };
    let long = TenantSetup { sms: Sms::Rest, ..waves("long", Nanos::millis(40), 1) };
    let mut session = rig.start(vec![quick, long, waves("holder", Nanos::millis(1), 1)])?;
    let (holder, bytes) = (TenantId(2), Bytes::mib((session.card.free / 8).as_mib()));
    session.ask(Command::Load { tenant: holder, bytes })?;
    let start = session.sync()?;
    session.grant_job(1, 1)?;
    session.gpu.submit(&Command::Release { tenant: holder, cause: ReleaseCause::Left, bytes: None })?;
    let (mut worst, mut released, mut awaited, mut events) = (Nanos::ZERO, Nanos::ZERO, 2, Vec::new());
    while awaited > 0 {
        let (asked, quick) = (session.now, session.grant_job(0, 1)?[0]);
        let is_quick = |event: &Event| matches!(event, Event::Finished { grant, .. } if *grant == quick);
        events.clear();
        while !events.iter().any(is_quick) {
            session.now = session.gpu.wait(start + Nanos::seconds(60), &mut events)?;
            ensure!(session.now < start + Nanos::seconds(60), "the release did not end in a minute");
        }
        worst = worst.max(session.now - asked);
        awaited -= events.len() as i32 - 1;
        if events.contains(&Event::Released { tenant: holder }) {
            released = session.now - start;
        }
    }
    session.finish()?;
    let seen = format!(
        "{bytes} is released in {released} beside a 40 ms kernel, and meanwhile no short kernel takes over {worst}"
    );
    ensure!(worst < Nanos::millis(2), "{seen}");
    Ok(seen)
}
