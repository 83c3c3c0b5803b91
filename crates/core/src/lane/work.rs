//! What a tenant's job consists of, and how much of it has been granted.
//!
//! Pieces are listed ahead, or told one at a time. Nothing outside this file knows which.

use std::ops::Range;

use super::footprint::Footprint;
use super::phases::Phases;
use super::pieces::Pieces;
use crate::analysis::Shape;
use crate::{Nanos, PieceRun, Ratio, SmCount, Terms};

/// A pause whose end is not known, or is overdue, is counted on for this much longer: enough for short slices.
const UNKNOWN_PAUSE: Nanos = Nanos::millis(3);

/// What a grant holds, in the times of the tenant's estimates.
pub(super) struct Portion {
    pub pieces: Range<u64>,
    pub estimate: Nanos,
    pub worth: Nanos,
    pub sms: Option<SmCount>,
}

#[derive(Debug)]
enum Source {
    Listed { pieces: Pieces, granted: u64, phase: usize },
    Told { next: Nanos, footprint: Footprint, resumes: Nanos },
}

#[derive(Debug)]
pub(crate) struct Work {
    pub shape: Shape,
    pub phases: Phases,
    source: Source,
    /// The estimate for what has been granted of the job under way.
    taken: Nanos,
}

impl Work {
    pub fn new(terms: &Terms) -> Self {
        let runs: Vec<_> = terms.pieces.iter().copied().filter(|run| run.count > 0).collect();
        let source = match Pieces::new(&runs) {
            Some(pieces) => Source::Listed { pieces, granted: 0, phase: 0 },
            None => {
                Source::Told { next: Nanos::ZERO, footprint: Footprint::all_sms(terms), resumes: Nanos::ZERO }
            }
        };
        Self { shape: Shape::of(&runs), phases: Phases::new(&runs, terms), source, taken: Nanos::ZERO }
    }

    /// Whether its jobs end when their pieces have run, and can be dropped before that.
    pub fn is_listed(&self) -> bool {
        matches!(self.source, Source::Listed { .. })
    }

    pub fn has_begun(&self) -> bool {
        !self.taken.is_zero()
    }

    /// The estimate for the next piece and what it holds; `None` if all are granted.
    pub(super) fn next(&self) -> Option<(Nanos, Footprint)> {
        match &self.source {
            Source::Listed { pieces, granted, phase } => (*granted < pieces.count())
                .then(|| (pieces.estimate(*granted), self.phases.list[*phase].footprint)),
            Source::Told { next, footprint, .. } => Some(((*next).max(Nanos(1)), *footprint)),
        }
    }

    /// The estimate for what is yet to be granted.
    pub(super) fn remaining(&self) -> Nanos {
        self.shape.job - self.taken
    }

    /// Takes as much of the current phase as fits in `budget`, and at least one piece.
    pub(super) fn take(&mut self, budget: Nanos) -> Portion {
        let portion = match &mut self.source {
            Source::Listed { pieces, granted, phase } => {
                let (list, first) = (&self.phases.list, *granted);
                *granted = pieces.reach(first, budget).min(list[*phase].end).min(pieces.count());
                *phase += usize::from(*granted >= list[*phase].end && *phase + 1 < list.len());
                let (estimate, worth) = pieces.totals(first..*granted);
                Portion { pieces: first..*granted, estimate, worth, sms: None }
            }
            Source::Told { next, footprint, .. } => {
                let estimate = std::mem::take(next).max(budget).max(Nanos(1));
                let (worth, sms) =
                    (estimate * self.shape.efficiency(), (!footprint.uses_sms()).then_some(SmCount::ZERO));
                Portion { pieces: 0..0, estimate, worth, sms }
            }
        };
        self.taken += portion.estimate;
        portion
    }

    /// A grant of `estimate` was measured to be worth only `worth`, so the rest is still to do.
    pub(super) fn give_back(&mut self, estimate: Nanos, worth: Nanos) {
        if !self.is_listed() && self.has_begun() {
            self.taken = (self.taken + worth - estimate).max(Nanos(1));
        }
    }

    pub(super) fn start_over(&mut self, terms: &Terms) {
        self.taken = Nanos::ZERO;
        match &mut self.source {
            Source::Listed { granted, phase, .. } => (*granted, *phase) = (0, 0),
            Source::Told { .. } => self.tell(Nanos::ZERO, None, terms, Nanos::ZERO),
        }
    }

    /// See [`Event::Needs`](crate::Event::Needs).
    pub fn tell(&mut self, span: Nanos, sms: Option<SmCount>, terms: &Terms, now: Nanos) {
        let Source::Told { next, footprint, resumes } = &mut self.source else { return };
        (*next, *footprint, *resumes) = match sms {
            Some(SmCount::ZERO) => (Nanos::ZERO, Footprint::nothing(terms), now + span),
            _ => (span, Footprint::all_sms(terms), Nanos::ZERO),
        };
    }

    /// See [`Event::Retimed`](crate::Event::Retimed). Their order is not known, so they form one phase.
    pub fn retime(&mut self, runs: &[PieceRun], terms: &Terms) {
        if !self.is_listed() {
            let Phases { on_sms, entries, .. } = Phases::new(runs, terms);
            (self.shape, self.phases) =
                (Shape::of(runs), Phases { on_sms, entries, ..Phases::new(&[], terms) });
        }
    }

    /// Whether it is off the SMs, and may want them back at any moment.
    pub(super) fn is_paused(&self) -> bool {
        matches!(&self.source, Source::Told { footprint, .. } if !footprint.uses_sms())
    }

    /// When the job comes to a piece that `work` hinders, if its next grant starts at `start` and its pieces take
    /// `scale` times their estimates.
    pub(super) fn hindered_at(
        &self,
        work: &Footprint,
        now: Nanos,
        start: Nanos,
        scale: Ratio,
    ) -> Option<Nanos> {
        match &self.source {
            Source::Listed { pieces, granted, .. } if *granted == pieces.count() => None,
            Source::Listed { phase, .. } => {
                Some(start + (self.phases.before_hindered(*phase, work)? - self.taken) * scale)
            }
            Source::Told { resumes, .. } if self.is_paused() => {
                Some(if *resumes > now { *resumes } else { now + UNKNOWN_PAUSE })
            }
            Source::Told { .. } => Some(now),
        }
    }
}
