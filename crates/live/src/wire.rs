//! The protocol: one JSON object a line, each way, on a Unix stream socket. docs/daemon.md is its reference.
//!
//! Both sides ignore fields that they do not know, and clients ignore replies that they do not know, so a
//! version can grow: a new reply may carry a span of time, or a file descriptor as ancillary data.

use std::fmt;

use cotenant_core::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Status, Timing};

/// Goes up only when an old client would be misunderstood.
pub const VERSION: u32 = 1;
/// The longest request, with its newline.
pub const MAX_REQUEST: usize = 4096;
const MAX_NAME: usize = 128;

/// How a tenant gives up its memory when one of higher priority needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eviction {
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
    /// Its whole footprint.
    pub vram: Option<Bytes>,
    /// Higher wins.
    pub priority: Option<i32>,
    /// How it makes room.
    pub eviction: Option<Eviction>,
    /// Whether it evicts others to get in.
    pub may_evict: Option<bool>,
    /// What it asks of the card's time. Only a tenant whose launches pass a gate has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub version: u32,
    #[serde(flatten)]
    pub ask: Ask,
    /// Whether this connection wants `unload` and `reload`.
    #[serde(default)]
    pub unloads: bool,
    /// The client only watches over the tenant's processes, and is never stopped or signalled with them.
    #[serde(default)]
    pub supervisor: bool,
    /// The value of [`MARK_VARIABLE`](crate::system::census::MARK_VARIABLE) in the tenant's processes.
    pub mark: Option<String>,
    /// An earlier daemon admitted this tenant.
    #[serde(default)]
    pub running: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    Join(Box<Join>),
    /// A further connection for a tenant of the same user.
    Attach {
        version: u32,
        name: String,
        #[serde(default)]
        unloads: bool,
    },
    Status {
        version: u32,
    },
    /// One process's launch gate asks for its page.
    Gate {
        version: u32,
        layout: u32,
        name: String,
    },
    /// A gate has news on its page.
    Ring,
    Lease,
    Done,
    Unloaded {
        ok: bool,
    },
    Leave,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Reply {
    /// `soon` if enough memory is already on its way back.
    Waiting {
        soon: bool,
        reason: String,
    },
    Admitted,
    Refused {
        reason: String,
    },
    Granted,
    /// Comes with the descriptor of a gate's page.
    Mapped,
    Unload,
    Reload,
    /// For a supervisor to pass on to its user.
    Notice {
        text: String,
    },
    Left,
    Status(Box<Status>),
    /// The daemon closes the connection after this.
    Error {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

/// Appends `message` and its newline.
pub fn encode(message: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, message).expect("messages have only string keys");
    out.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_needs_only_a_version_and_a_name() {
        let request = serde_json::from_str(r#"{"op":"join","version":1,"name":"a","later":[1]}"#).unwrap();
        let ask = Ask { name: "a".into(), ..Ask::default() };
        assert_eq!(Request::Join(Box::new(Join { version: 1, ask, ..Join::default() })), request);
    }

    #[test]
    fn replies_of_a_later_release_are_skipped() {
        assert_eq!(Reply::Unknown, serde_json::from_str(r#"{"is":"page","bytes":4096}"#).unwrap());
        assert_eq!(Reply::Granted, serde_json::from_str(r#"{"is":"granted","span":5}"#).unwrap());
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        let check = |name: &str| Ask { name: name.into(), ..Ask::default() }.check().is_ok();
        assert!(check("llama 3 \"8b\" \\ é"));
        for name in ["", " ", "a\nb", "\x1b[2J", "a\u{202e}b", &"x".repeat(129)] {
            assert!(!check(name), "{name:?}");
        }
    }
}
