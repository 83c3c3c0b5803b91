//! `cotenant compare`.

use std::path::PathBuf;

use cotenant_report::{Comparison, Page, Results, compare};

use super::{Failure, output};

/// Compare two results, metric by metric
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Results from `run --json` or `run -o`, or a log
    a: PathBuf,
    /// The same, from another run
    b: PathBuf,
    /// How far apart two figures may be, in percent of the larger
    #[arg(long, value_name = "PCT", default_value_t = Comparison::DEFAULT_TOLERANCE_PCT)]
    #[arg(value_parser = percentage, allow_hyphen_values = true)]
    tolerance: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write a page with charts, which works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    output::check_paths(&[&args.a, &args.b], &[args.html.as_deref()])?;
    let (a, b) = (Results::read(&args.a)?, Results::read(&args.b)?);
    for (path, results) in [(&args.a, &a), (&args.b, &b)] {
        results
            .warnings
            .iter()
            .for_each(|warning| output::warn(format_args!("{}: {warning}", path.display())));
    }
    let mut comparison = compare(&a, &b, args.tolerance);
    comparison.files = Some([&args.a, &args.b].map(|path| path.display().to_string()));
    if let Some(path) = &args.html {
        Page::of_comparison(&comparison, &a, &b).write(path).map_err(Failure::writing(path))?;
    }
    if args.json { output::print_json(&comparison) } else { output::print(&comparison) }?;
    if comparison.agrees { Ok(()) } else { Err(Failure::VERDICT) }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a percentage from 0 to 100, such as 5")
}
