//! Device profiles: what the simulator knows of a card, and the rules for splitting it and launching on it.

mod catalogue;
mod constants;
mod figure;
mod file;
mod launch;
mod mps;
mod other_card;
mod split;

use cotenant_core::{Bytes, SmCount};
use serde::{Deserialize, Serialize};

pub use catalogue::{CardError, Datasheet, FigureError, Present, datasheet, even_gpcs, same_card};
pub use constants::Constants;
pub use figure::{Figure, Source};
pub use file::ProfileError;
pub use launch::{Footprint, LaunchError, PORTABLE_CLUSTER};
pub use other_card::Adapter;
pub use split::{Partition, PartitionError, Partitioning, Split};

/// What the simulator knows of a card. Rates are those at the clock that it holds below its power cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The format's version; see [`Profile::VERSION`].
    pub version: u32,
    /// The card's name, as the driver gives it.
    pub name: String,
    /// Where the figures come from, in a sentence.
    #[serde(default)]
    pub origin: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// The SMs in each GPC.
    pub gpcs: Figure<Vec<u32>>,
    /// What fits on one SM.
    pub limits: Limits,
    /// How the driver cuts partitions.
    pub splits: Splits,
    /// Arithmetic.
    pub compute: Compute,
    /// Traffic to DRAM.
    pub bandwidth: Bandwidth,
    /// Traffic that stays in L2.
    pub l2: L2,
    /// From the host to the card and back.
    pub launch: Launching,
    /// Time slices between processes.
    pub processes: Processes,
    /// VRAM.
    pub memory: Memory,
    /// Copies to and from the host.
    pub host_link: HostLink,
    /// Thread block clusters and tile sharing.
    pub clusters: Clusters,
    /// The power cap.
    pub power: Power,
    /// What the simulator's rules were fitted with.
    #[serde(default)]
    pub constants: Constants,
}

/// What fits on one SM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Resident threads.
    pub threads: Figure<u32>,
    /// Resident blocks.
    pub blocks: Figure<u32>,
    /// Registers.
    pub registers: Figure<u32>,
    /// Shared memory, with the KiB that each block has reserved.
    pub shared_memory: Figure<Bytes>,
}

/// The rule of each split mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Splits {
    /// The driver's default.
    pub coscheduled: Figure<SplitRule>,
    /// With co-scheduling ignored.
    pub fine: Figure<SplitRule>,
}

/// The group sizes that one split mode gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SplitRule {
    /// The smallest group.
    pub min: u32,
    /// Sizes are multiples of this.
    pub step: u32,
    /// The largest cluster that launches in a partition. Each group has so many SMs within one GPC.
    pub cluster: u32,
}

/// Arithmetic on one SM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compute {
    /// The SM clock.
    pub clock_mhz: Figure<f64>,
    /// Single precision on a full SM.
    pub fp32_gflops_per_sm: Figure<f64>,
    /// Half precision on a full SM's tensor cores.
    pub tensor_gflops_per_sm: Figure<f64>,
    /// Resident warps, and the share of the single-precision rate that they reach.
    pub fp32_by_warps: Figure<Vec<(u32, f64)>>,
    /// Resident warps, and the share of the tensor rate that they reach.
    pub tensor_by_warps: Figure<Vec<(u32, f64)>>,
    /// How far the oldest blocks on an SM go first: 0 is fair sharing, 1 is strict order.
    pub seniority: Figure<f64>,
    /// The time on the execution units that a KiB of traffic takes: beside single precision, and beside tensor work.
    pub traffic_ns_per_kib: Figure<(f64, f64)>,
    /// The most that the card allows of its clock while any tensor core is at work.
    pub tensor_clock: Figure<f64>,
    /// The SM time that a block takes to start and end.
    pub block_ns: Figure<f64>,
}

/// Traffic to DRAM, counting bytes read plus bytes written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bandwidth {
    /// Full SMs that copy, and what they move together. The first point should be below the knee.
    pub gb_s_by_sms: Figure<Vec<(u32, f64)>>,
    /// Resident warps on an SM, and the share of a full SM's rate that they reach on an idle card.
    pub by_warps: Figure<Vec<(u32, f64)>>,
    /// How many full SMs' requests a GPC can have outstanding. SMs in a GPC with more get less of saturated memory.
    pub sms_per_gpc: Figure<f64>,
}

/// Traffic that stays in L2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct L2 {
    /// The largest working set that runs at L2's rate.
    pub fits: Figure<Bytes>,
    /// The smallest working set that runs at DRAM's rate.
    pub spills: Figure<Bytes>,
    /// What one full SM moves.
    pub gb_s_per_sm: Figure<f64>,
    /// What the whole card moves.
    pub gb_s: Figure<f64>,
}

/// The delays between the host and the card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launching {
    /// The host's time in one launch call.
    pub call_us: Figure<f64>,
    /// From asking for an empty kernel on an idle card to the host seeing it done.
    pub round_trip_us: Figure<f64>,
    /// From the end of a kernel to the start of the next one that is already queued on its stream.
    pub gap_us: Figure<f64>,
    /// What the end of a grant adds to that gap.
    pub grant_us: Figure<f64>,
    /// A process's hardware queues; more streams than this wait on each other.
    pub queues: Figure<u32>,
    /// Levels of stream priority.
    pub priorities: Figure<u32>,
}

/// Time slices between processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Processes {
    /// A process's turn, while another has work.
    pub turn_us: Figure<f64>,
    /// What each switch loses.
    pub switch_us: Figure<f64>,
}

/// VRAM and its costs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    /// All of it.
    pub total: Figure<Bytes>,
    /// What each process's context takes.
    pub context: Figure<Bytes>,
    /// What each green context takes.
    pub partition: Figure<Bytes>,
    /// Allocations are rounded up to a multiple of this.
    pub page: Figure<Bytes>,
    /// The time to allocate: fixed, and for each GiB.
    pub allocate_us: Figure<(f64, f64)>,
    /// The time to free: fixed, and for each GiB.
    pub free_us: Figure<(f64, f64)>,
}

/// Copies between pinned host memory and the card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostLink {
    /// From the host.
    pub to_card_gb_s: Figure<f64>,
    /// To the host.
    pub to_host_gb_s: Figure<f64>,
    /// What the smallest copy takes of its stream's time.
    pub latency_us: Figure<f64>,
}

/// Thread block clusters and tile sharing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clusters {
    /// The largest cluster on the whole card, with the non-portable attribute; 1 if it has no clusters.
    pub largest: Figure<u32>,
    /// The rate at which a block reads its own shared memory.
    pub shared_gb_s_per_sm: Figure<f64>,
    /// The rate at which a block reads its peers' shared memory.
    pub remote_gb_s_per_sm: Figure<f64>,
    /// The wait for each tile's first byte.
    pub tile_ns: Figure<f64>,
    /// A cluster barrier: one that only waits, and one that also makes writes to shared memory visible.
    pub barrier_ns: Figure<(f64, f64)>,
}

/// The power cap. Draws are for the whole card at its full clock, as if there were no cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Power {
    /// The cap.
    pub cap_watts: Figure<f64>,
    /// With a context and no work.
    pub idle_watts: Figure<f64>,
    /// What single precision at its full rate adds.
    pub fp32_watts: Figure<f64>,
    /// What the tensor cores at their full rate add.
    pub tensor_watts: Figure<f64>,
    /// What DRAM at its full rate adds.
    pub dram_watts: Figure<f64>,
    /// The SMs' draw goes with this power of the clock, since the voltage falls with it.
    pub exponent: Figure<f64>,
    /// The time over which the card averages its draw.
    pub response_ms: Figure<f64>,
}

impl Profile {
    /// The most SMs that a profile may have.
    pub const MAX_SMS: u32 = 256;

    /// All its SMs.
    pub fn sms(&self) -> SmCount {
        SmCount(self.gpcs.iter().sum())
    }

    /// Whether its rates, bandwidth and delays were measured on the card itself.
    pub fn is_calibrated(&self) -> bool {
        let sources = [
            self.compute.fp32_gflops_per_sm.source(),
            self.bandwidth.gb_s_by_sms.source(),
            self.launch.round_trip_us.source(),
        ];
        sources.iter().all(|&source| source == Source::Measured)
    }

    /// The most that DRAM delivers.
    pub fn peak_gb_s(&self) -> f64 {
        self.bandwidth.gb_s_by_sms.iter().map(|&(_, rate)| rate).fold(0.0, f64::max)
    }

    /// The memory that is free while one process has a context and there are no partitions.
    pub fn free_memory(&self) -> Bytes {
        *self.memory.total - *self.memory.context
    }
}
