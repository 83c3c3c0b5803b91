//! How a lane's floors are kept, and at what rates.
//!
//! A floor is served at a steady *pace* in the time that the foreground leaves, fast enough that the
//! longest drought still leaves a full quota in every window. If gaps are too few it may run past an
//! arrival, but only once a window could not be met otherwise. Behind both stands a *latest start*, at
//! which it takes the card whatever else waits. Where gaps and slack are enough, that time never comes.

use super::planner::Planner;
use super::{Load, Stream};
use crate::{Config, Nanos, Ratio};

/// Slices between anticipated arrivals are no longer than this, so that a wrong estimate shows early.
const LONG_SLICE: Nanos = Nanos::millis(4);
/// Floors never shorten slices below this: launching them would cost more than it gains.
const SHORTEST_SLICE: Nanos = Nanos::micros(50);
/// Progress counts when a slice ends, so slices are a small part of the shortest window.
const SLICES_PER_WINDOW: u64 = 64;

/// Completions closer together than this part of a floor's horizon count as one, which bounds its account.
pub(crate) const MARKS_PER_HORIZON: u64 = 1024;

/// What it takes to keep a lane's floors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeping {
    /// The gaps that the foreground leaves.
    Gaps,
    /// Also the foreground's slack: pieces run past its arrivals.
    Slack,
    /// The card may have to be taken from the foreground.
    Force,
    /// More than the whole lane; the lowest priorities go short.
    Beyond,
}

/// The figures that a lane is steered by.
#[derive(Clone, Debug)]
pub struct LanePlan {
    /// The length of slices while something more urgent may come at any moment.
    pub short: Nanos,
    /// Their length otherwise.
    pub long: Nanos,
    /// How long a floor keeps its turn against other background, so that changes of tenant cost little.
    pub stint: Nanos,
    /// How far past an arrival a piece may run without making any foreground tenant miss.
    pub slack: Nanos,
    /// What it takes to keep the floors.
    pub keeping: Keeping,
    /// Whether foreground and floors together want more than the lane has.
    pub overloaded: bool,
    /// Whether the floors need the time of any job that they make late.
    pub sheds: bool,
    /// The top foreground priority, if even that does not fit beside the floors.
    pub overloaded_top: Option<i32>,
    /// Whether that priority can lose its jobs evenly.
    pub rations: bool,
    /// In an overloaded lane, the highest foreground priority that does not fit beside the floors and
    /// the priorities above it, unless there are none above it.
    pub crowded_out: Option<i32>,
    /// For each load, how its floor is kept; `None` without one, or if nothing is left for it.
    pub floors: Vec<Option<FloorPlan>>,
}

/// The figures that one floor is steered by. Rates are time for each unit of worth.
#[derive(Clone, Copy, Debug)]
pub struct FloorPlan {
    /// The worth that every window is planned to have.
    pub quota: Nanos,
    /// The worth that meets a window. The quota is a piece more where they are uneven, as the last must
    /// be whole, and less where the lane has too little left.
    pub enough: Nanos,
    /// The steady rate at which it goes before other background.
    pub pace: Ratio,
    /// How far ahead of that pace it may get; more is not saved up.
    pub rest: Nanos,
    /// What it can count on from gaps and the foreground's slack.
    pub by_slack: Service,
    /// What it can count on once floors have the card.
    pub by_force: Service,
    /// The time that passes then for each unit that it has the card.
    pub dilation: Ratio,
    /// The part of a window kept for other floors' turns and for a late host.
    pub margin: Nanos,
    /// The part of that for a late host.
    pub reserve: Nanos,
    /// Whether its piece fits no gap even with the slack, so that it cannot run without a miss.
    pub disruptive: bool,
    /// The rate at which it just meets every window.
    pub even: Ratio,
    /// How far from that rate the foreground's jobs, run or dropped, can put it.
    pub lag: Nanos,
    /// The most that it can take from the foreground by force.
    pub forced: Stream,
    /// Its share of the lane.
    pub share: Ratio,
}

impl FloorPlan {
    /// The longest that others can hold the lane without costing it a window.
    pub fn leeway(&self) -> Nanos {
        self.by_force.within - self.quota * self.by_force.rate
    }
}

/// A rate that a floor can count on.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Time for each unit of worth.
    pub rate: Ratio,
    /// The part of a window that is left for it after delays and margins.
    pub within: Nanos,
}

impl LanePlan {
    /// The longest turn of a floor whose pieces take up to `longest`.
    pub(super) fn longest_turn(&self, longest: Nanos) -> Nanos {
        (longest + self.stint).max(self.long)
    }

    /// The plan for a lane with `loads`.
    pub fn new(loads: &[Load], config: &Config) -> Self {
        let windows = || loads.iter().filter_map(|load| Some(load.floor?.window));
        let finest = windows().min().map_or(Nanos::MAX, |window| {
            (window / SLICES_PER_WINDOW / windows().count() as u64).max(SHORTEST_SLICE)
        });
        let short = config.slice.min(finest);
        let mut plan = Self {
            short,
            long: LONG_SLICE.min(finest).max(short),
            stint: Nanos::ZERO,
            slack: Nanos::ZERO,
            keeping: Keeping::Gaps,
            overloaded: false,
            sheds: false,
            overloaded_top: None,
            rations: false,
            crowded_out: None,
            floors: vec![None; loads.len()],
        };
        if finest < Nanos::MAX {
            Planner::new(loads, config.handover).fill(&mut plan);
        }
        plan
    }
}
