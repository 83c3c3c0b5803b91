//! What is known of one tenant's part in sharing by space. [`beside`](crate::beside) has the choice itself.

use cotenant_core::{Nanos, Ratio};
use cotenant_meter::Job;

use crate::reading::LONGEST;

/// Background may delay a job until this much of its deadline has passed. The rest is for the host's own jitter.
const AIM: Ratio = Ratio::percent(87);
/// A foreground is known once so many of its jobs in a row were on time.
const STEADY: u64 = 3;
/// A second miss within so many jobs is more than a busy host explains.
const CLEAN: u64 = 100;
/// The jobs for which a background takes turns after its first failure beside them, and the most after later ones.
const FIRST_PENALTY: u64 = 32;
const LONGEST_PENALTY: u64 = 8192;
/// Its failures are forgotten once it has run beside so many jobs without another.
const FORGIVEN: u64 = 1000;

/// How a tenant reaches the card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// The driver runs its kernels or another process's, never both.
    #[default]
    Direct,
    /// Through MPS.
    Mps,
    /// Through MPS, with a fixed limit on its SMs.
    Limited,
}

#[derive(Clone, Debug, Default)]
pub struct Space {
    pub access: Access,
    /// A foreground's: how far into each of its jobs background may run, while any does.
    pub overlap: Option<Nanos>,
    /// Whether background has had work beside the job under way.
    pub is_disturbed: bool,
    on_time: u64,
    /// The jobs for which another miss would be the second.
    on_notice: u64,
    news: News,
    /// A background's: whether it runs beside the foreground, and by when its launches must then end.
    pub is_beside: bool,
    pub until: Nanos,
    /// The foreground jobs that it has yet to sit out, and how many its last failure cost it.
    waits: u64,
    penalty: u64,
    /// The jobs that it has run beside since then.
    served: u64,
}

/// What foregrounds' jobs have shown since the last choice.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub jobs: u64,
    pub is_harmed: bool,
}

impl Space {
    pub fn add_job(&mut self, job: &Job, deadline: Option<Nanos>) {
        let Some(deadline) = deadline else { return };
        let (latency, aim) = ((Nanos(job.ended) - Nanos(job.began)).min(LONGEST), aim(deadline));
        let is_late = latency > deadline;
        (self.on_time, self.news.jobs) = (if is_late { 0 } else { self.on_time + 1 }, self.news.jobs + 1);
        self.on_notice = self.on_notice.saturating_sub(1);
        if !std::mem::take(&mut self.is_disturbed) {
            return;
        }
        if is_late {
            self.news.is_harmed |= self.on_notice > 0 || job.skipped > 0;
            self.on_notice = CLEAN;
        }
        // More overlap delays a job by no more than itself. It grows slowly and shrinks fast, so few jobs pass the aim.
        self.overlap = self.overlap.map(|it| (it + (aim - latency) / 8 - (latency - aim)).min(aim));
    }

    pub fn is_steady(&self) -> bool {
        self.on_time >= STEADY
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// A background hears how the foregrounds fare. Returns whether it is free to run beside them.
    pub fn hear(&mut self, news: News) -> bool {
        self.waits = self.waits.saturating_sub(news.jobs);
        if self.is_beside && news.is_harmed {
            self.penalty = (self.penalty * 4).clamp(FIRST_PENALTY, LONGEST_PENALTY);
            (self.waits, self.served) = (self.penalty, 0);
        } else if self.is_beside {
            self.served += news.jobs;
            self.penalty = if self.served < FORGIVEN { self.penalty } else { 0 };
        }
        self.waits == 0
    }
}

/// The latency that background may push a job to.
pub fn aim(deadline: Nanos) -> Nanos {
    deadline * AIM
}
