//! One scenario over every combination of some values, with results in a fixed order.

mod axis;
mod table;

use std::io::{self, Write};

use cotenant_core::GpuError;
use cotenant_report::Tally;
use cotenant_scenario::{Document, ScenarioError, Spec};
use rayon::prelude::*;

use axis::MAX_RUNS;
pub use axis::{Axis, AxisError};
pub use table::Format;
use table::{Record, Table};

use crate::expect;
use crate::run::Run;

/// Runs are written in lots of this many tenants' results, which bounds the memory that a sweep holds.
const LOT: usize = 4096;

/// Why a sweep cannot be made.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SweepError {
    #[error("the sweep has {0:.0} runs, and the most is {MAX_RUNS}; use fewer values or seeds")]
    TooLarge(f64),
    #[error("{0:?} is varied twice; list all its values once")]
    Twice(String),
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
}

/// A checked sweep. The last axis varies fastest, and the seeds faster still.
#[derive(Debug)]
pub struct Sweep {
    document: Document,
    axes: Vec<Axis>,
    /// How many seeds each combination gets, from its own on.
    seeds: usize,
    tenants: usize,
    has_tokens: bool,
}

impl Sweep {
    /// Checks every combination, so that a mistake shows before anything runs. One that is well written but
    /// does not fit the card is no mistake: its row says so.
    pub fn new(document: Document, axes: Vec<Axis>, seeds: u32) -> Result<Self, SweepError> {
        let runs = axes.iter().fold(f64::from(seeds), |runs, axis| runs * axis.values.len() as f64);
        if runs > MAX_RUNS as f64 {
            return Err(SweepError::TooLarge(runs));
        }
        let repeated = |(index, axis): &(usize, &Axis)| {
            axes[..*index].iter().any(|other| other.path == axis.path) || (seeds > 1 && axis.path == "seed")
        };
        if let Some((_, axis)) = axes.iter().enumerate().find(repeated) {
            return Err(SweepError::Twice(axis.path.clone()));
        }
        let mut sweep = Self { document, axes, seeds: seeds.max(1) as usize, tenants: 1, has_tokens: false };
        let points =
            || (0..sweep.runs() / sweep.seeds).into_par_iter().map(|point| sweep.spec(&sweep.values(point)));
        if let Some(error) = points().find_map_first(Result::err) {
            return Err(error.into());
        }
        if let Ok(Spec { tenants, .. }) = sweep.spec(&sweep.values(0)) {
            (sweep.tenants, sweep.has_tokens) = (tenants.len(), tenants.iter().any(|it| it.llm.is_some()));
        }
        Ok(sweep)
    }

    /// How many runs it has.
    pub fn runs(&self) -> usize {
        self.axes.iter().map(|axis| axis.values.len()).product::<usize>() * self.seeds
    }

    /// Runs it on the current thread pool and writes it to `sink`. `on_run` is called after each run.
    pub fn write(&self, format: Format, sink: impl Write, on_run: impl Fn() + Sync) -> io::Result<Summary> {
        let mut table = Table::start(format, sink, &self.axes, self.has_tokens)?;
        let mut summary = Summary::default();
        let lot = (LOT / self.tenants).max(rayon::current_num_threads());
        for start in (0..self.runs()).step_by(lot) {
            table.flush()?;
            let runs = (start..self.runs().min(start + lot)).into_par_iter().with_max_len(1);
            for record in runs.map(|run| self.record(run)).inspect(|_| on_run()).collect::<Vec<_>>() {
                summary.count(&record);
                table.add(&record)?;
            }
        }
        table.finish().map(|()| summary)
    }

    fn values(&self, mut point: usize) -> Vec<&str> {
        let mut values = Vec::new();
        for axis in self.axes.iter().rev() {
            values.insert(0, &*axis.values[point % axis.values.len()]);
            point /= axis.values.len();
        }
        values
    }

    fn spec(&self, values: &[&str]) -> Result<Spec, ScenarioError> {
        let mut document = self.document.clone();
        for (Axis { path, .. }, value) in self.axes.iter().zip(values) {
            match path == "device" {
                true => document.set_device(value.trim_matches('"'))?,
                false => document.set(&format!("{path}={value}"))?,
            }
        }
        document.validate().or_else(|error| match document.validate_for_any_card() {
            Ok(spec) if Run::simulated(&spec).is_err() => Ok(spec),
            _ => Err(error),
        })
    }

    fn record(&self, run: usize) -> Record<'_> {
        let values = self.values(run / self.seeds);
        let spec = self
            .spec(&values)
            .map(|spec| Spec { seed: spec.seed.wrapping_add((run % self.seeds) as u64), ..spec });
        let seed = spec.as_ref().map_or(0, |spec| spec.seed);
        let results = spec.map_err(|error| GpuError::Failed(error.to_string())).and_then(|spec| {
            let (run, mut gpu) = Run::simulated(&spec)?;
            let mut tally = Tally::new(run.header());
            run.drive(&mut gpu, &mut tally).map(|ending| expect::judged(&spec, tally.finish(&ending)))
        });
        Record { values, seed, results }
    }
}

/// What a reader of a sweep's output should know.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// Runs that the card cannot do.
    pub impossible: usize,
    /// Why not, for the first of them.
    pub first_reason: Option<String>,
    /// The first few different warnings of the runs.
    pub warnings: Vec<String>,
}

impl Summary {
    const MOST_WARNINGS: usize = 8;

    fn count(&mut self, record: &Record) {
        match &record.results {
            Ok(results) => {
                for warning in &results.warnings {
                    if self.warnings.len() < Self::MOST_WARNINGS && !self.warnings.contains(warning) {
                        self.warnings.push(warning.clone());
                    }
                }
            }
            Err(error) => {
                self.impossible += 1;
                self.first_reason.get_or_insert_with(|| error.to_string());
            }
        }
    }
}
