//! How a daemon is asked to run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use cotenant_core::{Bytes, Nanos, Timeouts};

use crate::driver::nvml::Card;
use crate::error::Error;
use crate::placement::MOST_CARDS;
use crate::registry::{Preset, Rules};
use crate::system::host_memory;
use crate::system::socket::SocketPath;

/// Sixteen lanes of PCIe 4, where the driver does not tell.
const USUAL_LINK: Bytes = Bytes::mib(24 << 10);

/// Stands for all the cards that the daemon's environment shows.
pub const EVERY_CARD: &str = "all";

/// A card to govern.
pub struct Found {
    /// Nothing under `--no-device`.
    pub card: Option<Card>,
    /// What it has for tenants and outsiders together.
    pub capacity: Bytes,
    /// Whether its memory is the host's, of which NVML tells nothing.
    pub is_unified: bool,
}

/// How a daemon runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it listens, if not at the default.
    pub socket: Option<PathBuf>,
    /// A group whose members may connect too.
    pub group: Option<String>,
    /// The cards, as indices or UUIDs with commas between, or [`EVERY_CARD`]; nothing to keep the books without one.
    pub gpu: Option<String>,
    /// What charges may add up to on each card; the whole card if absent.
    pub budget: Option<Bytes>,
    /// The host memory that swaps may take; half of the host's if absent.
    pub host_budget: Option<Bytes>,
    /// Only report what would be done.
    pub observe: bool,
    /// The most tenants on a card at once.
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
    pub fn own_files(&self) -> Result<Vec<PathBuf>, Error> {
        let socket = SocketPath::new(self.socket.as_deref())?;
        let of_card =
            |index| [".books", ".books.new", ".mps"].map(|it| socket.of_card(Some(index)).beside(it));
        Ok(["", ".lock"]
            .map(|it| socket.beside(it))
            .into_iter()
            .chain((0..MOST_CARDS).flat_map(of_card))
            .collect())
    }

    /// For a card with so many `sms`, with what the operator should know.
    pub(super) fn rules(
        &self,
        found: &Found,
        sms: Option<u32>,
        no_suspension: Option<String>,
    ) -> (Rules, Vec<String>) {
        let (card, &Found { capacity, is_unified, .. }) = (found.card.as_ref(), found);
        let clamped = self.budget.filter(|&budget| budget > capacity);
        let unsupported = no_suspension.as_ref().filter(|_| card.is_some() && !is_unified);
        let warnings = [
            clamped
                .map(|budget| format!("the budget of {budget} is more than the card has; using {capacity}")),
            unsupported
                .map(|why| format!("tenants cannot be suspended, which needs driver 575 or later: {why}")),
            is_unified.then(|| {
                "the card's memory is the host's, so tenants are charged what they reserve or their gates count, \
                 and only --unload and --terminate evict them"
                    .to_owned()
            }),
            self.observe.then(|| "observing only: everyone runs, and states are what they would be".to_owned()),
        ];
        let rules = Rules {
            gpu: card.map(|card| card.index),
            card: card.and_then(Card::uuid_as_number),
            has_siblings: false,
            is_unified,
            link: card.and_then(Card::link).unwrap_or(USUAL_LINK),
            budget: self.budget.map_or(capacity, |it| it.min(capacity)),
            host_budget: self.host_budget.or(host_memory::total().map(|it| it / 2)).unwrap_or_default(),
            capacity,
            observe: self.observe,
            max_tenants: self.max_tenants,
            min_residency: self.min_residency,
            timeouts: self.timeouts,
            presets: self.presets.clone(),
            user: nix::unistd::geteuid().as_raw(),
            no_suspension,
            mps: self.mps.is_some(),
            sms,
        };
        (rules, warnings.into_iter().flatten().collect())
    }
}
