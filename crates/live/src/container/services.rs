//! The two things that a container can ask of its supervisor. Neither can name another tenant.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use cotenant_gate::LAYOUT;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::error::{Doing, Error};
use crate::system::container::Container;
use crate::system::process::Process;
use crate::system::socket::{Peer, SocketPath};
use crate::wire::{self, Request, VERSION};

/// After each request. The supervisor runs outside the container's limits, which a flood must not get round.
const PAUSE: Duration = Duration::from_millis(2);
const LONGEST_REQUEST: Duration = Duration::from_millis(400);
/// For which a container can keep other tenants from taking room.
const LONGEST_TURN: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Services {
    pub container: Container,
    pub socket: SocketPath,
    pub name: String,
    /// Whether it was given one particular card.
    pub is_confined: bool,
}

impl Services {
    /// Answers on both sockets for as long as this process lives.
    pub fn start(self, gates: UnixListener, turns: UnixListener) -> Result<(), Error> {
        self.clone().answer(gates, Self::connect_gate)?;
        self.answer(turns, Self::give_turn)
    }

    fn answer(
        self,
        listener: UnixListener,
        serve: fn(&Self, UnixStream, Process) -> Option<()>,
    ) -> Result<(), Error> {
        let work = move || {
            for stream in listener.incoming() {
                // Containers that share a PID namespace can reach each other's files through /proc.
                let own = |stream| Peer::of(stream)?.process.filter(|&it| self.container.holds(it));
                let process = stream.as_ref().ok().and_then(own);
                stream.ok().zip(process).and_then(|(stream, process)| serve(&self, stream, process));
                thread::sleep(PAUSE);
            }
        };
        thread::Builder::new().spawn(work).map(drop).doing("start a thread")
    }

    /// Hands a gate a connection to the daemon on which it has been introduced already. The first request fixes what
    /// a connection is for, so the gate can do nothing with it but take its page and ring.
    fn connect_gate(&self, mut gate: UnixStream, process: Process) -> Option<()> {
        let mut uuid = [0; 16];
        gate.set_read_timeout(Some(LONGEST_REQUEST)).and_then(|()| gate.read_exact(&mut uuid)).ok()?;
        let card = (uuid != [0; 16]).then(|| format!("{:032x}", u128::from_be_bytes(uuid)));
        // The daemon would set its reservation aside on that card too.
        if card.is_some() && self.is_confined {
            return None;
        }
        let (name, process, mut greeting) = (self.name.clone(), Some(process), Vec::new());
        wire::encode(&Request::Gate { version: VERSION, layout: LAYOUT, name, process, card }, &mut greeting);
        let mut daemon = UnixStream::connect(self.socket.path()).ok()?;
        daemon.write_all(&greeting).ok()?;
        let (enclosed, flags) = ([daemon.as_raw_fd()], MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT);
        let enclosed = [ControlMessage::ScmRights(&enclosed)];
        sendmsg::<()>(gate.as_raw_fd(), &[IoSlice::new(&[0])], &enclosed, flags, None).ok().map(drop)
    }

    /// With no daemon, gates take room one at a time, under a lock on the socket's folder. A descriptor for that
    /// would lead out of the container, so the lock is held here until the gate hangs up.
    fn give_turn(&self, mut gate: UnixStream, _: Process) -> Option<()> {
        let folder = self.socket.path().parent().and_then(|it| File::open(it).ok());
        let _turn = Flock::lock(folder.or_else(|| File::open("/").ok())?, FlockArg::LockExclusive).ok()?;
        gate.set_read_timeout(Some(LONGEST_TURN)).and_then(|()| gate.write_all(&[0])).ok()?;
        gate.read(&mut [0]).ok().map(drop)
    }
}
