//! A client's place with the daemon, kept across the daemon's deaths and restarts.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::link::{Link, wait_for_any};
use super::rescue::{self, Standing};
use crate::Error;
use crate::system::socket::Place;
use crate::wire::{Reply, Request};

/// Between tries to reach a daemon that has gone.
const RECONNECT: Duration = Duration::from_millis(100);
/// Between tries with a daemon that turned the client away.
const REBUFFED: Duration = Duration::from_secs(2);
/// How long a daemon has to come back before an evicted tenant helps itself, and how often it then tries.
const ABSENCE: Duration = Duration::from_secs(3);
const RESCUE: Duration = Duration::from_millis(500);
/// For the daemon to see that the memory is free, so that whatever runs next finds it so.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Seat {
    place: Place,
    name: String,
    /// The first request on each connection.
    greeting: Request,
    link: Option<Link>,
    /// Whether the daemon at the other end of `link` has said `admitted`.
    pub seated: bool,
    /// When to try to connect next, while there is no link.
    retry: Instant,
    rescue: Instant,
}

impl Seat {
    pub fn take(place: Place, name: String, greeting: Request) -> Result<Self, Error> {
        let link = Some(Link::open(&place, &greeting)?);
        Ok(Self { link, ..Self::unconnected(place, name, greeting) })
    }

    pub fn unconnected(place: Place, name: String, greeting: Request) -> Self {
        let now = Instant::now();
        Self { place, name, greeting, link: None, seated: false, retry: now, rescue: now + ABSENCE }
    }

    /// Sleeps until the daemon speaks, it is time to reconnect, one of `others` is readable or `deadline` passes.
    pub fn wait_with(&self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) {
        let descriptors: Vec<_> = others.iter().copied().chain(self.link.as_ref().map(Link::as_fd)).collect();
        let retry = self.link.is_none().then_some(self.retry);
        wait_for_any(&descriptors, deadline.into_iter().chain(retry).min());
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether any daemon has admitted the tenant.
    pub fn is_running(&self) -> bool {
        !matches!(&self.greeting, Request::Join(join) if !join.running)
    }

    pub fn send(&mut self, request: &Request) -> bool {
        let sent = self.link.as_mut().is_some_and(|link| link.send(request).is_ok());
        if !sent {
            self.hang_up();
        }
        sent
    }

    pub fn hang_up(&mut self) {
        if self.link.take().is_some() {
            (self.seated, self.retry, self.rescue) = (false, Instant::now(), Instant::now() + ABSENCE);
        }
    }

    /// Connects again if that is due, and says whether there is a link.
    pub fn reconnect(&mut self) -> bool {
        if self.link.is_none() && Instant::now() >= self.retry {
            self.link = Link::open(&self.place, &self.greeting).ok();
            self.retry = Instant::now() + RECONNECT;
        }
        self.link.is_some()
    }

    /// The next reply; nothing if `deadline` passes or the daemon has gone. Once the tenant runs, no daemon's
    /// answer is an error: it runs on, and asks again later.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Reply>, Error> {
        let Some(link) = &mut self.link else { return Ok(None) };
        let error = match link.receive(deadline) {
            Ok(Some(Reply::Admitted)) => {
                if let Request::Join(join) = &mut self.greeting {
                    join.running = true;
                }
                self.seated = true;
                return Ok(Some(Reply::Admitted));
            }
            Ok(Some(Reply::Refused { reason })) => Error::Refused(reason),
            Err(error) => error,
            reply => return reply,
        };
        let was_seated = self.seated;
        self.hang_up();
        match error {
            Error::Protocol(_) if was_seated => {}
            Error::Protocol(_) => self.retry += RECONNECT,
            _ if self.is_running() => self.retry += REBUFFED,
            error => return Err(error),
        }
        Ok(None)
    }

    /// With no daemon: whether the tenant has its memory, once it has tried to get it back if that is due.
    pub fn stand_alone(&mut self) -> Standing {
        if Instant::now() < self.rescue {
            return rescue::standing(&self.place, &self.name);
        }
        self.rescue = Instant::now() + RESCUE;
        rescue::rescue(&self.place, &self.name)
    }

    /// Gives up the claim. A daemon that does not hear it finds out when the processes have gone.
    pub fn leave(&mut self, say: fn(&str)) {
        let deadline = Some(Instant::now() + FAREWELL);
        self.retry = Instant::now();
        let is_reachable = self.link.is_some() || (self.is_running() && self.reconnect());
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
pub struct Patience {
    limit: Option<Duration>,
    began: Instant,
    /// The daemon's last word on why it waits, and whether room is on its way.
    waiting: Option<(bool, String)>,
}

impl Patience {
    pub fn new(limit: Option<Duration>) -> Self {
        Self { limit, began: Instant::now(), waiting: None }
    }

    pub fn hear(&mut self, soon: bool, reason: String) {
        self.waiting = Some((soon, reason));
    }

    /// Even a client that will not wait stays for the daemon's answer, and for evictions made on its behalf,
    /// which have time-outs of their own.
    pub fn deadline(&self, seat: &Seat) -> Option<Instant> {
        let limit = match (&self.waiting, self.limit?) {
            (None, limit) if seat.link.is_some() => limit.max(super::link::PROMPT),
            (Some((true, _)), Duration::ZERO) if seat.link.is_some() => return None,
            (_, limit) => limit,
        };
        self.began.checked_add(limit)
    }

    pub fn check(&self, seat: &Seat) -> Result<(), Error> {
        if self.deadline(seat).is_none_or(|deadline| Instant::now() < deadline) {
            return Ok(());
        }
        Err(match &self.waiting {
            Some((_, reason)) if self.limit == Some(Duration::ZERO) => {
                Error::NoRoom(format!("{} is not admitted: {reason}", seat.name))
            }
            Some((_, reason)) => {
                Error::NoRoom(format!("{} is not admitted in time; it was last told: {reason}", seat.name))
            }
            None => Error::Protocol("the daemon has not answered".into()),
        })
    }
}
