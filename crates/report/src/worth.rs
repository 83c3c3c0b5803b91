//! What the pieces of a grant amount to.

use cotenant_core::{Grant, Nanos, PieceRun};

/// A job's pieces with running totals, so that any range of them is summed in logarithmic time.
#[derive(Clone, Debug)]
pub(crate) struct PieceTable {
    /// Each run, after the total of those before it.
    runs: Vec<(PieceRun, PieceRun)>,
    /// The whole job; `count` is its pieces.
    job: PieceRun,
}

impl PieceTable {
    pub(crate) fn new(pieces: &[PieceRun]) -> Self {
        let mut job = PieceRun::timed(0, Nanos::ZERO);
        let with_total_before = |run: &PieceRun| {
            let before = job;
            job = plus(before, run, run.count);
            job.count = before.count.saturating_add(run.count);
            (before, *run)
        };
        Self { runs: pieces.iter().map(with_total_before).collect(), job }
    }

    /// The estimate of the longest piece.
    pub(crate) fn longest(&self) -> Nanos {
        self.runs.iter().map(|(_, run)| run.estimate).max().unwrap_or_default()
    }

    pub(crate) fn whole_job(&self) -> PieceRun {
        self.job
    }

    /// The total of a grant's pieces, its times and traffic scaled by the job's size.
    #[inline]
    pub(crate) fn sum(&self, grant: &Grant) -> PieceRun {
        let count = grant.pieces.end.saturating_sub(grant.pieces.start);
        let mut sum = match self.runs.as_slice() {
            [(nothing, only)] => plus(*nothing, only, count),
            _ => minus(self.first(grant.pieces.end), self.first(grant.pieces.start)),
        };
        sum.count = count;
        if !grant.size.is_one() {
            sum.worth = sum.worth * grant.size;
            sum.estimate = sum.estimate * grant.size;
            sum.traffic.0 = (Nanos(sum.traffic.0) * grant.size).0;
        }
        sum
    }

    /// The total of the first `pieces`, going round again as an open-ended job does.
    fn first(&self, pieces: u64) -> PieceRun {
        let Some(rounds) = pieces.checked_div(self.job.count) else { return self.job };
        let rest = pieces % self.job.count;
        let (before, run) = &self.runs[self.runs.partition_point(|(before, _)| before.count <= rest) - 1];
        plus(plus(*before, run, rest - before.count), &self.job, rounds)
    }
}

#[inline]
fn plus(sum: PieceRun, each: &PieceRun, times: u64) -> PieceRun {
    PieceRun {
        count: sum.count,
        estimate: sum.estimate + each.estimate * times,
        worth: sum.worth + each.worth * times,
        blocks: sum.blocks.saturating_add(each.blocks.saturating_mul(times)),
        traffic: sum.traffic + each.traffic * times,
        ..sum
    }
}

fn minus(sum: PieceRun, part: PieceRun) -> PieceRun {
    PieceRun {
        count: sum.count,
        estimate: sum.estimate - part.estimate,
        worth: sum.worth - part.worth,
        blocks: sum.blocks.saturating_sub(part.blocks),
        traffic: sum.traffic - part.traffic,
        ..sum
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::{GrantId, Ground, JobId, Ratio, TenantId};

    use super::*;

    #[test]
    fn ranges_cross_runs_and_rounds_and_scale_with_size() {
        let table = PieceTable::new(&[PieceRun::timed(2, Nanos(10)), PieceRun::timed(3, Nanos(100))]);
        let worth = |pieces, size| {
            let (id, tenant, job) = (GrantId(0), TenantId(0), JobId(0));
            table
                .sum(&Grant {
                    id,
                    tenant,
                    job,
                    pieces,
                    span: Nanos::ZERO,
                    sms: None,
                    size,
                    ground: Ground::Spare,
                })
                .worth
        };
        assert_eq!(worth(1..3, Ratio::ONE), Nanos(110));
        assert_eq!(worth(4..11, Ratio::ONE), Nanos(430));
        assert_eq!(worth(0..5, Ratio::percent(50)), Nanos(160));
    }
}
