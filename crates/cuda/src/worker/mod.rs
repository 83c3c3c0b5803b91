//! Further processes, each with a context of its own. They are this same program, entered through [`worker_entry`].

mod channel;
mod messages;
mod service;

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use channel::{Channel, End};
use cotenant_core::{Event, GpuError, Nanos};
pub use messages::{Reply, Request};

use crate::clock::{Clock, nap};

const ARGUMENT: &str = "__cotenant-worker";
/// Long enough for a context to be made and its kernels compiled on a busy host.
const ANSWER_WITHIN: Nanos = Nanos::seconds(120);

static HAS_ENTRY: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`. In a process that was started for tenants with a `process` of their
/// own, it does their work and exits; anywhere else it returns at once.
///
/// A program that never calls it can do everything but run such tenants on a real card.
pub fn worker_entry() {
    HAS_ENTRY.store(true, Ordering::Relaxed);
    if std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT) {
        service::serve();
    }
}

/// Whether this program can start workers.
pub fn has_entry() -> bool {
    HAS_ENTRY.load(Ordering::Relaxed)
}

/// A running worker. It ends when this is dropped, and when this process dies.
pub struct Worker {
    child: Child,
    channel: Channel,
    checked: Nanos,
}

impl Worker {
    pub fn start() -> Result<Self, GpuError> {
        let start = || {
            let file = Channel::file()?;
            let channel = Channel::map(&file, End::Parent)?;
            // This path still names the running program after an upgrade has replaced its file.
            let own = std::path::Path::new("/proc/self/exe");
            let program = if own.exists() { own.to_owned() } else { std::env::current_exe()? };
            let mut command = std::process::Command::new(program);
            // In a group of its own it does not get the terminal's signals, which are the parent's to handle.
            command.arg0("cotenant").arg(ARGUMENT).stdin(Stdio::piped()).stdout(file).process_group(0);
            Ok(Self { child: command.spawn()?, channel, checked: Nanos::ZERO })
        };
        start().map_err(|error: std::io::Error| {
            GpuError::Failed(format!("cannot start a worker process: {error}"))
        })
    }

    pub fn send(&mut self, request: &Request) {
        self.channel.send(request);
    }

    fn receive(&mut self) -> Result<Option<Reply>, GpuError> {
        match self.channel.receive() {
            Ok(Some(Reply::Failed(error))) => Err(error),
            Ok(reply) => Ok(reply),
            Err(error) => Err(GpuError::Failed(format!("a worker process sent nonsense: {error}"))),
        }
    }

    /// As `receive`, but now and then it also looks whether the process still lives.
    fn receive_from_living(&mut self, now: Nanos) -> Result<Option<Reply>, GpuError> {
        if now.0.abs_diff(self.checked.0) > Nanos::millis(100).0 {
            self.checked = now;
            if let Ok(Some(status)) = self.child.try_wait() {
                let died = || GpuError::Failed(format!("a worker process died ({status})"));
                return self.receive()?.ok_or_else(died).map(Some);
            }
        }
        self.receive()
    }

    /// Appends what it has reported.
    pub fn poll(&mut self, now: Nanos, events: &mut Vec<Event>) -> Result<(), GpuError> {
        while let Some(Reply::Event(event)) = self.receive_from_living(now)? {
            events.push(event);
        }
        Ok(())
    }

    /// Waits until it has its context. If it gets none, this process can still use the card.
    pub fn await_context(&mut self) -> Result<(), GpuError> {
        self.answer().map(drop).map_err(|error| match error {
            GpuError::Unavailable(reason) => GpuError::Unsupported {
                tenant: None,
                reason: format!(
                    "a further process cannot use the card, as in exclusive-process mode or with too little memory free ({reason})"
                ),
            },
            other => other,
        })
    }

    /// Waits for the answer to a request, passing over events.
    pub fn answer(&mut self) -> Result<Reply, GpuError> {
        let clock = Clock::start();
        while clock.now() < ANSWER_WITHIN {
            match self.receive_from_living(clock.now())? {
                Some(Reply::Event(_)) => {}
                Some(reply) => return Ok(reply),
                None => nap(),
            }
        }
        Err(GpuError::Failed(format!("a worker process did not answer in {ANSWER_WITHIN}")))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Its memory is free only once it has gone. One that is stuck in the driver is left to end by itself.
        self.child.kill().ok();
        let clock = Clock::start();
        while matches!(self.child.try_wait(), Ok(None)) && clock.now() < Nanos::seconds(5) {
            nap();
        }
    }
}
