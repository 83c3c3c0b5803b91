//! What a lane's tenants can be promised, worked out from their terms.
//!
//! The scheduler steers by these figures and `cotenant check` judges by them, so the two cannot disagree.

mod demand;
mod floors;
mod load;
mod pacing;
mod planner;
mod supply;

pub use demand::{Stream, tolerances};
pub(crate) use floors::MARKS_PER_HORIZON;
pub use floors::{FloorPlan, Keeping, LanePlan, Service};
pub use load::{Load, Shape};
