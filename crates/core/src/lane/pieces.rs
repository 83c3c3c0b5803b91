//! Sums over ranges of a job's pieces.

use std::ops::Range;

use crate::{Nanos, PieceRun};

#[derive(Debug)]
pub(super) struct Pieces {
    /// Never empty.
    runs: Vec<Run>,
    count: u64,
}

/// A run of equal pieces, with the totals of all before it.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: u64,
    estimate_before: Nanos,
    worth_before: Nanos,
    estimate: Nanos,
    worth: Nanos,
}

impl Run {
    fn totals_at(&self, piece: u64) -> (Nanos, Nanos) {
        let into = piece - self.first;
        (self.estimate_before + self.estimate * into, self.worth_before + self.worth * into)
    }
}

impl Pieces {
    /// `None` if there are none.
    pub fn new(given: &[PieceRun]) -> Option<Self> {
        let (mut runs, mut count) = (Vec::<Run>::new(), 0u64);
        for run in given {
            let (estimate_before, worth_before) =
                runs.last().map(|last| last.totals_at(count)).unwrap_or_default();
            let estimate = run.estimate.max(Nanos(1));
            runs.push(Run { first: count, estimate_before, worth_before, estimate, worth: run.worth });
            count = count.saturating_add(run.count);
        }
        (count > 0).then_some(Self { runs, count })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The estimate for one piece.
    pub fn estimate(&self, piece: u64) -> Nanos {
        self.run_of(piece).estimate
    }

    /// The estimate for `pieces`, and their worth.
    pub fn totals(&self, pieces: Range<u64>) -> (Nanos, Nanos) {
        let at = |piece| self.run_of(piece).totals_at(piece);
        let (start, end) = (at(pieces.start), at(pieces.end));
        (end.0 - start.0, end.1 - start.1)
    }

    /// The end of the longest range from `start` that fits in `budget`, but at least one piece on.
    pub fn reach(&self, start: u64, budget: Nanos) -> u64 {
        let target = self.run_of(start).totals_at(start).0 + budget;
        let run = &self.runs[self.runs.partition_point(|run| run.estimate_before <= target) - 1];
        run.first
            .saturating_add((target - run.estimate_before).0 / run.estimate.0)
            .max(start.saturating_add(1))
    }

    fn run_of(&self, piece: u64) -> &Run {
        &self.runs[self.runs.partition_point(|run| run.first <= piece) - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cross_runs() {
        let pieces = Pieces::new(&[PieceRun::timed(3, Nanos(10)), PieceRun::timed(2, Nanos(100))]).unwrap();
        assert_eq!(pieces.totals(2..4).0, Nanos(110));
        assert_eq!(pieces.reach(1, Nanos(119)), 3);
        assert_eq!(pieces.reach(1, Nanos(120)), 4);
        assert_eq!(pieces.reach(3, Nanos(1)), 4);
    }
}
