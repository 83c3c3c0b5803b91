//! The scenarios of `scenarios/`, built in.

use cotenant_scenario::{Document, Folder, ScenarioError};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../scenarios/", $name)))),*]
    };
}

const SCENARIOS: &[(&str, &str)] = embedded![
    "detector.ron",
    "detector-poisson.ron",
    "detector-uncut.ron",
    "detector-quarter.ron",
    "detector-half.ron",
    "detector-small-partition.ron",
    "gate-m3.ron",
    "gate-m3-floor.ron",
    "gate-m3-uncut.ron",
    "desktop.ron",
    "desktop-ungoverned.ron",
    "services.ron",
    "tiles-matmul.ron",
    "tiles-attention.ron",
    "tiles-sparse.ron",
    "tiles-large.ron",
    "real-models.ron",
    "chat.ron",
    "rtx3070-compute.ron",
    "rtx3070-compute-10-sms.ron",
    "rtx3070-compute-beside-copy.ron",
    "rtx3070-one-block.ron",
    "rtx3070-one-block-pair.ron",
    "rtx3070-copy.ron",
    "rtx3070-copy-beside-copies.ron",
];

/// The files that those scenarios name, by the paths that they use.
const WORKLOADS: &[(&str, &str)] = embedded!["workloads/llm-prefill.ron", "workloads/resnet50-b16.ron",];

/// A built-in scenario.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Example {
    pub name: &'static str,
    pub text: &'static str,
}

impl Example {
    /// The files that the examples name.
    pub const FOLDER: Folder = Folder::Embedded(WORKLOADS);

    pub fn all() -> impl Iterator<Item = Self> {
        SCENARIOS.iter().map(|&(file, text)| Self { name: file.trim_end_matches(".ron"), text })
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|example| example.name == name)
    }

    /// The first line of its opening comment.
    pub fn summary(self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("// ")
    }

    /// The files that it names, as paths and texts.
    pub fn workloads(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        WORKLOADS.iter().copied().filter(move |(path, _)| self.text.contains(path))
    }

    pub fn document(self) -> Result<Document, ScenarioError> {
        Document::parse(self.text, self.name, Self::FOLDER)
    }
}
