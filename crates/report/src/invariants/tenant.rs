//! One tenant as the log shows it.

use std::collections::VecDeque;

use cotenant_core::{Bytes, Grant, GrantId, Ground, JobId, Nanos, Ratio, Refusal, Rhythm, TenantId, Terms};

use super::floor::Watch;
use super::lane::RecentMax;
use crate::worth::PieceTable;

/// Where a tenant's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    /// It has not joined, was refused, or has given it back for good.
    Absent,
    Waiting,
    Loading,
    Resident,
    Draining {
        by: TenantId,
    },
    Releasing {
        by: Option<TenantId>,
        overdue: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) id: JobId,
    pub(super) arrived: Nanos,
    /// The step that told of it.
    pub(super) heard: Nanos,
    pub(super) size: Ratio,
    /// Pieces granted.
    pub(super) granted: u64,
    /// Pieces finished.
    pub(super) finished: u64,
    /// Whether the log has shown that all its work is done.
    pub(super) over: bool,
    pub(super) failed: bool,
    /// How long background that should have made way kept the card after it arrived.
    pub(super) blocked: Nanos,
    /// Its lane's lost time when it arrived.
    pub(super) lost_before: Nanos,
}

/// A grant in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) id: GrantId,
    pub(super) tenant: TenantId,
    pub(super) job: JobId,
    pub(super) granted: Nanos,
    /// Its lane's lost time when it was granted.
    pub(super) lost_before: Nanos,
    pub(super) span: Nanos,
    pub(super) ground: Ground,
    pub(super) pieces: u64,
    pub(super) estimate: Nanos,
    pub(super) worth: Nanos,
}

#[derive(Debug)]
pub(super) struct Tenant {
    pub(super) id: TenantId,
    pub(super) terms: Terms,
    /// Its lane's place in the books.
    pub(super) lane: usize,
    /// Whether this step has named it.
    pub(super) touched: bool,
    pub(super) table: PieceTable,
    /// Pieces in a job.
    pub(super) pieces: u64,
    /// Its longest piece, by the first estimates.
    pub(super) longest_piece: Nanos,
    /// What an open-ended tenant last said that a grant must cover.
    pub(super) need: Nanos,
    /// How much longer than those estimates its grants have been expected or seen to take.
    pub(super) stretch: RecentMax,
    /// The most that `stretch` has ever been: the scheduler may be slow to forget.
    pub(super) worst_stretch: Ratio,
    pub(super) jobs: VecDeque<Job>,
    pub(super) next_job: JobId,
    /// How many jobs it had before this step, and those that came in it.
    pub(super) queued: usize,
    pub(super) in_flight: usize,
    pub(super) last_arrival: Option<Nanos>,
    pub(super) memory: Memory,
    /// When `memory` last changed.
    pub(super) since: Nanos,
    pub(super) reserved: Bytes,
    pub(super) observed: Bytes,
    pub(super) loaded_at: Nanos,
    /// When a load or a release of its last failed.
    pub(super) failed_at: Option<Nanos>,
    /// Until when it may be left alone after a failed launch.
    pub(super) rests_until: Option<Nanos>,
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
    pub(super) watch: Watch,
}

impl Tenant {
    pub(super) fn new(id: TenantId, terms: &Terms, lane: usize) -> Self {
        let unlisted = [cotenant_core::PieceRun::timed(1, Nanos::micros(50))];
        Self {
            id,
            lane,
            touched: false,
            table: PieceTable::new(if terms.pieces.is_empty() { &unlisted } else { &terms.pieces }),
            pieces: terms.pieces.iter().fold(0, |sum, run| run.count.saturating_add(sum)),
            longest_piece: terms.pieces.iter().map(|run| run.estimate).max().unwrap_or_default(),
            stretch: RecentMax::new(terms.window * 4),
            need: Nanos::ZERO,
            worst_stretch: Ratio::ONE,
            terms: Terms { pieces: Vec::new(), ..terms.clone() },
            jobs: VecDeque::new(),
            next_job: JobId(0),
            queued: 0,
            in_flight: 0,
            last_arrival: None,
            memory: Memory::Absent,
            since: Nanos::ZERO,
            reserved: terms.vram.bytes,
            observed: Bytes::ZERO,
            loaded_at: Nanos::ZERO,
            failed_at: None,
            rests_until: None,
            servable_since: None,
            must_refuse: Vec::new(),
            present: false,
            going: false,
            crashed: false,
            was_victim: false,
            returning: false,
            watch: Watch::default(),
        }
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

    /// Whether it is resident and means to stay.
    pub(super) fn is_settled(&self) -> bool {
        self.memory == Memory::Resident && !self.going
    }

    /// What it counts for against the budget.
    pub(super) fn charge(&self) -> Bytes {
        match self.memory {
            Memory::Absent => Bytes::ZERO,
            Memory::Waiting => self.observed,
            _ => self.reserved.max(self.observed),
        }
    }

    pub(super) fn position(&self, job: JobId) -> Option<usize> {
        match self.jobs.front() {
            Some(first) if first.id == job => Some(0),
            _ => self.jobs.binary_search_by_key(&job, |job| job.id).ok(),
        }
    }

    /// The first job with pieces still to grant.
    pub(super) fn next_in_line(&self) -> Option<&Job> {
        self.jobs
            .iter()
            .find(|job| !job.over && !job.failed && (self.pieces == 0 || job.granted < self.pieces))
    }

    /// That job, if the tenant may run it now.
    pub(super) fn runnable(&self) -> Option<&Job> {
        let may_go_on = !self.crashed
            && self.rests_until.is_none()
            && (self.memory == Memory::Resident || self.is_draining());
        let may_start = self.memory == Memory::Resident && (!self.going || self.is_foreground());
        self.next_in_line().filter(|job| may_go_on && (job.granted > 0 || may_start))
    }

    /// The most that a cautious scheduler could expect the next piece of `job` to take.
    pub(super) fn next_piece_at_most(&self, job: &Job) -> Nanos {
        let (id, pieces) = (GrantId(0), job.granted..job.granted.saturating_add(1));
        let (span, ground) = (Nanos::ZERO, Ground::Spare);
        let piece = self.table.sum(&Grant {
            id,
            tenant: self.id,
            job: job.id,
            pieces,
            span,
            sms: None,
            size: job.size,
            ground,
        });
        (piece.estimate * self.worst_stretch + self.need) * Ratio::percent(110)
    }

    /// The nominal time of the next periodic arrival, which is past while the job is awaited.
    pub(super) fn next_arrival(&self) -> Option<Nanos> {
        let Rhythm::Periodic { period, first, .. } = self.terms.rhythm else { return None };
        let origin = first.or(self.last_arrival)?;
        let period = period.max(Nanos(1));
        let after_the_last =
            self.last_arrival.filter(|&at| at >= origin).map_or(0, |at| (at - origin).0 / period.0 + 1);
        Some(origin + period * after_the_last)
    }

    /// That time, unless the job is later than its jitter allows or its rhythm is only a guess.
    pub(super) fn promised_arrival(&self, now: Nanos) -> Option<Nanos> {
        let Rhythm::Periodic { jitter, first: Some(_), .. } = self.terms.rhythm else { return None };
        self.next_arrival().filter(|&arrival| now <= arrival + jitter)
    }
}
