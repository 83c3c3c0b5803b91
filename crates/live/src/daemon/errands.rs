//! Whatever can be slow runs on other threads, so that a lease never waits for /proc, the driver or a pipe.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cotenant_core::{Bytes, Nanos, TenantId};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::Error;
use crate::driver::nvml::Nvml;
use crate::driver::suspension::Setback;
use crate::error::Doing;
use crate::system::census::{Census, Tree};
use crate::system::process::{self, Process};

/// The card and the tenants' processes, as they were at some time after `begun`.
pub struct Survey {
    pub begun: Nanos,
    /// Each with the serial number of its tenant, whose identifier may since have passed to another.
    pub tenants: Vec<(TenantId, u64)>,
    pub trees: Vec<Tree>,
    /// See [`Census::in_doubt`].
    pub in_doubt: bool,
    pub reading: Option<Result<Reading, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub used: Bytes,
    /// Nothing unless the driver's pids are known to be the ones seen here.
    pub listed: Option<Vec<Listed>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub pid: i32,
    /// Nothing if it has ended, or cannot be seen.
    pub process: Option<Process>,
    pub bytes: Bytes,
}

/// Takes surveys.
pub struct Surveyor {
    census: Census,
    nvml: Option<Nvml>,
    pids_agree: bool,
}

impl Surveyor {
    pub fn new(nvml: Option<Nvml>) -> Self {
        Self { census: Census::default(), nvml, pids_agree: false }
    }

    /// The card is read first, so that every process on it is already there for the census to find.
    pub fn take(&mut self, survey: &mut Survey) {
        survey.reading = self.nvml.clone().map(|nvml| self.read(&nvml));
        if !survey.trees.is_empty() {
            self.census.refresh(&mut survey.trees);
            survey.in_doubt = self.census.in_doubt;
        }
    }

    fn read(&mut self, nvml: &Nvml) -> Result<Reading, String> {
        let usage = nvml.usage()?;
        let find = |(pid, bytes)| Listed { pid, process: Process::find(pid), bytes };
        let listed: Option<Vec<_>> =
            usage.processes.map(|processes| processes.into_iter().map(find).collect());
        self.pids_agree = self.pids_agree || listed.as_deref().is_some_and(names_our_processes);
        Ok(Reading { used: usage.used, listed: listed.filter(|_| self.pids_agree) })
    }
}

/// In a container the driver may list nothing, the host's pids, or one pid for everybody. Its figures are
/// believed once it has named only processes that are here and use it.
fn names_our_processes(listed: &[Listed]) -> bool {
    let has_driver = |entry: &Listed| entry.process.map(Process::has_driver);
    let found: Vec<_> = listed.iter().map(has_driver).collect();
    if process::sees_every_pid() && found.contains(&Some(None)) {
        return true;
    }
    found.contains(&Some(Some(true))) && found.iter().all(|found| matches!(found, Some(Some(true) | None)))
}

pub enum Outcome {
    Surveyed(Survey),
    Suspended(TenantId, u64, Result<(), Setback>),
    Resumed(TenantId, u64, Result<(), Setback>),
}

type Errand = Box<dyn FnOnce() -> Outcome + Send>;

pub struct Errands {
    /// Readable while an outcome waits.
    pub bell: Arc<EventFd>,
    pub outcomes: Receiver<Outcome>,
    courier: Courier,
    surveys: Sender<Survey>,
    unstarted: Vec<Errand>,
}

#[derive(Clone)]
struct Courier(Sender<Outcome>, Arc<EventFd>);

impl Courier {
    fn deliver(&self, outcome: Outcome) {
        // Neither can fail while the daemon runs, and afterwards nobody listens.
        let _ = (self.0.send(outcome), self.1.write(1));
    }
}

impl Errands {
    pub fn start(mut surveyor: Surveyor) -> Result<Self, Error> {
        let bell = Arc::new(
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).doing("make an eventfd")?,
        );
        let (sender, outcomes) = mpsc::channel();
        let courier = Courier(sender, bell.clone());
        let (surveys, orders) = mpsc::channel();
        let own = courier.clone();
        spawn("survey", move || {
            for mut survey in orders {
                surveyor.take(&mut survey);
                own.deliver(Outcome::Surveyed(survey));
            }
        })?;
        Ok(Self { bell, outcomes, courier, surveys, unstarted: Vec::new() })
    }

    pub fn survey(&self, survey: Survey) {
        let _ = self.surveys.send(survey);
    }

    /// Queues work on a tenant; none starts before the books that it rests on are stored.
    pub fn queue(&mut self, errand: impl FnOnce() -> Outcome + Send + 'static) {
        self.unstarted.push(Box::new(errand));
    }

    pub fn start_queued(&mut self) -> Result<(), Error> {
        for errand in self.unstarted.drain(..) {
            let courier = self.courier.clone();
            spawn("checkpoint", move || courier.deliver(errand()))?;
        }
        Ok(())
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    thread::Builder::new().name(name.to_owned()).spawn(work).doing("start a thread")
}

/// The daemon's messages to its operator. If they are not being read, they are lost rather than waited for.
pub struct Journal {
    lines: Option<SyncSender<String>>,
    writer: JoinHandle<()>,
}

impl Journal {
    pub fn start(mut write: impl FnMut(&str) + Send + 'static) -> Result<Self, Error> {
        let (lines, queue) = mpsc::sync_channel::<String>(4096);
        let writer = spawn("journal", move || queue.iter().for_each(|line| write(&line)))?;
        Ok(Self { lines: Some(lines), writer })
    }

    pub fn say(&self, line: impl Into<String>) {
        if let Some(lines) = &self.lines {
            let _ = lines.try_send(line.into());
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.lines = None;
        let start = Instant::now();
        while !self.writer.is_finished() && start.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
