//! Works out a lane's plan: each floor's share and rates, and who gives way in overload.

use std::cmp::Reverse;

use super::demand::{EXACT_STREAMS, Line};
use super::load::FloorLoad;
use super::pacing::{Pacing, UNSURE_PACE};
use super::supply::Supply;
use super::{FloorPlan, Keeping, LanePlan, Load, Service, Stream, tolerances};
use crate::{Nanos, Ratio};

/// The part of a window kept in hand for a late host or a slow piece.
const WINDOW_MARGIN: u64 = 200;
/// A floor with an ample supply goes unserved for this part of its window before it spends slack.
const PATIENCE: u64 = 7;
/// A stint is worth this many handovers, if slices can be that long.
const HANDOVERS_PER_STINT: u64 = 80;

/// A floor that has been given its share.
pub(super) struct Admitted {
    pub index: usize,
    pub floor: FloorLoad,
    /// Its quota before it was cut to what the lane has left.
    pub asked: Nanos,
    pub longest: Nanos,
    pub stretch: Ratio,
    pub horizon: Nanos,
    pub share: Ratio,
}

pub(super) struct Planner<'a> {
    loads: &'a [Load],
    pub foreground: Vec<&'a Load>,
    handover: Nanos,
}

impl<'a> Planner<'a> {
    pub fn new(loads: &'a [Load], handover: Nanos) -> Self {
        Self { loads, foreground: loads.iter().filter(|load| load.deadline.is_some()).collect(), handover }
    }

    pub fn fill(&self, plan: &mut LanePlan) {
        plan.slack = self.slack().unwrap_or_default();
        if self.is_shared() {
            plan.stint = plan.long.min(self.handover * HANDOVERS_PER_STINT);
        }
        let (floors, all_admitted) = self.admit(plan);
        let longest = floors.iter().map(|floor| floor.longest).max().unwrap_or_default() + self.handover;
        let gaps = Supply::new(self, plan, &floors, longest, true);
        let beyond_slack = longest + plan.short + self.handover > plan.slack;
        let with_slack = Supply::new(self, plan, &floors, longest - plan.slack, beyond_slack);
        let (keeping, supply) = if gaps.suffices(&floors) || self.suffices_alone(&gaps, &floors) {
            (Keeping::Gaps, gaps)
        } else if with_slack.suffices(&floors) {
            (Keeping::Slack, with_slack)
        } else {
            (Keeping::Force, with_slack)
        };
        plan.keeping = if all_admitted { keeping } else { Keeping::Beyond };
        self.face_overload(plan, supply.floors_total, longest);

        let periodic = || self.foreground.iter().filter(|load| load.periodic).map(|load| load.stream);
        let gap_of = |stream: &Stream| stream.period + stream.jitter - stream.cost;
        let densest = periodic().min_by_key(gap_of);
        let next_idle = periodic().map(|stream| stream.period + stream.jitter).max().unwrap_or_default();
        let others_longest = self.foreground.iter().map(|load| load.longest).max().unwrap_or_default();
        let busy: Nanos = periodic().map(|stream| stream.cost + stream.jitter).sum();
        // A priority that is crowded out yields to the floors, so they have all that those above it leave.
        let survivors = plan.crowded_out.map(|priority| {
            let foreground =
                self.foreground.iter().copied().filter(|load| load.priority > priority).collect();
            Supply::new(&Planner { foreground, ..*self }, plan, &floors, longest, true)
        });
        for admitted in &floors {
            let Admitted { floor, asked, stretch, horizon, share, longest, .. } = *admitted;
            let disrupts =
                |stream: &Stream| keeping == Keeping::Force && longest > gap_of(stream) + plan.slack;
            let disrupted = densest.filter(disrupts);
            // A piece costs whole jobs, and if they are dropped there may be room for more pieces at no further cost.
            let pieces_at_once = disrupted.map_or(1, |stream| {
                let misses = (longest - gap_of(&stream) - plan.slack).0.div_ceil(stream.period.0);
                ((gap_of(&stream) + stream.period * misses).min(floor.quota * stretch).0 / longest.0).max(1)
            });
            let helping = floor.piece_worth * pieces_at_once;
            plan.sheds |= pieces_at_once > 1;
            let (room, rest) = match disrupted {
                Some(_) => (horizon - next_idle, Nanos::ZERO),
                None => {
                    Pacing { planner: self, plan, keeping, supply: &supply, floors: &floors }.of(admitted)
                }
            };
            let paced = if pieces_at_once > 1 { helping * floor.quota.0.div_ceil(helping.0) } else { asked };
            let pace = Ratio::of(room - rest, paced).max(stretch);
            let dilation = supply.dilation(admitted);
            let forced_rate = stretch * dilation;
            let by_slack = match (&survivors, keeping) {
                (Some(supply), _) => supply.service(admitted, &floors),
                (None, Keeping::Force) => {
                    // Slack that is left unused early in a window has to be made up by force at its end.
                    let within = horizon - supply.drought;
                    let brisk =
                        Ratio::of((horizon * UNSURE_PACE).min(within - floor.window / PATIENCE), floor.quota);
                    let supplied = Ratio::of(Nanos(forced_rate.0), Nanos(supply.share.0.max(1)));
                    Service { rate: brisk.max(supplied), within }
                }
                (None, _) => supply.service(admitted, &floors),
            };
            let overshoot = others_longest + longest.max(plan.short) * 2 + plan.long + plan.stint;
            plan.floors[admitted.index] = Some(FloorPlan {
                quota: floor.quota,
                enough: asked - floor.padding,
                pace,
                rest: rest + (helping * pace - helping * stretch),
                by_slack,
                by_force: Service { rate: forced_rate, within: horizon },
                dilation,
                margin: floor.window - horizon,
                reserve: floor.window / WINDOW_MARGIN,
                disruptive: disrupted.is_some(),
                even: Ratio::of(horizon, floor.quota),
                lag: busy * Ratio::of(horizon, floor.quota) + longest,
                forced: Stream {
                    cost: floor.quota * stretch * self.with_handovers(longest, plan) + overshoot,
                    period: (horizon - overshoot).max(Nanos(1)),
                    jitter: floor.quota * forced_rate - floor.quota * stretch,
                },
                share,
            });
        }
    }

    /// Decides who gives way if the foreground does not leave the floors their `share`, in pieces up to `longest`.
    fn face_overload(&self, plan: &mut LanePlan, share: Ratio, longest: Nanos) {
        let Some(over) = self.first_priority_over(share) else { return };
        (plan.overloaded, plan.sheds) = (true, true);
        if self.foreground.iter().any(|load| load.priority > over) {
            plan.crowded_out = Some(over);
            return;
        }
        // The time that a dropped job leaves is lost on pieces that neither are short nor fit the slack.
        let leaves_room = |load: &Load| longest * 4 <= load.stream.cost || longest + plan.short <= plan.slack;
        let mut class = self.foreground.iter().filter(|load| load.priority == over);
        (plan.overloaded_top, plan.rations) =
            (Some(over), class.all(|load| load.periodic && leaves_room(load)));
    }

    /// What every foreground tenant can absorb. There is none to spend where a long piece of a lower
    /// priority may be held back, since that depends on the gaps falling where they do.
    fn slack(&self) -> Option<Nanos> {
        let priorities = || self.foreground.iter().map(|load| load.priority);
        let (lowest, highest) = (priorities().min()?, priorities().max()?);
        let below = self.foreground.iter().filter(|load| load.priority < highest);
        let longest_below = below.map(|load| load.longest).max().unwrap_or_default();
        let spendable = |(tolerance, load): (Option<Nanos>, &Load)| {
            tolerance.filter(|&it| it >= longest_below || load.priority == lowest || !load.periodic)
        };
        let each = tolerances(self.loads, &[]).into_iter().zip(self.loads);
        each.filter(|(_, load)| load.deadline.is_some()).map(spendable).min()?
    }

    /// The priority at which the foreground, taken from the top, no longer leaves the floors their `share`.
    fn first_priority_over(&self, share: Ratio) -> Option<i32> {
        let mut ranked = self.foreground.clone();
        ranked.sort_by_key(|load| Reverse(load.priority));
        let mut line = Line::FLAT;
        let over = ranked.into_iter().find(|load| {
            line = line.with(&load.stream);
            line.left() < share
        });
        over.map(|load| load.priority)
    }

    pub fn background(&self) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(|load| load.deadline.is_none())
    }

    pub fn is_shared(&self) -> bool {
        self.background().nth(1).is_some()
    }

    /// The cost of changing tenant around every slice. A slice is at least half of its aim, or one piece.
    fn with_handovers(&self, longest: Nanos, plan: &LanePlan) -> Ratio {
        let slice = longest.max(plan.short) / 2;
        Ratio::of(slice + self.handover * 2, slice)
    }

    /// Gives floors their shares in order of priority, and says whether all got what they need.
    fn admit(&self, plan: &LanePlan) -> (Vec<Admitted>, bool) {
        let mut wanting: Vec<_> = self
            .loads
            .iter()
            .enumerate()
            .filter_map(|(index, load)| Some((index, load, load.floor?)))
            .collect();
        wanting.sort_by_key(|&(_, load, _)| Reverse(load.priority));
        let lump = |load: &Load| plan.longest_turn(load.longest) + self.handover;
        let lumps: Nanos = wanting.iter().map(|&(_, load, _)| lump(load)).sum();
        let shared = self.is_shared();
        let (mut left, mut all) = (Ratio::ONE, true);
        let mut floors = Vec::new();
        for (index, load, mut floor) in wanting {
            let stretch = if self.loads.len() == 1 { floor.overall } else { floor.steepest };
            let turn = plan.stint.max(load.longest.max(plan.short) / 2);
            let stretch = if shared { stretch * Ratio::of(turn + self.handover, turn) } else { stretch };
            let margin = floor.window / WINDOW_MARGIN + plan.long + self.handover * 2;
            let horizon = (floor.window - margin - (lumps - lump(load))).max(floor.window / 8).max(Nanos(1));
            let wanted = Ratio(Ratio::of(floor.quota * stretch, horizon).0.saturating_add(1));
            all &= wanted <= left && horizon > floor.window / 8;
            let (asked, share) = (floor.quota, wanted.min(left));
            if share < wanted && !floors.is_empty() {
                floor.quota = horizon * share / stretch;
            }
            left = Ratio(left.0 - share.0);
            if share > Ratio::ZERO && !floor.quota.is_zero() {
                floors.push(Admitted { index, floor, asked, longest: load.longest, stretch, horizon, share });
            }
        }
        (floors, all)
    }

    /// A lone background tenant gets every gap, so their exact count can stand in for the line.
    fn suffices_alone(&self, gaps: &Supply, floors: &[Admitted]) -> bool {
        let [Admitted { floor, stretch, horizon, .. }] = floors else { return false };
        let taken: Nanos = gaps.taken.iter().map(|stream| stream.work_within(*horizon)).sum();
        !self.is_shared() && taken + floor.quota * *stretch <= *horizon
    }

    /// Periodic tenants, but for those whose every arrival falls on an arrival of another.
    pub fn pulses(&self) -> impl Iterator<Item = &Load> {
        let rides_on = |rider: usize, carrier: usize| {
            let (a, b) = (self.foreground[rider], self.foreground[carrier]);
            let (Some(phase), Some(carrier_phase)) = (a.phase, b.phase) else { return false };
            let aligned = |span: Nanos| span.0.is_multiple_of(b.stream.period.0);
            (carrier_phase, b.stream.period, carrier) < (phase, a.stream.period, rider)
                && aligned(a.stream.period)
                && aligned(phase - carrier_phase)
        };
        let count = self.foreground.len();
        (0..count)
            .filter(move |&rider| {
                count > EXACT_STREAMS || !(0..count).any(|carrier| rides_on(rider, carrier))
            })
            .map(|index| self.foreground[index])
            .filter(|load| load.periodic)
    }
}
