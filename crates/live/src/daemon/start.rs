//! Starting a daemon: the card, the socket, and the books of the daemon before it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Instant;

use cotenant_core::{
    Bytes, Config, Header, Nanos, Policy, REVISION, SmCount, Timeouts, VramConfig, VramTerms,
};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::errands::{Errands, Journal, Surveyor};
use super::gates::{HANDOVER, SLICE};
use super::{BELL, Daemon, LISTENER, SIGNALS, metrics};
use crate::books::Books;
use crate::driver::checkpoint::Checkpoints;
use crate::driver::nvml::Nvml;
use crate::driver::suspension::Suspender;
use crate::error::Doing;
use crate::system::process;
use crate::system::socket::{Place, group_id};
use crate::{Error, Timing};

const MAX_CLIENTS: u64 = 4096;
/// For the books, /proc, the driver and metrics.
const SPARE_DESCRIPTORS: u64 = 128;

/// How a daemon runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it listens, if not at the default.
    pub socket: Option<PathBuf>,
    /// A group whose members may connect too.
    pub group: Option<String>,
    /// The card's index in nvidia-smi; nothing to keep the books without a card.
    pub gpu: Option<u32>,
    /// What charges may add up to; the whole card if absent.
    pub budget: Option<Bytes>,
    /// Only report what would be done.
    pub observe: bool,
    /// The most tenants at once.
    pub max_tenants: u32,
    /// How long after a start or a resumption a tenant is safe from eviction.
    pub min_residency: Nanos,
    /// The limits on the governor's waits.
    pub timeouts: Timeouts,
    /// By name.
    pub presets: BTreeMap<String, Preset>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
}

/// What a tenant gets for whatever it does not ask for itself.
#[derive(Clone, Debug, Default)]
pub struct Preset {
    /// Higher wins.
    pub priority: i32,
    /// Its claim on memory.
    pub vram: VramTerms,
    /// Its claim on time, if it is gated.
    pub timing: Timing,
}

impl Daemon {
    /// Takes the socket and recovers the books. Messages for the operator go to `journal`.
    ///
    /// Call it before starting any thread: it blocks SIGTERM, SIGINT and SIGHUP, each of which closes the daemon.
    pub fn open(settings: Settings, journal: impl FnMut(&str) + Send + 'static) -> Result<Self, Error> {
        let hangup = Some(Signal::SIGHUP).filter(|&signal| !process::is_ignored(signal));
        let stops: SigSet = [Signal::SIGTERM, Signal::SIGINT].into_iter().chain(hangup).collect();
        if !process::proc_is_ours() {
            return Err(Error::Invalid("/proc must be mounted for the daemon's own PID namespace".into()));
        }
        let place = Place::new(settings.socket.as_deref())?;
        let group = settings.group.as_deref().map(group_id).transpose()?;
        let no_card =
            |why| Error::Device(format!("no usable GPU: {why}; --no-device keeps the books without one"));
        // The driver starts threads of its own, which must not take these signals either.
        stops.thread_block().doing("block signals")?;
        let nvml = settings.gpu.map(Nvml::open).transpose().map_err(no_card)?;
        let usage = nvml.as_ref().map(Nvml::usage).transpose().map_err(no_card)?;
        let capacity = usage.map(|usage| usage.used + usage.free).or(settings.budget);
        let capacity = capacity.ok_or_else(|| Error::Invalid("--no-device needs a --vram-budget".into()))?;
        let suspender = match &nvml {
            Some(nvml) => {
                Checkpoints::open().map(|checkpoints| Suspender { checkpoints, nvml: nvml.clone() })
            }
            None => Err("there is no device".into()),
        };
        let lock = place.occupy()?;
        let earlier = Books::read(&place)?;
        check_card(earlier.as_ref(), settings.gpu)?;
        let metrics = settings.metrics.map(metrics::bind).transpose()?;
        let mut daemon = Self {
            budget: settings.budget.map_or(capacity, |budget| budget.min(capacity)),
            capacity,
            device: nvml.as_ref().map(|nvml| nvml.name.clone()),
            warnings: warnings(&settings, capacity, &suspender),
            suspender,
            max_clients: client_limit(),
            shared: group.is_some(),
            signals: SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
                .doing("take signals")?,
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).doing("make an epoll")?,
            errands: Errands::start(Surveyor::new(nvml))?,
            journal: Journal::start(journal)?,
            listener: place.listen(group)?,
            settings,
            place,
            lock,
            origin: Instant::now(),
            now: Nanos::ZERO,
            clients: Default::default(),
            tenants: Default::default(),
            gates: Default::default(),
            ledger: Default::default(),
            timetable: Default::default(),
            events: Vec::new(),
            requests: Vec::new(),
            unsaved: true,
            evictions: 0,
            refusals: 0,
            closed: false,
        };
        daemon.watch_descriptors()?;
        daemon.greet();
        daemon.recover(earlier)?;
        if let Some(listener) = metrics {
            let address = metrics::serve(listener, daemon.place.clone())?;
            daemon.journal.say(format!("metrics at http://{address}/metrics"));
        }
        Ok(daemon)
    }

    /// What the log of this daemon's run starts with; its `config` is for the scheduler.
    pub fn header(&self) -> Header {
        let vram = VramConfig {
            governed: true,
            budget: self.budget,
            capacity: self.capacity,
            contexts: Bytes::ZERO,
            max_tenants: self.settings.max_tenants,
            timeouts: self.settings.timeouts,
        };
        Header {
            scheduler_revision: REVISION,
            backend: "live".into(),
            device: self.device.clone().unwrap_or_else(|| "no device".into()),
            sms: SmCount::ZERO,
            seed: 0,
            config: Config {
                policy: Policy::Sliced,
                slice: SLICE,
                handover: HANDOVER,
                turn: Config::usual_turn(),
                vram,
            },
            warnings: self.warnings.clone(),
        }
    }

    fn watch_descriptors(&self) -> Result<(), Error> {
        let readable = |token| EpollEvent::new(EpollFlags::EPOLLIN, token);
        self.epoll.add(&self.listener, readable(LISTENER)).doing("watch the socket")?;
        self.epoll.add(&*self.errands.bell, readable(BELL)).doing("watch an eventfd")?;
        self.epoll.add(&self.signals, readable(SIGNALS)).doing("watch for signals")
    }

    fn greet(&self) {
        let (device, socket) = (self.device.as_deref().unwrap_or("no device"), self.place.socket().display());
        self.journal.say(format!("listening on {socket}: {device}, a budget of {}", self.budget));
        self.warnings.iter().for_each(|warning| self.journal.say(warning));
    }

    /// The governor hears of earlier tenants and of the outsiders before any client is let in.
    fn recover(&mut self, earlier: Option<Books>) -> Result<(), Error> {
        for mut record in earlier.into_iter().flat_map(|books| books.tenants) {
            if !record.reserved {
                record.fit_for_return(self.budget);
            }
            self.tenants.add(record, Nanos::ZERO, true);
        }
        self.order_survey();
        let outcome =
            self.errands.outcomes.recv().map_err(|_| Error::Device("the first survey failed".into()))?;
        self.take_outcome(outcome)
    }
}

/// Only a daemon with the same card can resume what an earlier one suspended.
fn check_card(earlier: Option<&Books>, gpu: Option<u32>) -> Result<(), Error> {
    let Some((books, Some(index))) = earlier.filter(|books| books.gpu != gpu).map(|books| (books, books.gpu))
    else {
        return Ok(());
    };
    let stranded = books
        .tenants
        .iter()
        .find(|record| record.frozen.is_some() && record.workers().any(|worker| worker.is_alive()));
    stranded.map_or(Ok(()), |record| {
        Err(Error::Invalid(format!(
            "{} is suspended on card {index}; start with --gpu {index} to resume it",
            record.name
        )))
    })
}

fn warnings(settings: &Settings, capacity: Bytes, suspender: &Result<Suspender, String>) -> Vec<String> {
    let clamped = settings.budget.filter(|&budget| budget > capacity);
    let clamped =
        clamped.map(|budget| format!("the budget of {budget} is more than the card has; using {capacity}"));
    let unsupported = suspender.as_ref().err().filter(|_| settings.gpu.is_some());
    let unsupported =
        unsupported.map(|why| format!("tenants cannot be suspended, which needs driver 570 or later: {why}"));
    let observing = settings
        .observe
        .then(|| "observing only: everyone runs, and states are what they would be".to_owned());
    [clamped, unsupported, observing].into_iter().flatten().collect()
}

/// Few enough that clients can never take the descriptors that the daemon itself needs.
fn client_limit() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return 512 };
    let wanted = hard.min(MAX_CLIENTS + SPARE_DESCRIPTORS).max(soft);
    let limit = if setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).is_ok() { wanted } else { soft };
    limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 4).min(MAX_CLIENTS) as usize
}
