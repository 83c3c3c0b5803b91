//! What a language model's server tells of its requests. Logs store these types, and only reports read them.

use serde::{Deserialize, Serialize};

use crate::{DropCause, Nanos};

/// The wait that a request's deadline limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// From its arrival to its end.
    #[default]
    Whole,
    /// From its arrival to its first token.
    FirstToken,
    /// From each of its tokens to the next.
    BetweenTokens,
}

impl Wait {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Whole, Self::FirstToken, Self::BetweenTokens];

    /// Whether it is [`Whole`](Self::Whole).
    pub fn is_whole(&self) -> bool {
        *self == Self::Whole
    }
}

/// What has happened to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestNews {
    /// It came at that time, which may be before the step.
    Came(Nanos),
    /// It got a token, and wants more.
    Token,
    /// It got its last token.
    LastToken,
    /// It gets no more.
    Dropped(DropCause),
}
