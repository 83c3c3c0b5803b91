//! A client's end of one connection.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, send};

use crate::error::Error;
use crate::system::socket::SocketPath;
use crate::wire::{self, Reply, Request};

/// For what the daemon answers at once.
pub const PROMPT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 64 << 20;

#[derive(Debug)]
pub struct Connection {
    stream: UnixStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
}

fn hung_up() -> Error {
    Error::Protocol("the daemon hung up".into())
}

impl Connection {
    pub fn open(socket: &SocketPath, first: &Request) -> Result<Self, Error> {
        let absent = |source| Error::NoDaemon { socket: socket.path().to_owned(), source };
        let stream = UnixStream::connect(socket.path()).map_err(absent)?;
        stream.set_write_timeout(Some(PROMPT)).map_err(absent)?;
        let mut connection = Self { stream, inbox: Vec::new(), outbox: Vec::new() };
        // If the daemon has hung up already, `receive` says so, after any reason that it gave.
        let _ = connection.send(first);
        Ok(connection)
    }

    pub fn send(&mut self, request: &Request) -> Result<(), Error> {
        self.outbox.clear();
        wire::encode(request, &mut self.outbox);
        let mut rest = &self.outbox[..];
        while !rest.is_empty() {
            // A dead daemon must not kill the program with SIGPIPE.
            match send(self.stream.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::EINTR) => {}
                Err(_) => return Err(hung_up()),
            }
        }
        Ok(())
    }

    /// The daemon sees the end even while a forked child has the socket open.
    pub fn end(self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// The next reply, which should come at once.
    pub fn answer(&mut self) -> Result<Reply, Error> {
        let silent = || Error::Protocol(format!("the daemon has not answered in {} s", PROMPT.as_secs()));
        self.receive(Some(Instant::now() + PROMPT))?.ok_or_else(silent)
    }

    /// The next reply, or nothing if `deadline` passes first.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Reply>, Error> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.inbox[searched..].iter().position(|&byte| byte == b'\n') {
                let reply = serde_json::from_slice(&self.inbox[..searched + end]);
                self.inbox.drain(..=searched + end);
                return match reply {
                    Ok(Reply::Error { reason }) => Err(Error::Invalid(reason)),
                    Ok(reply) => Ok(Some(reply)),
                    Err(error) => Err(Error::Protocol(format!("the daemon's reply is malformed: {error}"))),
                };
            }
            searched = self.inbox.len();
            if deadline.is_some() && !wait_for_any(&[self.as_fd()], deadline) {
                return Ok(None);
            }
            self.read()?;
        }
    }

    fn read(&mut self) -> Result<(), Error> {
        let mut chunk = [0; 4096];
        match self.stream.read(&mut chunk) {
            Ok(count @ 1..) if self.inbox.len() < MAX_REPLY => self.inbox.extend_from_slice(&chunk[..count]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return Err(hung_up()),
        }
        Ok(())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Whether one of `descriptors` became readable before `deadline`.
pub fn wait_for_any(descriptors: &[BorrowedFd<'_>], deadline: Option<Instant>) -> bool {
    let mut watched: Vec<_> =
        descriptors.iter().map(|&descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let millis = left.map(|left| left.as_micros().div_ceil(1000).min(60_000) as u16);
        match poll(&mut watched, PollTimeout::from(millis)) {
            Ok(0) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return false,
            Ok(0) | Err(Errno::EINTR) => {}
            _ => return true,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::wire::{Action, VERSION};

    #[test]
    fn a_hang_up_during_the_first_request_is_heard_like_a_later_one() {
        let mut dismissal = Vec::new();
        wire::encode(&Reply::Error { reason: "too long".into() }, &mut dismissal);
        for (last_words, expected) in [(Vec::new(), "the daemon hung up"), (dismissal, "too long")] {
            let folder = tempfile::tempdir().unwrap();
            let socket = SocketPath::new(Some(&folder.path().join("socket"))).unwrap();
            let listener = UnixListener::bind(socket.path()).unwrap();
            let daemon = std::thread::spawn(move || listener.accept()?.0.write_all(&last_words));
            // It is more than a socket holds, so it cannot have been sent before the hang-up.
            let first = Request::Steer { version: VERSION, name: "x".repeat(8 << 20), action: Action::Wake };
            let mut connection = Connection::open(&socket, &first).unwrap();
            daemon.join().unwrap().unwrap();
            assert_eq!(connection.answer().unwrap_err().to_string(), expected);
        }
    }
}
