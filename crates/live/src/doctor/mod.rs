//! What works on this machine, and how to get the rest.

mod cuda;
mod facts;
mod findings;

use std::fmt;
use std::path::Path;

use serde::Serialize;

use self::facts::Facts;
use self::findings::{Finding, State};

/// What was found, and what follows from it. `Display` gives a verdict and two lists.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    version: u32,
    has_card: bool,
    /// The parts of the machine.
    checks: Vec<Finding>,
    /// What cotenant can do with them.
    features: Vec<Finding>,
}

/// Examines the card that nvidia-smi numbers `gpu`, and the daemon at `socket` or the default.
/// This makes no context and starts no server.
pub fn diagnose(gpu: u32, socket: Option<&Path>) -> Diagnosis {
    Diagnosis::of(&Facts::gather(gpu, socket))
}

impl Diagnosis {
    fn of(facts: &Facts) -> Self {
        let (checks, features) = (findings::checks(facts), findings::features(facts));
        Self { version: 1, has_card: facts.card.is_ok(), checks, features }
    }

    /// Whether CUDA can use the card.
    pub fn has_card(&self) -> bool {
        self.has_card
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lacking: Vec<_> =
            self.features.iter().filter(|it| it.state != State::Yes).map(|it| it.name).collect();
        match (self.has_card, lacking.is_empty()) {
            (false, _) => writeln!(f, "There is no usable card, so only prediction works here.")?,
            (true, true) => writeln!(f, "Every feature works here.")?,
            (true, false) => writeln!(f, "The card is usable. Missing or limited: {}.", lacking.join(", "))?,
        }
        for (title, findings) in [("This machine", &self.checks), ("Features", &self.features)] {
            writeln!(f, "\n{title}")?;
            for Finding { name, state, detail, remedy } in findings {
                let state = format!("{state:?}").to_lowercase();
                writeln!(f, "  {name:<14} {state:<7} {}", detail.replace(char::is_control, " "))?;
                remedy.iter().try_for_each(|it| {
                    writeln!(f, "  {:<22} To get it: {}.", "", it.replace(char::is_control, " "))
                })?;
            }
        }
        Ok(())
    }
}
