//! One tenant, reduced to the few figures that analysis needs.

use super::stream::Stream;
use crate::{Config, Nanos, PieceRun, Ratio, Rhythm, Terms, Uses};

/// What marking the end of a grant costs the card, at most.
const GRANT_COST: Nanos = Nanos::micros(2);
/// What the host takes from a job's end to the start of the same tenant's next, at most: twice the H200's time.
const TURNAROUND: Nanos = Nanos::micros(25);

/// A summary of a job's pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The estimate for the whole job.
    pub job: Nanos,
    /// The estimate for its longest piece that holds any of the card.
    pub longest: Nanos,
    /// The share of the job in which it runs kernels.
    on_sms: Ratio,
    worth: Nanos,
    largest_worth: Nanos,
    /// The most time that any piece takes for each unit of its worth.
    steepest: Ratio,
    uniform: bool,
}

impl Shape {
    /// The summary of `runs`.
    pub fn of(runs: &[PieceRun]) -> Self {
        let whole = PieceRun::joined(runs);
        let most =
            |figure: fn(&PieceRun) -> Nanos| runs.iter().map(figure).max().unwrap_or_default().max(Nanos(1));
        let off_sms =
            runs.iter().filter(|run| matches!(run.uses, Uses::Host | Uses::CopyToCard | Uses::CopyToHost));
        let stretches = runs.iter().map(|run| Ratio::of(run.estimate, run.worth.max(Nanos(1))));
        Self {
            job: whole.estimate.max(Nanos(1)),
            longest: most(|run| if run.uses == Uses::Host { Nanos::ZERO } else { run.estimate }),
            on_sms: Ratio::of(
                whole.estimate - off_sms.map(|run| run.estimate * run.count).sum(),
                whole.estimate,
            )
            .min(Ratio::ONE),
            worth: whole.worth.max(Nanos(1)),
            largest_worth: most(|run| run.worth),
            steepest: stretches.max().unwrap_or(Ratio::ONE),
            uniform: runs.iter().all(|run| run.worth == runs[0].worth),
        }
    }

    /// The progress that a unit of its time makes.
    pub(crate) fn efficiency(&self) -> Ratio {
        Ratio::of(self.worth, self.job)
    }
}

/// What one tenant puts on its lane.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Higher wins.
    pub priority: i32,
    /// Having one makes it foreground.
    pub deadline: Option<Nanos>,
    /// See [`Terms::process`].
    pub process: u32,
    /// Its jobs at their closest, each with the handovers that it causes.
    pub stream: Stream,
    /// Whether its arrivals are anticipated.
    pub periodic: bool,
    /// The time that its longest piece holds the card.
    pub longest: Nanos,
    /// The first arrival, if every later one follows from it exactly.
    pub(super) phase: Option<Nanos>,
    /// The share of a job in which it runs kernels.
    pub(super) on_sms: Ratio,
    pub(super) floor: Option<FloorLoad>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FloorLoad {
    pub window: Nanos,
    /// The worth owed in each window, in whole pieces.
    pub quota: Nanos,
    /// The part of that which only allows for the last of its uneven pieces.
    pub padding: Nanos,
    pub piece_worth: Nanos,
    /// Card time for each unit of worth, over any stretch of the job and over a whole quota.
    pub steepest: Ratio,
    pub overall: Ratio,
}

impl Load {
    /// The load of a tenant whose pieces take `factor` times their estimates.
    pub fn new(terms: &Terms, shape: &Shape, factor: Ratio, config: &Config) -> Self {
        let size = match terms.rhythm {
            Rhythm::Bounded { largest, .. } => largest,
            _ => Ratio::ONE,
        };
        let slice = config.slice.max(GRANT_COST);
        let sliced = factor * Ratio::of(slice + GRANT_COST, slice);
        let cost = shape.job * size * sliced + config.handover * 2;
        let (period, jitter, phase) = match terms.rhythm {
            Rhythm::Periodic { period, jitter, first } => {
                (period, jitter, first.filter(|_| jitter.is_zero()))
            }
            Rhythm::Bounded { burst, gap, .. } => (gap, gap * u64::from(burst.saturating_sub(1)), None),
            Rhythm::Random { gap } => (gap, Nanos::ZERO, None),
            Rhythm::Backlogged => (cost, Nanos::ZERO, None),
        };
        let floor = terms.floor.filter(|share| terms.deadline.is_none() && *share > Ratio::ZERO);
        Self {
            priority: terms.priority,
            deadline: terms.deadline,
            process: terms.process,
            stream: Stream { cost, period: period.max(Nanos(1)), jitter },
            periodic: matches!(terms.rhythm, Rhythm::Periodic { .. }),
            longest: shape.longest * size * factor,
            phase,
            on_sms: shape.on_sms,
            floor: floor.map(|share| FloorLoad::new(share, terms, shape, size, sliced, config.handover)),
        }
    }

    /// The same load with no floor.
    pub fn without_floor(self) -> Self {
        Self { floor: None, ..self }
    }

    /// Its jobs without their copies and host gaps, in which others can run.
    pub fn on_sms(&self) -> Stream {
        Stream { cost: self.stream.cost * self.on_sms, ..self.stream }
    }

    /// Whether it has a floor.
    pub fn has_floor(&self) -> bool {
        self.floor.is_some()
    }
}

impl FloorLoad {
    fn new(share: Ratio, terms: &Terms, shape: &Shape, size: Ratio, factor: Ratio, handover: Nanos) -> Self {
        let piece_worth = (shape.largest_worth * size).max(Nanos(1));
        let equal_pieces =
            shape.uniform && !terms.pieces.is_empty() && !matches!(terms.rhythm, Rhythm::Bounded { .. });
        let owed = |window: Nanos| {
            let owed = window * share + Nanos(1);
            if equal_pieces {
                piece_worth * (owed.0 - 1).div_ceil(piece_worth.0).max(1)
            } else {
                owed + piece_worth
            }
        };
        // No schedule ends a piece in every window that is shorter than the piece. The tenant then
        // gets its share over the shortest window that can hold it.
        let too_short = shape.longest * size > terms.window;
        let window = if too_short { terms.window.max(piece_worth / share) } else { terms.window };
        let quota = owed(window);
        // Only a listed job waits for the host to see the one before it end.
        let handover = if terms.pieces.is_empty() { Nanos::ZERO } else { handover.min(TURNAROUND) };
        let between_jobs = Ratio::of(handover, shape.worth).0;
        // However low an estimate is, no piece takes less than it does alone on the whole card.
        let steepest = Ratio((shape.steepest * factor).max(Ratio::ONE).0.saturating_add(between_jobs));
        let mean = Ratio::of((shape.job * factor).max(shape.worth) + handover, shape.worth);
        let overall = steepest.min(mean * Ratio::of(quota + shape.worth * size, quota));
        let padding = if equal_pieces { Nanos::ZERO } else { piece_worth };
        Self { window, quota, padding, piece_worth, steepest, overall }
    }
}
