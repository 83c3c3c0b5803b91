//! The scenario format, from text to a spec and back.

mod arrivals;
mod cards;
mod errors;
mod files;
mod forms;
mod requests;
mod settings;

use cotenant_scenario::{Document, Folder, ScenarioError, Spec};

/// Uses every field and every inline form.
const EVERYTHING: &str = include_str!("everything.ron");

const TWO_TENANTS: &str = r#"Scenario(
    device: "rtx3070-laptop",
    duration: "30s",
    tenants: [
        (name: "detector", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "13ms", pieces: 100)),
        (name: "vlm", arrivals: Backlogged, work: Timed(solo: "90ms", pieces: 180)),
    ],
)
"#;

fn document(text: &str) -> Result<Document, ScenarioError> {
    Document::parse(text, "test.ron", Folder::Disk("".into()))
}

fn parse(text: &str) -> Result<Spec, ScenarioError> {
    document(text)?.validate()
}

/// `TWO_TENANTS` with the first `from` replaced.
#[track_caller]
fn edited(from: &str, to: &str) -> String {
    assert!(TWO_TENANTS.contains(from), "{from}");
    TWO_TENANTS.replacen(from, to, 1)
}

fn with(settings: &[&str]) -> Result<Spec, ScenarioError> {
    let mut document = document(TWO_TENANTS)?;
    settings.iter().try_for_each(|setting| document.set(setting))?;
    document.validate()
}
