//! A card's results with the scenarios that gave them. This is a stored format: fields are only ever added.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cotenant_scenario::{Document, Folder, Profile, Spec, TenantSpec};
use serde::{Deserialize, Serialize};

use super::Case;
use super::reading::Reading;

const FORMAT: &str = "cotenant-validation";
const VERSION: u32 = 1;
const MAX_FILE: cotenant_core::Bytes = cotenant_core::Bytes::mib(64);

const BUILT_IN: &[(&str, &str)] = &[
    ("h200", include_str!("saved/h200.json")),
    ("h100", include_str!("saved/h100.json")),
    ("rtx3070-laptop", include_str!("saved/rtx3070-laptop.json")),
    ("a6000", include_str!("saved/a6000.json")),
];

/// A card's results, with the scenarios that gave them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    format: String,
    version: u32,
    /// The name that the driver gives the card.
    pub(super) card: String,
    /// Who measured, and how.
    pub(super) origin: String,
    /// The built-in name or the path of the profile that the results were first compared with.
    device: String,
    /// That profile, if it is not built in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
    /// The noise of results that were not repeated, as their source gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stated_noise_pct: Option<f64>,
    pub(super) cases: Vec<SavedCase>,
    /// Where the scenarios' paths start.
    #[serde(skip)]
    directory: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedCase {
    pub name: String,
    pub group: String,
    /// Whether the profile or the model was made to match this result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fitted: bool,
    scenario: String,
    /// Why the card cannot run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// How the backend broke on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    #[serde(default)]
    pub runs: Vec<Vec<Reading>>,
}

/// Why saved results cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum SavedError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not a file of results from `cotenant validate`")]
    Foreign,
    #[error("it has format version {0}, and this release reads up to {VERSION}; use a newer cotenant")]
    Newer(u32),
    #[error("{0}; it should be a file from `cotenant validate`, unchanged")]
    Damaged(#[from] serde_json::Error),
    #[error("its `stated_noise_pct` is not between 0 and 100")]
    Noise,
    #[error("its profile cannot be used: {0}; name one with --device")]
    Profile(String),
    #[error("case {case:?}: {reason}")]
    Case { case: String, reason: String },
}

impl Saved {
    /// An empty record of `cases` on `card`, to be compared with `profile`, which `device` names.
    /// Each case comes with its scenario's text, whose paths start where the record will be stored.
    pub fn new<'a>(
        card: &str,
        origin: String,
        (device, profile): (&str, &Profile),
        cases: impl Iterator<Item = (&'a Case, String)>,
    ) -> Self {
        let record = |(case, scenario): (&Case, String)| SavedCase {
            name: case.name.clone(),
            group: case.group.clone(),
            scenario,
            ..SavedCase::default()
        };
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            card: card.to_owned(),
            origin,
            device: device.to_owned(),
            profile: (!Profile::BUILT_IN.contains(&device)).then(|| profile.to_ron()),
            stated_noise_pct: None,
            cases: cases.map(record).collect(),
            directory: PathBuf::new(),
        }
    }

    /// The name that the driver gives the card.
    pub fn card(&self) -> &str {
        &self.card
    }

    /// The names of the results that come with cotenant.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// The results of that name that come with cotenant.
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Self::from_json(text).expect("the built-in results are valid"))
    }

    /// The results in the file at `path`.
    pub fn read(path: &Path) -> Result<Self, SavedError> {
        let text = cotenant_scenario::text::read_from(std::fs::File::open(path)?, MAX_FILE)?;
        let directory = path.parent().unwrap_or(path).to_owned();
        Ok(Self { directory, ..Self::from_json(&text)? })
    }

    pub(super) fn from_json(text: &str) -> Result<Self, SavedError> {
        #[derive(Deserialize)]
        struct Label {
            format: Option<String>,
            #[serde(default)]
            version: u32,
        }
        if !text.trim_start().starts_with('{') {
            return Err(SavedError::Foreign);
        }
        match serde_json::from_str::<Label>(text)? {
            label if label.format.as_deref() != Some(FORMAT) => Err(SavedError::Foreign),
            label if label.version > VERSION => Err(SavedError::Newer(label.version)),
            _ => serde_json::from_str::<Self>(text)?.checked(),
        }
    }

    fn checked(self) -> Result<Self, SavedError> {
        let impossible = |reading: &Reading| {
            let times = [reading.solo_ms, reading.mean_ms, reading.p99_ms];
            times.iter().chain([&reading.progress_pct]).flatten().any(|&figure| figure < 0.0)
        };
        match self.cases.iter().find(|case| case.runs.iter().flatten().any(impossible)) {
            Some(case) => Err(case.error("a measured figure is negative")),
            None if self.stated_noise_pct.is_some_and(|pct| !(0.0..=100.0).contains(&pct)) => {
                Err(SavedError::Noise)
            }
            None => Ok(self),
        }
    }

    /// The file's text, with a line for each case.
    pub fn to_json(&self) -> String {
        let line = |case| serde_json::to_string(case).expect("a case is plain data");
        let cases: Vec<_> = self.cases.iter().map(line).collect();
        let head =
            serde_json::to_string(&Self { cases: Vec::new(), ..self.clone() }).expect("it is plain data");
        format!("{}\n{}\n]}}\n", head.trim_end_matches("]}"), cases.join(",\n"))
    }

    /// The profile that the results were first compared with, and its name. A built-in one is today's.
    pub fn profile(&self) -> Result<(String, Arc<Profile>), SavedError> {
        let profile = match &self.profile {
            Some(text) => {
                Profile::from_ron(text).map_err(|error| SavedError::Profile(error.to_string()))?.into()
            }
            None => Profile::built_in(&self.device)
                .ok_or_else(|| SavedError::Profile(format!("{:?} is not built in", self.device)))?
                .into(),
        };
        Ok((self.device.clone(), profile))
    }

    /// Its cases, on the card of `profile`. Files that are not beside the results are looked for in `fallback`.
    pub fn cases(&self, profile: &Arc<Profile>, fallback: Option<&Folder>) -> Result<Vec<Case>, SavedError> {
        let case = |record: &SavedCase| {
            let spec = record.spec(Folder::Disk(self.directory.clone()));
            let spec =
                spec.or_else(|error| fallback.and_then(|it| record.spec(it.clone()).ok()).ok_or(error))?;
            let spec = Spec { profile: Arc::clone(profile), ..spec };
            Ok(Case { name: record.name.clone(), group: record.group.clone(), spec })
        };
        self.cases.iter().map(case).collect()
    }
}

impl SavedCase {
    fn spec(&self, folder: Folder) -> Result<Spec, SavedError> {
        let read = Document::parse(&self.scenario, &self.name, folder).and_then(|mut document| {
            // The caller brings the profile, and the one that the text names may be long gone.
            document.set_device(Profile::BUILT_IN[0])?;
            document.validate_for_any_card()
        });
        let mut spec = read.map_err(|error| self.error(&format!("its scenario cannot be read:\n{error}")))?;
        // A record leaves out `pieces` only where the card ran one.
        spec.tenants.iter_mut().for_each(TenantSpec::join_guessed_pieces);
        Ok(spec)
    }

    fn error(&self, reason: &str) -> SavedError {
        SavedError::Case { case: self.name.clone(), reason: reason.to_owned() }
    }
}
