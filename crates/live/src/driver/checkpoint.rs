//! The driver's calls that move another process's memory to the host and back.
//!
//! Any of them can hang, and none can be cancelled. So each runs on a thread of its own, which is left behind if
//! it takes too long.
#![allow(unsafe_code, reason = "calls into the driver")]

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use libloading::Library;

use crate::registry::SuspendError;
use crate::system::process::Process;

const NOT_INITIALIZED: i32 = 3;
const NOT_SUPPORTED: i32 = 801;
/// Beyond a call's time limit, so that a lock's own time-out is heard first.
const MARGIN: Duration = Duration::from_secs(1);

/// Every call's arguments are 64 bytes of zeros, but for a lock's time-out, or a state, in the first four.
#[repr(C, align(8))]
struct Arguments([u32; 16]);

type Function = unsafe extern "C" fn(i32, *mut Arguments) -> i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    GetState,
    /// Waits up to the time limit for the process's work on the card to end.
    Lock,
    Checkpoint,
    Restore,
    Unlock,
}

const CALLS: [Call; 5] = [Call::GetState, Call::Lock, Call::Checkpoint, Call::Restore, Call::Unlock];

#[derive(Clone)]
pub struct Checkpoints {
    /// In the order of `CALLS`.
    functions: Vec<Function>,
    /// The calls that have yet to return.
    pending: Arc<Mutex<BTreeSet<(Process, Call)>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    /// Its calls to the driver block.
    Locked,
    /// Locked, with its memory on the host.
    Checkpointed,
    /// The driver has given up on it.
    Failed,
}

impl Checkpoints {
    pub fn open() -> Result<Self, String> {
        // SAFETY: the driver does nothing on loading that depends on this program's state.
        let library = unsafe { Library::new("libcuda.so.1") }.map_err(|_| "libcuda.so.1 cannot be loaded")?;
        // It starts threads, and cannot be unloaded safely.
        let library = Box::leak(Box::new(library));
        let find = |call| {
            let name = format!("cuCheckpointProcess{call:?}");
            // SAFETY: each takes a pid and a pointer in cuda.h.
            unsafe { library.get::<Function>(&name) }
                .map(|it| *it)
                .map_err(|_| format!("the driver has no {name}"))
        };
        let functions = CALLS.into_iter().map(find).collect::<Result<_, _>>()?;
        // It makes no context. Without persistence mode, it keeps the card up while no other process does.
        // SAFETY: that is its type in cuda.h.
        match unsafe { library.get::<extern "C" fn(u32) -> i32>("cuInit") }.map_or(-1, |init| init(0)) {
            0 => Ok(Self { functions, pending: Arc::default() }),
            code => Err(format!("cuInit failed (CUDA error {code})")),
        }
    }

    /// Nothing if the process has ended or has not started CUDA.
    pub fn state(&self, process: Process, limit: Duration) -> Result<Option<State>, SuspendError> {
        if process.has_driver() == Some(false) {
            return Ok(None);
        }
        Ok(self.call(Call::GetState, process, limit)?.map(|state| match state {
            0 => State::Running,
            1 => State::Locked,
            2 => State::Checkpointed,
            _ => State::Failed,
        }))
    }

    /// The first word of the arguments afterwards; nothing for a process that holds nothing and needs nothing.
    pub fn call(&self, call: Call, process: Process, limit: Duration) -> Result<Option<u32>, SuspendError> {
        // The driver takes bare pids, so the process is identified right before each call.
        if !process.is_alive() {
            return Ok(None);
        }
        if !self.pending().insert((process, call)) {
            return Err(unanswered(process, call));
        }
        let (own, (answer, answered)) = (self.clone(), mpsc::channel());
        let mut arguments = Arguments([0; 16]);
        arguments.0[0] = if call == Call::Lock { limit.as_millis().max(1) as u32 } else { 0 };
        let started = thread::Builder::new().name("checkpoint-call".into()).spawn(move || {
            // SAFETY: `arguments` has the size and alignment of every call's structure, with reserved fields zero.
            let code = unsafe { own.functions[call as usize](process.pid, &mut arguments) };
            own.pending().remove(&(process, call));
            let _ = answer.send((code, arguments.0[0]));
        });
        if let Err(error) = started {
            self.pending().remove(&(process, call));
            return Err(SuspendError::Failed(format!("cannot start a thread: {error}")));
        }
        let refusal =
            |code| format!("the driver could not {} process {} (CUDA error {code})", verb(call), process.pid);
        match answered.recv_timeout(limit + MARGIN) {
            Ok((0, word)) => Ok(Some(word)),
            Ok((NOT_INITIALIZED, _)) if call == Call::GetState => Ok(None),
            _ if !process.is_alive() => Ok(None),
            Ok((NOT_SUPPORTED, _)) => Err(SuspendError::Unsupported(process, refusal(NOT_SUPPORTED))),
            Ok((code, _)) if call == Call::Lock => {
                Err(SuspendError::Busy(format!("{}; its work on the card may not have ended", refusal(code))))
            }
            Ok((code, _)) => Err(SuspendError::Failed(refusal(code))),
            Err(_) => Err(unanswered(process, call)),
        }
    }

    /// Fails while a call that was given up on could still change one of `processes`.
    pub fn check_idle(&self, processes: &[Process]) -> Result<(), SuspendError> {
        let pending = self.pending().iter().copied().find(|(process, _)| processes.contains(process));
        pending.map_or(Ok(()), |(process, call)| Err(unanswered(process, call)))
    }

    fn pending(&self) -> MutexGuard<'_, BTreeSet<(Process, Call)>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn verb(call: Call) -> &'static str {
    ["read the state of", "lock", "checkpoint", "restore", "unlock"][call as usize]
}

fn unanswered(process: Process, call: Call) -> SuspendError {
    let why = format!(
        "the driver's call to {} process {} timed out (see --release-timeout)",
        verb(call),
        process.pid
    );
    SuspendError::TimedOut(process, why)
}
