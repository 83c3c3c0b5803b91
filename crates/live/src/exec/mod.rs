//! `cotenant exec`, in two processes.
//!
//! The front is the one that the user started: it passes on signals, and ends with the command's exit code
//! as soon as there is one. Its child, the keeper, speaks to the daemon, starts the command and adopts its
//! orphans. So the reservation lasts exactly as long as the process tree, even if the front is killed.
#![allow(unsafe_code, reason = "fork, and signal dispositions")]

mod front;
mod keeper;
mod preload;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork};

use crate::client::wait_for_any;
use crate::error::Doing;
use crate::system::process::Stat;
use crate::system::socket::Place;
use crate::{Ask, Error};

/// Signals that go on to the command.
const PASSED_ON: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};

/// A command to run as a tenant.
#[derive(Clone, Debug)]
pub struct Exec {
    /// The daemon's socket, if not the default.
    pub socket: Option<PathBuf>,
    /// What it asks for; the command gets a launch gate if that includes a timing.
    pub ask: Ask,
    /// How long it waits for room; for ever if absent.
    pub patience: Option<Duration>,
    /// The program and its arguments; never empty.
    pub command: Vec<OsString>,
    /// Run to make it unload.
    pub unload: Option<Vec<OsString>>,
    /// Run when it has room again after an unload.
    pub reload: Option<Vec<OsString>>,
    /// The folder in which its gates record their launches. A recording needs no daemon.
    pub record: Option<PathBuf>,
}

/// Runs the command once it is admitted, and returns its exit code; messages for the user go to `say`.
///
/// This forks, and returns in both processes. Each must report an error as usual and exit; the front's result
/// is the code that the keeper exits with.
pub fn exec(exec: &Exec, say: fn(&str)) -> Result<u8, Error> {
    exec.ask.check()?;
    let place = Place::new(exec.socket.as_deref())?;
    if Stat::read(Pid::this().as_raw()).is_some_and(|stat| stat.threads > 1) {
        return Err(Error::Invalid("exec cannot fork in a process that has started threads".into()));
    }
    // SAFETY: no handler is installed. An inherited SIG_IGN would make children vanish without a status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing("take SIGCHLD")?;
    let taken: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let inherited = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK).doing("block signals")?;
    let signals =
        SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).doing("take signals")?;
    let (to_keeper, to_front) = UnixStream::pair().doing("make a socket pair")?;
    // The command becomes the front's child if the keeper is killed.
    set_child_subreaper(true).doing("adopt orphans")?;
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { fork() }.doing("fork")? {
        ForkResult::Parent { child } => {
            drop(to_front);
            Ok(front::run(child, &signals, Channel(Some(to_keeper))))
        }
        ForkResult::Child => {
            drop(to_keeper);
            keeper::run(exec, place, &signals, Channel(Some(to_front)), inherited, say)
        }
    }
}

/// What the two processes tell each other.
#[derive(Clone, Copy, Debug)]
enum Word {
    /// The front got a signal that the command did not.
    Pass(i32),
    /// The front got a signal from the terminal, as did the command if there is one.
    Saw(i32),
    /// The command has this pid.
    Started(i32),
    /// The command ended with this code, but its descendants live on.
    Ended(i32),
}

/// Nothing once the other process has gone.
struct Channel(Option<UnixStream>);

impl Channel {
    fn send(&mut self, word: Word) {
        let (kind, number) = match word {
            Word::Pass(number) => (0, number),
            Word::Saw(number) => (1, number),
            Word::Started(number) => (2, number),
            Word::Ended(number) => (3, number),
        };
        if let Some(stream) = &mut self.0 {
            // If the other has gone, the next `receive` finds that out.
            let _ = stream.write_all([kind, number].map(i32::to_ne_bytes).as_flattened());
        }
    }

    fn receive(&mut self) -> Option<Word> {
        let stream =
            self.0.as_mut().filter(|stream| wait_for_any(&[stream.as_fd()], Some(Instant::now())))?;
        let mut bytes = [[0; 4]; 2];
        if stream.read_exact(bytes.as_flattened_mut()).is_err() {
            self.0 = None;
            return None;
        }
        let [kind, number] = bytes.map(i32::from_ne_bytes);
        [Word::Pass, Word::Saw, Word::Started, Word::Ended].get(kind as usize).map(|word| word(number))
    }

    /// What to sleep on.
    fn with<'a>(&'a self, signals: &'a SignalFd) -> Vec<BorrowedFd<'a>> {
        self.0.iter().map(AsFd::as_fd).chain([signals.as_fd()]).collect()
    }
}

/// What came of looking for a child that has ended.
enum Reaped {
    /// Its pid, and its exit code as a shell gives it: 128 plus the signal, if one ended it.
    Child(i32, u8),
    NoneEnded,
    NoneLeft,
}

fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: the call writes one integer through the pointer. nix's wrapper would lose real-time signals.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        0 => Reaped::NoneEnded,
        ..0 => Reaped::NoneLeft,
        pid if libc::WIFSIGNALED(status) => Reaped::Child(pid, 128 + libc::WTERMSIG(status) as u8),
        pid => Reaped::Child(pid, libc::WEXITSTATUS(status) as u8),
    }
}
