//! The process on the host that registers a container, and speaks for it until it ends.

use std::fs::File;
use std::io::{ErrorKind, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cotenant_gate::LIBRARY;
use cotenant_gate::container::{CARDS_FILE, GATE, GATES_SOCKET, TURNS_SOCKET};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};

use super::bundle::Bundle;
use super::folder::Folder;
use super::image;
use super::services::Services;
use crate::ask::Ask;
use crate::client::{AdmissionWait, Session, wait_for_any};
use crate::error::{Doing, Error};
use crate::placement::{ANY, Visible};
use crate::system::container::Container;
use crate::system::socket::SocketPath;
use crate::wire::{Join, Reply, Request, VERSION};

/// How long a daemon that was started at the same time has to begin listening.
const DAEMON_START: Duration = Duration::from_secs(3);
/// Between looks for such a daemon, and at the container on a kernel that cannot tell of its end.
const POLL: Duration = Duration::from_millis(50);

/// A container to make a tenant of.
#[derive(Clone, Debug)]
pub struct Hook {
    /// The daemon's socket, if not the default.
    pub socket: Option<PathBuf>,
    /// What it asks for. With no card named, the daemon picks one.
    pub ask: Ask,
    /// How long it waits for room.
    pub patience: Duration,
    /// The container.
    pub bundle: Bundle,
}

struct Supervisor {
    session: Session,
    container: Container,
    /// Readable once the container has ended.
    end: Option<OwnedFd>,
}

/// Writes to `to_hook` once the container may start.
pub fn run(hook: &Hook, mut to_hook: PipeWriter) -> Result<(), Error> {
    if LIBRARY.is_empty() {
        return Err(Error::Invalid(
            "containers need the gate, and so x86-64 or AArch64 Linux with glibc".into(),
        ));
    }
    let socket = SocketPath::new(hook.socket.as_deref())?;
    let container = Container::of(hook.bundle.pid).ok_or_else(has_ended)?;
    let folder = Folder::open(&hook.bundle)?;
    image::check_glibc(&hook.bundle)?;
    folder.write(GATE, LIBRARY)?;
    image::keep_preloads(&hook.bundle, &folder)?;
    let (gates, turns) = (folder.listen(GATES_SOCKET)?, folder.listen(TURNS_SOCKET)?);
    // Signals for the terminal's job must not reach it, and it must keep no folder busy.
    setsid().doing("start a session")?;
    if socket.path().is_absolute() {
        std::env::set_current_dir("/").doing("leave the container's folder")?;
    }

    let visible = Visible::of(|name| hook.bundle.environment.get(name).map(Into::into));
    let (name, is_confined) = (hook.ask.name.clone(), hook.ask.gpu.is_some());
    // As under `exec`, the container's own setting stands unless it is given a card.
    let gpu = hook.ask.gpu.clone().or_else(|| visible.devices.is_none().then(|| ANY.into()));
    let replaced = visible.devices.clone().filter(|_| is_confined);
    let ask = Ask { gpu, ..hook.ask.clone() };
    let join = Join {
        version: VERSION,
        ask,
        visible,
        supervisor: true,
        container: Some(container),
        ..Join::default()
    };
    let session = Session::new(socket.clone(), name.clone(), Request::Join(Box::new(join)));
    let mut supervisor = Supervisor { session, container, end: container.init.open().ok() };
    let outcome = supervisor.await_admission(hook.patience).and_then(|()| {
        if !supervisor.session.cards.is_empty() {
            let lines = Vec::from_iter([supervisor.session.cards.join(",")].into_iter().chain(replaced));
            folder.write(CARDS_FILE, lines.join("\n").as_bytes())?;
        }
        drop(folder);
        Services { container, socket, name, is_confined }.start(gates, turns)?;
        // The runtime reads the hook's output to its end.
        let nowhere = File::options().read(true).write(true).open("/dev/null").doing("open /dev/null")?;
        let _ = (dup2_stdin(&nowhere), dup2_stdout(&nowhere), dup2_stderr(&nowhere));
        to_hook.write_all(&[0]).doing("tell the hook")?;
        supervisor.supervise();
        Ok(())
    });
    supervisor.session.leave(|_| {});
    outcome
}

fn has_ended() -> Error {
    Error::Invalid("the container's first process has ended, or is not this user's".into())
}

impl Supervisor {
    fn await_admission(&mut self, patience: Duration) -> Result<(), Error> {
        self.connect().map_err(|error| match error {
            Error::NoDaemon { .. } => {
                Error::Invalid(format!("{error}, or write the spec again with `cotenant cdi --socket`"))
            }
            error => error,
        })?;
        let mut patience = AdmissionWait::new(Some(patience));
        while self.container.init.is_alive() {
            self.session.reconnect();
            match self.session.receive(Some(Instant::now()))? {
                Some(Reply::Admitted) => return Ok(()),
                Some(Reply::Waiting { soon, reason }) => patience.hear(soon, reason),
                Some(_) => {}
                None => {
                    patience.check(&self.session)?;
                    self.sleep(patience.deadline(&self.session));
                }
            }
        }
        Err(has_ended())
    }

    fn connect(&mut self) -> Result<(), Error> {
        let (began, socket) = (Instant::now(), self.session.socket().path());
        let daemon = loop {
            match UnixStream::connect(socket) {
                Ok(stream) => {
                    break getsockopt(&stream, sockopt::PeerCredentials).doing("identify the daemon")?;
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
                        && began.elapsed() < DAEMON_START =>
                {
                    wait_for_any(&[], Some(Instant::now() + POLL));
                }
                Err(source) => return Err(Error::NoDaemon { socket: socket.to_owned(), source }),
            }
        };
        // The supervisor names the container's processes by the numbers that they have here.
        if daemon.pid() == 0 {
            return Err(Error::Invalid(
                "the daemon is outside the container engine's PID namespace; run both in the same one".into(),
            ));
        }
        self.session.connect()
    }

    /// The daemon's journal has all that it could be told.
    fn supervise(&mut self) {
        while self.container.init.is_alive() {
            if !self.session.reconnect() {
                self.session.without_daemon();
            }
            while let Ok(Some(_)) = self.session.receive(Some(Instant::now())) {}
            self.sleep(None);
        }
    }

    fn sleep(&self, deadline: Option<Instant>) {
        let look = self.end.is_none().then(|| Instant::now() + POLL);
        let end = Vec::from_iter(self.end.as_ref().map(AsFd::as_fd));
        self.session.wait_with(&end, deadline.into_iter().chain(look).min());
    }
}
