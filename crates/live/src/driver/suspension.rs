//! Suspending and resuming a whole tenant. Either can be repeated from wherever an earlier try stopped.

use std::fmt;
use std::time::Duration;

use cotenant_core::Bytes;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::checkpoint::{CallError, Checkpoints, State};
use super::nvml::Nvml;
use crate::books::Record;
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
    /// The driver could not lock a process, as when its work on the card does not end.
    Busy(String),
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
            Self::Unsupported(_, reason) | Self::Busy(reason) | Self::Failed(reason) => f.write_str(reason),
            Self::NoRoom { free, needed } => write!(f, "it needs {needed}, and the card has {free} free"),
        }
    }
}

impl Suspender {
    /// Moves the memory of the tenant's processes to the host, and stops those that have not started CUDA, which
    /// could otherwise take memory that is no longer theirs. `listed` are known to hold some; `inbound` is what
    /// the suspensions under way will take of the host's, this one included.
    pub fn suspend(&self, record: &Record, listed: &[Process], inbound: Bytes) -> Result<(), Setback> {
        let mut held = Vec::new();
        // The daemon may have been started by a tenant.
        for process in record.workers().filter(|process| process.pid != Pid::this().as_raw()) {
            match self.secure(process, record)? {
                Some(state) => held.push((process, state)),
                // One that is ending has unloaded the driver.
                None if listed.contains(&process)
                    && process.has_driver() != Some(false)
                    && process.is_alive() =>
                {
                    let why = format!("the driver cannot checkpoint process {}", process.pid);
                    return Err(Setback::Unsupported(process, why));
                }
                None => {}
            }
        }
        held.retain(|&(_, state)| state != State::Checkpointed);
        held.iter().try_for_each(|&(process, _)| check_host(process, inbound))?;
        // All are locked before any is moved, since they may be waiting for each other's work.
        for &(process, _) in held.iter().filter(|&&(_, state)| state == State::Running) {
            self.checkpoints.lock(process, LOCK_PATIENCE).map_err(|error| match error.into() {
                Setback::Failed(why) => {
                    Setback::Busy(format!("{why}; its work on the card may not have ended"))
                }
                setback => setback,
            })?;
        }
        held.iter().try_for_each(|&(process, _)| Ok(self.checkpoints.checkpoint(process)?))
    }

    /// The state of a process that the driver can suspend. Any other is stopped.
    fn secure(&self, process: Process, record: &Record) -> Result<Option<State>, Setback> {
        let user = record.tree.user;
        // The driver does the work on a thread of the process itself, so a stopped one cannot answer.
        if was_stopped_before(record, process) && process.is_stopped() {
            let stuck = Setback::Failed(format!("process {} is stopped", process.pid));
            return if process.has_device_open() { Err(stuck) } else { Ok(None) };
        }
        if !process.answers_to(user) {
            return Ok(None);
        }
        let state = if process.is_stopped() { None } else { self.checkpoints.state(process) };
        // A root that speaks for itself runs on: it asks for a lease before it works, and resumes itself if
        // the daemon dies.
        if state.is_some() || process == record.tree.root {
            return Ok(state);
        }
        process.signal(Signal::SIGSTOP, user);
        if !process.has_device_open() {
            return Ok(None);
        }
        // It may have started CUDA just before it stopped.
        process.signal(Signal::SIGCONT, user);
        let state = self.checkpoints.state(process);
        if state.is_none() {
            process.signal(Signal::SIGSTOP, user);
        }
        Ok(state)
    }

    pub fn resume(&self, record: &Record) -> Result<(), Setback> {
        let user = record.tree.user;
        let own = record.workers().filter(|process| process.answers_to(user));
        let own: Vec<_> =
            own.filter(|&process| !(was_stopped_before(record, process) && process.is_stopped())).collect();
        let (stopped, running): (Vec<_>, Vec<_>) = own.iter().partition(|process| process.is_stopped());
        let needed = record.frozen.as_ref().map_or(Bytes::ZERO, |frozen| frozen.bytes) - record.observed;
        self.restore(&running, needed)?;
        // A stop that is still pending does not show, so all are continued.
        for process in own {
            process.signal(Signal::SIGCONT, user);
        }
        // Somebody else may have stopped a process after the driver took it.
        self.restore(&stopped, needed)
    }

    fn restore(&self, processes: &[Process], needed: Bytes) -> Result<(), Setback> {
        let states: Vec<_> = processes
            .iter()
            .filter_map(|&process| Some((process, self.checkpoints.state(process)?)))
            .collect();
        let away: Vec<_> = states.iter().filter(|&&(_, state)| state == State::Checkpointed).collect();
        if !away.is_empty() {
            // A restore that runs out of memory leaves the process beyond any later one.
            let free = self.nvml.usage().map_err(Setback::Failed)?.free;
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

fn was_stopped_before(record: &Record, process: Process) -> bool {
    record.frozen.as_ref().is_some_and(|frozen| frozen.stopped_before.contains(&process))
}

fn check_host(process: Process, inbound: Bytes) -> Result<(), Setback> {
    match host_memory::available_to(process) {
        Some(available) if available < inbound + HOST_MARGIN => {
            Err(Setback::Failed(format!("the host has {available} available, too little to take {inbound}")))
        }
        _ => Ok(()),
    }
}
