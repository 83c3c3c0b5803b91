//! The library's front door.

use std::path::Path;

use cotenant_report::Tally;
use cotenant_scenario::{Document, Folder, Spec};
use cotenant_study::expect;
use cotenant_study::run::Run;

use crate::examples::Example;
use crate::{Backend, Error, Results};

/// A card, its tenants and how they share it. `docs/reference/scenarios.md` describes the format.
///
/// Loading finds every mistake but a partition or a kernel that the card cannot hold, which depends on the
/// backend and is found by [`run`](Self::run).
#[derive(Clone, Debug)]
pub struct Scenario {
    document: Document,
    spec: Spec,
}

impl Scenario {
    /// Reads the scenario file at `path`, and the files that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::checked(Document::open(path.as_ref())?)
    }

    /// Reads a scenario from its text. Its paths are relative to the working directory.
    ///
    /// ```
    /// let error = cotenant::Scenario::parse(r#"Scenario(device: "h100", duration: "30")"#).unwrap_err();
    /// assert!(error.to_string().contains(r#""30" has no unit"#));
    /// ```
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::checked(Document::parse(text, "<text>", Folder::Disk("".into()))?)
    }

    /// One of the built-in examples, such as `detector`.
    pub fn example(name: &str) -> Result<Self, Error> {
        let example = Example::named(name).ok_or_else(|| Error::UnknownExample(name.to_owned()))?;
        Self::checked(example.document()?)
    }

    /// This scenario with some values changed, each written as for `cotenant run --set`:
    /// `policy=Native`, `detector.deadline=20ms`, `vlm.work.pieces=90`.
    pub fn with(&self, settings: &[&str]) -> Result<Self, Error> {
        let mut document = self.document.clone();
        settings.iter().try_for_each(|setting| document.set(setting))?;
        Self::checked(document)
    }

    /// Runs it to its end. On a real card that takes the scenario's `duration`.
    pub fn run(&self, backend: Backend) -> Result<Results, Error> {
        let failed = |error| Error::of_backend(error, &self.document);
        let (spec, mut gpu) = backend.open(&self.document)?;
        let run = Run::prepare(&spec, backend.name(), &mut *gpu).map_err(failed)?;
        let mut tally = Tally::new(run.header());
        let ending = run.drive(&mut *gpu, &mut tally).map_err(failed)?;
        Ok(expect::judged(&spec, tally.finish(&ending)))
    }

    /// A sentence for each of the scenario's `expect` limits that `results` break.
    ///
    /// ```
    /// use cotenant::{Backend, Scenario};
    ///
    /// let scenario = Scenario::example("detector")?.with(&["duration=1s", "detector.expect.max_p99=10ms"])?;
    /// let results = scenario.run(Backend::Sim)?;
    /// assert_eq!(scenario.unmet_expectations(&results).len(), 1);
    /// # Ok::<(), cotenant::Error>(())
    /// ```
    pub fn unmet_expectations(&self, results: &Results) -> Vec<String> {
        expect::unmet(&self.spec, results)
    }

    fn checked(document: Document) -> Result<Self, Error> {
        Ok(Self { spec: document.validate_for_any_card()?, document })
    }
}
