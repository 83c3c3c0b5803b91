//! Everything that the scheduler is told: about the run, and about each tenant. Logs store these types.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Nanos, Ratio, SmCount};

/// How the card's time is shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Policy {
    /// Every tenant launches at once on a plain stream.
    #[serde(alias = "native")]
    Native,
    /// As `Native`, on streams with priorities.
    #[serde(alias = "priority")]
    Priority,
    /// The scheduler hands out time slices, to keep deadlines and floors.
    #[default]
    #[serde(alias = "sliced")]
    Sliced,
}

impl Policy {
    /// Its name on the command line and in results.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Priority => "priority",
            Self::Sliced => "sliced",
        }
    }
}

/// The settings of one scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// How time is shared.
    pub policy: Policy,
    /// The length that slices aim for while a more urgent job could arrive unannounced.
    pub slice: Nanos,
    /// How long an idle card loses between one tenant's last kernel and the next one's first.
    pub handover: Nanos,
    /// How long the driver lets one process run while another waits.
    #[serde(default = "Config::usual_turn")]
    pub turn: Nanos,
    /// How memory is shared.
    pub vram: VramConfig,
}

impl Config {
    /// The default [`slice`](Self::slice).
    pub const SLICE: Nanos = Nanos::micros(500);

    /// The [`turn`](Self::turn) of a card that has no profile: that of the H100 and the H200.
    pub const fn usual_turn() -> Nanos {
        Nanos::micros(2090)
    }
}

/// The settings of the VRAM governor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VramConfig {
    /// If not, every tenant loads at once and finds out from the card whether it fits.
    pub governed: bool,
    /// What reservations may add up to.
    pub budget: Bytes,
    /// What the card has for tenants and outsiders together.
    pub capacity: Bytes,
    /// What the contexts of further processes take out of the budget, for the whole run.
    pub contexts: Bytes,
    /// The most tenants that may have joined and not yet left.
    pub max_tenants: u32,
    /// How long each wait may last.
    pub timeouts: Timeouts,
}

/// The limit on each of the governor's waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    /// For a victim to finish its job; after it the job is abandoned.
    pub drain: Nanos,
    /// For released memory to be seen free; after it the memory is no longer counted on.
    pub release: Nanos,
    /// For a load, beyond the tenant's own load time; after it the load is undone.
    pub load: Nanos,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { drain: Nanos::seconds(30), release: Nanos::seconds(60), load: Nanos::seconds(60) }
    }
}

/// What one tenant asks for and what is known of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Unique among the tenants present.
    pub name: String,
    /// Higher wins: for memory among all tenants, for time among those of its kind.
    pub priority: i32,
    /// Time from a job's arrival to when it must be done. Having one makes a tenant foreground.
    pub deadline: Option<Nanos>,
    /// Its floor: in every `window` with work waiting, this share of what it would complete alone on
    /// the whole card. Only background tenants have one.
    pub floor: Option<Ratio>,
    /// The sliding window over which its progress is judged.
    pub window: Nanos,
    /// What is known of its arrivals.
    pub rhythm: Rhythm,
    /// Which jobs may wait.
    pub queue: Queue,
    /// A job's pieces, in order. A program whose work is not known ahead lists none, and tells of it as
    /// it comes: see [`Event::Needs`](crate::Event::Needs).
    pub pieces: Vec<PieceRun>,
    /// The earliest that it will join, as far as is known.
    #[serde(default, skip_serializing_if = "Nanos::is_zero")]
    pub joins: Nanos,
    /// When it will leave, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaves: Option<Nanos>,
    /// Tenants in one lane compete for the same SMs and take turns; lanes run side by side.
    pub lane: u32,
    /// Its process. The driver runs the kernels of one process at a time, and the clients of MPS count as one.
    #[serde(default)]
    pub process: u32,
    /// Its partition, or zero for the whole card. Tenants of different partitions share no SM.
    #[serde(default)]
    pub partition: u32,
    /// The SMs that it runs on.
    pub sms: SmCount,
    /// Its claim on memory.
    pub vram: VramTerms,
}

/// A tenant's claim on memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VramTerms {
    /// Its whole footprint.
    pub bytes: Bytes,
    /// Whether it is safe from eviction.
    pub pinned: bool,
    /// Whether it evicts others to get in.
    pub may_evict: bool,
    /// How long its first load is expected to take, and any after it was released whole.
    pub load_time: Nanos,
    /// How long after a load it is safe from eviction. With zero, that follows from the cost of a swap, and holds
    /// only while it is busy.
    pub min_residency: Nanos,
    /// How long it waits for room before it is turned away.
    pub patience: Nanos,
    /// How long without work makes it idle, so that any tenant may take its memory. `Nanos::MAX` is never;
    /// for `None`, see [`idle_after`](Self::idle_after).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yield_after: Option<Nanos>,
    /// The longest that it waits for its turn among busy equals. With `Nanos::MAX` it neither takes turns nor gives them.
    #[serde(default = "VramTerms::usual_max_wait")]
    pub max_wait: Nanos,
    /// How long all of `movable` takes to move one way.
    #[serde(default, skip_serializing_if = "Nanos::is_zero")]
    pub swap_time: Nanos,
    /// The part of its charge that can leave piecewise. With none, it can only be released whole.
    #[serde(default, skip_serializing_if = "Bytes::is_zero")]
    pub movable: Bytes,
    /// The part that cannot leave by any means. With any, it is never released whole.
    #[serde(default, skip_serializing_if = "Bytes::is_zero")]
    pub stays: Bytes,
}

impl VramTerms {
    /// The least that makes a tenant idle by default: longer than the pauses within one request.
    pub const YIELD_AFTER: Nanos = Nanos::seconds(2);

    /// The default [`max_wait`](Self::max_wait).
    pub const fn usual_max_wait() -> Nanos {
        Nanos::seconds(30)
    }

    /// How long its return takes once a request has taken what it can of `bytes`.
    pub fn return_time(&self, bytes: Bytes) -> Nanos {
        if self.movable.is_zero() {
            return self.load_time + self.swap_time;
        }
        self.swap_time * Ratio::of(Nanos(bytes.min(self.movable).0), Nanos(self.movable.0))
    }

    /// How long without work makes it idle to a request for `bytes`: by default 2 s, or five such returns if longer.
    pub fn idle_after(&self, bytes: Bytes) -> Nanos {
        self.yield_after.unwrap_or_else(|| Self::YIELD_AFTER.max(self.return_time(bytes) * 5))
    }
}

impl Default for VramTerms {
    fn default() -> Self {
        Self {
            bytes: Bytes::ZERO,
            pinned: false,
            may_evict: true,
            load_time: Nanos::ZERO,
            min_residency: Nanos::ZERO,
            patience: Nanos::seconds(600),
            yield_after: None,
            max_wait: Self::usual_max_wait(),
            swap_time: Nanos::ZERO,
            movable: Bytes::ZERO,
            stays: Bytes::ZERO,
        }
    }
}

/// What the scheduler may assume about a tenant's arrivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rhythm {
    /// One job a period, each up to `jitter` after its nominal time. These are anticipated.
    Periodic {
        /// The time between nominal arrivals.
        period: Nanos,
        /// Less than the period.
        jitter: Nanos,
        /// The first nominal arrival, if it is known.
        first: Option<Nanos>,
    },
    /// Unannounced, but no span `t` holds more than `burst + t / gap` jobs.
    Bounded {
        /// Jobs that may come at once.
        burst: u32,
        /// The long-run time between jobs.
        gap: Nanos,
        /// The size of the largest job.
        largest: Ratio,
    },
    /// Unannounced, with no bound.
    Random {
        /// The mean time between jobs.
        gap: Nanos,
    },
    /// A new job arrives as each one ends; the scheduler makes them (see [`Note::Renewed`](crate::Note::Renewed)).
    Backlogged,
}

/// Which of a tenant's jobs may wait while another runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// So many, in order; further arrivals are dropped.
    Fifo(u32),
    /// The newest one.
    Latest,
}

impl Default for Queue {
    fn default() -> Self {
        Self::Fifo(1024)
    }
}

/// Equal pieces in a row. A piece is the least that a grant can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PieceRun {
    /// How many.
    pub count: u64,
    /// What one is thought to take alone on the tenant's SMs, the gap to the next included.
    pub estimate: Nanos,
    /// What one takes alone on the whole card: the progress that it makes.
    pub worth: Nanos,
    /// Thread blocks in one.
    pub blocks: u64,
    /// Memory traffic of one.
    pub traffic: Bytes,
    /// The part of the card that one holds.
    #[serde(default, skip_serializing_if = "Uses::is_all_sms")]
    pub uses: Uses,
    /// The part of its estimate in which the card waits for the host.
    #[serde(default, skip_serializing_if = "Nanos::is_zero")]
    pub idle: Nanos,
}

/// The part of the card that a piece holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Uses {
    /// All the tenant's SMs, as far as is known.
    #[default]
    AllSms,
    /// Less than that.
    SomeSms {
        /// The share of the tenant's SMs that it has blocks on.
        width: Ratio,
        /// The share of their throughput that it can take; at most `width`.
        fill: Ratio,
        /// The threads of a block.
        threads: u32,
    },
    /// The copy engine towards the card.
    CopyToCard,
    /// The copy engine towards the host.
    CopyToHost,
    /// Nothing: the host works.
    Host,
}

impl Uses {
    fn is_all_sms(&self) -> bool {
        *self == Self::AllSms
    }
}

impl PieceRun {
    /// `count` pieces of which only the time on the whole card is known.
    pub const fn timed(count: u64, each: Nanos) -> Self {
        Self {
            count,
            estimate: each,
            worth: each,
            blocks: 0,
            traffic: Bytes::ZERO,
            uses: Uses::AllSms,
            idle: Nanos::ZERO,
        }
    }

    /// All of `runs` as a single piece.
    pub fn joined(runs: &[Self]) -> Self {
        runs.iter().fold(Self::timed(1, Nanos::ZERO), |sum, run| Self {
            count: 1,
            estimate: sum.estimate + run.estimate * run.count,
            worth: sum.worth + run.worth * run.count,
            blocks: sum.blocks.saturating_add(run.blocks.saturating_mul(run.count)),
            traffic: sum.traffic + run.traffic * run.count,
            uses: Uses::AllSms,
            idle: sum.idle + run.idle * run.count,
        })
    }

    pub(crate) fn shared_among(self, parts: u64) -> Self {
        Self {
            count: self.count,
            estimate: Nanos(self.estimate.0.div_ceil(parts)),
            worth: self.worth / parts,
            blocks: self.blocks / parts,
            traffic: self.traffic / parts,
            uses: self.uses,
            idle: self.idle / parts,
        }
    }
}
