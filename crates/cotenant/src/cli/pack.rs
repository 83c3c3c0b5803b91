//! `cotenant pack`.

use std::path::{Path, PathBuf};

use cotenant_core::Ratio;
use cotenant_report::AtomicFile;
use cotenant_scenario::{Document, Folder, to_text, to_text_moved};
use cotenant_study::margin::MARGIN;
use cotenant_study::pack::{Brief, Packing, STEPS_PER_TENANT, pack};

use super::input::{self, ScenarioArgs};
use super::threads::Threads;
use super::{Failure, output, plan};

/// Spread a scenario's tenants over as few cards as keep their deadlines and floors
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Write each card's scenario into this folder, as card-1.ron and so on
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write a page with each card's load and limit
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many random seeds each card must pass with
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    /// The percentage of each tenant's jobs that may be late
    #[arg(long, value_name = "PCT", default_value_t = 0.0, value_parser = plan::percentage)]
    allow_misses: f64,
    /// The percentage that tenants who share a card must have to spare, for the simulator's error
    #[arg(long, value_name = "PCT", default_value_t = MARGIN.as_f64() * 100.0, value_parser = plan::percentage)]
    margin: f64,
    /// Share a card only if it would still hold with all work longer by the margin
    #[arg(long)]
    strict_margin: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    scenario: ScenarioArgs,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let document = args.scenario.document()?;
    // Its partitions need not fit one card together.
    let spec = document.validate_for_any_card()?;
    let inputs = input::files(Some(&args.scenario.file), &document);
    if let Some(folder) = &args.output {
        std::fs::create_dir_all(folder).map_err(Failure::writing(folder))?;
    }
    let first_card = args.output.as_deref().map(|folder| card_file(folder, 1));
    output::check_paths(&inputs, &[args.html.as_deref(), first_card.as_deref()])?;
    input::note_request_logs(&spec);
    args.threads.start()?;

    let [allowed_misses, margin] = [args.allow_misses, args.margin].map(|pct| Ratio::from_f64(pct / 100.0));
    let brief = Brief { seeds: args.seeds, allowed_misses, margin, is_strict: args.strict_margin };
    let bar = output::progress_bar(spec.tenants.len() as u64 * STEPS_PER_TENANT, "packing");
    let packing = pack(&spec, brief, &|steps| bar.inc(steps)).map_err(Failure::running(&document))?;
    bar.finish_and_clear();

    packing.warnings().iter().for_each(output::warn);
    if args.json { output::print_json(&packing) } else { output::print(&packing) }?;
    if let Some(folder) = &args.output {
        let files: Vec<_> =
            (1..).zip(packing.scenarios()).map(|(number, _)| card_file(folder, number)).collect();
        let outputs: Vec<_> =
            files.iter().map(|it| Some(it.as_path())).chain([args.html.as_deref()]).collect();
        output::check_paths(&inputs, &outputs)?;
        write_cards(&packing, &document, folder)?;
    }
    if let Some(path) = &args.html {
        packing.page().write(path).map_err(Failure::writing(path))?;
    }
    if packing.works() { Ok(()) } else { Err(Failure::VERDICT) }
}

fn card_file(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("card-{number}.ron"))
}

fn write_cards(packing: &Packing, document: &Document, folder: &Path) -> Result<(), Failure> {
    for (number, spec) in (1..).zip(packing.scenarios()) {
        let path = card_file(folder, number);
        let text = match document.folder() {
            Folder::Disk(from) => to_text_moved(spec, from, folder),
            Folder::Embedded(_) => to_text(spec),
        };
        AtomicFile::write(&path, text.map_err(Failure::writing(&path))?).map_err(Failure::writing(&path))?;
    }
    let stale = card_file(folder, packing.scenarios().count() + 1);
    if stale.exists() {
        output::warn(format_args!(
            "{} and any after it are not part of this packing; remove them",
            stale.display()
        ));
    }
    Ok(())
}
