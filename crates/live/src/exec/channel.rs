//! How the two processes of `exec` talk, and wait for their children.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::sys::signalfd::SignalFd;

use crate::client::wait_for_any;

/// What the two processes tell each other.
#[derive(Clone, Copy, Debug)]
pub enum Message {
    /// The wrapper got a signal that the command did not.
    Pass(i32),
    /// The wrapper got a signal from the terminal, as did the command if there is one.
    Saw(i32),
    /// The command has this pid.
    Started(i32),
    /// The command ended with this code, but its descendants live on.
    Ended(i32),
    /// Sent back at once by a wrapper that is not stopped.
    Ping,
}

/// Nothing once the other process has gone.
pub struct Channel(pub Option<UnixStream>);

impl Channel {
    pub fn send(&mut self, message: Message) {
        let (kind, number) = match message {
            Message::Pass(number) => (0, number),
            Message::Saw(number) => (1, number),
            Message::Started(number) => (2, number),
            Message::Ended(number) => (3, number),
            Message::Ping => (4, 0),
        };
        if let Some(stream) = &mut self.0 {
            // If the other has gone, the next `receive` finds that out.
            let _ = stream.write_all([kind, number].map(i32::to_ne_bytes).as_flattened());
        }
    }

    pub fn receive(&mut self) -> Option<Message> {
        let stream =
            self.0.as_mut().filter(|stream| wait_for_any(&[stream.as_fd()], Some(Instant::now())))?;
        let mut bytes = [[0; 4]; 2];
        if stream.read_exact(bytes.as_flattened_mut()).is_err() {
            self.0 = None;
            return None;
        }
        let [kind, number] = bytes.map(i32::from_ne_bytes);
        let kinds = [Message::Pass, Message::Saw, Message::Started, Message::Ended];
        Some(kinds.get(kind as usize).map_or(Message::Ping, |message| message(number)))
    }

    /// What to sleep on.
    pub fn with<'a>(&'a self, signals: &'a SignalFd) -> Vec<BorrowedFd<'a>> {
        self.0.iter().map(AsFd::as_fd).chain([signals.as_fd()]).collect()
    }
}

/// What came of looking for a child that has ended.
pub enum Reaped {
    /// Its pid, and its exit code as a shell gives it: 128 plus the signal, if one ended it.
    Child(i32, u8),
    NoneEnded,
    NoneLeft,
}

pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: the call writes one integer through the pointer. nix's wrapper would lose real-time signals.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        0 => Reaped::NoneEnded,
        ..0 => Reaped::NoneLeft,
        pid if libc::WIFSIGNALED(status) => Reaped::Child(pid, 128 + libc::WTERMSIG(status) as u8),
        pid => Reaped::Child(pid, libc::WEXITSTATUS(status) as u8),
    }
}
