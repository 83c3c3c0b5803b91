//! Kernels of real programs, known by their time in a trace.

use cotenant_core::{Demand, Kernel, Nanos, Workload};

use crate::cost::BlockCost;
use crate::grid::Grid;
use crate::physics::Reach;
use crate::stopwatch::{Lane, Stopwatch};

/// From the end of a traced kernel to the start of the one that depends on it.
pub(crate) const GAP: Nanos = Nanos(1_000);

/// Reads the traced kernels of one workload for one card.
pub(crate) struct Reading {}

impl Reading {
    pub fn new(_work: &Workload, _watch: &mut Stopwatch) -> Self {
        Self {}
    }

    /// The launch that stands for `kernel` on `lane`, or nothing if it is not a traced one.
    /// On the whole card it takes its traced time.
    pub fn grid(&self, kernel: &Kernel, watch: &mut Stopwatch, lane: Lane) -> Option<Grid> {
        let Demand::Traced { solo, flops, math, bytes, persistent, .. } = kernel.demand else { return None };
        let (profile, physics) = (watch.profile.clone(), watch.physics.clone());
        let mut shape =
            Kernel { cluster: 1, cooperative: false, blocks: kernel.blocks.max(1), ..kernel.clone() };
        if profile.occupancy(&shape) == 0 {
            shape = Kernel::plain(shape.blocks, shape.threads.clamp(1, 1024), shape.demand);
        }
        let blocks = f64::from(shape.blocks);
        let counted =
            BlockCost::counted(&profile, &physics, flops / blocks, math, bytes.0 as f64 / blocks, 0.0);
        let counted = BlockCost { pipe_reach: Reach::Full, port_reach: Reach::Full, exposed: 0.0, ..counted };
        let whole = watch.whole_card();
        let mut time =
            |cost| watch.time(&Grid::new(&profile, &physics, &shape, cost, physics.sms), whole).0 as f64;
        let (solo, least) = (solo.0 as f64, time(counted).max(1.0));
        let mut cost = counted.scaled((solo / least).min(1.0));
        if least < solo {
            // What the counts do not explain is time in the SM.
            cost.pipe = solo / f64::from(shape.blocks.div_ceil(physics.sms));
        }
        if persistent && lane.sms < physics.sms {
            let resized = (u64::from(shape.blocks) * u64::from(lane.sms)).div_ceil(physics.sms.into()) as u32;
            cost = cost.scaled(blocks / f64::from(resized));
            shape.blocks = resized;
        }
        Some(Grid::new(&profile, &physics, &shape, cost, lane.sms))
    }
}
