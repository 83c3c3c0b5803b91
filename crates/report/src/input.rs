//! Opening stored files as people and their tools leave them: compressed, with a byte-order mark, or in UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

/// Why stored results or a log cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The file cannot be opened or read.
    #[error("cannot read {}: {error}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// It is not what it should be.
    #[error("{}:{line}:{column}: {}", path.display(), crate::printable(reason))]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, from one.
        line: u64,
        /// The column, from one.
        column: u64,
        /// What is wrong, and what to do.
        reason: String,
    },
    /// A later release wrote it.
    #[error("{} has format version {found}, and this release reads up to {supported}; upgrade cotenant", path.display())]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u64,
        /// The latest that this release knows.
        supported: u32,
    },
}

impl ReadError {
    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self::Io { path: path.to_owned(), error }
    }

    pub(crate) fn at_line(path: &Path, line: u64, reason: impl Into<String>) -> Self {
        Self::Malformed { path: path.to_owned(), line, column: 1, reason: reason.into() }
    }

    /// `error`, from JSON that began on `first_line`.
    pub(crate) fn json(path: &Path, first_line: u64, error: &serde_json::Error, advice: &str) -> Self {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        let message: String = message.chars().take(300).collect();
        Self::Malformed {
            path: path.to_owned(),
            line: first_line + error.line().saturating_sub(1) as u64,
            column: error.column().max(1) as u64,
            reason: format!("{message}; {advice}"),
        }
    }
}

/// UTF-8 text without a byte-order mark.
pub(crate) type Text = Box<dyn BufRead + Send>;

/// `-` is standard input.
pub(crate) fn open_text(path: &Path) -> Result<Text, ReadError> {
    let text = if path == Path::new("-") { decode(io::stdin()) } else { File::open(path).and_then(decode) };
    text.map_err(|error| ReadError::io(path, error))
}

fn decode(file: impl Read + Send + 'static) -> io::Result<Text> {
    let mut text: Text = Box::new(BufReader::with_capacity(1 << 16, file));
    if text.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        text = Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(text)));
    }
    // What a file holds is told from its first buffer, which one read of a pipe or a decoder may not fill.
    let (mut text, mut start) = (DecodeReaderBytes::new(text), Vec::new());
    text.by_ref().take(128).read_to_end(&mut start)?;
    Ok(Box::new(BufReader::with_capacity(1 << 16, io::Cursor::new(start).chain(text))))
}
