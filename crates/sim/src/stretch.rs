//! How much load stretches the time that every request to memory takes.

use crate::cost::{Pace, larger};
use crate::physics::Physics;

/// The stretch is solved to within this part of itself.
const TOLERANCE: f64 = 1e-4;
const MAX_ITERATIONS: usize = 16;

/// What a cohort asks of memory over all its SMs, in the units of a block's cost, and what sets its time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub load: f64,
    pub l2_time: f64,
    pub pace: Pace,
    pub least: f64,
}

impl Offer {
    #[inline]
    pub fn time(&self, stretch: f64) -> f64 {
        larger(self.least, self.pace.time(stretch))
    }
}

/// The stretch at which the load that cohorts offer is the one that causes it.
///
/// A cohort offers load only while it has requests outstanding, which is more of its time the more
/// memory is stretched. DRAM stretches by the profile's curve; L2 only once it is saturated.
#[inline]
pub(crate) fn stretch_under(physics: &Physics, offers: &[Offer], clock: f64, outside_load: f64) -> f64 {
    let caused = |time: &dyn Fn(&Offer) -> f64| {
        let (load, l2_use) = offers.iter().fold((0.0, 0.0), |(load, l2_use), offer| {
            let rate = clock / time(offer);
            (load + offer.load * rate, l2_use + offer.l2_time * rate)
        });
        larger(physics.stretch(load + outside_load), l2_use + load * physics.fill_time)
    };
    let excess = |stretch: f64| caused(&|offer| offer.time(stretch) / stretch) - stretch;
    let mut high = caused(&|offer| offer.pace.memory);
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
