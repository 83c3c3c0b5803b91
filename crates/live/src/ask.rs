//! What a tenant asks of the daemon.

use std::fmt;

use cotenant_core::{Bytes, Nanos};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::sm_limit::SmLimit;
use crate::timing::Timing;

const MAX_NAME: usize = 128;

/// How a tenant gives up its memory when another needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eviction {
    /// Its gates move as much as is needed to the host, and the driver suspends it if that is not enough.
    Swap,
    /// The driver moves its memory to the host, and back when there is room.
    #[default]
    Suspend,
    /// It is told to unload, and does so itself.
    Unload,
    /// It gets SIGTERM, then SIGKILL.
    Terminate,
    /// It is pinned.
    Never,
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Swap => "swap",
            Self::Suspend => "suspend",
            Self::Unload => "unload",
            Self::Terminate => "terminate",
            Self::Never => "never",
        })
    }
}

/// What a tenant asks for. What it leaves out comes from the daemon's scenario, or else is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    /// Unique among the tenants present.
    pub name: String,
    /// Its cards: indices or UUIDs with commas between, or `any` for the daemon's choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    /// Its whole footprint on each.
    pub vram: Option<Bytes>,
    /// Higher wins.
    pub priority: Option<i32>,
    /// How it makes room.
    pub eviction: Option<Eviction>,
    /// Whether it evicts others to get in.
    pub may_evict: Option<bool>,
    /// How long without work makes it idle; `Nanos::MAX` is never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yield_after: Option<Nanos>,
    /// The longest that it waits for its turn among busy equals; with `Nanos::MAX` it takes no turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Nanos>,
    /// What it asks of the card's time. Only a tenant whose launches pass a gate has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// The most SMs that it uses at once. Only a client of the daemon's MPS server can have this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sms: Option<SmLimit>,
}

impl Ask {
    /// Names reach terminals, logs and metrics, so they are short and hold nothing that moves a cursor.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let moves_text =
            |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if self.name.trim().is_empty() || self.name.len() > MAX_NAME || self.name.contains(moves_text) {
            return Err(Error::Invalid(format!(
                "a tenant's name must be 1 to {MAX_NAME} bytes of text, with no control characters"
            )));
        }
        self.timing.as_ref().map_or(Ok(()), Timing::check)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_drive_a_terminal() {
        let check = |name: &str| Ask { name: name.into(), ..Ask::default() }.check().is_ok();
        assert!(check("llama 3 \"8b\" \\ é"));
        for name in ["", " ", "a\nb", "\x1b[2J", "a\u{202e}b", &"x".repeat(129)] {
            assert!(!check(name), "{name:?}");
        }
    }
}
