//! What `run` and `report` make of a stream of steps: results, files and an exit code.

use std::path::{Path, PathBuf};

use cotenant_core::{Ending, Header, Observer, Step};
use cotenant_report::{AtomicFile, Checker, Results, Tally};

use super::{Failure, output};

#[derive(Debug, clap::Args)]
pub struct Exports {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also save the results as JSON, for `compare`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The observers that the options ask for.
pub struct Readers<'a> {
    exports: &'a Exports,
    tally: Tally,
    checker: Checker,
}

impl Exports {
    pub fn check_paths(&self, input: &Path, log: Option<&Path>) -> Result<(), Failure> {
        output::check_paths(&[input], &[self.output.as_deref(), log])
    }

    pub fn start(&self, header: &Header) -> Result<Readers<'_>, Failure> {
        Ok(Readers { exports: self, tally: Tally::new(header), checker: Checker::new(header) })
    }
}

impl Observer for Readers<'_> {
    fn step(&mut self, step: &Step) {
        self.tally.step(step);
        self.checker.step(step);
    }
}

impl Readers<'_> {
    /// Prints and saves the results, then fails on a broken promise or an expectation that `unmet` finds.
    pub fn finish(
        self,
        ending: &Ending,
        warning: Option<String>,
        unmet: impl FnOnce(&Results) -> Vec<String>,
    ) -> Result<(), Failure> {
        let mut results = self.tally.finish(ending);
        results.warnings.extend(warning);
        results.warnings.iter().for_each(output::warn);
        let printed =
            if self.exports.json { output::print(results.to_json()) } else { output::print(&results) };
        if let Some(path) = &self.exports.output {
            AtomicFile::write(path, results.to_json() + "\n").map_err(Failure::writing(path))?;
        }
        printed?;
        let broken = self.checker.finish(ending).into_iter().map(|violation| format!("promise: {violation}"));
        let unmet = unmet(&results).into_iter().map(|sentence| format!("expectation not met: {sentence}"));
        let failures: Vec<String> = broken.chain(unmet).collect();
        failures.iter().for_each(output::note);
        if failures.is_empty() { Ok(()) } else { Err(Failure::VERDICT) }
    }
}
