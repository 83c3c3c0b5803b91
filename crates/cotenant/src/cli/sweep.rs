//! `cotenant sweep`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cotenant_report::AtomicFile;
use cotenant_study::sweep::{Axis, Format, Summary, Sweep, SweepError};

use super::input::{self, ScenarioArgs};
use super::threads::Threads;
use super::{Failure, output, pipes};

const EXAMPLES: &str = "\
Examples:
  cotenant sweep detector --vary policy=Native,Priority,Sliced --vary vlm.work.pieces=1..256:x2
  cotenant sweep detector-poisson --vary detector.deadline=15ms..45ms:5ms --seeds 10 -o sweep.csv";

/// Simulate a scenario over ranges of its values and over seeds, to CSV or JSON
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A path as for --set, and a list of values and ranges (FROM..TO[:STEP or :xFACTOR]); may be repeated
    #[arg(long, value_name = "PATH=VALUES")]
    vary: Vec<Axis>,
    /// Run each combination with this many seeds, counting up from the scenario's
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// Write to this file instead of standard output; as JSON if it ends in .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write each run's full results as JSON instead of CSV
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    scenario: ScenarioArgs,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let document = args.scenario.document()?;
    args.threads.start()?;
    let sweep = Sweep::new(document.clone(), args.vary, args.seeds).map_err(|error| match error {
        SweepError::Scenario(error) => Failure::Scenario(error),
        other => Failure::Input(other.to_string()),
    })?;
    let path = args.output.as_deref().unwrap_or(Path::new("-"));
    // This also opens what the scenario names, which is an input even if every run puts another file in its place.
    document.validate_for_any_card().iter().for_each(input::note_request_logs);
    output::check_paths(&input::files(Some(&args.scenario.file), &document), &[Some(path)])?;
    let named_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let format = if args.json || named_json { Format::Json } else { Format::Csv };

    let bar = output::progress_bar(sweep.runs() as u64, "sweeping");
    let mut file = AtomicFile::create(path).map_err(Failure::writing(path))?;
    let sink = BufWriter::new(AboveBar(&bar, &mut file));
    let summary = pipes::until_closed(&[path], false, || sweep.write(format, sink, || bar.inc(1)));
    bar.finish_and_clear();
    let Summary { impossible, first_reason, warnings } = summary.map_err(Failure::writing(path))?;
    if let Some(reason) = first_reason.as_ref().filter(|_| impossible == sweep.runs()) {
        return Err(Failure::Input(format!("the card can do none of the runs: {reason}")));
    }
    file.commit().map_err(Failure::writing(path))?;
    warnings.iter().for_each(output::warn);
    if let Some(reason) = first_reason {
        output::warn(format_args!(
            "the card cannot do {impossible} of the {} runs; the first: {reason}",
            sweep.runs()
        ));
    }
    Ok(())
}

/// An output that is written while the bar is out of its way, since both may be on one terminal.
struct AboveBar<'a>(&'a indicatif::ProgressBar, &'a mut AtomicFile);

impl Write for AboveBar<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| self.1.write_all(bytes).and_then(|()| self.1.flush())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
