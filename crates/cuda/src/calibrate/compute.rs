//! The SMs' arithmetic, and what kernels and blocks cost beside it.

use cotenant_core::{Bytes, GpuError, Math, Nanos};
use cotenant_scenario::Profile;

use super::bench::{Bench, measured, shares, with_warps};
use crate::driver::{Buffer, DriverError, Geometry, Stream};
use crate::recipe::{Recipe, Work};
use crate::workspace::{Loaded, Portion};

pub fn rates(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let (compute, warp_counts) = (&mut profile.compute, bench.warp_counts());
    compute.clock_mhz = measured(clock_mhz(bench, 0.0)?);
    compute.tensor_clock = measured((clock_mhz(bench, 3.0)? / *compute.clock_mhz).min(1.0));
    for (math, full, by_warps) in [
        (Math::Fp32, &mut compute.fp32_gflops_per_sm, &mut compute.fp32_by_warps),
        (Math::Tensor, &mut compute.tensor_gflops_per_sm, &mut compute.tensor_by_warps),
    ] {
        let rate = |warps| gflops_per_sm(bench, math, warps).map(|rate| (warps, rate));
        let rates = warp_counts.iter().copied().map(rate).collect::<Result<Vec<_>, _>>()?;
        *full = measured(rates[rates.len() - 1].1);
        *by_warps = shares(&rates);
    }
    let (block, gap) = overheads(bench)?;
    compute.block_ns = measured(block);
    profile.launch.gap_us = measured(gap / 1e3);
    Ok(())
}

/// Warns if the card's speed has moved since `rates` measured it.
pub fn steadiness(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let warps = *profile.limits.threads / 32;
    let mut worst: f64 = 0.0;
    for _ in 0..5 {
        worst = worst.max(
            (gflops_per_sm(bench, Math::Fp32, warps)? / *profile.compute.fp32_gflops_per_sm - 1.0).abs(),
        );
    }
    if worst > 0.02 {
        bench.warnings.push(format!(
            "the card is unsteady: its speed moved by {:.0}% while it was measured, and predictions can be off by as much; let it cool, and keep a laptop on mains power",
            100.0 * worst
        ));
    }
    Ok(())
}

/// The SM clock, from a kernel's own counters, while light tensor work runs beside it for so many of its stays.
/// Heavier work would starve the probe between its readings of the two clocks.
fn clock_mhz(bench: &mut Bench, tensor_stays: f64) -> Result<f64, DriverError> {
    let (Bench { hardware, workspace, .. }, stay) = (bench, Nanos::millis(5));
    let (report, beside) =
        (Buffer::new(&hardware.device, Bytes(32))?, Stream::new(&hardware.device, None, 0)?);
    let (limits, probe) = (hardware.limits(), Geometry::plain(1, 32));
    let load = with_warps(limits.sms, 4, Work { math: Math::Tensor, steps: 1.0, ..Work::default() });
    let load = load.scaled(tensor_stays * stay.as_seconds() / load.guess_seconds(limits, limits.sms));
    workspace.launch(&beside, &Loaded::new(hardware, load)?, Portion::WHOLE)?;
    hardware.kernels.linger(&hardware.stream, &probe, stay, None)?;
    hardware.kernels.linger(&hardware.stream, &probe, stay, Some(&report))?;
    [&hardware.stream, &beside].into_iter().try_for_each(|stream| stream.drain(stay * 3))?;
    let report = report.read(4)?;
    Ok(1e3 * report[3] as f64 / report[2] as f64)
}

fn gflops_per_sm(bench: &mut Bench, math: Math, warps: u32) -> Result<f64, DriverError> {
    let hardware = bench.hardware.clone();
    // A full SM's last blocks run alone and below its rate, which one wave would count against all of them.
    let waves = if warps == hardware.limits().threads_per_sm / 32 { 8 } else { 1 };
    let mut recipe = with_warps(hardware.limits().sms, warps, Work { math, steps: 1.0, ..Work::default() });
    // SMs drift apart, and with no block to spare the quickest would take one more than its share.
    recipe.geometry.blocks =
        recipe.geometry.blocks * waves - hardware.limits().sms.0 / 2 * u32::from(waves > 1);
    Ok(f64::from(warps * waves) * Work::flops_per_step(math, 32)
        / bench.work_time(&hardware.stream, recipe)?)
}

/// The nanoseconds of an SM that a block takes beyond its work, and of its stream that a kernel does.
fn overheads(bench: &mut Bench) -> Result<(f64, f64), DriverError> {
    let hardware = bench.hardware.clone();
    let (limits, stream) = (hardware.limits(), &hardware.stream);
    let waves = |waves: u32, steps: f64| {
        let mut recipe = Recipe::wave(limits, limits.sms, Work { steps, ..Work::default() });
        recipe.geometry.blocks *= waves;
        recipe
    };
    let per_sm = f64::from(waves(1, 0.0).geometry.blocks / limits.sms.0);
    let (few, many) = (bench.time(stream, waves(25, 2560.0))?, bench.time(stream, waves(250, 256.0))?);
    let block = ((many - few) / (225.0 * per_sm)).max(0.0);
    let work = bench.work_time(stream, waves(1, 1600.0))?;
    Ok((block, (bench.time(stream, waves(1, 1600.0))? - work - block * per_sm).max(0.0)))
}
