//! What `run` and `report` make of a stream of steps: results, files and an exit code.

use std::path::{Path, PathBuf};

use cotenant_core::{Ending, Header, Observer, Step};
use cotenant_report::{AtomicFile, Checker, Page, Recorder, Results, Tally, TraceWriter};

use super::{Failure, output};

#[derive(Debug, clap::Args)]
pub struct Exports {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also save the results as JSON, for `compare`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a page with charts, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a timeline that Perfetto opens; compressed if FILE ends in .gz
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

/// The observers that the options ask for.
pub struct Readers<'a> {
    exports: &'a Exports,
    tally: Tally,
    checker: Checker,
    recorder: Option<Recorder>,
    trace: Option<TraceWriter>,
}

impl Exports {
    /// The files that the options name.
    pub fn paths(&self) -> [Option<&Path>; 3] {
        [self.output.as_deref(), self.html.as_deref(), self.trace.as_deref()]
    }

    pub fn start(&self, header: &Header) -> Result<Readers<'_>, Failure> {
        let start_trace = |path: &PathBuf| TraceWriter::create(path, header).map_err(Failure::writing(path));
        Ok(Readers {
            exports: self,
            tally: Tally::new(header),
            checker: Checker::new(header),
            recorder: self.html.as_ref().map(|_| Recorder::new(header)),
            trace: self.trace.as_ref().map(start_trace).transpose()?,
        })
    }
}

impl Observer for Readers<'_> {
    fn step(&mut self, step: &Step) {
        self.tally.step(step);
        self.checker.step(step);
        self.recorder.step(step);
        self.trace.step(step);
    }
}

impl Readers<'_> {
    /// Prints and saves the results, then fails on a broken promise or an expectation that is not met.
    /// `judge` adds the unmet expectations and any further warnings.
    pub fn finish(self, ending: &Ending, judge: impl FnOnce(&mut Results)) -> Result<(), Failure> {
        let mut results = self.tally.finish(ending);
        judge(&mut results);
        results.warnings.iter().for_each(output::warn);
        results.broken_promises = self.checker.finish(ending).iter().map(ToString::to_string).collect();
        let printed =
            if self.exports.json { output::print(results.to_json()) } else { output::print(&results) };
        if let Some(path) = &self.exports.output {
            AtomicFile::write(path, results.to_json() + "\n").map_err(Failure::writing(path))?;
        }
        if let Some((recorder, path)) = self.recorder.zip(self.exports.html.as_ref()) {
            Page::of_run(&results, &recorder.finish(ending)).write(path).map_err(Failure::writing(path))?;
        }
        if let Some((trace, path)) = self.trace.zip(self.exports.trace.as_ref()) {
            trace.finish(ending).map_err(Failure::writing(path))?;
        }
        printed?;
        let broken = results.broken_promises.iter().map(|sentence| format!("error: {sentence}"));
        let unmet = results
            .unmet_expectations
            .iter()
            .map(|sentence| format!("error: expectation not met: {sentence}"));
        let failures: Vec<String> = broken.chain(unmet).collect();
        failures.iter().for_each(output::note);
        if failures.is_empty() { Ok(()) } else { Err(Failure::VERDICT) }
    }
}
