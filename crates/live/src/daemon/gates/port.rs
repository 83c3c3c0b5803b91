//! One process's gate as the daemon sees it: its page, read and written on the daemon's clock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use cotenant_core::Nanos;
use cotenant_gate::NEVER;

use crate::system::process::Process;
use crate::system::shared_page::SharedPage;

/// A process that has shown no life on the card for this long, beyond its longest launch, has stalled.
const STALL: Nanos = Nanos::millis(250);
/// The most that is believed of any length on a page.
const LONGEST: Nanos = Nanos::seconds(3600);

/// What a gate is told.
#[derive(Clone, Copy, Debug)]
pub struct Orders {
    pub metered: bool,
    pub alone: bool,
    pub until: Nanos,
    pub depth: Nanos,
    pub linger: Nanos,
    pub period: Nanos,
}

/// What a tenant's gates say at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// When the job under way began.
    pub job: Option<Nanos>,
    /// When the work in flight should end.
    pub backlog: Nanos,
    /// The length of the launch that waits for a grant, and from when it could have run.
    pub need: Nanos,
    pub ready: Nanos,
    /// Whether a launch is held with nothing in flight, and for how long that was so since the last reading.
    pub is_starved: bool,
    pub starved: Nanos,
}

impl Reading {
    /// The reading of two processes of one tenant.
    pub fn with(self, other: Self) -> Self {
        match (self.job, other.job) {
            (Some(one), Some(two)) => Self {
                job: Some(one.min(two)),
                backlog: self.backlog.max(other.backlog),
                need: self.need.max(other.need),
                ready: if self.need > other.need { self.ready } else { other.ready },
                is_starved: self.is_starved && other.is_starved,
                starved: self.starved.min(other.starved),
            },
            (Some(_), None) => self,
            (None, _) => other,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub launches: u64,
    pub kernels: u64,
    pub held: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        Self {
            launches: self.launches.saturating_add(other.launches),
            kernels: self.kernels.saturating_add(other.kernels),
            held: self.held.saturating_add(other.held),
        }
    }
}

pub struct Port {
    page: SharedPage,
    pub process: Option<Process>,
    /// The gates' clock when the daemon's read zero.
    epoch: u64,
    spans: u64,
    starved: u64,
}

impl Port {
    pub fn new(page: SharedPage, process: Option<Process>, now: Nanos) -> Self {
        Self { page, process, epoch: cotenant_gate::now().saturating_sub(now.0), spans: 0, starved: 0 }
    }

    fn time(&self, word: &AtomicU64) -> Nanos {
        on_own_clock(word.load(SeqCst), self.epoch)
    }

    /// `longest` is the tenant's longest launch.
    pub fn read(&mut self, now: Nanos, longest: Nanos) -> Reading {
        let reports = &self.page.reports;
        let starved = reports.starved(self.epoch + now.0).max(self.starved);
        let is_alive = now < self.time(&reports.active) + STALL + longest * 2;
        let began = self.time(&reports.job);
        Reading {
            job: (is_alive && !began.is_zero()).then_some(began),
            backlog: self.time(&reports.backlog).min(now + LONGEST),
            need: Nanos(reports.need.load(SeqCst)).min(LONGEST),
            ready: self.time(&reports.ready).min(now + LONGEST),
            is_starved: reports.is_starved(),
            starved: Nanos(starved - std::mem::replace(&mut self.starved, starved)).min(LONGEST),
        }
    }

    /// Whether it has work in flight.
    pub fn is_working(&self) -> bool {
        let reports = &self.page.reports;
        reports.job.load(SeqCst) != 0 && reports.backlog.load(SeqCst) != 0
    }

    /// When each job that has ended since the last call began, and how long it took.
    pub fn take_jobs(&mut self) -> impl Iterator<Item = (Nanos, Nanos)> {
        let epoch = self.epoch;
        let spans = self.page.reports.take_spans(&mut self.spans);
        spans.map(move |span| {
            (on_own_clock(span.began, epoch), (Nanos(span.ended) - Nanos(span.began)).min(LONGEST))
        })
    }

    /// The longest launch since the last call.
    pub fn take_longest(&self) -> Nanos {
        let (longest, need) =
            (self.page.reports.longest.swap(0, Relaxed), self.page.reports.need.load(Relaxed));
        Nanos(longest.max(need)).min(LONGEST)
    }

    pub fn counts(&self) -> Counts {
        let reports = &self.page.reports;
        let [kernels, graphs, graph_kernels, held] =
            [&reports.kernels, &reports.graphs, &reports.graph_kernels, &reports.held]
                .map(|it| it.load(Relaxed));
        Counts {
            launches: kernels.saturating_add(graphs),
            kernels: kernels.saturating_add(graph_kernels),
            held,
        }
    }

    pub fn write(&self, orders: Orders, now: Nanos) {
        let (page, now) = (&self.page.orders, self.epoch + now.0);
        page.beat.store(now, Relaxed);
        page.depth.store(orders.depth.0, Relaxed);
        page.linger.store(orders.linger.0, Relaxed);
        page.period.store(orders.period.0, Relaxed);
        page.alone.store(orders.alone.into(), Relaxed);
        page.metered.store(orders.metered.into(), SeqCst);
        page.allow(orders.until.0.saturating_add(self.epoch), now);
    }
}

/// Zero means no time at all, and a job can be older than a restarted daemon.
fn on_own_clock(time: u64, epoch: u64) -> Nanos {
    Nanos(time.saturating_sub(epoch).max(time.min(1)))
}

impl Drop for Port {
    /// Opens the gate at once, and has it look for the next daemon.
    fn drop(&mut self) {
        self.page.orders.metered.store(0, SeqCst);
        self.page.orders.beat.store(0, SeqCst);
        self.page.orders.allow(NEVER, 0);
    }
}
