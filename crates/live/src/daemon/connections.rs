//! Connections. No client can make the daemon wait, or hold more than a bounded amount of its memory.

use std::io::{ErrorKind, IoSlice, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use cotenant_core::Nanos;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, send, sendmsg};
use nix::unistd::geteuid;

use crate::registry::ClientId;
use crate::system::process::Process;
use crate::system::socket::Peer;
use crate::wire::{self, MAX_REQUEST, Reply, Request};

/// For a first request, for the rest of a line, and for taking a reply.
const STALL: Nanos = Nanos::seconds(5);
/// Replies that a client may leave untaken; a status of the most tenants fits.
const MAX_BACKLOG: usize = 4 << 20;
const MAX_CLIENTS: u64 = 4096;
/// For the books, /proc, the driver and metrics.
const SPARE_DESCRIPTORS: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has yet to say what it wants, or has had its last reply.
    Unknown,
    /// It waits for a status, or for the answer to an order.
    Operator,
    /// It has joined or attached.
    Tenant,
    /// The launch gate in one of a tenant's processes.
    Gate,
}

pub struct Client {
    stream: UnixStream,
    pub peer: Peer,
    pub role: Role,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// Goes out with the next reply.
    enclosure: Option<OwnedFd>,
    /// When it came or last sent a whole line.
    heard: Nanos,
    /// Since when a part of a line has waited for its end.
    partial: Option<Nanos>,
    /// Since when its socket has been full.
    blocked: Option<Nanos>,
    /// It is dropped once its replies are out.
    closing: bool,
}

/// Why a connection ends.
pub enum Hangup {
    Closed,
    Misbehaved(String),
}

impl Client {
    /// Reads once, so that a flood takes turns with the others, and appends the whole requests.
    pub fn receive(&mut self, now: Nanos, requests: &mut Vec<Request>) -> Result<(), Hangup> {
        let mut chunk = [0; MAX_REQUEST];
        match self.stream.read(&mut chunk) {
            Ok(0) => return Err(Hangup::Closed),
            Ok(_) if self.closing => return Ok(()),
            Ok(count) => self.inbox.extend_from_slice(&chunk[..count]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Ok(());
            }
            Err(_) => return Err(Hangup::Closed),
        }
        let mut taken = 0;
        for line in self.inbox.split_inclusive(|&byte| byte == b'\n') {
            if line.len() > MAX_REQUEST {
                return Err(Hangup::Misbehaved(format!("a request is longer than {MAX_REQUEST} bytes")));
            }
            if line.ends_with(b"\n") {
                taken += line.len();
                let request = serde_json::from_slice(line);
                requests.push(
                    request.map_err(|error| Hangup::Misbehaved(format!("malformed request: {error}")))?,
                );
            }
        }
        self.inbox.drain(..taken);
        if taken > 0 {
            (self.heard, self.partial) = (now, None);
        }
        if !self.inbox.is_empty() {
            self.partial.get_or_insert(now);
        }
        Ok(())
    }

    /// For a client that has closed its half, which epoll would go on reporting.
    pub fn stop_reading(&mut self, epoll: &Epoll) -> bool {
        epoll.delete(&self.stream).is_ok()
    }

    pub fn is_closing(&self) -> bool {
        self.closing
    }

    fn is_stalled(&self, now: Nanos) -> bool {
        let idle = (self.role == Role::Unknown).then_some(self.heard);
        [idle, self.partial, self.blocked].into_iter().flatten().any(|since| now - since > STALL)
    }

    /// Writes what the socket takes, and says whether the connection goes on.
    fn flush(&mut self, now: Nanos, id: ClientId, epoll: &Epoll) -> bool {
        let (socket, flags) = (self.stream.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
        let sent = match self.enclosure.take() {
            Some(enclosure) => {
                let enclosed = [ControlMessage::ScmRights(&[enclosure.as_raw_fd()])];
                sendmsg::<()>(socket, &[IoSlice::new(&self.outbox)], &enclosed, flags, None)
            }
            None => send(socket, &self.outbox, flags),
        };
        match sent {
            Ok(count) => drop(self.outbox.drain(..count)),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(_) => return false,
        }
        let full = !self.outbox.is_empty();
        if full != self.blocked.is_some() {
            self.blocked = full.then_some(now);
            let flags = if full { EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
            if epoll.modify(&self.stream, &mut EpollEvent::new(flags, id.0 as u64)).is_err() {
                return false;
            }
        }
        self.outbox.len() <= MAX_BACKLOG && (full || !self.closing)
    }
}

pub struct Clients {
    listener: UnixListener,
    /// Whether the socket's mode admits a group.
    shared: bool,
    limit: usize,
    slots: Vec<Option<Client>>,
    unflushed: Vec<ClientId>,
}

impl Clients {
    pub fn new(listener: UnixListener, shared: bool) -> Self {
        Self { listener, shared, limit: client_limit(), slots: Vec::new(), unflushed: Vec::new() }
    }

    pub fn accept(&mut self, now: Nanos, epoll: &Epoll) -> Option<ClientId> {
        let (stream, _) = self.listener.accept().ok()?;
        // The socket's mode keeps others out already; this holds even if somebody loosens it.
        let is_welcome = |peer: &Peer| self.shared || peer.user == geteuid().as_raw() || peer.user == 0;
        let peer = Peer::of(&stream).filter(is_welcome)?;
        if self.iter().count() >= self.limit {
            let silent = self.iter().filter(|(_, client)| client.role == Role::Unknown && !client.closing);
            let (oldest, _) = silent.min_by_key(|(_, client)| client.heard)?;
            self.remove(oldest);
        }
        let index = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        stream.set_nonblocking(true).ok()?;
        epoll.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, index as u64)).ok()?;
        self.slots[index] = Some(Client {
            stream,
            peer,
            role: Role::Unknown,
            inbox: Vec::new(),
            outbox: Vec::new(),
            enclosure: None,
            heard: now,
            partial: None,
            blocked: None,
            closing: false,
        });
        Some(ClientId(index))
    }

    pub fn remove(&mut self, id: ClientId) -> Option<Client> {
        self.slots.get_mut(id.0)?.take()
    }

    pub fn get_mut(&mut self, id: ClientId) -> Option<&mut Client> {
        self.slots.get_mut(id.0)?.as_mut()
    }

    fn iter(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| Some((ClientId(index), slot.as_ref()?)))
    }

    /// How many gates' connections `process` has opened.
    pub fn gates_opened_by(&self, process: Option<Process>) -> usize {
        self.iter().filter(|(_, client)| client.role == Role::Gate && client.peer.process == process).count()
    }

    /// Queues a reply; none leaves before the books that it rests on are stored.
    pub fn send(&mut self, id: ClientId, reply: &Reply) {
        if let Some(client) = self.get_mut(id).filter(|client| !client.closing) {
            wire::encode(reply, &mut client.outbox);
            self.unflushed.push(id);
        }
    }

    /// Gives a gate its role and its page.
    pub fn hand_over(&mut self, id: ClientId, page: OwnedFd) {
        if let Some(client) = self.get_mut(id) {
            (client.role, client.enclosure) = (Role::Gate, Some(page));
        }
        self.send(id, &Reply::Mapped);
    }

    /// Queues a last reply.
    pub fn dismiss(&mut self, id: ClientId, reply: &Reply) {
        self.send(id, reply);
        if let Some(client) = self.get_mut(id) {
            (client.closing, client.role) = (true, Role::Unknown);
        }
    }

    pub fn writable(&mut self, id: ClientId) {
        self.unflushed.push(id);
    }

    /// Sends what is queued, and returns the connections that must be dropped.
    pub fn flush(&mut self, now: Nanos, epoll: &Epoll) -> Vec<ClientId> {
        let slots = &mut self.slots;
        let ends = |&id: &ClientId| {
            slots[id.0]
                .as_mut()
                .is_some_and(|client| !client.outbox.is_empty() && !client.flush(now, id, epoll))
        };
        self.unflushed.drain(..).filter(ends).collect()
    }

    pub fn stalled(&self, now: Nanos) -> Vec<ClientId> {
        self.iter().filter(|(_, client)| client.is_stalled(now)).map(|(id, _)| id).collect()
    }
}

/// Few enough that clients can never take the descriptors that the daemon itself needs.
fn client_limit() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return 512 };
    let wanted = hard.min(MAX_CLIENTS + SPARE_DESCRIPTORS).max(soft);
    let limit = if setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok() { wanted } else { soft };
    limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 4).min(MAX_CLIENTS) as usize
}
