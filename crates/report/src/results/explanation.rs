//! Why jobs were late, as results store it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why one tenant's late jobs were late.
///
/// A job's delay is its latency less its time alone on the whole card, or less its deadline if that is shorter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Explanation {
    /// Jobs that completed after their deadline, or were under way past it when the run ended.
    pub late_jobs: u64,
    /// Jobs that were dropped because of a delay: at a full queue, replaced, shed, or overdue when their tenant came back.
    pub dropped_jobs: u64,
    /// The delays of both kinds together.
    pub delay_ms: f64,
    /// That time by cause, largest first.
    pub causes: Vec<Delay>,
    /// The few late jobs that took the longest, longest first.
    pub worst: Vec<LateJob>,
}

/// One job that was late.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LateJob {
    /// Its number within its tenant, from zero.
    pub job: u64,
    /// When it came.
    pub arrived_s: f64,
    /// How long it took.
    pub latency_ms: f64,
    /// Its delay by cause, largest first.
    pub causes: Vec<Delay>,
}

/// Time lost to one cause. `Display` names the cause in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delay {
    /// What it was lost to.
    pub cause: Cause,
    /// The other tenant that had the card, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<String>,
    /// How much.
    pub ms: f64,
}

/// What a job can lose time to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Another tenant's work had the SMs.
    Queued,
    /// As `Queued`, and that work came in pieces much longer than a slice.
    UncutBlock,
    /// Another tenant ran for its floor.
    Floor,
    /// The card was left idle, since the job's next piece would have made a higher priority late.
    Held,
    /// The tenant's own earlier jobs were running.
    OwnBacklog,
    /// Others used the memory bandwidth.
    Bandwidth,
    /// The power cap had lowered the clock.
    Power,
    /// The driver ran another process, or was switching.
    ProcessSwitch,
    /// The tenant was waiting for its memory, or loading.
    Reload,
    /// It ran on fewer SMs than the card has.
    Partition,
    /// It is longer than its deadline even alone on the whole card.
    OwnLength,
    /// Nothing in the log accounts for it: launch delays, a stalled host, or kernels slower than their estimate.
    Unexplained,
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let other = self.behind.as_deref().unwrap_or("other tenants");
        match self.cause {
            Cause::Queued => write!(f, "queueing behind {other}"),
            Cause::UncutBlock => write!(f, "work of {other} that could not be cut"),
            Cause::Floor => write!(f, "the floor of {other}"),
            Cause::Held => f.write_str("being held back so as not to make a higher priority late"),
            Cause::OwnBacklog => f.write_str("queueing behind its own earlier jobs"),
            Cause::Bandwidth => f.write_str("shared memory bandwidth"),
            Cause::Power => f.write_str("the power cap"),
            Cause::ProcessSwitch if self.behind.is_some() => write!(f, "switches to the process of {other}"),
            Cause::ProcessSwitch => f.write_str("switches to other processes"),
            Cause::Reload => f.write_str("waiting for its memory"),
            Cause::Partition => f.write_str("running on only part of the card"),
            Cause::OwnLength => f.write_str("its own length, which exceeds its deadline"),
            Cause::Unexplained => f.write_str("unexplained time"),
        }
    }
}
