//! The daemon's event loop. One thread serves every card, so a tenant is placed on books that nothing else changes.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_core::Nanos;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::card::{GovernedCard, Setting};
use super::cards::Cards;
use super::connections::{Clients, Hangup, Role};
use super::inventory::Inventory;
use super::metrics;
use super::mps::Mps;
use super::router::Router;
use super::settings::Settings;
use super::storage::Storage;
use super::threads::Journal;
use crate::driver::devices;
use crate::error::{Doing, Error};
use crate::registry::ClientId;
use crate::system::process;
use crate::system::socket::{SocketPath, group_id};
use crate::wire::Reply;

/// What epoll reports besides clients, which it knows by their index. The outcomes of each card follow the first's.
const LISTENER: u64 = u64::MAX;
const SIGNALS: u64 = u64::MAX - 1;
const OUTCOMES: u64 = 1 << 32;

/// Between looks for stalled clients, and tries at storing books that could not be stored.
const SWEEP: Nanos = Nanos::seconds(1);

/// Governs the processes that register on one socket. Its [cards](Self::cards) give events and take commands.
pub struct Daemon {
    router: Router,
    storage: Storage,
    journal: Arc<Journal>,
    signals: SignalFd,
    epoll: Epoll,
    origin: Instant,
    /// When it last woke.
    now: Nanos,
    sweep: Nanos,
    closed: bool,
}

impl Daemon {
    /// Takes the socket and recovers the books. Messages for the operator go to `journal`.
    ///
    /// Call it before starting any thread: it blocks SIGTERM, SIGINT and SIGHUP, each of which closes the daemon, and
    /// on a host with several cards it changes the environment.
    pub fn open(settings: &Settings, journal: impl FnMut(&str) + Send + 'static) -> Result<Self, Error> {
        if !process::proc_is_ours() {
            return Err(Error::Invalid("/proc must be mounted for the daemon's own PID namespace".into()));
        }
        let socket = SocketPath::new(settings.socket.as_deref())?;
        let group = settings.group.as_deref().map(group_id).transpose()?;
        let signals = take_signals()?;
        let Inventory { mut host, governed, warnings } = Inventory::take(settings)?;
        let indices: Vec<_> = governed.iter().map(|it| it.card.as_ref().map(|card| card.index)).collect();
        let (storage, earlier) = Storage::open(socket.clone(), &indices)?;
        let serve_metrics = |address| {
            metrics::serve(address, socket.clone())
                .map_err(|error| Error::Invalid(format!("cannot serve metrics on {address}: {error}")))
        };
        let metrics = settings.metrics.map(serve_metrics).transpose()?;
        let servers = governed.iter().map(|it| Mps::open(&socket, it.card.as_ref(), settings.mps.as_deref()));
        let servers = servers.collect::<Result<Vec<_>, _>>()?;
        // Clients can connect, and wait, while the driver takes its seconds to start.
        let listener = socket.listen(group)?;
        if host.has_several() {
            host.learn_order(&devices::order());
        }
        let journal = Arc::new(Journal::start(journal)?);
        let setting = Setting {
            settings,
            journal: &journal,
            has_siblings: host.has_several(),
            is_labelled: indices.len() > 1,
        };
        let open = |((found, mps), earlier)| GovernedCard::open(found, mps, earlier, &setting);
        let all = governed.into_iter().zip(servers).zip(earlier).map(open).collect::<Result<Vec<_>, _>>()?;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).doing("make an epoll")?;
        let outcomes = all.iter().map(|card| card.threads.ready.as_fd()).zip(OUTCOMES..);
        for (source, token) in outcomes.chain([(listener.as_fd(), LISTENER), (signals.as_fd(), SIGNALS)]) {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token)).doing("watch a descriptor")?;
        }
        let what = if let [card] = &all[..] { card.describe() } else { format!("{} cards", all.len()) };
        journal.say(format!("listening on {}: {what}", socket.path().display()));
        all.iter().for_each(GovernedCard::introduce_itself);
        warnings.iter().for_each(|warning| journal.say(warning));
        metrics.inspect(|address| journal.say(format!("metrics at http://{address}/metrics")));
        let mut cards = Cards { all, host, warnings };
        // The governors hear of earlier tenants and of the outsiders before any client is let in.
        cards.sample_if_due();
        for card in &mut cards.all {
            let first =
                card.threads.outcomes.recv().map_err(|_| Error::Device("the first sample failed".into()))?;
            card.take_outcome(first)?;
        }
        let (router, (now, sweep, closed)) =
            (Router::new(cards, Clients::new(listener, group.is_some())), Default::default());
        Ok(Self { router, storage, journal, signals, epoll, origin: Instant::now(), now, sweep, closed })
    }

    /// In the order of their indices. Without a device there is one all the same.
    pub fn cards(&mut self) -> &mut [GovernedCard] {
        &mut self.router.cards.all
    }

    /// Whether it has been told to stop.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Serves clients until a card has events, `until` has come or the daemon is closed, and returns the time.
    pub fn wait(&mut self, until: Nanos) -> Result<Nanos, Error> {
        loop {
            self.sweep();
            for card in 0..self.cards().len() {
                // Among several, a card is not tended for the others' business.
                if self.cards()[card].is_due() || !self.router.cards.are_several() {
                    self.router.cards.briefed(card).tend();
                }
            }
            self.commit()?;
            if self.has_events() {
                return Ok(self.now);
            }
            if self.router.answer_pending(self.now) || self.router.move_a_waiter() {
                continue;
            }
            self.router.cards.sample_if_due();
            let wake = self.cards().iter().map(GovernedCard::next_wake).fold(until, Nanos::min);
            self.poll(wake.min(self.sweep))?;
            if self.has_events() || self.now >= until || self.closed {
                return Ok(self.now);
            }
        }
    }

    /// Opens every gate, and resumes the tenants that have room.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.storage.remove_socket();
        self.closed = true;
        self.cards().iter_mut().for_each(GovernedCard::open_gates);
        self.commit()?;
        let outcomes: Vec<_> =
            self.router.cards.all.iter_mut().map(|card| card.wind_up(&self.storage)).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome)?;
        self.router.deliver();
        self.router.clients.flush(self.now, &self.epoll);
        Ok(())
    }

    fn has_events(&self) -> bool {
        self.router.cards.all.iter().any(GovernedCard::has_events)
    }

    fn sweep(&mut self) {
        if self.now >= self.sweep {
            self.sweep = self.now + SWEEP;
            self.cards().iter_mut().for_each(GovernedCard::sweep);
            for id in self.router.clients.stalled(self.now) {
                self.journal.say("dropped a client: it stalled");
                self.router.disconnect(id);
            }
        }
    }

    /// No reply leaves before every card's books are stored.
    fn commit(&mut self) -> Result<(), Error> {
        self.router.deliver();
        self.router.cards.all.iter_mut().try_for_each(|card| card.commit(&self.storage))?;
        self.router
            .clients
            .flush(self.now, &self.epoll)
            .into_iter()
            .for_each(|id| self.router.disconnect(id));
        Ok(())
    }

    fn poll(&mut self, until: Nanos) -> Result<(), Error> {
        let mut millis = (until - since(self.origin)).0.div_ceil(1_000_000);
        if self.cards().iter().any(GovernedCard::is_timing) {
            // epoll counts in milliseconds, which is longer than a slice.
            let limit = Duration::from_nanos((until - since(self.origin)).0).into();
            let _ = ppoll(&mut [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)], Some(limit), None);
            millis = 0;
        }
        let mut ready = [EpollEvent::empty(); 64];
        let count = match self.epoll.wait(&mut ready, PollTimeout::from(millis.min(60_000) as u16)) {
            Err(Errno::EINTR) => 0,
            count => count.doing("wait for clients")?,
        };
        let now = since(self.origin);
        self.now = now;
        self.cards().iter_mut().for_each(|card| card.set_time(now));
        for event in &ready[..count] {
            match event.data() {
                LISTENER => _ = self.router.clients.accept(now, &self.epoll),
                SIGNALS => self.closed |= self.signals.read_signal().is_ok_and(|signal| signal.is_some()),
                token @ OUTCOMES.. => self.take_outcomes((token - OUTCOMES) as usize)?,
                index => {
                    if event.events().contains(EpollFlags::EPOLLOUT) {
                        self.router.clients.writable(ClientId(index as usize));
                    }
                    self.receive(ClientId(index as usize));
                }
            }
        }
        Ok(())
    }

    /// A card that stays unreadable ends the daemon only if all of them are.
    fn take_outcomes(&mut self, card: usize) -> Result<(), Error> {
        let _ = self.cards()[card].threads.ready.read();
        while let Ok(outcome) = self.cards()[card].threads.outcomes.try_recv() {
            match self.router.cards.briefed(card).take_outcome(outcome) {
                Err(error) if self.router.cards.select(|it| !it.is_blind()).is_empty() => return Err(error),
                _ => self.router.sampled(card),
            }
        }
        self.router.deliver();
        Ok(())
    }

    fn receive(&mut self, id: ClientId) {
        let Some(client) = self.router.clients.get_mut(id) else { return };
        let (mut requests, origin) = (Vec::new(), self.origin);
        let received = client.receive(self.now, &mut requests);
        let served =
            requests.into_iter().try_for_each(|request| self.router.serve(id, request, || since(origin)));
        let reader = self.router.clients.get_mut(id).filter(|client| client.role == Role::Operator);
        match served.map_err(Hangup::Misbehaved).and(received) {
            Ok(()) => {}
            // `echo request | socat` closes its half before the answer comes.
            Err(Hangup::Closed) if reader.is_some_and(|client| client.stop_reading(&self.epoll)) => {}
            Err(Hangup::Closed) => self.router.disconnect(id),
            Err(Hangup::Misbehaved(reason)) => {
                self.journal
                    .say(format!("dropped a client: {}", String::from_iter(reason.escape_debug().take(200))));
                self.router.dismiss(id, &Reply::Error { reason });
            }
        }
    }
}

fn since(origin: Instant) -> Nanos {
    Nanos(origin.elapsed().as_nanos() as u64)
}

/// The driver starts threads of its own, which must not take these signals either.
fn take_signals() -> Result<SignalFd, Error> {
    let hangup = Some(Signal::SIGHUP).filter(|&signal| !process::is_ignored(signal));
    let stops: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().chain(hangup).collect();
    // A file that reaches its size limit is then a failed write, as on a full disk.
    (stops | Signal::SIGXFSZ).thread_block().doing("block signals")?;
    SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK).doing("take signals")
}
