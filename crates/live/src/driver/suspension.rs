//! Suspending and resuming a whole tenant. Either can be repeated from wherever an earlier try stopped.

use std::fmt;
use std::time::Duration;

use cotenant_core::Bytes;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::checkpoint::{CallError, Checkpoints, State};
use super::nvml::Nvml;
use crate::books::{Frozen, Record};
use crate::system::host_memory;
use crate::system::process::Process;

/// For work already on the card to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(20);
/// What the host keeps free beyond the memory that it takes in.
const HOST_MARGIN: Bytes = Bytes::mib(256);

#[derive(Clone)]
pub struct Suspender {
    pub checkpoints: Checkpoints,
    pub nvml: Nvml,
}

/// Why a tenant was not suspended or resumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// It will not work for as long as this process lives.
    Unsupported(Process, String),
    /// The card has less free than the tenant needs.
    NoRoom { free: Bytes, needed: Bytes },
    /// It may work later.
    Failed(String),
}

impl From<CallError> for Setback {
    fn from(error: CallError) -> Self {
        if error.is_unsupported() {
            Self::Unsupported(error.process, error.to_string())
        } else {
            Self::Failed(error.to_string())
        }
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(_, reason) | Self::Failed(reason) => f.write_str(reason),
            Self::NoRoom { free, needed } => write!(f, "it needs {needed}, and the card has {free} free"),
        }
    }
}

impl Suspender {
    /// Moves the memory of `frozen.on_card` to the host, and stops the tenant's other processes, which could
    /// otherwise start CUDA in memory that is no longer theirs. `listed` says that all of `on_card` are known
    /// to hold memory; `inbound` is what suspensions under way will take of the host's, this one included.
    pub fn suspend(
        &self,
        record: &Record,
        frozen: &Frozen,
        listed: bool,
        inbound: Bytes,
    ) -> Result<(), Setback> {
        let mut held = Vec::new();
        for &process in &frozen.on_card {
            if let Some(state) = self.examine(process, record.tree.user, listed)? {
                held.push((process, state));
            }
        }
        if let Some(&(process, _)) = held.iter().find(|&&(_, state)| state != State::Checkpointed) {
            check_host(process, inbound)?;
        }
        // A root that speaks for itself runs on: it asks for a lease before it works, and resumes itself if
        // the daemon dies.
        let is_held = |process| held.iter().any(|&(other, _)| other == process);
        for process in others(record).filter(|&process| !is_held(process)) {
            process.signal(Signal::SIGSTOP, record.tree.user);
        }
        // All are locked before any is moved, since they may be waiting for each other's work.
        for &(process, _) in held.iter().filter(|&&(_, state)| state == State::Running) {
            self.checkpoints.lock(process, LOCK_PATIENCE)?;
        }
        for &(process, _) in held.iter().filter(|&&(_, state)| state != State::Checkpointed) {
            self.checkpoints.checkpoint(process)?;
        }
        Ok(())
    }

    /// The state of a process that the driver can suspend.
    fn examine(&self, process: Process, user: u32, listed: bool) -> Result<Option<State>, Setback> {
        let pid = process.pid;
        if !process.answers_to(user) {
            let foreign = listed && process.is_alive();
            return if foreign {
                Err(Setback::Unsupported(process, format!("process {pid} is another user's")))
            } else {
                Ok(None)
            };
        }
        // The driver does the work on a thread of the process itself.
        if process.stat().is_some_and(|stat| stat.stopped) && process.has_driver() == Some(true) {
            return Err(Setback::Failed(format!("process {pid} is stopped")));
        }
        match self.checkpoints.state(process) {
            None if listed && process.has_driver() != Some(false) && process.is_alive() => {
                Err(Setback::Unsupported(process, format!("the driver cannot checkpoint process {pid}")))
            }
            state => Ok(state),
        }
    }

    pub fn resume(&self, record: &Record, frozen: &Frozen) -> Result<(), Setback> {
        let user = record.tree.user;
        let on_card: Vec<_> =
            frozen.on_card.iter().copied().filter(|process| process.answers_to(user)).collect();
        let is_stopped = |process: &Process| process.stat().is_some_and(|stat| stat.stopped);
        let (stopped, running): (Vec<_>, Vec<_>) = on_card.into_iter().partition(is_stopped);
        self.restore(&running, frozen.bytes, record.observed)?;
        for process in record.workers() {
            process.signal(Signal::SIGCONT, user);
        }
        // Somebody else may have stopped a process after the driver took it.
        self.restore(&stopped, frozen.bytes, record.observed)
    }

    fn restore(&self, processes: &[Process], bytes: Bytes, present: Bytes) -> Result<(), Setback> {
        let states: Vec<_> = processes
            .iter()
            .filter_map(|&process| Some((process, self.checkpoints.state(process)?)))
            .collect();
        let away: Vec<_> = states.iter().filter(|&&(_, state)| state == State::Checkpointed).collect();
        if !away.is_empty() {
            // A restore that runs out of memory leaves the process beyond any later one.
            let (free, needed) = (self.nvml.usage().map_err(Setback::Failed)?.free, bytes - present);
            if free < needed {
                return Err(Setback::NoRoom { free, needed });
            }
        }
        for &&(process, _) in &away {
            self.checkpoints.restore(process)?;
        }
        for &(process, _) in states.iter().filter(|&&(_, state)| state != State::Running) {
            self.checkpoints.unlock(process)?;
        }
        Ok(())
    }
}

/// The tenant's processes but for its root, and for this one, which a tenant may have started.
fn others(record: &Record) -> impl Iterator<Item = Process> {
    record.workers().filter(|&process| process != record.tree.root && process.pid != Pid::this().as_raw())
}

fn check_host(process: Process, inbound: Bytes) -> Result<(), Setback> {
    match host_memory::available_to(process) {
        Some(available) if available < inbound + HOST_MARGIN => {
            Err(Setback::Failed(format!("the host has {available} available, too little to take {inbound}")))
        }
        _ => Ok(()),
    }
}
