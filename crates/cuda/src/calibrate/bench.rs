//! What the probes share.

use std::sync::Arc;

use cotenant_core::{Bytes, GpuError, Nanos, SmCount, Sms, SplitMode, TenantId};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::{Figure, Source};

use crate::driver::{DriverError, Stream};
use crate::hardware::Hardware;
use crate::partitions::Partitions;
use crate::recipe::{Recipe, Work};
use crate::stopwatch::Stopwatch;
use crate::workspace::{Loaded, Workspace, cramped};

/// A warmed-up card, with memory for traffic.
pub struct Bench {
    pub hardware: Arc<Hardware>,
    pub stopwatch: Stopwatch,
    pub workspace: Workspace,
    pub warnings: Vec<String>,
}

impl Bench {
    pub fn new(hardware: &Arc<Hardware>) -> Result<Self, DriverError> {
        let scratch = (hardware.limits().l2 * 16).min(hardware.device.memory()?.0 / 4).max(Bytes::mib(2));
        let (stopwatch, workspace) = (Stopwatch::new(hardware)?, Workspace::new(hardware, Some(scratch))?);
        stopwatch.warm_up()?;
        let warnings = cramped(hardware.limits().l2, scratch).into_iter().collect();
        Ok(Self { hardware: hardware.clone(), stopwatch, workspace, warnings })
    }

    /// The nanoseconds that `recipe` takes of `stream`.
    pub fn time(&mut self, stream: &Stream, recipe: Recipe) -> Result<f64, DriverError> {
        self.stopwatch.time_one(stream, &mut self.workspace, &Loaded::new(&self.hardware, recipe)?)
    }

    /// The nanoseconds that the work of `recipe` takes, without what any launch of its shape costs.
    /// They come from the difference between two amounts of it.
    pub fn work_time(&mut self, stream: &Stream, recipe: Recipe) -> Result<f64, DriverError> {
        let guess = recipe.guess_seconds(self.hardware.limits(), stream.sms());
        let factor = Nanos::micros(400).as_seconds() / guess;
        let short = self.time(stream, recipe.scaled(factor))?;
        Ok((self.time(stream, recipe.scaled(3.0 * factor))? - short).max(1.0) / (2.0 * factor))
    }

    /// A stream on at least so many SMs, unless the driver makes no partitions.
    pub fn partition(&self, profile: &Profile, sms: u32) -> Result<Option<Stream>, GpuError> {
        if profile.splits.coscheduled.source() != Source::Measured {
            return Ok(None);
        }
        let cut = profile.partition(SplitMode::default(), &[Sms::Count(sms)]).map_err(GpuError::from);
        match cut
            .and_then(|cut| Partitions::new(&self.hardware, cut, SplitMode::default()).stream(TenantId(0), 0))
        {
            Err(GpuError::Unsupported { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The counts of resident warps at which a curve is sampled.
    pub fn warp_counts(&self) -> Vec<u32> {
        let most = self.hardware.limits().threads_per_sm / 32;
        [1, 2, 4, 8, 16, 24, 32, 48, 64].into_iter().filter(|&warps| warps <= most).collect()
    }

    /// Checks all that the probes' kernels wrote, and returns the warnings.
    pub fn finish(mut self) -> Result<Vec<String>, GpuError> {
        self.workspace.audit("the calibration")?;
        Ok(self.warnings)
    }
}

/// One wave that puts so many warps on each SM.
pub fn with_warps(sms: SmCount, warps: u32, work: Work) -> Recipe {
    Recipe::plain(sms.0 * warps.div_ceil(8), 32 * warps.min(8), work)
}

/// To four significant digits, which is more than any probe repeats to.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

pub fn measured(value: f64) -> Figure<f64> {
    Figure::Measured(rounded(value))
}

/// Each rate as a share of the last.
pub fn shares(rates: &[(u32, f64)]) -> Figure<Vec<(u32, f64)>> {
    let full = rates.last().map_or(1.0, |&(_, rate)| rate);
    Figure::Measured(rates.iter().map(|&(warps, rate)| (warps, rounded(rate / full))).collect())
}
