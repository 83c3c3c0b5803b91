//! A client's session with the daemon, kept across the daemon's deaths and restarts.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::connection::{Connection, PROMPT, wait_for_any};
use super::self_resume::{self, Residency};
use crate::error::Error;
use crate::system::socket::SocketPath;
use crate::wire::{MpsTerms, Reply, Request};

/// Between tries to reach a daemon that has gone.
const RECONNECT: Duration = Duration::from_millis(100);
/// Between tries with a daemon that turned the client away.
const AFTER_REFUSAL: Duration = Duration::from_secs(2);
/// How long a daemon has to come back before an evicted tenant helps itself, and how often it then tries.
const ABSENCE: Duration = Duration::from_secs(3);
const SELF_RESUME: Duration = Duration::from_millis(500);
/// For the daemon to see that the memory is free, so that whatever runs next finds it so.
const LEAVING: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Session {
    socket: SocketPath,
    name: String,
    /// The first request on each connection.
    greeting: Request,
    connection: Option<Connection>,
    /// Whether the daemon at the other end of `connection` has said `admitted`.
    pub admitted: bool,
    /// What a daemon has said of its MPS server.
    pub mps: Option<MpsTerms>,
    /// The UUIDs of its cards, on a host that has several.
    pub cards: Vec<String>,
    /// When to try to connect next, while there is no connection.
    retry: Instant,
    self_resume: Instant,
}

impl Session {
    /// Not yet connected.
    pub fn new(socket: SocketPath, name: String, greeting: Request) -> Self {
        let now = Instant::now();
        Self {
            socket,
            name,
            greeting,
            connection: None,
            admitted: false,
            mps: None,
            cards: Vec::new(),
            retry: now,
            self_resume: now + ABSENCE,
        }
    }

    pub fn connect(&mut self) -> Result<(), Error> {
        self.retry = Instant::now() + RECONNECT;
        Connection::open(&self.socket, &self.greeting).map(|connection| self.connection = Some(connection))
    }

    /// Sleeps until the daemon speaks, it is time to reconnect, one of `others` is readable or `deadline` passes.
    pub fn wait_with(&self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) {
        let descriptors: Vec<_> =
            others.iter().copied().chain(self.connection.as_ref().map(Connection::as_fd)).collect();
        let retry = self.connection.is_none().then_some(self.retry);
        wait_for_any(&descriptors, deadline.into_iter().chain(retry).min());
    }

    pub fn socket(&self) -> &SocketPath {
        &self.socket
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether any daemon has admitted the tenant.
    pub fn is_running(&self) -> bool {
        !matches!(&self.greeting, Request::Join(join) if !join.running)
    }

    pub fn send(&mut self, request: &Request) -> bool {
        let sent = self.connection.as_mut().is_some_and(|connection| connection.send(request).is_ok());
        if !sent {
            self.hang_up();
        }
        sent
    }

    pub fn hang_up(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.end();
            (self.admitted, self.retry, self.self_resume) = (false, Instant::now(), Instant::now() + ABSENCE);
        }
    }

    /// Connects again if that is due, and says whether there is a connection.
    pub fn reconnect(&mut self) -> bool {
        if self.connection.is_none() && Instant::now() >= self.retry {
            let _ = self.connect();
        }
        self.connection.is_some()
    }

    /// The next reply; nothing if `deadline` passes or the daemon has gone. Once the tenant runs, no daemon's
    /// answer is an error: it runs on, and asks again later.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Reply>, Error> {
        let Some(connection) = &mut self.connection else { return Ok(None) };
        let error = match connection.receive(deadline) {
            Ok(Some(Reply::Admitted)) => {
                if let Request::Join(join) = &mut self.greeting {
                    (join.running, join.mps) = (true, self.mps.is_some());
                    // The next daemon must not choose again.
                    if !self.cards.is_empty() {
                        join.ask.gpu = Some(self.cards.join(","));
                    }
                }
                self.admitted = true;
                return Ok(Some(Reply::Admitted));
            }
            Ok(Some(Reply::Mps(terms))) => {
                self.mps = Some(terms);
                return self.receive(deadline);
            }
            Ok(Some(Reply::Placed { cards })) => {
                // Later daemons also name the cards that it has strayed to.
                if !self.is_running() {
                    self.cards = cards;
                }
                return self.receive(deadline);
            }
            Ok(Some(Reply::Refused { reason })) => Error::Refused(reason),
            Err(error) => error,
            reply => return reply,
        };
        let was_admitted = self.admitted;
        self.hang_up();
        match error {
            Error::Protocol(_) if was_admitted => {}
            Error::Protocol(_) => self.retry += RECONNECT,
            _ if self.is_running() => self.retry += AFTER_REFUSAL,
            error => return Err(error),
        }
        Ok(None)
    }

    /// With no daemon: whether the tenant has its memory, once it has tried to get it back if that is due.
    pub fn without_daemon(&mut self) -> Residency {
        if Instant::now() < self.self_resume {
            return self_resume::residency(&self.socket, &self.name);
        }
        self.self_resume = Instant::now() + SELF_RESUME;
        self_resume::try_resume(&self.socket, &self.name)
    }

    /// Gives up the claim. A daemon that does not hear it finds out when the processes have gone.
    pub fn leave(&mut self, say: fn(&str)) {
        let deadline = Some(Instant::now() + LEAVING);
        self.retry = Instant::now();
        let is_reachable = self.connection.is_some() || (self.is_running() && self.reconnect());
        if is_reachable && self.send(&Request::Leave) {
            while let Ok(Some(reply)) = self.receive(deadline) {
                match reply {
                    Reply::Left => break,
                    Reply::Notice { text } => say(&text),
                    _ => {}
                }
            }
        }
        self.hang_up();
    }
}

/// Decides how long a request waits for its admission.
#[derive(Debug)]
pub struct AdmissionWait {
    limit: Option<Duration>,
    began: Instant,
    /// The daemon's last word on why it waits, and whether room is on its way.
    waiting: Option<(bool, String)>,
}

impl AdmissionWait {
    pub fn new(limit: Option<Duration>) -> Self {
        Self { limit, began: Instant::now(), waiting: None }
    }

    pub fn hear(&mut self, soon: bool, reason: String) {
        self.waiting = Some((soon, reason));
    }

    /// Even a client that will not wait stays for the daemon's answer, and for evictions made on its behalf,
    /// which have time-outs of their own.
    pub fn deadline(&self, session: &Session) -> Option<Instant> {
        let limit = match (&self.waiting, self.limit?) {
            (None, limit) if session.connection.is_some() => limit.max(PROMPT),
            (Some((true, _)), Duration::ZERO) if session.connection.is_some() => return None,
            (_, limit) => limit,
        };
        self.began.checked_add(limit)
    }

    pub fn check(&self, session: &Session) -> Result<(), Error> {
        if self.deadline(session).is_none_or(|deadline| Instant::now() < deadline) {
            return Ok(());
        }
        Err(match &self.waiting {
            Some((_, reason)) if self.limit == Some(Duration::ZERO) => {
                Error::NoRoom(format!("{} is not admitted: {reason}", session.name))
            }
            Some((_, reason)) => {
                Error::NoRoom(format!("{} is not admitted in time; it was last told: {reason}", session.name))
            }
            None => Error::Protocol("the daemon has not answered".into()),
        })
    }
}
