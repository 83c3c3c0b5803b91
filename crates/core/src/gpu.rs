//! The one interface to a card, simulated or real.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Command, Cut, Event, Nanos, PieceRun, SmCount, TenantId, Workload};

/// A card that carries out the scheduler's commands and reports what came of them.
///
/// Nothing here blocks on the card's work except [`wait`](Self::wait), and nothing stops work once given.
pub trait Gpu {
    /// Makes partitions, streams and processes for `setup` and sizes its work. Called once, first.
    /// The clock starts at zero when this returns.
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError>;

    /// Whether, as prepared, it can run a tenant that lists no pieces, as a program whose launches pass a gate.
    fn gates_programs(&self) -> bool {
        false
    }

    /// Hears what a script tells the scheduler. Only a backend that runs programs needs to.
    fn hear(&mut self, _event: &Event) {}

    /// Starts on a command, whose outcome is a later event. Most backends ignore notes.
    fn submit(&mut self, command: &Command) -> Result<(), GpuError>;

    /// Waits until something has happened or the clock reaches `until`, appends what happened to
    /// `events`, and returns the clock. A busy host may come back after `until`, never before it with no event.
    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError>;

    /// Whether the backend wants the run to end, as a daemon does when it is told to stop.
    fn is_closed(&self) -> bool {
        false
    }

    /// Ends the run: lets work in flight end, checks what the kernels wrote and frees everything.
    fn finish(&mut self) -> Result<Findings, GpuError>;
}

/// What a run needs of the card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// In the order of their [`TenantId`]s.
    pub tenants: Vec<TenantSetup>,
    /// How partitions are cut.
    pub split: SplitMode,
    /// Whether the processes are clients of one MPS server: they take no turns, and `sms` is only a limit.
    #[serde(default)]
    pub mps: bool,
}

/// What one tenant needs of the card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantSetup {
    /// For messages, and to seed its random streams.
    pub name: String,
    /// One job.
    pub work: Workload,
    /// Where its jobs are cut into pieces.
    pub cut: Cut,
    /// The SMs that it runs on.
    pub sms: Sms,
    /// Its process. Zero is the first; the driver time-slices different ones.
    pub process: u32,
    /// Its stream's priority: zero is the lowest, and levels past the card's highest count as that.
    pub stream_priority: u32,
    /// How long after [`Command::Load`] its memory is ready, at least.
    pub load_time: Nanos,
    /// How long a GiB of its memory takes to swap one way, for a backend that does not model the host link.
    #[serde(default)]
    pub swap_time_per_gib: Nanos,
}

/// The SMs that a tenant asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sms {
    /// The whole card, partitions included.
    #[default]
    All,
    /// A partition of its own, of at least this many.
    Count(u32),
    /// Every SM that no `Count` was granted; tenants that ask for this share them.
    Rest,
}

/// How the driver cuts a card into partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SplitMode {
    /// In groups that can run clusters.
    #[default]
    Coscheduled,
    /// In the smallest groups, ignoring co-scheduling; only clusters of two then launch.
    Fine,
}

/// The card, as prepared for a [`Setup`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// The profile's name, or the name that the driver gives.
    pub name: String,
    /// All its SMs.
    pub sms: SmCount,
    /// Memory free for tenants while one process has a context.
    pub free: Bytes,
    /// What the contexts of the further processes take out of `free`, together.
    pub contexts: Bytes,
    /// What [`Config::handover`](crate::Config::handover) should be.
    pub handover: Nanos,
    /// What [`Config::turn`](crate::Config::turn) should be.
    pub turn: Nanos,
    /// In the order of the setup's tenants.
    pub tenants: Vec<Allotment>,
    /// What a reader of the results should know, such as that a profile is not calibrated.
    pub warnings: Vec<String>,
}

/// What one tenant was given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allotment {
    /// The SMs granted.
    pub sms: SmCount,
    /// Its job's pieces as timed alone, from [`PieceMap::pieces`](crate::PieceMap::pieces).
    pub pieces: Vec<PieceRun>,
}

/// What a backend knows at the end of a run that no event told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// For each tenant, the SMs that its blocks ran on, in ascending order; empty if unknown.
    pub sm_ids: Vec<Vec<u32>>,
}

/// Why a backend cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum GpuError {
    /// The card cannot run what the setup asks for. Nothing was launched.
    #[error("{reason}")]
    Unsupported {
        /// Whose request it was, if one tenant's.
        tenant: Option<TenantId>,
        /// What stands in the way, and what would do instead.
        reason: String,
    },
    /// There is no driver or no usable card.
    #[error("{0}")]
    Unavailable(String),
    /// The backend broke, or a kernel wrote the wrong output.
    #[error("{0}")]
    Failed(String),
}
