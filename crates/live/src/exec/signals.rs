//! The signal state that `exec` was started with, which the command gets as if it had been started directly.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::error::{Doing, Error};
use crate::system::process::is_ignored;

/// Signals that go on to the command.
const PASSED_ON: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, so only a constructor sees what was inherited.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(Signal::SIGPIPE), Relaxed);
    }
    note_sigpipe
};

#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    ignored: [(Signal, bool); 2],
}

impl Inherited {
    /// Leaves this process able to wait for its children.
    pub fn save() -> Result<Self, Error> {
        let ignored = [
            (Signal::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed)),
            (Signal::SIGCHLD, is_ignored(Signal::SIGCHLD)),
        ];
        // SAFETY: no handler is installed. An inherited SIG_IGN would make children vanish without a status.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing("take SIGCHLD")?;
        Ok(Self { mask: taken().thread_swap_mask(SigmaskHow::SIG_BLOCK).doing("block signals")?, ignored })
    }

    /// Safe between fork and exec.
    pub fn restore(&self) -> nix::Result<()> {
        for (number, _) in self.ignored.into_iter().filter(|&(_, is_ignored)| is_ignored) {
            // SAFETY: no handler is installed.
            unsafe { signal(number, SigHandler::SigIgn) }?;
        }
        self.mask.thread_set_mask()
    }
}

fn taken() -> SigSet {
    PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect()
}

/// Brings the signals that are passed on, SIGCHLD and `more`, in place of their usual effects.
pub fn descriptor(more: &[Signal]) -> Result<SignalFd, Error> {
    let signals: SigSet = taken().iter().chain(more.iter().copied()).collect();
    signals.thread_block().doing("block signals")?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).doing("take signals")
}
