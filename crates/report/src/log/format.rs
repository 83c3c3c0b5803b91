//! The first and last lines of a log.

use cotenant_core::{Ending, Header};
use serde::{Deserialize, Serialize};

pub(super) const FORMAT: &str = "cotenant-log";
/// The version that this release writes. It reads every earlier one.
pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct FirstLine {
    pub(super) format: String,
    pub(super) version: u32,
    pub(super) header: Header,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LastLine {
    pub(super) ending: Ending,
}

/// Whether a file that starts with `start` is a log.
pub(crate) fn begins(start: &[u8]) -> bool {
    let first_line = start.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let quoted = format!("\"{FORMAT}\"");
    first_line.windows(quoted.len()).take(64).any(|text| text == quoted.as_bytes())
}
