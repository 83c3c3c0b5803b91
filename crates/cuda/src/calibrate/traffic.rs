//! DRAM and L2.

use cotenant_core::{Bytes, GpuError, Math, SplitMode};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Figure;

use super::bench::{Bench, measured, rounded, shares, with_warps};
use crate::driver::{DriverError, Stream};
use crate::recipe::{Recipe, Work};

/// A block that reads 64 KiB.
const BLOCK_WORDS: f64 = 4096.0;

/// The rate of a copy by many small blocks, in GB/s. The cost of a launch cancels between two grids.
fn streaming(bench: &mut Bench, stream: &Stream, working_set: Option<Bytes>) -> Result<f64, DriverError> {
    // Long blocks, so that the time between one and the next does not count against the rate.
    let work = Work {
        words: 4.0 * BLOCK_WORDS,
        working_set: working_set.map(|bytes| bytes.0 / 32),
        ..Work::default()
    };
    let mut recipe = Recipe::wave(bench.hardware.limits(), stream.sms(), work);
    recipe.geometry.blocks *= 4;
    let (short, bytes) = (bench.time(stream, recipe)?, recipe.traffic());
    recipe.geometry.blocks *= 4;
    Ok(3.0 * bytes.0 as f64 / (bench.time(stream, recipe)? - short).max(1.0))
}

pub fn bandwidth(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let hardware = bench.hardware.clone();
    let (sms, whole) = (profile.sms().0, streaming(bench, &hardware.stream, None)?);
    let Some(smallest) = bench.partition(profile, 1)? else {
        *profile.bandwidth.gb_s_by_sms = stretched(profile, sms, whole);
        bench
            .warnings
            .push("this driver makes no partitions, so the bandwidth curve's shape is another card's".into());
        return Ok(());
    };
    // The knee lies in the first half, so most points go there.
    let sizes = [1, 2, 3, 4, 5, 6, 8, 10, 12, 14].map(|sixteenths| (sms * sixteenths / 17).max(1));
    let mut sizes: Vec<u32> = sizes
        .iter()
        .filter_map(|&size| Some(profile.split(SplitMode::default(), size)?.sms_each.0))
        .collect();
    sizes.dedup();
    let mut curve = Vec::new();
    for size in sizes.into_iter().filter(|&size| size < sms) {
        if let Some(stream) = bench.partition(profile, size)? {
            curve.push((stream.sms().0, rounded(streaming(bench, &stream, None)?)));
        }
    }
    curve.push((sms, rounded(whole)));
    profile.bandwidth.gb_s_by_sms = Figure::Measured(curve);

    let mut rates = Vec::new();
    for warps in bench.warp_counts() {
        let recipe = with_warps(smallest.sms(), warps, Work { words: BLOCK_WORDS, ..Work::default() });
        rates.push((warps, recipe.traffic().0 as f64 / bench.work_time(&smallest, recipe)?));
    }
    profile.bandwidth.by_warps = shares(&rates);
    let (fp32, tensor) = (issuing(bench, &smallest, Math::Fp32)?, issuing(bench, &smallest, Math::Tensor)?);
    profile.compute.traffic_ns_per_kib = Figure::Measured((rounded(fp32), rounded(tensor)));
    Ok(())
}

/// Another card's curve, made to end at this card's SMs and rate.
fn stretched(profile: &Profile, sms: u32, whole: f64) -> Vec<(u32, f64)> {
    let (curve, factor) = (&profile.bandwidth.gb_s_by_sms, whole / profile.peak_gb_s());
    let last = curve.last().map_or(1, |&(count, _)| count);
    let points = curve.iter().map(|&(count, rate)| ((count * sms).div_ceil(last), rounded(rate * factor)));
    let mut curve: Vec<_> = points.filter(|&(count, _)| count < sms).collect();
    curve.dedup_by_key(|point| point.0);
    curve.push((sms, rounded(whole)));
    curve
}

/// The nanoseconds of an SM that a KiB of traffic adds to a kernel which its arithmetic holds back.
fn issuing(bench: &mut Bench, stream: &Stream, math: Math) -> Result<f64, DriverError> {
    let hardware = bench.hardware.clone();
    let waves = |steps, words| {
        let mut recipe =
            Recipe::wave(hardware.limits(), stream.sms(), Work { math, steps, words, ..Work::default() });
        recipe.geometry.blocks *= 4;
        recipe
    };
    let traffic = bench.work_time(stream, waves(0.0, BLOCK_WORDS))?;
    let step = bench.work_time(stream, waves(64.0, 0.0))? / 64.0;
    let both = waves(1.5 * traffic / step, BLOCK_WORDS);
    let kib = both.traffic().0 as f64 / 1024.0 / f64::from(stream.sms().0);
    Ok((bench.work_time(stream, both)? - 1.5 * traffic).max(0.0) / kib)
}

pub fn l2(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let hardware = bench.hardware.clone();
    let size = hardware.limits().l2;
    let mut rates = Vec::new();
    for sixteenths in [2, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 20, 24, 32, 48] {
        let working_set = size * sixteenths / 16;
        rates.push((working_set, streaming(bench, &hardware.stream, Some(working_set))?));
    }
    let (dram, cached) = (profile.peak_gb_s(), rates[1].1);
    let gain = |rate: f64| (rate - dram) / (cached - dram).max(0.01 * dram);
    let fits = rates[1..].iter().take_while(|&&(_, rate)| gain(rate) > 0.85).last().unwrap_or(&rates[1]).0;
    let spills = rates
        .iter()
        .find(|&&(bytes, rate)| bytes > fits && gain(rate) < 0.15)
        .map_or(size * 4, |found| found.0);
    (profile.l2.fits, profile.l2.spills) = (Figure::Measured(fits), Figure::Measured(spills));
    profile.l2.gb_s = measured(cached);
    if let Some(stream) = bench.partition(profile, 1)? {
        profile.l2.gb_s_per_sm =
            measured(streaming(bench, &stream, Some(size / 8))? / f64::from(stream.sms().0));
    } else {
        *profile.l2.gb_s_per_sm = profile.l2.gb_s_per_sm.max(rounded(cached / f64::from(profile.sms().0)));
    }
    Ok(())
}
