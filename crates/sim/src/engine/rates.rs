//! How resident blocks share their SM and the card's memory, and so when they end.

use cotenant_core::Nanos;

use super::bank::Cohort;
use super::{Engine, Launch, SmSet};
use crate::cost::{Pace, larger, smaller};
use crate::physics::{Physics, nanos};

/// The least share of an SM that a cohort gets, however many older ones there are.
const LEAST_SHARE: f64 = 1e-4;
/// The stretch is solved to within this part of itself.
const TOLERANCE: f64 = 1e-4;
const MAX_ITERATIONS: usize = 16;

impl Engine {
    /// Brings the rates of touched banks up to date, and those of all that load memory if its load changed.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        let touched = std::mem::take(&mut self.touched);
        let (mut stale, mut load_changed) = (touched, false);
        for first in touched.iter() {
            let cohorts = &mut self.banks[first].cohorts;
            let loaded = share_sm(&self.physics, cohorts, &self.launches);
            load_changed |= loaded || self.loaded.contains(first);
            self.loaded.set(first, loaded);
            self.busy.set(first, !cohorts.is_empty());
        }
        if load_changed {
            let stretch = self.solve_stretch(self.loaded);
            if stretch != self.stretch {
                self.stretch = stretch;
                stale |= self.loaded;
            }
        }
        for first in stale.iter() {
            self.retime(first);
        }
        for first in touched.iter() {
            self.merge_around(first);
        }
    }

    fn solve_stretch(&self, loaded: SmSet) -> f64 {
        let loads = loaded.iter().flat_map(|first| {
            let bank = &self.banks[first];
            let loading = bank.cohorts.iter().filter(|cohort| cohort.load > 0.0);
            loading.map(|cohort| (cohort.load * f64::from(bank.sms), cohort.pace))
        });
        stretch_under(&self.physics, loads, self.clock, self.outside_load)
    }

    /// Moves the end of each batch of a bank to where the present rates put it.
    #[inline]
    fn retime(&mut self, first: usize) {
        let bank = &mut self.banks[first];
        let mut earliest = Nanos::MAX;
        for cohort in &mut bank.cohorts {
            let fresh = cohort.batch == 0;
            if fresh {
                cohort.batch = self.launches[cohort.stream as usize].batch_of(cohort.blocks);
            }
            let mut span = cohort.pace.time(self.stretch);
            if cohort.batch != cohort.blocks || self.clock != 1.0 {
                span *= f64::from(cohort.batch) / (f64::from(cohort.blocks) * self.clock);
            }
            span = larger(span, 1.0);
            if fresh {
                cohort.end = self.now + nanos(span);
            } else if span != cohort.span && cohort.end != Nanos::MAX {
                cohort.end =
                    self.now + nanos(larger((cohort.end - self.now).0 as f64 * span / cohort.span, 1.0));
            }
            cohort.span = span;
            earliest = earliest.min(cohort.end);
        }
        bank.end = earliest;
        self.ends.set(first, earliest);
    }
}

/// Sets the pace of each cohort on an SM, and says whether any of them loads memory.
#[inline]
fn share_sm(physics: &Physics, cohorts: &mut [Cohort], launches: &[Launch]) -> bool {
    let crowded = cohorts.len() > 1;
    let (mut appetites, mut port_use, mut loaded) = (0.0, 0.0, false);
    for cohort in cohorts.iter_mut() {
        let launch = &launches[cohort.stream as usize];
        let (cost, blocks) = (launch.cost(cohort.in_sequel), f64::from(cohort.blocks));
        cohort.pace = cost.pace(physics, cohort.blocks, launch.grid.footprint.warps);
        cohort.load = blocks * cost.load;
        loaded |= cost.load > 0.0;
        if crowded {
            cohort.work = blocks * cost.pipe;
            cohort.appetite = cohort.work / larger(cohort.pace.time(launch.grid.stretch), 1e-9);
            appetites += cohort.appetite;
            if cost.port > 0.0 {
                port_use += blocks * cost.port / cohort.pace.time(1.0);
            }
        }
    }
    if port_use > 1.0 {
        cohorts.iter_mut().for_each(|cohort| cohort.pace.memory *= port_use);
    }
    if appetites > 1.0 {
        share_pipe(physics.seniority, cohorts, appetites);
    }
    loaded
}

/// Gives each cohort, oldest first, a part of what is left of the execution units: between its fair
/// share and all that it can use, and never less than the younger ones leave.
#[inline]
fn share_pipe(seniority: f64, cohorts: &mut [Cohort], mut appetites: f64) {
    let mut left = 1.0;
    for cohort in cohorts.iter_mut().filter(|cohort| cohort.appetite > 0.0) {
        let fair = smaller(left * cohort.appetite / larger(appetites, cohort.appetite), cohort.appetite);
        appetites -= cohort.appetite;
        let share = fair + seniority * (smaller(cohort.appetite, left) - fair);
        cohort.pace.least = cohort.work / larger(share, LEAST_SHARE * cohort.appetite);
        left -= share;
    }
}

/// The stretch of memory at which the load that cohorts offer is the one that causes it.
///
/// A cohort offers load only while it has requests outstanding, which is more of its time the more
/// memory is stretched. Each item is a cohort's load over all its SMs, and its pace.
#[inline]
pub(crate) fn stretch_under(
    physics: &Physics,
    cohorts: impl Iterator<Item = (f64, Pace)> + Clone,
    clock: f64,
    outside_load: f64,
) -> f64 {
    let excess = |stretch: f64| {
        let offered: f64 = cohorts.clone().map(|(load, pace)| load / pace.time(stretch)).sum();
        physics.stretch(offered * stretch * clock + outside_load) - stretch
    };
    let most: f64 = cohorts.clone().map(|(load, pace)| load / pace.memory).sum();
    let mut high = physics.stretch(most * clock + outside_load);
    if high <= 1.0 {
        return 1.0;
    }
    let mut at_high = excess(high);
    if -at_high <= TOLERANCE * high {
        return high;
    }
    let (mut low, mut at_low) = (1.0, excess(1.0));
    let (mut stretch, mut last_side) = (low, 0.0);
    // The Illinois method: false position, halving the end that has stood for two turns.
    for _ in 0..MAX_ITERATIONS {
        stretch = (low * at_high - high * at_low) / (at_high - at_low);
        let here = excess(stretch);
        if here.abs() <= TOLERANCE * stretch {
            break;
        }
        let stuck = if here * last_side > 0.0 { 0.5 } else { 1.0 };
        if here > 0.0 {
            (low, at_low, at_high) = (stretch, here, at_high * stuck);
        } else {
            (high, at_high, at_low) = (stretch, here, at_low * stuck);
        }
        last_side = here;
    }
    stretch
}
