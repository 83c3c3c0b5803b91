//! Running cases on a card.

use std::sync::Arc;

use cotenant_core::{Action, Gpu, GpuError, Nanos, Op, Ratio, Workload};
use cotenant_scenario::{Arrivals, Profile, Spec, TenantSpec};

use super::saved::SavedCase;
use super::{Case, Saved, reading};
use crate::run::{Run, setup};

const MOST_WARNINGS: usize = 5;

/// A card, kept open from case to case and opened again after a failure.
pub struct Bench<F> {
    open: F,
    gpu: Option<Box<dyn Gpu>>,
    warnings: Vec<String>,
}

impl<F: FnMut() -> Result<Box<dyn Gpu>, GpuError>> Bench<F> {
    /// A bench that gets its card from `open`.
    pub fn new(open: F) -> Self {
        Self { open, gpu: None, warnings: Vec::new() }
    }

    /// The first few different warnings of the runs, such as that the card was unsteady.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The name that the driver gives the card.
    pub fn card_name(&mut self) -> Result<String, GpuError> {
        let wave = Action::Wave { solo: Nanos::micros(100), memory: Ratio::ZERO };
        let work = Workload {
            ops: vec![Op { action: wave, repeat: 1, host_gap: Nanos::ZERO, sync: None }],
            traced_on: None,
        };
        let tenant = TenantSpec::new("probe", Arrivals::Backlogged, Arc::new(work));
        let any = Profile::built_in(Profile::BUILT_IN[0]).expect("the first built-in profile exists");
        let spec = Spec::new("", any.into(), Nanos::ZERO, vec![tenant]);
        self.with_gpu(|gpu| {
            let card = gpu.prepare(&setup(&spec))?;
            gpu.finish().map(|_| card.name)
        })
    }

    /// Runs each case once more and adds the results to `saved`, which was made from the same cases.
    /// Repeats go round by round, so that their spread includes the card's drift.
    pub fn round(&mut self, cases: &[Case], saved: &mut Saved, on_case: impl Fn()) -> Result<(), GpuError> {
        for (case, record) in cases.iter().zip(&mut saved.cases) {
            on_case();
            if record.skipped.is_none() && record.failed.is_none() {
                self.measure(case, record)?;
            }
        }
        Ok(())
    }

    fn measure(&mut self, case: &Case, record: &mut SavedCase) -> Result<(), GpuError> {
        if !case.spec.faults.is_empty() {
            record.skipped = Some("its faults strike only in the simulator".to_owned());
            return Ok(());
        }
        let take = |gpu: &mut dyn Gpu| {
            let run = Run::prepare(&case.spec, "cuda", gpu)?;
            Ok((run.header().warnings.clone(), reading::take(run, gpu)?))
        };
        match self.with_gpu(take) {
            Ok((warnings, readings)) => {
                record.runs.push(readings);
                for warning in warnings {
                    if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
                        self.warnings.push(warning);
                    }
                }
            }
            Err(GpuError::Unsupported { reason, .. }) => record.skipped = Some(reason),
            Err(GpuError::Failed(reason)) => record.failed = Some(reason),
            Err(error @ GpuError::Unavailable(_)) => return Err(error),
        }
        Ok(())
    }

    fn with_gpu<T>(&mut self, work: impl FnOnce(&mut dyn Gpu) -> Result<T, GpuError>) -> Result<T, GpuError> {
        let mut gpu = self.gpu.take().map_or_else(&mut self.open, Ok)?;
        let outcome = work(&mut *gpu)?;
        self.gpu = Some(gpu);
        Ok(outcome)
    }
}
