//! Where a tenant's memory is, and what swapping has cost it.

use cotenant_core::Bytes;
use serde::{Deserialize, Serialize};

/// What a tenant's gates say of its memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryStatus {
    /// What it has on the card, its contexts included.
    pub on_card_mib: u64,
    /// What a swap or a suspension has moved to the host.
    pub on_host_mib: u64,
    /// The part of what is on the card that a swap could move.
    pub movable_mib: u64,
    /// How long it has had no work; nothing while it has some, or if it never counts as idle.
    pub idle_s: Option<f64>,
    /// The most that it must still go without work before any tenant can take its memory; nothing if it has work,
    /// never yields or has nothing to give.
    pub yields_in_s: Option<f64>,
    /// How often it was swapped out.
    pub swaps: u64,
    /// How often a call has waited for memory that another tenant had.
    pub waits: u64,
    /// How long those waits took together.
    pub waited_s: f64,
    /// How long the latest took.
    pub last_wait_s: Option<f64>,
}

impl MemoryStatus {
    pub(super) fn row(&self, name: &str) -> Vec<String> {
        let [on_card, on_host] = [self.on_card_mib, self.on_host_mib].map(|mib| Bytes::mib(mib).to_string());
        let idle = self.idle_s.map_or("-".into(), |seconds| format!("{seconds:.0} s"));
        let yields = match self.yields_in_s {
            None => "-".into(),
            Some(..=0.0) => "now".into(),
            Some(seconds) => format!("in {} s", seconds.ceil()),
        };
        let wait = self.last_wait_s.map_or("-".into(), |seconds| format!("{seconds:.2} s"));
        vec![
            name.into(),
            on_card,
            on_host,
            idle,
            yields,
            self.swaps.to_string(),
            self.waits.to_string(),
            wait,
        ]
    }
}
