//! The log as a file: JSON Lines holding a header, the steps and an ending.

mod format;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use format::begins;
pub use reader::{LogEnd, LogReader};
pub use writer::LogWriter;
