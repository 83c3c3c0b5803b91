//! Kernels of real programs, known by their time in a trace.
//!
//! A trace gives one time for each kernel: alone, on a whole card, at whatever clock the power cap left it. A reading
//! finds the blocks that take that time under those conditions, and the engine does the rest.

mod blocks;

use std::cell::LazyCell;

use cotenant_core::{Action, Demand, Kernel, Math, Nanos, Op, Ratio, SmCount, Workload};
use cotenant_scenario::Profile;
use cotenant_scenario::profile::{Adapter, Constants, same_card};

use self::blocks::{Blocks, Traced};
use crate::engine::Work;
use crate::grid::Grid;
use crate::physics::nanos;
use crate::power::Draw;
use crate::stopwatch::{Lane, Stopwatch};

/// The blocks of a workload's traced kernels on one card.
#[derive(Debug)]
pub(crate) struct Fits {
    /// For each operation that is such a kernel, with the pause after it.
    kernels: Vec<Option<(Blocks, Nanos)>>,
}

impl Fits {
    pub fn new(work: &Workload, watch: &mut Stopwatch) -> Self {
        let at_full_clock = Self::at(1.0, work, watch);
        let (done, time) = at_full_clock.job(work, watch, watch.whole_card(), 1.0);
        let period = time / work.traced_on.as_ref().map_or(Ratio::ONE, |card| card.busy.max(Ratio(1)));
        // The work took this long at the lowered clock, so the two settle together.
        let settle =
            |clock, _| Draw::of(&watch.profile, &watch.physics, done, period, clock).clock(&watch.profile);
        let clock = (0..8).fold(1.0, settle);
        if clock == 1.0 { at_full_clock } else { Self::at(clock, work, watch) }
    }

    /// If the traced times were taken at that share of the full `clock`.
    fn at(clock: f64, work: &Workload, watch: &mut Stopwatch) -> Self {
        let profile = watch.profile.clone();
        let adapter = LazyCell::new(|| profile.adapter(work.traced_on.as_ref()));
        // Libraries use wider tensor instructions than the profile's probe does.
        let probed = (*profile.compute.fp32_gflops_per_sm, *profile.compute.tensor_gflops_per_sm);
        let per_sm = |rate: f64| rate / 1e9 / f64::from(profile.sms().0);
        let peaks =
            LazyCell::new(|| profile.peak_rates().map_or(probed, |it| (per_sm(it.fp32), per_sm(it.tensor))));
        let fit = |op: &Op| {
            let Action::Kernel(kernel @ Kernel { demand: Demand::Traced { pause, math, .. }, .. }) =
                &op.action
            else {
                return None;
            };
            let peak = if *math == Math::Tensor { peaks.1 } else { peaks.0 };
            Some((Blocks::fit(Traced::of(adapter.adapt(kernel))?, watch, clock, peak), *pause))
        };
        Self { kernels: work.ops.iter().map(fit).collect() }
    }

    /// The launch that stands for an operation on `lane`, with `factor` times the work, and the gap after it.
    fn grid(&self, op: usize, factor: f64, watch: &mut Stopwatch, lane: Lane) -> Option<(Grid, Nanos)> {
        let (blocks, pause) = self.kernels[op].as_ref()?;
        let gap = nanos(*watch.physics.constants.traced_gap_ns * factor) + *pause;
        Some((blocks.launch(lane, factor, watch), gap))
    }

    /// The work of one job's kernels, and their time alone on `lane` at `clock`.
    fn job(&self, work: &Workload, watch: &mut Stopwatch, lane: Lane, clock: f64) -> (Work, Nanos) {
        let (mut done, mut time) = (Work::default(), Nanos::ZERO);
        for (index, op) in work.ops.iter().enumerate() {
            let Some((grid, gap)) = self.grid(index, 1.0, watch, lane) else { continue };
            let blocks = f64::from(grid.blocks) * f64::from(op.repeat);
            done.energy += blocks * grid.energy();
            done.load += blocks * grid.load();
            time += (watch.time_under(&grid, lane, clock, 0.0) + gap) * u64::from(op.repeat);
        }
        (done, time)
    }
}

/// Reads the traced kernels of one workload for one card and lane.
pub(crate) struct Reading<'a> {
    pub adapter: Adapter<'a>,
    constants: &'a Constants,
    fits: &'a Fits,
    /// What the user's own timings say the work is multiplied by on this lane.
    correction: f64,
}

impl<'a> Reading<'a> {
    pub fn new(
        work: &Workload,
        fits: &'a Fits,
        profile: &'a Profile,
        watch: &mut Stopwatch,
        lane: Lane,
    ) -> Self {
        let card = work.traced_on.as_ref();
        let mut reading =
            Self { adapter: profile.adapter(card), constants: &profile.constants, fits, correction: 1.0 };
        if let Some(card) = card.filter(|card| same_card(&card.name, &profile.name)) {
            reading.correction = reading.correction_for(work, &card.timings, watch, lane);
        }
        reading
    }

    /// The host's time to launch `work` as a graph; zero if it has gaps, which hold its launch calls.
    pub fn graph_launch(&self, work: &Workload) -> Nanos {
        let is_graph = work.ops.len() > 1 && work.ops.iter().all(|op| op.host_gap.is_zero());
        if is_graph {
            nanos(
                *self.constants.graph_node_ns * self.constants.graph_upload_nodes.min(work.ops.len() as f64),
            )
        } else {
            Nanos::ZERO
        }
    }

    /// The launch that stands for an operation on `lane` and the gap after it, or nothing if it is no traced kernel.
    pub fn grid(&self, op: usize, watch: &mut Stopwatch, lane: Lane) -> Option<(Grid, Nanos)> {
        self.fits.grid(op, self.correction, watch, lane)
    }

    /// Measured over predicted time at each timing, read off at `lane`: a straight line between neighbouring timings,
    /// one at the whole card unless it has a timing too, and level below the smallest.
    fn correction_for(
        &self,
        work: &Workload,
        timings: &[(SmCount, Nanos)],
        watch: &mut Stopwatch,
        lane: Lane,
    ) -> f64 {
        let all = watch.physics.sms;
        let timings =
            || timings.iter().map(|&(sms, solo)| (sms.0, solo)).filter(|&(sms, _)| (1..=all).contains(&sms));
        let below = timings().filter(|&(sms, _)| sms <= lane.sms).max();
        let above = timings().filter(|&(sms, _)| sms >= lane.sms).min();
        let mut point = |(sms, solo): (u32, Nanos)| {
            let lane = Lane { first: 0, sms };
            let (mut clock, (mut done, mut time)) = (1.0, self.fits.job(work, watch, lane, 1.0));
            for _ in 0..2 {
                clock = Draw::of(&watch.profile, &watch.physics, done, time, clock).clock(&watch.profile);
                (done, time) = self.fits.job(work, watch, lane, clock);
            }
            (f64::from(sms), (solo - self.graph_launch(work)).max(solo / 2).0 as f64 / time.0.max(1) as f64)
        };
        match (below.map(&mut point), above.map(&mut point).unwrap_or((f64::from(all), 1.0))) {
            (Some(below), above) if f64::from(lane.sms) < above.0 => {
                below.1 + (above.1 - below.1) * (f64::from(lane.sms) - below.0) / (above.0 - below.0)
            }
            (_, above) => above.1,
        }
    }
}
