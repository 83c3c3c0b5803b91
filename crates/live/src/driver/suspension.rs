//! Suspending and resuming a whole tenant. Either can be repeated from wherever an earlier try stopped.

use std::time::{Duration, Instant};

use cotenant_core::{Bytes, Nanos};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::checkpoint::{Call, Checkpoints, State};
use super::nvml::Card;
use super::obstacles;
use crate::books::Record;
use crate::registry::{SuspendError, Task};
use crate::system::host_memory;
use crate::system::process::Process;

/// For work already on the card to end.
const LOCK_LIMIT: Duration = Duration::from_secs(20);
/// For a signal to stop a process, and between looks at it.
const STOP_LIMIT: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_millis(1);
/// A checkpoint or a restore gets the time limit once for each so much that it moves.
const PER_LIMIT: Bytes = Bytes::mib(16 << 10);
/// What the host keeps free beyond the memory that it takes in.
const HOST_MARGIN: Bytes = Bytes::mib(256);

#[derive(Clone)]
pub struct Suspender {
    checkpoints: Checkpoints,
    card: Card,
    /// For each call to the driver.
    limit: Duration,
}

impl Suspender {
    pub fn open(card: Card, limit: Nanos) -> Result<Self, String> {
        Ok(Self { checkpoints: Checkpoints::open()?, card, limit: Duration::from_nanos(limit.0) })
    }

    /// Moves the memory of the tenant's processes to the host, and stops those that have not started CUDA, which
    /// could otherwise take memory that is no longer theirs.
    pub fn suspend(&self, task: &Task) -> Result<(), SuspendError> {
        let record = &task.record;
        // The daemon may have been started by a tenant.
        let is_own = |it: &Process| it.pid != Pid::this().as_raw() && it.answers_to(record.tree.user);
        let processes: Vec<_> = record.workers().filter(is_own).collect();
        self.check(&processes, task).map_err(|error| match error {
            SuspendError::Unsupported(..) => error,
            error => SuspendError::NotStarted(error.to_string()),
        })?;
        let (mut held, deadline) = (Vec::new(), Instant::now() + LOCK_LIMIT.min(self.limit));
        for process in record.workers() {
            match if processes.contains(&process) { self.secure(process, task, deadline)? } else { None } {
                Some(State::Checkpointed) => {}
                Some(state) => held.push((process, state)),
                // One that is ending has unloaded the driver.
                None if task.on_card.contains(&process)
                    && process.has_driver() != Some(false)
                    && process.is_alive() =>
                {
                    let why = format!("the driver cannot checkpoint process {}", process.pid);
                    return Err(SuspendError::Unsupported(process, why));
                }
                None => {}
            }
        }
        // All are locked before any is moved, since they may be waiting for each other's work.
        for &(process, _) in held.iter().filter(|&&(_, state)| state == State::Running) {
            self.checkpoints.call(Call::Lock, process, LOCK_LIMIT.min(self.limit))?;
        }
        // Only now can none of them make a call that would rule it out.
        let held: Vec<_> = held.into_iter().map(|(process, _)| process).collect();
        check_obstacles(&held)?;
        held.into_iter().try_for_each(|process| self.transfer(Call::Checkpoint, process, record))
    }

    /// Looks for what would keep a suspension from working, and changes nothing.
    fn check(&self, processes: &[Process], task: &Task) -> Result<(), SuspendError> {
        let mut on_card = Vec::new();
        for &process in processes {
            // The driver does the work on a thread of the process itself, so a stopped one cannot answer.
            if process.is_stopped() {
                if was_stopped_before(&task.record, process) && process.has_device_open() {
                    return Err(SuspendError::Failed(format!("process {} is stopped", process.pid)));
                }
            } else if self.state(process)?.is_some_and(|state| state != State::Checkpointed) {
                on_card.push(process);
            }
        }
        check_obstacles(&on_card)?;
        match (on_card.into_iter().filter_map(host_memory::available_to).min(), task.inbound) {
            (Some(available), inbound) if available < inbound + HOST_MARGIN => Err(SuspendError::Failed(
                format!("the host has {available} available, too little to take {inbound}"),
            )),
            _ => Ok(()),
        }
    }

    /// The state of a process that the driver can suspend. Any other is stopped.
    fn secure(
        &self,
        process: Process,
        task: &Task,
        deadline: Instant,
    ) -> Result<Option<State>, SuspendError> {
        let (record, user) = (&task.record, task.record.tree.user);
        if was_stopped_before(record, process) && process.is_stopped() {
            return Ok(None);
        }
        let state = if process.is_stopped() { None } else { self.state(process)? };
        // A root that speaks for itself runs on: it asks for a lease before it works, and resumes itself if
        // the daemon dies.
        if state.is_some() || process == record.tree.root || task.spares_others {
            return Ok(state);
        }
        stop(process, user);
        if process.has_device_open() { self.ask_stopped(process, user, deadline) } else { Ok(None) }
    }

    /// The state of a process that may have started CUDA just before it stopped. It has to run to answer, and may
    /// take memory just after. So it stays stopped only if the card's memory has stood still meanwhile.
    fn ask_stopped(
        &self,
        process: Process,
        user: u32,
        deadline: Instant,
    ) -> Result<Option<State>, SuspendError> {
        loop {
            let before = self.free()?;
            process.signal(Signal::SIGCONT, user);
            if let Some(state) = self.state(process)? {
                return Ok(Some(state));
            }
            stop(process, user);
            if self.free()? == before {
                return Ok(None);
            }
            if Instant::now() > deadline {
                return Err(SuspendError::Failed(format!("process {} may be taking memory", process.pid)));
            }
        }
    }

    pub fn resume(&self, record: &Record) -> Result<(), SuspendError> {
        let may_have_memory = |process: Process| {
            !process.is_stopped()
                && !matches!(self.state(process), Ok(None | Some(State::Checkpointed | State::Failed)))
        };
        match self.bring_back(record) {
            Err(SuspendError::Failed(why)) if record.workers().any(may_have_memory) => {
                Err(SuspendError::Partly(why))
            }
            outcome => outcome,
        }
    }

    fn bring_back(&self, record: &Record) -> Result<(), SuspendError> {
        let user = record.tree.user;
        let own = record.workers().filter(|process| process.answers_to(user));
        let own: Vec<_> =
            own.filter(|&process| !(was_stopped_before(record, process) && process.is_stopped())).collect();
        let (stopped, running): (Vec<_>, Vec<_>) = own.iter().partition(|process| process.is_stopped());
        // A call that was stuck may end after the states have been read, and leave a process locked.
        let was_idle = self.checkpoints.check_idle(&own);
        let restored = self.restore(&running, record);
        let idle = was_idle.and(self.checkpoints.check_idle(&own));
        // While the driver is stuck the tenant keeps its reservation, so the rest of it may run.
        if idle.is_ok() {
            restored.clone()?;
        }
        // A stop that is still pending does not show, so all are continued.
        for process in &own {
            process.signal(Signal::SIGCONT, user);
        }
        // Somebody else may have stopped a process after the driver took it.
        idle.and(restored).and_then(|()| self.restore(&stopped, record))
    }

    fn restore(&self, processes: &[Process], record: &Record) -> Result<(), SuspendError> {
        let (mut states, mut outcome) = (Vec::new(), Ok(()));
        for &process in processes {
            match self.state(process) {
                Ok(state) => states.extend(state.map(|state| (process, state))),
                // The driver cannot have suspended it.
                Err(SuspendError::Unsupported(..)) => {}
                Err(error @ SuspendError::TimedOut(..)) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        let away: Vec<_> = states.iter().filter(|&&(_, state)| state == State::Checkpointed).collect();
        if !away.is_empty() {
            // A restore that runs out of memory leaves the process beyond any later one.
            let (free, needed) = (self.free()?, frozen_bytes(record) - record.observed);
            if free < needed {
                return Err(SuspendError::NoRoom { free, needed });
            }
        }
        away.into_iter().try_for_each(|&(process, _)| self.transfer(Call::Restore, process, record))?;
        for &(process, _) in states.iter().filter(|&&(_, state)| state != State::Running) {
            outcome = outcome.and(self.checkpoints.call(Call::Unlock, process, self.limit).map(drop));
        }
        outcome
    }

    fn free(&self) -> Result<Bytes, SuspendError> {
        Ok(self.card.usage().map_err(SuspendError::Failed)?.map_or(Bytes::MAX, |it| it.free))
    }

    fn state(&self, process: Process) -> Result<Option<State>, SuspendError> {
        self.checkpoints.state(process, self.limit)
    }

    fn transfer(&self, call: Call, process: Process, record: &Record) -> Result<(), SuspendError> {
        let parts = frozen_bytes(record).0.div_ceil(PER_LIMIT.0).clamp(1, 1024);
        self.checkpoints.call(call, process, self.limit * parts as u32).map(drop)
    }
}

/// Waits for the stop, since the call that the process is in may yet make a child or take memory.
fn stop(process: Process, user: u32) {
    let began = Instant::now();
    process.signal(Signal::SIGSTOP, user);
    while process.has_running_thread() && began.elapsed() < STOP_LIMIT {
        std::thread::sleep(STOP_POLL);
    }
}

fn frozen_bytes(record: &Record) -> Bytes {
    record.frozen.as_ref().map_or(Bytes::ZERO, |frozen| frozen.bytes)
}

fn was_stopped_before(record: &Record, process: Process) -> bool {
    record.frozen.as_ref().is_some_and(|frozen| frozen.stopped_before.contains(&process))
}

fn check_obstacles(processes: &[Process]) -> Result<(), SuspendError> {
    obstacles::find(processes).map_or(Ok(()), |(process, why)| Err(SuspendError::Unsupported(process, why)))
}
