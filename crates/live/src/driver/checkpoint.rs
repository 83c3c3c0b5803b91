//! The driver's calls that move another process's memory to the host and back (driver 570 and later).

use std::fmt;
use std::time::Duration;

use super::{function, load};
use crate::system::process::Process;

const NOT_SUPPORTED: i32 = 801;

/// Every call's arguments are 64 bytes of zeros, but for a lock's time-out in the first four.
#[repr(C, align(8))]
struct Arguments([u32; 16]);

type Call = unsafe extern "C" fn(i32, *mut Arguments) -> i32;

#[derive(Clone, Copy)]
pub struct Checkpoints {
    state: unsafe extern "C" fn(i32, *mut i32) -> i32,
    lock: Call,
    checkpoint: Call,
    restore: Call,
    unlock: Call,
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

/// A call that the driver did not carry out.
#[derive(Clone, Copy, Debug)]
pub struct CallError {
    call: &'static str,
    pub process: Process,
    code: i32,
}

impl CallError {
    pub fn is_unsupported(self) -> bool {
        self.code == NOT_SUPPORTED
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the driver could not {} process {} (CUDA error {})",
            self.call, self.process.pid, self.code
        )
    }
}

impl Checkpoints {
    pub fn open() -> Result<Self, String> {
        let library = load("libcuda.so.1")?;
        // SAFETY: the types are cuda.h's, and cuInit takes only an integer.
        unsafe {
            let checkpoints = Self {
                state: function(library, "cuCheckpointProcessGetState")?,
                lock: function(library, "cuCheckpointProcessLock")?,
                checkpoint: function(library, "cuCheckpointProcessCheckpoint")?,
                restore: function(library, "cuCheckpointProcessRestore")?,
                unlock: function(library, "cuCheckpointProcessUnlock")?,
            };
            // It makes no context. Without persistence mode, it keeps the card up while no other process does.
            match function::<unsafe extern "C" fn(u32) -> i32>(library, "cuInit")?(0) {
                0 => Ok(checkpoints),
                code => Err(format!("cuInit failed (CUDA error {code})")),
            }
        }
    }

    /// Nothing if the process has ended or has not started CUDA.
    pub fn state(&self, process: Process) -> Option<State> {
        if process.has_driver() == Some(false) || !process.is_alive() {
            return None;
        }
        let mut state = 0;
        // SAFETY: the call writes one integer through the pointer.
        let code = unsafe { (self.state)(process.pid, &mut state) };
        (code == 0).then_some(match state {
            0 => State::Running,
            1 => State::Locked,
            2 => State::Checkpointed,
            _ => State::Failed,
        })
    }

    /// Waits up to `patience` for the process's work on the card to end.
    pub fn lock(&self, process: Process, patience: Duration) -> Result<(), CallError> {
        call("lock", self.lock, process, patience.as_millis() as u32)
    }

    pub fn checkpoint(&self, process: Process) -> Result<(), CallError> {
        call("checkpoint", self.checkpoint, process, 0)
    }

    pub fn restore(&self, process: Process) -> Result<(), CallError> {
        call("restore", self.restore, process, 0)
    }

    pub fn unlock(&self, process: Process) -> Result<(), CallError> {
        call("unlock", self.unlock, process, 0)
    }
}

/// The driver takes bare pids, so the process is identified right before each call. One that has ended
/// holds nothing and needs nothing, which counts as success.
fn call(call: &'static str, function: Call, process: Process, first: u32) -> Result<(), CallError> {
    let mut arguments = Arguments([0; 16]);
    arguments.0[0] = first;
    if !process.is_alive() {
        return Ok(());
    }
    // SAFETY: `arguments` has the size and alignment of every call's structure, with reserved fields zero.
    match unsafe { function(process.pid, &mut arguments) } {
        code if code != 0 && process.is_alive() => Err(CallError { call, process, code }),
        _ => Ok(()),
    }
}
