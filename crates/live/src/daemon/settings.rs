//! How a daemon is asked to run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use cotenant_core::{Bytes, Nanos, Timeouts};

use crate::driver::nvml::Card;
use crate::error::Error;
use crate::registry::{Preset, Rules};
use crate::system::host_memory;
use crate::system::socket::SocketPath;

/// Sixteen lanes of PCIe 4, where the driver does not tell.
const USUAL_LINK: Bytes = Bytes::mib(24 << 10);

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
    /// The host memory that swaps may take; half of the host's if absent.
    pub host_budget: Option<Bytes>,
    /// Only report what would be done.
    pub observe: bool,
    /// The most tenants at once.
    pub max_tenants: u32,
    /// How long after a start or a resumption a tenant is safe from eviction, if not as long as its swaps call for.
    pub min_residency: Option<Nanos>,
    /// The limits on the governor's waits.
    pub timeouts: Timeouts,
    /// By name.
    pub presets: BTreeMap<String, Preset>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
    /// To run an MPS server: the arguments, but for a socket at their end, with which this program calls
    /// [`keep_mps`](crate::keep_mps).
    pub mps: Option<Vec<OsString>>,
}

impl Settings {
    /// The socket and the files beside it, which nothing else may write.
    pub fn own_files(&self) -> Result<[PathBuf; 5], Error> {
        let socket = SocketPath::new(self.socket.as_deref())?;
        Ok(["", ".lock", ".books", ".books.new", ".mps"].map(|suffix| socket.beside(suffix)))
    }

    /// On a card of that capacity and so many `sms`, with what the operator should know.
    pub(crate) fn rules(
        self,
        card: Option<&Card>,
        capacity: Bytes,
        sms: Option<u32>,
        no_suspension: Option<String>,
    ) -> (Rules, Vec<String>) {
        let Self {
            gpu,
            budget,
            host_budget,
            observe,
            max_tenants,
            min_residency,
            timeouts,
            presets,
            mps,
            ..
        } = self;
        let clamped = budget.filter(|&budget| budget > capacity);
        let unsupported = no_suspension.as_ref().filter(|_| gpu.is_some());
        let warnings = [
            clamped
                .map(|budget| format!("the budget of {budget} is more than the card has; using {capacity}")),
            unsupported
                .map(|why| format!("tenants cannot be suspended, which needs driver 575 or later: {why}")),
            observe.then(|| "observing only: everyone runs, and states are what they would be".to_owned()),
        ];
        let (budget, user) =
            (budget.map_or(capacity, |it| it.min(capacity)), nix::unistd::geteuid().as_raw());
        let rules = Rules {
            gpu,
            card: card.and_then(Card::uuid_as_number),
            link: card.and_then(Card::link).unwrap_or(USUAL_LINK),
            budget,
            host_budget: host_budget.or(host_memory::total().map(|it| it / 2)).unwrap_or_default(),
            capacity,
            observe,
            max_tenants,
            min_residency,
            timeouts,
            presets,
            user,
            no_suspension,
            mps: mps.is_some(),
            sms,
        };
        (rules, warnings.into_iter().flatten().collect())
    }
}
