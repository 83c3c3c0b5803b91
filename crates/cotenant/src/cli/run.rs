//! `cotenant run`.

use std::path::PathBuf;

use clap::ValueEnum;
use cotenant_core::{Nanos, Observer, Step};
use cotenant_report::LogWriter;
use cotenant_study::check::what_fits;
use cotenant_study::run::Run;
use cotenant_study::{expect, guess};
use indicatif::ProgressBar;

use super::exports::Exports;
use super::input::{self, ScenarioArgs};
use super::{Failure, output, pipes};
use crate::Backend;

/// Run a scenario on the simulator or on a real card
#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to run it on
    #[arg(long, default_value = "sim", ignore_case = true)]
    backend: BackendName,
    #[command(flatten)]
    exports: Exports,
    /// Write every event and command, for `replay` and `report`; compressed if FILE ends in .gz
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    scenario: ScenarioArgs,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum BackendName {
    /// The simulator
    Sim,
    /// The first visible NVIDIA card, in real time
    Cuda,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let backend = match args.backend {
        BackendName::Sim => Backend::Sim,
        BackendName::Cuda => Backend::Cuda,
    };
    let document = args.scenario.document()?;
    let (spec, mut gpu) = backend.open(&document)?;
    let outputs = [&args.exports.paths()[..], &[args.log.as_deref()]].concat();
    output::check_paths(&input::files(Some(&args.scenario.file), &document), &outputs)?;
    let outputs: Vec<_> = outputs.into_iter().flatten().collect();
    let has_expectations = spec.tenants.iter().any(|tenant| tenant.expect != Default::default());
    input::note_request_logs(&spec);
    let run = Run::prepare(&spec, backend.name(), &mut *gpu).map_err(Failure::running(&document))?;

    let mut readers = args.exports.start(run.header())?;
    let start_log = |path: &PathBuf| LogWriter::create(path, run.header()).map_err(Failure::writing(path));
    let mut log = args.log.as_ref().map(start_log).transpose()?;
    let ending = pipes::until_closed(&outputs, has_expectations, || {
        run.drive(&mut *gpu, &mut (&mut readers, (&mut log, Progress::new(spec.duration))))
    });
    // The log of a run that failed is the best evidence of why, so it is kept.
    let logged = log
        .zip(args.log)
        .map(|(log, path)| log.finish(ending.as_ref().ok()).map_err(Failure::writing(&path)));
    let ending = ending.map_err(Failure::running(&document))?;

    let faults_ignored = backend != Backend::Sim && !spec.faults.is_empty();
    let warning = faults_ignored.then(|| "the scenario's faults apply only in the simulator".to_owned());
    let judged = readers.finish(&ending, |results| {
        results.unmet_expectations = expect::unmet(&spec, results);
        results.notes.extend(what_fits(&spec));
        let is_ok = results.verdict().ok;
        let doubt = (backend == Backend::Sim).then(|| guess::warning(&spec, is_ok, guess::run_is_ok));
        results.warnings.extend(warning.into_iter().chain(doubt.flatten()));
    });
    logged.transpose().and(judged)
}

/// Moves a bar as the run's clock moves.
struct Progress {
    bar: ProgressBar,
    stride: Nanos,
    next: Nanos,
}

impl Progress {
    const STRIDES: u64 = 1000;

    fn new(duration: Nanos) -> Self {
        let bar = output::progress_bar(Self::STRIDES, "running");
        let stride = (duration / Self::STRIDES).max(Nanos(1));
        Self { next: if bar.is_hidden() { Nanos::MAX } else { stride }, bar, stride }
    }
}

impl Observer for Progress {
    fn step(&mut self, step: &Step) {
        if step.at >= self.next {
            self.next = step.at + self.stride;
            // A run that ends in a moment shows no bar at all.
            if self.bar.elapsed().as_millis() > 250 {
                self.bar.set_position(step.at.0 / self.stride.0);
            }
        }
    }
}
