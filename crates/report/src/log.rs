//! The log as a file: JSON Lines holding a header, the steps and an ending.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use cotenant_core::{Ending, Header};
use serde::{Deserialize, Serialize};

pub use reader::{LogEnd, LogReader};
pub use writer::LogWriter;

const FORMAT: &str = "cotenant-log";
/// The version that this release writes. It reads every earlier one.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct FirstLine {
    format: String,
    version: u32,
    header: Header,
}

#[derive(Serialize, Deserialize)]
struct LastLine {
    ending: Ending,
}

/// Whether a file that starts with `start` is a log.
pub(crate) fn begins(start: &[u8]) -> bool {
    let first_line = start.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let quoted = format!("\"{FORMAT}\"");
    first_line.windows(quoted.len()).take(64).any(|text| text == quoted.as_bytes())
}
