//! `cotenant plan`.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use cotenant_core::{Nanos, Ratio};
use cotenant_report::{AtomicFile, printable};
use cotenant_scenario::quantity::{parse_nanos, parse_period};
use cotenant_scenario::{Document, Folder, Spec, to_text, to_text_moved};
use cotenant_study::plan::{Brief, Plan, Sketch, plan};
use indicatif::{ProgressBar, ProgressStyle};

use super::input::{self, Overrides};
use super::threads::Threads;
use super::{Failure, output};

const WITHOUT_A_FILE: &str = "Without a file (times are those alone on the whole card)";
const EXAMPLES: &str = "\
Examples:
  cotenant plan scenario.ron -o best.ron
  cotenant plan --device h100 --foreground 13ms --every 33ms --background 90ms";

/// Find the best way to share the card: doing nothing, stream priority, a partition, time slices or MPS
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A scenario file, `-` for standard input, or the name of an example (see `init --list`)
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath, required_unless_present = "SketchArgs")]
    file: Option<PathBuf>,
    /// Write the recommendation as a scenario
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write a page with the table and a timeline of each way
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many random seeds a way of sharing must pass with
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    /// The percentage of each tenant's jobs that may be late
    #[arg(long, value_name = "PCT", default_value_t = 0.0, value_parser = percentage)]
    allow_misses: f64,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    sketch: SketchArgs,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Debug, clap::Args)]
#[group(conflicts_with = "file", requires_all = ["foreground", "every", "background", "device"])]
#[command(next_help_heading = WITHOUT_A_FILE)]
struct SketchArgs {
    /// How long one foreground job takes, as in `13ms`
    #[arg(long, value_name = "TIME", value_parser = time)]
    foreground: Option<Nanos>,
    /// Its period or rate, as in `33ms` or `30fps`
    #[arg(long, value_name = "TIME", value_parser = period)]
    every: Option<Nanos>,
    /// Its deadline [default: the period]
    #[arg(long, value_name = "TIME", value_parser = period)]
    deadline: Option<Nanos>,
    /// How long one background job takes; another is always waiting
    #[arg(long, value_name = "TIME", value_parser = time)]
    background: Option<Nanos>,
    /// The length of the pieces that it can be cut into [default: it cannot be cut]
    #[arg(long, value_name = "TIME", value_parser = time)]
    piece: Option<Nanos>,
    /// The share of its speed alone that the background must keep
    #[arg(long, value_name = "PCT", value_parser = percentage)]
    floor: Option<f64>,
}

fn time(text: &str) -> Result<Nanos, String> {
    let time = parse_nanos(text).map_err(|error| error.to_string())?;
    if time.is_zero() { Err("it must be longer than zero".to_owned()) } else { Ok(time) }
}

fn period(text: &str) -> Result<Nanos, String> {
    parse_period(text).map_err(|error| error.to_string()).and_then(|period| time(&format!("{}ns", period.0)))
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("expected a percentage from 0 to 100")
}

pub fn run(args: Args) -> Result<(), Failure> {
    if args.overrides.policy.is_some() {
        return Err(Failure::Input("plan tries every policy; leave out --policy, or use `run`".to_owned()));
    }
    let mut document = args.document()?;
    args.overrides.apply(&mut document)?;
    let spec = document.validate()?;
    output::check_paths(
        &input::files(args.file.as_deref(), &document),
        &[args.output.as_deref(), args.html.as_deref()],
    )?;
    input::note_request_logs(&spec);
    let brief = Brief {
        seeds: args.seeds,
        allowed_misses: Ratio::from_f64(args.allow_misses / 100.0),
        states_bandwidth: (0..spec.tenants.len())
            .map(|tenant| document.states(tenant, "memory_pct"))
            .collect(),
    };
    args.threads.start()?;
    let style = ProgressStyle::with_template("planning: {pos} runs simulated");
    let counter =
        ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    let plan = plan(&spec, &brief, &|| counter.inc(1)).map_err(Failure::running(&document))?;
    counter.finish_and_clear();

    plan.warnings().iter().for_each(output::warn);
    args.write_files(&plan, &document)?;
    if args.json { output::print_json(&plan) } else { output::print(&plan) }?;
    plan.scenario().map(drop).ok_or(Failure::VERDICT)
}

impl Args {
    fn document(&self) -> Result<Document, Failure> {
        let SketchArgs { foreground, every, deadline, background, piece, floor } = self.sketch;
        match (&self.file, foreground, every, background) {
            (Some(file), ..) => input::open(file),
            (None, Some(foreground), Some(every), Some(background)) => {
                let sketch = Sketch { foreground, every, deadline, background, piece, floor_pct: floor };
                Ok(Document::parse(&sketch.scenario(), "<flags>", Folder::Disk(PathBuf::new()))?)
            }
            _ => Err(Failure::Input(
                "name a scenario, or give --foreground, --every, --background and --device".to_owned(),
            )),
        }
    }

    fn write_files(&self, plan: &Plan, document: &Document) -> Result<(), Failure> {
        if let Some(path) = &self.output {
            match scenario_text(plan, document, path)? {
                Some(text) => AtomicFile::write(path, text).map_err(Failure::writing(path))?,
                None => output::note(format_args!("{} is not written, since nothing works.", path.display())),
            }
        }
        let names_files =
            |spec: &Spec| spec.tenants.iter().any(|it| it.work_file.is_some() || it.arrivals_file.is_some());
        let is_example = matches!(document.folder(), Folder::Embedded(_));
        if self.output.is_some() && is_example && plan.scenario().is_some_and(names_files) {
            let example = document.name();
            output::warn(format_args!(
                "the scenario names files that `cotenant init --example {example}` writes"
            ));
        }
        if let Some(path) = &self.html {
            let html = plan.html(scenario_text(plan, document, path)?.as_deref())?;
            AtomicFile::write(path, html).map_err(Failure::writing(path))?;
        }
        Ok(())
    }
}

/// The recommended scenario under its advice, for a file at `path`.
fn scenario_text(plan: &Plan, document: &Document, path: &Path) -> Result<Option<String>, Failure> {
    let Some(spec) = plan.scenario() else { return Ok(None) };
    let text = match document.folder() {
        Folder::Disk(from) => to_text_moved(spec, from, output::folder_for(path)),
        Folder::Embedded(_) => to_text(spec),
    };
    Ok(Some(format!("// {}\n{}", printable(plan.advice()), text.map_err(Failure::writing(path))?)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Cli;

    /// Gives the lines of the plan for these tenants to the program's own parser, and returns them.
    fn parsed_lines(tenants: &str) -> String {
        let text =
            format!(r#"Scenario(device: "h100", duration: "1s", vram_budget: "9GB", tenants: [{tenants}])"#);
        let spec = cotenant_scenario::parse(&text, "test.ron", Path::new(".")).unwrap();
        let brief = Brief { seeds: 1, allowed_misses: Ratio::ZERO, states_bandwidth: vec![true; 2] };
        let text = plan(&spec, &brief, &|| ()).unwrap().to_string();
        let lines: Vec<_> = text.lines().filter(|line| line.starts_with("cotenant ")).collect();
        for line in &lines {
            Cli::try_parse_from(shlex::split(line).unwrap())
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
        lines.join("\n")
    }

    #[test]
    fn the_lines_for_mps_parse() {
        let lines = parsed_lines(
            r#"(name: "a", process: "a", arrivals: Every("33ms"), deadline: "24ms",
                work: Kernels([(blocks: 16, threads: 256, flops: 4e9, repeat: 30)])),
               (name: "b", process: "b", arrivals: Backlogged, minimum_background_progress_pct: 20, work: Timed(solo: "50ms", pieces: 1))"#,
        );
        assert!(
            lines.contains("serve --mps") && lines.contains("--sms") && !lines.contains("-pct"),
            "{lines}"
        );
    }

    #[test]
    fn the_lines_for_time_slices_parse() {
        let lines = parsed_lines(
            r#"(name: "-a 'b'", process: "a", priority: -1, pinned: true, vram: "1.5GB", arrivals: Every("30fps"),
                deadline: "15ms", work: Timed(solo: "12ms", pieces: 20)),
               (name: "$c", process: "c", may_evict: false, arrivals: Backlogged, minimum_background_progress_pct: 12.5,
                progress_window: "500ms", work: Timed(solo: "20ms", pieces: 40))"#,
        );
        assert!(lines.contains("--pinned") && lines.contains("-pct 12.5 --progress-window 500ms"), "{lines}");
    }
}
