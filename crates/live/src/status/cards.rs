//! The host's cards in one status.

use std::iter::Sum;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// One governed card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardStatus {
    /// As nvidia-smi numbers it.
    pub index: u32,
    /// As in `GPU-5fd4...`.
    pub uuid: String,
    /// The product.
    pub name: String,
    /// Its memory.
    #[serde(flatten)]
    pub usage: Usage,
}

impl Deref for CardStatus {
    type Target = Usage;

    fn deref(&self) -> &Usage {
        &self.usage
    }
}

/// The memory of one card, or of all together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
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

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(cards: I) -> Self {
        let add = |a: Self, b: Self| Self {
            figures: a.figures.max(b.figures),
            budget_mib: a.budget_mib + b.budget_mib,
            used_mib: a.used_mib + b.used_mib,
            free_mib: a.free_mib + b.free_mib,
            outsiders_mib: a.outsiders_mib + b.outsiders_mib,
            evictions: a.evictions + b.evictions,
            refusals: a.refusals + b.refusals,
        };
        cards.reduce(add).unwrap_or_default()
    }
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
