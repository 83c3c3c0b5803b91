//! What the registry and the host say to each other.

use cotenant_core::{Bytes, Nanos, TenantId};
use cotenant_gate::{MemoryOrders, MemoryReport};
use nix::sys::signal::Signal;

use crate::books::Record;
use crate::system::process::Process;
use crate::system::process_tree::Tree;
use crate::wire::Reply;

/// One connection. The host may use the number again once it has reported the connection closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId(pub usize);

/// Names a tenant in work that takes time, since its identifier may meanwhile pass to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantKey {
    pub id: TenantId,
    /// Its place in the order of coming.
    pub serial: u64,
}

/// Something for the host to do. No reply leaves and no task starts before the books are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Send(ClientId, Reply),
    /// Send a last reply, and hang up.
    Dismiss(ClientId, Reply),
    /// Tell the operator.
    Say(String),
    /// Signal a process on behalf of a user.
    Signal(Process, Signal, u32),
    /// Write on a gate's page.
    Memory(ClientId, MemoryOrders),
    /// Answered by `Registry::suspended`.
    Suspend(Box<Task>),
    /// Answered by `Registry::resumed`.
    Resume(Box<Task>),
    /// The tenant has gone, and its identifier is free.
    Forget(TenantId),
}

/// What stands on a gate's page about memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct GateReading {
    pub report: Option<MemoryReport>,
    pub is_busy: bool,
    /// Whether the program has called the driver since the last reading, or is still waiting in it.
    pub has_called: bool,
    pub has_unseen_calls: bool,
}

/// A suspension or a resumption.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub key: TenantKey,
    pub record: Record,
    /// Its processes that are known to hold memory.
    pub on_card: Vec<Process>,
    /// What the suspensions under way will take of the host's memory, this one included.
    pub inbound: Bytes,
    /// Whether its processes that have not started CUDA run on, because their gates would ask first.
    pub spares_others: bool,
}

/// Why a tenant was not suspended or resumed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SuspendError {
    /// It will not work for as long as this process lives.
    #[error("{1}")]
    Unsupported(Process, String),
    /// A call to the driver about this process has not returned, and may yet take effect.
    #[error("{1}")]
    TimedOut(Process, String),
    #[error("it needs {needed}, and the card has {free} free")]
    NoRoom { free: Bytes, needed: Bytes },
    /// The driver could not lock a process, as when its work on the card does not end.
    #[error("{0}")]
    Busy(String),
    /// Nothing was done to the tenant. It may work later.
    #[error("{0}")]
    NotStarted(String),
    /// A resumption failed with some of the memory back on the card. It may work later.
    #[error("{0}")]
    Partly(String),
    /// It may work later.
    #[error("{0}")]
    Failed(String),
}

/// The card and the tenants' processes, as they were at some time after `begun`. The registry says what to look
/// at, and the host fills in the rest.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub begun: Nanos,
    pub tenants: Vec<Watched>,
    /// The tenants of other cards. One that was started inside a tenant of this card is no part of it.
    pub elsewhere: Vec<Tree>,
    /// Whether a process was looked at for a mark while it could not show one.
    pub in_doubt: bool,
    /// Nothing if there is no card, or it gives no figures.
    pub reading: Option<Result<Reading, String>>,
}

/// One tenant in a sample.
#[derive(Clone, Debug)]
pub struct Watched {
    pub key: TenantKey,
    pub tree: Tree,
    /// Whether to read the state of its known processes, and not only to see that they are still there.
    pub reread: bool,
    /// Whether to look for an `obstacle`, which is slow.
    pub inspect: bool,
    pub stopped: Vec<Process>,
    /// Whether to find out `host`, which is what its processes could still take of the host's memory.
    pub may_swap: bool,
    pub host: Option<Bytes>,
    /// A process that must not be suspended, and why.
    pub obstacle: Option<(Process, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub used: Bytes,
    /// Nothing unless the driver's pids are known to be the ones seen here.
    pub listed: Option<Vec<Listed>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub pid: i32,
    /// Nothing if it has ended, or cannot be seen.
    pub process: Option<Process>,
    pub bytes: Bytes,
}
