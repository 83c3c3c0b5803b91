//! Reads a log one step at a time.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use cotenant_core::{Command, Ending, Event, Header, Nanos, Observer, Step};
use serde::Deserialize;

use super::format::{FORMAT, FirstLine, VERSION, begins};
use crate::input::{ReadError, Text, open_text};
use crate::{Results, Tally};

/// The longest line: the step that declares every tenant, with every piece of its job.
const LONGEST_LINE: u64 = 256 << 20;
const NOT_A_LOG: &str = "expected a log as `cotenant run --log` writes it";
const DAMAGED: &str = "the log is damaged here; the lines before it can be read on their own";

/// A log that is being read.
pub struct LogReader {
    lines: Lines,
    header: Header,
    /// The time of the last step.
    now: Nanos,
    end: Option<LogEnd>,
}

/// How a log ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEnd {
    /// Its ending; that of its last step if it is cut short.
    pub ending: Ending,
    /// Whether it stops before its run did.
    pub cut_short: bool,
}

impl LogEnd {
    /// What to tell the reader of a log that is cut short.
    pub fn warning(&self) -> Option<String> {
        let at = self.ending.at;
        self.cut_short
            .then(|| format!("the log is cut short at {at}: its run failed, was killed or is still going"))
    }
}

/// Any line after the first.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    at: Option<Nanos>,
    #[serde(default)]
    events: Vec<Event>,
    #[serde(default)]
    commands: Vec<Command>,
    ending: Option<Ending>,
}

#[derive(Deserialize)]
struct Label {
    format: Option<String>,
    version: Option<u64>,
}

impl LogReader {
    /// Opens the log at `path`, compressed or not, and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::new(path.as_ref(), open_text(path.as_ref())?)
    }

    pub(crate) fn new(path: &Path, text: Text) -> Result<Self, ReadError> {
        let mut lines = Lines { path: path.to_owned(), text, line: Vec::new(), number: 0 };
        if !lines.advance()? {
            return Err(ReadError::at_line(path, 1, format!("the file is empty; {NOT_A_LOG}")));
        }
        let label = lines.parse::<Label>(NOT_A_LOG).ok().filter(|it| it.format.as_deref() == Some(FORMAT));
        match label.and_then(|label| label.version) {
            Some(found) if found > VERSION.into() => {
                return Err(ReadError::TooNew { path: path.to_owned(), found, supported: VERSION });
            }
            None if !begins(&lines.line) => {
                return Err(lines.error(&format!("no log header; {NOT_A_LOG}")));
            }
            _ => {}
        }
        let FirstLine { header, .. } = lines.parse("the log's header is damaged")?;
        Ok(Self { lines, header, now: Nanos::ZERO, end: None })
    }

    /// What the log says of its run.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The line that was read last, from one.
    pub(crate) fn line(&self) -> u64 {
        self.lines.number
    }

    /// The next step, or nothing at the end.
    pub fn next_step(&mut self) -> Result<Option<Step>, ReadError> {
        if self.end.is_some() || !self.lines.advance()? {
            return Ok(None);
        }
        match self.lines.parse(DAMAGED) {
            Ok(Line { at: Some(at), mut events, commands, ending: None }) if at >= self.now => {
                self.now = at;
                if self.header.scheduler_revision <= 2 && self.header.backend == "live" {
                    events.iter_mut().for_each(forget_stand_in_pieces);
                }
                Ok(Some(Step { at, events, commands }))
            }
            Ok(Line { at: None, ending: Some(ending), .. }) if ending.at >= self.now => {
                self.end = Some(LogEnd { ending, cut_short: false });
                match self.lines.advance()? {
                    true => Err(self.lines.error("the log goes on after its ending; keep one log to a file")),
                    false => Ok(None),
                }
            }
            Ok(Line { at, ending, .. }) if at.is_some() != ending.is_some() => {
                Err(self.lines.error(&format!("time goes back from {}; {DAMAGED}", self.now)))
            }
            Ok(_) => Err(self.lines.error(&format!("expected a step or an ending; {DAMAGED}"))),
            Err(_) if !self.lines.line.ends_with(b"\n") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Shows `observer` every step that is left.
    pub fn feed(mut self, observer: &mut impl Observer) -> Result<LogEnd, ReadError> {
        while let Some(step) = self.next_step()? {
            observer.step(&step);
        }
        let last_step = Ending { at: self.now, ..Ending::default() };
        Ok(self.end.unwrap_or(LogEnd { ending: last_step, cut_short: true }))
    }

    /// The results of the logged run, with a warning if the log is cut short.
    pub fn results(self) -> Result<Results, ReadError> {
        let mut tally = Tally::new(&self.header);
        let end = self.feed(&mut tally)?;
        let mut results = tally.finish(&end.ending);
        results.warnings.extend(end.warning());
        Ok(results)
    }
}

/// Up to revision 2 a daemon gave each gated program, all of which were in the first lane, a piece that stood for none.
fn forget_stand_in_pieces(event: &mut Event) {
    if let Event::Declared { terms, .. } = event
        && terms.lane == 0
    {
        terms.pieces.clear();
    }
}

impl std::fmt::Debug for LogReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LogReader").field("path", &self.lines.path).finish_non_exhaustive()
    }
}

struct Lines {
    path: PathBuf,
    text: Text,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    /// Reads the next line that is not blank, and says whether there was one.
    fn advance(&mut self) -> Result<bool, ReadError> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(length) if length as u64 == LONGEST_LINE => {
                    return Err(self.error(&format!("this line is over 256 MiB long; {NOT_A_LOG}")));
                }
                Ok(_) if self.line.trim_ascii().is_empty() => {}
                Ok(_) => return Ok(true),
                // A compressed stream that stops in the middle is a log that is cut short.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
                Err(error) => return Err(ReadError::io(&self.path, error)),
            }
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self, advice: &str) -> Result<T, ReadError> {
        serde_json::from_slice(self.line.trim_ascii_end())
            .map_err(|error| ReadError::json(&self.path, self.number, &error, advice))
    }

    fn error(&self, reason: &str) -> ReadError {
        ReadError::at_line(&self.path, self.number, reason)
    }
}
