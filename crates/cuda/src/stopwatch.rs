//! Times kernels on the card's own clock, so that the host's delays play no part.

use std::sync::Arc;

use cotenant_core::{Bytes, Nanos};

use crate::driver::{Buffer, DriverError, Geometry, Stream};
use crate::hardware::Hardware;
use crate::recipe::{Recipe, Work};
use crate::workspace::{Loaded, Portion, Workspace};

/// Launches that are queued at once, well within what the driver takes without blocking.
const BATCH: usize = 128;
/// Longer kernels are timed on a part of their work.
const LONGEST: Nanos = Nanos::millis(4);
/// How long the card is held for each launch of a batch, so that the host stays ahead of it.
const HEAD_START: Nanos = Nanos::micros(8);

/// Each launch writes the time at which it starts. From one start to the next is what it takes of
/// its stream, the gap included.
pub struct Stopwatch {
    hardware: Arc<Hardware>,
    stamps: Buffer,
    empty: Loaded,
    /// What an empty kernel takes of its stream, in nanoseconds.
    pub gap: f64,
}

impl Stopwatch {
    pub fn new(hardware: &Arc<Hardware>) -> Result<Self, DriverError> {
        let stamps = Buffer::new(&hardware.device, Bytes(8 * (BATCH as u64 + 1)))?;
        let empty = Loaded::new(hardware, Recipe::plain(1, 32, Work::default()))?;
        let mut stopwatch = Self { hardware: hardware.clone(), stamps, empty, gap: 0.0 };
        let mut workspace = Workspace::new(hardware, None)?;
        stopwatch.gap = stopwatch.time_one(&hardware.stream, &mut workspace, &stopwatch.empty)?;
        Ok(stopwatch)
    }

    pub fn empty(&self) -> &Loaded {
        &self.empty
    }

    /// Works the card until its clock has settled after idling, and says whether it did settle.
    pub fn warm_up(&self) -> Result<bool, DriverError> {
        let (limits, stream) = (self.hardware.limits(), &self.hardware.stream);
        let mut workspace = Workspace::new(&self.hardware, None)?;
        let kernel =
            self.empty.with(Recipe::wave(limits, limits.sms, Work { tail: 8000.0, ..Work::default() }));
        let mut last = 0.0;
        for _ in 0..100 {
            let time = self.time_one(stream, &mut workspace, &kernel)?;
            if (time - last).abs() < 0.002 * time {
                return Ok(true);
            }
            last = time;
        }
        Ok(false)
    }

    pub fn time_one(
        &self,
        stream: &Stream,
        workspace: &mut Workspace,
        kernel: &Loaded,
    ) -> Result<f64, DriverError> {
        Ok(self.time(stream, workspace, std::slice::from_ref(kernel))?[0])
    }

    /// As [`time`](Self::time), but the quickest of up to four readings, taken until two agree. The driver's
    /// chores can slow the card by a tenth for some milliseconds.
    pub fn steady_time(
        &self,
        stream: &Stream,
        workspace: &mut Workspace,
        kernels: &[Loaded],
    ) -> Result<Vec<f64>, DriverError> {
        let mut least = self.time(stream, workspace, kernels)?;
        for _ in 0..3 {
            let times = self.time(stream, workspace, kernels)?;
            let gain = least.iter().sum::<f64>() / times.iter().sum::<f64>() - 1.0;
            if gain > 0.0 {
                least = times;
            }
            if gain.abs() < 0.015 {
                break;
            }
        }
        Ok(least)
    }

    /// The nanoseconds that each kernel takes of `stream` when it has the card to itself.
    pub fn time(
        &self,
        stream: &Stream,
        workspace: &mut Workspace,
        kernels: &[Loaded],
    ) -> Result<Vec<f64>, DriverError> {
        let trials: Vec<(Loaded, f64)> = kernels.iter().map(|kernel| self.shorten(kernel, stream)).collect();
        let budget = Nanos::millis(3).min(Nanos::millis(20) / kernels.len() as u64);
        let least = if kernels.len() <= 16 { 3 } else { 1 };
        let repeats =
            |trial: &Loaded| (budget.0 / self.guess(&trial.recipe, stream).0).clamp(least, 24) as usize;
        let launches: Vec<&Loaded> =
            trials.iter().flat_map(|(trial, _)| std::iter::repeat_n(trial, repeats(trial))).collect();
        let mut spans = Vec::new();
        for batch in launches.chunks(BATCH) {
            spans.extend(self.spans(stream, workspace, batch)?);
        }
        let mut spans = spans.into_iter();
        let whole = |(trial, times): &(Loaded, f64)| {
            let time = typical(spans.by_ref().take(repeats(trial)).collect());
            time + (times - 1.0) * (time - self.gap).max(0.0)
        };
        Ok(trials.iter().map(whole).collect())
    }

    fn guess(&self, recipe: &Recipe, stream: &Stream) -> Nanos {
        recipe.guess(self.hardware.limits(), stream.sms())
    }

    /// A part of the kernel that is quick to time, and how many such parts make the whole.
    fn shorten(&self, kernel: &Loaded, stream: &Stream) -> (Loaded, f64) {
        const WAVES: u32 = 64;
        let (mut recipe, mut times) = (kernel.recipe, 1.0);
        let Geometry { blocks, cluster, .. } = recipe.geometry;
        let excess = |recipe: &Recipe| self.guess(recipe, stream).0 as f64 / LONGEST.0 as f64;
        // Many waves scale with their number, and cutting those keeps each block's own costs in proportion.
        let wave = (kernel.blocks_per_sm * stream.sms().0).next_multiple_of(cluster).max(1);
        let waves = ((f64::from(blocks / wave) / excess(&recipe)) as u32).max(WAVES);
        if waves < blocks / wave {
            recipe.geometry.blocks = waves * wave;
            times = f64::from(blocks) / f64::from(recipe.geometry.blocks);
        }
        let (recipe, parts) = recipe.divided(excess(&recipe));
        (kernel.with(recipe), times * parts)
    }

    fn spans(
        &self,
        stream: &Stream,
        workspace: &mut Workspace,
        batch: &[&Loaded],
    ) -> Result<Vec<f64>, DriverError> {
        let hold = HEAD_START * (batch.len() as u64 + 4);
        self.hardware.kernels.linger(stream, &Geometry::plain(1, 32), hold, None)?;
        for (slot, kernel) in (0..).zip(batch.iter().copied().chain([&self.empty])) {
            workspace.launch(
                stream,
                kernel,
                Portion { stamp: self.stamps.address() + 8 * slot, ..Portion::WHOLE },
            )?;
        }
        stream.drain(batch.iter().map(|kernel| self.guess(&kernel.recipe, stream)).sum())?;
        let starts = self.stamps.read(batch.len() + 1)?;
        Ok(starts.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64).collect())
    }
}

/// The mean of the samples near their median. A median alone would keep the card's clock's
/// resolution, which is a microsecond before Hopper.
pub fn typical(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    let Some(&median) = samples.get(samples.len().saturating_sub(1) / 2) else { return 0.0 };
    samples.retain(|sample| (sample - median).abs() <= 0.03 * median + 1100.0);
    samples.iter().sum::<f64>() / samples.len() as f64
}
