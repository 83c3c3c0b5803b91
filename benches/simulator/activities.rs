//! The same compute activities on the simulator and on SimGrid.
//!
//! Each of 240 chains runs 2,000 activities of unequal length, one after another, and six chains share
//! each of 40 processors equally. Here an activity is a kernel of one block.

use std::process::Command;
use std::sync::Arc;

use cotenant_core::{
    Action, Bytes, Cut, Demand, Event, Gpu, Grant, GrantId, Ground, JobId, Kernel, Math, Nanos, Op, Ratio,
    Setup, Sms, TenantId, TenantSetup, Workload,
};
use cotenant_scenario::Profile;
use cotenant_sim::{Simulator, run_chains};

use crate::{Outcome, best_of, judge};

const PROCESSORS: u32 = 40;
const CHAINS: u32 = 240;
const EACH: u32 = 2_000;
const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/simulator/simgrid.cpp");

/// An activity's flops, at one a nanosecond. simgrid.cpp has the same formula.
fn flops(chain: u32, step: u32) -> u64 {
    500_000 + (u64::from(chain * EACH + step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44)
}

/// Processors that share fairly, with no delays and no other limit.
fn ideal_card() -> Outcome<Profile> {
    let mut card = Profile::built_in("rtx3070-laptop").ok_or("no such profile")?;
    *card.gpcs = vec![PROCESSORS];
    *card.limits.blocks = CHAINS / PROCESSORS;
    *card.compute.fp32_gflops_per_sm = 1.0;
    *card.compute.fp32_by_warps = vec![(1, 1.0)];
    *card.launch.queues = CHAINS;
    let (compute, launch) = (&mut card.compute, &mut card.launch);
    let nothing = [&mut compute.seniority, &mut compute.block_ns, &mut card.power.fp32_watts];
    let delays = [&mut launch.call_us, &mut launch.round_trip_us, &mut launch.gap_us, &mut launch.grant_us];
    nothing.into_iter().chain(delays).for_each(|figure| **figure = 0.0);
    Ok(card)
}

fn tenant(name: String, kernel: Kernel) -> TenantSetup {
    let op = Op { action: Action::Kernel(kernel), repeat: 1, host_gap: Nanos::ZERO, sync: None };
    let work = Workload { ops: vec![op], traced_on: None };
    TenantSetup {
        name,
        work,
        cut: Cut::Kernels,
        sms: Sms::All,
        process: 0,
        stream_priority: 0,
        load_time: Nanos::ZERO,
        swap_time_per_gib: Nanos::ZERO,
    }
}

fn setup() -> Setup {
    let demand = Demand::Counted { flops: 1e6, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
    let chain = |chain| tenant(format!("chain {chain}"), Kernel::plain(1, 256, demand.clone()));
    Setup { tenants: (0..CHAINS).map(chain).collect(), ..Setup::default() }
}

/// A grant's size is in millionths, so for a kernel of a million flops it is the activity's flops.
fn activity(chain: u32, step: u32) -> cotenant_core::Command {
    let (id, tenant, job) = (GrantId((chain * EACH + step).into()), TenantId(chain), JobId(step.into()));
    let (size, ground) = (Ratio(flops(chain, step)), Ground::Unscheduled);
    cotenant_core::Command::Run(Grant {
        id,
        tenant,
        job,
        pieces: 0..1,
        span: Nanos::ZERO,
        sms: None,
        size,
        ground,
    })
}

/// Launches of unequal size, so that the engine runs each of them and no remembered time serves.
pub fn by_blocks() -> Outcome<bool> {
    let card = Arc::new(Profile::built_in("rtx3070-laptop").ok_or("no such profile")?);
    let cost = |waves: u32| {
        let (flops, bytes) = (1e9 * f64::from(waves), Bytes::mib(256) * u64::from(waves));
        let demand = Demand::Counted { flops, math: Math::Fp32, bytes, working_set: None };
        let tenants = vec![tenant("alone".into(), Kernel::plain(240 * waves + 100, 256, demand))];
        let mut gpu = Simulator::new(card.clone(), 0, &[]);
        gpu.prepare(&Setup { tenants, ..Setup::default() })?;
        let mut launch = |step| {
            gpu.submit(&activity(0, step)).and_then(|()| gpu.wait(Nanos::MAX, &mut Vec::new()).map(drop))
        };
        best_of(9, || Ok((0..20_000).try_for_each(&mut launch)?)).map(|(seconds, ())| seconds)
    };
    let growth = cost(100_000)? / cost(10)?;
    let figure = format!("10,000 times the blocks cost {growth:.2} times as much");
    Ok(judge(figure, "the same, within 25%", growth <= 1.25))
}

/// When each chain finishes on the bare engine, in seconds.
fn on_engine(card: &Profile) -> Outcome<Vec<f64>> {
    let mut steps = [0; CHAINS as usize];
    let next = |chain: u32| {
        let step = &mut steps[chain as usize];
        *step += 1;
        (*step <= EACH).then(|| flops(chain, *step - 1) as f64)
    };
    Ok(run_chains(card, CHAINS, next).into_iter().map(Nanos::as_seconds).collect())
}

/// The same when each activity is a grant, given and reported through the `Gpu` trait.
fn simulate(card: &Arc<Profile>) -> Outcome<Vec<f64>> {
    let mut gpu = Simulator::new(card.clone(), 0, &[]);
    gpu.prepare(&setup())?;
    (0..CHAINS).try_for_each(|chain| gpu.submit(&activity(chain, 0)))?;
    let (mut done, mut ends) = (vec![0; CHAINS as usize], vec![0.0; CHAINS as usize]);
    let (mut events, mut running) = (Vec::new(), CHAINS);
    while running > 0 {
        let now = gpu.wait(Nanos::MAX, &mut events)?;
        while let Some(event) = events.pop() {
            let Event::Finished { tenant, .. } = event else {
                return Err(format!("unexpected {event:?}").into());
            };
            done[tenant.index()] += 1;
            if done[tenant.index()] < EACH {
                gpu.submit(&activity(tenant.0, done[tenant.index()]))?;
            } else {
                (ends[tenant.index()], running) = (now.as_seconds(), running - 1);
            }
        }
    }
    Ok(ends)
}

/// Runs the baseline, which prints its CPU seconds and then when each chain finishes.
fn run_baseline(program: &std::path::Path, style: &str) -> Outcome<(f64, Vec<f64>)> {
    let output = Command::new(program)
        .arg(style)
        .args([PROCESSORS, CHAINS, EACH].map(|count| count.to_string()))
        .output()?;
    let numbers: Result<Vec<f64>, _> =
        String::from_utf8(output.stdout)?.split_whitespace().map(str::parse).collect();
    match numbers?.split_first() {
        Some((&seconds, ends)) if ends.len() == CHAINS as usize => Ok((seconds, ends.to_vec())),
        _ => Err(format!("the baseline failed: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

pub fn against_simgrid() -> Outcome<bool> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("simgrid");
    let built =
        Command::new("c++").args(["-O2", "-std=c++17", BASELINE, "-lsimgrid", "-o"]).arg(&program).status();
    if !built.is_ok_and(|status| status.success()) {
        return Err("the SimGrid baseline does not build; install g++ and libsimgrid-dev".into());
    }
    let rate = |seconds: f64| f64::from(CHAINS * EACH) / seconds / 1e6;
    let card = Arc::new(ideal_card()?);
    let (mut ours, mut granted, mut theirs, mut apart) =
        (f64::INFINITY, f64::INFINITY, f64::INFINITY, 0.0f64);
    for style in ["actors", "callbacks"].repeat(2) {
        let (seconds, their_ends) = run_baseline(&program, style)?;
        println!("       SimGrid with {style}: {:.2} million activities a second", rate(seconds));
        let (best, ends) = best_of(5, || on_engine(&card))?;
        granted = granted.min(best_of(2, || simulate(&card))?.0);
        (ours, theirs) = (ours.min(best), theirs.min(seconds));
        apart = ends.iter().zip(their_ends).map(|(a, b)| (a / b - 1.0).abs() * 100.0).fold(apart, f64::max);
    }
    println!(
        "       as grants: {:.1} million a second, {:.1} times SimGrid's best",
        rate(granted),
        theirs / granted
    );
    let speed = format!(
        "the engine: {:.1} million activities a second: {:.1} times SimGrid's best",
        rate(ours),
        theirs / ours
    );
    let agreement = format!("the {CHAINS} finishing times differ from SimGrid's by at most {apart:.4}%");
    Ok(judge(speed, "20 or more", theirs / ours >= 20.0) & judge(agreement, "1%", apart <= 1.0))
}
