//! What lies between the host and the card: launches, memory, copies and other processes.

use cotenant_core::{Bytes, GpuError, Nanos};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::Figure;

use super::bench::{Bench, measured, rounded};
use crate::clock::Clock;
use crate::draft::Task;
use crate::driver::{Buffer, DriverError, Geometry, Holding, Stream};
use crate::hardware::Hardware;
use crate::latency::Latency;
use crate::link::{CHUNK, CopyTimes};
use crate::recipe::{Recipe, Work};
use crate::stopwatch::typical;
use crate::worker::{self, Request, Worker};
use crate::workspace::{Loaded, Portion};

const WATCH: Nanos = Nanos::millis(100);
/// Twenty times what an H200 takes.
const SLOW_ROUND_TRIP: Nanos = Nanos::micros(200);

/// Each time that another process took the card: the nanoseconds that this one had run, and was away.
fn absences(bench: &Bench) -> Result<Vec<(f64, f64)>, DriverError> {
    let hardware = &bench.hardware;
    let reports = Buffer::new(&hardware.device, Bytes::kib(16))?;
    hardware.kernels.absences(&hardware.stream, WATCH, &reports)?;
    hardware.stream.drain(WATCH)?;
    let fields = reports.read(usize::MAX)?;
    Ok(fields[1..]
        .chunks_exact(2)
        .take(fields[0] as usize)
        .map(|pair| (pair[0] as f64, pair[1] as f64))
        .collect())
}

/// Warns if other programs are using the card.
pub fn strangers(bench: &mut Bench, _: &mut Profile) -> Result<(), GpuError> {
    let share = absences(bench)?.iter().map(|&(_, away)| away).sum::<f64>() / WATCH.0 as f64;
    if share > 0.01 {
        bench.warnings.push(format!(
            "the card is busy: other programs had it {:.0}% of the time, so the rates will be too low; stop them and calibrate again",
            100.0 * share
        ));
    }
    Ok(())
}

pub fn launches(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let latency = Latency::measure(&bench.hardware, bench.stopwatch.empty(), 1001)?;
    profile.launch.call_us = measured(latency.call.0 as f64 / 1e3);
    profile.launch.round_trip_us = measured(latency.round_trip.0 as f64 / 1e3);
    if latency.round_trip > SLOW_ROUND_TRIP {
        bench.warnings.push(format!(
            "an empty launch takes {} here, so predictions will be slow too; if other programs load the CPU or the card, stop them and calibrate again",
            latency.round_trip
        ));
    }
    let mut costs = Vec::new();
    for _ in 0..5 {
        costs.push(chain(bench, true)? - chain(bench, false)?);
    }
    profile.launch.grant_us = measured((typical(costs) / CHAIN as f64 / 1e3).max(0.0));
    profile.launch.queues = Figure::Measured(queues(bench)?);
    Ok(())
}

/// How many streams run side by side before one waits behind another in a hardware queue.
fn queues(bench: &Bench) -> Result<u32, DriverError> {
    // `CUDA_DEVICE_MAX_CONNECTIONS` goes no higher.
    const MOST: u32 = 32;
    let mut streams = vec![Stream::new(&bench.hardware.device, None, 0)?];
    for count in 1..MOST {
        streams.push(Stream::new(&bench.hardware.device, None, 0)?);
        // A host that stalls once looks the same.
        if last_waits(bench, &streams)? && last_waits(bench, &streams)? {
            return Ok(count);
        }
    }
    Ok(MOST)
}

/// Gives each stream two kernels in turn. A queue stops at the second, which waits for the first,
/// and so does any stream behind it.
fn last_waits(bench: &Bench, streams: &[Stream]) -> Result<bool, DriverError> {
    let (Hardware { device, kernels, .. }, stay) = (&*bench.hardware, Nanos::millis(1));
    let [first, last] = [Buffer::new(device, Bytes(32))?, Buffer::new(device, Bytes(32))?];
    for (position, stream) in streams.iter().enumerate() {
        for report in [Some(if position == 0 { &first } else { &last }), None] {
            kernels.linger(
                stream,
                &Geometry::plain(1, 32),
                stay,
                report.filter(|_| position % (streams.len() - 1) == 0),
            )?;
        }
    }
    streams.iter().try_for_each(|stream| stream.drain(stay * 2))?;
    Ok(last.read(2)?[1].saturating_sub(first.read(2)?[1]) >= stay.0)
}

const CHAIN: usize = 100;

/// The nanoseconds that a chain of short kernels takes, with or without a marker after each.
fn chain(bench: &mut Bench, marked: bool) -> Result<f64, DriverError> {
    let Bench { hardware, workspace, .. } = bench;
    let (limits, stream) = (hardware.limits(), &hardware.stream);
    let kernel =
        Loaded::new(hardware, Recipe::wave(limits, limits.sms, Work { steps: 800.0, ..Work::default() }))?;
    let markers = (0..CHAIN).map(|_| stream.marker()).collect::<Result<Vec<_>, _>>()?;
    let clock = Clock::start();
    hardware.kernels.linger(stream, &Geometry::plain(1, 32), Nanos::micros(200), None)?;
    for marker in &markers {
        workspace.launch(stream, &kernel, Portion::WHOLE)?;
        if marked {
            stream.mark(marker)?;
        }
    }
    stream.drain(Nanos::millis(10))?;
    Ok(clock.now().0 as f64)
}

pub fn copies(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let copies = [false, true].map(|to_host| Task::Copy { bytes: CHUNK, to_host });
    let CopyTimes([to_card, to_host]) = CopyTimes::measure(&bench.hardware, &copies)?;
    let gb_s = |(least, per_byte): (f64, f64)| measured(1.0 / (per_byte + least / CHUNK.0 as f64));
    (profile.host_link.to_card_gb_s, profile.host_link.to_host_gb_s) = (gb_s(to_card), gb_s(to_host));
    profile.host_link.latency_us = measured((to_card.0 + to_host.0) / 2e3);
    Ok(())
}

pub fn memory(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let device = &bench.hardware.device;
    let (free, total) = device.memory()?;
    profile.memory.total = Figure::Measured(total);
    // It may be that of a larger card, if no second process could measure it.
    *profile.memory.context = total.min(*profile.memory.context);
    if let Some(_partition) = bench.partition(profile, 1)? {
        profile.memory.partition = Figure::Measured(free - device.memory()?.0);
    }
    let asked = Bytes::mib(2 * (free.as_mib() / 16).clamp(1, 32));
    let (before, held) = (device.memory()?.0, Holding::new(device, asked + Bytes(1))?);
    let page = before - device.memory()?.0 - asked;
    profile.memory.page =
        if page.0.is_power_of_two() { Figure::Measured(page) } else { profile.memory.page.assumed() };
    drop(held);

    let large = Bytes::gib(8).min(free / 2);
    let (small_times, large_times) = (allocation_us(bench, asked)?, allocation_us(bench, large)?);
    let gib = ((large - asked).0 as f64 / Bytes::gib(1).0 as f64).max(0.01);
    let line =
        |small: f64, large: f64| Figure::Measured((rounded(small), rounded((large - small).max(0.0) / gib)));
    profile.memory.allocate_us = line(small_times.0, large_times.0);
    profile.memory.free_us = line(small_times.1, large_times.1);
    Ok(())
}

/// The microseconds to allocate so much, and to free it.
fn allocation_us(bench: &Bench, size: Bytes) -> Result<(f64, f64), DriverError> {
    let (mut allocating, mut freeing) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let clock = Clock::start();
        let held = Holding::new(&bench.hardware.device, size)?;
        let allocated = clock.now();
        drop(held);
        allocating.push(allocated.0 as f64);
        freeing.push((clock.now() - allocated).0 as f64);
    }
    Ok((typical(allocating) / 1e3, typical(freeing) / 1e3))
}

/// Starts a second process, to see what its context takes and how the driver shares time with it.
pub fn processes(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    if !worker::has_entry() {
        bench.warnings.push(
            "this program cannot start workers, so the figures for processes are another card's".into(),
        );
        return Ok(());
    }
    let (before, mut rival) = (bench.hardware.device.memory()?.0, Worker::start()?);
    match rival.await_context() {
        Err(GpuError::Unsupported { reason, .. }) => {
            bench.warnings.push(format!("{reason}, so the figures for processes are another card's"));
            return Ok(());
        }
        other => other?,
    }
    let context = before - bench.hardware.device.memory()?.0;
    if !context.is_zero() {
        profile.memory.context = Figure::Measured(context);
    }
    rival.send(&Request::Occupy(WATCH * 2));
    rival.answer()?;
    let (turns, aways): (Vec<f64>, Vec<f64>) = absences(bench)?.into_iter().skip(1).unzip();
    if turns.len() < 3 {
        bench.warnings.push("two processes did not take turns (is MPS on?), so the figures for their time slices are another card's".into());
        return Ok(());
    }
    let (turn, away) = (typical(turns), typical(aways));
    profile.processes.turn_us = measured(turn / 1e3);
    profile.processes.switch_us = measured((away - turn).max(0.0) / 2e3);
    Ok(())
}
