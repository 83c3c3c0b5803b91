//! Reservations and leases for Rust programs. The `cotenant` crate exports these types, so they can never break.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use cotenant_core::Bytes;

use super::connection::{PROMPT, wait_for_any};
use super::self_resume::Residency;
use super::session::{AdmissionWait, Session};
use crate::ask::{Ask, Eviction};
use crate::error::{Doing, Error};
use crate::placement::Visible;
use crate::system::socket::SocketPath;
use crate::wire::{Join, Reply, Request, VERSION};

/// Names the tenant in the processes that `exec` starts.
pub const TENANT_VARIABLE: &str = "COTENANT_TENANT";

type Unload = Box<dyn FnMut() -> bool + Send>;

/// A request for memory on the card, to be put to the daemon.
#[must_use = "nothing is asked for until `join`"]
pub struct Claim {
    ask: Ask,
    socket: Option<PathBuf>,
    patience: Option<Duration>,
    unload: Option<Unload>,
}

impl Claim {
    /// A claim under a name that no other tenant has. Unless told otherwise it reserves nothing, has
    /// priority zero and is evicted by suspension, or is as the daemon's scenario says for that name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { ask: Ask { name: name.into(), ..Ask::default() }, socket: None, patience: None, unload: None }
    }

    /// The most that this process and its children will hold, contexts included.
    pub fn vram_bytes(mut self, bytes: u64) -> Self {
        self.ask.vram = Some(Bytes(bytes));
        self
    }

    /// The cards, as `exec --gpu` takes them: indices or UUIDs with commas between, or `any` for the daemon's choice,
    /// which [`Tenant::gpus`] then tells. By default they are those that `CUDA_VISIBLE_DEVICES` names, or else CUDA's
    /// device 0. The reservation is made on each.
    pub fn gpu(mut self, cards: impl Into<String>) -> Self {
        self.ask.gpu = Some(cards.into());
        self
    }

    /// A tenant can evict only those of lower priority.
    pub fn priority(mut self, priority: i32) -> Self {
        self.ask.priority = Some(priority);
        self
    }

    /// Never be evicted.
    pub fn pinned(mut self) -> Self {
        (self.ask.eviction, self.unload) = (Some(Eviction::Never), None);
        self
    }

    /// Be evicted by a call to `unload`, on a thread of its own, once no lease is held. It frees the memory
    /// and returns whether it could. Load again under the next lease.
    pub fn on_unload(mut self, unload: impl FnMut() -> bool + Send + 'static) -> Self {
        self.ask.eviction = Some(Eviction::Unload);
        self.unload = Some(Box::new(unload));
        self
    }

    /// The daemon's socket, if it is not where `cotenant serve` puts it by default.
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.socket = Some(path.into());
        self
    }

    /// How long [`join`](Self::join) waits for room; for ever by default. Zero still waits for the tenants
    /// that are being evicted on this one's behalf.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = Some(limit);
        self
    }

    /// Waits until the memory is reserved.
    pub fn join(self) -> Result<Tenant, Error> {
        self.ask.check()?;
        let name = self.ask.name.clone();
        let join =
            Join { version: VERSION, ask: self.ask, visible: Visible::of(env::var_os), ..Join::default() };
        let mut session =
            Session::new(SocketPath::new(self.socket.as_deref())?, name, Request::Join(Box::new(join)));
        session.connect()?;
        let mut tenant = Tenant { session, joined: true, unloader: None };
        let mut patience = AdmissionWait::new(self.patience);
        while !tenant.session.admitted {
            patience.check(&tenant.session)?;
            if !tenant.session.reconnect() {
                tenant.session.wait_with(&[], None);
            } else if let Some(Reply::Waiting { soon, reason }) =
                tenant.session.receive(patience.deadline(&tenant.session))?
            {
                patience.hear(soon, reason);
            }
        }
        tenant.unloader = self.unload.map(|unload| start_unloader(&tenant.session, unload)).transpose()?;
        Ok(tenant)
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("ask", &self.ask).field("socket", &self.socket).finish_non_exhaustive()
    }
}

/// A handle on a tenant. Dropping the one that [`Claim::join`] gave returns the reservation.
#[derive(Debug)]
pub struct Tenant {
    session: Session,
    joined: bool,
    /// Closing it ends the thread that unloads.
    unloader: Option<UnixStream>,
}

impl Tenant {
    /// The tenant that `cotenant exec` started this process in, if it did.
    pub fn current() -> Result<Option<Self>, Error> {
        let Ok(name) = env::var(TENANT_VARIABLE) else { return Ok(None) };
        let session = attach(SocketPath::new(None)?, &name, false)?;
        Ok(Some(Self { session, joined: false, unloader: None }))
    }

    /// The UUIDs of the cards on which [`Claim::join`] has reserved its memory, as `CUDA_VISIBLE_DEVICES` takes them.
    /// It is empty on a host with one card, and for a handle that did not join.
    pub fn gpus(&self) -> &[String] {
        &self.session.cards
    }

    /// Another handle on this tenant, so that another thread can hold a lease at the same time.
    pub fn try_clone(&self) -> Result<Self, Error> {
        let session = attach(self.session.socket().clone(), self.session.name(), false)?;
        Ok(Self { session, joined: false, unloader: None })
    }

    /// Waits until the tenant has its memory, and keeps it from being evicted until the lease is dropped or
    /// the daemon's drain time-out has passed. If the daemon has died, a tenant that has its memory runs on.
    pub fn lease(&mut self) -> Result<Lease<'_>, Error> {
        self.lease_by(None)
    }

    /// As [`lease`](Self::lease), but gives up with [`Error::NoRoom`] after `limit`.
    pub fn lease_within(&mut self, limit: Duration) -> Result<Lease<'_>, Error> {
        self.lease_by(Instant::now().checked_add(limit))
    }

    fn lease_by(&mut self, deadline: Option<Instant>) -> Result<Lease<'_>, Error> {
        let mut asked = false;
        loop {
            if !self.session.reconnect() {
                if self.session.without_daemon() != Residency::Evicted {
                    return Ok(Lease { session: None });
                }
                self.session.wait_with(&[], deadline);
            }
            asked = self.session.admitted && (asked || self.session.send(&Request::Lease));
            if self.session.receive(deadline)? == Some(Reply::Granted) {
                return Ok(Lease { session: Some(&mut self.session) });
            }
            asked &= self.session.admitted;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                // A grant could still come on this connection, and be taken for the next lease's.
                self.session.hang_up();
                return Err(Error::NoRoom(format!("{} got no lease in time", self.session.name())));
            }
        }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if self.joined {
            self.session.leave(|_| {});
        }
    }
}

/// Leave to use the tenant's memory for one batch of work, until it is dropped.
#[derive(Debug)]
#[must_use = "a lease ends when it is dropped"]
pub struct Lease<'a> {
    /// Nothing if there was no daemon to ask.
    session: Option<&'a mut Session>,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(session) = &mut self.session {
            session.send(&Request::Done);
        }
    }
}

fn attach(socket: SocketPath, name: &str, unloads: bool) -> Result<Session, Error> {
    let mut session = Session::new(
        socket,
        name.to_owned(),
        Request::Attach { version: VERSION, name: name.to_owned(), unloads },
    );
    if session.reconnect() {
        session.receive(Some(Instant::now() + PROMPT))?;
    }
    Ok(session)
}

/// Unloads have a connection and a thread of their own, since they come while the program is not asking.
fn start_unloader(session: &Session, mut unload: Unload) -> Result<UnixStream, Error> {
    let mut session = attach(session.socket().clone(), session.name(), true)?;
    let (handle, closed) = UnixStream::pair().doing("make a socket pair")?;
    let serve = move || {
        while !wait_for_any(&[closed.as_fd()], Some(Instant::now())) {
            session.reconnect();
            match session.receive(Some(Instant::now())) {
                Ok(Some(Reply::Unload)) => _ = session.send(&Request::Unloaded { ok: unload() }),
                Ok(Some(_)) => {}
                _ => session.wait_with(&[closed.as_fd()], None),
            }
        }
    };
    thread::Builder::new().name("cotenant-unload".into()).spawn(serve).doing("start a thread")?;
    Ok(handle)
}
