//! How a tenant with a floor is described to the scheduler.
//!
//! The scheduler plans for a handover between any two pieces of a background's, which is a fair margin for
//! what its grants lose while the pieces are long. With pieces as short as most kernels, a modest floor would
//! seem to need the whole card, and would be given it.

use cotenant_core::analysis::{LanePlan, Load, Shape};
use cotenant_core::{Config, Nanos, Ratio, Terms};

use super::turns::{PLANNED, pieces};

const SHORTEST: Nanos = Nanos::micros(125);
const DOUBLINGS: u32 = 7;

/// The shortest piece with which the margin takes at most half of what the `backgrounds`' floors leave; failing
/// that, the one with which it takes the least.
pub fn least_piece(backgrounds: &[&Terms], config: &Config) -> Nanos {
    let floors: u64 = backgrounds.iter().filter_map(|terms| Some(terms.floor?.0)).sum();
    let bare = Ratio::of(Nanos(floors), Nanos(PLANNED.0));
    let allowed = bare.0.midpoint(Ratio::ONE.0).min(Ratio::ONE.0);
    let share = |piece| {
        let shape = Shape::of(&[pieces(1, piece)]);
        let loads: Vec<_> =
            backgrounds.iter().map(|terms| Load::new(terms, &shape, Ratio::ONE, config)).collect();
        LanePlan::new(&loads, config).floors.iter().flatten().map(|floor| floor.share.0).sum::<u64>()
    };
    let lengths = (0..=DOUBLINGS).map(|doublings| SHORTEST * (1u64 << doublings));
    lengths.min_by_key(|&piece| share(piece).max(allowed)).unwrap_or(SHORTEST)
}
