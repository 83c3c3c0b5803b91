//! Times launches alone on an engine of its own.

use std::sync::Arc;

use cotenant_core::Nanos;
use cotenant_scenario::Profile;

use crate::engine::{Engine, Layout, SmSet};
use crate::grid::Grid;
use crate::physics::Physics;

/// The SMs of a partition, or of the whole card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane {
    pub first: u32,
    pub sms: u32,
}

impl Lane {
    pub fn set(self) -> SmSet {
        SmSet::of(self.first..self.first + self.sms)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first < other.first + other.sms && other.first < self.first + self.sms
    }
}

/// An empty card on which one launch at a time is timed.
#[derive(Clone, Debug)]
pub(crate) struct Stopwatch {
    pub profile: Arc<Profile>,
    pub physics: Arc<Physics>,
    layout: Layout,
    engine: Engine,
}

impl Stopwatch {
    pub fn new(profile: Arc<Profile>, physics: Arc<Physics>, layout: Layout) -> Self {
        let mut engine = Engine::new(&profile, physics.clone(), &layout);
        engine.add_stream(SmSet::EMPTY, 0);
        Self { profile, physics, layout, engine }
    }

    pub fn whole_card(&self) -> Lane {
        Lane { first: 0, sms: self.physics.sms }
    }

    /// How many times as much its SMs could ask of L2 as their GPCs let through.
    pub fn crowding(&self, lane: Lane) -> f64 {
        let admitted = |gpc: SmSet| ((gpc & lane.set()).iter().count() as f64).min(self.physics.gpc_load);
        f64::from(lane.sms) / self.layout.whole_gpcs().into_iter().map(admitted).sum::<f64>()
    }

    /// From the first block's start to the last one's end, at the full clock. Any lane will do.
    pub fn time(&mut self, grid: &Grid, lane: Lane) -> Nanos {
        self.time_under(grid, lane, 1.0, 0.0)
    }

    /// The same at that share of the full clock, beside so many full SMs that copy.
    pub fn time_under(&mut self, grid: &Grid, lane: Lane, clock: f64, outside_load: f64) -> Nanos {
        let borders =
            [lane.first, lane.first + lane.sms].into_iter().filter(|&sm| sm > 0 && sm < self.physics.sms);
        if !borders.clone().all(|sm| self.layout.borders.contains(sm as usize)) {
            borders.for_each(|sm| self.layout.borders.set(sm as usize, true));
            self.reset();
        }
        self.engine.move_stream(0, lane.set());
        self.engine.set_clock(clock);
        self.engine.set_outside_load(outside_load);
        self.engine.start(0, grid, grid.blocks, 1.0);
        let time = self.engine.run(Nanos::MAX);
        if self.engine.take_finished().is_none() {
            self.reset();
        }
        time
    }

    /// The SMs that the last launch ran on.
    pub fn visited(&self) -> SmSet {
        self.engine.visited(0)
    }

    fn reset(&mut self) {
        *self = Self::new(self.profile.clone(), self.physics.clone(), self.layout.clone());
    }
}
