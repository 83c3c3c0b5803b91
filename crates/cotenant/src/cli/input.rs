//! The arguments of every command that takes a scenario.

use std::path::{Path, PathBuf};

use clap::{ValueEnum, ValueHint};
use cotenant_scenario::{Document, Folder, Spec, suggest};

use super::{Failure, output};
use crate::examples::Example;

#[derive(Debug, clap::Args)]
pub struct ScenarioArgs {
    /// A scenario file, `-` for standard input, or the name of an example (see `init --list`)
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Debug, clap::Args)]
pub struct Overrides {
    /// Share the card this way instead
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    pub policy: Option<PolicyName>,
    /// Use this card instead: its name (see `devices`), its figures or a profile file
    #[arg(long, help_heading = HEADING)]
    pub device: Option<String>,
    /// Use this seed instead
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub seed: Option<u64>,
    /// Run for this long instead, as in `10s` or `1h`
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = HEADING)]
    pub duration: Option<String>,
    /// Change any value, as in `detector.deadline=20ms` or `vlm.work.pieces=90`; may be repeated
    #[arg(long = "set", value_name = "PATH=VALUE", help_heading = HEADING)]
    pub settings: Vec<String>,
}

const HEADING: &str = "Changes to the scenario";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum PolicyName {
    /// Plain CUDA streams, with no scheduler
    Native,
    /// Stream priorities only
    Priority,
    /// Time slices that keep deadlines and floors
    Sliced,
}

impl ScenarioArgs {
    /// The scenario with every change made, not yet validated.
    pub fn document(&self) -> Result<Document, Failure> {
        let mut document = open(&self.file)?;
        self.overrides.apply(&mut document)?;
        Ok(document)
    }
}

impl Overrides {
    pub fn apply(&self, document: &mut Document) -> Result<(), Failure> {
        if !self.settings.is_empty() || self.device.is_some() {
            // A file that the scenario names is still its input if a change puts another in its place.
            let _ = document.validate_for_any_card();
        }
        let flags = [
            self.policy.map(|policy| format!("policy={policy:?}")),
            self.seed.map(|seed| format!("seed={seed}")),
            self.duration.as_ref().map(|duration| format!("duration={duration}")),
        ];
        for setting in self.settings.iter().chain(flags.iter().flatten()) {
            document.set(setting)?;
        }
        Ok(self.device.as_ref().map_or(Ok(()), |device| document.set_device(device))?)
    }
}

/// Says which column and unit each request log was read by.
pub fn note_request_logs(spec: &Spec) {
    spec.request_log_notes().iter().for_each(|note| output::note(format_args!("note: {note}")));
}

/// The files that no output may replace: the scenario's own, and those that validating it has opened.
pub fn files(file: Option<&Path>, document: &Document) -> Vec<PathBuf> {
    file.map(Path::to_owned).into_iter().chain(document.files_read()).collect()
}

/// The scenario in a file or on standard input, or the example of that name if there is no such file.
pub fn open(file: &Path) -> Result<Document, Failure> {
    let name = &*file.to_string_lossy();
    Ok(match Example::named(name) {
        Some(example) if !file.is_file() => example.document()?,
        _ if name == "-" || name == "/dev/stdin" => {
            Document::read(std::io::stdin().lock(), "<stdin>", Folder::Disk(PathBuf::new()))?
        }
        _ if !name.contains(['/', '.']) && !file.exists() => {
            let names: Vec<_> = Example::all().map(|example| example.name).collect();
            let remedy = suggest(name, &names);
            return Err(Failure::Input(format!("there is no file or example named {name:?}; {remedy}")));
        }
        _ => Document::open(file)?,
    })
}
