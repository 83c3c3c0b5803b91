//! The power cap, and what each kind of work draws toward it.

use cotenant_core::{GpuError, Math, Nanos};
use cotenant_scenario::Profile;

use super::bench::{Bench, measured};
use crate::clock::{Clock, nap};
use crate::driver::{DriverError, Meter, Stream};
use crate::recipe::{Recipe, Work};
use crate::workspace::{Loaded, Portion};

/// The card's sensor takes this long to settle.
const SETTLE: Nanos = Nanos::millis(400);
/// Its regulator averages over about a second.
const SETTLE_AT_CAP: Nanos = Nanos::millis(1200);
const SAMPLE: Nanos = Nanos::millis(250);

/// What keeps the card busy.
#[derive(Clone, Copy)]
enum Load {
    Nothing,
    /// The tenants' kernel.
    Waves(Work),
    /// Warpgroup matrix products, as libraries do them on Hopper.
    Heavy,
}

/// What a load settles to.
struct Sustained {
    watts: f64,
    megahertz: f64,
}

pub fn draws(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let hardware = bench.hardware.clone();
    let Some(meter) = Meter::open(&hardware.device) else {
        bench.warnings.push(
            "NVML gives no power readings for this card, so the figures for power are another card's".into(),
        );
        return Ok(());
    };
    let (part, full_clock) = (bench.partition(profile, profile.sms().0 / 3)?, *profile.compute.clock_mhz);
    let mut sustain = |stream: &Stream, load, settle| sustain(bench, &meter, stream, load, settle);
    let (whole, idle) = (&hardware.stream, sustain(&hardware.stream, Load::Nothing, SETTLE)?.watts);
    let arithmetic = |math| Load::Waves(Work { math, steps: 1.0, ..Work::default() });
    let fp32 = sustain(whole, arithmetic(Math::Fp32), SETTLE)?;
    let dram = sustain(whole, Load::Waves(Work { words: 1.0, ..Work::default() }), SETTLE)?;
    let tensor = sustain(whole, arithmetic(Math::Tensor), SETTLE)?;
    let added = |load: &Sustained| (load.watts - idle).max(0.0);
    let slowing = |load: &Sustained| (full_clock / load.megahertz).max(1.0);

    // A third of the card stays under the cap, which shows what all of it would draw at the full clock.
    let power = &mut profile.power;
    if let Some(part) = part {
        let heaviest =
            if hardware.limits().architecture == 90 { Load::Heavy } else { arithmetic(Math::Tensor) };
        let (free, capped) = (sustain(&part, heaviest, SETTLE)?, sustain(whole, heaviest, SETTLE_AT_CAP)?);
        let uncapped = added(&free) * f64::from(whole.sms().0) / f64::from(part.sms().0);
        let exponent = libm::log(uncapped / added(&capped)) / libm::log(slowing(&capped));
        if slowing(&free) < 1.01 && slowing(&capped) > 1.1 && (1.0..=10.0).contains(&exponent) {
            power.exponent = measured(exponent);
        }
    }
    let exponent = *power.exponent;
    let at_full_clock = |load: &Sustained| measured(added(load) * libm::pow(slowing(load), exponent));
    (power.cap_watts, power.idle_watts) = (measured(meter.cap_watts), measured(idle.min(meter.cap_watts)));
    (power.fp32_watts, power.tensor_watts) = (at_full_clock(&fp32), at_full_clock(&tensor));
    power.dram_watts = measured(added(&dram));
    Ok(())
}

/// Keeps `stream` at `load` until the card has settled, and then reads the meter for a while.
fn sustain(
    bench: &mut Bench,
    meter: &Meter,
    stream: &Stream,
    load: Load,
    settle: Nanos,
) -> Result<Sustained, DriverError> {
    let Bench { hardware, workspace, .. } = bench;
    let work = if let Load::Waves(work) = load { work } else { Work { steps: 1.0, ..Work::default() } };
    let recipe = Recipe::wave(hardware.limits(), stream.sms(), work);
    let kernel =
        Loaded::new(hardware, recipe.scaled(2e-3 / recipe.guess_seconds(hardware.limits(), stream.sms())))?;
    let markers = [stream.marker()?, stream.marker()?, stream.marker()?];
    let (clock, mut samples) = (Clock::start(), Vec::new());
    for marker in markers.iter().cycle() {
        marker.wait(Nanos::millis(20))?;
        match load {
            Load::Nothing => nap(),
            Load::Waves(_) => workspace.launch(stream, &kernel, Portion::WHOLE)?,
            Load::Heavy => hardware.kernels.heavy(stream, 2000)?,
        }
        stream.mark(marker)?;
        let now = clock.now();
        samples.extend((now >= settle).then(|| meter.read()));
        if now >= settle + SAMPLE {
            break;
        }
    }
    stream.drain(Nanos::millis(20))?;
    let mean = |pick: fn(&(f64, f64)) -> f64| samples.iter().map(pick).sum::<f64>() / samples.len() as f64;
    // Where NVML gives no clock, none is taken to have been lost.
    let megahertz = Some(mean(|sample| sample.1)).filter(|&clock| clock > 0.0).unwrap_or(f64::INFINITY);
    Ok(Sustained { watts: mean(|sample| sample.0), megahertz })
}
