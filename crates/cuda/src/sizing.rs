//! Gives work that is known only by its time the amounts that take that time on this card.

use cotenant_core::Nanos;

use crate::driver::DriverError;
use crate::hardware::Hardware;
use crate::recipe::{Effort, Recipe};
use crate::stopwatch::Stopwatch;
use crate::workspace::{Loaded, Workspace};

/// What a kernel's time is to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    /// This, with its traffic alone taking the share `memory` of it.
    Wave { solo: Nanos, memory: f64 },
    /// This, with the demand that it has if that is quick enough, and with less of it if not.
    StandIn { solo: Nanos },
}

/// What a search varies.
#[derive(Clone, Copy, PartialEq)]
enum Knob {
    /// A factor on all the work.
    Scale,
    /// The arithmetic after the rest.
    Tail,
}

/// A secant search for the setting at which a kernel takes `target`.
struct Search {
    position: usize,
    start: Recipe,
    knob: Knob,
    target: f64,
    /// What it is content with, in nanoseconds.
    tolerance: f64,
    /// The latest setting and its time.
    last: (f64, f64),
    /// The expected nanoseconds for each unit of the setting, and the slope between the latest two.
    slopes: (f64, f64),
}

impl Search {
    fn recipe(&self, setting: f64) -> Recipe {
        match self.knob {
            Knob::Scale => self.start.scaled(setting),
            Knob::Tail => self.start.with_tail(setting),
        }
    }

    /// The setting to try next, unless the search is over.
    fn next(&self) -> Option<f64> {
        let (setting, time) = self.last;
        let next = (setting + (self.target - time) / self.slopes.1).max(0.0);
        let moves = self.knob == Knob::Scale && next != setting || (next - setting).abs() > 0.5;
        ((time - self.target).abs() > self.tolerance && moves).then_some(next)
    }

    fn observe(&mut self, setting: f64, time: f64) {
        // Noise can make the slope between close settings anything, so it stays near the expected one.
        let slope = (time - self.last.1) / (setting - self.last.0);
        self.slopes.1 = slope.clamp(0.4 * self.slopes.0, 2.5 * self.slopes.0);
        self.last = (setting, time);
    }
}

/// Sizes the kernels of one tenant together, on the whole card.
pub struct Sizer<'a> {
    pub hardware: &'a Hardware,
    pub stopwatch: &'a Stopwatch,
    pub workspace: &'a mut Workspace,
}

impl Sizer<'_> {
    /// Changes each kernel that has an aim to meet it, and returns every kernel's time in nanoseconds.
    pub fn size(&mut self, kernels: &mut [Loaded], aims: &[Option<Aim>]) -> Result<Vec<f64>, DriverError> {
        let mut times = self.stopwatch.steady_time(&self.hardware.stream, self.workspace, kernels)?;
        let rounds = if kernels.len() <= 16 { 8 } else { 3 };
        for knob in [Knob::Scale, Knob::Tail] {
            let search = |(position, aim): (usize, &Option<Aim>)| {
                self.search(knob, (*aim)?, position, kernels[position].recipe, times[position])
            };
            let mut searches: Vec<Search> = aims.iter().enumerate().filter_map(search).collect();
            for _ in 0..rounds {
                self.advance(&mut searches, kernels, &mut times)?;
            }
        }
        Ok(times)
    }

    fn search(&self, knob: Knob, aim: Aim, position: usize, start: Recipe, time: f64) -> Option<Search> {
        let Effort::Work(work) = start.effort else { return None };
        let (target, precision) = match (knob, aim) {
            (Knob::Scale, Aim::Wave { solo, memory }) if memory > 0.0 => {
                let gap = self.stopwatch.gap;
                (gap + memory * (solo.0 as f64 - gap), 0.003)
            }
            (Knob::Scale, Aim::StandIn { solo }) if time > solo.0 as f64 => (solo.0 as f64, 0.01),
            (Knob::Tail, Aim::Wave { solo, memory }) if memory < 1.0 => (solo.0 as f64, 0.0005),
            (Knob::Tail, Aim::StandIn { solo }) => (solo.0 as f64, 0.01),
            _ => return None,
        };
        let limits = self.hardware.limits();
        let (setting, slope) = match knob {
            Knob::Scale => (1.0, (time - self.stopwatch.gap).max(0.1 * time).max(1.0)),
            Knob::Tail => {
                (work.tail, start.scaled(0.0).with_tail(1.1).guess_seconds(limits, limits.sms) * 1e9)
            }
        };
        let tolerance = (precision * target).max(40.0);
        Some(Search {
            position,
            start,
            knob,
            target,
            tolerance,
            last: (setting, time),
            slopes: (slope, slope),
        })
    }

    /// Takes every search that is not over one step further.
    fn advance(
        &mut self,
        searches: &mut Vec<Search>,
        kernels: &mut [Loaded],
        times: &mut [f64],
    ) -> Result<(), DriverError> {
        searches.retain(|search| search.next().is_some());
        let settings: Vec<f64> = searches.iter().filter_map(Search::next).collect();
        let trial =
            |(search, &setting): (&Search, &f64)| kernels[search.position].with(search.recipe(setting));
        let trials: Vec<Loaded> = searches.iter().zip(&settings).map(trial).collect();
        let found = self.stopwatch.time(&self.hardware.stream, self.workspace, &trials)?;
        for (((search, setting), trial), time) in searches.iter_mut().zip(settings).zip(trials).zip(found) {
            search.observe(setting, time);
            if (time - search.target).abs() < (times[search.position] - search.target).abs() {
                (kernels[search.position], times[search.position]) = (trial, time);
            }
        }
        Ok(())
    }
}
