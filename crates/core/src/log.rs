//! The event log as a stream: a header, the steps, and an ending.

use serde::{Deserialize, Serialize};

use crate::{Config, Findings, Nanos, SmCount, Step};

/// What a log says before its first step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The [`REVISION`](crate::REVISION) of the scheduler that ran.
    pub scheduler_revision: u32,
    /// `sim`, `cuda` or `live`.
    pub backend: String,
    /// The card's name.
    pub device: String,
    /// All its SMs.
    pub sms: SmCount,
    /// The seed of the arrivals and faults.
    pub seed: u64,
    /// The scheduler's settings.
    pub config: Config,
    /// What a reader of the results should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What a log says after its last step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// When the run ended; no step is later.
    pub at: Nanos,
    /// What the backend found.
    #[serde(default)]
    pub findings: Findings,
}

/// Anything that folds over the steps of a run as they happen.
pub trait Observer {
    /// Takes the next step. It runs on the dispatch path, so it must not block.
    fn step(&mut self, step: &Step);
}

impl Observer for () {
    fn step(&mut self, _: &Step) {}
}

impl Observer for Vec<Step> {
    fn step(&mut self, step: &Step) {
        self.push(step.clone());
    }
}

impl<T: Observer + ?Sized> Observer for &mut T {
    fn step(&mut self, step: &Step) {
        (**self).step(step);
    }
}

impl<T: Observer> Observer for Option<T> {
    fn step(&mut self, step: &Step) {
        if let Some(observer) = self {
            observer.step(step);
        }
    }
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn step(&mut self, step: &Step) {
        self.0.step(step);
        self.1.step(step);
    }
}
