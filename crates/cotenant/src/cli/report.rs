//! `cotenant report`.

use std::path::PathBuf;

use cotenant_report::LogReader;

use super::exports::Exports;
use super::{Failure, output};

/// Give the results of a stored log, and check that the scheduler kept its promises
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A log from `run --log` or `serve --log`
    log: PathBuf,
    #[command(flatten)]
    exports: Exports,
}

pub fn run(args: Args) -> Result<(), Failure> {
    output::check_paths(&[&args.log], &args.exports.paths())?;
    let log = LogReader::open(&args.log)?;
    let mut readers = args.exports.start(log.header())?;
    let end = log.feed(&mut readers)?;
    readers.finish(&end.ending, |results| results.warnings.extend(end.warning()))
}
