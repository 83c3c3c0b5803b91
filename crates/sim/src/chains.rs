//! The engine by itself, with no host, streams or grants, for comparison with other simulators.

use std::sync::Arc;

use cotenant_core::{Bytes, Demand, Kernel, Math, Nanos};
use cotenant_scenario::Profile;

use crate::cost::BlockCost;
use crate::engine::{Engine, Layout, SmSet};
use crate::grid::Grid;
use crate::physics::Physics;

/// Runs so many chains of one-block kernels on the whole card, and returns when each of them finishes.
///
/// `next` gives the flops of a chain's next kernel, which starts as the one before it ends.
pub fn run_chains(profile: &Profile, chains: u32, mut next: impl FnMut(u32) -> Option<f64>) -> Vec<Nanos> {
    let physics = Arc::new(Physics::new(profile));
    let card = SmSet::of(0..physics.sms);
    let demand = Demand::Counted { flops: 1.0, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
    let cost = BlockCost::counted(profile, &physics, 1.0, Math::Fp32, 0.0, 0.0);
    let grid = Grid::new(profile, &physics, &Kernel::plain(1, 256, demand), cost, physics.sms);
    let mut engine = Engine::new(
        profile,
        physics,
        &Layout { borders: SmSet::EMPTY, gpcs: [card].into(), shortcuts: true, spare_banks: i32::MAX / 2 },
    );
    let mut go_on =
        |engine: &mut Engine, chain| next(chain).map(|flops| engine.start(chain, &grid, 1, flops));
    for chain in 0..chains {
        engine.add_stream(card, 0);
        go_on(&mut engine, chain);
    }
    let (mut now, mut ends) = (Nanos::ZERO, vec![Nanos::ZERO; chains as usize]);
    while !engine.is_idle() && now < Nanos::MAX {
        now += engine.run(Nanos::MAX);
        while let Some(chain) = engine.take_finished() {
            if go_on(&mut engine, chain).is_none() {
                ends[chain as usize] = now;
            }
        }
    }
    ends
}
