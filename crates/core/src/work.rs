//! What a tenant's job asks of the card. Backends read this; the scheduler never does.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Nanos, Ratio};

/// One job: operations that run in order on the tenant's stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// Never empty.
    pub ops: Vec<Op>,
    /// The card that [`Demand::Traced`] times were taken on.
    pub traced_on: Option<TracedCard>,
}

/// As much of a card as a trace tells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TracedCard {
    /// The name that the driver gives it.
    pub name: String,
    /// Its SMs, where known.
    pub sms: Option<crate::SmCount>,
    /// Its datasheet rates, where known; they scale the traced times to another card.
    pub rates: Option<PeakRates>,
    /// The part of the traced time for which it was busy, which tells how far its power cap lowered the clock.
    pub busy: Ratio,
    /// The whole job's time alone on so many of its SMs, as the user measured it.
    pub timings: Vec<(crate::SmCount, Nanos)>,
}

/// The most that a whole card can do in a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeakRates {
    /// Bytes read plus written.
    pub bandwidth: f64,
    /// Operations of [`Math::Fp32`].
    pub fp32: f64,
    /// Operations of [`Math::Tensor`].
    pub tensor: f64,
}

/// An action, done one or more times in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op {
    /// What is done.
    pub action: Action,
    /// How many times; at least one.
    pub repeat: u32,
    /// How long the host works after issuing the previous action before it issues this one.
    pub host_gap: Nanos,
    /// If the host waits for all earlier actions to end before that gap: how long it works before it begins to wait.
    /// Such an operation is done once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Nanos>,
}

impl Op {
    /// A pause needs an action to come before, and this is the least there is.
    const AFTER_A_PAUSE: Action = Action::Copy { bytes: Bytes(8), to_host: false, traced_gb_s: None };

    /// A host gap by itself, so that it can be granted apart from the work that follows it.
    pub const fn pause(host_gap: Nanos, repeat: u32) -> Self {
        Self { action: Self::AFTER_A_PAUSE, repeat, host_gap, sync: None }
    }

    /// Whether it is a [`pause`](Self::pause).
    pub fn is_pause(&self) -> bool {
        !self.host_gap.is_zero() && self.action == Self::AFTER_A_PAUSE
    }

    /// The part of its gap that the card waits for, if a launch that `takes` so long of the card `adds` so much to
    /// a job alone.
    pub fn exposed_gap(&self, takes: Nanos, adds: Nanos) -> Nanos {
        self.host_gap.min(adds - takes)
    }

    /// The part that passes behind earlier work, and so is over by the time that a grant comes.
    pub fn hidden_gap(&self, takes: Nanos, adds: Nanos) -> Nanos {
        let behind_itself = if self.repeat > 1 { self.host_gap.min(takes) } else { Nanos::ZERO };
        behind_itself.max(self.host_gap - self.exposed_gap(takes, adds))
    }
}

/// Something that a stream can do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// A kernel launch.
    Kernel(Kernel),
    /// One card-filling wave of blocks, whose shape the backend chooses (see [`Kernel::wave`]).
    Wave {
        /// Its time alone on the whole card, with the gap to the stream's next kernel.
        solo: Nanos,
        /// The part of that time that is bound by bandwidth.
        memory: Ratio,
    },
    /// A transfer over the host link, which uses a copy engine and no SM.
    Copy {
        /// Its size.
        bytes: Bytes,
        /// Whether it goes from the card to the host.
        to_host: bool,
        /// The rate that it had in a trace. Pageable memory or a narrow slot can make that far less than the link's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        traced_gb_s: Option<f64>,
    },
}

/// A kernel launch: its shape, and what all its blocks together demand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// Blocks in the grid; a multiple of `cluster`.
    pub blocks: u32,
    /// Threads in a block.
    pub threads: u32,
    /// Registers per thread.
    pub registers: u32,
    /// Shared memory per block.
    pub shared_memory: Bytes,
    /// Blocks per cluster; one means no cluster.
    pub cluster: u32,
    /// Whether clusters past the portable limit of 8 are allowed.
    pub non_portable_cluster: bool,
    /// Whether every block must be resident at once.
    pub cooperative: bool,
    /// The work.
    pub demand: Demand,
}

impl Kernel {
    /// Registers per thread where a scenario gives none: few enough never to limit occupancy.
    pub const DEFAULT_REGISTERS: u32 = 32;
    /// Threads in a block of an [`Action::Wave`].
    pub const WAVE_THREADS: u32 = 256;

    /// A launch with no shared memory and no clusters.
    pub fn plain(blocks: u32, threads: u32, demand: Demand) -> Self {
        Self {
            blocks,
            threads,
            registers: Self::DEFAULT_REGISTERS,
            shared_memory: Bytes::ZERO,
            cluster: 1,
            non_portable_cluster: false,
            cooperative: false,
            demand,
        }
    }

    /// The launch that takes every thread slot of a card exactly once.
    pub fn wave(sms: crate::SmCount, threads_per_sm: u32, demand: Demand) -> Self {
        Self::plain(sms.0 * (threads_per_sm / Self::WAVE_THREADS), Self::WAVE_THREADS, demand)
    }
}

/// The work of a whole launch, spread evenly over its blocks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Demand {
    /// Counted arithmetic and memory traffic.
    Counted {
        /// Floating-point operations; a fused multiply-add is two.
        flops: f64,
        /// The units that do them.
        math: Math,
        /// Bytes read plus bytes written.
        bytes: Bytes,
        /// The distinct bytes touched, if the traffic goes over them repeatedly.
        working_set: Option<Bytes>,
    },
    /// Every block of a cluster reads the same tiles.
    Tiles {
        /// How a tile reaches the blocks.
        sharing: TileSharing,
        /// The size of a tile.
        tile: Bytes,
        /// Tiles that each cluster goes through.
        tiles: u32,
        /// How many times a block reads each tile.
        reuse: u32,
    },
    /// A kernel of a real program, known by its time in a trace.
    Traced {
        /// Its time alone on the whole of [`Workload::traced_on`].
        solo: Nanos,
        /// Estimated floating-point operations.
        flops: f64,
        /// The units that do them.
        math: Math,
        /// Estimated bytes read plus written.
        bytes: Bytes,
        /// Whether its blocks loop over the work, so that it sizes its grid to the SMs that it has.
        persistent: bool,
        /// Whether it is persistent only in a program that is told how few SMs it has.
        #[serde(default)]
        fixed_tiles: bool,
        /// The equal parts of its work that persistent blocks take turns at; zero if that is not known.
        tiles: u32,
        /// The part of its time that waits on memory even where bandwidth is plentiful.
        memory_wait: Ratio,
        /// The time after it for which its stream uses no SM: small memsets, with their hand-overs.
        pause: Nanos,
    },
}

/// The units that a kernel's arithmetic runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Math {
    /// Single precision on the CUDA cores.
    #[default]
    Fp32,
    /// Half precision on the tensor cores.
    Tensor,
}

/// How the blocks of a cluster get a tile that all of them need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TileSharing {
    /// Each block loads it from global memory.
    Global,
    /// Each block loads a part, and reads the other parts from its peers' shared memory.
    Dsmem,
    /// One TMA load is delivered to every block.
    Multicast,
}

/// Where the scheduler may cut a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    /// Nowhere.
    Never,
    /// Between operations.
    #[default]
    Kernels,
    /// Also between ranges of a kernel's blocks; never within a cluster or a cooperative grid.
    Blocks,
}
