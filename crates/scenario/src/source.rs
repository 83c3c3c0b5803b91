//! Texts that a scenario is read from, and places in them.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::limits::MAX_FILE;
use crate::text;

/// A scenario file's text, or a setting that changes it.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub name: String,
    /// With no byte-order mark, and every line ending a line feed.
    pub text: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.to_owned(), text }
    }
}

/// A range of bytes in one of a document's sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    /// Zero is the file; the others are settings.
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn is_in_setting(self) -> bool {
        self.source > 0
    }
}

/// Refuses what is not a regular file before opening it, since opening a FIFO waits for a writer.
pub(crate) fn require_regular_file(path: &Path) -> io::Result<()> {
    match path.metadata()? {
        metadata if metadata.is_file() => Ok(()),
        metadata if metadata.is_dir() => Err(io::Error::other("it is a directory, not a file")),
        _ => Err(io::Error::other("it is a pipe or a device, not a regular file")),
    }
}

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    require_regular_file(path)?;
    text::read_from(File::open(path)?, MAX_FILE)
}
