//! One card's log, as numbered parts of a bounded size. It outlasts restarts, and a full disk stops only it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use cotenant_core::{Bytes, Ending, Nanos, Observer, Step};
use cotenant_live::GovernedCard;
use cotenant_report::{LogReader, LogWriter, ReadError};

const LOG: &str = "the log";
/// Between looks at the file.
const CHECK: Nanos = Nanos::millis(250);
/// Before a new part is tried after a failure. It doubles each time, so that a full disk does not fill with scraps.
const FIRST_RETRY: Nanos = Nanos::seconds(1);
const LAST_RETRY: Nanos = Nanos::seconds(600);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub part: Bytes,
    pub total: Bytes,
}

pub struct Log {
    path: PathBuf,
    /// Nothing for a pipe or a device, which is one part for good.
    limits: Option<Limits>,
    /// Nothing from a failure until the next part.
    writer: Option<LogWriter>,
    /// The part's size at the first look, when it has said who is there.
    opening: Option<Bytes>,
    /// Ends the part before, and removes the oldest.
    closing: Option<JoinHandle<io::Result<()>>>,
    pub next_check: Nanos,
    retry: Nanos,
}

impl Log {
    /// Touches nothing yet. Refuses a path that leads to one of `taken`, or to any file that is not a log.
    pub fn new(path: &Path, limits: Limits, taken: &[PathBuf]) -> io::Result<Self> {
        let path = if path == "-" { Path::new("/dev/stdout") } else { path };
        let is_stream = path.starts_with("/dev/fd") || path == "/dev/stdout" || path == "/dev/stderr";
        let is_stream = is_stream || path.exists() && !path.is_file();
        let real = resolve(path);
        if taken.iter().any(|other| resolve(other) == real) {
            return Err(io::Error::other(
                "the daemon keeps its socket or its books there; name another file",
            ));
        }
        if !is_stream
            && !is_blank(&real)
            && !matches!(LogReader::open(&real), Ok(_) | Err(ReadError::TooNew { .. }))
        {
            return Err(io::Error::other(
                "it holds something other than a log; remove it or name another file",
            ));
        }
        let (path, limits) = if is_stream { (path.to_owned(), None) } else { (real, Some(limits)) };
        let (writer, opening, closing, next_check) = Default::default();
        Ok(Self { path, limits, writer, opening, closing, next_check, retry: FIRST_RETRY })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the log of one of several cards goes in its place: `run.gpu1.jsonl` for `run.jsonl`.
    pub fn path_for(&self, index: u32) -> io::Result<PathBuf> {
        let one = "each card has a log of its own, so name a plain file, or one card with --gpu";
        let mut name =
            self.limits.and(self.path.file_stem()).ok_or_else(|| io::Error::other(one))?.to_owned();
        name.push(format!(".gpu{index}"));
        self.path.extension().into_iter().for_each(|extension| name.extend([".".as_ref(), extension]));
        Ok(self.path.with_file_name(name))
    }

    /// Begins the first part. A lack of room is only reported.
    pub fn start(&mut self, card: &mut GovernedCard) -> io::Result<()> {
        match self.begin_part(card, Nanos::ZERO) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                self.fail(&error, card, Nanos::ZERO);
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub fn step(&mut self, step: &Step) {
        self.writer.step(step);
    }

    /// Does what is due between two steps. If a part has begun it says so, and a new scheduler must take over.
    pub fn tend(&mut self, card: &mut GovernedCard, now: Nanos) -> bool {
        if now < self.next_check {
            return false;
        }
        self.next_check = now + CHECK;
        let closed =
            self.closing.take_if(|thread| thread.is_finished()).and_then(|thread| thread.join().ok());
        if let Some(outcome) = closed {
            card.report_storage("the log's last part", outcome.err().map(|error| error.to_string()));
        }
        if let Some(Err(error)) = self.writer.take_if(|writer| writer.has_failed()).map(|it| it.finish(None))
        {
            self.fail(&error, card, now);
            return false;
        }
        let size = size(&self.path);
        // However many tenants there are, most of a part is about what they did.
        let opening = *self.opening.get_or_insert(size);
        let is_due = |limits: Limits| self.writer.is_none() || size >= limits.part.max(opening + opening);
        if !self.limits.is_some_and(is_due) || self.closing.is_some() || !card.can_change_scheduler() {
            return false;
        }
        if self.writer.is_some() {
            self.retry = FIRST_RETRY;
        }
        self.begin_part(card, now).inspect_err(|error| self.fail(error, card, now)).is_ok()
    }

    fn begin_part(&mut self, card: &mut GovernedCard, now: Nanos) -> io::Result<()> {
        if self.limits.is_some() && !size(&self.path).is_zero() {
            let number = parts(&self.path).last().map_or(1, |(last, _)| last.saturating_add(1));
            fs::rename(&self.path, numbered(&self.path, number))?;
        }
        let (last, path, limits) = (self.writer.take(), self.path.clone(), self.limits);
        self.closing = Some(thread::Builder::new().spawn(move || {
            let ended =
                last.map_or(Ok(()), |last| last.finish(Some(&Ending { at: now, ..Ending::default() })));
            limits.inspect(|&limits| remove_oldest(&path, limits));
            ended
        })?);
        // Half a header would pass for somebody else's file.
        let clear = |_: &io::Error| _ = self.limits.map(|_| File::create(&self.path));
        self.writer = Some(LogWriter::journal(&self.path, &card.header()).inspect_err(clear)?);
        (self.opening, self.next_check) = (None, now + CHECK);
        card.report_storage(LOG, None);
        Ok(())
    }

    fn fail(&mut self, error: &io::Error, card: &mut GovernedCard, now: Nanos) {
        card.report_storage(LOG, Some(format!("{}: {error}", self.path.display())));
        (self.next_check, self.retry) = (now + self.retry, (self.retry * 2).min(LAST_RETRY));
    }

    pub fn finish(self, ending: &Ending) -> io::Result<()> {
        let _ = self.closing.map(JoinHandle::join);
        self.writer.map_or(Ok(()), |writer| writer.finish(Some(ending)))
    }
}

/// Where a file at `path` is or would be made, whatever links lead there.
fn resolve(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let last =
        std::iter::successors(std::path::absolute(path).ok(), follow).take(40).last().unwrap_or_default();
    let folder = last.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(last.file_name()).map_or(last.clone(), |(folder, name)| folder.join(name))
}

fn size(path: &Path) -> Bytes {
    Bytes(path.metadata().map_or(0, |found| found.len()))
}

/// Whether the file is absent or empty, or starts with zeros, as after a power cut.
fn is_blank(path: &Path) -> bool {
    let mut start = [0; 4096];
    let _ = File::open(path).and_then(|mut file| file.read(&mut start));
    start == [0; 4096]
}

fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{number}"));
    name.into()
}

/// The files that are named like earlier parts, oldest first.
fn parts(path: &Path) -> Vec<(u64, PathBuf)> {
    let beside =
        path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let with_number = |file: PathBuf| Some((file.extension()?.to_str()?.parse().ok()?, file));
    let mut parts: Vec<_> =
        beside.filter_map(with_number).filter(|it| numbered(path, it.0) == it.1).collect();
    parts.sort();
    parts
}

/// Leaves room for the part that has just begun. The one before it always stays, as does any file that no daemon wrote.
fn remove_oldest(path: &Path, limits: Limits) {
    let is_ours = |file: &PathBuf| {
        file.is_file() && LogReader::open(file).is_ok_and(|log| log.header().backend == "live")
    };
    let mut total = limits.part;
    for (newer, file) in parts(path).into_iter().rev().map(|(_, file)| file).filter(is_ours).enumerate() {
        total += size(&file);
        if total > limits.total && newer > 0 {
            let _ = fs::remove_file(file);
        }
    }
}
