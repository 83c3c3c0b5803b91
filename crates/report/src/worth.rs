//! What the pieces of a grant amount to.

use cotenant_core::{Grant, Nanos, PieceRun, Ratio, SmCount, Uses};

/// A job's pieces with running totals, so that any range of them is summed in logarithmic time.
/// In a total, `idle` is all the time off the SMs, copies included.
#[derive(Clone, Debug)]
pub(crate) struct PieceTable {
    /// Each run, after the total of those before it.
    runs: Vec<(PieceRun, PieceRun)>,
    /// The whole job; `count` is its pieces.
    job: PieceRun,
    longest: Nanos,
    /// The largest share of its SMs that a piece has blocks on, and whether any piece is a copy.
    pub(crate) width: Ratio,
    pub(crate) has_copies: bool,
}

impl PieceTable {
    pub(crate) fn new(pieces: &[PieceRun]) -> Self {
        let (job, width) =
            (PieceRun::timed(0, Nanos::ZERO), if pieces.is_empty() { Ratio::ONE } else { Ratio::ZERO });
        let mut table = Self { runs: Vec::new(), job, longest: Nanos::ZERO, width, has_copies: false };
        for run in pieces {
            let (width, idle) = match run.uses {
                Uses::AllSms => (Ratio::ONE, run.idle),
                Uses::SomeSms { width, .. } => (width, run.idle),
                Uses::CopyToCard | Uses::CopyToHost | Uses::Host => (Ratio::ZERO, run.estimate),
            };
            let (before, run) = (table.job, PieceRun { idle, ..*run });
            table.runs.push((before, run));
            table.job = plus(before, &run, run.count);
            table.longest =
                table.longest.max(if run.uses == Uses::Host { Nanos::ZERO } else { run.estimate });
            table.width = table.width.max(width);
            table.has_copies |= matches!(run.uses, Uses::CopyToCard | Uses::CopyToHost);
        }
        table
    }

    /// The estimate of the longest kernel or copy.
    pub(crate) fn longest(&self) -> Nanos {
        self.longest
    }

    pub(crate) fn whole_job(&self) -> PieceRun {
        self.job
    }

    /// The total of a grant's pieces, its times and traffic scaled by the job's size.
    #[inline]
    pub(crate) fn sum(&self, grant: &Grant) -> PieceRun {
        let mut sum = match self.runs.as_slice() {
            [(nothing, only)] => plus(*nothing, only, grant.pieces.end.saturating_sub(grant.pieces.start)),
            _ => minus(self.first(grant.pieces.end), self.first(grant.pieces.start)),
        };
        if !grant.size.is_one() {
            [sum.worth, sum.estimate, sum.idle] =
                [sum.worth, sum.estimate, sum.idle].map(|time| time * grant.size);
            sum.traffic.0 = (Nanos(sum.traffic.0) * grant.size).0;
        }
        sum
    }

    /// The same for a grant to a tenant that lists no pieces. Its worth is only known when it ends.
    pub(crate) fn span_of(grant: &Grant) -> PieceRun {
        let idle = if grant.sms == Some(SmCount::ZERO) { grant.span } else { Nanos::ZERO };
        PieceRun { worth: Nanos::ZERO, idle, ..PieceRun::timed(1, grant.span) }
    }

    /// How long the piece of that `number` works on the host.
    pub(crate) fn host_time(&self, number: u64) -> Nanos {
        let after = self.runs.partition_point(|(before, _)| before.count <= number);
        self.runs[..after].last().filter(|it| it.1.uses == Uses::Host).map_or(Nanos::ZERO, |it| it.1.estimate)
    }

    /// The total of the first `pieces`.
    fn first(&self, pieces: u64) -> PieceRun {
        let after = self.runs.partition_point(|(before, _)| before.count <= pieces);
        self.runs[..after].last().map_or(self.job, |(before, run)| plus(*before, run, pieces - before.count))
    }
}

#[inline]
fn plus(sum: PieceRun, each: &PieceRun, times: u64) -> PieceRun {
    PieceRun {
        count: sum.count.saturating_add(times),
        estimate: sum.estimate + each.estimate * times,
        worth: sum.worth + each.worth * times,
        blocks: sum.blocks.saturating_add(each.blocks.saturating_mul(times)),
        traffic: sum.traffic + each.traffic * times,
        idle: sum.idle + each.idle * times,
        ..sum
    }
}

fn minus(sum: PieceRun, part: PieceRun) -> PieceRun {
    PieceRun {
        count: sum.count.saturating_sub(part.count),
        estimate: sum.estimate - part.estimate,
        worth: sum.worth - part.worth,
        blocks: sum.blocks.saturating_sub(part.blocks),
        traffic: sum.traffic - part.traffic,
        idle: sum.idle - part.idle,
        ..sum
    }
}

#[cfg(test)]
mod tests {
    use cotenant_core::{GrantId, Ground, JobId, TenantId};

    use super::*;

    #[test]
    fn ranges_cross_runs_and_scale_with_size() {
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
        assert_eq!(worth(4..5, Ratio::ONE), Nanos(100));
        assert_eq!(worth(0..5, Ratio::percent(50)), Nanos(160));
    }
}
