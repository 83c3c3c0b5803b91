//! A job as a few phases, each of which holds one part of the card. No grant spans two.

use super::footprint::Footprint;
use crate::{Nanos, PieceRun, Ratio, Terms, Uses};

/// A shorter stretch that leaves the SMs free is too short for anyone else to use.
const SHORTEST_PHASE: Nanos = Nanos::micros(500);
/// Kernels up to this wide leave room worth giving to others.
const NARROW: Ratio = Ratio::percent(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    /// The piece after its last.
    pub end: u64,
    /// The estimate for the job up to there.
    pub ends_after: Nanos,
    pub footprint: Footprint,
}

#[derive(Debug)]
pub(crate) struct Phases {
    /// Never empty.
    pub list: Vec<Phase>,
    /// All that the job holds at one time or another.
    pub whole: Footprint,
    /// The share of the job in which it keeps others from its SMs.
    pub on_sms: Ratio,
    /// How often a job comes to the SMs anew, and so may have to wait for another process's turn.
    pub entries: u64,
}

impl Phases {
    pub fn new(runs: &[PieceRun], terms: &Terms) -> Self {
        let mut cuts = vec![0];
        let mut position = 0;
        for group in runs.chunk_by(|a, b| kind(a) == kind(b)) {
            if kind(&group[0]) != Uses::AllSms && PieceRun::joined(group).estimate >= SHORTEST_PHASE {
                cuts.extend([position, position + group.len()]);
            }
            position += group.len();
        }
        cuts.push(runs.len());
        cuts.dedup();

        let (mut list, mut end, mut job, mut on_sms) = (Vec::new(), 0u64, Nanos::ZERO, Nanos::ZERO);
        for group in cuts.windows(2).map(|cut| &runs[cut[0]..cut[1]]) {
            let (footprint, time) = (footprint(group, terms), PieceRun::joined(group).estimate);
            end = group.iter().fold(end, |end, run| end.saturating_add(run.count));
            job += time;
            on_sms += if footprint.uses_sms() { time } else { Nanos::ZERO };
            list.push(Phase { end, ends_after: job, footprint });
        }
        if job.is_zero() {
            let whole = Footprint::all_sms(terms);
            let list = vec![Phase { end: u64::MAX, ends_after: job, footprint: whole }];
            return Self { list, whole, on_sms: Ratio::ONE, entries: 1 };
        }
        // Of measured pieces, only host work that is listed first comes before all kernels.
        let is_kernel = |run: &PieceRun| matches!(run.uses, Uses::AllSms | Uses::SomeSms { .. });
        let last = runs.iter().rposition(|run| is_kernel(run) || terms.pieces.is_empty());
        let inner = runs.iter().position(is_kernel).unwrap_or(0)..last.map_or(0, |last| last + 1);
        let breaks = runs[inner].iter().map(|run| match run.uses {
            Uses::Host => run.count,
            uses => u64::from(matches!(uses, Uses::CopyToCard | Uses::CopyToHost)),
        });
        let entries = breaks.fold(1, u64::saturating_add);
        Self { list, whole: footprint(runs, terms), on_sms: Ratio::of(on_sms, job), entries }
    }

    /// The estimate for the job up to the first phase, from number `from` on, that `work` hinders.
    pub fn before_hindered(&self, from: usize, work: &Footprint) -> Option<Nanos> {
        let hindered = (from..self.list.len()).find(|&it| work.hinders(&self.list[it].footprint))?;
        Some(hindered.checked_sub(1).map_or(Nanos::ZERO, |before| self.list[before].ends_after))
    }
}

/// Runs of one kind may form a phase.
fn kind(run: &PieceRun) -> Uses {
    match run.uses {
        Uses::SomeSms { width, .. } if width > NARROW => Uses::AllSms,
        Uses::SomeSms { .. } => Uses::SomeSms { width: NARROW, fill: NARROW, threads: 0 },
        uses => uses,
    }
}

fn footprint(runs: &[PieceRun], terms: &Terms) -> Footprint {
    let (mut sum, mut running, mut filled) = (Footprint::nothing(terms), Nanos::ZERO, Nanos::ZERO);
    for run in runs {
        let busy = run.estimate - run.idle;
        let (width, fill) = match run.uses {
            Uses::AllSms => (Ratio::ONE, Ratio::ONE),
            Uses::SomeSms { width, fill, threads } => {
                sum.threads = sum.threads.max(threads);
                (width.clamp(Ratio(1), Ratio::ONE), fill.min(Ratio::ONE))
            }
            Uses::CopyToCard | Uses::CopyToHost => {
                let longest = &mut sum.copies[usize::from(run.uses == Uses::CopyToHost)];
                *longest = busy.max(*longest);
                continue;
            }
            Uses::Host => continue,
        };
        sum.width = sum.width.max(width);
        running += busy * run.count;
        filled += busy * run.count * fill;
    }
    let time = PieceRun::joined(runs).estimate.max(Nanos(1));
    Footprint { fill: Ratio::of(filled, time), duty: Ratio::of(running, time), ..sum }
}
