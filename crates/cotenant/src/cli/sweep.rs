//! `cotenant sweep`.

use std::io::{self, BufWriter, ErrorKind};
use std::path::PathBuf;

use cotenant_report::AtomicFile;
use cotenant_study::sweep::{Axis, Format, Summary, Sweep, SweepError};

use super::input::ScenarioArgs;
use super::threads::Threads;
use super::{Failure, output};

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
    /// Run each combination with this many seeds, from the scenario's own on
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
    output::check_paths(&[&args.scenario.file], &[args.output.as_deref()])?;
    args.threads.start()?;
    let sweep = Sweep::new(document, args.vary, args.seeds).map_err(|error| match error {
        SweepError::Scenario(error) => Failure::Scenario(error),
        other => Failure::Input(other.to_string()),
    })?;
    let named_json = args
        .output
        .as_ref()
        .and_then(|path| path.extension())
        .is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let format = if args.json || named_json { Format::Json } else { Format::Csv };

    let bar = output::progress_bar(sweep.runs() as u64, "sweeping");
    let summary = match &args.output {
        Some(path) => {
            let mut file = AtomicFile::create(path).map_err(Failure::writing(path))?;
            let summary = sweep.write(format, &mut file, || bar.inc(1));
            let summary = any_possible(summary.map_err(Failure::writing(path))?, &sweep)?;
            file.commit().map_err(Failure::writing(path))?;
            summary
        }
        None => match sweep.write(format, BufWriter::new(AboveBar(&bar)), || bar.inc(1)) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Summary::default(),
            other => {
                other.map_err(|cause| Failure::Input(format!("cannot write to standard output: {cause}")))?
            }
        },
    };
    bar.finish_and_clear();

    let Summary { impossible, first_reason, warnings } = any_possible(summary, &sweep)?;
    warnings.iter().for_each(output::warn);
    if let Some(reason) = first_reason {
        output::warn(format_args!(
            "the card cannot do {impossible} of the {} runs; the first: {reason}",
            sweep.runs()
        ));
    }
    Ok(())
}

fn any_possible(summary: Summary, sweep: &Sweep) -> Result<Summary, Failure> {
    match &summary.first_reason {
        Some(reason) if summary.impossible == sweep.runs() => {
            Err(Failure::Input(format!("the card can do none of the runs: {reason}")))
        }
        _ => Ok(summary),
    }
}

/// Standard output, written while the bar is out of its way.
struct AboveBar<'a>(&'a indicatif::ProgressBar);

impl io::Write for AboveBar<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.suspend(|| io::stdout().flush())
    }
}
