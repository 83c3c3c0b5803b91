//! The power cap, and what each kind of work draws toward it.

use cotenant_core::{GpuError, Math, Nanos};
use cotenant_scenario::Profile;

use super::bench::{Bench, measured};
use crate::clock::{Clock, nap};
use crate::driver::{DriverError, Meter, Stream};
use crate::recipe::{Recipe, Work};
use crate::workspace::{Loaded, Portion};

/// The card's regulator and its sensor take this long to settle.
const SETTLE: Nanos = Nanos::millis(450);
const SAMPLE: Nanos = Nanos::millis(250);

/// Queues a few milliseconds of work.
type Load<'a> = &'a mut dyn FnMut(&mut Bench, &Stream) -> Result<(), DriverError>;

/// What a load settles to.
#[derive(Debug)]
struct Sustained {
    watts: f64,
    /// The SM clock, as a share of the profile's.
    clock: f64,
    /// Loads ended in a second.
    pace: f64,
}

pub fn draws(bench: &mut Bench, profile: &mut Profile) -> Result<(), GpuError> {
    let hardware = bench.hardware.clone();
    let Some(meter) = Meter::open(&hardware.device) else {
        bench.warnings.push(
            "NVML gives no power readings for this card, so the figures for power are another card's".into(),
        );
        return Ok(());
    };
    let (limits, full_clock) = (hardware.limits(), *profile.compute.clock_mhz);
    let sustain = |bench: &mut Bench, load: Load| sustain(bench, &meter, full_clock, load);
    let wave = |bench: &mut Bench, work: Work| {
        let recipe = Recipe::wave(limits, limits.sms, work);
        let kernel = Loaded::new(&hardware, recipe.scaled(2e-3 / recipe.guess_seconds(limits, limits.sms)))?;
        sustain(bench, &mut |bench, stream| bench.workspace.launch(stream, &kernel, Portion::WHOLE))
    };
    let idle = sustain(bench, &mut |_, _| {
        nap();
        Ok(())
    })?;
    let power = &mut profile.power;
    (power.cap_watts, power.idle_watts) =
        (measured(meter.cap_watts), measured(idle.watts.min(meter.cap_watts)));
    // Where the cap has lowered the clock, this gives the draw that the full clock would have had.
    let exponent = *power.exponent;
    let added =
        |load: &Sustained| (load.watts - idle.watts).max(0.0) / libm::pow(load.clock.min(1.0), exponent);
    power.fp32_watts = measured(added(&wave(bench, Work { steps: 1.0, ..Work::default() })?));
    power.dram_watts =
        measured((wave(bench, Work { words: 1.0, ..Work::default() })?.watts - idle.watts).max(0.0));
    let tensor = wave(bench, Work { math: Math::Tensor, steps: 1.0, ..Work::default() })?;
    eprintln!("DEBUG idle {idle:?} tensor {tensor:?}");
    power.tensor_watts = measured(added(&tensor));
    if limits.architecture == 90 {
        let mut flops = 0.0;
        let heavy =
            sustain(bench, &mut |_, stream| hardware.kernels.heavy(stream, 2000).map(|done| flops = done))?;
        eprintln!("DEBUG heavy {heavy:?} {} TF added {}", heavy.pace * flops / 1e12, added(&heavy));
    }
    Ok(())
}

/// Keeps the card at `load` until it settles, and reads the meter.
fn sustain(bench: &mut Bench, meter: &Meter, full_clock: f64, load: Load) -> Result<Sustained, DriverError> {
    let (hardware, clock) = (bench.hardware.clone(), Clock::start());
    let stream = &hardware.stream;
    let markers = [stream.marker()?, stream.marker()?, stream.marker()?];
    let mut samples = Vec::new();
    for marker in markers.iter().cycle().take_while(|_| clock.now() < SETTLE + SAMPLE) {
        marker.wait(Nanos::millis(20))?;
        load(bench, stream)?;
        stream.mark(marker)?;
        samples.extend((clock.now() >= SETTLE).then(|| meter.read()));
    }
    stream.drain(Nanos::millis(20))?;
    let count = samples.len().max(1) as f64;
    let (watts, megahertz) =
        samples.iter().fold((0.0, 0.0), |sum, sample| (sum.0 + sample.0, sum.1 + sample.1));
    let clock = if megahertz > 0.0 { megahertz / count / full_clock } else { 1.0 };
    Ok(Sustained { watts: watts / count, clock, pace: count / SAMPLE.as_seconds() })
}
