//! The ways to share a lane's time. To add one, implement [`Policy`] in a file here and name it in [`of`].

mod interface;
mod native;
mod priority;
mod sliced;

pub use self::interface::{Policy, Rank};
pub use crate::lane::{Decision, Footprint, Lane, Piece, Tenant};

/// Makes the policy for one lane, given the name in its configuration.
pub type Maker = fn(crate::Policy) -> Box<dyn Policy>;

/// The policy of that name, for one lane.
pub fn of(name: crate::Policy) -> Box<dyn Policy> {
    match name {
        crate::Policy::Native => Box::<native::Native>::default(),
        crate::Policy::Priority => Box::<priority::Priority>::default(),
        crate::Policy::Sliced => Box::<sliced::Sliced>::default(),
    }
}
