//! How a lane's floors are kept, and at what rates.
//!
//! A floor is served at a steady *pace* in the time that the foreground leaves, fast enough that the longest wait
//! for a gap still leaves a full quota in every window. If gaps fall short, it uses the foreground's *slack*. Behind
//! both stands a *latest start*, at which it takes the card whatever else waits.

use std::cmp::Reverse;

use super::choices::{
    HANDOVERS_PER_STINT, IN_FLIGHT, LONG_SLICE, MARKS_PER_WINDOW, PATIENCE, SHARING_COST, SHORTEST_SLICE,
    SLICES_PER_WINDOW, WINDOW_MARGIN, WINDOW_PART,
};
use super::load::{FloorLoad, Load};
use super::stream::{Line, Stream};
use crate::{Config, Nanos, Ratio};

/// What it takes to keep a lane's floors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeping {
    /// The gaps that the foreground leaves.
    #[default]
    Gaps,
    /// Also the foreground's slack, and failing that its deadlines.
    Foreground,
    /// More than the whole lane; the lowest priorities go short.
    Beyond,
}

/// The figures that a lane is steered by.
#[derive(Clone, Debug, Default)]
pub struct LanePlan {
    /// The length of slices while something more urgent may come at any moment.
    pub short: Nanos,
    /// Their length otherwise.
    pub long: Nanos,
    /// Work that ends within this time is waited for. A foreground is launched beside anything longer.
    pub near: Nanos,
    /// Whether that goes for a floor's forced piece too: the driver can interrupt it, and the floor can afford that.
    pub interrupts: bool,
    /// How long background keeps the card once it has it ahead of others, so that changes of tenant cost little.
    pub stint: Nanos,
    /// Pieces up to this long are served well by the foreground's gaps: two fit in one of the average length.
    pub fits_gaps: Nanos,
    /// What it takes to keep the floors.
    pub keeping: Keeping,
    /// Foreground below this priority does not fit beside the floors and the priorities above it.
    pub lowest_served: i32,
    /// For each load, how its floor is kept; `None` without one, or if nothing is left for it.
    pub floors: Vec<Option<FloorPlan>>,
}

/// The figures that one floor is steered by. Rates are time for each unit of worth.
#[derive(Clone, Copy, Debug)]
pub struct FloorPlan {
    /// The window; longer than asked if no piece could end within that.
    pub window: Nanos,
    /// The worth that every window is planned to have.
    pub quota: Nanos,
    /// The worth that meets a window. The quota is a piece more where they are uneven, as the last must be whole.
    pub enough: Nanos,
    /// Its [`stint`](LanePlan::stint), which is a small part of its quota.
    pub stint: Nanos,
    /// The steady rate at which it goes before other background.
    pub pace: Ratio,
    /// How far ahead of that pace it may get; more is not saved up.
    pub rest: Nanos,
    /// What it counts on before it asks for the foreground's slack.
    pub unaided: Service,
    /// What it can count on once floors have the card.
    pub by_force: Service,
    /// Its rate with the card to itself.
    pub undisturbed: Ratio,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    /// Time for each unit of worth.
    pub rate: Ratio,
    /// The part of a window that is left for it after delays and margins.
    pub within: Nanos,
}

/// A floor that has been given its share.
struct Admitted {
    index: usize,
    floor: FloorLoad,
    longest: Nanos,
    stint: Nanos,
    /// Card time for each unit of worth, changes of tenant included.
    stretch: Ratio,
    /// Its window, less what others' turns and a late host may take.
    horizon: Nanos,
    share: Ratio,
}

impl LanePlan {
    /// The plan for a lane with `loads`.
    pub fn new(loads: &[Load], config: &Config) -> Self {
        let windows = || loads.iter().filter_map(|load| Some(load.floor?.window));
        let finest =
            |window: Nanos| (window / SLICES_PER_WINDOW / windows().count() as u64).max(SHORTEST_SLICE);
        let finest = windows().min().map_or(Nanos::MAX, finest);
        let short = config.slice.min(finest);
        let long = LONG_SLICE.min(finest).max(short);
        let longest_stint = windows().min().unwrap_or(Nanos::MAX) / WINDOW_PART;
        let stint =
            longest_stint.min(LONG_SLICE * 2).max(long * 2).min(config.handover * HANDOVERS_PER_STINT);
        let floors = vec![None; loads.len()];
        let near = (short + config.handover) * IN_FLIGHT as u64;
        let (fits_gaps, lowest_served) = (mean_gap(loads) / 2, i32::MIN);
        let mut plan = Self { short, long, near, stint, fits_gaps, lowest_served, floors, ..Self::default() };
        if finest < Nanos::MAX {
            let admitted = plan.admit(loads, config.handover);
            plan.set_rates(loads, &admitted, config.handover);
        }
        plan
    }

    /// Gives floors their shares in order of priority.
    fn admit(&mut self, loads: &[Load], handover: Nanos) -> Vec<Admitted> {
        let mut wanting: Vec<_> =
            loads.iter().enumerate().filter_map(|(index, load)| Some((index, load, load.floor?))).collect();
        wanting.sort_by_key(|&(_, load, _)| Reverse(load.priority));
        let foreground = foreground_line(loads).share.min(Ratio::ONE);
        // A long piece that the foreground runs beside ends late.
        let slowed = |load: &Load| (load.longest - self.long) * foreground;
        let turn = |load: &Load| (load.longest + self.stint).max(self.long) + handover + slowed(load);
        let turns: Nanos = wanting.iter().map(|&(_, load, _)| turn(load)).sum();
        let (mut left, mut admitted, mut all) = (Ratio::ONE, Vec::new(), true);
        for (index, load, mut floor) in wanting {
            let stint = self.stint.min(floor.quota / WINDOW_PART);
            let in_a_row = stint.max(load.longest.max(self.short) / 2);
            let stretch = match loads.len() {
                1 => floor.overall,
                _ => floor.steepest * Ratio::of(in_a_row + handover, in_a_row),
            };
            let margin =
                floor.window / WINDOW_MARGIN + self.long + handover * 2 + slowed(load) + (turns - turn(load));
            let horizon = (floor.window - margin).max(floor.window / 8).max(Nanos(1));
            let wanted = Ratio(Ratio::of(floor.quota * stretch, horizon).0.saturating_add(1));
            let share = wanted.min(left);
            all &= wanted <= left && horizon > floor.window / 8;
            if share < wanted && !admitted.is_empty() {
                (floor.quota, floor.padding) = (horizon * share / stretch, Nanos::ZERO);
            }
            left = Ratio(left.0 - share.0);
            if share > Ratio::ZERO && !floor.quota.is_zero() {
                admitted.push(Admitted {
                    index,
                    floor,
                    longest: load.longest,
                    stint,
                    stretch,
                    horizon,
                    share,
                });
            }
        }
        self.keeping = if all { Keeping::Gaps } else { Keeping::Beyond };
        admitted
    }

    fn set_rates(&mut self, loads: &[Load], admitted: &[Admitted], handover: Nanos) {
        let total = Ratio(admitted.iter().map(|it| it.share.0).sum());
        let (supply, drought) = self.gaps(loads, admitted, handover);
        let needed = admitted.iter().map(|it| Ratio::of(it.floor.quota * it.stretch, it.horizon - drought).0);
        let needed = Ratio(needed.fold(0, u64::saturating_add));
        if needed > supply {
            self.keeping = self.keeping.max(Keeping::Foreground);
        }
        // A floor takes no more than its own jobs bring.
        let wanted = admitted.iter().map(|it| it.share.min(loads[it.index].stream.share()).0);
        self.lowest_served = lowest_served(loads, Ratio(wanted.sum()));
        let served = foreground_line(loads.iter().filter(|load| load.priority >= self.lowest_served)).left();
        let is_apart = |it: &Admitted| {
            loads.iter().all(|load| load.deadline.is_none() || load.process != loads[it.index].process)
        };
        // The driver gives a process its turns, however much the others want.
        let turns = Ratio::of(Nanos::millis(1), Nanos::millis(loads.len() as u64) * SHARING_COST);
        let beside = Ratio(Ratio::ONE.0.saturating_sub((foreground_line(loads).share * SHARING_COST).0));
        let beside = if foreground_line(loads).left() > Ratio::ZERO { beside.max(turns) } else { beside };
        let bare = admitted
            .iter()
            .map(|it| Ratio::of((it.floor.quota - it.floor.padding) * it.stretch, it.floor.window).0);
        self.interrupts = admitted.iter().all(is_apart) && Ratio(bare.fold(0, u64::saturating_add)) <= beside;
        // Slack comes back with each new job.
        let foreground = loads.iter().filter(|load| load.deadline.is_some());
        let without_slack = foreground.map(|load| load.stream.period).max().unwrap_or_default();

        for &Admitted { index, floor, longest, stint, stretch, horizon, share } in admitted {
            let available =
                if self.interrupts && longest > self.near { beside.max(total) } else { Ratio::ONE };
            let forced = stretch * Ratio::of(Nanos(total.0), Nanos((share * available).0));
            let per_worth = |time: Nanos| Ratio::of(time, floor.quota).max(stretch);
            // A stint puts a floor ahead of its pace. If that were forgotten, others would pay for it.
            let rest = (stint.max(self.long) * per_worth(horizon)).min(horizon / WINDOW_PART);
            let (span, rest, unaided) = if needed <= supply {
                let at_most = (horizon - drought) * Ratio::of(Nanos(needed.0), Nanos(supply.0.max(1)));
                let rest = rest.min(horizon - drought - at_most);
                (horizon - drought - rest, rest, Service { rate: per_worth(at_most), within: horizon })
            } else {
                let within = horizon - (without_slack + longest).min(horizon / WINDOW_PART);
                let runs_out = loads[index].stream.share() < served;
                let spare = (within - floor.quota * forced / served).max(within / 3 * u64::from(runs_out));
                // A long piece is followed by the wait that goes with it, or it would be served above its rate.
                let spacing =
                    within * Ratio::of(floor.piece_worth, floor.quota + floor.piece_worth) - longest;
                let patience = rest.max(spare * PATIENCE).max(spacing);
                (within - rest, rest, Service { rate: per_worth(within - patience).max(forced), within })
            };
            self.floors[index] = Some(FloorPlan {
                window: floor.window,
                quota: floor.quota,
                enough: floor.quota - floor.padding,
                stint,
                pace: per_worth(span),
                rest: rest + (floor.piece_worth * per_worth(span) - floor.piece_worth * stretch),
                unaided,
                by_force: Service { rate: forced, within: horizon },
                undisturbed: stretch.min(forced),
                share,
            });
        }
    }

    /// The share of the lane that floors can count on in the foreground's gaps, and how long they may wait for it.
    fn gaps(&self, loads: &[Load], admitted: &[Admitted], handover: Nanos) -> (Ratio, Nanos) {
        // The end of a gap may be too short for a piece, and a jittered job is waited for.
        let tail = admitted.iter().map(|it| it.longest).max().unwrap_or_default() + handover;
        let mut pulses: Vec<_> =
            loads.iter().filter(|load| load.deadline.is_some() && load.periodic).collect();
        pulses.sort_by_key(|load| (load.stream.period, load.phase));
        pulses.dedup_by(|a, b| a.phase.is_some() && (a.stream.period, a.phase) == (b.stream.period, b.phase));
        let wasted = |load: &&Load| Stream { cost: tail + load.stream.jitter, ..load.stream };
        let line = pulses.iter().map(wasted).fold(foreground_line(loads), |line, stream| line.with(&stream));

        let rivals = loads.iter().filter(|load| load.deadline.is_none() && !load.has_floor());
        let blocking = rivals.map(|load| load.longest.max(self.long) + self.long).max().unwrap_or_default();
        let unseen = admitted.iter().map(|it| it.floor.window / MARKS_PER_WINDOW).max().unwrap_or_default();
        (line.left(), (line.burst + blocking) / line.left() + unseen * 2)
    }
}

fn foreground_line<'a>(loads: impl IntoIterator<Item = &'a Load>) -> Line {
    let foreground = loads.into_iter().filter(|load| load.deadline.is_some());
    foreground.fold(Line::FLAT, |line, load| line.with(&load.on_sms()))
}

/// The least that the foreground's gaps last on average; zero unless all its jobs are anticipated.
fn mean_gap(loads: &[Load]) -> Nanos {
    let (second, mut jobs, mut taken) = (Nanos::seconds(1), Ratio(1), Line::FLAT);
    for Load { stream, periodic, .. } in loads.iter().filter(|load| load.deadline.is_some()) {
        if !periodic {
            return Nanos::ZERO;
        }
        jobs.0 = jobs.0.saturating_add(Ratio::of(second, stream.period).0);
        taken = taken.with(&Stream { cost: stream.cost + stream.jitter, ..*stream });
    }
    second * taken.left() / jobs
}

/// The lowest foreground priority that fits beside floors of that `share`; the top one always counts.
fn lowest_served(loads: &[Load], share: Ratio) -> i32 {
    let mut ranked: Vec<_> = loads.iter().filter(|load| load.deadline.is_some()).collect();
    ranked.sort_by_key(|load| Reverse(load.priority));
    let (mut line, mut served) = (Line::FLAT, None);
    for class in ranked.chunk_by(|a, b| a.priority == b.priority) {
        line = class.iter().fold(line, |line, load| line.with(&load.on_sms()));
        if line.left() < share {
            return served.unwrap_or(class[0].priority);
        }
        served = Some(class[0].priority);
    }
    i32::MIN
}
