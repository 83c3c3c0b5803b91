//! One tenant as the log shows it.

use std::collections::VecDeque;

use cotenant_core::{Bytes, GrantId, JobId, Nanos, PieceRun, Ratio, Refusal, TenantId, Terms, VramTerms};

use crate::worth::PieceTable;

/// Where a tenant's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    /// It has not joined, was refused, or has given it back for good.
    Absent,
    Waiting,
    Loading,
    Resident,
    /// For itself, if the operator ordered it.
    Draining {
        by: TenantId,
    },
    Releasing {
        by: Option<TenantId>,
        overdue: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    pub(super) id: JobId,
    pub(super) arrived: Nanos,
    /// The step that told of it.
    pub(super) heard: Nanos,
    pub(super) size: Ratio,
    /// Pieces granted; at least one once it has had a grant.
    pub(super) granted: u64,
    /// Pieces finished.
    pub(super) finished: u64,
    /// Whether the log has shown that all its work is done.
    pub(super) over: bool,
    pub(super) failed: bool,
}

/// A grant in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) id: GrantId,
    pub(super) job: JobId,
    pub(super) granted: Nanos,
    /// Its listed pieces together, or else the time for which the program was told to run.
    pub(super) work: PieceRun,
}

/// What it and the operator have said of its need for memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    pub(super) busy: bool,
    pub(super) asked: Option<Bytes>,
    pub(super) ordered_out: bool,
    pub(super) kept_out: bool,
    pub(super) woken: bool,
    /// Whether it had work when this step began, and when it last had any before.
    pub(super) had_work: bool,
    pub(super) worked_at: Nanos,
    pub(super) waiting_since: Option<Nanos>,
    /// Whether a tenant has been told to make room for its present request.
    pub(super) has_room_made: bool,
}

/// The most that a tenant's work should take, by its terms and by how it has run lately.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lengths {
    pub(super) piece: Nanos,
    pub(super) job: Nanos,
    /// The share of the card's time that its floor needs.
    pub(super) share: Ratio,
}

#[derive(Debug)]
pub(super) struct Tenant {
    pub(super) id: TenantId,
    pub(super) terms: Terms,
    /// Its lane's place in the books.
    pub(super) lane: usize,
    /// Whether this step has named it.
    pub(super) touched: bool,
    /// Its listed job, or else the typical one that was last measured.
    pub(super) table: PieceTable,
    /// Listed pieces in a job.
    pub(super) pieces: u64,
    /// The longest launch that it has announced lately, and the largest of its recent jobs.
    pub(super) longest_launch: Nanos,
    pub(super) size: Ratio,
    /// How much longer than their estimates its listed pieces have taken lately.
    pub(super) slowdown: Ratio,
    pub(super) lengths: Lengths,
    /// Whether it has said that it is off the SMs, and until when it needs no grant.
    pub(super) paused: bool,
    pub(super) unheld_until: Nanos,
    pub(super) flights: VecDeque<Flight>,
    /// When the first of those began, and for how long since then another tenant has had kernels on the card too.
    pub(super) began: Nanos,
    pub(super) crowded: Nanos,
    /// How much more it has been credited with lately than its time on the card accounts for.
    pub(super) ahead: Nanos,
    /// The time that it spent past its grants or did no work in them, in the last period and in this one.
    pub(super) misused: [Nanos; 2],
    /// The worth of its grants that have ended.
    pub(super) done: Nanos,
    pub(super) jobs: VecDeque<Job>,
    pub(super) next_job: JobId,
    /// How many jobs it had before this step, and those that came in it.
    pub(super) queued: usize,
    pub(super) memory: Memory,
    /// When `memory` last changed.
    pub(super) since: Nanos,
    pub(super) demand: Demand,
    pub(super) observed: Bytes,
    pub(super) loaded_at: Nanos,
    /// The end of its minimum residency, and when it last loaded or had room made for it.
    pub(super) safe_until: Nanos,
    pub(super) turn_began: Nanos,
    /// What its last release was to free, if not all, and its charge then.
    pub(super) giving: Option<Bytes>,
    pub(super) held_before: Bytes,
    /// Whether it is evicted, even if more is being released, and whether it has been released whole.
    pub(super) is_out: bool,
    pub(super) is_emptied: bool,
    /// When a load or a release of its last failed.
    pub(super) failed_at: Option<Nanos>,
    /// Until when it may be left alone after a failed launch.
    pub(super) rests_until: Nanos,
    /// Since when its request could have been met.
    pub(super) servable_since: Option<Nanos>,
    /// Why it must be refused before this step is over.
    pub(super) must_refuse: Vec<Refusal>,
    /// Whether it has joined, and has not been refused.
    pub(super) present: bool,
    /// Whether it has left, crashed or been refused.
    pub(super) going: bool,
    pub(super) crashed: bool,
    /// Whether it has ever been told to make room.
    pub(super) was_victim: bool,
    /// Whether its request is to return from an eviction.
    pub(super) returning: bool,
}

impl Tenant {
    pub(super) fn new(id: TenantId, terms: &Terms, lane: usize) -> Self {
        let (zero, table) = (Nanos::ZERO, PieceTable::new(&terms.pieces));
        let mut tenant = Self {
            id,
            terms: Terms { pieces: Vec::new(), ..terms.clone() },
            lane,
            touched: false,
            pieces: table.whole_job().count,
            table,
            longest_launch: zero,
            size: Ratio::ONE,
            slowdown: Ratio::ONE,
            lengths: Lengths::default(),
            paused: false,
            unheld_until: zero,
            flights: VecDeque::new(),
            began: zero,
            crowded: zero,
            ahead: zero,
            misused: [zero; 2],
            done: zero,
            jobs: VecDeque::new(),
            next_job: JobId(0),
            queued: 0,
            memory: Memory::Absent,
            since: zero,
            demand: Demand::default(),
            observed: Bytes::ZERO,
            loaded_at: zero,
            safe_until: zero,
            turn_began: zero,
            giving: None,
            held_before: Bytes::ZERO,
            is_out: false,
            is_emptied: false,
            failed_at: None,
            rests_until: zero,
            servable_since: None,
            must_refuse: Vec::new(),
            present: false,
            going: false,
            crashed: false,
            was_victim: false,
            returning: false,
        };
        tenant.measure();
        tenant
    }

    pub(super) fn revise(&mut self, vram: &VramTerms, by_priority_alone: bool) {
        self.terms.vram = vram.clone();
        if by_priority_alone {
            (self.terms.vram.yield_after, self.terms.vram.max_wait) = (Some(Nanos::MAX), Nanos::MAX);
        }
    }

    /// Works out its `lengths` anew.
    pub(super) fn measure(&mut self) {
        let (job, scale) = (self.table.whole_job(), self.slowdown * self.size);
        let cost = Ratio::of(job.estimate, job.worth.max(Nanos(1))).max(Ratio::ONE) * self.slowdown;
        self.lengths = Lengths {
            piece: (self.table.longest() * scale).max(self.longest_launch),
            job: job.estimate * scale,
            share: self.terms.floor.unwrap_or(Ratio::ZERO) * cost,
        };
    }

    /// Lets what was seen long ago count for less, so that one stall does not excuse the rest of a run.
    pub(super) fn fade(&mut self) {
        const KEPT: Ratio = Ratio::percent(90);
        let largest = self.jobs.iter().take(2).map(|job| job.size).fold(Ratio::ONE, Ratio::max);
        (self.slowdown, self.size) =
            ((self.slowdown * KEPT).max(Ratio::ONE), (self.size * KEPT).max(largest));
        if !self.flights.is_empty() {
            self.longest_launch = self.longest_launch * KEPT;
        }
        self.measure();
    }

    pub(super) fn is_listed(&self) -> bool {
        self.pieces > 0
    }

    pub(super) fn has_promise(&self) -> bool {
        self.is_foreground() || self.terms.floor.is_some()
    }

    pub(super) fn set_memory(&mut self, memory: Memory, now: Nanos) {
        (self.memory, self.since) = (memory, now);
    }

    /// A victim that leaves drains on its own account.
    pub(super) fn leave(&mut self, now: Nanos) {
        self.going = true;
        if self.is_draining() {
            self.set_memory(Memory::Resident, now);
        }
    }

    pub(super) fn is_foreground(&self) -> bool {
        self.terms.deadline.is_some()
    }

    pub(super) fn is_draining(&self) -> bool {
        matches!(self.memory, Memory::Draining { .. })
    }

    pub(super) fn makes_room_for(&self) -> Option<TenantId> {
        match self.memory {
            Memory::Draining { by } | Memory::Releasing { by: Some(by), .. } => Some(by),
            _ => None,
        }
    }

    /// Whether it is resident and means to stay.
    pub(super) fn is_settled(&self) -> bool {
        self.memory == Memory::Resident && !self.going
    }

    /// What it counts for against the budget.
    pub(super) fn charge(&self) -> Bytes {
        match self.memory {
            Memory::Absent => Bytes::ZERO,
            Memory::Waiting => self.observed,
            _ if self.is_out => self.observed,
            _ => self.terms.vram.bytes.max(self.observed),
        }
    }

    pub(super) fn position(&self, job: JobId) -> Option<usize> {
        match self.jobs.front() {
            Some(first) if first.id == job => Some(0),
            _ => self.jobs.binary_search_by_key(&job, |job| job.id).ok(),
        }
    }

    /// The first job with work still to grant.
    pub(super) fn next_in_line(&self) -> Option<&Job> {
        self.jobs
            .iter()
            .find(|job| !job.over && !job.failed && (!self.is_listed() || job.granted < self.pieces))
    }

    /// That job, if the tenant may run it at `now`.
    pub(super) fn runnable(&self, now: Nanos) -> Option<&Job> {
        let may_go_on = !self.crashed
            && self.rests_until <= now
            && (self.memory == Memory::Resident || self.is_draining());
        let may_start = self.memory == Memory::Resident && (!self.going || self.is_foreground());
        self.next_in_line().filter(|job| may_go_on && (job.granted > 0 || may_start))
    }

    /// What it is doing just after `now`.
    pub(super) fn activity(&self, now: Nanos) -> Activity {
        match self.flights.front() {
            Some(flight) if flight.work.idle < flight.work.estimate => Activity::Kernels,
            Some(_) => Activity::OffSms,
            None if self.runnable(now).is_none() => Activity::None,
            None if self.paused => Activity::OffSms,
            None if now < self.unheld_until => Activity::Kernels,
            None => Activity::Held,
        }
    }
}

/// What a tenant is doing between two steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Activity {
    /// It has no work that it may run.
    #[default]
    None,
    /// It has, and no leave to run it.
    Held,
    /// It copies, or works on the host.
    OffSms,
    Kernels,
}
