//! The daemon, as one more [`Gpu`]: it tells the governor what real processes do, and carries out its commands.

mod clients;
mod commands;
mod errands;
mod gates;
mod leases;
mod ledger;
mod metrics;
mod release;
mod report;
mod requests;
mod start;
mod surveys;
mod tenant;

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use cotenant_core::{Bytes, Card, Command, Event, Findings, Gpu, GpuError, Nanos, Setup, SmCount};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, ppoll};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::signalfd::SignalFd;

use self::clients::{ClientId, Clients};
use self::errands::{Errands, Journal, Outcome};
use self::gates::{Gates, HANDOVER};
use self::ledger::Ledger;
pub use self::start::{Preset, Settings};
use self::surveys::Timetable;
use self::tenant::{Phase, Tenants};
use crate::Error;
use crate::books::{Books, Record};
use crate::driver::suspension::Suspender;
use crate::error::Doing;
use crate::system::socket::{Lock, Place};
use crate::wire::Request;

/// What epoll reports besides clients, which it knows by their index.
const LISTENER: u64 = u64::MAX;
const BELL: u64 = u64::MAX - 1;
const SIGNALS: u64 = u64::MAX - 2;

/// How long a stopping daemon waits for the driver calls under way.
const LAST_ERRANDS: Duration = Duration::from_secs(60);

/// Governs the processes that register on one socket. Give it to [`drive`](cotenant_core::drive).
pub struct Daemon {
    settings: Settings,
    budget: Bytes,
    /// What the card has for tenants and outsiders together.
    capacity: Bytes,
    device: Option<String>,
    suspender: Result<Suspender, String>,
    warnings: Vec<String>,

    place: Place,
    lock: Lock,
    listener: UnixListener,
    /// Whether the socket's mode admits a group.
    shared: bool,
    max_clients: usize,
    signals: SignalFd,
    epoll: Epoll,
    errands: Errands,
    journal: Journal,

    origin: Instant,
    /// The clock when the daemon last woke.
    now: Nanos,
    clients: Clients,
    tenants: Tenants,
    gates: Gates,
    ledger: Ledger,
    timetable: Timetable,
    /// What the governor has yet to hear.
    events: Vec<Event>,
    /// Kept for its capacity.
    requests: Vec<Request>,
    /// Whether the stored books are out of date.
    unsaved: bool,
    evictions: u64,
    refusals: u64,
    closed: bool,
}

impl Daemon {
    fn clock(&self) -> Nanos {
        Nanos(self.origin.elapsed().as_nanos() as u64)
    }

    /// Stores the books, and only then acts on them: whenever the daemon is killed, they cover all that it did.
    fn commit(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.unsaved) {
            self.books().write(&self.place, &self.lock)?;
        }
        self.errands.start_queued()?;
        for id in self.clients.flush(self.now, &self.epoll) {
            self.disconnect(id);
        }
        Ok(())
    }

    fn books(&self) -> Books {
        let mut books = Books::new(self.settings.gpu, self.budget);
        let present = self.tenants.ids().into_iter().map(|id| &self.tenants[id]);
        books.tenants.extend(present.filter(|tenant| tenant.admitted && !tenant.leaving).map(|tenant| {
            // What was only reported as evicted still runs.
            let runs = self.settings.observe && tenant.record.frozen.is_none();
            Record { reserved: tenant.record.reserved || runs, ..tenant.record.clone() }
        }));
        books
    }

    fn run_until(&mut self, until: Nanos) -> Result<(), Error> {
        self.explain_waits();
        loop {
            let turns = self.tend_gates();
            self.commit()?;
            if !self.events.is_empty() {
                return Ok(());
            }
            // The governor has answered every event, so the books are whole.
            if self.answer_inquirers() {
                continue;
            }
            let chores = self.keep_time();
            self.poll(until.min(chores).min(turns))?;
            if !self.events.is_empty() || self.now >= until || self.closed {
                return Ok(());
            }
        }
    }

    fn poll(&mut self, until: Nanos) -> Result<(), Error> {
        let mut millis = (until - self.clock()).0.div_ceil(1_000_000);
        if self.gates.is_timing() {
            // epoll counts in milliseconds, which is longer than a slice.
            let limit = Duration::from_nanos((until - self.clock()).0).into();
            let _ = ppoll(&mut [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)], Some(limit), None);
            millis = 0;
        }
        let mut ready = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut ready, PollTimeout::from(millis.min(60_000) as u16)) {
            Err(Errno::EINTR) => 0,
            count => count.doing("wait for clients")?,
        };
        self.now = self.clock();
        for event in &ready[..count] {
            match event.data() {
                LISTENER => self.accept(),
                BELL => self.take_outcomes()?,
                SIGNALS => self.closed |= self.signals.read_signal().is_ok_and(|signal| signal.is_some()),
                index => {
                    if event.events().contains(EpollFlags::EPOLLOUT) {
                        self.clients.writable(ClientId(index as usize));
                    }
                    self.listen_to(ClientId(index as usize));
                }
            }
        }
        Ok(())
    }

    fn take_outcomes(&mut self) -> Result<(), Error> {
        let _ = self.errands.bell.read();
        while let Ok(outcome) = self.errands.outcomes.try_recv() {
            self.take_outcome(outcome)?;
        }
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome) -> Result<(), Error> {
        let is_present = |id, serial| self.tenants.get(id).is_some_and(|tenant| tenant.serial == serial);
        match outcome {
            Outcome::Surveyed(survey) => self.surveyed(survey)?,
            Outcome::Suspended(id, serial, result) if is_present(id, serial) => self.suspended(id, result),
            Outcome::Resumed(id, serial, result) if is_present(id, serial) => self.resumed(id, result),
            Outcome::Suspended(..) | Outcome::Resumed(..) => {}
        }
        Ok(())
    }

    /// Resumes every tenant that still has its reservation. The others need room that is not there.
    fn wind_up(&mut self) -> Result<(), Error> {
        let _ = fs::remove_file(self.place.socket());
        self.closed = true;
        self.gates.open_all();
        self.await_errands()?;
        for id in self.tenants.ids() {
            let tenant = &mut self.tenants[id];
            if tenant.record.reserved && tenant.record.frozen.is_some() && !tenant.busy {
                tenant.phase = Phase::Resident;
                self.resume(id);
            }
        }
        self.await_errands()?;
        for tenant in self.tenants.all().filter(|tenant| tenant.record.frozen.is_some() && !tenant.leaving) {
            self.journal.say(format!("{} stays suspended until there is room for it", tenant.record.name));
        }
        if self.books().tenants.is_empty() {
            let _ = fs::remove_file(self.place.beside(".books"));
        }
        Ok(())
    }

    fn await_errands(&mut self) -> Result<(), Error> {
        self.commit()?;
        while self.tenants.all().any(|tenant| tenant.busy) {
            match self.errands.outcomes.recv_timeout(LAST_ERRANDS) {
                Ok(Outcome::Surveyed(_)) => {}
                Ok(outcome) => self.take_outcome(outcome)?,
                Err(_) => break,
            }
        }
        self.commit()
    }
}

fn failed(error: Error) -> GpuError {
    GpuError::Failed(error.to_string())
}

impl Gpu for Daemon {
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
        if !setup.tenants.is_empty() {
            let reason = "the daemon launches no work: its tenants are programs that register".into();
            return Err(GpuError::Unsupported { tenant: None, reason });
        }
        self.origin = Instant::now();
        Ok(Card {
            name: self.device.clone().unwrap_or_else(|| "no device".into()),
            sms: SmCount::ZERO,
            free: self.capacity,
            contexts: Bytes::ZERO,
            handover: HANDOVER,
            tenants: Vec::new(),
            warnings: self.warnings.clone(),
        })
    }

    fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
        self.carry_out(command);
        Ok(())
    }

    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        self.run_until(until).map_err(failed)?;
        events.append(&mut self.events);
        Ok(self.now)
    }

    fn is_closed(&self) -> bool {
        self.closed
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        self.wind_up().map(|()| Findings::default()).map_err(failed)
    }
}
