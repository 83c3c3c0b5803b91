//! One suite of checks for every [`Gpu`]: the simulator, a real card, and the CUDA backend and the daemon over a stub driver.

mod conformance;
mod programs;
mod rig;
mod sharing;
mod timing;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use cotenant_core::Gpu;
use cotenant_scenario::Profile;
use cotenant_sim::Simulator;
pub use rig::Subject;
use rig::{Rig, Seen, Stop};
use serde::{Deserialize, Serialize};

/// The simulator, as a [`Subject`].
pub struct Simulated {
    profile: Arc<Profile>,
    simulator: Option<Simulator>,
}

impl Simulated {
    /// A simulated card with that profile.
    pub fn new(profile: Arc<Profile>) -> Self {
        Self { profile, simulator: None }
    }
}

impl Subject for Simulated {
    fn backend(&self) -> &'static str {
        "sim"
    }

    fn layout(&self) -> &Profile {
        &self.profile
    }

    fn fresh(&mut self) -> &mut dyn Gpu {
        self.simulator.insert(Simulator::new(self.profile.clone(), 1, &[]))
    }

    fn runs_programs(&self) -> bool {
        true
    }
}

/// A check, with a name that starts with its group's.
#[derive(Clone, Copy)]
pub struct Check {
    /// As in `conformance/order`.
    pub name: &'static str,
    run: fn(&mut Rig) -> Seen,
}

/// Every check. Those in `conformance` and `programs` set no upper limit on any time, so a slow host cannot fail them.
pub fn checks() -> impl Iterator<Item = Check> {
    [conformance::CHECKS, programs::CHECKS, timing::CHECKS, sharing::CHECKS]
        .into_iter()
        .flatten()
        .map(|&(name, run)| Check { name, run })
}

impl Check {
    /// Runs it. The results and logs of the scenarios that it runs go into `folder`.
    pub fn run(self, subject: &mut dyn Subject, folder: Option<&Path>) -> Finding {
        let (outcome, detail) = match (self.run)(&mut Rig { subject, folder }) {
            Ok(seen) => (Outcome::Passed, seen),
            Err(Stop::Failed(why)) => (Outcome::Failed, why),
            Err(Stop::Skipped(why)) => (Outcome::Skipped, why.into()),
        };
        Finding { check: self.name.into(), outcome, detail }
    }
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It held.
    Passed,
    /// It did not.
    Failed,
    /// It does not apply to this card.
    Skipped,
}

/// What came of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The check's name.
    pub check: String,
    /// How it ended.
    pub outcome: Outcome,
    /// What was seen.
    pub detail: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::Skipped => "skipped",
        };
        write!(f, "{mark:7} {:27} {}", self.check, cotenant_report::printable(&self.detail))
    }
}

/// What came of a run of the suite, as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// `sim` or `cuda`.
    pub backend: String,
    /// The card's name.
    pub device: String,
    /// In the order run.
    pub findings: Vec<Finding>,
}

impl Report {
    /// One with no findings yet.
    pub fn new(subject: &dyn Subject) -> Self {
        Self {
            version: 1,
            backend: subject.backend().into(),
            device: subject.layout().name.clone(),
            findings: Vec::new(),
        }
    }

    /// How many checks ended so.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.findings.iter().filter(|finding| finding.outcome == outcome).count()
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::{Card, Command, Event, Findings, GpuError, Nanos, Setup};

    use super::*;

    fn failures(subject: &mut dyn Subject, group: &str) -> Vec<String> {
        let findings =
            checks().filter(|check| check.name.starts_with(group)).map(|check| check.run(subject, None));
        findings
            .filter(|finding| finding.outcome == Outcome::Failed)
            .map(|finding| finding.to_string())
            .collect()
    }

    fn simulated(card: &str) -> Simulated {
        Simulated::new(Arc::new(Profile::built_in(card).unwrap()))
    }

    #[test]
    fn every_simulated_card_passes() {
        for card in Profile::BUILT_IN {
            assert_eq!(failures(&mut simulated(card), ""), [""; 0], "on {card}");
        }
    }

    #[test]
    fn small_cards_pass() {
        for (like, gpcs, gb_s) in
            [("a6000", vec![8], 60.0), ("a6000", vec![8, 8], 180.0), ("rtx5080", vec![10, 10], 300.0)]
        {
            let mut card = Profile::built_in(like).unwrap();
            *card.gpcs = gpcs;
            *card.bandwidth.gb_s_by_sms = vec![(4, 0.8 * gb_s), (8, gb_s)];
            *card.memory.total = cotenant_core::Bytes::gib(2);
            assert_eq!(failures(&mut Simulated::new(card.into()), ""), [""; 0], "at {gb_s} GB/s");
        }
    }

    /// A simulator that is told something other than what the suite said.
    struct Misheard(Simulated, Bug);

    type Bug = fn(&mut Command);

    impl Misheard {
        fn inner(&mut self) -> &mut Simulator {
            self.0.simulator.as_mut().unwrap()
        }
    }

    impl Gpu for Misheard {
        fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
            self.0.fresh().prepare(setup)
        }

        fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
            let mut command = command.clone();
            self.1(&mut command);
            self.inner().submit(&command)
        }

        fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
            self.inner().wait(until, events)
        }

        fn finish(&mut self) -> Result<Findings, GpuError> {
            self.inner().finish()
        }
    }

    impl Subject for Misheard {
        fn backend(&self) -> &'static str {
            "sim"
        }

        fn layout(&self) -> &Profile {
            self.0.layout()
        }

        fn fresh(&mut self) -> &mut dyn Gpu {
            self
        }
    }

    #[test]
    fn a_backend_that_cuts_corners_fails() {
        let bugs: [(Bug, &str); 3] = [
            (
                |command| {
                    if let Command::Run(grant) = command {
                        grant.size = Default::default()
                    }
                },
                "conformance/size",
            ),
            (
                |command| {
                    if let Command::Run(grant) = command {
                        grant.pieces.end = grant.pieces.start + 1
                    }
                },
                "conformance/order",
            ),
            (
                |command| {
                    if let Command::Load { bytes, .. } = command {
                        bytes.0 /= 2
                    }
                },
                "conformance/out-of-memory",
            ),
        ];
        for (bug, check) in bugs {
            assert_eq!(failures(&mut Misheard(simulated("h200"), bug), check).len(), 1, "{check}");
        }
    }
}
