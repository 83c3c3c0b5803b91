//! What goes into the scheduler and what comes out. Logs store these types, so names here are a file format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Bytes, GrantId, JobId, Nanos, PieceRun, Ratio, SmCount, TenantId, Terms, VramTerms};

/// One turn of the drive loop: the time, what had happened by then, and what the scheduler said to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The host's clock; it never goes back.
    pub at: Nanos,
    /// Inputs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// Outputs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
}

/// Something that the scheduler is told. One that names no current tenant or grant is ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Event {
    /// A tenant exists, and may join now or later.
    Declared { tenant: TenantId, terms: Box<Terms> },
    /// It asks for its memory.
    Joined { tenant: TenantId },
    /// In place of `Joined`, when a daemon restarts: it is resident, or else evicted. It is never refused.
    Adopted { tenant: TenantId, resident: bool },
    /// Its claim on memory has changed.
    Revised { tenant: TenantId, vram: VramTerms },
    /// A live program has begun or ceased to use the card. A tenant also has work while it has a job.
    Activity { tenant: TenantId, busy: bool },
    /// An allocation waits for the tenant's footprint to be `bytes`. The answer is [`Command::Load`] or
    /// [`Note::Denied`]. It replaces an earlier one, and gets no answer if it is not above the present size.
    Asked { tenant: TenantId, bytes: Bytes },
    /// The operator has given it another priority.
    Reprioritised { tenant: TenantId, priority: i32 },
    /// The operator wants its memory released. If it has work, it then stays out until `Wake`.
    Evict { tenant: TenantId },
    /// The operator had given such an order before this scheduler began, so once it is out, it stays out until `Wake`.
    KeptOut { tenant: TenantId },
    /// The operator wants it back, as if it had work.
    Wake { tenant: TenantId },
    /// It wants no more. The job in flight ends, and a foreground's waiting ones; then its memory is released.
    Left { tenant: TenantId },
    /// It died: all its jobs are dropped and its grants are void. The backend reports no more of them.
    Crashed { tenant: TenantId },
    /// A job came at `at`, which may be before the step, and is `size` times the usual work.
    Arrived {
        tenant: TenantId,
        at: Nanos,
        #[serde(default, skip_serializing_if = "Ratio::is_one")]
        size: Ratio,
    },
    /// The host saw a grant end. A tenant's grants end or fail in the order given. `worth` is the progress
    /// that was measured in it; without one, that is the worth of its pieces.
    #[serde(alias = "spent")]
    Finished {
        tenant: TenantId,
        grant: GrantId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        worth: Option<Nanos>,
        #[serde(default, skip_serializing_if = "Losses::is_none")]
        losses: Losses,
    },
    /// A grant could not be launched; its job is dropped.
    GrantFailed { tenant: TenantId, grant: GrantId },
    /// The job of a tenant that lists no pieces is over, and its grants with it.
    JobEnded {
        tenant: TenantId,
        /// When it ended, if that was earlier. It is known to be over only once the program has paused.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Nanos>,
        /// Whether its host made it late, so that holding others back would not have helped.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        late_anyway: bool,
    },
    /// What a tenant that lists no pieces does next: a launch of `span`, which its next grant must cover.
    /// With no `sms` at all, it launches nothing for about that long, or for a time unknown if that is zero.
    /// `span` holds for one grant, and `sms` until the next such event or the job's end.
    Needs {
        tenant: TenantId,
        span: Nanos,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sms: Option<SmCount>,
        /// With no `sms`: it does launch meanwhile, beside whoever has them. Only reports read this.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        beside: bool,
    },
    /// The jobs of a tenant that lists no pieces have been measured to be like `pieces`, in no order.
    /// Background is to end `lead` before each of its jobs that is anticipated.
    Retimed { tenant: TenantId, pieces: Vec<PieceRun>, lead: Nanos },
    /// The tenant is a language model's server, and its deadline is for this wait of each request. Its jobs are
    /// steps, of which each serves a batch of requests, and it has one at a time.
    Serves { tenant: TenantId, deadline_for: Wait },
    /// The deadline of such a tenant's next step. The step is never shed.
    StepDeadline { tenant: TenantId, deadline: Nanos },
    /// News of one of its requests, which are counted from zero.
    Request { tenant: TenantId, request: JobId, news: RequestNews },
    /// The answer to [`Command::Load`]: the memory is there.
    Loaded { tenant: TenantId },
    /// The answer to [`Command::Load`]: the tenant holds no more than before.
    LoadFailed { tenant: TenantId, out_of_memory: bool },
    /// The answer to [`Command::Release`]: the memory was seen free. After a swap, `Observed` comes first.
    Released { tenant: TenantId },
    /// The answer to [`Command::Release`]: the tenant still has its memory and can go on.
    ReleaseFailed { tenant: TenantId },
    /// A tenant was seen to use this much; it is charged the larger of this and its reservation,
    /// and this alone while it is evicted.
    Observed { tenant: TenantId, bytes: Bytes },
    /// Programs that are not tenants now hold this much.
    Outsiders { bytes: Bytes },
}

/// Why a grant took longer than it would alone, where the backend can tell. Only reports and the checker read this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// Waiting for SMs that others' blocks held, or sharing SMs with them.
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub blocks: Nanos,
    /// Sharing memory bandwidth.
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub bandwidth: Nanos,
    /// Running at a clock that the power cap had lowered.
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub power: Nanos,
    /// Other processes' turns, and the switches between them.
    #[serde(skip_serializing_if = "Nanos::is_zero")]
    pub processes: Nanos,
}

impl Losses {
    /// Whether nothing was lost, or nothing is known.
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// Something that the scheduler has decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Command {
    /// Run this, after the tenant's earlier grants.
    Run(Grant),
    /// Give the tenant its memory. `bytes` are reserved from now on. A resident tenant grows, and runs on meanwhile.
    Load { tenant: TenantId, bytes: Bytes },
    /// Free the tenant's memory, once its grants in flight and any load under way have ended.
    /// With `bytes`, swap only so much of its charge out to the host.
    Release {
        tenant: TenantId,
        cause: ReleaseCause,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        bytes: Option<Bytes>,
    },
    /// Nothing to do: a decision on the record.
    Note { tenant: TenantId, note: Note },
}

impl Command {
    /// Whom it is about.
    #[inline]
    pub fn tenant(&self) -> TenantId {
        let (Self::Run(Grant { tenant, .. })
        | Self::Load { tenant, .. }
        | Self::Release { tenant, .. }
        | Self::Note { tenant, .. }) = *self;
        tenant
    }
}

/// A span of a tenant's time on some SMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Names it in [`Event::Finished`].
    pub id: GrantId,
    /// Who runs.
    pub tenant: TenantId,
    /// The job that the pieces belong to.
    pub job: JobId,
    /// The listed pieces that fill the span, numbered from zero within the job; none if the tenant lists none.
    pub pieces: Range<u64>,
    /// How long it may run.
    pub span: Nanos,
    /// The SMs that it may use, if not all that the tenant has. With none, it may copy and work on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sms: Option<SmCount>,
    /// The job's size: every kernel's demand is multiplied by it.
    #[serde(default, skip_serializing_if = "Ratio::is_one")]
    pub size: Ratio,
    /// Why this tenant, now.
    pub ground: Ground,
}

/// Why a grant was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    /// The policy holds nothing back, or has no promise to keep.
    Unscheduled,
    /// A foreground job that nothing more urgent is in the way of.
    Deadline,
    /// Background, in time or on parts of the card that no foreground job needs.
    Spare,
    /// As `Spare`, but ahead of its priority, to keep pace with its floor.
    Pace,
    /// For its floor, or because it fits no gap, delaying the foreground by no more than that can afford.
    Slack,
    /// For its floor, whatever it costs the foreground.
    Floor,
}

/// Why memory is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseCause {
    /// To make room for this tenant. The victim returns when it has work and there is room.
    EvictedFor(TenantId),
    /// The tenant left or crashed.
    Left,
    /// Its load did not end in time.
    LoadTimedOut,
    /// The operator ordered it.
    Operator,
}

/// A decision that needs nothing of the backend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Note {
    /// A backlogged tenant's next job arrived, at this step.
    Renewed { job: JobId },
    /// A job is done, at this step.
    Completed { job: JobId, arrived: Nanos },
    /// A job will never be done.
    Dropped { job: JobId, arrived: Nanos, cause: DropCause },
    /// A tenant that lists no pieces need not wait for a grant for work that ends by `until`. Said at each change.
    #[serde(alias = "standing")]
    Unheld { until: Nanos },
    /// The tenant's request for memory waits. Said once for each change of cause, and not of a mere return.
    Waiting { cause: WaitCause },
    /// The tenant is turned away for good; `Departed` follows once it has left.
    Refused { cause: Refusal },
    /// No room can be made for what the tenant [asked](Event::Asked); it goes on at its old size.
    Denied,
    /// The tenant is to make room for `by`: it finishes its job in flight and starts no other.
    Draining { by: TenantId },
    /// The tenant was draining, but its memory is no longer needed.
    Spared,
    /// The tenant's memory was not seen free in time. It stays charged, and no request counts on it.
    ReleaseOverdue,
    /// The tenant has left and holds nothing; its name and identifier are free.
    Departed,
}

/// Why a job was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropCause {
    /// The tenant's queue was full.
    QueueFull,
    /// A newer job took its place in a latest-only queue.
    Replaced,
    /// A floor had made it late, and running it would have made later jobs late too.
    Shed,
    /// One of its grants failed.
    Failed,
    /// Its deadline passed while the tenant was evicted, or it did not drain in time.
    Evicted,
    /// The tenant was refused, left or crashed.
    TenantGone,
}

/// Why a request for memory waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum WaitCause {
    /// Enough memory is on its way back.
    Releases,
    /// A tenant that it must evict is still loading or within its minimum residency.
    Protected { victim: TenantId },
    /// There will be room when `holder`, and perhaps others, go idle or have had their turn.
    Busy { holder: TenantId },
    /// It would be `short` by this much even after every eviction open to it. Results count this,
    /// and a refusal that no such wait came before, as one refusal.
    NoRoom { short: Bytes },
    /// Its load failed, and is tried again after a pause.
    Retry,
}

/// Why a tenant is turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// A tenant of that name is present.
    DuplicateName,
    /// `max_tenants` are present.
    TooManyTenants,
    /// It is larger than the whole budget.
    TooLarge,
    /// Its patience ran out.
    TimedOut,
}

/// The wait that a request's deadline limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wait {
    /// From its arrival to its end.
    #[default]
    Whole,
    /// From its arrival to its first token.
    FirstToken,
    /// From each of its tokens to the next.
    BetweenTokens,
}

impl Wait {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Whole, Self::FirstToken, Self::BetweenTokens];

    /// Whether it is [`Whole`](Self::Whole).
    pub fn is_whole(&self) -> bool {
        *self == Self::Whole
    }
}

/// What has happened to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestNews {
    /// It came at that time, which may be before the step.
    Came(Nanos),
    /// It got a token, and wants more.
    Token,
    /// It got its last token.
    LastToken,
    /// It gets no more.
    Dropped(DropCause),
}
