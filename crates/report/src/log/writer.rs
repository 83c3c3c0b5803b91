//! Writes a log while its run goes on.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use cotenant_core::{Ending, Header, Observer, Step};
use serde::Serialize;

use super::format::{FORMAT, FirstLine, LastLine, VERSION};
use crate::AtomicFile;
use crate::output::Output;
use crate::spool::{Sink, Spool};

/// Writes a log from a thread of its own, compressed if the name ends in `.gz`.
///
/// A real run never waits for the disk. If the writer is dropped, as when a run fails, the log is kept
/// as far as it got.
#[derive(Debug)]
pub struct LogWriter(Spool);

impl LogWriter {
    /// A log that replaces the file at `path` when the run is over.
    pub fn create(path: impl AsRef<Path>, header: &Header) -> io::Result<Self> {
        let file = Output::new(path.as_ref(), AtomicFile::create(&path)?);
        Self::start(Lines::new(file, false, AtomicFile::commit), header)
    }

    /// A log written in place and flushed many times a second, so that it outlasts a killed process.
    pub fn journal(path: impl AsRef<Path>, header: &Header) -> io::Result<Self> {
        let file = Output::new(path.as_ref(), BufWriter::new(File::create(&path)?));
        Self::start(Lines::new(file, true, |mut file| file.flush()), header)
    }

    fn start<W: Write + Send + 'static>(mut lines: Lines<W>, header: &Header) -> io::Result<Self> {
        lines.write(&FirstLine { format: FORMAT.to_owned(), version: VERSION, header: header.clone() })?;
        lines.caught_up()?;
        Spool::start(header, lines).map(Self)
    }

    /// Whether it has stopped taking steps; [`finish`](Self::finish) then says why.
    pub fn has_failed(&self) -> bool {
        self.0.is_closed()
    }

    /// Ends the log and waits until it is written. With no ending, readers will say that it is cut short.
    pub fn finish(mut self, ending: Option<&Ending>) -> io::Result<()> {
        self.0.close(ending)
    }
}

impl Observer for LogWriter {
    fn step(&mut self, step: &Step) {
        self.0.push(step);
    }
}

struct Lines<W: Write> {
    file: Output<W>,
    line: Vec<u8>,
    /// Flushing changes the compressed bytes, so only a journal does it.
    flushes: bool,
    unflushed: bool,
    commit: fn(W) -> io::Result<()>,
}

impl<W: Write> Lines<W> {
    fn new(file: Output<W>, flushes: bool, commit: fn(W) -> io::Result<()>) -> Self {
        Self { file, line: Vec::new(), flushes, unflushed: false, commit }
    }

    fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, value)?;
        self.line.push(b'\n');
        self.unflushed = true;
        self.file.write_all(&self.line)
    }
}

impl<W: Write + Send + 'static> Sink for Lines<W> {
    fn step(&mut self, step: &Step) -> io::Result<()> {
        self.write(step)
    }

    fn caught_up(&mut self) -> io::Result<()> {
        if self.flushes && std::mem::take(&mut self.unflushed) { self.file.flush() } else { Ok(()) }
    }

    fn close(mut self, ending: Option<Ending>) -> io::Result<()> {
        if let Some(ending) = ending {
            self.write(&LastLine { ending })?;
        }
        (self.commit)(self.file.finish()?)
    }
}
