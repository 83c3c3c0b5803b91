//! Texts that a scenario is read from, and places in them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::limits::MAX_FILE;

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

pub(crate) fn too_large() -> io::Error {
    io::Error::other(format!("it is larger than the limit of {MAX_FILE}"))
}

pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    require_regular_file(path)?;
    read_text(File::open(path)?)
}

/// Reads UTF-8, or UTF-16 with a byte-order mark. Other bytes become U+FFFD, which only comments may hold.
pub(crate) fn read_text(reader: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE.0 + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(too_large());
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    Ok(match bytes[..] {
        [0xff, 0xfe, ..] | [1..0x80, 0, 1..0x80, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, 0, 1..0x80, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    })
}
