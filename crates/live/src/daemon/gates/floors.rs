//! How a tenant with a floor is described to the scheduler, which plans for a handover between any two jobs.
//!
//! The only background's job is one launch. That is a fair margin for what its grants lose while launches are
//! long, but with ones as short as most kernels a modest floor would seem to need the whole card. Among several
//! backgrounds the scheduler plans for their handovers itself, so a job is a whole turn.

use cotenant_core::analysis::{LanePlan, Load, Shape};
use cotenant_core::{Config, Nanos, Ratio, Terms};

use super::turns::{PLANNED, pieces};

/// The job of a floor that has other background beside it. A longer one leaves no margin for what each turn loses
/// at its end, so that the floor falls behind its pace and catches up at the foreground's cost.
pub const SHARED_JOB: Nanos = Nanos::millis(4);
const SHORTEST: Nanos = Nanos::micros(125);
const DOUBLINGS: u32 = 7;

/// The shortest launch with which the only background's margin takes at most half of what its floor leaves;
/// failing that, the one with which it takes the least.
pub fn least_piece(terms: &Terms, config: &Config) -> Nanos {
    let Some(floor) = terms.floor else { return Nanos::ZERO };
    let bare = Ratio::of(Nanos(floor.0), Nanos(PLANNED.0));
    let allowed = bare.0.midpoint(Ratio::ONE.0).min(Ratio::ONE.0);
    let share = |piece| {
        let load = Load::new(terms, &Shape::of(&[pieces(1, piece)]), Ratio::ONE, config);
        LanePlan::new(&[load], config).floors[0].map_or(0, |floor| floor.share.0)
    };
    let lengths = (0..=DOUBLINGS).map(|doublings| SHORTEST * (1u64 << doublings));
    lengths.min_by_key(|&piece| share(piece).max(allowed)).unwrap_or(SHORTEST)
}
