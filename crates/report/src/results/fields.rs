//! The fields of results. They are a stored format: fields are only ever added.

use cotenant_core::{DropCause, Wait};
use serde::{Deserialize, Serialize};

use super::explanation::Explanation;

/// The results of one run, on any backend. `Display` gives the verdict and a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Results {
    /// The version of this format.
    pub version: u32,
    /// `sim`, `cuda` or `live`.
    pub backend: String,
    /// The card's name.
    pub device: String,
    /// All the card's SMs.
    pub sms: u32,
    /// `native`, `priority` or `sliced`.
    pub policy: String,
    /// The seed of the arrivals and faults.
    pub seed: u64,
    /// How long the run lasted.
    pub duration_s: f64,
    /// Thread blocks in the pieces that finished.
    pub blocks: u64,
    /// Memory.
    pub vram: VramResults,
    /// In the order in which they were declared.
    pub tenants: Vec<TenantResults>,
    /// Tenants of a long-lived daemon that left too long ago to be listed.
    #[serde(skip_serializing_if = "is_zero")]
    pub tenants_omitted: u64,
    /// What the scheduler gave up, and for what.
    pub notes: Vec<String>,
    /// Reasons to doubt these figures.
    pub warnings: Vec<String>,
    /// A sentence for each of the scenario's `expect` limits that the run broke. A log does not hold them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmet_expectations: Vec<String>,
    /// A sentence for each promise of the scheduler or the governor that the log shows broken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub broken_promises: Vec<String>,
}

/// How memory was shared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct VramResults {
    /// What reservations could add up to.
    pub budget_mib: u64,
    /// The most that they did add up to, the contexts of further processes included.
    pub peak_mib: u64,
    /// Whether the governor was on.
    pub governed: bool,
    /// Loads that failed because the card was full.
    pub out_of_memory: u64,
    /// What happened to memory and why, in order: all of it, or the start and the end of a long list.
    pub decisions: Vec<Decision>,
    /// How many were left out of the middle of that list.
    #[serde(skip_serializing_if = "is_zero")]
    pub decisions_omitted: u64,
}

/// One decision of the governor, or one failure that it had to deal with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// When.
    pub at_s: f64,
    /// Whose memory.
    pub tenant: String,
    /// What.
    pub action: VramAction,
    /// Why, in words.
    pub reason: String,
}

/// What happened to a tenant's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VramAction {
    /// It was reserved, and a load began.
    Admitted,
    /// The request had to wait.
    Waiting,
    /// The tenant was told to finish its job and start no other.
    Draining,
    /// It was taken away for another tenant.
    Evicted,
    /// An eviction was called off.
    Spared,
    /// The tenant was turned away for good.
    Refused,
    /// It was given back.
    Released,
    /// A load or a release failed, or took too long.
    Failed,
}

/// What one tenant got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TenantResults {
    /// Its name.
    pub name: String,
    /// The SMs that it could run on.
    pub granted_sms: u32,
    /// Jobs that came.
    pub arrived: u64,
    /// Jobs that were done, on time or not.
    pub completed: u64,
    /// Jobs that were given up.
    pub dropped: u64,
    /// Jobs not done by their deadline, dropped ones included, unless it lay past the end of the run.
    pub deadline_misses: u64,
    /// From arrival to completion as the host saw it, over the completed jobs.
    pub latency_ms: Latency,
    /// For a language model, whose jobs are requests: from each one's arrival to its first token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_ms: Option<Latency>,
    /// Likewise, from each token to the same request's next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub between_tokens_ms: Option<Latency>,
    /// The whole-card solo time of its finished pieces, over the length of the run.
    pub progress_pct: Option<f64>,
    /// The least progress in any sliding window throughout which it was resident and had work.
    pub min_window_progress_pct: Option<f64>,
    /// Times that it lost its memory to another tenant.
    pub evictions: u64,
    /// Requests for memory that were turned away, or found no room even after every eviction open to them.
    pub refusals: u64,
    /// Times that part of its memory moved to the host.
    #[serde(skip_serializing_if = "is_zero")]
    pub swaps: u64,
    /// What those moved, in all.
    #[serde(skip_serializing_if = "is_zero")]
    pub swapped_mib: u64,
    /// Times that its work waited for its memory to return or to grow.
    #[serde(skip_serializing_if = "is_zero")]
    pub vram_waits: u64,
    /// The longest of those waits that ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_vram_wait_ms: Option<f64>,
    /// Its priority.
    pub priority: i32,
    /// Its deadline, if it is foreground.
    pub deadline_ms: Option<f64>,
    /// The wait that the deadline limits.
    #[serde(skip_serializing_if = "Wait::is_whole")]
    pub deadline_for: Wait,
    /// Its floor, if it has one.
    pub floor_pct: Option<f64>,
    /// The length of its sliding window.
    pub window_ms: f64,
    /// Whether it got its floor in every window; absent without a floor or without one whole window.
    pub floor_held: Option<bool>,
    /// Of its misses, those during which another tenant's floor took the card.
    pub misses_for_floors: u64,
    /// `dropped`, by cause.
    pub drops: Drops,
    /// Its loads that failed because the card was full.
    pub out_of_memory: u64,
    /// Whether it had work but completed nothing, or made no progress for seconds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub starved: bool,
    /// Whether it died.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub crashed: bool,
    /// The SMs that its blocks were seen on, where the backend records them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sm_ids: Vec<u32>,
    /// Why its late jobs were late, if any were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
}

/// Latencies in milliseconds; all absent if no job completed. Percentiles are by nearest rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: Option<f64>,
    /// The 99th percentile.
    pub p99: Option<f64>,
    /// The longest.
    pub max: Option<f64>,
    /// The shortest.
    pub min: Option<f64>,
    /// The mean.
    pub mean: Option<f64>,
    /// The 90th percentile.
    pub p90: Option<f64>,
}

/// Dropped jobs, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Drops {
    /// The queue was full.
    #[serde(skip_serializing_if = "is_zero")]
    pub queue_full: u64,
    /// A newer job took its place in a latest-only queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub replaced: u64,
    /// A floor had made it late, and running it would have made later jobs late too.
    #[serde(skip_serializing_if = "is_zero")]
    pub shed: u64,
    /// A launch failed.
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: u64,
    /// The tenant was evicted.
    #[serde(skip_serializing_if = "is_zero")]
    pub evicted: u64,
    /// The tenant was refused, left or crashed.
    #[serde(skip_serializing_if = "is_zero")]
    pub tenant_gone: u64,
}

impl Results {
    /// The version that this release writes. It reads every earlier one.
    pub const VERSION: u32 = 1;

    /// The first tenant of that name.
    pub fn tenant(&self, name: &str) -> Option<&TenantResults> {
        self.tenants.iter().find(|tenant| tenant.name == name)
    }

    /// Deadline misses of all tenants.
    pub fn deadline_misses(&self) -> u64 {
        self.tenants.iter().fold(0, |sum, tenant| sum.saturating_add(tenant.deadline_misses))
    }
}

impl TenantResults {
    /// The times that its deadline limits.
    pub fn judged_ms(&self) -> Latency {
        self.waits_ms(self.deadline_for)
    }

    /// The times of that `wait`.
    pub fn waits_ms(&self, wait: Wait) -> Latency {
        match wait {
            Wait::FirstToken => self.first_token_ms.unwrap_or_default(),
            Wait::BetweenTokens => self.between_tokens_ms.unwrap_or_default(),
            _ => self.latency_ms,
        }
    }

    pub(crate) fn count_drop(&mut self, cause: DropCause) {
        *match cause {
            DropCause::QueueFull => &mut self.drops.queue_full,
            DropCause::Replaced => &mut self.drops.replaced,
            DropCause::Shed => &mut self.drops.shed,
            DropCause::Failed => &mut self.drops.failed,
            DropCause::Evicted => &mut self.drops.evicted,
            DropCause::TenantGone => &mut self.drops.tenant_gone,
        } += 1;
        self.dropped += 1;
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
