//! Reads a trace, whatever profiler wrote it.

mod foreign;
mod json;
mod model;
mod names;
mod nsight_csv;
mod nsight_sqlite;
mod pytorch;
mod trtexec;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cotenant_core::Bytes;

pub use self::model::{Activity, Call, Id, Interned, Operator, Shape, Span, Trace, Work};
pub use self::names::short_name;
use crate::{ImportError, text};

/// The most that a trace may unpack to, unless the user allows more.
pub const UNPACKED_LIMIT: Bytes = Bytes::gib(8);
/// A file is told by so many of its first bytes.
const SAMPLE: u64 = 1 << 16;

impl Trace {
    /// Reads a trace of any kind, told by its content.
    pub fn read(path: &Path, limit: Bytes) -> Result<Self, ImportError> {
        let mut source = text::unpack(File::open(path)?, limit)?;
        let mut start = Vec::new();
        source.by_ref().take(SAMPLE).read_to_end(&mut start)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if start.starts_with(b"NVIDIA Tegra Profiler") || extension == "nsys-rep" || extension == "qdrep" {
            return Err(ImportError::RawReport(path.display().to_string()));
        }
        let trace = if start.starts_with(b"SQLite format 3\0") {
            nsight_sqlite::read(path, &start, limit)
        } else {
            Self::read_text(io::Cursor::new(&start).chain(source))
        };
        match trace {
            Err(ImportError::UnknownFormat) => Err(foreign::refusal(&extension.to_string_lossy(), &start)),
            Ok(trace) if trace.lacks_graphs() => Err(ImportError::UntracedGraphs),
            trace => trace,
        }
    }

    fn read_text(source: impl Read) -> Result<Self, ImportError> {
        let (mut source, mut start) = (text::transcoded(source), Vec::new());
        source.by_ref().take(SAMPLE).read_to_end(&mut start)?;
        let whole = io::Cursor::new(&start).chain(source);
        let sample = String::from_utf8_lossy(&start);
        match start.trim_ascii_start().first() {
            None if start.is_empty() => Err(ImportError::Empty),
            Some(b'[') if trtexec::wrote(&sample) => trtexec::read(whole),
            Some(b'{' | b'[') | None => pytorch::read(whole),
            Some(_) if trtexec::wrote(&sample) || sample.contains("\"traceEvents\"") => {
                Err(ImportError::Damaged {
                    place: "line 1".into(),
                    problem: "other text comes before its JSON".into(),
                })
            }
            Some(_) => nsight_csv::read(whole, &sample),
        }
    }
}
