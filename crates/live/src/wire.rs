//! The protocol: one JSON object a line, each way, on a Unix stream socket. docs/reference/protocol.md is its reference.
//!
//! Both sides ignore fields that they do not know, and clients ignore replies that they do not know, so a
//! version can grow: a new reply may carry a span of time, or a file descriptor as ancillary data.

use cotenant_core::Ratio;
use serde::{Deserialize, Serialize};

use crate::ask::Ask;
use crate::placement::Visible;
use crate::status::Status;
use crate::system::container::Container;
use crate::system::process::Process;

/// Goes up only when an old client would be misunderstood.
pub const VERSION: u32 = 1;
/// The longest request, with its newline.
pub const MAX_REQUEST: usize = 4096;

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
    /// The value of [`mark::VARIABLE`](crate::system::mark::VARIABLE) in the tenant's processes.
    pub mark: Option<String>,
    /// An earlier daemon admitted this tenant.
    #[serde(default)]
    pub running: bool,
    /// The client can put its processes under the daemon's MPS server; with `running`, it has.
    #[serde(default)]
    pub mps: bool,
    /// The container whose processes are the tenant's, if the client is its supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    /// What the client's environment says of cards.
    #[serde(default, skip_serializing_if = "Visible::is_default")]
    pub visible: Visible,
}

/// How a tenant's processes are to use the daemon's MPS server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MpsTerms {
    /// The index of the card whose server it is, unless that is the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<u32>,
    pub is_background: bool,
    /// Of the card's SMs, if it has a limit.
    pub share: Option<Ratio>,
}

/// What an operator can have done to a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Take its memory off the card.
    Evict,
    /// Bring it back.
    Wake,
    /// Give it this priority.
    Priority(i32),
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
    /// An operator's order about a tenant.
    Steer {
        version: u32,
        name: String,
        action: Action,
    },
    /// One process's launch gate asks for its page.
    Gate {
        version: u32,
        layout: u32,
        name: String,
        /// The gate's process, if a container's supervisor asks on its behalf.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        process: Option<Process>,
        /// The UUID in hexadecimal of the card that the page is for, if not the tenant's first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        card: Option<String>,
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

impl Request {
    /// Whether it is one that a connection starts with; an error if it is of another version.
    pub fn opens_connection(&self) -> Result<bool, String> {
        let version = match *self {
            Self::Join(ref join) => join.version,
            Self::Attach { version, .. }
            | Self::Status { version }
            | Self::Steer { version, .. }
            | Self::Gate { version, .. } => version,
            _ => return Ok(false),
        };
        (version == VERSION).then_some(true).ok_or_else(|| {
            format!("the daemon speaks version {VERSION} of the protocol, not {version}; restart it from the client's release")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Reply {
    /// `soon` if enough memory is already on its way back.
    Waiting {
        soon: bool,
        reason: String,
    },
    /// Comes just before `Admitted`, to a client of the daemon's MPS server.
    Mps(MpsTerms),
    /// Comes just before `Admitted` on a host with several cards, with the UUIDs of the tenant's.
    Placed {
        cards: Vec<String>,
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
    /// For a supervisor to pass on to its user, or the answer to an operator.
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
}
