//! What a lane's tenants can be promised, worked out from their terms.
//!
//! The scheduler steers by these figures and `cotenant check` judges by them, so the two cannot disagree.

pub(crate) mod choices;
mod demand;
mod floors;
mod load;
mod stream;

pub use demand::tolerances;
pub use floors::{FloorPlan, Keeping, LanePlan, Service};
pub use load::{Load, Shape};
pub use stream::Stream;
