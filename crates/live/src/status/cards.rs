//! The host's cards in one status.

use serde::{Deserialize, Serialize};

/// One governed card. Its figures mean what those of the whole status do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardStatus {
    /// As nvidia-smi numbers it.
    pub index: u32,
    /// As in `GPU-5fd4...`.
    pub uuid: String,
    /// The product.
    pub name: String,
    /// What the daemon knows of real use.
    pub figures: Figures,
    /// What charges may add up to.
    pub budget_mib: u64,
    /// What they do add up to.
    pub used_mib: u64,
    /// What a new tenant could have without evicting anyone.
    pub free_mib: u64,
    /// What programs that are not tenants hold.
    pub outsiders_mib: u64,
    /// Evictions since the daemon started.
    pub evictions: u64,
    /// Tenants turned away since then.
    pub refusals: u64,
}

/// What the daemon knows of real use, the most first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figures {
    /// What each process holds.
    PerProcess,
    /// Only what the whole card holds.
    Totals,
    /// Nothing: there is no card, or its memory is the host's.
    #[default]
    None,
}
