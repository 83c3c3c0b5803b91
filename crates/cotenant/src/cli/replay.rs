//! `cotenant replay`.

use std::path::PathBuf;

use cotenant_report::{LogReader, replay};

use super::{Failure, output};

/// Feed a log's events to the scheduler, and report the first command that differs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A log from `run --log` or `serve --log`
    log: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let outcome = replay(LogReader::open(&args.log)?)?;
    if args.json { output::print_json(&outcome) } else { output::print(&outcome) }?;
    if outcome.identical() { Ok(()) } else { Err(Failure::VERDICT) }
}
