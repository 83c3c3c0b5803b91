//! A scenario after validation: plain data, with every default filled in and every file read.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_core::{
    Bytes, Config, Cut, Nanos, Policy, Queue, Ratio, Sms, SplitMode, Timeouts, VramTerms, Wait, Workload,
};

use crate::profile::{PartitionError, Partitioning};
use crate::requests::{LogOptions, Requests};
use crate::{Llm, Profile, Timed};

/// A validated scenario.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// The built-in name or the path that named the profile.
    pub device: String,
    /// The card to simulate.
    pub profile: Arc<Profile>,
    /// How long the run lasts.
    pub duration: Nanos,
    /// Seeds arrivals and faults.
    pub seed: u64,
    /// How time is shared.
    pub policy: Policy,
    /// See [`Config::slice`](cotenant_core::Config::slice).
    pub slice: Nanos,
    /// How partitions are cut.
    pub split: SplitMode,
    /// Whether its processes share the card through MPS.
    pub mps: bool,
    /// Whether the governor is on.
    pub governed: bool,
    /// What reservations may add up to; what the card has free if absent.
    pub vram_budget: Option<Bytes>,
    /// The most tenants present at once.
    pub max_tenants: u32,
    /// The limits on the governor's waits.
    pub timeouts: Timeouts,
    /// Never empty; names are unique.
    pub tenants: Vec<TenantSpec>,
    /// What goes wrong, in the simulator.
    pub faults: Vec<Fault>,
}

/// One tenant of a scenario.
#[derive(Clone, Debug, PartialEq)]
pub struct TenantSpec {
    /// Its name.
    pub name: String,
    /// Higher wins.
    pub priority: i32,
    /// When its jobs come, counted from `joins`.
    pub arrivals: Arrivals,
    /// The request log that `arrivals` were read from.
    pub arrivals_file: Option<RequestLog>,
    /// Having one makes it foreground.
    pub deadline: Option<Nanos>,
    /// What that limits; the whole job unless it has an `llm`.
    pub deadline_for: Wait,
    /// Its floor, as a share of its progress alone.
    pub floor: Option<Ratio>,
    /// The window of its floor, and of its least progress in the results.
    pub progress_window: Nanos,
    /// One job.
    pub work: Arc<Workload>,
    /// The file that `work` was read from, as the scenario names it.
    pub work_file: Option<String>,
    /// The language model that it serves. `work` is then the usual request, served by itself.
    pub llm: Option<Arc<Llm>>,
    /// Whether `work` is `Timed`, in the pieces of a typical model because the scenario gives none.
    pub guesses_pieces: bool,
    /// Where a job may be cut.
    pub cut: Cut,
    /// The SMs that it asks for.
    pub sms: Sms,
    /// Its process; tenants without one share a process.
    pub process: Option<String>,
    /// Which jobs may wait.
    pub queue: Queue,
    /// When it asks for its memory.
    pub joins: Nanos,
    /// When it returns its memory.
    pub leaves: Option<Nanos>,
    /// Its claim on memory.
    pub vram: VramTerms,
    /// Multiplies the run times that the scheduler is told at first, to try it with wrong ones.
    pub estimate_factor: Ratio,
    /// What must hold for `run` to succeed.
    pub expect: Expectations,
}

impl Spec {
    /// The most tenants in a scenario, and the default of `max_tenants`.
    pub const MAX_TENANTS: u32 = 4096;

    /// A scenario with every optional field at its default.
    pub fn new(device: &str, profile: Arc<Profile>, duration: Nanos, tenants: Vec<TenantSpec>) -> Self {
        Self {
            device: device.to_owned(),
            profile,
            duration,
            seed: 0,
            policy: Policy::default(),
            slice: Config::SLICE,
            split: SplitMode::default(),
            mps: false,
            governed: true,
            vram_budget: None,
            max_tenants: Self::MAX_TENANTS,
            timeouts: Timeouts::default(),
            tenants,
            faults: Vec::new(),
        }
    }

    /// A sentence for each request log, saying how it was read.
    pub fn request_log_notes(&self) -> BTreeSet<String> {
        let note = |RequestLog { path, requests, .. }: &RequestLog| {
            let Requests { arrivals, origin, .. } = &**requests;
            let (count, last) = (arrivals.len(), requests.last());
            format!("{path}: {count} request{} in {last}, from {origin}", if count == 1 { "" } else { "s" })
        };
        self.tenants.iter().filter_map(|tenant| tenant.arrivals_file.as_ref()).map(note).collect()
    }

    /// A sentence for each tenant whose request log goes on after it has left or the run has ended.
    pub fn request_log_warnings(&self) -> impl Iterator<Item = String> {
        self.tenants.iter().filter_map(|tenant| {
            let RequestLog { path, requests, .. } = tenant.arrivals_file.as_ref()?;
            let (late, all) = (requests.count_from(tenant.stay(self.duration)), requests.arrivals.len());
            let (event, field) = match tenant.leaves.filter(|&leaves| leaves < self.duration) {
                Some(leaves) => (format!("it leaves at {leaves}"), "leaves"),
                None => (format!("the run ends at {}", self.duration), "duration"),
            };
            (late > 0).then(|| {
                format!(
                    "{late} of the {all} requests of {:?} in {path} are left out, since {event} and the last comes at {}; \
                     raise `{field}`, or check the log's `unit` and `time_scale`",
                    tenant.name,
                    tenant.joins + requests.last(),
                )
            })
        })
    }

    /// The SMs of each tenant.
    pub fn partitioning(&self) -> Result<Partitioning, PartitionError> {
        let requests: Vec<_> = self.tenants.iter().map(|tenant| tenant.sms).collect();
        self.profile.place(self.mps, self.split, &requests)
    }

    /// Whether the driver has processes to time-slice.
    pub fn is_time_sliced(&self) -> bool {
        !self.mps && self.has_several_processes()
    }

    /// Whether any two tenants are in different processes.
    pub fn has_several_processes(&self) -> bool {
        self.tenants.iter().any(|tenant| tenant.process != self.tenants[0].process)
    }
}

impl TenantSpec {
    /// How long it is present in a run that lasts `duration`.
    pub(crate) fn stay(&self, duration: Nanos) -> Nanos {
        self.leaves.map_or(duration, |leaves| leaves.min(duration)) - self.joins
    }

    /// Makes its work one kernel, if its pieces are a guess.
    pub fn join_guessed_pieces(&mut self) {
        if let Some(timed) = Timed::of(&self.work.ops).filter(|_| std::mem::take(&mut self.guesses_pieces)) {
            Arc::make_mut(&mut self.work).ops = Timed { pieces: 1, ..timed }.ops();
        }
    }

    /// Its deadline as a scenario writes it.
    pub fn deadline_text(&self, time: impl Fn(Nanos) -> String) -> Option<String> {
        self.deadline.map(time).map(|time| match self.deadline_for {
            Wait::Whole => time,
            wait => format!("{wait:?}({time})"),
        })
    }

    /// A tenant with every optional field at its default.
    pub fn new(name: &str, arrivals: Arrivals, work: Arc<Workload>) -> Self {
        Self {
            name: name.to_owned(),
            priority: 0,
            arrivals,
            arrivals_file: None,
            deadline: None,
            deadline_for: Wait::Whole,
            floor: None,
            progress_window: Nanos::seconds(1),
            work,
            work_file: None,
            llm: None,
            guesses_pieces: false,
            cut: Cut::default(),
            sms: Sms::default(),
            process: None,
            queue: Queue::default(),
            joins: Nanos::ZERO,
            leaves: None,
            vram: VramTerms::default(),
            estimate_factor: Ratio::ONE,
            expect: Expectations::default(),
        }
    }
}

/// A file of request times, and how it is read.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestLog {
    /// As the scenario names it.
    pub path: String,
    /// The options beside it.
    pub options: LogOptions,
    /// What it holds.
    pub requests: Arc<Requests>,
}

/// When a tenant's jobs come.
#[derive(Clone, Debug, PartialEq)]
pub enum Arrivals {
    /// One a period, the first at once, each delayed by a uniform draw of up to `jitter`.
    Every {
        /// The period.
        period: Nanos,
        /// Less than the period.
        jitter: Nanos,
    },
    /// A Poisson process.
    Poisson {
        /// Its rate.
        per_second: f64,
    },
    /// Groups of jobs.
    Bursts {
        /// The time from the start of one group to the start of the next.
        every: Nanos,
        /// Whether that time is an exponential draw with that mean.
        random: bool,
        /// Jobs in a group.
        size: u32,
        /// The time between the jobs of a group.
        gap: Nanos,
    },
    /// Listed times in ascending order, each with the job's size.
    At(Arc<[(Nanos, Ratio)]>),
    /// A new job as each one ends.
    Backlogged,
}

/// Limits on a tenant's results.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expectations {
    /// The most deadline misses.
    pub max_misses: Option<u64>,
    /// The longest 99th-percentile latency.
    pub max_p99: Option<Nanos>,
    /// The longest 99th-percentile time to a language model's first token.
    pub max_first_token_p99: Option<Nanos>,
    /// The same from one of its tokens to the next.
    pub max_between_tokens_p99: Option<Nanos>,
    /// The least progress over the run.
    pub min_progress: Option<Ratio>,
    /// The least progress in any window.
    pub min_window_progress: Option<Ratio>,
    /// The most evictions.
    pub max_evictions: Option<u64>,
}

/// Something that goes wrong during a span of a simulated run.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// When it starts.
    pub from: Nanos,
    /// When it stops.
    pub until: Nanos,
    /// The position of the tenant that it strikes; every tenant if absent.
    pub tenant: Option<usize>,
    /// How likely it is to strike each grant, load or release in that span.
    pub chance: Ratio,
    /// What happens.
    pub kind: FaultKind,
}

/// The ways in which a simulated run goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// A grant's kernels take this many times as long.
    SlowKernels(Ratio),
    /// The host sees and launches nothing for the whole span; the card goes on.
    HostStall,
    /// A grant fails to launch.
    FailedLaunches,
    /// A load fails although there is room.
    FailedAllocations,
    /// Released memory comes free this much later.
    LateReleases(Nanos),
    /// A release fails.
    FailedReleases,
    /// The tenant dies at the start of the span.
    Crash,
    /// Another program holds this much memory, or as much of it as is free, for the span.
    Outsider(Bytes),
}
