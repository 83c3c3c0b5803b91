//! `cotenant check`.

use cotenant_study::check::check;
use cotenant_study::guess;

use super::input::{self, ScenarioArgs};
use super::{Failure, output};

/// Say whether a scenario's deadlines, floors and VRAM can all hold, and what to change if not
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// Print JSON instead of words
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let document = args.scenario.document()?;
    let spec = document.validate()?;
    input::note_request_logs(&spec);
    let mut assessment = check(&spec).map_err(Failure::running(&document))?;
    assessment.warnings.extend(guess::warning(&spec, assessment.holds, |it| Some(check(it).ok()?.holds)));
    assessment.warnings.iter().for_each(output::warn);
    if args.json { output::print_json(&assessment) } else { output::print(&assessment) }?;
    if assessment.holds { Ok(()) } else { Err(Failure::VERDICT) }
}
